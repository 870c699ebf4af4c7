//! What a job's head and its daemons tell each other: each node's part of the job, and then orders and reports.

mod end;
mod messages;
mod snapshot;
mod spec;
mod timeouts;

pub use self::end::{End, Stage, abort_status};
pub use self::messages::{CHUNK, OUTPUT_CREDIT, Order, Report, Stream};
pub use self::snapshot::{Condition, NodeSnapshot, RankSnapshot};
pub use self::spec::{Abi, Job, Part, Program};
pub use self::timeouts::{Ticker, Timeouts};
