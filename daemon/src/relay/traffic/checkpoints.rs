//! Checkpoints: carries out what their state machine says, on the rings and the lanes.
//!
//! Its frames go on the control lane, in parts if they are long. The bytes of parts go on the data lane, where a window
//! keeps them from queueing up ahead of the ranks' records.

use std::ops::Range;

use outrigger_fabric::Lane;
use outrigger_proto::checkpoint::{
    Allocation, CheckpointAction, CheckpointLimits, CheckpointReply, Checkpoints, RequestId, SaveVerdict,
};
use outrigger_proto::control::Completion;
use outrigger_proto::protocol::Departure;
use outrigger_proto::shm::Regions;
use outrigger_proto::{Node, Proc};
use rustc_hash::FxHashMap;

use super::Traffic;
use crate::lanes::Lanes;
use crate::relay::memory::Memory;
use crate::relay::messages::RelayEvent;
use crate::relay::port;
use crate::relay::spec::RelaySpec;

/// The last byte of a record on the control lane. The one before it tells whether more of the frame follows.
pub const CHECKPOINT: u8 = 16;
/// How a record on the data lane starts. A bundle starts with its first sender, and no process has this number.
const BYTES: [u8; 4] = [0xff; 4];
const RECORD_BYTES: usize = 128 << 10;
const MAX_FRAME: usize = 1 << 28;

pub struct CheckpointStore {
    pub state: Checkpoints,
    regions: Regions,
    partial_frames: FxHashMap<Node, Vec<u8>>,
    /// Deletions that are answered once their memory is back.
    deletions: Vec<(Proc, RequestId)>,
    scratch: Vec<u8>,
}

impl CheckpointStore {
    pub fn new(spec: &RelaySpec, memory: &Memory) -> CheckpointStore {
        let regions = Regions::new(memory.pools.clone());
        let (allocator, limits) = (regions.clone(), CheckpointLimits::with_memory(spec.checkpoint_memory));
        let allocate = Box::new(move |bytes| allocator.allocate(bytes));
        let state = Checkpoints::new(spec.node, spec.placement.nodes(), limits, allocate);
        memory.publish_checkpoints(state.usage());
        CheckpointStore {
            state,
            regions,
            partial_frames: FxHashMap::default(),
            deletions: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// Takes a record of the control lane, less its last byte.
    pub fn take_record(&mut self, from: Node, record: &[u8]) -> Result<(), String> {
        let mut frame = self.partial_frames.remove(&from).unwrap_or_default();
        let (&has_more, part) =
            record.split_last().filter(|_| frame.len() < MAX_FRAME).ok_or("a malformed frame")?;
        frame.extend_from_slice(part);
        if has_more != 0 {
            self.partial_frames.insert(from, frame);
            return Ok(());
        }
        let frame = postcard::from_bytes(&frame).map_err(|error| format!("a malformed frame: {error}"))?;
        self.state.receive(from, frame).map_err(|how| how.to_string())
    }

    pub fn depart(&mut self, proc: Proc, how: Departure) {
        self.deletions.retain(|&(other, _)| other != proc);
        self.state.depart(proc, matches!(how, Departure::Died));
    }

    pub fn mark_dead(&mut self, node: Node) {
        self.partial_frames.remove(&node);
        self.state.mark_dead(node);
    }
}

impl Traffic {
    /// False if the record of the data lane is a bundle of the ranks'.
    #[inline]
    pub(super) fn take_checkpoint_bytes(&mut self, node: Node, record: &[u8]) -> bool {
        let Some((transfer, data)) = record.strip_prefix(&BYTES).and_then(<[u8]>::split_first_chunk) else {
            return false;
        };
        if let Err(how) = self.checkpoints.state.receive_bytes(node, u64::from_le_bytes(*transfer), data) {
            self.events.push_back(RelayEvent::Unreachable { node, cause: how.to_string() });
        }
        true
    }

    #[inline]
    pub(super) fn advance_checkpoints(&mut self) {
        if self.checkpoints.state.has_input() || self.checkpoints.regions.is_releasing() {
            self.flush_checkpoints();
        }
    }

    #[inline(never)]
    fn flush_checkpoints(&mut self) {
        const DELETED: CheckpointReply = CheckpointReply::Decided(SaveVerdict::Deleted);

        for action in self.checkpoints.state.flush() {
            match action {
                CheckpointAction::Reply(proc, id, DELETED) => self.checkpoints.deletions.push((proc, id)),
                CheckpointAction::Reply(proc, id, reply) => self.answer(proc, id, reply),
                CheckpointAction::Send(node, frame) => {
                    let bytes = postcard::to_stdvec(&frame).expect("a frame can be serialized");
                    let mut parts = bytes.chunks(Lanes::MAX_RECORD - 2).peekable();
                    while let (Some(part), Some(fabric)) = (parts.next(), &mut self.fabric) {
                        fabric.send(
                            node,
                            Lane::Control,
                            &[part, &[parts.peek().is_some().into(), CHECKPOINT]],
                        );
                    }
                }
                CheckpointAction::SendBytes(node, transfer, region, bytes) => {
                    if let Err(error) = self.send_checkpoint_bytes(node, transfer, &region, bytes) {
                        let cause = format!("a checkpoint can't be read for it: {error}");
                        self.events.push_back(RelayEvent::Unreachable { node, cause });
                    }
                }
            }
        }
        self.memory.publish_checkpoints(self.checkpoints.state.usage());
        self.checkpoints.regions.release_some();
        if self.checkpoints.regions.is_releasing() {
            self.unfinished = true;
        } else {
            std::mem::take(&mut self.checkpoints.deletions)
                .into_iter()
                .for_each(|(proc, id)| self.answer(proc, id, DELETED));
        }
    }

    fn answer(&mut self, proc: Proc, id: RequestId, reply: CheckpointReply) {
        if let Some(local) = port::find(&self.procs, &self.ports, proc) {
            self.ports[local].complete(&Completion::Checkpoint(id, reply));
        }
    }

    fn send_checkpoint_bytes(
        &mut self,
        to: Node,
        transfer: u64,
        region: &Allocation,
        bytes: Range<u64>,
    ) -> std::io::Result<()> {
        let Some(fabric) = &mut self.fabric else { return Ok(()) };
        self.checkpoints.scratch.resize(RECORD_BYTES, 0);
        for at in bytes.clone().step_by(RECORD_BYTES) {
            let data = &mut self.checkpoints.scratch[..RECORD_BYTES.min((bytes.end - at) as usize)];
            region.read(at, data)?;
            fabric.send(to, Lane::Data, &[&BYTES, &transfer.to_le_bytes(), data]);
        }
        Ok(())
    }
}
