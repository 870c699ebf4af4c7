//! A mutex that costs the thread that first takes it no atomic operation.
//!
//! That thread, the owner, says with a plain store that it is inside, and checks that it is still
//! the owner. Anyone else takes a real mutex, removes the owner, and has the kernel put a barrier
//! into the owner's thread (`membarrier`), after which the owner's flag can be trusted. The library's
//! own threads hand the bias back when they leave. A second thread of the program ends it for good,
//! and from then on this is an ordinary mutex. So every program has `MPI_THREAD_MULTIPLE`, and only
//! one that uses it pays.

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize, compiler_fence};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use rustix::thread::{MembarrierCommand, membarrier};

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

/// Locks a mutex whose data stays sound if a holder panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Biased<T> {
    owner: AtomicUsize,
    /// The owner, while it is inside.
    inside: AtomicUsize,
    /// The thread that holds the mutex.
    guest: AtomicUsize,
    waiting: AtomicU32,
    mutex: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, and there is at most one.
unsafe impl<T: Send> Sync for Biased<T> {}

pub struct Guard<'a, T> {
    lock: &'a Biased<T>,
    /// `None` for the owner. For others, the mutex and what `owner` is to be afterwards.
    shared: ManuallyDrop<Option<(MutexGuard<'a, ()>, usize)>>,
}

impl<T> Biased<T> {
    pub const fn new(value: T) -> Biased<T> {
        Biased {
            owner: AtomicUsize::new(UNCLAIMED),
            inside: AtomicUsize::new(NO_ONE),
            guest: AtomicUsize::new(NO_ONE),
            waiting: AtomicU32::new(0),
            mutex: Mutex::new(()),
            value: UnsafeCell::new(value),
        }
    }

    /// It panics if this thread holds the lock already.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        let me = this_thread();
        if self.owner.load(Relaxed) == me && self.inside.load(Relaxed) == NO_ONE {
            self.inside.store(me, Relaxed);
            compiler_fence(SeqCst);
            // Acquire pairs with the release by which a guest hands the bias back.
            if self.owner.load(Acquire) == me {
                return Guard { lock: self, shared: ManuallyDrop::new(None) };
            }
            self.inside.store(NO_ONE, Release);
        }
        self.lock_slowly(me)
    }

    #[cold]
    fn lock_slowly(&self, me: usize) -> Guard<'_, T> {
        let mut guard = self.visit();
        let Some((_mutex, owner)) = &mut *guard.shared else { unreachable!("a guest holds the mutex") };
        if *owner == me || (*owner == UNCLAIMED && *CAN_BIAS) {
            *owner = me;
            self.inside.store(me, Relaxed);
            drop(guard);
            return Guard { lock: self, shared: ManuallyDrop::new(None) };
        }
        *owner = SHARED;
        guard
    }

    /// Locks for a thread of the library, which leaves the bias as it found it.
    pub(crate) fn visit(&self) -> Guard<'_, T> {
        assert!(self.held_here().is_none(), "MPI was called from a callback that may not call it");
        self.waiting.fetch_add(1, Relaxed);
        let guard = self.displace_owner(lock(&self.mutex));
        // Acquire pairs with the release in the owner's `drop`.
        while self.inside.load(Acquire) != NO_ONE {
            std::thread::yield_now();
        }
        self.waiting.fetch_sub(1, Relaxed);
        guard
    }

    /// As [`Biased::visit`], unless another thread is inside.
    pub(crate) fn try_visit(&self) -> Option<Guard<'_, T>> {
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

    #[cold]
    #[inline(never)]
    fn leave_slowly(&self, _mutex: MutexGuard<'_, ()>, owner: usize) {
        self.guest.store(NO_ONE, Relaxed);
        self.owner.store(owner, Release);
    }

    /// After this the owner cannot enter, but it may still be inside.
    fn displace_owner<'a>(&'a self, mutex: MutexGuard<'a, ()>) -> Guard<'a, T> {
        self.guest.store(this_thread(), Relaxed);
        let owner = self.owner.load(Relaxed);
        if owner > SHARED {
            self.owner.store(SHARED, SeqCst);
            if owner != this_thread() {
                membarrier(MembarrierCommand::PrivateExpedited)
                    .expect("membarrier works once it is registered");
            }
        }
        Guard { lock: self, shared: ManuallyDrop::new(Some((mutex, owner))) }
    }
}

impl<T> Guard<'_, T> {
    /// Whether another thread waits for the lock.
    #[inline]
    pub(crate) fn is_wanted(&self) -> bool {
        self.lock.waiting.load(Relaxed) != 0
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.shared.take() {
            None => self.lock.inside.store(NO_ONE, Release),
            Some((mutex, owner)) => self.lock.leave_slowly(mutex, owner),
        }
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
        let counter = Biased::new(0);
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
        let lock = Biased::new(());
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
        let lock = Biased::new(());
        let _held = lock.lock();
        lock.lock();
    }
}
