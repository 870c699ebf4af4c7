//! A job's lanes to other daemons, on an endpoint of a fabric that several jobs may share.
//!
//! Every record starts with its job's id. Whichever job reads a lane takes its own records where they lie,
//! and copies the other jobs' to their inboxes. The ranks' credit bounds those.
//!
//! Two standing daemons keep their lanes from job to job, under a key to which each contributes half. Any
//! other peer serves one job, proves that job's key, and is forgotten with it.

mod endpoint;
mod job_id;
mod job_lanes;
mod queue;

pub use self::endpoint::{NodeAddress, SharedEndpoint, SocketName};
pub use self::job_id::JobId;
pub use self::job_lanes::{Counts, Lanes};
