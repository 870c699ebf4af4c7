//! The numbers that steer the runtime. Programs reach them through [`tools`](crate::tools).

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Messages,
    Progress,
    Objects,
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

/// A number that steers the runtime. It can be set at any time, and only affects this process.
pub struct Setting {
    pub name: &'static str,
    pub meaning: &'static str,
    pub topic: Topic,
    pub range: RangeInclusive<usize>,
    value: AtomicUsize,
}

impl Setting {
    #[inline(always)]
    pub fn get(&self) -> usize {
        self.value.load(Relaxed)
    }

    pub fn set(&self, value: usize) -> Result<()> {
        ensure!(self.range.contains(&value), Arg, "{} is in {:?}, so not {value}", self.name, self.range);
        self.value.store(value, Relaxed);
        Ok(())
    }
}

pub static SETTINGS: [&Setting; 3] = [&UNEXPECTED_LIMIT, &YIELD_MICROSECONDS, &FILE_THREADS];

pub static UNEXPECTED_LIMIT: Setting = Setting {
    name: "unexpected_limit",
    meaning: "Bytes of unexpected messages beyond which their senders are slowed",
    topic: Topic::Messages,
    range: 1 << 10..=isize::MAX as usize,
    value: AtomicUsize::new(64 << 20),
};

/// A yield costs a fraction of a wake-up.
pub static YIELD_MICROSECONDS: Setting = Setting {
    name: "yield_microseconds",
    meaning: "How long a wait goes on yielding before it sleeps",
    topic: Topic::Progress,
    range: 0..=usize::MAX,
    value: AtomicUsize::new(400),
};

pub static FILE_THREADS: Setting = Setting {
    name: "file_threads",
    meaning: "The most threads that are started for nonblocking file calls",
    topic: Topic::Progress,
    range: 1..=1024,
    value: AtomicUsize::new(8),
};
