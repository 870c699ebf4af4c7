//! The daemons' half of a [direct transfer](outrigger_proto::rdma).
//!
//! The daemon that holds a pledge *asks* the other, one piece at a time, and sends the piece's key along.
//! The other checks the errand, moves the bytes with its device, and *answers* when that has ended. What a
//! rank is to rely on is always written, never read: a node that has given its peer up then sends no answer.

mod moves;
mod tiles;

use std::sync::atomic::Ordering::Release;

use outrigger_proto::rdma::{MAX_RDMA_REQUESTS, RdmaBuffer, RdmaOp, RdmaRequest, RdmaStatus};
use outrigger_proto::record::Token;
use outrigger_proto::shm::{Corrupt, LocalRank};
use outrigger_proto::{Node, Proc, Span};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use self::moves::Move;
use self::tiles::{Owner, Piece, Stretch, Tiles};
use super::Traffic;
use super::port::Wake;

/// No more is asked of a node that has so many bytes to move, since its records wait behind them.
const AHEAD: usize = 4 << 20;

/// From one daemon to another, on behalf of two ranks.
#[derive(Serialize, Deserialize)]
pub enum Message {
    Ask(Ask),
    Answer { completion: u64, is_done: bool },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ask {
    completion: u64,
    errand: RdmaOp,
    position: u64,
    bytes: u32,
    /// Of the asker's memory.
    address: u64,
    key: u64,
    is_last: bool,
}

/// A pledge, with those of its bytes that are yet to move.
struct Held {
    peer: Proc,
    completion: u64,
    stretch: Stretch,
    is_recalled: bool,
}

struct Asking {
    held: Held,
    node: Node,
    errand: RdmaOp,
    position: u64,
    /// That for which an answer is due.
    piece: Option<Piece>,
}

#[derive(Default)]
pub struct Transfers {
    tiles: Tiles,
    /// By rank and send.
    offers: FxHashMap<(usize, Token), Held>,
    /// The oldest comes first.
    asking: Vec<Asking>,
    moves: Vec<Move>,
    /// How many pledges each rank has.
    counts: FxHashMap<usize, usize>,
    /// With sender and receiver, held until the fabric has finished delivering.
    heard: Vec<(Proc, Proc, Message)>,
    /// The dead ranks whose memory a device may still be using.
    dying: Vec<usize>,
    /// More might be asked now.
    is_due: bool,
}

impl Transfers {
    pub fn hear(&mut self, from: Proc, to: Proc, body: &[u8]) -> Result<(), Corrupt> {
        let message = postcard::from_bytes(body).map_err(|_| Corrupt("a malformed transfer"))?;
        self.heard.push((from, to, message));
        Ok(())
    }

    /// Ends the transfers of a dead rank, so that its memory can be released.
    pub fn wind_up(&mut self, local: usize) {
        self.recall(|held| held.stretch.local == local);
        self.dying.push(local);
    }

    fn recall(&mut self, is_meant: impl Fn(&Held) -> bool) {
        for held in self.offers.values_mut().chain(self.asking.iter_mut().map(|asking| &mut asking.held)) {
            held.is_recalled |= is_meant(held);
        }
        self.is_due = true;
    }

    /// For `Submission::Freed`.
    pub fn withdraw(&mut self, local: usize, ids: Span) {
        self.tiles
            .release(local, |owner| matches!(owner, Owner::Window(id) if ids.bits().contains(&id.bits())));
    }
}

impl Traffic {
    pub(super) fn take_request(&mut self, local: usize, request: RdmaRequest) -> Result<(), Corrupt> {
        match request {
            RdmaRequest::Register(pledge, send) => {
                if let Some(held) = self.hold(local, pledge)?
                    && self.transfers.offers.insert((local, send), held).is_some()
                {
                    return Err(Corrupt("a send is offered twice"));
                }
            }
            RdmaRequest::Transfer(pledge, errand, position) => {
                if let Some(held) = self.hold(local, pledge)? {
                    let node = self.placement.node_of(held.peer);
                    self.transfers.asking.push(Asking { held, node, errand, position, piece: None });
                    self.transfers.is_due = true;
                }
            }
            RdmaRequest::Cancel(completion) => {
                self.transfers.recall(|held| (held.stretch.local, held.completion) == (local, completion))
            }
            RdmaRequest::Deregister(start) => {
                self.transfers.tiles.release(local, |owner| owner == Owner::Allocation(start))
            }
        }
        Ok(())
    }

