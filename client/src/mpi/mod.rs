//! The top floor: the public API, with the semantics of each call.

pub mod checkpoint;
pub mod collectives;
pub mod comm;
pub mod dynamic;
pub mod environment;
pub mod file;
pub mod global;
mod object;
mod open_sessions;
pub mod request;
mod resilient;
pub mod session;
pub mod tools;
pub mod topology;
pub mod window;
pub mod world;
