//! The list of the threads that wait or poll, for `outrigger status`.
//!
//! A wait is listed only once it goes to sleep. Polls are listed, and stacks taken, only during an [inquiry](super::inquiry).

use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use outrigger_proto::Proc;

use super::wait::is_inquiring;
use super::{RuntimeOf, Token};
use crate::base::object::Slot;
use crate::base::pattern::Pattern;
use crate::base::threads::this_thread;
use crate::base::unwind::own_stack;

/// So many of a thread's polls are looked at in one inquiry.
const POLLS: usize = 16;

/// What a thread waits for.
#[derive(PartialEq)]
pub(crate) enum Reason {
    /// Operations that tell what they are.
    Operations(Vec<Token>),
    /// The same, where one is enough.
    AnyOperation(Vec<Token>),
    /// A blocking call of this name, which takes its steps on this object.
    Steps(&'static str, Slot),
    /// A message on this object, which no operation stands for.
    Probe(Slot, Pattern),
    /// The lock of this process's part of a window.
    Lock(Slot, Proc),
    /// Until sends have left, in a call of this name.
    Sends(&'static str),
}

/// A thread in one wait, or at one place in the program where it polls.
pub(crate) struct Waiter {
    thread: usize,
    pub since: SystemTime,
    pub reason: Reason,
    /// The kernel's id of the thread, and its stack. It notes those when it is asked.
    place: Option<(i32, Vec<usize>)>,
    calls: usize,
}

impl Waiter {
    fn new(reason: Reason) -> Waiter {
        Waiter { thread: this_thread(), since: SystemTime::now(), reason, place: None, calls: 1 }
    }

    fn locate(&mut self) {
        self.place.get_or_insert_with(|| (rustix::thread::gettid().as_raw_pid(), own_stack()));
    }

    pub fn thread_id(&self) -> Option<i32> {
        self.place.as_ref().map(|&(id, _)| id)
    }

    pub fn stack(&self) -> &[usize] {
        self.place.as_ref().map_or(&[], |(_, stack)| stack)
    }
}

#[derive(Default)]
pub(super) struct Waits {
    /// Those that have gone to sleep at least once.
    sleeping: Vec<Waiter>,
    pub polls: Vec<Waiter>,
    /// When a wait last went to sleep after work, and how many operations had ended by then.
    quiet: Option<(SystemTime, u64)>,
    changes: u64,
}

impl Waits {
    /// Has this thread note its stack, if it is listed as asleep.
    pub fn locate(&mut self) {
        self.sleeping.iter_mut().filter(|waiter| waiter.thread == this_thread()).for_each(Waiter::locate);
    }

    #[cold]
    #[inline(never)]
    pub fn add_poll(&mut self, reason: Reason) {
        let own = self.polls.iter().filter(|poll| poll.thread == this_thread());
        if own.map(|poll| poll.calls).sum::<usize>() < POLLS {
            let mut new = Waiter::new(reason);
            new.locate();
            match self.polls.iter_mut().find(|poll| poll.place == new.place && poll.reason == new.reason) {
                Some(poll) => poll.calls += 1,
                None => self.polls.push(new),
            }
        }
    }
}

impl<W> RuntimeOf<W> {
    pub fn waits(&self) -> &[Waiter] {
        &self.waits.sleeping
    }

    /// Those of the present inquiry, by threads that have made more than one and have not gone to sleep since.
    pub fn polls(&self) -> impl Iterator<Item = &Waiter> {
        let Waits { sleeping, polls, .. } = &self.waits;
        polls.iter().filter(move |poll| {
            let own = polls.iter().filter(|other| other.thread == poll.thread);
            own.map(|other| other.calls).sum::<usize>() > 1
                && sleeping.iter().all(|waiter| waiter.thread != poll.thread)
        })
    }

    /// Since when the waits that sleep have had nothing to do.
    pub fn quiet_since(&self) -> Option<SystemTime> {
        self.waits.quiet.filter(|&(_, ended)| ended == self.ops.ended()).map(|(since, _)| since)
    }

    /// Replaces this thread's entry, which a panic or an outer wait may have left.
    #[cold]
    pub(super) fn begin_wait(&mut self, reason: Reason) {
        self.waits.sleeping.retain(|waiter| waiter.thread != this_thread());
        self.waits.sleeping.push(Waiter::new(reason));
        // The inquiry may end before this thread looks again.
        if is_inquiring() {
            self.waits.locate();
        }
        self.publish_sleeps();
    }

    #[cold]
    pub(super) fn end_wait(&mut self) {
        self.waits.sleeping.retain(|waiter| waiter.thread != this_thread());
        self.publish_sleeps();
    }

    /// For a wait that is about to sleep for the first time, or for the first time since it has found work.
    #[cold]
    pub(super) fn note_work_before_sleep(&mut self) {
        self.waits.quiet = Some((SystemTime::now(), self.ops.ended()));
        self.publish_sleeps();
    }

    /// Lets the daemon see that the rank is blocked, without asking it.
    fn publish_sleeps(&mut self) {
        self.waits.changes += 1;
        let value = if self.waits.sleeping.is_empty() { 0 } else { self.waits.changes };
        self.process.block.sleeps().store(value, Relaxed);
    }
}
