//! A mutex that costs the thread that first takes it no atomic operation.
//!
//! That thread, the owner, says with a plain store that it is inside, and checks that it is still
//! the owner. Anyone else takes a real mutex, removes the owner, and has the kernel put a barrier
//! into the owner's thread (`membarrier`), after which the owner's flag can be trusted. The library's
//! own threads hand the bias back when they leave. A second thread of the program ends it for good,
//! and from then on this is an ordinary mutex. So every program has `MPI_THREAD_MULTIPLE`, and only
//! one that uses it pays.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize, compiler_fence};
use std::sync::{LazyLock, Mutex, MutexGuard};

use rustix::thread::{MembarrierCommand, membarrier};

use crate::base::threads::lock;

const UNCLAIMED: usize = 0;
const SHARED: usize = 1;
const NO_ONE: usize = 0;

/// Where a sandbox refuses the call, no lock is biased.
static CAN_BIAS: LazyLock<bool> =
    LazyLock::new(|| membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok());

/// An address that is this thread's own. A call to the C library would spill the caller's registers.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn this_thread() -> usize {
    let thread;
    // SAFETY: the x86-64 ABI has the first word of a thread's control block point to itself.
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) thread, options(nostack, pure, nomem, preserves_flags))
    };
    thread
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn this_thread() -> usize {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() as usize }
}

pub struct Biased<T> {
    owner: AtomicUsize,
    /// The owner, while it is inside.
    inside: AtomicUsize,
    /// The thread that holds the mutex.
    guest: AtomicUsize,
    waiting: AtomicU32,
    /// The guest's hold on the mutex, and what `owner` is to be when it leaves. It lies here so that a
    /// guard is just an address, which for a static lock costs nothing to carry.
    stay: UnsafeCell<Option<(MutexGuard<'static, ()>, usize)>>,
    mutex: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, of which there is at most one. `stay` is touched
// only by the thread that holds the mutex.
unsafe impl<T: Send> Sync for Biased<T> {}
// SAFETY: only a lock that is borrowed for ever, and so never moves, has a `stay`.
unsafe impl<T: Send> Send for Biased<T> {}

pub struct Guard<'a, T> {
    lock: &'a Biased<T>,
    on_this_thread: PhantomData<*const ()>,
}

impl<T> Biased<T> {
    pub const fn new(value: T) -> Biased<T> {
        Biased {
            owner: AtomicUsize::new(UNCLAIMED),
            inside: AtomicUsize::new(NO_ONE),
            guest: AtomicUsize::new(NO_ONE),
            waiting: AtomicU32::new(0),
            stay: UnsafeCell::new(None),
            mutex: Mutex::new(()),
            value: UnsafeCell::new(value),
        }
    }

    /// It panics if this thread holds the lock already.
    #[inline(always)]
    pub fn lock(&'static self) -> Guard<'static, T> {
        self.enter();
        self.guard()
    }

    #[inline(always)]
    fn guard(&self) -> Guard<'_, T> {
        Guard { lock: self, on_this_thread: PhantomData }
    }

    #[inline(always)]
    fn enter(&'static self) {
        let me = this_thread();
        if self.owner.load(Relaxed) == me && self.inside.load(Relaxed) == NO_ONE {
            self.inside.store(me, Relaxed);
            compiler_fence(SeqCst);
            // Acquire pairs with the release by which a guest hands the bias back.
            if self.owner.load(Acquire) == me {
                return;
            }
            self.inside.store(NO_ONE, Release);
        }
        self.enter_slowly(me);
    }

