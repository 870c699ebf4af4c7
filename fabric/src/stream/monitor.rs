//! Learns from the kernel which of the process's pages have been replaced, by `userfaultfd`. It patches no code.
//!
//! Memory is watched for write protection, and none is ever protected, so no fault comes here. But the kernel then also
//! reports each `munmap`, `mremap` and discarding `madvise`, whoever calls them, and holds the caller until the report has
//! been read. A thread does that. It never allocates or frees, as the caller may be the allocator.
//!
//! Only private anonymous memory is watched: other pages can go with no report, as when a file is truncated. It is watched in
//! whole mappings, because to watch a part would split the mapping, and the program could then no longer `mremap` it.

use std::io::{self, BufRead};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::thread::{self, JoinHandle};

use memmap2::{MmapOptions, MmapRaw};
use mio::Waker;
use rangemap::RangeSet;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use zerocopy::IntoBytes;

use crate::load::without_signals;

const API: u64 = 0xaa;
const USER_MODE_ONLY: i32 = 1;
/// Write protection, and the events for `mremap`, `madvise` and `munmap`.
const FEATURES: u64 = 1 << 0 | 1 << 2 | 1 << 3 | 1 << 6;
const MODE_WRITE_PROTECT: u64 = 1 << 1;
const EVENT_REMAP: u8 = 0x14;
const EVENT_UNMAP: u8 = 0x16;

const IOCTL_API: u32 = 0x3f;
const IOCTL_REGISTER: u32 = 0;
const IOCTL_WRITE_PROTECT: u32 = 6;

/// Beyond so many unread changes, all memory counts as changed.
const CHANGES: usize = 64;
/// A mapping that can't be watched may give way to one that can, so it is looked at again after so many refusals.
const REFUSALS: u32 = 256;

/// The descriptor of the process's monitor, or -1. A child that kept a copy would keep the watch alive with no reader.
static INHERITED: AtomicI32 = AtomicI32::new(-1);

extern "C" fn close_in_child() {
    // SAFETY: the child has no thread that uses it.
    unsafe { libc::close(INHERITED.swap(-1, SeqCst)) };
}

/// Some addresses whose pages have gone.
#[derive(Clone)]
struct Change {
    range: Range<usize>,
    is_unmapped: bool,
}

struct Shared {
    /// It is locked from before a report is read, and so before the caller goes on. It never grows.
    changes: Mutex<Vec<Change>>,
    has_started: AtomicBool,
    /// An eventfd that ends the thread.
    stop: OwnedFd,
    waker: Arc<Waker>,
}

