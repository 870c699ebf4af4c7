//! The ways to a peer: [shared memory](shm) on this node, and to [other nodes](remote) the daemons' [relay] or a
//! [direct] lane.
//!
//! A transport carries records to one peer in order, and knows nothing of what they mean. Each implements
//! [`Transport`]. [`Links`] picks one for each peer by an enum, so a send through shared memory is inlined whole.

mod daemon;
mod direct;
mod distance;
mod links;
mod rdma;
mod receivers;
mod relay;
mod remote;
mod shm;
mod slots;

use outrigger_proto::record::{Envelope, FRAGMENT_GRAIN, Kind, LentPiece, Token};
use outrigger_proto::route::URGENT;
use outrigger_proto::{Id, Proc};
use zerocopy::{FromBytes, IntoBytes};

pub(crate) use self::daemon::Daemon;
pub(crate) use self::direct::{LaneCounts, Readiness};
pub(crate) use self::links::Links;
pub(crate) use self::receivers::Receivers;
pub(crate) use self::shm::Alerts;
pub(crate) use self::slots::Loan;
use crate::base::buffer::Buffer;
use crate::base::heap::Heap;
use crate::base::process::corrupt;

/// How long the records to one peer may be.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// The longest message that fits one record with its envelope.
    pub message: usize,
    /// The longest body of any other record.
    pub record: usize,
}

/// The part of a message that is yet to be sent in fragments.
#[derive(Clone, Copy)]
pub(crate) struct Remainder<'a> {
    /// The operation in the receiver that the fragments are for.
    pub receive: Token,
    /// The operation in this rank that the buffer belongs to.
    pub send: Token,
    pub buffer: &'a Buffer<'static>,
    /// Where in the packed message it starts, and its length.
    pub position: usize,
    pub bytes: usize,
    /// Whether no other message to the same peer waits behind it.
    pub is_last: bool,
    /// Whether its pages may go in place of a copy. They are then read until the receiver has read the record.
    pub is_spliced: bool,
}

/// A part of a message that a transport has taken.
#[must_use]
pub(crate) struct Sent {
    pub bytes: usize,
    /// It has yet to read some of them, so the buffer must stay until [`Links::next_ended_copy`] names the send.
    pub is_lent: bool,
}

/// A copy of the first `bytes` of an operation's buffer, which a device makes in this rank's place. If a transport
/// takes it on, it ends later: [`Links::next_ended_copy`] tells when, and until then the buffer must stay.
pub(crate) struct LateCopy<'a> {
    pub token: Token,
    pub buffer: &'a Buffer<'static>,
    pub bytes: usize,
    pub heap: &'a mut Heap,
    pub daemon: &'a mut Daemon,
}

/// Memory in a peer.
#[derive(Clone, Copy)]
pub(crate) enum RemoteMemory {
    /// What it has registered for the send with this token.
    Send(Token),
    Window(WindowPlace),
}

/// So many bytes into a peer's part of a window.
#[derive(Clone, Copy)]
pub(crate) struct WindowPlace {
    pub window: Id,
    pub position: u64,
}

/// Takes what the transports receive. It may send meanwhile.
pub(crate) trait Sink {
    /// The body lies in the transport's memory until this returns.
    fn take_record(&mut self, from: Proc, kind: u8, body: &[u8]);

    /// Takes a fragment that has come beside its record.
    fn take_fragment(&mut self, from: Proc, receive: Token, data: &[u8]);

    /// Takes a piece of an eager message in a neighbour's bulk slots. The last of a slot comes with a way to `keep` that.
    fn take_lent(&mut self, from: Proc, lent: &LentPiece, data: &[u8], keep: Option<impl FnOnce() -> Loan>);

    /// Takes the start of a record of `len` bytes, if the rest is for a receive. It then returns that receive and the
    /// length of the record's header, and what follows the header comes as fragments.
    fn take_start(&mut self, from: Proc, kind: u8, start: &[u8], len: usize) -> Option<(Token, usize)>;

    /// Has `fill` write the next bytes of a receive in place, if they lie together there. It returns how many it wrote.
    fn fill_receive(&mut self, receive: Token, fill: impl FnOnce(&mut [u8]) -> usize);

    fn links(&mut self) -> &mut Links;
}

/// One way to peers. No method waits.
trait Transport {
    /// What it keeps for each peer.
    type Peer;
    /// Its receiving end. That is apart from the rest, so that a record can be answered while it is being read.
    type Receiver;

    fn limits(peer: &Self::Peer) -> Limits;

    /// Sends a record of `len` bytes, which `fill` writes in place. False if there is no room for it now.
    fn try_send(&mut self, peer: &mut Self::Peer, kind: u8, len: usize, fill: impl FnOnce(&mut [u8]))
    -> bool;

    /// Sends a whole message as one record.
    #[inline(always)]
    fn try_send_message(
        &mut self,
        peer: &mut Self::Peer,
        kind: u8,
        envelope: Envelope,
        data: &Buffer<'_>,
    ) -> bool {
        let Envelope { id, source, tag } = envelope;
        self.try_send(
            peer,
            kind,
            size_of::<Envelope>() + data.bytes(),
            #[inline(always)]
            move |body| {
                let (header, packed) = body.split_at_mut(size_of::<Envelope>());
                header.copy_from_slice(Envelope { id, source, tag }.as_bytes());
                data.pack(0, packed);
            },
        )
    }

    /// Sends the next fragment of a message.
    fn try_send_fragment(&mut self, peer: &mut Self::Peer, rest: Remainder<'_>) -> Option<Sent> {
        self.try_send_fragment_as_record(peer, rest)
    }

    fn try_send_fragment_as_record(&mut self, peer: &mut Self::Peer, rest: Remainder<'_>) -> Option<Sent> {
        let bytes = rest
            .bytes
            .min((Self::limits(peer).record - size_of::<Token>()) / FRAGMENT_GRAIN * FRAGMENT_GRAIN);
        let is_sent =
            self.try_send(peer, Kind::Fragment as u8 | URGENT, size_of::<Token>() + bytes, |body| {
                let (head, data) = body.split_at_mut(size_of::<Token>());
                head.copy_from_slice(rest.receive.as_bytes());
                rest.buffer.pack(rest.position, data);
            });
        is_sent.then_some(Sent { bytes, is_lent: false })
    }

    /// Hands `sink` what has come, up to `budget` records from each sender. True if anything had.
    fn poll(receiver: &mut Self::Receiver, budget: usize, sink: &mut impl Sink) -> bool;

    /// Lets the peer [`read`](Transport::read) a send's buffer. Like `read` and `write`, it returns false if the
    /// transport can't do that with this memory, and the bytes then go as records.
    fn register(&mut self, _peer: &mut Self::Peer, _copy: LateCopy<'_>) -> bool {
        false
    }

    /// Starts to fill a buffer from the peer's memory.
    fn read(&mut self, _peer: &mut Self::Peer, _copy: LateCopy<'_>, _source: RemoteMemory) -> bool {
        false
    }

    /// Starts to copy a buffer to the peer's memory.
    fn write(&mut self, _peer: &mut Self::Peer, _copy: LateCopy<'_>, _target: WindowPlace) -> bool {
        false
    }

    /// Takes back what a dead peer holds. Nothing is sent to it afterwards.
    fn cut(&mut self, _peer: &mut Self::Peer) {}
}

/// Splits a record's header from its payload.
#[inline(always)]
pub(crate) fn header<T: FromBytes>(body: &[u8]) -> (T, &[u8]) {
    T::read_from_prefix(body).unwrap_or_else(|_| corrupt("a record is shorter than its header"))
}
