//! The lock and its guard. The folder's `mod.rs` explains the owner, the bias and visits.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{PoisonError, TryLockError};

use super::system::{
    AtomicU32, AtomicUsize, Mutex, MutexGuard, can_fence_all_threads, compiler_fence, fence_all_threads,
    this_thread, yield_now,
};

/// In place of an owner: no thread of the program has taken the lock yet.
const UNCLAIMED: usize = 0;
/// In place of an owner: the bias is suspended or has ended, so every thread takes the mutex.
pub(super) const SHARED: usize = 1;
const NO_ONE: usize = 0;

/// A value behind a lock that is nearly free for as long as only one thread of the program uses it.
pub struct Biased<T> {
    /// The thread that the lock is biased to, or `UNCLAIMED` or `SHARED`.
    pub(super) owner: AtomicUsize,
    /// The owner's flag: the owner itself while it holds the lock without the mutex, and else `NO_ONE`.
    inside: AtomicUsize,
    /// The thread that holds the mutex.
    mutex_holder: AtomicUsize,
    /// How many threads wait for the lock.
    waiting: AtomicU32,
    /// The mutex's guard, and what `owner` is to be once that is dropped. They lie here so that a
    /// [`BiasedGuard`] is just an address, which for a static lock costs nothing to carry.
    mutex_guard: UnsafeCell<Option<(MutexGuard<'static, ()>, usize)>>,
    mutex: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, of which there is at most one. `mutex_guard` is touched
// only by the thread that holds the mutex.
unsafe impl<T: Send> Sync for Biased<T> {}
// SAFETY: only a lock that is borrowed for ever, and so never moves, has a `mutex_guard`.
unsafe impl<T: Send> Send for Biased<T> {}

/// Access to the value of a [`Biased`] lock, which is unlocked when this is dropped.
pub struct BiasedGuard<'a, T> {
    lock: &'a Biased<T>,
    on_this_thread: PhantomData<*const ()>,
}

impl<T> Biased<T> {
    /// A lock that has no owner yet.
    pub const fn new(value: T) -> Biased<T> {
        Biased {
            owner: AtomicUsize::new(UNCLAIMED),
            inside: AtomicUsize::new(NO_ONE),
            mutex_holder: AtomicUsize::new(NO_ONE),
            waiting: AtomicU32::new(0),
            mutex_guard: UnsafeCell::new(None),
            mutex: Mutex::new(()),
            value: UnsafeCell::new(value),
        }
    }

    /// Locks for a thread of the program. The first to do so becomes the owner, and a second ends the bias.
    ///
    /// # Panics
    /// If this thread holds the lock already.
    #[inline(always)]
    pub fn lock(&'static self) -> BiasedGuard<'static, T> {
        self.enter();
        self.guard()
    }

    #[inline(always)]
    fn guard(&self) -> BiasedGuard<'_, T> {
        BiasedGuard { lock: self, on_this_thread: PhantomData }
    }

    #[inline(always)]
    fn enter(&'static self) {
        let me = this_thread();
        if self.owner.load(Relaxed) == me && self.inside.load(Relaxed) == NO_ONE {
            self.inside.store(me, Relaxed);
            // Pairs with `fence_all_threads` in `suspend_bias`.
            compiler_fence(SeqCst);
            // Acquire pairs with the release in `leave_slowly`, by which a visitor restores the bias.
            if self.owner.load(Acquire) == me {
                return;
            }
            self.inside.store(NO_ONE, Release);
        }
        self.enter_slowly(me);
    }

    /// Takes the mutex. A thread that is or can become the owner then trades that for the flag.
    #[cold]
    #[inline(never)]
    fn enter_slowly(&'static self, me: usize) {
        std::mem::forget(self.visit());
        // SAFETY: this thread holds the mutex.
        let Some((_mutex, owner)) = (unsafe { &mut *self.mutex_guard.get() }) else {
            unreachable!("a visitor holds the mutex")
        };
        if *owner == me || (*owner == UNCLAIMED && can_fence_all_threads()) {
            *owner = me;
            self.inside.store(me, Relaxed);
            self.leave_slowly();
        } else {
            *owner = SHARED;
        }
    }

