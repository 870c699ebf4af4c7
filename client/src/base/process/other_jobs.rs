//! The placements of the other jobs that this one has been connected with, by a spawn, connect or accept.
//!
//! Connected jobs number their processes in disjoint ranges. Entries are never removed.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use outrigger_proto::{Placement, Proc};

use crate::base::threads::lock;

#[derive(Default)]
pub(crate) struct OtherJobs {
    /// By first process.
    jobs: Mutex<BTreeMap<Proc, Placement>>,
    any: AtomicBool,
}

impl OtherJobs {
    pub fn add(&self, job: Placement) {
        lock(&self.jobs).insert(job.first(), job);
        self.any.store(true, Relaxed);
    }

    pub fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    pub fn has(&self, first: Proc) -> bool {
        lock(&self.jobs).contains_key(&first)
    }

    pub fn any_is(&self, holds: impl Fn(&Placement) -> bool) -> bool {
        lock(&self.jobs).values().any(holds)
    }

    /// Looks at the one job that could hold `proc`.
    pub fn find<T>(&self, proc: Proc, look: impl FnOnce(&Placement) -> Option<T>) -> Option<T> {
        look(lock(&self.jobs).range(..=proc).next_back()?.1)
    }
}
