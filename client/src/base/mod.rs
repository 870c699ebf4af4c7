//! The lowest floor: values that any thread may use without the engine.

pub mod attribute;
pub mod buffer;
pub mod codes;
pub mod datatype;
pub mod debug;
pub mod errhandler;
pub mod error;
pub mod foreign;
pub mod group;
pub mod heap;
pub mod hints;
pub mod info;
pub mod loaded;
pub mod object;
pub mod op;
pub mod pattern;
pub mod process;
pub mod profile;
pub mod send_buffer;
pub mod settings;
pub mod status;
pub mod threads;
pub mod unwind;
