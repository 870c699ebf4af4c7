//! Operations of many steps: collectives, constructors and the like, each written once as a future.
//!
//! A blocking call keeps its future on the stack. A nonblocking call boxes it as a task, which is
//! polled whenever one of its steps has ended, by whoever drives the engine. Either way the first poll
//! happens within the call, so what a future does before it first waits is done in the order of calls.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use outrigger_proto::control::Posts;
use outrigger_proto::{FloatMode, Proc};

use super::callback::{self, Callback};
use super::receive::Sink;
use super::{Brief, Cx, Engine, Inside, Needs, Outcome, Pattern, Reason, Sequence, Slot, State, Token};
use crate::base::buffer::Buffer;
use crate::base::object::{Object, flag};
use crate::{Class, Error, Result, Status};

pub(crate) struct Job {
    pub(super) name: &'static str,
    /// `None` while it is being polled.
    future: Option<Pin<Box<dyn Future<Output = Outcome>>>>,
    callback: Callback,
    /// That of the thread which started it.
    float_mode: FloatMode,
}

// SAFETY: a task is made from values that are `Send`, and is only touched under the engine's lock.
unsafe impl Send for Job {}

/// What the future of an operation works with.
#[derive(Clone, Copy)]
pub(crate) struct Round {
    pub cx: Cx,
    /// Alive for as long as the future is.
    object: Option<&'static Object>,
    /// While the object is being built, its parent, whose revoke ends every step.
    parent: Option<&'static Object>,
    /// Whether a thread of the program is waiting for just this.
    pub is_blocking: bool,
    /// The tag that a persistent collective drew when it was made.
    pub kept_tag: Option<i32>,
}

impl Round {
    /// The round must not outlive the object.
    #[inline(always)]
    pub(super) fn new(cx: Cx, object: Option<&Object>, is_blocking: bool, kept_tag: Option<i32>) -> Round {
        // SAFETY: a blocking caller borrows the object, and a task's operation keeps its context alive.
        let object = object.map(|object| unsafe { &*std::ptr::from_ref(object) });
        Round { cx, object, parent: None, is_blocking, kept_tag }
    }

    /// Runs the rest of a constructor on the `child` that it has made, and revokes that if it fails.
    pub async fn build<T>(&self, child: &Object, rest: impl AsyncFnOnce(&Round) -> Result<T>) -> Result<T> {
        let round = Round { parent: self.object, ..Round::new(self.cx, Some(child), self.is_blocking, None) };
        let mut built = rest(&round).await;
        if let Err(error) = &mut built {
            let mut engine = self.engine();
            // Another member revokes the child when it sees a death; the death is the cause to report.
            let dead = engine.dead_among(child.shape.everyone()).next();
            if let Some(dead) = dead.filter(|_| !self.object.is_some_and(|parent| parent.has(flag::REVOKED)))
            {
                *error = engine.blame(child, dead, Class::ProcFailed);
            }
            engine.revoke_unbuilt(child);
        }
        built
    }

    /// The object that the operation is on.
    #[inline(always)]
    pub fn object(&self) -> &Object {
        self.object.expect("the operation is on an object")
    }

