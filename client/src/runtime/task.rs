//! Running a [schedule](super::ScheduleOf): on the stack of a blocking call, or boxed as a *task*.
//!
//! A task is polled whenever one of its steps has ended, by whoever drives the engine. Either way the first poll
//! happens within the call, so what a schedule does before it first waits is done in the order of the calls.
//!
//! Only a thread of the program polls a task that has a callback, in a call that waits, tests or probes, and never from
//! within another callback: the thread may hold any of the program's locks then.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use outrigger_proto::FloatMode;

use super::frame::Frame;
use super::schedule::is_in_callback;
use super::{Driver, GuardOf, Needs, OpState, Outcome, Reason, RuntimeOf, StartOf, Token};
use crate::base::object::{Object, Slot};
use crate::base::op::Callback;
use crate::{Class, Error, Result};

type TaskFuture<'a> = Pin<Box<dyn Future<Output = Outcome> + 'a>>;

pub(crate) struct TaskState {
    /// What `outrigger status` calls it.
    pub name: &'static str,
    /// `None` while it is being polled.
    future: Option<TaskFuture<'static>>,
    callback: Callback,
    /// That of the thread which started it.
    float_mode: FloatMode,
}

// SAFETY: a task is made from values that are `Send`, and is only touched under the engine's lock.
unsafe impl Send for TaskState {}

#[inline(always)]
fn poll_once<F: Future + ?Sized>(future: Pin<&mut F>) -> Option<F::Output> {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

impl<W> RuntimeOf<W> {
    /// The task that is being polled, or 0.
    pub fn current_task(&self) -> Token {
        self.current
    }

    /// Makes the operations that start from now on steps of `task`, so that the end of each wakes it. Returns the
    /// former one, which the caller puts back.
    pub fn set_current_task(&mut self, task: Token) -> Token {
        std::mem::replace(&mut self.current, task)
    }

    /// Has a task polled, if it has not ended.
    pub fn wake_task(&mut self, task: Token) {
        self.ready.push_back(task);
    }

    /// Whether a task waits for a call that may run its callback.
    #[inline(always)]
    pub fn has_callbacks_due(&self) -> bool {
        !self.ready_for_program.is_empty()
    }
}

/// Keeps a blocking call from returning or unwinding while a step that it has dropped is quiescing.
struct Running<'a, E: Driver> {
    guard: &'a mut GuardOf<E>,
    frame: &'a Frame<E>,
}

impl<E: Driver> Drop for Running<'_, E> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.frame.has_arena() {
            await_dropped_steps(self.guard, self.frame);
        }
    }
}

#[inline(never)]
fn await_dropped_steps<E: Driver>(guard: &mut GuardOf<E>, frame: &Frame<E>) {
    let steps = std::mem::take(&mut frame.arena().quiescing);
    steps.into_iter().for_each(|step| guard.await_quiescence(step));
}

/// One poll of a task. If the future unwinds, the task fails.
struct Polling<'a, E: Driver> {
    guard: &'a mut GuardOf<E>,
    token: Token,
    outer: Token,
    future: Option<TaskFuture<'static>>,
}

impl<E: Driver> Drop for Polling<'_, E> {
    fn drop(&mut self) {
        if self.future.take().is_some() {
            let error = Error::new(Class::Other, "the operation panicked, or threw an exception");
            self.guard.complete(self.token, error.into());
        }
        self.guard.current = self.outer;
    }
}

