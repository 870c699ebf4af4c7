//! Flow control for unexpected messages.
//!
//! While a rank holds more of them than a limit, a sender that has over its fair part is told to pause, and
//! its sends wait with it. It resumes once half of its messages have been received. But the program may be
//! waiting for something that this very pause holds up. So a sender none of whose messages is received, while
//! the program waits or polls in vain, gets a larger allowance, up to the rank's share of the memory. Beyond
//! that the job ends, unless the rank is catching up with other senders.
//!
//! Long before that, a sender is told to send no more heads, so that its long and synchronous messages keep their data.

use std::time::Instant;

use outrigger_proto::Proc;
use outrigger_proto::record::Kind;
use outrigger_proto::route::URGENT;
use rustc_hash::FxHashMap;

use super::{Messages, Queue, memory_share};
use crate::base::process;
use crate::base::settings::UNEXPECTED_LIMIT;
use crate::protocol::Runtime;
use crate::runtime::{TICK, set_ticks_wanted};

/// A sender that has so little here is never paused, however many others flood the rank.
const LEAST_PART: usize = 64 << 10;
/// A sender that has more than this here sends no heads, until it is down to a quarter of that.
const HEAD_PART: usize = 1 << 20;
/// An allowance grows by half, but by at most so much.
const LARGEST_STEP: usize = 256 << 20;
/// Once so much has been held, its memory goes back to the system when most has been received.
const FLOOD: usize = 64 << 20;
/// For so many ticks without a receive, the rank is still taken to be catching up.
const PATIENCE: u32 = 32;
/// At its share, a rank that has caught up with no sender for so many ticks ends the job.
const LAST_PATIENCE: u32 = 2000;

#[derive(Default)]
pub(super) struct Flow {
    bytes: usize,
    /// The most that has been held since memory last went back to the system.
    peak: usize,
    senders: FxHashMap<Proc, Sender>,
    /// How many of them have a message here.
    active: usize,
    paused: Vec<Proc>,
    last_tick: Option<Instant>,
    /// The least that was held at a tick since a paused sender's last message came, and the ticks since then.
    low_water: (usize, u32),
    /// The share is looked at again when so much is held.
    ceiling: usize,
}

#[derive(Default)]
struct Sender {
    bytes: usize,
    /// What it may have here even if that is over its part.
    allowance: usize,
    pause: Option<Pause>,
    is_headless: bool,
}

struct Pause {
    resume_at: usize,
    /// Since one of its messages was last received.
    ticks: u32,
}

impl Messages {
    /// Drops what is kept for a dead sender, apart from its whole messages.
    pub fn forget_sender(&mut self, dead: Proc) {
        self.partial.remove(&dead);
        self.lent.remove(&dead);
        if self.flow.senders.get(&dead).is_some_and(|sender| sender.bytes == 0 && sender.pause.is_none()) {
            self.flow.senders.remove(&dead);
        }
    }

    /// Counts a message that has been matched or dropped.
    #[inline]
    pub(super) fn discharge(&mut self, rt: &mut Runtime, from: Proc, bytes: usize) {
        self.flow.discharge(rt, from, bytes);
        if self.flow.peak > FLOOD && self.flow.bytes < self.flow.peak / 16 {
            self.trim_after_flood();
        }
    }

    /// The C library would keep what has been freed.
    #[cold]
    fn trim_after_flood(&mut self) {
        self.flow.peak = self.flow.bytes;
        self.queues.iter_mut().flatten().for_each(Queue::shrink);
        // SAFETY: it takes no pointer.
        unsafe { libc::malloc_trim(0) };
    }

    /// For when the program has waited or polled in vain. One that finds its message at once is just slower than its
    /// senders. Calls within one [`TICK`] count as one, and so does a long computation.
    pub fn tick(&mut self, rt: &mut Runtime) {
        self.flow.review_pauses(rt);
    }
}

impl Flow {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn paused_senders(&self) -> usize {
        self.paused.len()
    }

    /// Counts a message that no receive has matched.
    #[inline]
    pub fn charge(&mut self, rt: &mut Runtime, from: Proc, bytes: usize) {
        let sender = self.senders.entry(from).or_default();
        self.active += usize::from(sender.bytes == 0);
        sender.bytes += bytes;
        if sender.bytes > HEAD_PART && !sender.is_headless {
            sender.is_headless = true;
            rt.links.send(from, Kind::NoHeads as u8, &[]);
        }
        self.bytes += bytes;
        self.peak = self.peak.max(self.bytes);
        if self.bytes > UNEXPECTED_LIMIT.get() {
            self.hold_back(rt, from);
        }
    }

