//! What a Rust program sees of Outrigger. Each test is a job of real processes; `job` says how.

mod job;
mod support;

mod chaos;
mod checkpoints;
mod collective_algorithms;
mod collectives;
mod constructors;
mod dynamic;
mod faults;
mod files;
mod floods;
mod futures;
mod generalized;
mod global;
mod hints;
mod intercomms;
mod long_double;
mod matching;
mod messages;
mod orphans;
mod padding;
mod partitioned;
mod profile;
mod progress;
mod repairs;
mod requests;
mod scale;
mod sessions;
mod status;
mod threads;
mod tools;
mod topologies;
mod windows;
