//! Finds the place in the program from which an entry point was called, past the *wrappers* between them: this library's
//! own frames, an MPI's Fortran and C++ bindings, and a profiler's `MPI_` functions.
//!
//! Unwinding takes microseconds, so it is done once for each place. That shows where each wrapper keeps its return address,
//! and later calls read just those words. A word is believed only if unwinding has once found that address.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::base::unwind::own_frames;

/// How the names of the libraries with other languages' bindings begin.
const BINDINGS: [&str; 5] = ["libmpifort", "libmpi_", "libmpich", "libmpicxx", "libmpi.so"];
const MOST_FRAMES: usize = 48;
/// Stands for the address in the frame at which a search starts.
const START: usize = 0;
const WORD: usize = size_of::<usize>();

#[derive(Clone, Copy, PartialEq)]
enum FrameKind {
    Program,
    /// The size of its frame, and the offset of its return address in that.
    Wrapper {
        size: usize,
        slot: usize,
    },
    /// A wrapper whose frame varies in size, or does not hold its return address as it is.
    Opaque,
}

/// What is known of the frames that return to each address.
#[derive(Default)]
pub(super) struct Callers(FxHashMap<usize, FrameKind>);

/// That of the function into which this is inlined.
#[inline(always)]
pub(super) fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it reads a register. Without `nostack`, it comes after the function has made its frame.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, rsp", out(reg) pointer, options(preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mov {}, sp", out(reg) pointer, options(preserves_flags));
    }
    pointer
}

impl Callers {
    /// The return address into the program. `stack` is the [`stack_pointer`] of a function that is running, and is that of
    /// the same function each time.
    #[inline]
    pub fn find(&mut self, stack: usize) -> Option<usize> {
        self.follow(stack).or_else(|| self.learn(stack))
    }

    #[inline]
    fn follow(&self, mut stack: usize) -> Option<usize> {
        thread_local!(static BOUNDS: Range<usize> = own_stack().unwrap_or_default());

        let (mut address, end) =
            (START, BOUNDS.with(|bounds| bounds.contains(&stack).then_some(bounds.end))?);
        loop {
            match *self.0.get(&address)? {
                FrameKind::Program => return Some(address),
                FrameKind::Wrapper { size, slot } if stack + size <= end => {
                    // SAFETY: it lies between a frame that is running and the end of this thread's stack.
                    (address, stack) = (unsafe { word_at(stack + slot) }, stack + size);
                }
                _ => return None,
            }
        }
    }

    #[cold]
    fn learn(&mut self, stack: usize) -> Option<usize> {
        let mut frames = own_frames(MOST_FRAMES);
        frames.drain(..frames.iter().position(|frame| frame.1 == stack)?);
        frames[0].0 = START;
        for (place, &(address, stack)) in frames.iter().enumerate() {
            let known = self.0.get(&address).copied();
            if known.map_or_else(|| address != START && !is_wrapper(address), |it| it == FrameKind::Program) {
                self.0.insert(address, FrameKind::Program);
                return Some(address);
            }
            let &(outer, end) = frames.get(place + 1)?;
            let size = end.saturating_sub(stack);
            // SAFETY: it lies in a frame that is running.
            let holds_outer = |slot: &usize| unsafe { word_at(stack + slot) } == outer;
            let slot = (0..size.min(1 << 20) / WORD).map(|words| size - (words + 1) * WORD).find(holds_outer);
            let kind = slot.map(|slot| FrameKind::Wrapper { size, slot });
            let kind = kind.filter(|&kind| known.is_none_or(|known| known == kind));
            self.0.insert(address, kind.unwrap_or(FrameKind::Opaque));
        }
        None
    }
}

/// Reads a word of another function's frame, of which the compiler is to assume nothing.
///
/// # Safety
/// It must be readable.
#[inline(always)]
unsafe fn word_at(address: usize) -> usize {
    let word;
    // SAFETY: the caller's.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, [{}]", out(reg) word, in(reg) address, options(nostack, readonly));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("ldr {}, [{}]", out(reg) word, in(reg) address, options(nostack, readonly));
    }
    word
}

/// The addresses of this thread's stack.
#[cold]
fn own_stack() -> Option<Range<usize>> {
    let (mut attributes, mut start, mut size) = (MaybeUninit::uninit(), std::ptr::null_mut(), 0);
    // SAFETY: the attributes are used only once they have been filled in, and are then destroyed.
    unsafe {
        (libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0).then_some(())?;
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    Some(start.addr()..start.addr() + size)
}

/// The start and the name of the object that holds some code, and the exported function that does.
fn describe(address: usize) -> Option<(usize, String, String)> {
    // SAFETY: `Dl_info` is plain data. Its names are null or C strings, and last while code of their object is running.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as *const c_void, &mut found) != 0).then_some(())?;
        let [object, function] = [found.dli_fname, found.dli_sname].map(|name| {
            name.as_ref().map_or(String::new(), |name| CStr::from_ptr(name).to_string_lossy().into())
        });
        Some((found.dli_fbase.addr(), object, function))
    }
}

fn is_wrapper(return_address: usize) -> bool {
    let Some((start, object, function)) = describe(return_address - 1) else { return false };
    let object = object.rsplit('/').next().unwrap_or_default();
    describe(is_wrapper as *const () as usize).is_some_and(|own| own.0 == start)
        || BINDINGS.iter().any(|name| object.starts_with(name))
        || has_profiling_name(&function)
}

/// Whether a function stands in for one of MPI's, in C or in Fortran: there is then one with a `P` before its name.
fn has_profiling_name(function: &str) -> bool {
    let twin = match function.get(..3) {
        Some("MPI") => format!("P{function}\0"),
        Some("mpi") => format!("p{function}\0"),
        _ => return false,
    };
    // SAFETY: the name ends in a zero.
    !unsafe { libc::dlsym(libc::RTLD_DEFAULT, twin.as_ptr().cast()) }.is_null()
}