    /// Counts a message that has been matched or dropped.
    #[inline]
    fn discharge(&mut self, rt: &mut Runtime, from: Proc, bytes: usize) {
        let sender = self.senders.get_mut(&from).expect("its message was counted");
        sender.bytes -= bytes;
        self.bytes -= bytes;
        if sender.is_headless && sender.bytes <= HEAD_PART / 4 {
            sender.is_headless = false;
            rt.links.send(from, Kind::Heads as u8, &[]);
        }
        if sender.bytes == 0 {
            (self.active, sender.allowance) = (self.active - 1, 0);
        }
        if let Some(pause) = &mut sender.pause {
            pause.ticks = 0;
            if sender.bytes <= pause.resume_at {
                self.resume(rt, from);
            }
        }
    }

    #[cold]
    fn hold_back(&mut self, rt: &mut Runtime, from: Proc) {
        // Senders that are too small to be paused, or have yet to hear of it, can be many.
        if self.bytes > self.ceiling {
            let share = self.memory_share(rt);
            self.ceiling = share.saturating_add(share / 2);
            if self.bytes > self.ceiling {
                self.overflow(rt, from);
            }
        }
        let limit = UNEXPECTED_LIMIT.get();
        let part = (limit / self.active).max(LEAST_PART.min(limit));
        let sender = self.senders.entry(from).or_default();
        if sender.pause.is_none() && sender.bytes > part.max(sender.allowance) {
            sender.pause = Some(Pause { resume_at: sender.bytes / 2, ticks: 0 });
            self.paused.push(from);
            set_ticks_wanted(true);
            rt.links.send(from, Kind::Pause as u8, &[]);
            rt.process.alert(from);
        }
        if sender.pause.is_some() {
            self.low_water = (usize::MAX, 0);
        }
    }

    #[cold]
    fn resume(&mut self, rt: &mut Runtime, from: Proc) {
        self.senders.entry(from).or_default().pause = None;
        self.paused.retain(|&other| other != from);
        set_ticks_wanted(!self.paused.is_empty());
        rt.links.send(from, Kind::Resume as u8 | URGENT, &[]);
    }

    /// Lets go on the senders that the program may be waiting for.
    #[cold]
    fn review_pauses(&mut self, rt: &mut Runtime) {
        let now = Instant::now();
        if self.last_tick.is_some_and(|tick| now < tick + TICK) {
            return;
        }
        self.last_tick = Some(now);
        let (least, ticks) = self.low_water;
        self.low_water = if self.bytes < least { (self.bytes, 0) } else { (least, ticks + 1) };
        let mut room = None;
        for from in self.paused.clone() {
            let Some(Sender { bytes, pause: Some(pause), .. }) = self.senders.get_mut(&from) else {
                continue;
            };
            pause.ticks += 1;
            let (bytes, ticks) = (*bytes, pause.ticks);
            if !ticks.is_multiple_of(PATIENCE) {
                continue;
            }
            let room = room.get_or_insert_with(|| self.memory_share(rt).saturating_sub(self.bytes));
            let step = (bytes / 2).clamp(LEAST_PART, LARGEST_STEP).min(*room);
            if step > 0 || rt.links.is_dead(from) {
                *room -= step;
                self.senders.entry(from).or_default().allowance = bytes + step;
                self.resume(rt, from);
            } else if self.low_water.1 >= LAST_PATIENCE {
                self.overflow(rt, from);
            }
        }
    }

    /// A limit that the program has set above the share holds all the same.
    fn memory_share(&self, rt: &Runtime) -> usize {
        memory_share::of_this_rank(rt.process.segment.ranks(), self.bytes).max(UNEXPECTED_LIMIT.get())
    }

    /// Ends the job, and names the sender that has most here.
    fn overflow(&self, rt: &Runtime, last: Proc) -> ! {
        let senders = self.senders.iter().map(|(&proc, sender)| (sender.bytes, proc));
        let (bytes, from) = senders.max().unwrap_or((0, last));
        let job = &rt.process.placement;
        let sender = match job.contains(from) {
            true => format!("rank {}", job.rank_of(from)),
            false => "a rank of another job".to_owned(),
        };
        process::fail(
            format_args!(
                "{sender} has sent rank {} {} MiB of messages that no receive has matched, and with {} MiB in \
                 all the receiver's share of the node's memory is used up; receive sooner, or send with MPI_Ssend",
                job.rank_of(rt.process.proc),
                bytes >> 20,
                self.bytes >> 20,
            ),
            1,
        )
    }
}
