//! The order of one rank's operations on a file: each has the file to itself until it drops its [`Turn`].
//!
//! A turn always ends, since errands do and a fault ends every vote. Votes are cast only during a turn,
//! which gives them the same order in all members.

use std::collections::VecDeque;
use std::sync::{Arc, MutexGuard};

use super::{File, Open, Storage};
use crate::Result;
use crate::engine::{FILE_ACCESS, Needs, Outcome, Round, Slot, State, Token, enter};
use crate::object::Object;
use crate::request::{AnyRequest, Form, Plan, Task};
use crate::sync::lock;

#[derive(Default)]
pub(super) struct Turns {
    is_taken: bool,
    waiting: VecDeque<Token>,
}

pub(super) struct Turn {
    pub round: Round,
    pub open: Arc<Open>,
}

impl Turn {
    async fn take(round: Round, open: Arc<Open>) -> Result<Turn> {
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
        Ok(Turn { round, open })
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
    pub start: S,
    /// Whether its request may be freed while it is active.
    pub is_loose: bool,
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
        inside.run_with_errands(object, self.start)
    }

    fn begin(self, object: Option<&Object>) -> AnyRequest {
        let task = Task::new(FILE_ACCESS, self.start);
        if self.is_loose { task.loose() } else { task }.begin(object)
    }
}

impl File {
    /// Runs a collective operation, after the rank's earlier ones on the file.
    pub(super) fn together<'a, F: Form<'a>, T: Send + 'static>(
        &self,
        form: F,
        work: impl AsyncFnOnce(Turn) -> Result<T> + Send + 'static,
    ) -> Result<F::Output<T>> {
        self.in_turn(form, false, work)
    }

    /// Runs an independent operation, after the rank's earlier ones on the file.
    pub(super) fn alone<'a, F: Form<'a>, T: Send + 'static>(
        &self,
        form: F,
        needs: Needs,
        work: impl FnOnce(&mut Storage) -> Result<T> + Send + 'static,
    ) -> Result<F::Output<T>> {
        self.in_turn(form, true, async move |turn| {
            turn.check(needs)?;
            turn.on_disk(work).await
        })
    }

    fn in_turn<'a, F: Form<'a>, T: Send + 'static>(
        &self,
        form: F,
        is_loose: bool,
        work: impl AsyncFnOnce(Turn) -> Result<T> + Send + 'static,
    ) -> Result<F::Output<T>> {
        let open = self.open.clone();
        let start = move |round| async move { work(Turn::take(round, open).await?).await };
        form.once(Some(&self.handle), Chore { start, is_loose })
    }
}