    #[inline(always)]
    fn leave(&self) {
        if self.inside.load(Relaxed) == this_thread() {
            self.inside.store(NO_ONE, Release)
        } else {
            self.leave_slowly()
        }
    }

    #[cold]
    #[inline(never)]
    fn leave_slowly(&self) {
        // SAFETY: this thread holds the mutex.
        let Some((_mutex, owner)) = (unsafe { &mut *self.mutex_guard.get() }).take() else { return };
        self.mutex_holder.store(NO_ONE, Relaxed);
        self.owner.store(owner, Release);
    }

    /// Locks for a thread of the library, which leaves the bias as it found it.
    pub(crate) fn visit(&'static self) -> BiasedGuard<'static, T> {
        assert!(self.held_here().is_none(), "MPI was called from a callback that may not call it");
        self.waiting.fetch_add(1, Relaxed);
        let guard = self.suspend_bias(self.mutex.lock().unwrap_or_else(PoisonError::into_inner));
        // Acquire pairs with the release in the owner's `leave`.
        while self.inside.load(Acquire) != NO_ONE {
            yield_now();
        }
        self.waiting.fetch_sub(1, Relaxed);
        guard
    }

    /// As [`Biased::visit`], unless another thread holds the lock.
    pub(crate) fn try_visit(&'static self) -> Option<BiasedGuard<'static, T>> {
        if self.inside.load(Relaxed) != NO_ONE {
            return None;
        }
        let guard = self.suspend_bias(match self.mutex.try_lock() {
            Ok(mutex) => mutex,
            Err(TryLockError::Poisoned(poison)) => poison.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        });
        (self.inside.load(Acquire) == NO_ONE).then_some(guard)
    }

    /// Whether some thread holds the lock. It is only a hint.
    pub(crate) fn is_held(&self) -> bool {
        self.inside.load(Relaxed) != NO_ONE || self.mutex_holder.load(Relaxed) != NO_ONE
    }

    /// The value, if this thread holds the lock.
    #[inline]
    pub(crate) fn held_here(&self) -> Option<*const T> {
        let me = this_thread();
        (self.inside.load(Relaxed) == me || self.mutex_holder.load(Relaxed) == me)
            .then(|| self.value.get().cast_const())
    }

    /// After this the owner cannot take the lock by its flag, but it may still hold it.
    fn suspend_bias(&self, mutex: MutexGuard<'static, ()>) -> BiasedGuard<'_, T> {
        self.mutex_holder.store(this_thread(), Relaxed);
        let owner = self.owner.load(Relaxed);
        // SAFETY: this thread holds the mutex.
        unsafe { *self.mutex_guard.get() = Some((mutex, owner)) };
        if owner > SHARED {
            self.owner.store(SHARED, SeqCst);
            if owner != this_thread() {
                fence_all_threads();
            }
        }
        self.guard()
    }
}

impl<T> BiasedGuard<'static, T> {
    /// Whether another thread waits for the lock.
    #[inline]
    pub(crate) fn is_wanted(&self) -> bool {
        self.lock.waiting.load(Relaxed) != 0
    }

    /// For a thread of the program: runs `meanwhile` without the lock, and takes that back even after a panic.
    #[inline(always)]
    pub(crate) fn unlocked(&mut self, meanwhile: impl FnOnce()) {
        // SAFETY: this is the guard, and it is borrowed meanwhile.
        unsafe { self.lock.step_out(meanwhile) };
    }
}

impl<T> Biased<T> {
    /// Runs `meanwhile` without the lock.
    ///
    /// # Safety
    /// This thread has the guard, and does not use it meanwhile.
    #[inline(never)]
    pub(crate) unsafe fn step_out(&'static self, meanwhile: impl FnOnce()) {
        // Unlike `catch_unwind`, it lets a C++ exception through.
        struct Relock<T: 'static>(&'static Biased<T>);

        impl<T> Drop for Relock<T> {
            fn drop(&mut self) {
                self.0.enter();
            }
        }

        self.leave();
        let _relock = Relock(self);
        meanwhile();
    }
}

impl<T> Drop for BiasedGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.leave();
    }
}

impl<T> Deref for BiasedGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: a guard that was handed out is the only one.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for BiasedGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.lock.value.get() }
    }
}
