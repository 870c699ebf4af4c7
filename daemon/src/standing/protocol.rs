//! How a job's daemon hands its traffic to the standing daemon.
//!
//! ```text
//! job's daemon                                 standing daemon
//!   version, with the shared memory's files ->
//!                                           <-  accepted, or the reason for a refusal
//!   relay spec                               ->
//!                                           <-  address, or none if the node must serve itself
//!   every node's address, then requests     ->
//!                                           <-  events, or why the job has been dropped
//! ```
//!
//! The first two messages are the same in every version. The rest are frames of a [`Link`](crate::link::Link).

use outrigger_proto::Node;

use crate::lanes::NodeAddress;

/// The most bytes in either of the first two messages.
pub const GREETING_LIMIT: usize = 1024;

/// The name of the standing daemon's socket. A daemon may serve only a certain `node` of each job.
pub fn listener_name(node: Option<Node>) -> String {
    node.map_or("daemon".into(), |node| format!("daemon-{}", node.0))
}

/// The answer to the first message.
pub type GreetingReply = Result<(), String>;

/// The answer to the spec: the address for the job's fabric. It is `Ok(None)` if the standing daemon already
/// serves another node of this job.
pub type Admission = Result<Option<Option<NodeAddress>>, String>;