    #[cold]
    #[inline(never)]
    fn enter_slowly(&'static self, me: usize) {
        std::mem::forget(self.visit());
        // SAFETY: this thread holds the mutex.
        let Some((_mutex, owner)) = (unsafe { &mut *self.stay.get() }) else {
            unreachable!("a guest has a stay")
        };
        if *owner == me || (*owner == UNCLAIMED && *CAN_BIAS) {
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
        let Some((_mutex, owner)) = (unsafe { &mut *self.stay.get() }).take() else { return };
        self.guest.store(NO_ONE, Relaxed);
        self.owner.store(owner, Release);
    }

    /// Locks for a thread of the library, which leaves the bias as it found it.
    pub(crate) fn visit(&'static self) -> Guard<'static, T> {
        assert!(self.held_here().is_none(), "MPI was called from a callback that may not call it");
        self.waiting.fetch_add(1, Relaxed);
        let guard = self.displace_owner(lock(&self.mutex));
        // Acquire pairs with the release in the owner's `leave`.
        while self.inside.load(Acquire) != NO_ONE {
            std::thread::yield_now();
        }
        self.waiting.fetch_sub(1, Relaxed);
        guard
    }

    /// As [`Biased::visit`], unless another thread is inside.
    pub(crate) fn try_visit(&'static self) -> Option<Guard<'static, T>> {
        if self.inside.load(Relaxed) != NO_ONE {
            return None;
        }
        let guard = self.displace_owner(match self.mutex.try_lock() {
            Ok(mutex) => mutex,
            Err(std::sync::TryLockError::Poisoned(poison)) => poison.into_inner(),
            Err(std::sync::TryLockError::WouldBlock) => return None,
        });
        (self.inside.load(Acquire) == NO_ONE).then_some(guard)
    }

    /// The value, if this thread holds the lock.
    #[inline]
    pub(crate) fn held_here(&self) -> Option<*const T> {
        let me = this_thread();
        (self.inside.load(Relaxed) == me || self.guest.load(Relaxed) == me)
            .then(|| self.value.get().cast_const())
    }

    /// After this the owner cannot enter, but it may still be inside.
    fn displace_owner(&self, mutex: MutexGuard<'static, ()>) -> Guard<'_, T> {
        self.guest.store(this_thread(), Relaxed);
        let owner = self.owner.load(Relaxed);
        // SAFETY: this thread holds the mutex.
        unsafe { *self.stay.get() = Some((mutex, owner)) };
        if owner > SHARED {
            self.owner.store(SHARED, SeqCst);
            if owner != this_thread() {
                membarrier(MembarrierCommand::PrivateExpedited)
                    .expect("membarrier works once it is registered");
            }
        }
        self.guard()
    }
}

impl<T> Guard<'static, T> {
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
    /// # Safety
    /// This thread has the guard, and does not use it meanwhile.
    #[inline(never)]
    pub(crate) unsafe fn step_out(&'static self, meanwhile: impl FnOnce()) {
        // Unlike `catch_unwind`, it lets a C++ exception through.
        struct Return<T: 'static>(&'static Biased<T>);

        impl<T> Drop for Return<T> {
            fn drop(&mut self) {
                self.0.enter();
            }
        }

        self.leave();
        let _return = Return(self);
        meanwhile();
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.leave();
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: a guard that was handed out is the only one.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    fn add_one(mut count: Guard<'_, u64>) {
        *count = black_box(*count) + 1;
    }

    #[test]
    fn excludes_guests_and_then_a_second_thread() {
        let counter = &*Box::leak(Box::new(Biased::new(0)));
        for is_guest in [true, false] {
            add_one(counter.lock());
            let rounds = std::thread::scope(|scope| {
                let other = scope.spawn(|| {
                    (0..2000).for_each(|_| add_one(if is_guest { counter.visit() } else { counter.lock() }));
                });
                (0..).take_while(|_| !other.is_finished()).map(|_| add_one(counter.lock())).count()
            });
            assert_eq!(std::mem::take(&mut *counter.lock()), 2001 + rounds as u64);
            assert_eq!(counter.owner.load(Relaxed), if is_guest { this_thread() } else { SHARED });
        }
    }

    #[test]
    fn a_guest_does_not_wait_for_the_owner() {
        let lock = &*Box::leak(Box::new(Biased::new(())));
        let visits =
            || std::thread::scope(|scope| scope.spawn(|| lock.try_visit().is_some()).join().unwrap());
        let held = lock.lock();
        assert!(!visits());
        drop(held);
        assert!(visits());
    }

    #[test]
    #[should_panic = "may not call it"]
    fn the_owner_cannot_enter_twice() {
        let lock = &*Box::leak(Box::new(Biased::new(())));
        let _held = lock.lock();
        lock.lock();
    }
}
