//! The sending half of a lane.
//!
//! Short records are put together in a queue. A long payload goes to the socket from where it lies, and stays *lent* to the
//! writer for as long as the socket has no room for it. The socket copies it, unless it is [spliced](super::splice).
//!
//! A record is written at once, unless it follows the last within microseconds and with no poll between. Then it is
//! *deferred*: it waits for the rest of the burst, or for the next poll. A program that computes after its bursts would
//! be held up by that, so each time that records have waited long, none is deferred for many times as long.

use std::io::{self, IoSlice};
use std::rc::Rc;
use std::time::{Duration, Instant};

use outrigger_proto::record::Token;
use rustix::io::Errno;
use zerocopy::IntoBytes;

use super::frame::{ALIGNMENT, FrameHeader, GAP, padding};
use super::splice::Splicer;
use super::wire::{Wire, write_start};
use crate::base::buffer::Buffer;

const CACHE_LINE: usize = 64;
/// While so much waits for the socket, no more is taken.
const QUEUE_BYTES: usize = 64 << 10;
/// A burst is written whenever it has come to so much.
const BURST_BYTES: usize = 32 << 10;
/// About what a write takes. A record that comes later than this after the last is no part of a burst.
const BURST_GAP: Duration = Duration::from_micros(5);
/// Deferred records are late after so long. The lane's thread has them sent after about the second time.
const LATE: Duration = Duration::from_micros(50);
const LATEST: Duration = Duration::from_millis(2);
/// So late records cost a program at most about a thirtieth of its time.
const BAN_FACTOR: u32 = 30;

/// How long a burst must be before its records are deferred.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(super) enum Packing {
    Eager = 1,
    /// Deferred records die with their sender, which matters where a job outlives that.
    Cautious = 16,
    /// On a card, a write costs too little to wait for.
    Never = u32::MAX,
}

/// When something is sent: the time, and how many polls there have been.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub time: Instant,
    pub polls: u64,
}

struct LentPayload {
    token: Token,
    /// Bytes that have yet to go.
    rest: Buffer<'static>,
    /// Where in the queue they belong.
    place: usize,
    splicer: Option<Rc<Splicer>>,
}

impl LentPayload {
    fn bytes(&self) -> &[u8] {
        // SAFETY: it is a buffer of bytes, which no one writes while it is being sent.
        unsafe { std::slice::from_raw_parts(self.rest.base(), self.rest.count()) }
    }
}

pub(super) struct Writer {
    queue: Vec<u8>,
    /// So much of the queue has been written.
    written: usize,
    loan: Option<LentPayload>,
    /// The loan that has ended and has yet to be reported.
    returned: Option<Token>,
    /// The socket has not taken all at the last write.
    is_blocked: bool,
    /// False if all that is left is the rest of a send that has failed.
    is_owed: bool,
    is_deferring: bool,
    /// How many records have followed the first of the present burst, and how many must before they are deferred.
    burst: u32,
    least_burst: u32,
    last_send: Moment,
    no_deferring_until: Instant,
}

