//! The order of one rank's operations on a file.
//!
//! Each has the file to itself until it drops its [`FileGuard`]. A collective one also takes a [`Turn`], and posts in
//! allgathers only while it has that, which gives those the same order in all members. A collective access keeps its
//! turn to the end, but drops its guard as soon as the rank's own data has moved.
//!
//! Both are always dropped in the end, since offloaded work ends and a fault ends every allgather and message.

use std::cell::Cell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use super::posix::Descriptor;
use super::unreported::{self, Recorder, Reporter};
use super::{FILE_ACCESS, File, OpenFile};
use crate::Result;
use crate::base::object::Object;
use crate::base::threads::lock;
use crate::mpi::request::{AnyRequest, Form, Plan, Request, Task};
use crate::progress::{Engine, Schedule, Start, Step};
use crate::runtime::{Needs, Outcome, Token};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OperationKind {
    /// It needs no other member. Its request can be freed.
    Independent,
    /// It starts once it has both the guard and the turn.
    Collective,
    /// It starts with the guard, and [lines up](FileGuard::line_up) at once. Its request can be freed.
    CollectiveAccess,
}

/// A lock that is handed on in the order in which it was asked for.
#[derive(Default)]
struct FairLock {
    is_taken: bool,
    waiting: VecDeque<Token>,
}

impl FairLock {
    /// Gives the token of the step that ends when the lock is taken, or 0 if it is now.
    fn ask(&mut self, engine: &mut Engine) -> Token {
        if !std::mem::replace(&mut self.is_taken, true) {
            return 0;
        }
        let token = engine.begin_manual();
        self.waiting.push_back(token);
        token
    }

    fn release(&mut self, schedule: Schedule<'_>) {
        match self.waiting.pop_front() {
            Some(next) => schedule.engine().complete(next, Outcome::EMPTY),
            None => self.is_taken = false,
        }
    }
}

#[derive(Default)]
pub(super) struct OperationQueue {
    guard: FairLock,
    turn: FairLock,
    /// How many independent operations wait for the guard.
    independent: usize,
    /// The step that tells the guard's holder of the first of those.
    alarm: Option<Token>,
}

/// A collective operation's place in the order of this rank's posts.
pub(super) struct Turn<'s> {
    schedule: Schedule<'s>,
    open: Arc<OpenFile>,
    step: Step<'s>,
}

impl Turn<'_> {
    /// Waits until the rank's earlier collective operations on the file have ended.
    pub async fn wait(&mut self) -> Result<()> {
        (&mut self.step).await.map(drop)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let turn = &mut lock(&self.open.queue).turn;
        match turn.waiting.iter().position(|&token| token == self.step.token()) {
            Some(place) => drop(turn.waiting.remove(place)),
            None => turn.release(self.schedule),
        }
    }
}

/// An operation's exclusive use of the file in this rank. Dropping it lets the next in the queue run.
pub(super) struct FileGuard<'s> {
    pub schedule: Schedule<'s>,
    pub open: Arc<OpenFile>,
    /// In a nonblocking call, where its first failure is to be recorded.
    recorder: Cell<Option<Recorder>>,
    turn: Option<Turn<'s>>,
}

