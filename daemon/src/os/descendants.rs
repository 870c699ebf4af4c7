//! What `/proc` tells of this process's descendants.
//!
//! They are not all our children, so an id may in theory be reused between reading it and sending a signal.
//! Act on a listing at once.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::{fmt, fs};

use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, open};
use rustix::process::{Pid, Signal, getpid, kill_process};

pub struct Descendant {
    pub pid: Pid,
    pub group: Option<Pid>,
    /// It runs, or waits for a disk.
    pub is_busy: bool,
    /// Page faults and processor time, its ended children's included. It grows as the process does anything.
    pub work: u64,
    /// It has been forked, and is busy, but has neither run a program nor used a tick of processor time.
    pub is_newborn: bool,
    name: String,
    /// Bit `n - 1` stands for signal `n`.
    caught: u64,
}

/// All live descendants, parents first, but for the `excluded` and theirs.
pub fn descendants(excluded: impl Fn(Pid) -> bool) -> Vec<Descendant> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    let mut children = FxHashMap::<Pid, Vec<Descendant>>::default();
    for (parent, process) in pids.filter(|&pid| !excluded(pid)).filter_map(read) {
        children.entry(parent).or_default().push(process);
    }
    let mut found = children.remove(&getpid()).unwrap_or_default();
    let mut visited = 0;
    while let Some(process) = found.get(visited) {
        found.extend(children.remove(&process.pid).unwrap_or_default());
        visited += 1;
    }
    found
}

/// The process's parent, and the process.
fn read(pid: Pid) -> Option<(Pid, Descendant)> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let fields: Vec<_> = rest.split(' ').collect();
    // As proc(5) numbers them.
    let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
    let id = |field| Pid::from_raw(number(field)? as i32);
    let has_ended = fields[0] == "Z" && number(20)? == 1;
    let is_busy = matches!(fields[0], "R" | "D");
    let process = Descendant {
        pid,
        group: id(5),
        is_busy,
        is_newborn: is_busy && number(9)? & libc::PF_FORKNOEXEC as u64 != 0 && number(14)? + number(15)? == 0,
        work: (10..=17).filter_map(number).sum(),
        name: name.into(),
        caught: number(34)?,
    };
    id(4).filter(|_| !has_ended).map(|parent| (parent, process))
}

impl Descendant {
    /// Whether it has a handler for the signal.
    pub fn catches(&self, signal: Signal) -> bool {
        self.caught >> (signal.as_raw() - 1) & 1 == 1
    }

    /// The inode of its standard input, if that is a pipe.
    pub fn input_pipe(&self) -> Option<u64> {
        let input = fs::metadata(format!("/proc/{}/fd/0", self.pid)).ok()?;
        input.file_type().is_fifo().then(|| input.ino())
    }

    /// Whether its standard input, which must be a pipe, has no writer left.
    pub fn input_has_ended(&self) -> bool {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        open(format!("/proc/{}/fd/0", self.pid), flags, Mode::empty()).is_ok_and(|pipe| {
            poll(&mut [PollFd::new(&pipe, PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
        })
    }

    pub fn signal(&self, signal: Signal) {
        // It may have ended, or changed its user.
        let _ = kill_process(self.pid, signal);
    }
}

impl fmt::Display for Descendant {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} (process {})", self.name.escape_debug(), self.pid)
    }
}
