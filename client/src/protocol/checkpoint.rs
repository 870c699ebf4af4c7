//! This rank's requests to its daemon about checkpoints. The daemons do the rest, in
//! [`outrigger_proto::checkpoint`].

use outrigger_proto::checkpoint::{CheckpointReply, CheckpointRequest, RequestId};
use outrigger_proto::control::Submission;
use rustc_hash::FxHashMap;

use super::Runtime;
use crate::runtime::{Outcome, Token};

#[derive(Default)]
pub(crate) struct CheckpointRequests {
    next: RequestId,
    unanswered: FxHashMap<RequestId, Token>,
    /// How many agreements, shrinks and repairs this rank has begun.
    pub recoveries: u64,
    /// That count as the last read began which has waited for failed saves to be decided. A new process has had no such
    /// read, and may replace one that died amid a save.
    pub settled: Option<u64>,
}

impl CheckpointRequests {
    pub fn new_id(&mut self) -> RequestId {
        self.next += 1;
        self.next
    }

    /// Starts an operation that gives the [`CheckpointReply`]. No fault ends it.
    pub fn ask(&mut self, rt: &mut Runtime, id: RequestId, request: CheckpointRequest) -> Token {
        let token = rt.begin_manual();
        self.unanswered.insert(id, token);
        rt.daemon.submit(&Submission::Checkpoint(id, Box::new(request)), true);
        token
    }

    pub fn take_reply(&mut self, rt: &mut Runtime, id: RequestId, reply: CheckpointReply) {
        if let Some(token) = self.unanswered.remove(&id) {
            rt.complete(token, Outcome::from_result(Ok(reply)));
        }
    }
}
