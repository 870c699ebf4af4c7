//! Flow control for unexpected messages.
//!
//! While a rank holds more of them than a limit, a sender that has over its fair part is told to pause, and
//! its sends wait with it. It resumes once half of its messages have been received. But the program may be
//! waiting for something that this very pause holds up. So a sender none of whose messages is received, while
//! the program waits or polls in vain, gets a larger allowance, up to the rank's share of the memory. Beyond
//! that the job ends, unless the rank is catching up with other senders.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use outrigger_proto::Proc;
use outrigger_proto::record::Kind;
use outrigger_proto::route::URGENT;
use rustc_hash::FxHashMap;

use super::{Cx, Engine, memory_share};
use crate::base::process;
use crate::mpi::tools::UNEXPECTED_LIMIT;

/// A sender that has so little here is never paused, however many others flood the rank.
const LEAST_PART: usize = 64 << 10;
/// An allowance grows by half, but by at most so much.
const LARGEST_STEP: usize = 256 << 20;
/// Once so much has been held, its memory goes back to the system when most has been received.
const FLOOD: usize = 64 << 20;
/// Looks that find nothing, and are so far apart, count as ticks. A long computation is thus a single one.
pub(super) const TICK: Duration = Duration::from_millis(1);
/// For so many ticks without a receive, the rank is still taken to be catching up.
const PATIENCE: u32 = 32;
/// At its share, a rank that has caught up with no sender for so many ticks ends the job.
const LAST_PATIENCE: u32 = 2000;

/// Written under the engine's lock.
static HAS_PAUSED_SENDERS: AtomicBool = AtomicBool::new(false);

/// Whether a thread that waits or polls must call [`Cx::looked_in_vain`] every [`TICK`], or as often as it can.
#[inline(always)]
pub(crate) fn has_paused_senders() -> bool {
    HAS_PAUSED_SENDERS.load(Relaxed)
}

#[derive(Default)]
pub(super) struct Flow {
    pub bytes: usize,
    /// The most that has been held since memory last went back to the system.
    peak: usize,
    senders: FxHashMap<Proc, Sender>,
    /// How many of them have a message here.
    active: usize,
    pub paused: Vec<Proc>,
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
}

struct Pause {
    resume_at: usize,
    /// Since one of its messages was last received.
    ticks: u32,
}

impl Cx {
    /// For a call that has not found what the program waits or polls for. One that finds it at once says
    /// nothing of the kind: the program is just slower than its senders.
    #[inline(always)]
    pub fn looked_in_vain(self) {
        if has_paused_senders() {
            self.engine().review_pauses();
        }
    }
}

impl Engine {
    /// Counts a message that no receive has matched.
    #[inline]
    pub(super) fn charge(&mut self, from: Proc, bytes: usize) {
        let sender = self.flow.senders.entry(from).or_default();
        self.flow.active += usize::from(sender.bytes == 0);
        sender.bytes += bytes;
        self.flow.bytes += bytes;
        self.flow.peak = self.flow.peak.max(self.flow.bytes);
        if self.flow.bytes > UNEXPECTED_LIMIT.get() {
            self.hold_back(from);
        }
    }

    /// Counts a message that has been matched or dropped.
    #[inline]
    pub(super) fn discharge(&mut self, from: Proc, bytes: usize) {
        let sender = self.flow.senders.get_mut(&from).expect("its message was counted");
        sender.bytes -= bytes;
        self.flow.bytes -= bytes;
        if sender.bytes == 0 {
            (self.flow.active, sender.allowance) = (self.flow.active - 1, 0);
        }
        if let Some(pause) = &mut sender.pause {
            pause.ticks = 0;
            if sender.bytes <= pause.resume_at {
                self.resume(from);
            }
        }
        if self.flow.peak > FLOOD && self.flow.bytes < self.flow.peak / 16 {
            self.give_back();
        }
    }

