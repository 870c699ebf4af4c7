//! Waiting in the engine: spin, then yield, then sleep on the rank's doorbell.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use outrigger_proto::attach::Crowding;
use outrigger_proto::shm::{NAP, Ticket};

use super::{Driver, GuardOf, Outcome, Reason, ShortStatus, Token, lane_thread};
use crate::base::process::Process;
use crate::base::profile::{self, WaitingTime};
use crate::base::settings::YIELD_MICROSECONDS;

/// Idle polls before the first yield, where each rank has a core.
const SPINS: u32 = 512;
/// A poll that asks the kernel takes about as long as so many others.
const SYSTEM_CALL_POLLS: u32 = 8;
/// A call that does not wait polls at most so often.
const TEST_POLLS: u32 = 16;

/// While ticks are wanted, no thread that waits sleeps for longer than this.
pub(crate) const TICK: Duration = Duration::from_millis(1);

/// Who wants to hear of fruitless looks, as bits. Written under the engine's lock.
static TICK_WANTERS: AtomicU8 = AtomicU8::new(0);
const PROTOCOL: u8 = 1;
const INQUIRY: u8 = 2;

/// Whether a protocol has something that ends with time alone, or the rank is being asked what it does. A thread that waits
/// or polls in vain must then call [`GuardOf::note_fruitless_look`] every [`TICK`], or as often as it can.
#[inline(always)]
pub(crate) fn ticks_are_wanted() -> bool {
    TICK_WANTERS.load(Relaxed) != 0
}

pub(crate) fn set_ticks_wanted(are_wanted: bool) {
    set_tick_wanter(PROTOCOL, are_wanted);
}

/// While an [inquiry](super::inquiry) lasts, the threads that wait or poll note where they are.
pub(super) fn set_inquiring(is_inquiring: bool) {
    set_tick_wanter(INQUIRY, is_inquiring);
}

fn set_tick_wanter(bit: u8, is_set: bool) {
    TICK_WANTERS.store(TICK_WANTERS.load(Relaxed) & !bit | if is_set { bit } else { 0 }, Relaxed);
}

#[inline(always)]
pub(super) fn is_inquiring() -> bool {
    TICK_WANTERS.load(Relaxed) & INQUIRY != 0
}

/// How long a wait has found nothing to do.
#[derive(Default)]
struct Backoff {
    spins: u32,
    /// Some poll has found work.
    is_busy: bool,
    yielding_since: Option<Instant>,
    /// The doorbell's ticket, and whether the nap after arming it is over.
    armed: Option<(Ticket, bool)>,
    waiting: WaitingTime,
}

impl<E: Driver> GuardOf<E> {
    /// Polls until `done` gives a value. Only a wait that goes to sleep is asked for its `reason`.
    #[inline(always)]
    pub fn wait<T>(&mut self, reason: impl Fn() -> Reason, mut done: impl FnMut(&mut E) -> Option<T>) -> T {
        self.wait_with_guard(
            reason,
            #[inline(always)]
            |guard| done(guard),
        )
    }

    /// As [`GuardOf::wait`], for a `done` that may poll a future, and so must not hold the engine.
    #[inline(always)]
    pub(super) fn wait_with_guard<T>(
        &mut self,
        reason: impl Fn() -> Reason,
        mut done: impl FnMut(&mut Self) -> Option<T>,
    ) -> T {
        let (mut backoff, mut is_listed) = (Backoff::default(), false);
        loop {
            if let Some(value) = done(self) {
                if is_listed {
                    self.end_wait();
                }
                return value;
            }
            self.pause(&mut backoff, true);
            if backoff.armed.is_some() && !is_listed {
                self.begin_wait(reason());
                is_listed = true;
            }
        }
    }

    /// Polls until `is_done`, or until the next step would be to sleep.
    #[inline(always)]
    pub fn wait_briefly(&mut self, mut is_done: impl FnMut(&mut E) -> bool) {
        let mut backoff = Backoff::default();
        while !is_done(self) && backoff.armed.is_none() {
            self.pause(&mut backoff, true);
        }
    }

    /// Waits until `look` finds that an operation has ended or stalled.
    #[inline(always)]
    pub fn wait_on<T>(
        &mut self,
        reason: impl Fn() -> Reason,
        token: Token,
        look: impl FnMut(&mut E) -> Option<T>,
    ) -> T {
        // A message that has come counts for more than a death that would stall its receive.
        if self.ops.is_pending(token) {
            self.poll();
        }
        self.wait(reason, look)
    }

    /// Aborts an operation whose outcome no one wants, and returns once nothing touches its buffers.
    #[cold]
    pub fn scrap(&mut self, token: Token) {
        self.abort(token, Outcome::EMPTY);
        self.abandon(token, None);
        self.await_quiescence(token);
    }

    /// It runs no callback, as the thread may be unwinding.
    pub fn await_quiescence(&mut self, token: Token) {
        let mut backoff = Backoff::default();
        while self.ops.is_pending(token) {
            self.pause(&mut backoff, false);
        }
    }

    /// Takes the status of an operation that ends with nothing else, now or within a short spin.
    #[inline(always)]
    pub fn take_short_soon(&mut self, token: Token) -> Option<ShortStatus> {
        let mut polls = 0;
        loop {
            if let Some(status) = self.take_short(token) {
                return Some(status);
            }
            if polls >= SPINS || !self.ops.is_pending(token) {
                return None;
            }
            polls += self.poll_cost();
            if !self.poll() {
                // A profile times only the general wait.
                if self.process.must_yield() || profile::is_on() {
                    return None;
                }
                std::hint::spin_loop();
            }
        }
    }

