//! A request of any kind, and MPI's calls on one request.
//!
//! The engine knows an operation by its token. A request adds what the engine must not hold, because it is the
//! program's code: callbacks that run at completion, and the closure that restarts a persistent operation.
//! These run with no lock held.

use std::any::Any;
use std::sync::Arc;

use super::generalized::GeneralizedState;
use crate::progress::{Engine, enter};
use crate::runtime::{Outcome, Reason, ShortStatus, Token};
use crate::{Error, Result, ensure, progress};

/// `MPI_Request`: a request of any kind, persistent and generalized ones included, whose result has no static
/// type.
///
/// Dropping an active one never waits: a receive that has no message yet is cancelled, and anything else ends
/// by itself.
pub struct AnyRequest {
    /// 0 if the operation ended as it started, or if there is none.
    pub(super) token: Token,
    phase: Phase,
    /// Whether it is collective, partitioned or a lifecycle operation, which can't be cancelled or freed while
    /// active.
    pub(super) must_complete: bool,
    extra: Option<Box<Extra>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Active,
    /// Persistent, and not started.
    Inactive,
    /// Completed or freed, and not to be started again.
    Completed,
}

/// Starts a persistent operation once more.
pub(super) type Restart<'a> = Box<dyn FnMut() -> Result<AnyRequest> + Send + 'a>;

/// What only some requests have. It is boxed, so that the others stay small.
enum Extra {
    /// From [`Request::then`](super::Request::then): it maps the outcome at completion.
    Then(Box<dyn FnOnce(Outcome) -> Outcome + Send>),
    /// The second field is the state of a partitioned operation.
    Persistent(Restart<'static>, Option<Arc<dyn Any + Send + Sync>>),
    Generalized(Arc<GeneralizedState>),
    /// The second field is what the request had before.
    Staged(Box<dyn Staging>, Option<Box<Extra>>),
}

/// Copies that an operation uses in place of the program's variables. It is dropped once the operation has no use for them.
pub trait Staging: Send {
    /// A persistent request is about to start.
    fn copy_in(&self);

    /// The operation has ended. It may be told so more than once.
    fn copy_out(&self);
}

/// The result of a test that has something to report.
pub(super) enum Found {
    Ended(Outcome),
    /// A receive from any source that stays pending, although a sender may have died.
    Stalled(Error),
}

/// Tests an operation without making progress. If it has ended and `takes` is set, the engine forgets it.
#[inline(always)]
pub(super) fn test_operation(engine: &mut Engine, token: Token, takes: bool) -> Option<Found> {
    let outcome = if takes { engine.take(token) } else { engine.peek(token) };
    outcome.map(Found::Ended).or_else(|| engine.stall(token).map(Found::Stalled))
}

impl AnyRequest {
    #[inline(always)]
    pub(crate) fn new(token: Token, must_complete: bool) -> AnyRequest {
        AnyRequest { token, phase: Phase::Active, must_complete, extra: None }
    }

    pub(super) fn persistent(start: Restart<'static>) -> AnyRequest {
        let extra = Some(Box::new(Extra::Persistent(start, None)));
        AnyRequest { token: 0, phase: Phase::Inactive, must_complete: false, extra }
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

    pub(super) fn generalized(token: Token, generalized: Arc<GeneralizedState>) -> AnyRequest {
        AnyRequest {
            token,
            phase: Phase::Active,
            must_complete: false,
            extra: Some(Box::new(Extra::Generalized(generalized))),
        }
    }

    /// Has `finish` map the outcome, after any earlier callback. The request must not be persistent.
    pub(super) fn then(mut self, finish: impl FnOnce(Outcome) -> Outcome + Send + 'static) -> AnyRequest {
        let earlier = self.extra.take();
        let both =
            move |outcome| finish(earlier.into_iter().fold(outcome, |outcome, extra| extra.finish(outcome)));
        self.extra = Some(Box::new(Extra::Then(Box::new(both))));
        self
    }

    /// For a language binding that has started the operation on copies of the program's variables.
    pub fn stage(&mut self, copies: Box<dyn Staging>) {
        self.extra = Some(Box::new(Extra::Staged(copies, self.extra.take())));
    }

    /// Whether it has been started and not completed.
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        self.phase == Phase::Active
    }

    /// Whether it has been completed and is not persistent, or has been freed. In C, its handle then becomes
    /// null.
    #[inline(always)]
    pub fn is_spent(&self) -> bool {
        self.phase == Phase::Completed
    }

    /// Whether completing it runs a callback, which may change the outcome.
    #[inline(always)]
    pub(super) fn has_completion_callback(&self) -> bool {
        matches!(self.extra.as_deref(), Some(Extra::Then(_) | Extra::Generalized(_) | Extra::Staged(..)))
    }

    pub(super) fn is_generalized(&self) -> bool {
        matches!(self.extra.as_deref(), Some(Extra::Generalized(_)))
    }

    /// Whether it is active and all that it holds is in the engine.
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        self.token != 0 && self.extra.is_none()
    }

    /// `MPI_Start`. Anything but an inactive persistent request gives [`Class::Request`](crate::Class).
    pub fn start(&mut self) -> Result<()> {
        ensure!(self.phase == Phase::Inactive, Request, "only an inactive persistent request can be started");
        if let Some(Extra::Staged(copies, _)) = self.extra.as_deref() {
            copies.copy_in();
        }
        if let Some(start) = self.extra.as_deref_mut().and_then(Extra::restart) {
            let mut started = start()?;
            (self.token, self.must_complete) = (std::mem::take(&mut started.token), started.must_complete);
            self.phase = Phase::Active;
        }
        Ok(())
    }

