//! The order of one rank's operations on a file: each has the file to itself until it drops its [`Turn`].
//!
//! A turn always ends, since offloaded work does and a fault ends every vote. Votes are cast only during a turn,
//! which gives them the same order in all members.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{Arc, MutexGuard};

use super::unreported::{self, Recorder, Reporter};
use super::{FILE_ACCESS, File, Open, Storage};
use crate::Result;
use crate::base::object::Object;
use crate::base::threads::lock;
use crate::mpi::request::{AnyRequest, Form, Plan, Request, Task};
use crate::progress::{Schedule, Start};
use crate::runtime::{Needs, Outcome, Token};

#[derive(Default)]
pub(super) struct Turns {
    is_taken: bool,
    waiting: VecDeque<Token>,
}

pub(super) struct Turn<'s> {
    pub schedule: Schedule<'s>,
    pub open: Arc<Open>,
    /// That of a nonblocking call, until it has a failure.
    recorder: Cell<Option<Recorder>>,
}

impl<'s> Turn<'s> {
    pub async fn take(
        schedule: Schedule<'s>,
        open: Arc<Open>,
        recorder: Option<Recorder>,
    ) -> Result<Turn<'s>> {
        let step = schedule.step(|engine| {
            let mut turns = lock(&open.turns);
            if !std::mem::replace(&mut turns.is_taken, true) {
                return Ok(0);
            }
            let token = engine.begin_manual();
            turns.waiting.push_back(token);
            Ok(token)
        });
        step?.await?;
        Ok(Turn { schedule, open, recorder: Cell::new(recorder) })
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

    /// For what does not block.
    pub fn storage(&self) -> MutexGuard<'_, Storage> {
        lock(&self.open.storage)
    }

    /// For what may block.
    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Storage) -> Result<T> + Send + 's,
    ) -> Result<T> {
        let open = self.open.clone();
        self.schedule.offload(move || work(&mut lock(&open.storage))).await
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut turns = lock(&self.open.turns);
        match turns.waiting.pop_front() {
            Some(next) => self.schedule.engine().complete(next, Outcome::EMPTY),
            None => turns.is_taken = false,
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
    pub(super) fn in_turn_fixed<'a, F: Form<'a>, T: Send + 'static>(
        &self,
        form: F,
        work: impl for<'s> AsyncFnOnce(Turn<'s>, Start<'s, 'a>) -> Result<T> + Send + 'a,
    ) -> Result<F::Output<T>> {
        self.in_turn(form, false, work)
    }

    /// As [`File::in_turn_fixed`], for a read or write, whose request can.
    pub(super) fn in_turn_freeable<'a, F: Form<'a>, T: Send + 'static>(
        &self,
        form: F,
        work: impl for<'s> AsyncFnOnce(Turn<'s>, Start<'s, 'a>) -> Result<T> + Send + 'a,
    ) -> Result<F::Output<T>> {
        self.in_turn(form, true, work)
    }

    fn in_turn<'a, F: Form<'a>, T: Send + 'static>(
        &self,
        form: F,
        is_freeable: bool,
        work: impl for<'s> AsyncFnOnce(Turn<'s>, Start<'s, 'a>) -> Result<T> + Send + 'a,
    ) -> Result<F::Output<T>> {
        let open = self.open.clone();
        let (recorder, reporter) = (!form.is_blocking()).then(|| unreported::track(open.key)).unzip();
        let task = Task::new(FILE_ACCESS, async move |schedule| {
            // The caller's stack may be small, and the disk takes longer than the heap.
            Box::pin(async move { work(Turn::take(*schedule, open, recorder).await?, schedule).await }).await
        });
        form.once(Some(&self.handle), Reported(if is_freeable { task.freeable() } else { task }, reporter))
    }
}
