//! A request of any kind, and MPI's calls on one request.

use std::any::Any;
use std::sync::Arc;

use super::generalized::General;
use crate::progress::{Engine, enter};
use crate::runtime::{Outcome, Reason, ShortStatus, Token};
use crate::{Error, Result, ensure, progress};

pub struct AnyRequest {
    /// 0 if the operation ended as it started, or if there is none.
    pub(super) token: Token,
    phase: Phase,
    /// It is collective, partitioned or part of a lifecycle, so it can't be cancelled or freed while it is active.
    pub(super) is_fixed: bool,
    extra: Option<Box<Extra>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Active,
    /// Persistent, and not started.
    Inactive,
    Spent,
}

/// Starts a persistent operation once more.
pub(super) type Restart<'a> = Box<dyn FnMut() -> Result<AnyRequest> + Send + 'a>;

enum Extra {
    Then(Box<dyn FnOnce(Outcome) -> Outcome + Send>),
    Persistent(Restart<'static>, Option<Arc<dyn Any + Send + Sync>>),
    Generalized(Arc<General>),
}

/// What a look at an operation has found.
pub(super) enum Found {
    Ended(Outcome),
    /// A receive from any source that stays pending, although a sender may have died.
    Stalled(Error),
}

/// Unless it `takes` an operation that has ended, that stays in the engine.
#[inline(always)]
pub(super) fn find(engine: &mut Engine, token: Token, takes: bool) -> Option<Found> {
    let outcome = if takes { engine.take(token) } else { engine.peek(token) };
    outcome.map(Found::Ended).or_else(|| engine.stall(token).map(Found::Stalled))
}

impl AnyRequest {
    #[inline(always)]
    pub(crate) fn new(token: Token, is_fixed: bool) -> AnyRequest {
        AnyRequest { token, phase: Phase::Active, is_fixed, extra: None }
    }

    pub(super) fn persistent(start: Restart<'static>) -> AnyRequest {
        let extra = Some(Box::new(Extra::Persistent(start, None)));
        AnyRequest { token: 0, phase: Phase::Inactive, is_fixed: false, extra }
    }

    /// Keeps a value with a persistent request.
    pub(crate) fn with_state(mut self, state: Arc<dyn Any + Send + Sync>) -> AnyRequest {
        if let Some(Extra::Persistent(_, own)) = self.extra.as_deref_mut() {
            *own = Some(state);
        }
        self
    }

    pub(crate) fn state<T: Any>(&self) -> Option<&T> {
        let Extra::Persistent(_, state) = self.extra.as_deref()? else { return None };
        state.as_ref()?.downcast_ref()
    }

    pub(super) fn of_general(token: Token, general: Arc<General>) -> AnyRequest {
        AnyRequest {
            token,
            phase: Phase::Active,
            is_fixed: false,
            extra: Some(Box::new(Extra::Generalized(general))),
        }
    }

    /// The request is not persistent.
    pub(super) fn then(mut self, finish: impl FnOnce(Outcome) -> Outcome + Send + 'static) -> AnyRequest {
        let earlier = self.extra.take();
        let both =
            move |outcome| finish(earlier.into_iter().fold(outcome, |outcome, extra| extra.finish(outcome)));
        self.extra = Some(Box::new(Extra::Then(Box::new(both))));
        self
    }

    /// Whether it has been started and not completed.
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        self.phase == Phase::Active
    }

    /// Whether it has been completed and is not persistent: its handle becomes null.
    #[inline(always)]
    pub fn is_spent(&self) -> bool {
        self.phase == Phase::Spent
    }

    #[inline(always)]
    pub(super) fn has_last_step(&self) -> bool {
        matches!(self.extra.as_deref(), Some(Extra::Then(_) | Extra::Generalized(_)))
    }

    pub(super) fn is_generalized(&self) -> bool {
        matches!(self.extra.as_deref(), Some(Extra::Generalized(_)))
    }