    /// `MPI_Wait`. A request that is not active gives an empty outcome at once. After
    /// [`Class::ProcFailedPending`](crate::Class) it stays active.
    #[inline(always)]
    pub fn wait(&mut self) -> Outcome {
        self.complete_fast().map_or_else(|| self.wait_slow(), |short| Outcome::of(short.status()))
    }

    #[inline(never)]
    fn wait_slow(&mut self) -> Outcome {
        let found = match self.token {
            0 => Found::Ended(Outcome::EMPTY),
            token => enter().wait_on(
                move || Reason::Operations(vec![token]),
                token,
                |engine| test_operation(engine, token, true),
            ),
        };
        self.complete_with(found)
    }

    /// The fast path of a wait: completes a request with no callback that succeeds now or after a short spin.
    #[inline(always)]
    pub(super) fn complete_fast(&mut self) -> Option<ShortStatus> {
        if self.has_completion_callback() {
            return None;
        }
        let short = if self.token == 0 { ShortStatus::EMPTY } else { enter().take_short_soon(self.token)? };
        (self.token, self.phase) = (0, if self.extra.is_some() { Phase::Inactive } else { Phase::Completed });
        Some(short)
    }

    /// `MPI_Test`: as [`AnyRequest::wait`], but `None` at once if the operation has not ended.
    pub fn test(&mut self) -> Option<Outcome> {
        self.test_once(true).map(|found| self.complete_with(found))
    }

    /// `MPI_Request_get_status`: as [`AnyRequest::test`], but it does not complete the request.
    pub fn peek(&self) -> Option<Outcome> {
        self.test_once(false).map(|found| self.peek_outcome(found))
    }

    fn test_once(&self, takes: bool) -> Option<Found> {
        if self.token == 0 {
            return Some(Found::Ended(Outcome::EMPTY));
        }
        let mut guard = enter();
        if !guard.test(|engine| !engine.ops.is_pending(self.token)) {
            guard.note_vain_poll(|_| Reason::Operations(vec![self.token]));
        }
        test_operation(&mut guard, self.token, takes)
    }

    /// Completes the request with what was taken from the engine.
    #[inline(always)]
    pub(super) fn complete_with(&mut self, found: Found) -> Outcome {
        let outcome = match found {
            Found::Ended(outcome) => outcome,
            Found::Stalled(error) => return error.into(),
        };
        self.token = 0;
        if self.extra.as_deref_mut().and_then(Extra::restart).is_some() {
            self.phase = Phase::Inactive;
            self.copy_out();
            return outcome;
        }
        self.phase = Phase::Completed;
        match self.extra.take() {
            None => outcome,
            Some(extra) => extra.finish(outcome),
        }
    }

    /// The outcome to report for a request that is not to be completed.
    pub(super) fn peek_outcome(&self, found: Found) -> Outcome {
        match (found, self.extra.as_deref()) {
            (Found::Stalled(error), _) => error.into(),
            (Found::Ended(_), Some(Extra::Generalized(generalized))) => generalized.query(),
            (Found::Ended(outcome), _) => {
                self.copy_out();
                outcome
            }
        }
    }

    fn copy_out(&self) {
        if let Some(Extra::Staged(copies, _)) = self.extra.as_deref() {
            copies.copy_out();
        }
    }

    /// `MPI_Cancel`: tries to end a send or receive that has not been matched. The request must still be
    /// completed. An active collective, partitioned or lifecycle request gives
    /// [`Class::Request`](crate::Class).
    pub fn cancel(&mut self) -> Result<()> {
        self.refuse_if_must_complete("cancelled")?;
        if let Some(Extra::Generalized(generalized)) = self.extra.as_deref() {
            return generalized.cancel();
        }
        if self.token != 0 {
            progress::change(|engine| engine.cancel(self.token));
        }
        Ok(())
    }

    /// `MPI_Request_free`: lets the operation end by itself. It refuses the requests that
    /// [`AnyRequest::cancel`] does. Any other [is spent](AnyRequest::is_spent) afterwards, even if a callback
    /// fails.
    pub fn free(&mut self) -> Result<()> {
        self.refuse_if_must_complete("freed")?;
        self.release(false)
    }

    fn refuse_if_must_complete(&self, how: &str) -> Result<()> {
        ensure!(
            !(self.must_complete && self.is_active()),
            Request,
            "an active collective, partitioned or lifecycle request can't be {how}"
        );
        Ok(())
    }

    /// Leaves the operation to the engine, which drops `extra` once that has ended.
    #[inline(never)]
    fn release(&mut self, cancels_receive: bool) -> Result<()> {
        self.phase = Phase::Completed;
        let (token, extra) = (std::mem::take(&mut self.token), self.extra.take());
        let generalized = if let Some(Extra::Generalized(generalized)) = extra.as_deref() {
            Some(generalized.clone())
        } else {
            None
        };
        if token != 0 {
            let keep = extra.map(|extra| extra as _);
            progress::change(|engine| {
                if cancels_receive { engine.give_up(token, keep) } else { engine.abandon(token, keep) }
            });
        }
        generalized.map_or(Ok(()), |generalized| generalized.release())
    }
}

impl Extra {
    #[inline]
    fn restart(&mut self) -> Option<&mut Restart<'static>> {
        let own = if let Extra::Staged(_, inner) = self { inner.as_deref_mut()? } else { self };
        if let Extra::Persistent(start, _) = own { Some(start) } else { None }
    }

    fn finish(self, outcome: Outcome) -> Outcome {
        match self {
            Extra::Then(finish) => finish(outcome),
            Extra::Persistent(..) => outcome,
            Extra::Generalized(generalized) => generalized.finish(),
            Extra::Staged(copies, inner) => {
                let outcome = inner.into_iter().fold(outcome, |outcome, extra| extra.finish(outcome));
                copies.copy_out();
                outcome
            }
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
