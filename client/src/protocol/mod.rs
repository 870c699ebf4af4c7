//! The protocols between ranks. Each keeps its state private, and works on the [`Runtime`] that it is handed.
//!
//! Messages, one-sided accesses and exchanges know nothing of each other. Faults and the lifecycle also drop messages.

pub mod checkpoint;
pub mod exchange;
pub mod fault;
pub mod lifecycle;
pub mod message;
pub mod one_sided;
pub mod recall;
pub mod settings;

use crate::runtime::RuntimeOf;

pub(crate) type Runtime = RuntimeOf<Work>;

/// What a protocol keeps with a pending operation.
pub(crate) enum Work {
    Send(message::Sending),
    Receive(message::Receiving),
    Exchange(exchange::Exchange),
    Access(one_sided::PendingAccess),
}
