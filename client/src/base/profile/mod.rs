//! The rank's half of `mpiexec --profile`: it times calls, and counts their bytes and messages.
//!
//! Without that flag, each function here is one branch on a word that never changes. With it, each thread counts in rows
//! of its own ([`rows`]). Only a thread's outermost call counts, so one that a callback makes is part of that.

mod callers;
mod rows;

use std::cell::Cell;
use std::ffi::c_int;
use std::panic::Location;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use outrigger_proto::shm::profile::DataRoute;
use outrigger_proto::shm::profile::{ProfileMemory, SiteRow, TrafficKey, now, ranks_per_block};
use outrigger_proto::{Placement, Proc};

use self::rows::{Caller, ThreadRows};

static IS_ON: AtomicBool = AtomicBool::new(false);
static JOB: OnceLock<ProfiledJob> = OnceLock::new();

struct ProfiledJob {
    memory: ProfileMemory,
    placement: Placement,
    ranks_per_block: u32,
}

/// The call that a thread is in.
#[derive(Clone, Copy)]
struct RunningCall {
    /// `None` if there was no room for one.
    row: Option<SiteRow<'static>>,
    bytes: usize,
    is_in_vain: bool,
    /// It has ended the last session.
    has_finalized: bool,
}

thread_local!(static RUNNING: Cell<Option<RunningCall>> = const { Cell::new(None) });

/// Starts to count, as the rank attaches.
pub(crate) fn start(memory: ProfileMemory, placement: Placement) {
    extern "C" fn in_child() {
        IS_ON.store(false, Relaxed);
    }

    JOB.get_or_init(|| ProfiledJob {
        memory,
        ranks_per_block: ranks_per_block(placement.procs()),
        placement,
    });
    // SAFETY: the handler only stores a flag. A forked child does not have the memory.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    IS_ON.store(true, Relaxed);
}

#[inline(always)]
pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

#[inline]
fn job() -> Option<&'static ProfiledJob> {
    JOB.get().filter(|_| is_on())
}

fn update(change: impl FnOnce(&mut RunningCall, SiteRow<'_>)) {
    if let Some(mut running @ RunningCall { row: Some(row), .. }) = RUNNING.get().filter(|_| is_on()) {
        change(&mut running, row);
        RUNNING.set(Some(running));
    }
}

/// A call that is being timed, until this is dropped.
pub struct TimedCall(());

impl TimedCall {
    fn begin(call: &'static str, caller: impl FnOnce(&mut ThreadRows) -> Caller) -> TimedCall {
        let row = job().and_then(|ProfiledJob { memory, .. }| {
            let row = rows::with(|own| {
                let caller = caller(own);
                own.site(memory, call, caller)
            });
            let now = now();
            memory.enter(now);
            row.map_or_else(|| memory.add_uncounted(), |row| row.begin(now));
            row
        });
        RUNNING.set(Some(RunningCall { row, bytes: 0, is_in_vain: false, has_finalized: false }));
        TimedCall(())
    }
}

impl Drop for TimedCall {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        if let Some((running, job)) = RUNNING.take().zip(job()) {
            let now = now();
            running.row.into_iter().for_each(|row| row.end(now, running.is_in_vain));
            job.memory.leave(now);
            // All of the call is time in MPI, so the rank's own time must not end before it.
            if running.has_finalized {
                job.memory.set_finalized(true);
            }
        }
    }
}

/// Times a call of the Rust API, at the line of the program that has made it.
#[inline(always)]
#[track_caller]
pub(crate) fn call(name: &'static str) -> Option<TimedCall> {
    #[cold]
    #[inline(never)]
    fn begin(name: &'static str, location: &'static Location<'static>) -> Option<TimedCall> {
        RUNNING.get().is_none().then(|| TimedCall::begin(name, |_| Caller::Source(location)))
    }

    if is_on() { begin(name, Location::caller()) } else { None }
}

/// For the entry point of a language binding: whether it must hand itself to [`time_entry`].
#[inline(always)]
pub fn is_due() -> bool {
    #[cold]
    #[inline(never)]
    extern "C" fn is_outermost() -> bool {
        RUNNING.get().is_none()
    }

    is_on() && is_outermost()
}

