//! The biased lock under `loom`, which tries the orders of its steps, up to two preemptions, and the stale values that
//! the memory model allows.
//!
//! The lock's source is compiled here as it is shipped. Only its `system` module is replaced, by the one below, which
//! states what is assumed of `membarrier`.

#[allow(dead_code)]
#[path = "../src/runtime/lock/biased.rs"]
mod biased;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use biased::{Biased, BiasedGuard};
use loom::sync::atomic::AtomicUsize;
use system::Barrier;

mod system {
    use std::cell::{OnceCell, RefCell};
    use std::ops::Deref;
    use std::sync::atomic::Ordering::{self, AcqRel};

    pub use loom::sync::MutexGuard;
    use loom::sync::atomic;
    pub use loom::thread::yield_now;
    use loom::thread::{ThreadId, current};

    /// What the kernel makes of `membarrier`.
    #[derive(Clone, Copy, PartialEq)]
    pub enum Barrier {
        Works,
        Refused,
        /// It is a fence in the calling thread only.
        LeftOut,
    }

    struct Machine {
        barrier: Barrier,
        threads: RefCell<Vec<ThreadId>>,
        /// For each thread, a word that orders its compiler fences with the others' barriers, and nothing else.
        fence_order: [atomic::AtomicU8; 3],
    }

    std::thread_local! {
        /// All threads of a model see the same one, since loom runs them on one real thread.
        static MACHINE: RefCell<Option<Machine>> = const { RefCell::new(None) };
    }

    fn with_machine<T>(work: impl FnOnce(&Machine) -> T) -> T {
        MACHINE.with_borrow(|machine| work(machine.as_ref().unwrap()))
    }

    pub fn start(barrier: Barrier) {
        MACHINE.set(Some(Machine { barrier, threads: RefCell::default(), fence_order: Default::default() }));
    }

    fn thread_index() -> usize {
        with_machine(|machine| {
            let (mut threads, me) = (machine.threads.borrow_mut(), current().id());
            if !threads.contains(&me) {
                threads.push(me);
            }
            threads.iter().position(|&thread| thread == me).unwrap()
        })
    }

    pub fn this_thread() -> usize {
        2 + thread_index()
    }

    /// Marks the place in this thread's program that another's barrier falls before or after. It is no fence to any
    /// other code, not even to a `SeqCst` fence.
    pub fn compiler_fence(_: Ordering) {
        with_machine(|machine| machine.fence_order[thread_index()].fetch_add(0, AcqRel));
    }

    pub fn can_fence_all_threads() -> bool {
        with_machine(|machine| machine.barrier != Barrier::Refused)
    }

    /// The assumption, from membarrier(2): each other thread runs a full fence at some point during the call. The
    /// compiler may move any access across that point, but none across a compiler fence. So this is all that can be
    /// relied on: if the point comes after a compiler fence, the caller sees what that thread did before it; and if it
    /// comes before, what that thread does after it sees what the caller did before the call.
    pub fn fence_all_threads() {
        with_machine(|machine| match machine.barrier {
            Barrier::Works => {
                for other in (0..machine.fence_order.len()).filter(|&other| other != thread_index()) {
                    machine.fence_order[other].fetch_add(0, AcqRel);
                }
            }
            Barrier::Refused => panic!("the lock asks for a barrier that it was refused"),
            Barrier::LeftOut => atomic::fence(Ordering::SeqCst),
        });
    }

    /// Gives one of loom's types the `const fn new` that the lock needs, by making it at its first use.
    pub struct Deferred<T, V>(OnceCell<T>, V);

    pub type AtomicU32 = Deferred<atomic::AtomicU32, u32>;
    pub type AtomicUsize = Deferred<atomic::AtomicUsize, usize>;
    pub type Mutex<T> = Deferred<loom::sync::Mutex<T>, T>;

    impl<T, V> Deferred<T, V> {
        pub const fn new(value: V) -> Self {
            Deferred(OnceCell::new(), value)
        }
    }

    impl<T: From<V>, V: Copy> Deref for Deferred<T, V> {
        type Target = T;

        fn deref(&self) -> &T {
            self.0.get_or_init(|| self.1.into())
        }
    }
}

/// The count is relaxed, so an update is lost if two threads hold the lock at once, and also if the lock fails to show
/// one holder's writes to the next.
type Counter = Biased<AtomicUsize>;

/// What one thread does. It returns how often it has added to the count.
type Role = fn(&'static Counter) -> usize;

fn add_one(count: &BiasedGuard<'_, AtomicUsize>) -> usize {
    count.store(count.load(Relaxed) + 1, Relaxed);
    1
}

const LOCKS: Role = |counter| add_one(&counter.lock());
const LOCKS_TWICE: Role = |counter| LOCKS(counter) + LOCKS(counter);
const VISITS: Role = |counter| add_one(&counter.visit());
const TRIES_TO_VISIT: Role = |counter| counter.try_visit().map_or(0, |count| add_one(&count));

/// Runs `first` on the main thread, which has taken the lock before if `is_owner`, and `others` on a thread each.
fn can_lose_an_update(barrier: Barrier, is_owner: bool, first: Role, others: &'static [Role]) -> bool {
    let lost = Arc::new(OnceLock::new());
    let witness = lost.clone();
    let mut builder = loom::model::Builder::new();
    // With more, the search takes minutes.
    builder.preemption_bound = Some(if others.len() == 1 { 2 } else { 1 });
    builder.check(move || {
        system::start(barrier);
        let counter: &Counter = Box::leak(Box::new(Biased::new(AtomicUsize::new(0))));
        // This uses every part of the lock, so that all are made before another thread starts.
        drop(if is_owner { counter.lock() } else { counter.visit() });
        let threads: Vec<_> = others.iter().map(|role| loom::thread::spawn(move || role(counter))).collect();
        let added = first(counter) + threads.into_iter().map(|thread| thread.join().unwrap()).sum::<usize>();
        if counter.visit().load(Relaxed) != added {
            witness.get_or_init(|| ());
        }
    });
    lost.get().is_some()
}

#[test]
fn the_owner_and_a_visitor_exclude_each_other() {
    assert!(!can_lose_an_update(Barrier::Works, true, LOCKS_TWICE, &[VISITS]));
    assert!(!can_lose_an_update(Barrier::Works, true, LOCKS_TWICE, &[TRIES_TO_VISIT]));
}

#[test]
fn a_second_thread_of_the_program_ends_the_bias_safely() {
    assert!(!can_lose_an_update(Barrier::Works, true, LOCKS_TWICE, &[LOCKS_TWICE]));
    assert!(!can_lose_an_update(Barrier::Works, true, LOCKS, &[LOCKS, TRIES_TO_VISIT]));
}

#[test]
fn threads_may_race_to_become_the_owner() {
    assert!(!can_lose_an_update(Barrier::Works, false, LOCKS_TWICE, &[LOCKS]));
    assert!(!can_lose_an_update(Barrier::Works, false, LOCKS_TWICE, &[VISITS]));
}

#[test]
fn where_the_kernel_refuses_the_barrier_it_is_a_plain_mutex() {
    assert!(!can_lose_an_update(Barrier::Refused, true, LOCKS_TWICE, &[VISITS]));
}

#[test]
fn without_the_barrier_an_update_is_lost() {
    for other in [&[VISITS], &[TRIES_TO_VISIT], &[LOCKS]] {
        assert!(can_lose_an_update(Barrier::LeftOut, true, LOCKS, other));
    }
}
