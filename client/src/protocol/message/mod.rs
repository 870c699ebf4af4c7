//! Point-to-point messages, the library's own included.
//!
//! A small message is *eager*: it is sent at once, and held by the receiver if no receive wants it yet. A large or
//! synchronous one is a *rendezvous*: a ready-to-send, a clear-to-send once a receive has matched it, and then its data
//! in fragments. Messages from one sender on one object match in the order of their sends.

mod flow;
mod lent;
mod matching;
mod memory_share;
mod receive;
mod send;
mod spliced;

use outrigger_proto::Proc;
use outrigger_proto::record::EagerHeader;
use rustc_hash::FxHashMap;

pub(crate) use self::matching::Arrival;
use self::matching::Queue;
pub(crate) use self::receive::{FragmentSink, Received, Receiving, Wanted};
pub(crate) use self::send::{LEAST_EAGER_BYTES, Outgoing, Sending};
use crate::base::object::Slot;
use crate::runtime::PerObject;

#[derive(Default)]
pub(crate) struct Messages {
    /// For the program's messages, and for the library's.
    queues: PerObject<[Queue; 2]>,
    /// The eager message that a neighbour is sending in fragments, and the data so far.
    partial: FxHashMap<Proc, (EagerHeader, Vec<u8>)>,
    /// The same for a message in its bulk slots.
    lent: FxHashMap<Proc, lent::Incoming>,
    flow: flow::Flow,
    sends: send::Sends,
}

/// What the gauges show. The first two count only the program's messages.
pub(crate) struct MessageCounts {
    pub posted: usize,
    pub unexpected: usize,
    pub unexpected_bytes: usize,
    pub paused_senders: usize,
    pub queued_sends: usize,
}

impl Messages {
    /// The sender, the tag and the length of each of the program's unexpected messages on an object, oldest first.
    pub fn unexpected(&self, slot: Slot) -> impl Iterator<Item = (Proc, i32, usize)> {
        let arrivals = self.queues.get(slot).into_iter().flat_map(|queues| queues[0].arrivals());
        arrivals.map(|arrival| (arrival.from, arrival.label.tag, arrival.bytes()))
    }

    pub fn counts(&self) -> MessageCounts {
        let lengths = || self.queues.iter().map(|queues| queues[0].lengths());
        MessageCounts {
            posted: lengths().map(|(posted, _)| posted).sum(),
            unexpected: lengths().map(|(_, unexpected)| unexpected).sum(),
            unexpected_bytes: self.flow.bytes(),
            paused_senders: self.flow.paused_senders(),
            queued_sends: self.sends.queued_count(),
        }
    }
}
