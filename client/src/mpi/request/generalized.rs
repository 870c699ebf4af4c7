//! Generalized requests: operations that the program runs itself. No lock is held during a callback.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

use super::{AnyRequest, Outcome, Request};
use crate::base::process::Process;
use crate::progress::enter;
use crate::runtime::Token;
use crate::{Result, Status, progress};

const COMPLETE: u8 = 1;
const RELEASED: u8 = 2;

/// The program's part in a generalized request.
pub trait Generalized: Send + Sync + 'static {
    /// The status of the operation, which has ended.
    fn query(&self) -> Result<Status>;

    /// Runs exactly once, when the operation has ended and its request is completed or freed.
    fn free(&self) -> Result<()> {
        Ok(())
    }

    fn cancel(&self, _has_ended: bool) -> Result<()> {
        Ok(())
    }
}

pub(super) struct General {
    callbacks: Box<dyn Generalized>,
    token: Token,
    state: AtomicU8,
}

impl General {
    pub fn query(&self) -> Outcome {
        Outcome::from_result(self.callbacks.query())
    }

    pub fn cancel(&self) -> Result<()> {
        self.callbacks.cancel(self.state.load(SeqCst) & COMPLETE != 0)
    }

    pub fn finish(&self) -> Outcome {
        let mut outcome = self.query();
        outcome.error = self.release().err().or(outcome.error);
        outcome
    }

    pub fn release(&self) -> Result<()> {
        if self.state.fetch_or(RELEASED, SeqCst) == COMPLETE { self.callbacks.free() } else { Ok(()) }
    }
}

/// Tells a generalized request that its operation has ended.
#[derive(Clone)]
pub struct Completer(Arc<General>);

impl Completer {
    /// `MPI_Grequest_complete`. A second call does nothing. If the request has been freed, this runs
    /// [`Generalized::free`] and returns its error.
    pub fn complete(&self) -> Result<()> {
        let former = self.0.state.fetch_or(COMPLETE, SeqCst);
        progress::change(|engine| engine.complete(self.0.token, Outcome::EMPTY));
        if former == RELEASED { self.0.callbacks.free() } else { Ok(()) }
    }

    /// Whether the operation has ended and its request is gone.
    pub fn is_finished(&self) -> bool {
        self.0.state.load(SeqCst) == COMPLETE | RELEASED
    }
}

impl Request<'static> {
    /// `MPI_Grequest_start`
    pub fn generalized(callbacks: impl Generalized) -> Result<(Request<'static>, Completer)> {
        Process::running()?;
        let token = enter().begin_manual();
        let general = Arc::new(General { callbacks: Box::new(callbacks), token, state: AtomicU8::new(0) });
        Ok((Request::new(AnyRequest::of_general(token, general.clone())), Completer(general)))
    }
}