    /// For calls that do not wait: polls while there is work, unless `is_done` sooner. A program may test in a loop,
    /// so where cores are short a call that finds nothing yields.
    #[inline]
    pub fn test(&mut self, mut is_done: impl FnMut(&mut E) -> bool) -> bool {
        let mut is_in_vain = true;
        for count in 0..TEST_POLLS {
            let has_worked = self.poll();
            is_in_vain &= !has_worked;
            if is_done(self) {
                return true;
            }
            if !has_worked {
                if count > 0 || !self.process.must_yield() {
                    break;
                }
                // This thread reads what comes meanwhile.
                self.suppress_progress_thread();
                self.unlocked(rustix::thread::sched_yield);
            }
        }
        if is_in_vain {
            self.note_vain_test();
        }
        self.note_fruitless_look();
        false
    }

    /// For a call that has not found what the program waits or polls for.
    #[inline(always)]
    pub fn note_fruitless_look(&mut self) {
        if ticks_are_wanted() {
            self.act_on_fruitless_look();
        }
    }

    #[cold]
    #[inline(never)]
    fn act_on_fruitless_look(&mut self) {
        self.tick();
        if is_inquiring() {
            self.waits.locate();
        }
    }

    /// For a test or a probe of the program's that has found nothing. Only during an inquiry is it asked for its `reason`.
    #[inline(always)]
    pub fn note_vain_poll(&mut self, reason: impl FnOnce(&E) -> Reason) {
        if is_inquiring() {
            let reason = reason(self);
            self.waits.add_poll(reason);
        }
    }

    /// Returns once it is worth looking again. The caller has looked since the last pause.
    #[inline(never)]
    fn pause(&mut self, backoff: &mut Backoff, may_call_back: bool) {
        let process = self.process;
        self.time_waiting(&mut backoff.waiting);
        self.note_fruitless_look();
        if self.has_garbage() {
            // It may hold the very handle whose release is awaited.
            self.drop_garbage();
        } else if self.poll_for_program(may_call_back) {
            let was_busy =
                std::mem::replace(backoff, Backoff { is_busy: true, ..Backoff::default() }).is_busy;
            if self.is_wanted() {
                self.unlocked(rustix::thread::sched_yield);
            } else if was_busy
                && process.crowding == Crowding::Daemons
                && process.must_yield()
                && self.links.reads_lanes()
            {
                // A stream would keep the daemon from its core for a whole slice, and a revoke with it.
                rustix::thread::sched_yield();
            }
        } else if backoff.spins < SPINS && !process.must_yield() {
            backoff.spins += self.poll_cost();
            std::hint::spin_loop();
        } else if backoff.yielding_since.get_or_insert_with(Instant::now).elapsed() < yield_time(process) {
            self.suppress_progress_thread();
            if self.is_wanted() {
                self.unlocked(rustix::thread::sched_yield);
            } else {
                rustix::thread::sched_yield();
            }
            backoff.waiting.lap();
            // What came meanwhile is read before the caller looks, so that it need look only once.
            if self.poll_for_program(may_call_back) {
                *backoff = Backoff::default();
            }
        } else if let Some((ticket, has_napped)) =
            backoff.armed.filter(|&(ticket, _)| !process.doorbell().has_rung(ticket))
        {
            let limit = if has_napped { ticks_are_wanted().then_some(TICK) } else { Some(NAP) };
            if !self.links.arm() {
                return self.unlocked(rustix::thread::sched_yield);
            }
            backoff.waiting.fall_asleep();
            self.sleepers += 1;
            lane_thread::watch_for_sleeper();
            self.unlocked(|| process.doorbell().sleep(ticket, limit));
            self.sleepers -= 1;
            backoff.armed = Some((ticket, true));
        } else {
            if backoff.armed.is_none() || self.quiet_since().is_none() {
                self.note_work_before_sleep();
            }
            backoff.armed = Some((process.doorbell().arm(), false));
        }
        backoff.waiting.lap();
    }

    /// What a poll counts for among the [`SPINS`].
    #[inline(always)]
    fn poll_cost(&self) -> u32 {
        if self.links.reads_lanes() { SYSTEM_CALL_POLLS } else { 1 }
    }

    #[inline]
    fn suppress_progress_thread(&mut self) {
        if !std::mem::replace(&mut self.suppresses, true) {
            self.suppressors += 1;
            if self.suppressors == 1 {
                self.process.progress_doorbell().suppress();
            }
        }
    }

    /// Lets neighbours wake the progress thread again.
    #[inline(always)]
    pub(super) fn stop_suppressing(&mut self) {
        if std::mem::take(&mut self.suppresses) {
            self.resume_progress_thread();
        }
    }

    /// Work for which a wake-up was missed, and which a few polls don't finish, is left to the progress thread.
    #[inline(never)]
    fn resume_progress_thread(&mut self) {
        const LAST_POLLS: usize = 3;

        self.suppressors -= 1;
        let doorbell = self.process.progress_doorbell();
        if self.suppressors == 0
            && doorbell.resume()
            && (thread::panicking() || (0..LAST_POLLS).all(|_| self.poll_without_callbacks()))
        {
            doorbell.inner.ring();
        }
    }
}

/// Where ranks share cores, it takes longer for each to have had a turn, and a yield costs this one no more.
#[inline]
fn yield_time(process: &Process) -> Duration {
    const RANKS_A_TURN: usize = 8;

    let turns =
        if process.crowding == Crowding::Ranks { process.segment.ranks().div_ceil(RANKS_A_TURN) } else { 1 };
    Duration::from_micros(YIELD_MICROSECONDS.get().saturating_mul(turns) as u64)
}