impl Shared {
    fn changes(&self) -> MutexGuard<'_, Vec<Change>> {
        self.changes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Monitor {
    /// The thread owns it, and closes it only when this is dropped.
    file: i32,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    /// A page that is watched and never touched.
    probe: MmapRaw,
    watched: RangeSet<usize>,
    refused: RangeSet<usize>,
    refusals: u32,
}

/// Each of these requests takes a structure of `N` words, and may change it.
fn control<const N: usize>(file: i32, number: u32, mut words: [u64; N]) -> io::Result<()> {
    let request = 3 << 30 | (size_of_val(&words) as u32) << 16 | (API as u32) << 8 | number;
    // SAFETY: the request states the size, and none of ours touches other memory.
    let status = unsafe { libc::ioctl(file, request.into(), words.as_mut_ptr()) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl Monitor {
    /// Fails where the kernel is too old, or forbids it. `waker` is woken for each change.
    pub fn start(waker: Arc<Waker>) -> io::Result<Monitor> {
        static FORK_HANDLER: Once = Once::new();

        // SAFETY: it takes no pointer, and the descriptor is ours.
        let owned = unsafe {
            match libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC | libc::O_NONBLOCK | USER_MODE_ONLY) {
                -1 => return Err(io::Error::last_os_error()),
                file => OwnedFd::from_raw_fd(file as i32),
            }
        };
        let file = owned.as_raw_fd();
        control(file, IOCTL_API, [API, FEATURES, 0])?;
        let probe = MmapRaw::from(MmapOptions::new().len(rustix::param::page_size()).map_anon()?);
        let shared = Arc::new(Shared {
            changes: Mutex::new(Vec::with_capacity(CHANGES)),
            has_started: AtomicBool::new(false),
            stop: eventfd(0, EventfdFlags::CLOEXEC)?,
            waker,
        });
        let (builder, theirs) = (thread::Builder::new().name("outrigger-maps".into()), shared.clone());
        let thread = Some(without_signals(|| builder.spawn(move || read_reports(owned, &theirs)))?);
        // A thread allocates as it starts.
        while !shared.has_started.load(SeqCst) {
            thread::yield_now();
        }
        // SAFETY: the handler is a function of this library, and is removed with it.
        FORK_HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(close_in_child)) });
        INHERITED.store(file, SeqCst);
        let (watched, refused) = Default::default();
        let monitor = Monitor { file, shared, thread, probe, watched, refused, refusals: 0 };
        monitor.register(
            &(monitor.probe.as_ptr().addr()..monitor.probe.as_ptr().addr() + monitor.probe.len()),
        )?;
        Ok(monitor)
    }

    fn register(&self, range: &Range<usize>) -> io::Result<()> {
        control(self.file, IOCTL_REGISTER, [range.start as u64, range.len() as u64, MODE_WRITE_PROTECT, 0])
    }

    /// Passes on the ranges whose pages have gone since the last call. False if more are going: another thread has
    /// unmapped some, whose addresses may be in use again, and its report has yet to be read.
    pub fn take_changes(&mut self, mut forget: impl FnMut(&Range<usize>)) -> bool {
        let probe = [self.probe.as_ptr().addr() as u64, self.probe.len() as u64, 0];
        let is_settled = control(self.file, IOCTL_WRITE_PROTECT, probe).is_ok();
        // Nothing is allocated or freed under the lock.
        loop {
            let Some(Change { range, is_unmapped }) = self.shared.changes().pop() else { return is_settled };
            forget(&range);
            if is_unmapped && !range.is_empty() {
                self.watched.remove(range);
            }
        }
    }

    /// Whether changes to these addresses are reported from now on. Call it after [`Monitor::take_changes`].
    pub fn watch(&mut self, range: &Range<usize>) -> bool {
        if self.refused.overlaps(range) {
            self.refusals += 1;
            if !self.refusals.is_multiple_of(REFUSALS) {
                return false;
            }
            self.refused.clear();
        }
        let is_watched = |monitor: &Monitor| monitor.watched.gaps(range).next().is_none();
        if !is_watched(self) {
            let mut registered = RangeSet::new();
            for (mapping, is_anonymous) in mappings(range) {
                let is_taken = is_anonymous && self.register(&mapping).is_ok();
                if is_taken { &mut registered } else { &mut self.refused }.insert(mapping);
            }
            // Another thread may have unmapped a part in between, and the kernel passes over holes. A mapping that holds our
            // pages now is watched as a whole, and was so before this look.
            let present = RangeSet::from_iter(mappings(range).into_iter().map(|(mapping, _)| mapping));
            self.watched.extend(present.intersection(&registered));
        }
        is_watched(self)
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        let _ = INHERITED.compare_exchange(self.file, -1, SeqCst, SeqCst);
        let _ = rustix::io::write(&self.shared.stop, 1u64.as_bytes());
        self.thread.take().map(JoinHandle::join);
    }
}

/// The mappings that overlap a range, and whether each is private and anonymous.
fn mappings(range: &Range<usize>) -> Vec<(Range<usize>, bool)> {
    let parse = |line: Vec<u8>| {
        let line = String::from_utf8_lossy(&line);
        let mut fields = line.split_whitespace();
        let ((start, end), rights, inode) = (fields.next()?.split_once('-')?, fields.next()?, fields.nth(2)?);
        let [start, end] = [start, end].map(|address| usize::from_str_radix(address, 16).ok());
        Some((start?..end?, rights.ends_with('p') && inode == "0"))
    };
    let lines = std::fs::File::open("/proc/thread-self/maps")
        .into_iter()
        .flat_map(|file| io::BufReader::new(file).split(b'\n'));
    let before_end =
        lines.map_while(Result::ok).filter_map(parse).take_while(|(mapping, _)| mapping.start < range.end);
    before_end.filter(|(mapping, _)| mapping.end > range.start).collect()
}

/// The thread. It closes `file` before anything is freed, which ends all watching.
fn read_reports(file: OwnedFd, shared: &Shared) {
    shared.has_started.store(true, SeqCst);
    loop {
        let mut files = [&file, &shared.stop].map(|file| PollFd::new(file, PollFlags::IN));
        if poll(&mut files, None).is_ok() && !files[1].revents().is_empty() {
            return;
        }
        let (mut changes, mut report) = (shared.changes(), [0u64; 4]);
        while rustix::io::read(&file, report.as_mut_bytes()) == Ok(size_of_val(&report)) {
            let (event, [_, start, end, moved]) = (report.as_bytes()[0], report.map(|word| word as usize));
            let range = start..if event == EVENT_REMAP { start + moved } else { end };
            let mut change = Change { range, is_unmapped: matches!(event, EVENT_REMAP | EVENT_UNMAP) };
            if changes.len() == CHANGES {
                changes.clear();
                change = Change { range: 0..usize::MAX, is_unmapped: true };
            }
            changes.push(change);
        }
        drop(changes);
        let _ = shared.waker.wake();
    }
}
