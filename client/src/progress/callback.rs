//! Running the program's code from within an operation.
//!
//! It runs outside the engine's lock, so it may block, and may call the library. Only a thread of the
//! program runs it, in a call that waits, tests or probes, and never from within another callback: the
//! thread may hold any of the program's locks then.

use std::cell::Cell;

use super::{Cx, Token, core};

/// Which of the program's code an operation may run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Callback {
    None,
    /// If it panics, a task fails.
    Rust,
    /// If it throws, a task fails, and the exception goes on through the call that ran it.
    Foreign,
}

thread_local! {
    static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is within a callback.
pub(super) fn is_running() -> bool {
    IS_RUNNING.get()
}

/// What a callback has set aside. It is put back even if that unwinds.
struct Suspended {
    cx: Cx,
    task: Token,
    was_running: bool,
}

impl Drop for Suspended {
    fn drop(&mut self) {
        self.cx.engine().current = self.task;
        IS_RUNNING.set(self.was_running);
    }
}

impl Cx {
    /// For a future: runs `callback`, while other threads may drive the engine.
    #[inline(never)]
    pub fn call_back(self, callback: impl FnOnce()) {
        let task = std::mem::take(&mut self.engine().current);
        let _suspended = Suspended { cx: self, task, was_running: IS_RUNNING.replace(true) };
        // SAFETY: a `Cx` is used only under the lock, and the guard's holder is waiting for this call.
        unsafe { core().step_out(callback) };
    }
}
