//! The launcher and the daemons with real processes: shell commands, and a small rank of our own.

mod attaching;
mod endings;
mod launching;
mod mpiexec;
mod rank;
mod streams;
mod traffic;