impl Writer {
    pub fn new(now: Instant, packing: Packing) -> Writer {
        Writer {
            queue: Vec::new(),
            written: 0,
            loan: None,
            returned: None,
            is_blocked: false,
            is_owed: true,
            is_deferring: false,
            burst: 0,
            least_burst: packing as u32,
            last_send: Moment { time: now, polls: u64::MAX },
            no_deferring_until: now,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    pub fn is_owed(&self) -> bool {
        self.is_owed
    }

    /// Notes that no one waits for the lent bytes. They must still go before any others can.
    pub fn disown_loan(&mut self) {
        let is_alone =
            |loan: &LentPayload| self.written == loan.place && self.queue.len() < loan.place + ALIGNMENT;
        self.is_owed = !self.loan.as_ref().is_some_and(is_alone);
    }

    pub fn has_room(&self) -> bool {
        self.queue.len() - self.written < QUEUE_BYTES
    }

    /// How much would wait with one more record of `len` bytes.
    pub fn len_with(&self, len: usize) -> usize {
        self.queue.len() - self.written + size_of::<FrameHeader>() + len + padding(len)
    }

    /// Queues a record that `fill` writes.
    pub fn push(&mut self, kind: u8, len: usize, fill: impl FnOnce(&mut [u8])) {
        self.queue.extend_from_slice(FrameHeader::new(kind, len).as_bytes());
        let start = self.queue.len();
        self.queue.resize(start + len + padding(len), 0);
        fill(&mut self.queue[start..][..len]);
    }

    /// Queues a record of `header` and `payload`, which is lent until [`Writer::take_returned`] gives the `token`. The
    /// writer must not be blocked.
    pub fn push_lent(&mut self, kind: u8, header: &[u8], payload: Buffer<'static>, token: Token) {
        assert!(self.loan.is_none() && payload.datatype() == crate::Datatype::byte());
        let len = header.len() + payload.count();
        // The kernel copies a write to the start of a page. Where that moves the payload up by a few bytes within its pages,
        // as it would for most blocks from malloc, AMD's processors copy at a third of their speed.
        let position = self.queue.len() - self.written + size_of::<FrameHeader>() + header.len();
        let gap = payload.base().addr().wrapping_sub(position) % CACHE_LINE / ALIGNMENT * ALIGNMENT;
        if gap > 0 {
            self.push(GAP, gap - size_of::<FrameHeader>(), |_| ());
        }
        self.queue.extend_from_slice(FrameHeader::new(kind, len).as_bytes());
        self.queue.extend_from_slice(header);
        self.loan = Some(LentPayload { token, rest: payload, place: self.queue.len(), splicer: None });
        self.queue.resize(self.queue.len() + padding(len), 0);
    }

    /// Has the payload that has just been queued go by its pages, which the kernel may read after the loan has ended.
    pub fn splice_loan(&mut self, splicer: Option<Rc<Splicer>>) {
        self.loan.as_mut().expect("a payload is lent").splicer = splicer;
    }

    pub fn lender(&self) -> Option<Token> {
        self.loan.as_ref().map(|loan| loan.token)
    }

    /// Ends the loan now, by copying what has yet to go.
    pub fn copy_loan(&mut self) {
        if let Some(loan) = self.loan.take() {
            self.queue.splice(loan.place..loan.place, loan.bytes().iter().copied());
            self.returned = Some(loan.token);
        }
    }

    pub fn take_returned(&mut self) -> Option<Token> {
        self.returned.take()
    }

    /// Drops all that has yet to go.
    pub fn discard(&mut self) {
        self.returned = self.loan.take().map(|loan| loan.token).or(self.returned);
        (self.queue, self.written, self.is_blocked) = (Vec::new(), 0, false);
    }

    /// Call it for each record that has been queued. It writes, unless the record is to wait.
    pub fn commit(&mut self, wire: &Wire, now: Moment) -> io::Result<()> {
        let is_in_burst = now.polls == self.last_send.polls && now.time < self.last_send.time + BURST_GAP;
        let may_defer =
            self.loan.is_none() && self.queue.len() < BURST_BYTES && now.time >= self.no_deferring_until;
        (self.burst, self.is_owed) = (if is_in_burst { self.burst.saturating_add(1) } else { 0 }, true);
        if self.is_blocked || self.burst >= self.least_burst && may_defer {
            (self.is_deferring, self.last_send) = (!self.is_blocked, now);
            return Ok(());
        }
        self.write(wire, now.time)?;
        self.last_send = Moment { time: Instant::now(), ..now };
        Ok(())
    }

    /// Writes as much as the socket takes. True if that was anything.
    pub fn write(&mut self, wire: &Wire, now: Instant) -> io::Result<bool> {
        let delay = now.saturating_duration_since(self.last_send.time);
        if std::mem::take(&mut self.is_deferring) && delay > LATE {
            self.no_deferring_until = now + BAN_FACTOR * delay.min(LATEST);
        }
        let is_spliced = self.loan.as_ref().is_some_and(|loan| loan.splicer.is_some());
        let outcome = match (&self.loan, wire) {
            (None, _) => wire.write(&mut [IoSlice::new(&self.queue[self.written..])]),
            (Some(loan @ LentPayload { splicer: Some(splicer), .. }), Wire::Socket(socket)) => {
                match &self.queue[self.written..loan.place] {
                    [] => splicer.write(socket, loan.bytes()),
                    before => write_start(socket, before),
                }
            }
            (Some(loan), _) => {
                let parts = [&self.queue[self.written..loan.place], loan.bytes(), &self.queue[loan.place..]];
                wire.write(&mut parts.map(IoSlice::new))
            }
        };
        let count = match outcome {
            Ok(count) => count,
            Err(Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) => 0,
            Err(Errno::FAULT) if is_spliced => {
                self.splice_loan(None);
                return self.write(wire, now);
            }
            // The program's own handler may make the memory readable, and else it crashes where its mistake is.
            Err(Errno::FAULT) if self.loan.is_some() => {
                self.copy_loan();
                return self.write(wire, now);
            }
            Err(error) => return Err(error.into()),
        };
        let was_before_payload = self.loan.as_ref().is_some_and(|loan| self.written < loan.place);
        self.advance(count);
        // A spliced payload takes a write of its own, and so does what goes before and after it.
        let is_at_seam = match &self.loan {
            Some(loan) => was_before_payload && self.written == loan.place,
            None => self.is_blocked,
        };
        if is_spliced && is_at_seam {
            self.write(wire, now)?;
        }
        Ok(count > 0)
    }

    fn advance(&mut self, mut count: usize) {
        if let Some(loan) = &mut self.loan {
            let gone = count.saturating_sub(loan.place - self.written).min(loan.rest.count());
            (loan.rest, count) = (loan.rest.part(gone, loan.rest.count() - gone), count - gone);
        }
        if let Some(loan) = self.loan.take_if(|loan| loan.rest.count() == 0) {
            self.returned = Some(loan.token);
        }
        self.written += count;
        self.is_blocked = self.loan.is_some() || self.written < self.queue.len();
        if self.loan.is_none() && (!self.is_blocked || self.written >= QUEUE_BYTES) {
            self.queue.drain(..std::mem::take(&mut self.written));
            self.queue.shrink_to(4 * QUEUE_BYTES);
        }
    }
}