impl<'s> FileGuard<'s> {
    /// Waits until the rank's earlier operations on the file have dropped their guards.
    pub async fn take(
        schedule: Schedule<'s>,
        open: Arc<OpenFile>,
        kind: OperationKind,
        recorder: Option<Recorder>,
    ) -> Result<FileGuard<'s>> {
        let mut is_counted = false;
        let step = schedule.step(|engine| {
            let mut queue = lock(&open.queue);
            let token = queue.guard.ask(engine);
            is_counted = token != 0 && kind == OperationKind::Independent;
            if is_counted {
                queue.independent += 1;
                queue.alarm.take().into_iter().for_each(|alarm| engine.complete(alarm, Outcome::EMPTY));
            }
            Ok(token)
        });
        step?.await?;
        if is_counted {
            lock(&open.queue).independent -= 1;
        }
        let mut guard = FileGuard { schedule, open, recorder: Cell::new(recorder), turn: None };
        if kind == OperationKind::Collective {
            guard.turn.insert(guard.line_up()?).wait().await?;
        }
        Ok(guard)
    }

    /// Asks for the next turn.
    pub fn line_up(&self) -> Result<Turn<'s>> {
        let step = self.schedule.step(|engine| Ok(lock(&self.open.queue).turn.ask(engine)))?;
        Ok(Turn { schedule: self.schedule, open: self.open.clone(), step })
    }

    /// Waits for a `future`, but only until an independent operation needs the guard.
    pub async fn until_needed<F: Future>(&self, mut future: Pin<&mut F>) -> Option<F::Output> {
        let alarm = self.schedule.step(|engine| {
            let mut queue = lock(&self.open.queue);
            queue.alarm = (queue.independent == 0).then(|| engine.begin_manual());
            Ok(queue.alarm.unwrap_or(0))
        });
        let mut alarm = alarm.ok()?;
        let output = poll_fn(|context| match future.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => Pin::new(&mut alarm).poll(context).map(|_| None),
        });
        let output = output.await;
        lock(&self.open.queue).alarm = None;
        output
    }

    /// For a result whose error means that the file lacks what the program has put there: sees to it
    /// that the program hears of that, even if it never completes the call's request.
    pub fn record<T>(&self, result: &Result<T>) {
        if let Err(error) = result
            && let Some(recorder) = self.recorder.take()
        {
            recorder.record(error);
        }
    }

    pub fn check(&self, needs: Needs) -> Result<()> {
        self.schedule.check(needs)
    }

    /// Runs work that may block, outside the engine's lock.
    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Descriptor) -> Result<T> + Send + 's,
    ) -> Result<T> {
        self.open.on_disk(self.schedule, work).await
    }
}

impl Drop for FileGuard<'_> {
    fn drop(&mut self) {
        lock(&self.open.queue).guard.release(self.schedule);
    }
}

impl OpenFile {
    /// As [`FileGuard::on_disk`]. Without the guard it is for an aggregator, as the data of other ranks is in no order
    /// with this rank's independent operations.
    pub(super) async fn on_disk<'s, T: Send + 'static>(
        self: &Arc<Self>,
        schedule: Schedule<'s>,
        work: impl FnOnce(&mut Descriptor) -> Result<T> + Send + 's,
    ) -> Result<T> {
        let open = self.clone();
        schedule.offload(move || work(&mut lock(&open.descriptor))).await
    }
}

/// The plan of a file's operation, which also tells the `reporter` when its request has reported an error.
struct Reported<P>(P, Option<Reporter>);

impl<P: Plan> Plan for Reported<P> {
    type Output = P::Output;

    fn run(self, object: Option<&Object>) -> Result<P::Output> {
        self.0.run(object)
    }

    unsafe fn begin_borrowed(self, object: Option<&Object>) -> AnyRequest {
        // SAFETY: the caller's.
        let request = unsafe { self.0.begin_borrowed(object) };
        let Some(reporter) = self.1 else { return request };
        Request::new(request)
            .then(|result: Result<P::Output>| result.inspect_err(|_| reporter.reported()))
            .into_any()
    }
}

impl File {
    /// Runs a collective operation after the rank's earlier ones on the file. Its request can't be freed.
    pub(super) fn enqueue<'a, F: Form<'a>, T: Send + 'static>(
        &self,
        form: F,
        work: impl for<'s> AsyncFnOnce(FileGuard<'s>, Start<'s, 'a>) -> Result<T> + Send + 'a,
    ) -> Result<F::Output<T>> {
        self.enqueue_as(OperationKind::Collective, form, work)
    }

    /// As [`File::enqueue`], for any kind of operation.
    pub(super) fn enqueue_as<'a, F: Form<'a>, T: Send + 'static>(
        &self,
        kind: OperationKind,
        form: F,
        work: impl for<'s> AsyncFnOnce(FileGuard<'s>, Start<'s, 'a>) -> Result<T> + Send + 'a,
    ) -> Result<F::Output<T>> {
        let open = self.open.clone();
        let (recorder, reporter) = (!form.is_blocking()).then(|| unreported::track(open.key)).unzip();
        let task = Task::new(FILE_ACCESS, async move |schedule| {
            // The caller's stack may be small, and the disk takes longer than the heap.
            Box::pin(
                async move { work(FileGuard::take(*schedule, open, kind, recorder).await?, schedule).await },
            )
            .await
        });
        form.once(
            Some(&self.handle),
            Reported(if kind == OperationKind::Collective { task } else { task.freeable() }, reporter),
        )
    }
}
