//! Walks the calling thread's stack with the unwinder that C++ exceptions use, which needs no frame pointers.

use std::ffi::{c_int, c_void};

use outrigger_proto::stack::DEPTH;

type Visit<'a> = &'a mut dyn FnMut(StackFrame) -> bool;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        step: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, is_interrupted: *mut c_int) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

pub(crate) struct StackFrame {
    /// The instruction that was interrupted, or the last byte of a call.
    pub address: usize,
    pub stack_pointer: usize,
    is_interrupted: bool,
}

/// Visits the frames, innermost first, for as long as `visit` returns true. It does not allocate.
fn walk(mut visit: Visit<'_>) {
    const GO_ON: c_int = 0;
    const STOP: c_int = 5;

    unsafe extern "C" fn step(context: *mut c_void, visit: *mut c_void) -> c_int {
        let mut flag = 0;
        // SAFETY: the unwinder passes its context, and the pointer that it was given below.
        let (address, stack_pointer, visit) = unsafe {
            (_Unwind_GetIPInfo(context, &mut flag), _Unwind_GetCFA(context), &mut *visit.cast::<Visit<'_>>())
        };
        let is_interrupted = flag != 0;
        // The outermost frame returns to 0.
        let address = address.checked_sub(usize::from(!is_interrupted));
        let frame = address.map(|address| StackFrame { address, stack_pointer, is_interrupted });
        if frame.is_some_and(visit) { GO_ON } else { STOP }
    }

    // SAFETY: `step` takes its last argument for just such a reference.
    unsafe { _Unwind_Backtrace(step, (&raw mut visit).cast()) };
}

/// The caller's stack.
#[inline(never)]
pub(crate) fn own_stack() -> Vec<usize> {
    let mut stack = Vec::new();
    walk(&mut |frame| {
        stack.push(frame.address);
        stack.len() < DEPTH
    });
    stack
}

/// The `most` innermost frames: the address at which each goes on, and its stack pointer.
pub(crate) fn own_frames(most: usize) -> Vec<(usize, usize)> {
    let mut frames = Vec::with_capacity(most);
    walk(&mut |frame| {
        frames.push((frame.address + usize::from(!frame.is_interrupted), frame.stack_pointer));
        frames.len() < most
    });
    frames
}

/// For a signal handler: visits up to [`DEPTH`] frames of the code that the signal has interrupted, each with its number.
pub(crate) fn walk_interrupted(mut visit: impl FnMut(usize, StackFrame)) {
    let mut count = 0;
    walk(&mut |frame| {
        if count > 0 || frame.is_interrupted {
            visit(count, frame);
            count += 1;
        }
        count < DEPTH
    });
}
