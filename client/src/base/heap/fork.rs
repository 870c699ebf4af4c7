//! Gives a child of `fork` its own copy of the memory from `MPI_Alloc_mem`, which lies in shared pages.
//!
//! The parent's mappings never change, as its threads, its neighbours and devices may be using them. The child
//! maps the same pages copy-on-write, so the parent does not see its writes. It then writes to each page, so
//! that it does not see the parent's later writes either. The parent's `fork` returns only after that.
//!
//! Most children are about to `exec`, and need no copy. So a large copy is made by a thread of the child while
//! the child goes on. An `exec` or an exit ends the thread, and the kernel then tells the parent, through a
//! robust mutex.

use std::cell::{Cell, UnsafeCell};
use std::ffi::c_void;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::mem::{self, ManuallyDrop};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use outrigger_proto::shm::Extent;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

use crate::base::threads::lock;

/// Up to this much is copied before the child's `fork` returns.
const COPIED_AT_ONCE: usize = 16 << 20;
/// An extent is mapped in about this many runs at most. Shorter gaps between its pages are copied too.
const MAX_RUNS: usize = 256;
/// The parent gives up on a child that has copied nothing in [`IDLE_WAITS`] waits of this length, such as a
/// stopped one.
const WAIT: Duration = Duration::from_millis(100);
const IDLE_WAITS: usize = 50;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// An extent: its addresses, and where it starts in the file.
struct Region {
    addresses: Range<usize>,
    position: u64,
}

struct Regions {
    /// Known once the handlers are installed.
    file: Option<BorrowedFd<'static>>,
    all: Vec<Region>,
}

static REGIONS: Mutex<Regions> = Mutex::new(Regions { file: None, all: Vec::new() });
static IS_COPYING: AtomicBool = AtomicBool::new(false);

/// A page that parent and child share.
struct CopyProgress {
    /// Held by the thread that copies.
    copier: UnsafeCell<libc::pthread_mutex_t>,
    pages: AtomicU64,
}

/// A `fork` that is under way.
struct Fork {
    regions: MutexGuard<'static, Regions>,
    /// The child closes the pipe once it has its copy, or its thread holds the mutex.
    pipe: Option<(PipeReader, PipeWriter)>,
    progress: Option<NonNull<CopyProgress>>,
}

thread_local! {
    // With no destructor, it is there for a `fork` in an exit handler too.
    static FORK: Cell<Option<ManuallyDrop<Fork>>> = const { Cell::new(None) };
}

