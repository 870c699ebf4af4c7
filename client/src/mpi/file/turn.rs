//! The order of one rank's operations on a file: each has the file to itself until it drops its [`Turn`].
//!
//! A turn always ends, since errands do and a fault ends every vote. Votes are cast only during a turn,
//! which gives them the same order in all members.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{Arc, MutexGuard};

use super::unreported::{self, Recorder, Reporter};
use super::{File, Open, Storage};
use crate::Result;
use crate::base::object::Object;
use crate::base::threads::lock;
use crate::mpi::request::{AnyRequest, Form, Plan, Request, Task};
use crate::progress::{FILE_ACCESS, Needs, Outcome, Round, Slot, State, Token, enter};

#[derive(Default)]
pub(super) struct Turns {
    is_taken: bool,
    waiting: VecDeque<Token>,
}

pub(super) struct Turn {
    pub round: Round,
    pub open: Arc<Open>,
    /// That of a nonblocking call, until it has a failure.
    recorder: Cell<Option<Recorder>>,
}

impl Turn {
    pub async fn take(round: Round, open: Arc<Open>, recorder: Option<Recorder>) -> Result<Turn> {
        let step = round.step(|engine| {
            let mut turns = lock(&open.turns);
            if !std::mem::replace(&mut turns.is_taken, true) {
                return Ok(0);
            }
            let token = engine.begin(Slot::NONE, Needs::Nothing, State::Manual);
            turns.waiting.push_back(token);
            Ok(token)
        });
        step?.await?;
        Ok(Turn { round, open, recorder: Cell::new(recorder) })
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
        self.round.engine().check(self.round.object(), needs)
    }

    /// For what does not block.
    pub fn storage(&self) -> MutexGuard<'_, Storage> {
        lock(&self.open.storage)
    }

    /// For what may block.
    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Storage) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let open = self.open.clone();
        self.round.errand(move || work(&mut lock(&open.storage))).await
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut turns = lock(&self.open.turns);
        match turns.waiting.pop_front() {
            Some(next) => self.round.engine().complete(next, Outcome::EMPTY),
            None => turns.is_taken = false,
        }
    }
}

/// A [`Task`] that has errands.
pub(super) struct Chore<S> {
    start: S,
    /// Whether its request may be freed while it is active.
    is_loose: bool,
    reporter: Option<Reporter>,
}

impl<S> Chore<S> {
    pub fn fixed(start: S) -> Chore<S> {
        Chore { start, is_loose: false, reporter: None }
    }
}

impl<T, F, S> Plan for Chore<S>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + 'static,
    S: FnOnce(Round) -> F + Send,
{
    type Output = T;

    fn run(self, object: Option<&Object>) -> Result<T> {
        let mut inside = enter();
        inside.cx().heed();
        // The caller's stack may be small, and the disk takes longer than the heap.
        inside.run_with_errands(object, |round| Box::pin((self.start)(round)))
    }

    fn begin(self, object: Option<&Object>) -> AnyRequest {
        let task = Task::new(FILE_ACCESS, self.start);
        let request = if self.is_loose { task.loose() } else { task }.begin(object);
        let Some(reporter) = self.reporter else { return request };
        Request::new(request).then(|result: Result<T>| result.inspect_err(|_| reporter.reported())).into_any()
    }
}

impl File {
    /// Runs an operation after the rank's earlier ones on the file. Its request can't be freed.
    pub(super) fn together<'a, F: Form<'a>, T: Send + 'static>(
        &self,
        form: F,
        work: impl AsyncFnOnce(Turn) -> Result<T> + Send + 'static,
    ) -> Result<F::Output<T>> {
        self.in_turn(form, false, work)
    }

    /// As [`File::together`], for a read or write, whose request can.
    pub(super) fn loosely<'a, F: Form<'a>, T: Send + 'static>(
        &self,
        form: F,
        work: impl AsyncFnOnce(Turn) -> Result<T> + Send + 'static,
    ) -> Result<F::Output<T>> {
        self.in_turn(form, true, work)
    }

    fn in_turn<'a, F: Form<'a>, T: Send + 'static>(
        &self,
        form: F,
        is_loose: bool,
        work: impl AsyncFnOnce(Turn) -> Result<T> + Send + 'static,
    ) -> Result<F::Output<T>> {
        let open = self.open.clone();
        let (recorder, reporter) = (!form.is_blocking()).then(|| unreported::track(open.key)).unzip();
        let start = move |round| async move { work(Turn::take(round, open, recorder).await?).await };
        form.once(Some(&self.handle), Chore { start, is_loose, reporter })
    }
}
