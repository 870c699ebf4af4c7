//! What two Outrigger processes must agree on: names, messages, shared-memory layouts, and the
//! daemons' protocols as state machines with no socket, clock or thread.
#![warn(missing_docs)]

pub mod attach;
pub mod checkpoint;
pub mod control;
pub mod detector;
pub mod dissemination;
pub mod float_mode;
pub mod id;
pub mod lane;
mod map;
pub mod members;
pub mod node_memory;
pub mod numbers;
pub mod placement;
pub mod protocol;
pub mod rdma;
pub mod record;
pub mod reduce;
pub mod restart;
pub mod rma;
pub mod route;
pub mod shm;
pub mod snapshot;
pub mod spares;
pub mod spawn;
pub mod split;
pub mod stack;
pub mod universe;

pub use float_mode::FloatMode;
pub use id::{Id, Node, Proc, Span};
pub use members::Members;
pub use placement::Placement;
pub use spares::NodeProcs;
pub use universe::Universe;