/// Installs the fork handlers. Call it once, and early, so that the child has its copy before any later handler
/// runs.
pub(super) fn install(file: BorrowedFd<'static>) -> io::Result<()> {
    lock(&REGIONS).file = Some(file);
    // SAFETY: the handlers are functions of this library, and are removed with it.
    match unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

pub(super) fn add(extent: &Extent) {
    let start = extent.address().expose_provenance();
    lock(&REGIONS).all.push(Region { addresses: start..start + extent.bytes(), position: extent.position() });
}

pub(super) fn remove(extent: &Extent) {
    lock(&REGIONS).all.retain(|region| region.addresses.start != extent.address().addr());
}

extern "C" fn before() {
    // A grandchild would go on sharing the pages that are yet to be copied.
    while IS_COPYING.load(Acquire) {
        std::thread::sleep(Duration::from_millis(1));
    }
    let regions = lock(&REGIONS);
    let has_work = !regions.all.is_empty();
    let (pipe, progress) = if has_work { (io::pipe().ok(), CopyProgress::map()) } else { (None, None) };
    FORK.set(Some(ManuallyDrop::new(Fork { regions, pipe, progress })));
}

/// Waits until the child has its copy. It also runs after a `fork` that failed.
extern "C" fn in_parent() {
    let Some(Fork { regions: _held, pipe, progress }) = FORK.take().map(ManuallyDrop::into_inner) else {
        return;
    };
    if let Some((mut reader, writer)) = pipe {
        drop(writer);
        // No one writes, so this returns when the child closes its end.
        let _ = reader.read_exact(&mut [0]);
    }
    if let Some(progress) = progress {
        // SAFETY: the page is mapped until here, and this is its only user in this process.
        unsafe {
            progress.as_ref().await_copier();
            let _ = munmap(progress.as_ptr().cast(), size_of::<CopyProgress>());
        }
    }
}

extern "C" fn in_child() {
    let Some(Fork { mut regions, pipe: _open, progress }) = FORK.take().map(ManuallyDrop::into_inner) else {
        return;
    };
    let Some(file) = regions.file else { return };
    let mut runs = Vec::new();
    // From here on they are private memory, which the next `fork` needs no help with.
    for region in mem::take(&mut regions.all) {
        if let Err(cause) = region.make_private(file, &mut runs) {
            let line =
                format!("outrigger: a forked child can't have its copy of MPI_Alloc_mem's memory: {cause}\n");
            // SAFETY: the line is that long. To go on would be to write into the parent's memory.
            unsafe {
                libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
                libc::_exit(127);
            }
        }
    }
    // SAFETY: the child never unmaps the page.
    let progress = progress.map(|progress| unsafe { progress.as_ref() });
    let is_large = runs.iter().map(Range::len).sum::<usize>() > COPIED_AT_ONCE;
    if !progress.is_some_and(|progress| is_large && start_copier(CopyJob { runs: runs.clone(), progress })) {
        copy(&runs, || ());
    }
}

impl Region {
    /// Maps the runs that have pages privately, and adds them to `runs`. The rest become fresh zeros.
    fn make_private(&self, file: BorrowedFd<'_>, runs: &mut Vec<Range<usize>>) -> io::Result<()> {
        let (start, bytes) = (self.addresses.start, self.addresses.len());
        let find =
            |whence: fn(u64) -> SeekFrom, at: usize| match seek(file, whence(self.position + at as u64)) {
                Ok(position) => Ok(((position - self.position) as usize).min(bytes)),
                Err(Errno::NXIO) => Ok(bytes),
                Err(error) => Err(error),
            };
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        let place = |at: usize| ptr::with_exposed_provenance_mut(start + at);
        // SAFETY: the addresses are the extent's, and no other thread runs before they have their content again.
        unsafe { mmap_anonymous(place(0), bytes, READ_WRITE, flags) }?;
        let mut next = find(SeekFrom::Data, 0)?;
        while next < bytes {
            let (first, mut end) = (next, next);
            while next < bytes && next - end <= bytes / MAX_RUNS {
                end = find(SeekFrom::Hole, next)?;
                next = find(SeekFrom::Data, end)?;
            }
            if first < end {
                // SAFETY: as above.
                unsafe {
                    mmap(place(first), end - first, READ_WRITE, flags, file, self.position + first as u64)
                }?;
                runs.push(start + first..start + end);
            }
        }
        Ok(())
    }
}

/// Has the kernel copy each page of `runs`, and calls `step` after each.
fn copy(runs: &[Range<usize>], step: impl Fn()) {
    for page in runs.iter().flat_map(|run| run.clone().step_by(rustix::param::page_size())) {
        // SAFETY: the page is mapped and writable. Adding 0 changes no value, whatever the program writes.
        let byte = unsafe { AtomicU8::from_ptr(ptr::with_exposed_provenance_mut(page)) };
        // A compiler may turn adding a constant 0 into a load.
        byte.fetch_add(std::hint::black_box(0), Relaxed);
        step();
    }
}

struct CopyJob {
    runs: Vec<Range<usize>>,
    progress: &'static CopyProgress,
}

/// Starts the thread that copies, and returns true once that holds the mutex. It is a bare pthread, since
/// Rust's threads take locks that a thread of the parent may have held at the fork.
fn start_copier(job: CopyJob) -> bool {
    extern "C" fn run(job: *mut c_void) -> *mut c_void {
        // SAFETY: the job is this thread's, and the mutex has been initialized.
        unsafe {
            let CopyJob { runs, progress } = *Box::from_raw(job.cast());
            libc::pthread_mutex_lock(progress.copier.get());
            progress.pages.store(1, Release);
            copy(&runs, || _ = progress.pages.fetch_add(1, Relaxed));
            IS_COPYING.store(false, Release);
            libc::pthread_mutex_unlock(progress.copier.get());
        }
        ptr::null_mut()
    }

    let progress = job.progress;
    IS_COPYING.store(true, Relaxed);
    // SAFETY: the sets and the handle are plain data, and the program's mask is back before it runs.
    let has_started = unsafe {
        let (mut all, mut former, mut thread) = (mem::zeroed(), mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut former);
        let code = libc::pthread_create(&mut thread, ptr::null(), run, Box::into_raw(Box::new(job)).cast());
        libc::pthread_sigmask(libc::SIG_SETMASK, &former, ptr::null_mut());
        code == 0 && libc::pthread_detach(thread) == 0
    };
    IS_COPYING.fetch_and(has_started, Relaxed);
    while has_started && progress.pages.load(Acquire) == 0 {
        std::thread::sleep(Duration::from_micros(20));
    }
    has_started
}

impl CopyProgress {
    fn map() -> Option<NonNull<CopyProgress>> {
        // SAFETY: the kernel chooses a free place. Zeros are a valid count, and the mutex is initialized here.
        unsafe {
            let page =
                mmap_anonymous(ptr::null_mut(), size_of::<CopyProgress>(), READ_WRITE, MapFlags::SHARED)
                    .ok()?;
            let (progress, mut attributes) = (NonNull::new(page.cast::<CopyProgress>())?, mem::zeroed());
            libc::pthread_mutexattr_init(&mut attributes);
            libc::pthread_mutexattr_setpshared(&mut attributes, libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(&mut attributes, libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(progress.as_ref().copier.get(), &attributes);
            Some(progress)
        }
    }

    fn await_copier(&self) {
        let mut idle = 0;
        while idle < IDLE_WAITS {
            let pages = self.pages.load(Relaxed);
            let end = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + WAIT;
            let end = libc::timespec { tv_sec: end.as_secs() as _, tv_nsec: end.subsec_nanos().into() };
            // SAFETY: the mutex has been initialized. Unlocking takes it off this thread's list of robust ones.
            unsafe {
                if libc::pthread_mutex_timedlock(self.copier.get(), &end) != libc::ETIMEDOUT {
                    libc::pthread_mutex_unlock(self.copier.get());
                    return;
                }
            }
            idle = if self.pages.load(Relaxed) == pages { idle + 1 } else { 0 };
        }
    }
}
