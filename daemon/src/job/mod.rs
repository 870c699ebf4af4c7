//! What a job's head and its daemons tell each other: each node's part of the job, and then orders and reports.

mod end;
mod messages;
pub mod profile;
mod snapshot;
mod spec;
mod timeouts;
mod tree;

pub use self::end::{End, Stage, abort_status};
pub use self::messages::{Bulletin, CHUNK, Credit, Order, Processes, Report, Stream};
pub use self::snapshot::{CheckpointUsage, Condition, NodeSnapshot, RankSnapshot};
pub use self::spec::{Abi, Job, NodeSpec, Oversight, Part, Plan, Program};
pub use self::timeouts::{Ticker, Timeouts, seconds_or_none};
pub use self::tree::{LaunchTree, subtrees};
