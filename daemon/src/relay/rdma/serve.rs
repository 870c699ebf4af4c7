//! What another daemon has asked of our device: writing a message or a window's bytes into its memory, or
//! reading its memory into a window.

use outrigger_fabric::{Direction, MAX_TRANSFER, RemoteAddress, Transfer};
use outrigger_proto::Proc;
use outrigger_proto::rdma::{RdmaOp, RdmaStatus};
use outrigger_proto::shm::LocalRank;

use super::cache::{Owner, PoolRange, RegisteredPiece};
use super::{Incoming, PieceRequest, RdmaContext, RdmaMessage};

impl RdmaContext<'_> {
    pub(super) fn start_incoming(&mut self, origin: Proc, target: Proc, ask: PieceRequest) {
        let (node, local) = (self.placement.node_of(origin), self.local(target));
        let mut started = Incoming { node, origin, local, ask, statuses: Vec::new(), is_whole: false };
        started.is_whole =
            self.locate(origin, target, &ask).and_then(|range| self.post(range, &mut started)).is_some();
        if let RdmaOp::Put(window) | RdmaOp::Get(window) = ask.op {
            self.ports[local].hold_window(window);
        }
        self.transfers.incoming.push(started);
    }

    /// The bytes that are meant, if `origin` has a right to them.
    fn locate(&self, origin: Proc, target: Proc, ask: &PieceRequest) -> Option<PoolRange> {
        let local = self.local(target);
        let whole = match ask.op {
            _ if self.dead.contains(origin) || self.transfers.dying.contains(&local) => return None,
            RdmaOp::Read(send) => {
                let source = self.transfers.sends.get(&(local, send));
                source.filter(|source| source.peer == origin && !source.is_cancelled)?.range.clone()
            }
            RdmaOp::Put(id) | RdmaOp::Get(id) => {
                let is_pooled = |bounds: &_| self.pools.contains(LocalRank(local), bounds);
                let bounds = self.server.memory(target, id).filter(is_pooled)?;
                PoolRange { local, owner: Owner::Window(id), bytes: bounds.clone(), bounds }
            }
        };
        let start = whole.bytes.start.checked_add(ask.position)?;
        let end = start.checked_add(ask.bytes.into()).filter(|&end| end <= whole.bytes.end)?;
        Some(PoolRange { bytes: start..end, ..whole })
    }

    fn post(&mut self, mut range: PoolRange, started: &mut Incoming) -> Option<()> {
        let (lanes, ask) = (self.fabric.as_mut()?, started.ask);
        let direction = if let RdmaOp::Put(_) = ask.op { Direction::Read } else { Direction::Write };
        let mut remote = RemoteAddress { address: ask.address, key: ask.key };
        while !range.bytes.is_empty() {
            let RegisteredPiece { region, offset, bytes } =
                self.transfers.cache.open(&range, started.node, self.pools, lanes)?;
            let bytes = bytes.min(MAX_TRANSFER);
            started
                .statuses
                .push(lanes.transfer(started.node, Transfer { direction, region, offset, bytes, remote })?);
            range.bytes.start += bytes as u64;
            remote.address = remote.address.wrapping_add(bytes as u64);
        }
        Some(())
    }

    /// Answers for the pieces whose transfers have all completed. Returns how many.
    pub(super) fn answer_completed(&mut self) -> usize {
        self.fabric.iter_mut().for_each(|lanes| lanes.forget_completed());
        let has_ended = |one: &mut Incoming| one.statuses.iter().all(|status| status.get().is_some());
        let ended: Vec<_> = self.transfers.incoming.extract_if(.., has_ended).collect();
        for &Incoming { origin, local, ask, ref statuses, is_whole, .. } in &ended {
            let is_done = is_whole && statuses.iter().all(|status| status.get() == Some(true));
            self.send_message(
                self.ports[local].proc,
                origin,
                &RdmaMessage::Answer { completion: ask.completion, is_done },
            );
            match ask.op {
                RdmaOp::Put(window) | RdmaOp::Get(window) => self.ports[local].release_window(window),
                RdmaOp::Read(send) if is_done && ask.is_last => {
                    if let Some(source) = self.transfers.sends.remove(&(local, send)) {
                        self.complete(source, RdmaStatus::Done);
                    }
                }
                // The send may have been cancelled meanwhile.
                RdmaOp::Read(_) => self.transfers.is_due = true,
            }
        }
        ended.len()
    }

    /// Declines the sends that have been cancelled, except those that the device is still reading.
    pub(super) fn decline_cancelled_sends(&mut self) {
        let incoming = &self.transfers.incoming;
        let is_read =
            |local, send| incoming.iter().any(|one| (one.local, one.ask.op) == (local, RdmaOp::Read(send)));
        let free = self
            .transfers
            .sends
            .extract_if(|&(local, send), source| source.is_cancelled && !is_read(local, send));
        for (_, source) in free.collect::<Vec<_>>() {
            self.complete(source, RdmaStatus::Declined);
        }
    }
}
