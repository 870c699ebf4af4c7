//! The lane thread, which stands in for the doorbells that a direct lane can't ring.
//!
//! When a lane is ready it wakes the threads that sleep in the library. If none does, and the program is outside, it drives
//! the engine as the progress thread would. Then it naps, so that a stream of small messages wakes it at most once a nap.
//! It does not nap amid a transfer, or while a thread sleeps.
//!
//! It runs from a rank's first lane on, while a session is open.

use std::sync::Mutex;
use std::time::Duration;

use outrigger_proto::shm::ask_for_short_slices;

use super::Driver;
use super::progress_thread::{drive, linger, should_end};
use crate::base::process::Process;
use crate::base::threads::{lock, spawn_without_signals};
use crate::transport::Readiness;

static IS_RUNNING: Mutex<bool> = Mutex::new(false);

/// Starts the thread if this rank has wanted a lane, unless it is there. False if it can't be started.
pub(crate) fn start<E: Driver>(process: &'static Process) -> bool {
    let (Some(readiness), mut is_running) = (Readiness::get(), lock(&IS_RUNNING)) else { return true };
    *is_running = *is_running
        || spawn_without_signals("outrigger-lane", move || serve::<E>(process, readiness)).is_ok();
    *is_running
}

/// Lets the thread end, if no session is open.
pub(super) fn session_closed() {
    Readiness::get().into_iter().for_each(Readiness::interrupt);
}

/// For a thread that has armed the rank's doorbell, and is about to sleep on it.
#[inline]
pub(crate) fn watch_for_sleeper() {
    Readiness::get().into_iter().for_each(Readiness::ask_to_watch);
}

fn serve<E: Driver>(process: &Process, readiness: &Readiness) {
    ask_for_short_slices(true);
    while !should_end(process, &IS_RUNNING) {
        readiness.wait();
        if process.doorbell().disarm() {
            process.doorbell().wake();
        } else {
            readiness.take_urgent();
            if drive::<E>(Duration::ZERO) && readiness.take_urgent() && drive::<E>(linger(process)) {
                continue;
            }
        }
        while readiness.nap() && E::locked().is_held() {}
    }
}
