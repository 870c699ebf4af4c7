//! What a rank and its daemon tell each other on their control rings.
//!
//! Each direction keeps its order, and the daemons keep it too: whatever a rank submitted about an
//! id before it reported the id freed reaches every member before the id is retired there.

use std::net::IpAddr;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::restart::{RepairRequest, Repaired};
use crate::spawn::Spawn;
use crate::{Id, Members, Placement, Proc, Span, Universe};

/// From a rank to its daemon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Submission {
    /// Tell all members. Notices that are submitted together travel together.
    Notices(Vec<Notice>),
    /// This rank will never again use, or submit anything about, these objects.
    Freed {
        /// The objects.
        ids: Span,
        /// Their members.
        members: Members,
    },
    /// This rank's value in an exchange whose members are on several nodes.
    Post {
        /// The exchange.
        key: ExchangeKey,
        /// All who take part in it.
        members: Members,
        /// What this rank posts.
        value: Value,
    },
    /// Serve other nodes' accesses to a window, until this rank reports it freed.
    Expose(Exposure),
    /// Start or cancel an RDMA transfer, or deregister memory.
    Rdma(crate::rdma::RdmaRequest),
    /// Open or close a direct lane.
    Lane(crate::lane::LaneRequest),
    /// Save, read or delete a checkpoint.
    Checkpoint(crate::checkpoint::RequestId, Box<crate::checkpoint::CheckpointRequest>),
    /// Get ready to meet other jobs, and answer with [`Completion::Introduced`].
    Introduce,
    /// Connect with the jobs that another daemon knows. A rank of one of them asks the same of its own.
    Meet(Box<Universe>),
    /// Have the head start a job.
    Spawn(Box<Spawn>),
    /// Have the head replace a communicator's dead members. Every survivor asks alike.
    Repair(Box<RepairRequest>),
    /// This rank will never again touch the seat of this dead replacement.
    Release(Proc),
}

/// From a daemon to one of its ranks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Completion {
    /// About objects that this rank is a member of. It may not have made them yet.
    Notice(Notice),
    /// Every live member has freed these objects.
    Retired(Span),
    /// An exchange that this rank posted in has ended.
    Exchanged {
        /// The exchange.
        key: ExchangeKey,
        /// What its members have posted.
        posts: Posts,
    },
    /// The process has died. All that it submitted has come, but for what was lost with its node.
    Died(Proc),
    /// About the direct lane to this process with this tag.
    Lane(Proc, crate::lane::Tag, crate::lane::LaneNews),
    /// The reply to a [`Submission::Checkpoint`].
    Checkpoint(crate::checkpoint::RequestId, crate::checkpoint::CheckpointReply),
    /// This node's address and what to tell another job of this one, or why it can't be reached.
    Introduced(Result<(IpAddr, Box<Universe>), String>),
    /// All daemons know of this job, so objects may have its processes as members.
    Met(Placement),
    /// How a repair has ended, for a survivor or a replacement.
    Repaired(Id, Result<Repaired, String>),
}

/// News that spreads to all members of some objects, however many of them start it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// What has happened.
    pub kind: NoticeKind,
    /// The objects that it has happened to.
    pub ids: Span,
    /// The members of those objects.
    pub members: Members,
}

impl Notice {
    /// Extends this notice by `next`, if that says the same of the one id after these. Returns whether it
    /// did.
    pub fn absorb(&mut self, next: &Notice) -> bool {
        let id = next.ids.first();
        (self.kind, &self.members, Span::one(id)) == (next.kind, &next.members, next.ids)
            && self.ids.extend_to(id)
    }
}

/// What a [`Notice`] says of its objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NoticeKind {
    /// The objects are revoked.
    Revoke,
    /// A member has made these children of `parent`. One that can no longer make them revokes them.
    Claim {
        /// The object that they were made from.
        parent: Id,
    },
    /// A member waits for the objects to be retired, so the others report their frees without delay.
    Hurry,
}

/// Names one exchange: the `serial`th of one `sequence` on the object `id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ExchangeKey {
    /// The object whose members take part.
    pub id: Id,
    /// Which of the object's independent series of exchanges this is in.
    pub sequence: u8,
    /// How many exchanges of that series came before it.
    pub serial: u64,
}

/// What one member posts. Only ranks look inside, unless it is of a [split](crate::split).
pub type Value = SmallVec<[u8; 40]>;

/// The outcome of an exchange: each distinct value, with those who posted it. A member that is in
/// none of the sets was gone before it posted. Every member reads the same posts, but for those of a
/// [split](crate::split), which may be combined, or begin with an entry for all posters and leave out other colours.
pub type Posts = Vec<(Value, Members)>;

/// The parts of a window that lie in its rank's pool, as offsets there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exposure {
    /// The window.
    pub id: Id,
    /// Where its [`Lock`](crate::shm::Lock) is.
    pub lock: u64,
    /// Its bytes. `None` if the window is on private memory, which only its rank touches.
    pub memory: Option<Range<u64>>,
}
