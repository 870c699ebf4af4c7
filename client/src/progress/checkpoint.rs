//! The steps by which a schedule talks to the daemon about checkpoints.

use outrigger_proto::checkpoint::{CheckpointReply, CheckpointRequest, RequestId};
use outrigger_proto::control::Submission;

use super::{Engine, Schedule, Step};
use crate::Result;

impl Engine {
    pub fn new_checkpoint_request(&mut self) -> RequestId {
        self.checkpoints.new_id()
    }

    /// Submits a request that has no reply.
    pub fn tell_about_checkpoint(&mut self, id: RequestId, request: CheckpointRequest) {
        self.rt.daemon.submit(&Submission::Checkpoint(id, Box::new(request)), true);
    }

    /// An agreement, a shrink or a repair begins. The next read waits until the saves that have met a fault are decided.
    #[inline(always)]
    pub fn settle_checkpoints(&mut self) {
        self.checkpoints.recoveries += 1;
    }
}

impl<'s> Schedule<'s> {
    /// The step's value is the [`CheckpointReply`].
    pub fn ask_about_checkpoint(self, id: RequestId, request: CheckpointRequest) -> Result<Step<'s>> {
        self.step(|Engine { rt, checkpoints, .. }| Ok(checkpoints.ask(rt, id, request)))
    }

    /// Asks for up to `room` bytes of a part. A region in the reply must be released under the id that comes with it.
    pub async fn read_checkpoint(
        self,
        name: String,
        rank: u32,
        room: u64,
    ) -> Result<(RequestId, CheckpointReply)> {
        let (id, recoveries, settled) = {
            let requests = &mut self.engine().checkpoints;
            (requests.new_id(), Some(requests.recoveries), requests.settled)
        };
        let request = CheckpointRequest::Read { name, rank, room, settles: settled < recoveries };
        let reply = self.ask_about_checkpoint(id, request)?.value().await?;
        self.engine().checkpoints.settled = recoveries;
        Ok((id, reply))
    }
}
