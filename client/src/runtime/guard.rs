//! The guard of the engine's lock, which is the only way to the engine.
//!
//! A thread reaches the engine by borrowing its guard. A future reaches it through its
//! [schedule](super::ScheduleOf), and is polled only by a method that has borrowed the guard exclusively.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Driver, lock, progress_thread};
use crate::base::object::Slot;

/// What the lock protects.
pub(crate) struct Locked<E> {
    /// The cell counts only the borrows of schedules.
    engine: RefCell<E>,
    /// The objects of handles that were dropped under the lock, when the engine may have been borrowed.
    dropped: RefCell<Vec<Slot>>,
}

impl<E> Locked<E> {
    pub fn new(engine: E) -> Locked<E> {
        Locked { engine: engine.into(), dropped: RefCell::default() }
    }
}

/// A thread's hold on the engine.
pub(crate) struct GuardOf<E: Driver> {
    lock: lock::BiasedGuard<'static, Locked<E>>,
    /// From its first yield on, it keeps the progress thread from being woken.
    pub(super) suppresses: bool,
}

impl<E: Driver> GuardOf<E> {
    /// For a thread of the program.
    #[inline(always)]
    pub fn enter() -> GuardOf<E> {
        GuardOf { lock: E::locked().lock(), suppresses: false }
    }

    /// For a thread of the library, which runs none of the program's code. It gives up if the lock is taken, unless
    /// it `may_wait`.
    pub(super) fn visit<T>(may_wait: bool, work: impl FnOnce(&mut GuardOf<E>) -> T) -> Option<T> {
        let lock = if may_wait { E::locked().visit() } else { E::locked().try_visit()? };
        let mut guard = GuardOf { lock, suppresses: false };
        let value = work(&mut guard);
        guard.leave_quickly();
        Some(value)
    }

    /// For a call that has not waited: leaves without looking for garbage, which then waits for the next call.
    #[inline(always)]
    pub fn leave_quickly(self) {
        let guard = ManuallyDrop::new(self);
        // SAFETY: the lock's guard is read once, and its holder is not dropped.
        drop(unsafe { std::ptr::read(&guard.lock) });
    }

    /// For the destructor of a handle, which may run inside the engine or outside.
    #[inline]
    pub fn drop_handle(slot: Slot) {
        if let Some(locked) = E::locked().held_here() {
            // SAFETY: this thread holds the lock, and what that protects is only ever shared.
            return unsafe { &*locked }.dropped.borrow_mut().push(slot);
        }
        let mut guard = GuardOf::<E>::enter();
        guard.objects.remove_user(slot);
        // A loop that only makes and frees objects must still learn which have been retired.
        if guard.free_unused() {
            guard.poll_without_callbacks();
        }
    }

    #[inline(always)]
    pub(super) fn has_dropped_handles(&self) -> bool {
        !self.lock.dropped.borrow().is_empty()
    }

    pub(super) fn count_dropped_handles(&mut self) {
        self.lock.dropped.take().into_iter().for_each(|slot| self.objects.remove_user(slot));
    }

    /// The engine's cell, for a schedule.
    ///
    /// # Safety
    /// It is used only by a thread that holds the lock, while that does not borrow the engine from its guard.
    #[inline(always)]
    pub(super) unsafe fn cell(&self) -> &'static RefCell<E> {
        // SAFETY: the lock is in a static.
        unsafe { &*std::ptr::from_ref(&self.lock.engine) }
    }

    /// For when a future has been suspended. It panics if that still borrows the engine.
    #[inline(always)]
    pub(super) fn assert_unborrowed(&self) {
        drop(self.lock.engine.borrow_mut());
    }

    /// Whether another thread waits for the lock.
    #[inline]
    pub(super) fn is_wanted(&self) -> bool {
        self.lock.is_wanted()
    }

    /// Runs `meanwhile` without the lock.
    #[inline(always)]
    pub(super) fn unlocked(&mut self, meanwhile: impl FnOnce()) {
        self.lock.unlocked(meanwhile);
    }

    /// Does all that can be done without waiting, for a call that waits, tests or probes. True if anything was.
    #[inline]
    pub fn poll(&mut self) -> bool {
        self.poll_for_program(true)
    }

    /// As [`GuardOf::poll`] for any other call, around which the program may hold a lock that its callbacks take.
    #[inline]
    pub fn poll_without_callbacks(&mut self) -> bool {
        self.poll_for_program(false)
    }

    #[inline(always)]
    pub(super) fn poll_for_program(&mut self, may_call_back: bool) -> bool {
        let has_worked = self.advance(may_call_back);
        if !has_worked {
            progress_thread::note_idle_poll();
        }
        has_worked
    }

    #[inline(never)]
    pub(super) fn advance(&mut self, may_call_back: bool) -> bool {
        let has_worked = self.poll_protocols();
        self.follow_up(has_worked, may_call_back) | has_worked
    }

    /// Polls if a neighbour has asked for that, and every 256th time in any case. Calls that could end without
    /// reading a ring start with this.
    #[inline(always)]
    pub fn poll_if_due(&mut self) {
        self.quick_calls = self.quick_calls.wrapping_add(1);
        if self.alerts.are_new() || self.quick_calls == 0 {
            self.poll_without_callbacks();
        }
    }

    /// Changes something in the engine, and lets that take effect on the operations there.
    pub fn change<T>(&mut self, change: impl FnOnce(&mut E) -> T) -> T {
        let value = change(self);
        self.follow_up(true, false);
        value
    }

    #[inline(always)]
    pub(super) fn has_garbage(&self) -> bool {
        !self.garbage.is_empty()
    }

    /// Drops the program's values that no one wants, outside the lock.
    #[cold]
    #[inline(never)]
    pub(super) fn drop_garbage(&mut self) {
        let garbage = std::mem::take(&mut self.garbage);
        // The caller's own buffers may be in use, so a destructor's panic stops here.
        self.unlocked(|| drop(catch_unwind(AssertUnwindSafe(|| drop(garbage)))));
    }
}

impl<E: Driver> Deref for GuardOf<E> {
    type Target = E;

    #[inline(always)]
    fn deref(&self) -> &E {
        // SAFETY: as for `deref_mut`.
        unsafe { &*self.lock.engine.as_ptr() }
    }
}

impl<E: Driver> DerefMut for GuardOf<E> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut E {
        // SAFETY: the lock is held. A schedule borrows the cell only while its future is polled or dropped. That takes
        // this guard too, and ends with `assert_unborrowed` if the future lives on.
        unsafe { &mut *self.lock.engine.as_ptr() }
    }
}

impl<E: Driver> Drop for GuardOf<E> {
    #[inline(always)]
    fn drop(&mut self) {
        self.stop_suppressing();
        if self.has_garbage() {
            self.drop_garbage();
        }
    }
}
