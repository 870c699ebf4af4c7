//! Gets the program's buffered output out before the process is killed or aborts.
//!
//! C's streams, C++'s `cout`, gfortran's units and Rust's `stdout` each have a buffer of their own. Flushing
//! may run in a signal handler, so all that allocates or takes the loader's lock is done in advance.

use std::ffi::{CStr, c_int, c_void};
use std::io::Write;
use std::sync::OnceLock;
use std::time::Duration;
use std::{iter, mem, ptr};

use libc::FILE;

// glibc exports its list of streams, which `fflush(NULL)` would walk only by waiting for each one's lock.
unsafe extern "C" {
    static stdout: *mut FILE;
    fn _IO_iter_begin() -> *mut c_void;
    fn _IO_iter_next(place: *mut c_void) -> *mut c_void;
    fn _IO_iter_file(place: *mut c_void) -> *mut FILE;
    fn __fpending(stream: *mut FILE) -> usize;
    fn __fbufsize(stream: *mut FILE) -> usize;
    fn __flbf(stream: *mut FILE) -> c_int;
    fn ftrylockfile(stream: *mut FILE) -> c_int;
    fn funlockfile(stream: *mut FILE);
    fn fflush_unlocked(stream: *mut FILE) -> c_int;
    fn fileno_unlocked(stream: *mut FILE) -> c_int;
}

const LINE_BYTES: usize = 64 << 10;

/// Only the C library touches it.
static mut LINE_BUFFER: [u8; LINE_BYTES] = [0; _];

/// For how many milliseconds another thread may keep a stream that has output waiting.
const LOCK_PATIENCE: usize = 100;

/// A function of another language's runtime, and the address to call it with.
type Flusher = (unsafe extern "C" fn(usize), usize);

/// Looked up in advance, as that takes the loader's lock.
static FLUSHERS: OnceLock<Vec<Flusher>> = OnceLock::new();

/// Makes C's `stdout` line buffered, as it is on a terminal, and prepares [`flush`].
pub(super) fn prepare() {
    FLUSHERS.get_or_init(|| {
        // SAFETY: the stream is open or closed, but always there, and its new buffer is never freed. Given
        // none, glibc would go on filling a buffer that has been used, past the ends of lines.
        unsafe {
            if __flbf(stdout) == 0 && __fbufsize(stdout) != 1 {
                libc::setvbuf(stdout, (&raw mut LINE_BUFFER).cast(), libc::_IOLBF, LINE_BYTES);
            }
        }
        // Its first use allocates.
        let _ = std::io::stdout();
        let cout = flusher(c"_ZNSo5flushEv").zip(symbol(c"_ZSt4cout"));
        let all_fortran_units = flusher(c"_gfortran_flush_i4").zip(Some(0));
        cout.into_iter().chain(all_fortran_units).collect()
    });
}

fn symbol(name: &CStr) -> Option<usize> {
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlsym(ptr::null_mut(), name.as_ptr()) } as usize).filter(|&address| address != 0)
}

fn flusher(name: &CStr) -> Option<unsafe extern "C" fn(usize)> {
    // SAFETY: each of the names is that of a function of one pointer, whose result can be dropped.
    symbol(name).map(|address| unsafe { mem::transmute::<usize, unsafe extern "C" fn(usize)>(address) })
}

/// Flushes all output of a process that is about to exit. C's streams come first, and wait for no reader's
/// lock. The other languages' may block, or crash if a signal has interrupted them.
pub(super) fn flush() {
    // SAFETY: the list holds open streams, unless another thread closes one just now. The process is ending,
    // and `abort` turns a fault into its exit.
    unsafe {
        let valid = |place: *mut c_void| (!place.is_null()).then_some(place);
        let places = iter::successors(valid(_IO_iter_begin()), |&place| valid(_IO_iter_next(place)));
        for stream in iter::once(stdout).chain(places.map(|place| _IO_iter_file(place))) {
            if __fpending(stream) > 0 && fileno_unlocked(stream) >= 0 {
                let is_ours = (0..LOCK_PATIENCE).any(|_| {
                    ftrylockfile(stream) == 0 || {
                        std::thread::sleep(Duration::from_millis(1));
                        false
                    }
                });
                fflush_unlocked(stream);
                if is_ours {
                    funlockfile(stream);
                }
            }
        }
    }
    if let Some(flushers) = FLUSHERS.get() {
        // SAFETY: `prepare` has paired each function with its argument.
        flushers.iter().for_each(|&(flush, argument)| unsafe { flush(argument) });
        // It panics if a signal has interrupted this thread's own printing.
        let _ = std::panic::catch_unwind(|| std::io::stdout().flush());
    }
}
