//! The requests of this node's ranks: each is checked, asked for piece by piece, and completed.

use std::sync::atomic::Ordering::Release;

use outrigger_proto::rdma::{MAX_RDMA_REQUESTS, RdmaBuffer, RdmaRequest, RdmaStatus};
use outrigger_proto::shm::{Corrupt, LocalRank};
use outrigger_proto::{Node, Proc};
use rustc_hash::FxHashMap;

use super::cache::{Owner, PoolRange};
use super::{Outgoing, PendingRequest, PieceRequest, RdmaContext, RdmaMessage};
use crate::relay::port::Wake;

/// No more pieces are asked of a node that has so many bytes to move, since its records wait behind them.
const AHEAD: usize = 4 << 20;

impl RdmaContext<'_> {
    pub fn take_request(&mut self, local: usize, submitted: RdmaRequest) -> Result<(), Corrupt> {
        match submitted {
            RdmaRequest::Register(buffer, send) => {
                if let Some(request) = self.check_request(local, buffer)?
                    && self.transfers.sends.insert((local, send), request).is_some()
                {
                    return Err(Corrupt("a send is offered twice"));
                }
            }
            RdmaRequest::Transfer(buffer, op, position) => {
                if let Some(request) = self.check_request(local, buffer)? {
                    let node = self.placement.node_of(request.peer);
                    self.transfers.outgoing.push(Outgoing { request, node, op, position, piece: None });
                    self.transfers.is_due = true;
                }
            }
            RdmaRequest::Cancel(completion) => self
                .transfers
                .cancel(|request| (request.range.local, request.completion) == (local, completion)),
            RdmaRequest::Deregister(start) => {
                self.transfers.cache.release(local, |owner| owner == Owner::Allocation(start))
            }
        }
        Ok(())
    }

    /// Checks a request's buffer. `None` if there is no RDMA to the peer, and so the request has been
    /// completed.
    fn check_request(&mut self, local: usize, buffer: RdmaBuffer) -> Result<Option<PendingRequest>, Corrupt> {
        let RdmaBuffer { peer, completion, bytes, allocation } = buffer;
        let count = self.transfers.counts.entry(local).or_default();
        *count += 1;
        if *count > MAX_RDMA_REQUESTS {
            return Err(Corrupt("it has too many RDMA requests at once"));
        }
        let universe = self.universe;
        if universe.node_of(peer).is_none() && !universe.is_severed(peer) || self.procs.contains(peer) {
            return Err(Corrupt("an RDMA request is for no rank of another node"));
        }
        let is_inside =
            allocation.start <= bytes.start && bytes.start < bytes.end && bytes.end <= allocation.end;
        if !is_inside || !self.pools.contains(LocalRank(local), &allocation) {
            return Err(Corrupt("an RDMA request lies outside its pool"));
        }
        let range =
            PoolRange { local, owner: Owner::Allocation(allocation.start), bounds: allocation, bytes };
        let request = PendingRequest { peer, completion, range, is_cancelled: false };
        // Remote keys are given only to the job's own daemons.
        if self.placement.contains(peer) && self.reaches(self.placement.node_of(peer)) {
            return Ok(Some(request));
        }
        self.complete(request, RdmaStatus::Unreachable);
        Ok(None)
    }

    fn reaches(&mut self, node: Node) -> bool {
        self.fabric.as_mut().and_then(|lanes| lanes.rdma(node, |_, _| ())).is_some()
    }

    /// Stores the status in the request's completion word, and wakes the rank.
    pub(super) fn complete(&mut self, request: PendingRequest, status: RdmaStatus) {
        let local = request.range.local;
        self.transfers.counts.entry(local).and_modify(|count| *count -= 1);
        if let Ok([completion]) = self.pools.words(LocalRank(local), request.completion, 1) {
            // Pairs with the rank's load, after which it uses the memory again.
            completion.store(status as u64, Release);
        }
        self.ports[local].wake(Wake::All);
    }

    pub(super) fn take_answer(&mut self, from: Proc, to: Proc, completion: u64, is_done: bool) {
        let (wanted, outgoing) = ((from, self.local(to), completion), &mut self.transfers.outgoing);
        let is_wanted = |Outgoing { request, .. }: &Outgoing| {
            (request.peer, request.range.local, request.completion) == wanted
        };
        let Some(place) = outgoing.iter().position(is_wanted) else { return };
        let Outgoing { request, position, piece, node, .. } = &mut outgoing[place];
        let (Some(piece), node) = (piece.take(), *node) else { return };
        request.range.bytes.start += piece.bytes as u64;
        *position = position.saturating_add(piece.bytes as u64);
        self.transfers.is_due = true;
        if request.range.bytes.is_empty() || !is_done {
            let request = outgoing.remove(place).request;
            // If the node was disconnected while its answer was on the way, the bytes may have gone to blank
            // pages.
            let status = if is_done && self.reaches(node) { RdmaStatus::Done } else { RdmaStatus::Declined };
            self.complete(request, status);
        }
    }

    /// Asks for the next piece of each request that has none on its way, and declines those that are
    /// cancelled.
    pub(super) fn ask_for_pieces(&mut self) {
        let (mut all, mut ahead) =
            (std::mem::take(&mut self.transfers.outgoing), FxHashMap::<Node, usize>::default());
        for Outgoing { node, piece, .. } in &all {
            *ahead.entry(*node).or_default() += piece.as_ref().map_or(0, |piece| piece.bytes);
        }
        let mut is_declined = |outgoing: &mut Outgoing| {
            let ahead = ahead.entry(outgoing.node).or_default();
            outgoing.piece.is_none()
                && (outgoing.request.is_cancelled
                    || *ahead < AHEAD && self.ask_for_piece(outgoing).map(|bytes| *ahead += bytes).is_none())
        };
        let declined: Vec<_> = all.extract_if(.., &mut is_declined).collect();
        self.transfers.outgoing = all;
        declined.into_iter().for_each(|outgoing| self.complete(outgoing.request, RdmaStatus::Declined));
    }

    /// Returns the piece's length, if it could be registered.
    fn ask_for_piece(&mut self, outgoing: &mut Outgoing) -> Option<usize> {
        let Outgoing {
            request: PendingRequest { peer, completion, ref range, .. }, node, op, position, ..
        } = *outgoing;
        let piece = self.transfers.cache.open(range, node, self.pools, self.fabric.as_mut()?)?;
        let (remote, is_last) =
            (piece.region.remote(piece.offset), range.bytes.start + piece.bytes as u64 == range.bytes.end);
        let (address, key, bytes) = (remote.address, remote.key, piece.bytes as u32);
        let ask = PieceRequest { completion, op, position, bytes, address, key, is_last };
        self.send_message(self.ports[range.local].proc, peer, &RdmaMessage::Ask(ask));
        Some(outgoing.piece.insert(piece).bytes)
    }

    /// Declines the requests to a node that is lost or dead, from which no answer will come.
    pub fn end_transfers_with(&mut self, node: Node) {
        let ended: Vec<_> =
            self.transfers.outgoing.extract_if(.., |outgoing| outgoing.node == node).collect();
        let is_busy = ended.iter().any(|outgoing| outgoing.piece.is_some())
            || self.transfers.incoming.iter().any(|one| one.node == node);
        if let Some(lanes) = self.fabric.as_mut().filter(|_| is_busy) {
            lanes.rdma(node, |rdma, peer| rdma.disconnect(peer));
        }
        for Outgoing { request, piece, .. } in ended {
            piece.into_iter().for_each(|piece| self.transfers.cache.revoke(&piece.region));
            self.complete(request, RdmaStatus::Declined);
        }
    }

    /// Call it as the job ends. A standing daemon's lanes outlive the job, and would break if a peer then
    /// used a key that is no longer valid.
    pub fn finish(&mut self) {
        for Outgoing { node, piece, .. } in std::mem::take(&mut self.transfers.outgoing) {
            if let (Some(lanes), Some(piece)) = (self.fabric.as_mut(), piece) {
                lanes.rdma(node, |rdma, _| rdma.defer_release(piece.region));
            }
        }
    }
}