    /// Checks a pledge. `None` if it has had its verdict already.
    fn hold(&mut self, local: usize, pledge: RdmaBuffer) -> Result<Option<Held>, Corrupt> {
        let RdmaBuffer { peer, completion, bytes, allocation } = pledge;
        let count = self.transfers.counts.entry(local).or_default();
        *count += 1;
        if *count > MAX_RDMA_REQUESTS {
            return Err(Corrupt("it has pledged too much at once"));
        }
        let universe = self.protocol.universe();
        if universe.node_of(peer).is_none() && !universe.is_severed(peer) || self.procs.contains(&peer.0) {
            return Err(Corrupt("a pledge is for no rank of another node"));
        }
        let is_inside =
            allocation.start <= bytes.start && bytes.start < bytes.end && bytes.end <= allocation.end;
        if !is_inside || !self.memory.pools.contains(LocalRank(local), &allocation) {
            return Err(Corrupt("a pledge lies outside its pool"));
        }
        let stretch =
            Stretch { local, owner: Owner::Allocation(allocation.start), bounds: allocation, bytes };
        let held = Held { peer, completion, stretch, is_recalled: false };
        // Remote keys are given only to the job's own daemons.
        if self.placement.contains(peer) && self.reaches(self.placement.node_of(peer)) {
            return Ok(Some(held));
        }
        self.give_verdict(held, RdmaStatus::Unreachable);
        Ok(None)
    }

    fn reaches(&mut self, node: Node) -> bool {
        self.fabric().and_then(|lanes| lanes.direct(node, |_, _| ())).is_some()
    }

    fn give_verdict(&mut self, held: Held, verdict: RdmaStatus) {
        let local = held.stretch.local;
        self.transfers.counts.entry(local).and_modify(|count| *count -= 1);
        if let Ok([completion]) = self.memory.pools.words(LocalRank(local), held.completion, 1) {
            // Pairs with the rank's load, after which it uses the memory again.
            completion.store(verdict as u64, Release);
        }
        self.ports[local].wake(Wake::All);
    }

    /// Returns the work done.
    pub(super) fn advance_transfers(&mut self) -> usize {
        let Transfers { heard, moves, dying, is_due, .. } = &mut self.transfers;
        if heard.is_empty() && moves.is_empty() && dying.is_empty() && !*is_due {
            return 0;
        }
        let work = heard.len();
        for (from, to, message) in std::mem::take(heard) {
            match message {
                Message::Ask(ask) => self.start_move(from, to, ask),
                Message::Answer { completion, is_done } => self.take_answer(from, to, completion, is_done),
            }
        }
        let work = work + self.end_moves();
        if std::mem::take(&mut self.transfers.is_due) {
            self.return_recalled_offers();
            self.ask();
        }
        self.release_the_dead();
        work
    }

    fn release_the_dead(&mut self) {
        let Transfers { dying, counts, moves, tiles, .. } = &mut self.transfers;
        let is_idle = |&mut local: &mut usize| {
            counts.get(&local).is_none_or(|&pledges| pledges == 0)
                && moves.iter().all(|one| one.local != local)
        };
        for local in dying.extract_if(.., is_idle) {
            tiles.release(local, |_| true);
            self.server.unmap(self.ports[local].proc);
            self.memory.pools.bury(LocalRank(local));
        }
    }

