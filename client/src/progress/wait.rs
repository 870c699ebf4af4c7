//! Entering the engine, and waiting there: spin, then yield, then sleep on the rank's doorbell.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use outrigger_proto::shm::NAP;

use super::flow::{TICK, has_paused_senders};
use super::{Brief, Core, Cx, Engine, Outcome, Reason, Step, Token, core};
use crate::base::process::Process;
use crate::mpi::tools::YIELD_MICROSECONDS;
use crate::runtime::lock::Guard;

/// Idle rounds before the first yield, where each rank has a core.
const SPINS: u32 = 512;
/// A call that does not wait makes at most so many rounds of progress.
const ROUNDS: u32 = 16;

/// A thread of the program inside the engine.
pub(crate) struct Inside {
    guard: Guard<'static, Core>,
    /// From its first yield on, it attends the rank's progress_doorbell.
    attends: bool,
}

#[inline(always)]
pub(crate) fn enter() -> Inside {
    Inside { guard: core().lock(), attends: false }
}

impl Cx {
    #[inline(always)]
    pub(super) fn of(guard: &Guard<'static, Core>) -> Cx {
        // SAFETY: the core is in a static and is only ever shared. `Cx` says when it may be used.
        Cx(unsafe { &*std::ptr::from_ref::<Core>(guard) })
    }
}

impl Inside {
    #[inline(always)]
    pub fn cx(&self) -> Cx {
        Cx::of(&self.guard)
    }

    /// For a call that has not waited: leaves without looking for garbage, which then waits for the next call.
    #[inline(always)]
    pub fn leave_quickly(self) {
        let inside = ManuallyDrop::new(self);
        // SAFETY: the guard is read once, and its holder is not dropped.
        drop(unsafe { std::ptr::read(&inside.guard) });
    }

    /// Makes progress until `done` gives a value. Only a wait that goes to sleep is asked for its `reason`.
    #[inline(always)]
    pub fn wait<T>(&mut self, reason: impl Fn() -> Reason, mut done: impl FnMut(Cx) -> Option<T>) -> T {
        let (mut idle, mut is_noted) = (Idle::default(), false);
        loop {
            if let Some(value) = done(self.cx()) {
                if is_noted {
                    self.cx().engine().waits.strike();
                }
                return value;
            }
            self.pause(&mut idle);
            if idle.armed.is_some() && !is_noted {
                self.cx().engine().waits.note(reason());
                is_noted = true;
            }
        }
    }

    /// Makes progress until `is_done`, or until the next step would be to sleep.
    #[inline(always)]
    pub(super) fn wait_briefly(&mut self, mut is_done: impl FnMut(Cx) -> bool) {
        let mut idle = Idle::default();
        while !is_done(self.cx()) && idle.armed.is_none() {
            self.pause(&mut idle);
        }
    }

    /// Waits for the one operation of a blocking call.
    #[inline(never)]
    pub fn wait_for(&mut self, token: Token) -> Outcome {
        self.wait_because(move || Reason::Operations(vec![token]), token)
    }

    #[inline(always)]
    pub fn wait_because(&mut self, reason: impl Fn() -> Reason, token: Token) -> Outcome {
        // Another operation's callback may throw meanwhile, and the caller's buffer is then gone.
        let unless_unwinding = Step::new(self.cx(), token);
        let outcome = self.wait_on(reason, token, |engine| {
            if engine.fail_if_stalled(token) { None } else { engine.take(token) }
        });
        std::mem::forget(unless_unwinding);
        outcome
    }

    /// Waits until `look` finds that an operation has ended or stalled.
    #[inline(always)]
    pub fn wait_on<T>(
        &mut self,
        reason: impl Fn() -> Reason,
        token: Token,
        mut look: impl FnMut(&mut Engine) -> Option<T>,
    ) -> T {
        // A message that has come counts for more than a death that would stall its receive.
        if self.cx().engine().ops.is_pending(token) {
            self.cx().progress();
        }
        self.wait(reason, |cx| look(&mut cx.engine()))
    }

    /// Takes the status of an operation that ends with nothing else, now or within a short spin.
    #[inline(always)]
    pub fn brief_soon(&mut self, token: Token) -> Option<Brief> {
        let mut rounds = 0;
        loop {
            if let Some(brief) = self.cx().engine().take_brief(token) {
                return Some(brief);
            }
            if rounds == SPINS || !self.cx().engine().ops.is_pending(token) {
                return None;
            }
            rounds += 1;
            if !self.cx().progress() {
                if self.cx().engine().process.crowded {
                    return None;
                }
                std::hint::spin_loop();
            }
        }
    }

