//! This process's threads, as the kernel shows them in `/proc`.

use std::fs;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static HAS_ONE_CALLER: AtomicBool = AtomicBool::new(false);

/// Notes whether the program has promised that no two of its threads are in MPI at once.
pub(crate) fn promise_one_caller(has_promised: bool) {
    HAS_ONE_CALLER.store(has_promised, Relaxed);
}

pub(crate) fn has_one_caller() -> bool {
    HAS_ONE_CALLER.load(Relaxed)
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ThreadOwner {
    Program,
    /// It makes nonblocking file calls, and ends soon after the last.
    FileWorker,
    /// Any other thread of this library's, or one that a device's library has started.
    Library,
}

pub(crate) struct KernelThread {
    pub id: i32,
    pub owner: ThreadOwner,
    /// Whether it has a core, wants one, or waits for a disk.
    pub is_running: bool,
}

impl KernelThread {
    /// The threads that are alive. There are none without `/proc`.
    pub fn all() -> Vec<KernelThread> {
        let entries = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
        entries.filter_map(|entry| KernelThread::of(entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    fn of(id: i32) -> Option<KernelThread> {
        let stat = read(id, "stat");
        // The state follows the name, which is in brackets and may hold any.
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let owner = match name.strip_prefix("outrigger-") {
            Some("file") => ThreadOwner::FileWorker,
            Some("prog" | "lane" | "wake" | "spawn" | "open" | "maps") => ThreadOwner::Library,
            _ => ThreadOwner::Program,
        };
        (!rest.starts_with(['Z', 'X'])).then(|| KernelThread {
            id,
            owner,
            is_running: rest.starts_with(['R', 'D']),
        })
    }

    /// Whether only another thread can wake it, as it does an idle worker of a pool: it waits on a futex, with no time limit.
    pub fn is_parked(&self) -> bool {
        let call = read(self.id, "syscall");
        let mut words = call.split(' ');
        words.next().and_then(|number| number.parse().ok()) == Some(libc::SYS_futex)
            && words.nth(3) == Some("0x0")
    }

    pub(super) fn blocks(&self, signal: i32) -> bool {
        let status = read(self.id, "status");
        let mask = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("SigBlk:")?.trim(), 16).ok());
        mask.is_none_or(|mask| mask >> (signal - 1) & 1 != 0)
    }
}

fn read(id: i32, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/self/task/{id}/{file}")).unwrap_or_default())
        .into_owned()
}
