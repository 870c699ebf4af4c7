//! The daemons' half of an [RDMA request](outrigger_proto::rdma).
//!
//! The daemon whose rank has made the request registers its buffer one piece at a time, and sends each
//! piece's key to the other daemon ([`request`]). That one checks the operation, moves the bytes with its
//! device, and answers when the transfer has completed ([`serve`]).
//!
//! - A request is completed exactly once, and only when no device can touch its buffer any more.
//! - Bytes that a rank is to receive are written to it by the other node, and its daemon trusts them only on
//!   that node's answer. A node that has disconnected in the middle of a transfer sends none.

mod cache;
mod request;
mod serve;

use outrigger_fabric::{Lane, TransferStatus};
use outrigger_proto::rdma::RdmaOp;
use outrigger_proto::record::Token;
use outrigger_proto::rma::Server;
use outrigger_proto::shm::{Corrupt, LocalRank, Pools};
use outrigger_proto::{Members, Node, NodeProcs, Placement, Proc, Span, Universe};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use self::cache::{Owner, PoolRange, RegisteredPiece, RegistrationCache};
use super::bundle::{Label, RDMA};
use super::port::{self, Port};
use crate::lanes::Lanes;

/// From one daemon to another, on behalf of two ranks.
#[derive(Serialize, Deserialize)]
enum RdmaMessage {
    Ask(PieceRequest),
    /// The piece of the request with this completion word has been moved, or can't be.
    Answer {
        completion: u64,
        is_done: bool,
    },
}

/// Asks the other daemon to move one piece of a request.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct PieceRequest {
    completion: u64,
    op: RdmaOp,
    /// Where the piece starts in the peer's message or window.
    position: u64,
    bytes: u32,
    /// How the device names the piece in the requester's memory.
    address: u64,
    key: u64,
    is_last: bool,
}

/// A rank's request, with those of its bytes that are yet to move.
struct PendingRequest {
    peer: Proc,
    completion: u64,
    range: PoolRange,
    is_cancelled: bool,
}

/// A request for which this daemon asks the other to move the bytes.
struct Outgoing {
    request: PendingRequest,
    node: Node,
    op: RdmaOp,
    position: u64,
    /// The piece for which an answer is due.
    piece: Option<RegisteredPiece>,
}

/// A piece that this node's device is moving, as the other daemon has asked.
struct Incoming {
    node: Node,
    origin: Proc,
    local: usize,
    ask: PieceRequest,
    statuses: Vec<TransferStatus>,
    /// Every byte has been given to the device.
    is_whole: bool,
}

#[derive(Default)]
pub struct Transfers {
    cache: RegistrationCache,
    /// The sends whose data the peer may fetch, by rank and token.
    sends: FxHashMap<(usize, Token), PendingRequest>,
    /// The oldest comes first.
    outgoing: Vec<Outgoing>,
    incoming: Vec<Incoming>,
    /// How many requests each rank has pending.
    counts: FxHashMap<usize, usize>,
    /// Messages, with sender and receiver. They are held until the fabric has finished delivering.
    inbox: Vec<(Proc, Proc, RdmaMessage)>,
    /// The dead ranks whose memory a device may still be using.
    dying: Vec<usize>,
    /// Something has changed that may let a request go on, or be cancelled.
    is_due: bool,
}

impl Transfers {
    pub fn receive(&mut self, from: Proc, to: Proc, body: &[u8]) -> Result<(), Corrupt> {
        let message = postcard::from_bytes(body).map_err(|_| Corrupt("a malformed transfer"))?;
        self.inbox.push((from, to, message));
        Ok(())
    }

    /// Cancels the requests of a dead rank, so that its memory can be released.
    pub fn cancel_dead_rank(&mut self, local: usize) {
        self.cancel(|request| request.range.local == local);
        self.dying.push(local);
    }

    fn cancel(&mut self, is_meant: impl Fn(&PendingRequest) -> bool) {
        for request in
            self.sends.values_mut().chain(self.outgoing.iter_mut().map(|outgoing| &mut outgoing.request))
        {
            request.is_cancelled |= is_meant(request);
        }
        self.is_due = true;
    }

    /// Deregisters the windows that a rank has reported freed.
    pub fn withdraw(&mut self, local: usize, ids: Span) {
        self.cache
            .release(local, |owner| matches!(owner, Owner::Window(id) if ids.bits().contains(&id.bits())));
    }
}

/// The transfers, with the rest of the job's state that they work on. It is borrowed for one call.
pub struct RdmaContext<'a> {
    pub transfers: &'a mut Transfers,
    pub placement: &'a Placement,
    /// The processes of this node.
    pub procs: &'a NodeProcs,
    pub universe: &'a Universe,
    pub dead: &'a Members,
    pub pools: &'a Pools,
    pub ports: &'a mut [Port],
    pub server: &'a mut Server,
    pub fabric: &'a mut Option<Lanes>,
}

impl RdmaContext<'_> {
    /// Returns the work done.
    pub fn advance(&mut self) -> usize {
        let Transfers { inbox, incoming, dying, is_due, .. } = &mut self.transfers;
        if inbox.is_empty() && incoming.is_empty() && dying.is_empty() && !*is_due {
            return 0;
        }
        let work = inbox.len();
        for (from, to, message) in std::mem::take(inbox) {
            // A dead replacement may have lost its seat.
            let is_seated = port::find(self.procs, self.ports, to).is_some() && !self.is_released(to);
            match message {
                RdmaMessage::Ask(PieceRequest { completion, .. }) if !is_seated => {
                    self.send_message(to, from, &RdmaMessage::Answer { completion, is_done: false })
                }
                _ if !is_seated => {}
                RdmaMessage::Ask(ask) => self.start_incoming(from, to, ask),
                RdmaMessage::Answer { completion, is_done } => {
                    self.take_answer(from, to, completion, is_done)
                }
            }
        }
        let work = work + self.answer_completed();
        if std::mem::take(&mut self.transfers.is_due) {
            self.decline_cancelled_sends();
            self.ask_for_pieces();
        }
        self.release_dead_ranks();
        work
    }

    /// Whether it is dead, and has no transfer left.
    fn is_released(&self, proc: Proc) -> bool {
        self.dead.contains(proc) && !self.transfers.dying.contains(&self.local(proc))
    }

    fn release_dead_ranks(&mut self) {
        let Transfers { dying, counts, incoming, cache, .. } = &mut self.transfers;
        let is_idle = |&mut local: &mut usize| {
            counts.get(&local).is_none_or(|&requests| requests == 0)
                && incoming.iter().all(|one| one.local != local)
        };
        for local in dying.extract_if(.., is_idle) {
            cache.release(local, |_| true);
            self.server.unmap(self.ports[local].proc);
            self.pools.mark_dead(LocalRank(local));
        }
    }

    /// A request has at most one message on its way, so these cost no quota.
    fn send_message(&mut self, from: Proc, to: Proc, message: &RdmaMessage) {
        let Some(fabric) = &mut self.fabric else { return };
        let mut room = [0; 128];
        let body = postcard::to_slice(message, &mut room).expect("a message is short");
        fabric.send(
            self.placement.node_of(to),
            Lane::Data,
            &[Label::new(from, to, RDMA, 0, body.len()).as_bytes(), body],
        );
    }

    fn local(&self, proc: Proc) -> usize {
        self.procs.seat(proc).expect("it is of this node").0
    }
}
