//! The lock on real threads, with the kernel's barrier.

use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;

use super::biased::SHARED;
use super::system::this_thread;
use super::{Biased, BiasedGuard};

fn add_one(mut count: BiasedGuard<'_, u64>) {
    *count = black_box(*count) + 1;
}

#[test]
fn excludes_visitors_and_then_a_second_thread() {
    let counter = &*Box::leak(Box::new(Biased::new(0)));
    for is_visitor in [true, false] {
        add_one(counter.lock());
        let rounds = std::thread::scope(|scope| {
            let other = scope.spawn(|| {
                (0..2000).for_each(|_| add_one(if is_visitor { counter.visit() } else { counter.lock() }));
            });
            (0..).take_while(|_| !other.is_finished()).map(|_| add_one(counter.lock())).count()
        });
        assert_eq!(std::mem::take(&mut *counter.lock()), 2001 + rounds as u64);
        assert_eq!(counter.owner.load(Relaxed), if is_visitor { this_thread() } else { SHARED });
    }
}

#[test]
fn a_visitor_does_not_wait_for_the_owner() {
    let lock = &*Box::leak(Box::new(Biased::new(())));
    let visits = || std::thread::scope(|scope| scope.spawn(|| lock.try_visit().is_some()).join().unwrap());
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