impl<E: Driver> GuardOf<E> {
    /// Runs a schedule to its end.
    #[inline(always)]
    pub fn run<'a, T>(
        &mut self,
        name: &'static str,
        object: Option<&Object>,
        start: impl for<'s> AsyncFnOnce(StartOf<'s, 'a, E>) -> T,
    ) -> T {
        let output = {
            // SAFETY: the frame is used only within this block, by the future and by destructors.
            let frame = Frame::new(unsafe { self.cell() }, true, None);
            let running = Running { guard: self, frame: &frame };
            let mut future = pin!(start(StartOf::new(&frame, object)));
            running.guard.wait_with_guard(
                move || Reason::Steps(name, object.map_or(Slot::NONE, |object| object.slot)),
                #[inline(always)]
                |guard| loop {
                    if let Some(output) = poll_once(future.as_mut()) {
                        return Some(output);
                    }
                    guard.assert_unborrowed();
                    if !(frame.has_arena() && guard.run_offloaded(&frame)) {
                        return None;
                    }
                },
            )
        };
        self.run_deferred();
        output
    }

    /// Starts a schedule as a task. `callback` tells which of the program's code it may run.
    ///
    /// # Safety
    /// The task must have ended before `'a` does.
    pub unsafe fn spawn<'a, T: Send + 'static>(
        &mut self,
        (name, callback, persistent_tag): (&'static str, Callback, Option<i32>),
        object: Option<&Object>,
        start: impl for<'s> AsyncFnOnce(StartOf<'s, 'a, E>) -> Result<T> + Send + 'a,
    ) -> Token {
        let slot = object.map_or(Slot::NONE, |object| object.slot);
        // SAFETY: only `poll_task` polls or drops the future. That is before the task ends, and until then the task is
        // a user of the object in its slot.
        let (cell, object) =
            unsafe { (self.cell(), self.objects.get(slot).map(|object| &*Arc::as_ptr(object))) };
        let future: TaskFuture<'a> = Box::pin(async move {
            let frame = Frame::new(cell, false, persistent_tag);
            Outcome::from_result(start(StartOf::new(&frame, object)).await)
        });
        // SAFETY: only the lifetime changes, and the caller vouches for that.
        let future = Some(unsafe { std::mem::transmute::<TaskFuture<'a>, TaskFuture<'static>>(future) });
        let task = TaskState { name, future, callback, float_mode: FloatMode::current() };
        let token = self.begin(slot, Needs::Nothing, || OpState::Task(task));
        self.poll_task(token, true);
        self.run_deferred();
        token
    }

    fn poll_task(&mut self, token: Token, may_call_back: bool) {
        let Some(OpState::Task(task)) = self.ops.state(token) else { return };
        let (callback, float_mode) = (task.callback, task.float_mode);
        if callback != Callback::None && !may_call_back {
            self.ready_for_program.push(token);
            return self.wake_sleepers();
        }
        // A task that is in its callback looks at its steps when that has returned.
        let Some(future) = task.future.take() else { return };
        let outer = self.set_current_task(token);

        let mut polling = Polling { guard: self, token, outer, future: Some(future) };
        let mut poll = || float_mode.run(|| poll_once(polling.future.as_mut()?.as_mut()));
        // The caller may be another operation, which has no use for a panic. An exception can't be caught.
        let polled =
            if callback == Callback::Foreign { Ok(poll()) } else { catch_unwind(AssertUnwindSafe(poll)) };
        match polled {
            Ok(Some(outcome)) => {
                polling.future = None;
                polling.guard.complete(token, outcome);
            }
            Ok(None) => {
                polling.guard.assert_unborrowed();
                if let Some(OpState::Task(task)) = polling.guard.ops.state(token) {
                    task.future = polling.future.take();
                }
            }
            Err(_) => {}
        }
    }

    /// For the end of a call that has not polled: polls the tasks that it has woken, and frees what it has given up.
    #[inline(always)]
    pub fn run_deferred(&mut self) {
        self.follow_up(false, false);
    }

    /// Does the work that has been deferred, and that a change may have caused. True if there was any.
    #[inline(always)]
    pub(super) fn follow_up(&mut self, has_changed: bool, may_call_back: bool) -> bool {
        if has_changed {
            self.wake_sleepers();
            let RuntimeOf { ready, watchers, .. } = &mut ***self;
            if !watchers.is_empty() {
                watchers.sort_unstable();
                watchers.dedup();
                ready.extend(watchers.drain(..));
            }
        }
        let has_work = !self.ready.is_empty()
            || self.is_sweep_due()
            || self.objects.has_unused()
            || may_call_back && self.has_callbacks_due() && !is_in_callback()
            || self.has_dropped_handles();
        if has_work {
            self.drain_deferred(may_call_back);
        }
        has_work
    }

    #[inline(never)]
    fn drain_deferred(&mut self, may_call_back: bool) {
        let may_call_back = may_call_back && !is_in_callback();
        if may_call_back {
            let RuntimeOf { ready, ready_for_program, .. } = &mut ***self;
            ready.extend(ready_for_program.drain(..));
        }
        let mut has_polled = false;
        loop {
            // Tasks go first: what had come before a fault may let them end well.
            if let Some(task) = self.ready.pop_front() {
                self.poll_task(task, may_call_back);
                has_polled = true;
            } else if !self.sweep() {
                break;
            }
        }
        self.count_dropped_handles();
        self.free_unused();
        // A task that has ended may be what another watches for.
        if has_polled && !self.watchers.is_empty() {
            std::mem::take(&mut self.watchers)
                .into_iter()
                .for_each(|task| self.poll_task(task, may_call_back));
        }
    }
}
