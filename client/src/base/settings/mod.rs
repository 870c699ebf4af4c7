//! The numbers that steer the runtime. Programs reach them through [`tools`](crate::tools).
//!
//! Each starts from the environment variable `OUTRIGGER_` and its name in capitals, if that is set.

pub(crate) mod collectives;

use std::env;
use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use bytesize::ByteSize;

use crate::{Class, Error, Result, ensure};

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
    /// The choice of algorithms for collectives.
    Collectives,
}

impl Topic {
    /// Each one with its name and meaning.
    pub const ALL: [(Topic, &str, &str); 5] = [
        (Topic::Messages, "messages", "Matching, queues and flow control"),
        (Topic::Progress, "progress", "Operations in flight, waiting, and the library's threads"),
        (Topic::Objects, "objects", "Communicators, windows, files and their memory"),
        (Topic::Faults, "faults", "Deaths and revokes"),
        (Topic::Collectives, "collectives", "The choice of algorithms for collectives"),
    ];
}

/// A control variable: a number that steers the runtime. It only affects this process.
pub struct Setting {
    /// What `MPI_T_cvar_get_index` finds it by.
    pub name: &'static str,
    /// Its description, in one line.
    pub meaning: &'static str,
    /// Its category.
    pub topic: Topic,
    /// The values that it may have.
    pub range: RangeInclusive<usize>,
    /// What the environment may say in place of its values, from 0 on.
    pub names: &'static [&'static str],
    /// Whether all ranks of a job must have the same value. It can then be set only before the first session starts.
    pub is_job_wide: bool,
    value: AtomicUsize,
}

impl Setting {
    /// `MPI_T_cvar_read`: the value in effect.
    #[inline(always)]
    pub fn get(&self) -> usize {
        self.value.load(Relaxed)
    }

    /// Whether it is too late to set it.
    pub fn is_fixed(&self) -> bool {
        self.is_job_wide && ARE_FIXED.load(Relaxed)
    }

    /// `MPI_T_cvar_write`. A value outside the range, or a setting that is fixed, gives [`Class::Arg`](crate::Class).
    pub fn set(&self, value: usize) -> Result<()> {
        ensure!(!self.is_fixed(), Arg, "{} can be set only before MPI is initialized", self.name);
        // The environment must not undo this later.
        let _ = read_environment();
        self.store(value)
    }

    fn store(&self, value: usize) -> Result<()> {
        ensure!(self.range.contains(&value), Arg, "{} is in {:?}, so not {value}", self.name, self.range);
        self.value.store(value, Relaxed);
        Ok(())
    }
}

static ARE_FIXED: AtomicBool = AtomicBool::new(false);

/// From now on, the job-wide settings keep their values.
pub(crate) fn fix_job_wide() {
    ARE_FIXED.store(true, Relaxed);
}

/// Gives the settings their values from the environment, the first time that it is called.
pub(crate) fn read_environment() -> Result<()> {
    static OUTCOME: LazyLock<std::result::Result<(), String>> = LazyLock::new(|| {
        SETTINGS.iter().try_for_each(|setting| {
            let variable = format!("OUTRIGGER_{}", setting.name.to_uppercase());
            let text = env::var_os(&variable).unwrap_or_default().to_string_lossy().trim().to_owned();
            if text.is_empty() {
                return Ok(());
            }
            let named = setting.names.iter().position(|name| name.eq_ignore_ascii_case(&text));
            let value = named.or_else(|| text.parse().ok().map(|ByteSize(value)| value as usize));
            match value.map(|value| setting.store(value)) {
                Some(Ok(())) => Ok(()),
                _ if !setting.names.is_empty() => {
                    Err(format!("{variable} is {text:?}, not one of {}", setting.names.join(", ")))
                }
                Some(Err(_)) => Err(format!("{variable} is {text:?}, not in {:?}", setting.range)),
                None => Err(format!("{variable} is {text:?}, not a number")),
            }
        })
    });
    OUTCOME.clone().map_err(|cause| Error::new(Class::Arg, cause))
}

/// All settings, in the order of their indices in `MPI_T`.
pub static SETTINGS: [&Setting; GENERAL.len() + collectives::ALL.len()] = {
    let (mut all, mut index) = ([GENERAL[0]; _], 0);
    while index < all.len() {
        all[index] =
            if index < GENERAL.len() { GENERAL[index] } else { collectives::ALL[index - GENERAL.len()] };
        index += 1;
    }
    all
};

static GENERAL: [&Setting; 7] =
    [&UNEXPECTED_LIMIT, &YIELD_MICROSECONDS, &FILE_THREADS, &EAGER_LIMIT, &SINGLE_COPY, &BACKTRACE, &SPLICE];

/// The bytes of unexpected messages beyond which their senders are slowed. It starts as 64 MiB.
pub static UNEXPECTED_LIMIT: Setting = Setting {
    name: "unexpected_limit",
    meaning: "Bytes of unexpected messages beyond which their senders are slowed",
    topic: Topic::Messages,
    range: 1 << 10..=isize::MAX as usize,
    names: &[],
    is_job_wide: false,
    value: AtomicUsize::new(64 << 20),
};

/// How long a wait goes on yielding before it sleeps. It starts as 400, as a yield costs a fraction of a wake-up.
pub static YIELD_MICROSECONDS: Setting = Setting {
    name: "yield_microseconds",
    meaning: "How long a wait goes on yielding before it sleeps",
    topic: Topic::Progress,
    range: 0..=usize::MAX,
    names: &[],
    is_job_wide: false,
    value: AtomicUsize::new(400),
};

/// The most threads that are started for nonblocking file calls. It starts as 8.
pub static FILE_THREADS: Setting = Setting {
    name: "file_threads",
    meaning: "The most threads that are started for nonblocking file calls",
    topic: Topic::Progress,
    range: 1..=1024,
    names: &[],
    is_job_wide: false,
    value: AtomicUsize::new(8),
};

/// The longest message that is sent before its receive is posted. It starts as 0, which leaves that to each transport.
pub static EAGER_LIMIT: Setting = Setting {
    name: "eager_limit",
    meaning: "The longest message that is sent before its receive is posted; 0 leaves that to each transport",
    topic: Topic::Messages,
    range: 0..=1 << 30,
    names: &[],
    is_job_wide: false,
    value: AtomicUsize::new(0),
};

/// Whether this process reads its neighbours' memory by `process_vm_readv`, where the system allows it. It starts as 1.
pub static SINGLE_COPY: Setting = Setting {
    name: "single_copy",
    meaning: "1 to read the memory of the node's other ranks by process_vm_readv where the system allows it, or 0",
    topic: Topic::Messages,
    range: 0..=1,
    names: &[],
    is_job_wide: false,
    value: AtomicUsize::new(1),
};

/// Whether long messages go to a lane's socket by `vmsplice`, where the system allows it. It starts as 1.
pub static SPLICE: Setting = Setting {
    name: "splice",
    meaning: "1 to send long messages over TCP with no copy, by vmsplice, where the system allows it, or 0",
    topic: Topic::Messages,
    range: 0..=1,
    names: &[],
    is_job_wide: false,
    value: AtomicUsize::new(1),
};

/// Whether a crash leaves a backtrace, where the program has no handler. It starts as 1, and is read as the first session starts.
pub static BACKTRACE: Setting = Setting {
    name: "backtrace",
    meaning: "1 to leave a backtrace at a crash that the program has no handler for, or 0",
    topic: Topic::Faults,
    range: 0..=1,
    names: &[],
    is_job_wide: false,
    value: AtomicUsize::new(1),
};
