//! How the progress thread finds out what the rank is doing, when the daemon asks.
//!
//! It wakes the threads that sleep in the library, which then note their stacks. If another thread runs, or none sleeps, it
//! also watches for tests and probes that find nothing. It keeps the engine going meanwhile.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use outrigger_proto::shm::NAP;
use outrigger_proto::snapshot::Snapshot;
use rustix::time::{ClockId, clock_gettime};

use super::progress_thread::intervene;
use super::wait::set_inquiring;
use super::{Driver, Waiter};
use crate::base::debug::{CodeTable, KernelThread, ThreadOwner, has_one_caller, stacks_of};
use crate::base::process::Process;

/// How long it watches for polls.
const WATCH: Duration = Duration::from_millis(50);
/// It goes on until a thread that wants a core has had one for so long, but not beyond the limit.
const TURN: Duration = Duration::from_millis(5);
const LIMIT: Duration = Duration::from_millis(500);

pub(super) fn take_snapshot<E: Driver>(process: &Process, wants_stacks: bool) -> Snapshot {
    let work = |engine: &E| (engine.ops.ended(), process.block.reads());
    let before = intervene(|engine: &mut E| {
        set_inquiring(true);
        if engine.waits().iter().any(|waiter| waiter.thread_id().is_none()) {
            engine.wake_sleepers();
        }
        work(engine)
    });
    watch::<E>();
    let mut code = CodeTable::new();
    let (mut snapshot, inside) = intervene(|engine: &mut E| {
        set_inquiring(false);
        if work(engine) != before {
            engine.waits.polls.clear();
        }
        let found = (engine.snapshot(&mut code), threads_inside(engine));
        engine.waits.polls.clear();
        found
    });
    let (others, ours): (Vec<_>, Vec<_>) = KernelThread::all()
        .into_iter()
        .filter(|thread| !inside.contains(&thread.id))
        .partition(|thread| thread.owner == ThreadOwner::Program);
    snapshot.is_computing = others.iter().any(|thread| thread.is_running);
    snapshot.may_be_woken |= ours.iter().any(|thread| thread.owner == ThreadOwner::FileWorker)
        || !has_one_caller() && !others.iter().all(KernelThread::is_parked);
    if wants_stacks {
        let mut counts = BTreeMap::new();
        stacks_of(&others).into_iter().for_each(|stack| *counts.entry(stack).or_default() += 1);
        snapshot.stacks = counts.into_iter().map(|(stack, count)| (count, code.frames(&stack))).collect();
    }
    Snapshot { library: code.library(), code: code.files, ..snapshot }
}

/// Returns once the program's threads have had time to show what they do.
fn watch<E: Driver>() {
    let (start, time_at_start, mut pause) = (Instant::now(), time_of_other_threads(), NAP);
    while start.elapsed() < LIMIT {
        thread::sleep(pause);
        pause = (2 * pause).min(WATCH / 2);
        let (has_sleepers, are_located, inside) = intervene(|engine: &mut E| {
            let are_located = engine.waits().iter().all(|waiter| waiter.thread_id().is_some());
            (!engine.waits().is_empty(), are_located, threads_inside(engine))
        });
        let others: Vec<_> = KernelThread::all()
            .into_iter()
            .filter(|thread| thread.owner == ThreadOwner::Program && !inside.contains(&thread.id))
            .collect();
        let is_running = others.iter().any(|thread| thread.is_running);
        let has_had_turn = !is_running || time_of_other_threads().saturating_sub(time_at_start) >= TURN;
        let may_poll = is_running || !has_sleepers || inside.len() > usize::from(has_sleepers);
        if are_located && has_had_turn && (!may_poll || start.elapsed() >= WATCH) {
            return;
        }
    }
}

/// The kernel's ids of the threads that are known to wait or to poll.
fn threads_inside<E: Driver>(engine: &E) -> Vec<i32> {
    engine.waits().iter().chain(engine.polls()).filter_map(Waiter::thread_id).collect()
}

/// The processor time that the process has used, less the caller's.
fn time_of_other_threads() -> Duration {
    let [own, all] = [ClockId::ThreadCPUTime, ClockId::ProcessCPUTime]
        .map(|clock| Duration::try_from(clock_gettime(clock)).unwrap_or_default());
    all.saturating_sub(own)
}
