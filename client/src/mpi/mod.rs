//! The top floor: the public API, with the semantics of each call.

pub mod comm;
pub mod dynamic;
pub mod file;
pub mod request;
pub mod session;
pub mod tools;
pub mod topology;
pub mod window;
pub mod world;
