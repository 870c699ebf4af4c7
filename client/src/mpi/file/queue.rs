//! The order of one rank's operations on a file: each has the file to itself until it drops its
//! [`FileGuard`].
//!
//! A guard is always dropped in the end, since offloaded work ends and a fault ends every allgather. Allgathers start
//! only under the guard, which gives them the same order in all members.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{Arc, MutexGuard};

use super::unreported::{self, Recorder, Reporter};
use super::{FILE_ACCESS, File, OpenFile, Storage};
use crate::Result;
use crate::base::object::Object;
use crate::base::threads::lock;
use crate::mpi::request::{AnyRequest, Form, Plan, Request, Task};
use crate::progress::{Schedule, Start};
use crate::runtime::{Needs, Outcome, Token};

#[derive(Default)]
pub(super) struct OperationQueue {
    is_taken: bool,
    waiting: VecDeque<Token>,
}

/// An operation's exclusive use of the file in this rank. Dropping it lets the next in the queue run.
pub(super) struct FileGuard<'s> {
    pub schedule: Schedule<'s>,
    pub open: Arc<OpenFile>,
    /// In a nonblocking call, where its first failure is to be recorded.
    recorder: Cell<Option<Recorder>>,
}

impl<'s> FileGuard<'s> {
    /// Waits until the rank's earlier operations on the file have dropped their guards.
    pub async fn take(
        schedule: Schedule<'s>,
        open: Arc<OpenFile>,
        recorder: Option<Recorder>,
    ) -> Result<FileGuard<'s>> {
        let step = schedule.step(|engine| {
            let mut queue = lock(&open.queue);
            if !std::mem::replace(&mut queue.is_taken, true) {
                return Ok(0);
            }
            let token = engine.begin_manual();
            queue.waiting.push_back(token);
            Ok(token)
        });
        step?.await?;
        Ok(FileGuard { schedule, open, recorder: Cell::new(recorder) })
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

    /// The descriptor and what is known of the file, for work that does not block.
    pub fn storage(&self) -> MutexGuard<'_, Storage> {
        lock(&self.open.storage)
    }

    /// Runs work that may block, outside the engine's lock.
    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Storage) -> Result<T> + Send + 's,
    ) -> Result<T> {
        let open = self.open.clone();
        self.schedule.offload(move || work(&mut lock(&open.storage))).await
    }
}

impl Drop for FileGuard<'_> {
    fn drop(&mut self) {
        let mut queue = lock(&self.open.queue);
        match queue.waiting.pop_front() {
            Some(next) => self.schedule.engine().complete(next, Outcome::EMPTY),
            None => queue.is_taken = false,
        }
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
    /// Runs an operation after the rank's earlier ones on the file. Its request can't be freed.
    pub(super) fn enqueue<'a, F: Form<'a>, T: Send + 'static>(
        &self,
        form: F,
        work: impl for<'s> AsyncFnOnce(FileGuard<'s>, Start<'s, 'a>) -> Result<T> + Send + 'a,
    ) -> Result<F::Output<T>> {
        self.enqueue_task(form, false, work)
    }

    /// As [`File::enqueue`], for a read or write, whose request can.
    pub(super) fn enqueue_freeable<'a, F: Form<'a>, T: Send + 'static>(
        &self,
        form: F,
        work: impl for<'s> AsyncFnOnce(FileGuard<'s>, Start<'s, 'a>) -> Result<T> + Send + 'a,
    ) -> Result<F::Output<T>> {
        self.enqueue_task(form, true, work)
    }

    fn enqueue_task<'a, F: Form<'a>, T: Send + 'static>(
        &self,
        form: F,
        is_freeable: bool,
        work: impl for<'s> AsyncFnOnce(FileGuard<'s>, Start<'s, 'a>) -> Result<T> + Send + 'a,
    ) -> Result<F::Output<T>> {
        let open = self.open.clone();
        let (recorder, reporter) = (!form.is_blocking()).then(|| unreported::track(open.key)).unzip();
        let task = Task::new(FILE_ACCESS, async move |schedule| {
            // The caller's stack may be small, and the disk takes longer than the heap.
            Box::pin(async move { work(FileGuard::take(*schedule, open, recorder).await?, schedule).await })
                .await
        });
        form.once(Some(&self.handle), Reported(if is_freeable { task.freeable() } else { task }, reporter))
    }
}
