//! The numbers that steer the runtime. Programs reach them through [`tools`](crate::tools).

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Result, ensure};

/// A category of `MPI_T`: what a setting or gauge is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// Matching, queues and flow control.
    Messages,
    /// Operations in flight, waiting, and the library's threads.
    Progress,
    /// Communicators, windows, files and their memory.
    Objects,
    /// Deaths and revokes.
    Faults,
}

impl Topic {
    /// Each one with its name and meaning.
    pub const ALL: [(Topic, &str, &str); 4] = [
        (Topic::Messages, "messages", "Matching, queues and flow control"),
        (Topic::Progress, "progress", "Operations in flight, waiting, and the library's threads"),
        (Topic::Objects, "objects", "Communicators, windows, files and their memory"),
        (Topic::Faults, "faults", "Deaths and revokes"),
    ];
}

/// A control variable: a number that steers the runtime. It can be set at any time, and only affects this process.
pub struct Setting {
    /// What `MPI_T_cvar_get_index` finds it by.
    pub name: &'static str,
    /// Its description, in one line.
    pub meaning: &'static str,
    /// Its category.
    pub topic: Topic,
    /// The values that it may have.
    pub range: RangeInclusive<usize>,
    value: AtomicUsize,
}

impl Setting {
    /// `MPI_T_cvar_read`: the value in effect.
    #[inline(always)]
    pub fn get(&self) -> usize {
        self.value.load(Relaxed)
    }

    /// `MPI_T_cvar_write`. A value outside the range gives [`Class::Arg`](crate::Class).
    pub fn set(&self, value: usize) -> Result<()> {
        ensure!(self.range.contains(&value), Arg, "{} is in {:?}, so not {value}", self.name, self.range);
        self.value.store(value, Relaxed);
        Ok(())
    }
}

/// All settings, in the order of their indices in `MPI_T`.
pub static SETTINGS: [&Setting; 3] = [&UNEXPECTED_LIMIT, &YIELD_MICROSECONDS, &FILE_THREADS];

/// The bytes of unexpected messages beyond which their senders are slowed. It starts as 64 MiB.
pub static UNEXPECTED_LIMIT: Setting = Setting {
    name: "unexpected_limit",
    meaning: "Bytes of unexpected messages beyond which their senders are slowed",
    topic: Topic::Messages,
    range: 1 << 10..=isize::MAX as usize,
    value: AtomicUsize::new(64 << 20),
};

/// How long a wait goes on yielding before it sleeps. It starts as 400, as a yield costs a fraction of a wake-up.
pub static YIELD_MICROSECONDS: Setting = Setting {
    name: "yield_microseconds",
    meaning: "How long a wait goes on yielding before it sleeps",
    topic: Topic::Progress,
    range: 0..=usize::MAX,
    value: AtomicUsize::new(400),
};

/// The most threads that are started for nonblocking file calls. It starts as 8.
pub static FILE_THREADS: Setting = Setting {
    name: "file_threads",
    meaning: "The most threads that are started for nonblocking file calls",
    topic: Topic::Progress,
    range: 1..=1024,
    value: AtomicUsize::new(8),
};