    /// Whether it is active and all that it holds is in the engine.
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        self.token != 0 && self.extra.is_none()
    }

    /// `MPI_Start`
    pub fn start(&mut self) -> Result<()> {
        ensure!(self.phase == Phase::Inactive, Request, "only an inactive persistent request can be started");
        if let Some(Extra::Persistent(start, _)) = self.extra.as_deref_mut() {
            let mut started = start()?;
            (self.token, self.is_fixed) = (std::mem::take(&mut started.token), started.is_fixed);
            self.phase = Phase::Active;
        }
        Ok(())
    }

    /// `MPI_Wait`
    #[inline(always)]
    pub fn wait(&mut self) -> Outcome {
        self.succeed_soon().map_or_else(|| self.wait_long(), |short| Outcome::of(short.status()))
    }

    #[inline(never)]
    fn wait_long(&mut self) -> Outcome {
        let found = match self.token {
            0 => Found::Ended(Outcome::EMPTY),
            token => enter().wait_on(
                move || Reason::Operations(vec![token]),
                token,
                |engine| find(engine, token, true),
            ),
        };
        self.conclude(found)
    }

    /// Completes the request if it has no last step and ends well, now or within a moment.
    #[inline(always)]
    pub(super) fn succeed_soon(&mut self) -> Option<ShortStatus> {
        if self.has_last_step() {
            return None;
        }
        let short = if self.token == 0 { ShortStatus::EMPTY } else { enter().take_short_soon(self.token)? };
        (self.token, self.phase) = (0, if self.extra.is_some() { Phase::Inactive } else { Phase::Spent });
        Some(short)
    }

    /// `MPI_Test`
    pub fn test(&mut self) -> Option<Outcome> {
        self.look(true).map(|found| self.conclude(found))
    }

    /// `MPI_Request_get_status`: as [`AnyRequest::test`], but it does not complete the request.
    pub fn peek(&self) -> Option<Outcome> {
        self.look(false).map(|found| self.preview(found))
    }

    fn look(&self, takes: bool) -> Option<Found> {
        if self.token == 0 {
            return Some(Found::Ended(Outcome::EMPTY));
        }
        let mut guard = enter();
        guard.test(|engine| !engine.ops.is_pending(self.token));
        find(&mut guard, self.token, takes)
    }

    /// Completes the request with what was taken from the engine.
    #[inline(always)]
    pub(super) fn conclude(&mut self, found: Found) -> Outcome {
        let outcome = match found {
            Found::Ended(outcome) => outcome,
            Found::Stalled(error) => return error.into(),
        };
        self.token = 0;
        if let Some(Extra::Persistent(..)) = self.extra.as_deref() {
            self.phase = Phase::Inactive;
            return outcome;
        }
        self.phase = Phase::Spent;
        match self.extra.take() {
            None => outcome,
            Some(extra) => extra.finish(outcome),
        }
    }

    pub(super) fn preview(&self, found: Found) -> Outcome {
        match (found, self.extra.as_deref()) {
            (Found::Stalled(error), _) => error.into(),
            (Found::Ended(_), Some(Extra::Generalized(general))) => general.query(),
            (Found::Ended(outcome), _) => outcome,
        }
    }

    /// `MPI_Cancel`
    pub fn cancel(&mut self) -> Result<()> {
        self.check_not_fixed("cancelled")?;
        if let Some(Extra::Generalized(general)) = self.extra.as_deref() {
            return general.cancel();
        }
        if self.token != 0 {
            progress::change(|engine| engine.cancel(self.token));
        }
        Ok(())
    }

    /// `MPI_Request_free`: the operation ends by itself. Unless the request is refused, it is spent
    /// afterwards, even if a callback fails.
    pub fn free(&mut self) -> Result<()> {
        self.check_not_fixed("freed")?;
        self.release(false)
    }

    fn check_not_fixed(&self, how: &str) -> Result<()> {
        ensure!(
            !(self.is_fixed && self.is_active()),
            Request,
            "an active collective, partitioned or lifecycle request can't be {how}"
        );
        Ok(())
    }

    #[inline(never)]
    fn release(&mut self, cancels_receive: bool) -> Result<()> {
        self.phase = Phase::Spent;
        let (token, extra) = (std::mem::take(&mut self.token), self.extra.take());
        let general = if let Some(Extra::Generalized(general)) = extra.as_deref() {
            Some(general.clone())
        } else {
            None
        };
        if token != 0 {
            let keep = extra.map(|extra| extra as _);
            progress::change(|engine| {
                if cancels_receive { engine.give_up(token, keep) } else { engine.abandon(token, keep) }
            });
        }
        general.map_or(Ok(()), |general| general.release())
    }
}

impl Extra {
    fn finish(self, outcome: Outcome) -> Outcome {
        match self {
            Extra::Then(finish) => finish(outcome),
            Extra::Persistent(..) => outcome,
            Extra::Generalized(general) => general.finish(),
        }
    }
}

impl Drop for AnyRequest {
    #[inline(always)]
    fn drop(&mut self) {
        if self.token != 0 {
            // A destructor has no one to tell that a callback failed.
            let _ = self.release(true);
        }
    }
}