    #[inline(always)]
    pub fn engine(&self) -> std::cell::RefMut<'static, Engine> {
        self.cx.engine()
    }

    /// Starts a step.
    #[inline(always)]
    pub fn step(&self, start: impl FnOnce(&mut Engine) -> Result<Token>) -> Result<Step> {
        let mut engine = self.engine();
        if let Some(parent) = self.parent {
            engine.check(parent, Needs::Object)?;
        }
        let token = start(&mut engine)?;
        if let Some(parent) = self.parent
            && let Some(op) = engine.ops.get(token)
        {
            op.parent = parent.slot;
        }
        Ok(Step { cx: self.cx, token })
    }

    /// Posts in an exchange on the object. Call it before the future first waits, or on a child that
    /// it is building: the members must post in one order.
    #[inline(always)]
    pub fn exchange(
        &self,
        sequence: Sequence,
        value: &[u8],
        needs: Needs,
    ) -> impl Future<Output = Result<Posts>> + use<> {
        let mut step = self.step(|engine| engine.exchange(self.object(), sequence, value, needs, false));
        poll_fn(
            #[inline(always)]
            move |_| step.as_mut().map_err(|error| error.clone())?.poll_posts(),
        )
    }

    /// For a receive that would be awaited at once: see [`Cx::receive_directly`].
    #[inline(always)]
    pub fn receive_directly(&self, from: Proc, pattern: Pattern, buffer: &Buffer) -> Option<Brief> {
        if self.is_blocking { self.cx.receive_directly(self.object(), from, pattern, buffer) } else { None }
    }

    /// A step that has ended well.
    #[inline(always)]
    pub fn done(&self) -> Step {
        Step { cx: self.cx, token: 0 }
    }

    /// Waits until `holds` gives a value. It is asked again when one of the task's steps has ended, when its
    /// object has met a fault, and after [`Engine::wake`]. So any number of tasks can wait like this.
    pub async fn until_woken<T>(&self, mut holds: impl FnMut(&mut Engine) -> Option<T>) -> T {
        poll_fn(|_| holds(&mut self.engine()).map_or(Poll::Pending, Poll::Ready)).await
    }

    /// Waits until `holds` gives a value. It is asked again after anything has happened.
    pub async fn until<T>(&self, mut holds: impl FnMut(&mut Engine) -> Option<T>) -> T {
        poll_fn(|_| {
            let mut engine = self.engine();
            let (value, task) = (holds(&mut engine), engine.current);
            if value.is_none() && task != 0 {
                engine.watchers.push(task);
            }
            value.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// An operation that a future has started. Dropping it aborts the operation.
#[must_use]
pub(crate) struct Step {
    cx: Cx,
    token: Token,
}

impl Step {
    #[inline(always)]
    pub(super) fn new(cx: Cx, token: Token) -> Step {
        Step { cx, token }
    }

    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.token == 0
    }

    /// Waits for a step whose result is no status.
    pub async fn value<T: 'static>(mut self) -> Result<T> {
        poll_fn(|_| self.poll_outcome()).await.into_result()
    }

    /// Waits for a step that is an exchange.
    #[inline(always)]
    pub fn posts(mut self) -> impl Future<Output = Result<Posts>> {
        poll_fn(move |_| self.poll_posts())
    }

    #[inline(always)]
    fn poll_posts(&mut self) -> Poll<Result<Posts>> {
        let Some(posts) = self.cx.engine().take_posts(self.token) else { return Poll::Pending };
        self.token = 0;
        Poll::Ready(posts)
    }

    /// If the message of this new receive comes in parts, `sink` gets each with its position, and the
    /// buffer gets none. Positions are multiples of `PART_GRAIN`.
    ///
    /// # Safety
    /// The sink must outlive the step, and must not call the engine.
    pub unsafe fn divert(&self, sink: &dyn Fn(usize, &[u8])) {
        // SAFETY: only the lifetime changes, and the caller vouches for that.
        let sink =
            unsafe { std::mem::transmute::<&dyn Fn(usize, &[u8]), &'static dyn Fn(usize, &[u8])>(sink) };
        self.cx.engine().divert(self.token, Sink(sink));
    }

    /// Waits for a receive from any source, which here fails where a request would stall.
    pub async fn unless_stalled(self, round: &Round) -> Result<Status> {
        round.until_woken(|engine| (!engine.fail_if_stalled(self.token)).then_some(())).await;
        self.await
    }

    #[inline(always)]
    fn poll_outcome(&mut self) -> Poll<Outcome> {
        if self.token == 0 {
            return Poll::Ready(Outcome::EMPTY);
        }
        let Some(outcome) = self.cx.engine().take(self.token) else { return Poll::Pending };
        self.token = 0;
        Poll::Ready(outcome)
    }
}

impl Future for Step {
    type Output = Result<Status>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<Status>> {
        self.poll_outcome().map(Outcome::into_result)
    }
}

impl Drop for Step {
    #[inline(always)]
    fn drop(&mut self) {
        if self.token != 0 {
            self.cx.engine().scrap(self.token);
        }
    }
}

#[inline(always)]
pub(super) fn poll_once<F: Future + ?Sized>(future: Pin<&mut F>) -> Option<F::Output> {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

impl Inside {
    /// Runs an operation to its end.
    #[inline(always)]
    pub fn run<F: Future>(
        &mut self,
        name: &'static str,
        object: Option<&Object>,
        start: impl FnOnce(Round) -> F,
    ) -> F::Output {
        let mut future = pin!(start(Round::new(self.cx(), object, true, None)));
        let output = self.wait(
            move || Reason::Steps(name, object.map_or(Slot::NONE, |object| object.slot)),
            #[inline(always)]
            |_| poll_once(future.as_mut()),
        );
        self.cx().tidy();
        output
    }
}

impl Engine {
    /// The task that is being polled, or 0.
    pub fn current_task(&self) -> Token {
        self.current
    }

    /// Has a task polled, if it has not ended.
    pub fn wake(&mut self, task: Token) {
        self.ready.push_back(task);
    }

    /// Starts operations as steps of `task`, so that the end of each wakes it.
    pub fn on_behalf_of<T>(&mut self, task: Token, start: impl FnOnce(&mut Engine) -> T) -> T {
        let outer = std::mem::replace(&mut self.current, task);
        let started = start(self);
        self.current = outer;
        started
    }
}

/// One poll of a task. If the future unwinds, the task fails.
struct Polling {
    cx: Cx,
    token: Token,
    outer: Token,
    future: Option<Pin<Box<dyn Future<Output = Outcome>>>>,
}

impl Drop for Polling {
    fn drop(&mut self) {
        if self.future.take().is_some() {
            let error = Error::new(Class::Other, "the operation panicked, or threw an exception");
            self.cx.engine().complete(self.token, error.into());
        }
        self.cx.engine().current = self.outer;
    }
}

impl Cx {
    /// Starts an operation as a task.
    pub fn spawn<T: Send + 'static, F: Future<Output = Result<T>> + 'static>(
        self,
        name: &'static str,
        object: Option<&Object>,
        callback: Callback,
        kept_tag: Option<i32>,
        start: impl FnOnce(Round) -> F + Send,
    ) -> Token {
        let future = start(Round::new(self, object, false, kept_tag));
        let job = Job {
            name,
            future: Some(Box::pin(async { Outcome::from_result(future.await) })),
            callback,
            float_mode: FloatMode::current(),
        };
        let token = self.engine().begin(
            object.map_or(Slot::NONE, |object| object.slot),
            Needs::Nothing,
            State::Task(job),
        );
        self.poll_task(token, true);
        self.tidy();
        token
    }

    fn poll_task(self, token: Token, may_call_back: bool) {
        let mut engine = self.engine();
        let Some(State::Task(job)) = engine.ops.state(token) else { return };
        let (callback, float_mode) = (job.callback, job.float_mode);
        if callback != Callback::None && !may_call_back {
            engine.ready_for_program.push(token);
            return engine.rouse();
        }
        // A task that is in its callback looks at its steps when that has returned.
        let Some(future) = job.future.take() else { return };
        let outer = std::mem::replace(&mut engine.current, token);
        drop(engine);

        let mut polling = Polling { cx: self, token, outer, future: Some(future) };
        let mut poll = || float_mode.run(|| poll_once(polling.future.as_mut()?.as_mut()));
        // The caller may be another operation, which has no use for a panic. An exception can't be caught.
        let polled =
            if callback == Callback::Foreign { Ok(poll()) } else { catch_unwind(AssertUnwindSafe(poll)) };
        match polled {
            Ok(Some(outcome)) => {
                polling.future = None;
                self.engine().complete(token, outcome);
            }
            Ok(None) => {
                let future = polling.future.take();
                if let Some(State::Task(job)) = self.engine().ops.state(token) {
                    job.future = future;
                }
            }
            Err(_) => {}
        }
    }

    /// Does what the last steps have left to do. True if there was anything.
    #[inline(always)]
    pub(super) fn settle(self, has_changed: bool, may_call_back: bool) -> bool {
        let mut engine = self.engine();
        if has_changed {
            engine.rouse();
            let Engine { ready, watchers, .. } = &mut *engine;
            if !watchers.is_empty() {
                watchers.sort_unstable();
                watchers.dedup();
                ready.extend(watchers.drain(..));
            }
        }
        let has_work = !engine.ready.is_empty()
            || engine.faults.is_due()
            || !engine.contexts.unused.is_empty()
            || may_call_back && !engine.ready_for_program.is_empty() && !callback::is_running()
            || !self.0.dropped.borrow().is_empty();
        drop(engine);
        if has_work {
            self.do_chores(may_call_back);
        }
        has_work
    }

    /// For the end of a call that may have left work behind without making progress.
    #[inline(always)]
    pub fn tidy(self) {
        self.settle(false, false);
    }

    #[inline(never)]
    fn do_chores(self, may_call_back: bool) {
        let may_call_back = may_call_back && !callback::is_running();
        if may_call_back {
            let Engine { ready, ready_for_program, .. } = &mut *self.engine();
            ready.extend(ready_for_program.drain(..));
        }
        let mut has_polled = false;
        loop {
            // Tasks go first: what had come before a fault may let them end well.
            let task = self.engine().ready.pop_front();
            if let Some(task) = task {
                self.poll_task(task, may_call_back);
                has_polled = true;
            } else if !self.engine().sweep() {
                break;
            }
        }
        let mut engine = self.engine();
        self.0.dropped.take().into_iter().for_each(|slot| engine.contexts.unuse(slot));
        engine.free_unused();
        // A task that has ended may be what another watches for.
        if has_polled && !engine.watchers.is_empty() {
            let watchers = std::mem::take(&mut engine.watchers);
            drop(engine);
            watchers.into_iter().for_each(|task| self.poll_task(task, may_call_back));
        }
    }
}