/// Times `entry`, in which nothing [is due](is_due). Its place is the first frame on the stack that is the program's.
#[cold]
#[inline(never)]
pub fn time_entry(name: &'static str, entry: &mut dyn FnMut() -> c_int) -> c_int {
    let stack = callers::stack_pointer();
    let _call = TimedCall::begin(name, |own| own.callers.find(stack).map_or(Caller::Unknown, Caller::Code));
    entry()
}

/// Adds to the bytes of the call that this thread is in.
#[inline(always)]
pub(crate) fn add_bytes(bytes: impl FnOnce() -> usize) {
    #[cold]
    #[inline(never)]
    fn add(bytes: usize) {
        update(|running, row| {
            running.bytes = running.bytes.wrapping_add(bytes);
            row.add_bytes(bytes as u64);
        });
    }

    if is_on() {
        add(bytes());
    }
}

/// For a call that makes a persistent request: takes back its bytes, which count at each start.
pub(crate) fn take_bytes() -> usize {
    let mut bytes = 0;
    update(|running, row| {
        bytes = std::mem::take(&mut running.bytes);
        row.add_bytes((bytes as u64).wrapping_neg());
    });
    bytes
}

#[cold]
#[inline(never)]
fn add_traffic(peer: Option<Proc>, route: DataRoute, is_collective: bool, bytes: usize) {
    let Some(ProfiledJob { memory, placement, ranks_per_block }) = job() else { return };
    let block = peer.filter(|&it| placement.contains(it)).map(|it| placement.rank_of(it) / ranks_per_block);
    match rows::with(|own| own.traffic(memory, TrafficKey { block, route, is_collective })) {
        Some(row) => row.add(peer.is_some().into(), bytes as u64),
        None => memory.add_uncounted(),
    }
}

/// Counts one of the program's messages, or an access to a window, for its peer and for its call.
#[inline(always)]
pub(crate) fn count_message(peer: Proc, route: impl FnOnce() -> DataRoute, bytes: impl FnOnce() -> usize) {
    #[cold]
    #[inline(never)]
    fn count(peer: Proc, route: DataRoute, bytes: usize) {
        add_bytes(|| bytes);
        add_traffic(Some(peer), route, false, bytes);
    }

    if is_on() {
        count(peer, route(), bytes());
    }
}

/// Counts a message that is a step of a collective. With no `peer`, the bytes were read from a neighbour's pool.
#[inline(always)]
pub(crate) fn count_collective(peer: Option<Proc>, route: DataRoute, bytes: usize) {
    if is_on() {
        add_traffic(peer, route, true, bytes);
    }
}

/// For a test or a probe that has found nothing, and had nothing to do: all of its time is waiting.
pub(crate) fn note_vain_call() {
    update(|running, _| running.is_in_vain = true);
}

/// The number of open sessions has changed.
pub(crate) fn note_sessions(open: u64) {
    job().into_iter().for_each(|job| job.memory.set_finalized(open == 0));
    update(|running, _| running.has_finalized = open == 0);
}

/// Times a stretch of a call in which there is nothing to do. Dropping it forgets the time since the last lap.
#[derive(Default)]
pub(crate) struct WaitingTime {
    since: Option<u64>,
}

impl WaitingTime {
    /// Starts it unless it runs, or else stops it.
    pub fn set(&mut self, is_waiting: bool) {
        self.since = is_waiting.then(|| self.since.unwrap_or_else(now));
    }

    /// Adds the time since the last lap to the call, if it runs.
    #[inline(always)]
    pub fn lap(&mut self) {
        #[cold]
        #[inline(never)]
        fn add(since: u64) -> u64 {
            let now = now();
            update(|_, row| row.add_waiting(now.saturating_sub(since)));
            now
        }

        self.since = self.since.map(add);
    }

    /// The next lap may never come.
    pub fn fall_asleep(&self) {
        self.since.into_iter().for_each(|since| update(|_, row| row.fall_asleep(since)));
    }
}