    /// For calls that do not wait: makes the progress that can be made now, unless `is_done` sooner. A
    /// program may poll in a loop, so where cores are short a call that finds nothing yields.
    #[inline]
    pub fn try_for(&mut self, mut is_done: impl FnMut(Cx) -> bool) -> bool {
        for round in 0..ROUNDS {
            let has_worked = self.cx().progress();
            if is_done(self.cx()) {
                return true;
            }
            if !has_worked {
                if round == 0 && self.cx().engine().process.crowded {
                    self.step_out(rustix::thread::sched_yield);
                }
                break;
            }
        }
        self.cx().looked_in_vain();
        false
    }

    /// Returns once it is worth looking again. The caller has looked since the last pause.
    #[inline(never)]
    fn pause(&mut self, idle: &mut Idle) {
        let process = self.cx().engine().process;
        self.cx().looked_in_vain();
        if !self.cx().engine().garbage.is_empty() {
            // It may hold the very handle whose release is awaited.
            drop_garbage(self.cx());
        } else if self.cx().progress() {
            *idle = Idle::default();
            if self.guard.is_wanted() {
                self.step_out(rustix::thread::sched_yield);
            }
        } else if idle.rounds < SPINS && !process.crowded {
            idle.rounds += 1;
            std::hint::spin_loop();
        } else if idle.since.get_or_insert_with(Instant::now).elapsed() < yield_time(process) {
            self.attend();
            if self.guard.is_wanted() {
                self.step_out(rustix::thread::sched_yield);
            } else {
                rustix::thread::sched_yield();
            }
            // What came meanwhile is read before the caller looks, so that it need look only once.
            if self.cx().progress() {
                *idle = Idle::default();
            }
        } else if let Some((ticket, has_napped)) =
            idle.armed.filter(|&(ticket, _)| !process.doorbell().has_rung(ticket))
        {
            let limit = has_paused_senders().then_some(TICK);
            self.cx().engine().sleepers += 1;
            self.step_out(|| process.doorbell().sleep(ticket, if has_napped { limit } else { Some(NAP) }));
            self.cx().engine().sleepers -= 1;
            idle.armed = Some((ticket, true));
        } else {
            idle.armed = Some((process.doorbell().arm(), false));
        }
    }

    #[inline]
    fn attend(&mut self) {
        if !std::mem::replace(&mut self.attends, true) {
            let mut engine = self.cx().engine();
            engine.attendants += 1;
            if engine.attendants == 1 {
                engine.process.progress_doorbell().suppress();
            }
        }
    }

    /// Leaves the progress_doorbell to the progress thread again.
    #[inline(always)]
    pub(super) fn stop_attending(&mut self) {
        if std::mem::take(&mut self.attends) {
            stop_attending(self.cx());
        }
    }

    pub(super) fn step_out(&mut self, meanwhile: impl FnOnce()) {
        self.guard.unlocked(meanwhile);
    }
}

/// Drops the program's values that no one wants, outside the lock. The caller holds the lock.
#[cold]
#[inline(never)]
fn drop_garbage(cx: Cx) {
    let garbage = std::mem::take(&mut cx.engine().garbage);
    // The caller's own buffers may be in use, so a destructor's panic stops here.
    let discard = || drop(catch_unwind(AssertUnwindSafe(|| drop(garbage))));
    // SAFETY: the caller has a guard, and does not use it meanwhile.
    unsafe { core().step_out(discard) };
}

/// Where ranks share cores, it takes longer for each to have had a turn, and a yield costs this one no more.
#[inline]
fn yield_time(process: &Process) -> Duration {
    const RANKS_A_TURN: usize = 8;

    let turns = if process.crowded { process.neighbours.len().div_ceil(RANKS_A_TURN) } else { 1 };
    Duration::from_micros(YIELD_MICROSECONDS.get().saturating_mul(turns) as u64)
}

/// What others have knocked for, and is not done within a few rounds, is left to the progress thread.
#[inline(never)]
fn stop_attending(cx: Cx) {
    const LAST_ROUNDS: usize = 3;

    let mut engine = cx.engine();
    engine.attendants -= 1;
    let (progress_doorbell, is_last) = (engine.process.progress_doorbell(), engine.attendants == 0);
    drop(engine);
    if is_last
        && progress_doorbell.resume()
        && (std::thread::panicking() || (0..LAST_ROUNDS).all(|_| cx.progress_without_callbacks()))
    {
        progress_doorbell.inner.ring();
    }
}

#[derive(Default)]
struct Idle {
    rounds: u32,
    since: Option<Instant>,
    /// The doorbell's ticket, and whether the nap after arming it is over.
    armed: Option<(outrigger_proto::shm::Ticket, bool)>,
}

impl Drop for Inside {
    #[inline(always)]
    fn drop(&mut self) {
        self.stop_attending();
        if !self.cx().engine().garbage.is_empty() {
            drop_garbage(self.cx());
        }
    }
}
