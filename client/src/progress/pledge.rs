//! The rank's half of a [direct transfer](outrigger_proto::rdma).
//!
//! An operation whose buffer is pledged ends only after the daemon's verdict, even in error.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use outrigger_proto::Proc;
use outrigger_proto::control::Submission;
use outrigger_proto::rdma::{MAX_RDMA_REQUESTS, RdmaBuffer, RdmaOp, RdmaRequest, RdmaStatus};
use outrigger_proto::shm::NAP;
use zerocopy::TryFromBytes;

use super::{Engine, Outcome, Token};
use crate::Status;
use crate::base::buffer::Buffer;

/// What an operation pledges its buffer for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Offer,
    /// With the position in the peer's memory. An access that is not done ends as cancelled.
    Move(RdmaOp, u64),
}

struct Receipt {
    offset: u64,
    word: &'static AtomicU64,
}

impl Receipt {
    fn verdict(&self) -> Option<RdmaStatus> {
        // Pairs with the daemon's store, which follows the device's last access.
        RdmaStatus::try_read_from_bytes(&self.word.load(Acquire).to_ne_bytes()).ok()
    }
}

struct Open {
    /// 0 once the operation no longer depends on it.
    token: Token,
    peer: Proc,
    purpose: Purpose,
    completion: Receipt,
}

#[derive(Default)]
pub(super) struct Pledges {
    open: Vec<Open>,
    spare: Vec<Receipt>,
}

impl Pledges {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }
}

impl Engine {
    /// The pledge of the first `bytes` of a buffer, less its completion, if they are pooled and have no gap.
    pub fn pledgeable(&mut self, peer: Proc, buffer: &Buffer, bytes: usize) -> Option<RdmaBuffer> {
        if !self.links.get(peer).may_be_direct || self.pledges.open.len() == MAX_RDMA_REQUESTS {
            return None;
        }
        let address = buffer.base().wrapping_offset(buffer.datatype().contiguous_offset(buffer.count())?);
        let (start, allocation) = self.heap.locate(address, bytes)?;
        self.heap.pledge(allocation.start);
        Some(RdmaBuffer { peer, completion: 0, allocation, bytes: start..start + bytes as u64 })
    }

    /// Gives the daemon an operation's buffer. False if there is no completion to be had.
    pub fn pledge(&mut self, token: Token, pledge: RdmaBuffer, purpose: Purpose) -> bool {
        let Some(completion) = self.pledges.spare.pop().or_else(|| self.new_receipt()) else { return false };
        completion.word.store(0, Relaxed);
        self.report_releases();
        let (peer, pledge) = (pledge.peer, RdmaBuffer { completion: completion.offset, ..pledge });
        let request = match purpose {
            Purpose::Offer => RdmaRequest::Register(pledge, token),
            Purpose::Move(errand, position) => RdmaRequest::Transfer(pledge, errand, position),
        };
        self.submit(&Submission::Rdma(request), true);
        self.pledges.open.push(Open { token, peer, purpose, completion });
        true
    }

    #[cold]
    fn new_receipt(&mut self) -> Option<Receipt> {
        let (process, offset) = (self.process, self.heap.reserve(size_of::<u64>()).ok()?);
        Some(Receipt { offset, word: process.pools.words(process.me(), offset, 1).ok()?.first()? })
    }

    /// Lets the daemon unpin what has been freed. It must know before the memory is pledged again.
    pub fn report_releases(&mut self) {
        while let Some(allocation) = self.heap.take_release() {
            self.submit(&Submission::Rdma(RdmaRequest::Deregister(allocation)), true);
        }
    }

    /// Acts on the verdicts that have come. True if any had.
    pub(super) fn read_receipts(&mut self) -> bool {
        let (mut next, mut has_worked) = (0, false);
        while let Some(open) = self.pledges.open.get(next) {
            let Some(verdict) = open.completion.verdict() else {
                next += 1;
                continue;
            };
            let Open { token, peer, purpose, completion } = self.pledges.open.remove(next);
            self.pledges.spare.push(completion);
            self.links.get(peer).may_be_direct &= verdict != RdmaStatus::Unreachable;
            has_worked = true;
            match (purpose, verdict == RdmaStatus::Done) {
                _ if token == 0 => {}
                (Purpose::Move(RdmaOp::Read(_), _), true) => self.take_fetched(token),
                (Purpose::Move(RdmaOp::Read(send), _), false) => self.ask_for_stream(token, peer, send),
                (_, true) => self.complete(token, Outcome::EMPTY),
                // The receiver will ask for a stream.
                (Purpose::Offer, false) => {}
                (Purpose::Move(..), false) => self.complete(token, Outcome::of(Status::CANCELLED)),
            }
        }
        has_worked
    }

    /// Asks for an operation's buffer back, if it is pledged, and returns the pledge's place.
    pub(super) fn recall(&mut self, token: Token) -> Option<usize> {
        let place = self.pledges.open.iter().position(|open| open.token == token)?;
        let open = &mut self.pledges.open[place];
        open.token = 0;
        let request = RdmaRequest::Cancel(open.completion.offset);
        self.submit(&Submission::Rdma(request), true);
        Some(place)
    }

    /// Waits until no device can touch the buffer of an operation that ends before its time. That takes as
    /// long as the few megabytes that are on their way; or, if the other node hangs, until it is buried.
    #[cold]
    pub(super) fn redeem(&mut self, token: Token) {
        let Some(place) = self.recall(token) else { return };
        let doorbell = self.process.doorbell();
        loop {
            let ticket = doorbell.arm();
            if self.pledges.open[place].completion.verdict().is_some() {
                return;
            }
            if self.outbox.flush() {
                self.process.wake_daemon();
            }
            doorbell.sleep(ticket, Some(NAP));
        }
    }
}
