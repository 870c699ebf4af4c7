//! The library in each rank of an Outrigger job.

pub mod attribute;
pub mod datatype;
mod error;
pub mod group;
pub mod info;
pub mod op;
pub mod sync;
pub mod topology;

pub use attribute::{Attributes, Keyval};
pub use datatype::{Datatype, Named, Plain};
pub use error::{Class, Error, Result};
pub use group::Group;
pub use info::Info;
pub use op::{Op, Reducer};