    /// After a flood. The C library would keep what has been freed.
    #[cold]
    fn give_back(&mut self) {
        self.flow.peak = self.flow.bytes;
        self.contexts.shrink_queues();
        // SAFETY: it takes no pointer.
        unsafe { libc::malloc_trim(0) };
    }

    #[cold]
    fn hold_back(&mut self, from: Proc) {
        // Senders that are too small to be paused, or have yet to hear of it, can be many.
        if self.flow.bytes > self.flow.ceiling {
            let share = self.memory_share();
            self.flow.ceiling = share.saturating_add(share / 2);
            if self.flow.bytes > self.flow.ceiling {
                self.overflow(from);
            }
        }
        let limit = UNEXPECTED_LIMIT.get();
        let part = (limit / self.flow.active).max(LEAST_PART.min(limit));
        let sender = self.flow.senders.entry(from).or_default();
        if sender.pause.is_none() && sender.bytes > part.max(sender.allowance) {
            sender.pause = Some(Pause { resume_at: sender.bytes / 2, ticks: 0 });
            self.flow.paused.push(from);
            HAS_PAUSED_SENDERS.store(true, Relaxed);
            self.links.send(from, Kind::Pause as u8, &[]);
            self.process.alert(from);
        }
        if sender.pause.is_some() {
            self.flow.low_water = (usize::MAX, 0);
        }
    }

    #[cold]
    fn resume(&mut self, from: Proc) {
        self.flow.senders.entry(from).or_default().pause = None;
        self.flow.paused.retain(|&other| other != from);
        HAS_PAUSED_SENDERS.store(!self.flow.paused.is_empty(), Relaxed);
        self.links.send(from, Kind::Resume as u8 | URGENT, &[]);
    }

    /// Lets go on the senders that the program may be waiting for.
    #[cold]
    fn review_pauses(&mut self) {
        let now = Instant::now();
        if self.flow.last_tick.is_some_and(|tick| now < tick + TICK) {
            return;
        }
        self.flow.last_tick = Some(now);
        let (least, ticks) = self.flow.low_water;
        self.flow.low_water = if self.flow.bytes < least { (self.flow.bytes, 0) } else { (least, ticks + 1) };
        let mut room = None;
        for from in self.flow.paused.clone() {
            let Some(Sender { bytes, pause: Some(pause), .. }) = self.flow.senders.get_mut(&from) else {
                continue;
            };
            pause.ticks += 1;
            let (bytes, ticks) = (*bytes, pause.ticks);
            if !ticks.is_multiple_of(PATIENCE) {
                continue;
            }
            let room = room.get_or_insert_with(|| self.memory_share().saturating_sub(self.flow.bytes));
            let step = (bytes / 2).clamp(LEAST_PART, LARGEST_STEP).min(*room);
            if step > 0 || self.links.is_dead(from) {
                *room -= step;
                self.flow.senders.entry(from).or_default().allowance = bytes + step;
                self.resume(from);
            } else if self.flow.low_water.1 >= LAST_PATIENCE {
                self.overflow(from);
            }
        }
    }

    /// A limit that the program has set above the share holds all the same.
    fn memory_share(&self) -> usize {
        memory_share::of_this_rank(self.process.neighbours.len(), self.flow.bytes).max(UNEXPECTED_LIMIT.get())
    }

    /// Ends the job, and names the sender that has most here.
    fn overflow(&self, last: Proc) -> ! {
        let senders = self.flow.senders.iter().map(|(&proc, sender)| (sender.bytes, proc));
        let (bytes, from) = senders.max().unwrap_or((0, last));
        let job = &self.process.placement;
        let sender = match job.contains(from) {
            true => format!("rank {}", job.rank_of(from)),
            false => "a rank of another job".to_owned(),
        };
        process::fail(
            format_args!(
                "{sender} has sent rank {} {} MiB of messages that no receive has matched, and with {} MiB in \
                 all the receiver's share of the node's memory is used up; receive sooner, or send with MPI_Ssend",
                job.rank_of(self.process.proc),
                bytes >> 20,
                self.flow.bytes >> 20,
            ),
            1,
        )
    }
}