    fn take_answer(&mut self, from: Proc, to: Proc, completion: u64, is_done: bool) {
        let (wanted, asking) = ((from, self.local(to), completion), &mut self.transfers.asking);
        let is_wanted =
            |Asking { held, .. }: &Asking| (held.peer, held.stretch.local, held.completion) == wanted;
        let Some(place) = asking.iter().position(is_wanted) else { return };
        let Asking { held, position, piece, node, .. } = &mut asking[place];
        let (Some(piece), node) = (piece.take(), *node) else { return };
        held.stretch.bytes.start += piece.bytes as u64;
        *position = position.saturating_add(piece.bytes as u64);
        self.transfers.is_due = true;
        if held.stretch.bytes.is_empty() || !is_done {
            let held = asking.remove(place).held;
            // An answer that was on its way when its node was given up may be for severed memory.
            let verdict = if is_done && self.reaches(node) { RdmaStatus::Done } else { RdmaStatus::Declined };
            self.give_verdict(held, verdict);
        }
    }

    /// Asks for the next piece of each pledge whose turn it is.
    fn ask(&mut self) {
        let (mut all, mut ahead) =
            (std::mem::take(&mut self.transfers.asking), FxHashMap::<Node, usize>::default());
        for Asking { node, piece, .. } in &all {
            *ahead.entry(*node).or_default() += piece.as_ref().map_or(0, |piece| piece.bytes);
        }
        let mut is_declined = |asking: &mut Asking| {
            let ahead = ahead.entry(asking.node).or_default();
            asking.piece.is_none()
                && (asking.held.is_recalled
                    || *ahead < AHEAD && self.ask_for_piece(asking).map(|bytes| *ahead += bytes).is_none())
        };
        let declined: Vec<_> = all.extract_if(.., &mut is_declined).collect();
        self.transfers.asking = all;
        declined.into_iter().for_each(|asking| self.give_verdict(asking.held, RdmaStatus::Declined));
    }

    /// Returns the piece's length, if it could be registered.
    fn ask_for_piece(&mut self, asking: &mut Asking) -> Option<usize> {
        let Asking { held: Held { peer, completion, ref stretch, .. }, node, errand, position, .. } = *asking;
        let piece = self.transfers.tiles.open(stretch, node, &self.memory.pools, self.fabric.as_mut()?)?;
        let (remote, is_last) = (
            piece.region.remote(piece.offset),
            stretch.bytes.start + piece.bytes as u64 == stretch.bytes.end,
        );
        let (address, key, bytes) = (remote.address, remote.key, piece.bytes as u32);
        let ask = Ask { completion, errand, position, bytes, address, key, is_last };
        self.send_direct(self.ports[stretch.local].proc, peer, &Message::Ask(ask));
        Some(asking.piece.insert(piece).bytes)
    }

    /// For a node that is lost, or is about to be buried: no answer will come from it.
    pub(super) fn end_transfers_with(&mut self, node: Node) {
        let ended: Vec<_> = self.transfers.asking.extract_if(.., |asking| asking.node == node).collect();
        let is_busy = ended.iter().any(|asking| asking.piece.is_some())
            || self.transfers.moves.iter().any(|one| one.node == node);
        if let Some(lanes) = self.fabric().filter(|_| is_busy) {
            lanes.direct(node, |direct, peer| direct.give_up(peer));
        }
        for Asking { held, piece, .. } in ended {
            piece.into_iter().for_each(|piece| self.transfers.tiles.revoke(&piece.region));
            self.give_verdict(held, RdmaStatus::Declined);
        }
    }
}

/// A standing daemon's lanes outlive the job, and a key that is no longer valid would break them.
impl Drop for Traffic {
    fn drop(&mut self) {
        for Asking { node, piece, .. } in std::mem::take(&mut self.transfers.asking) {
            if let (Some(lanes), Some(piece)) = (self.fabric(), piece) {
                lanes.direct(node, |direct, _| direct.keep(piece.region));
            }
        }
    }
}
