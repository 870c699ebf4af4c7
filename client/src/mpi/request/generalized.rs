//! Generalized requests: operations that the program runs itself.
//!
//! The free callback runs in whichever comes last, the end of the operation or the release of its request. No
//! lock is held during a callback.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

use super::{AnyRequest, Outcome, Request};
use crate::base::process::Process;
use crate::progress::enter;
use crate::runtime::Token;
use crate::{Result, Status, progress};

/// The program has said that the operation has ended.
const COMPLETE: u8 = 1;
/// The request has been completed or freed.
const RELEASED: u8 = 2;

/// The callbacks of a [generalized request](Request::generalized). They may call the library.
pub trait Generalized: Send + Sync + 'static {
    /// `query_fn`: the status or the error of the operation, which has ended.
    fn query(&self) -> Result<Status>;

    /// `free_fn`: runs exactly once, when the operation has ended and its request is completed or freed.
    fn free(&self) -> Result<()> {
        Ok(())
    }

    /// `cancel_fn`: runs when the request is cancelled, and is told whether [`Completer::complete`] has been
    /// called.
    fn cancel(&self, _has_ended: bool) -> Result<()> {
        Ok(())
    }
}

/// What a generalized request shares with its [`Completer`].
pub(super) struct GeneralizedState {
    callbacks: Box<dyn Generalized>,
    token: Token,
    flags: AtomicU8,
}

impl GeneralizedState {
    pub fn query(&self) -> Outcome {
        Outcome::from_result(self.callbacks.query())
    }

    pub fn cancel(&self) -> Result<()> {
        self.callbacks.cancel(self.flags.load(SeqCst) & COMPLETE != 0)
    }

    /// Runs the callbacks of a wait or test. If both fail, the error of `free` is reported.
    pub fn finish(&self) -> Outcome {
        let mut outcome = self.query();
        outcome.error = self.release().err().or(outcome.error);
        outcome
    }

    pub fn release(&self) -> Result<()> {
        if self.flags.fetch_or(RELEASED, SeqCst) == COMPLETE { self.callbacks.free() } else { Ok(()) }
    }
}

/// Tells a generalized request that its operation has ended.
#[derive(Clone)]
pub struct Completer(Arc<GeneralizedState>);

impl Completer {
    /// `MPI_Grequest_complete`. A second call does nothing. If the request has been freed, this runs
    /// [`Generalized::free`] and returns its error.
    pub fn complete(&self) -> Result<()> {
        let former = self.0.flags.fetch_or(COMPLETE, SeqCst);
        progress::change(|engine| engine.complete(self.0.token, Outcome::EMPTY));
        if former == RELEASED { self.0.callbacks.free() } else { Ok(()) }
    }

    /// Whether the operation has ended and its request is gone.
    pub fn is_finished(&self) -> bool {
        self.0.flags.load(SeqCst) == COMPLETE | RELEASED
    }
}

impl Request<'static> {
    /// `MPI_Grequest_start`: a request for work that the program does itself. It ends when the [`Completer`]
    /// says so, and can be waited for along with any others.
    ///
    /// ```no_run
    /// # let world = outrigger::init()?;
    /// use outrigger::request::Generalized;
    /// use outrigger::{Request, Result, Status};
    ///
    /// struct Work;
    ///
    /// impl Generalized for Work {
    ///     fn query(&self) -> Result<Status> {
    ///         Ok(Status { bytes: 512, ..Status::EMPTY })
    ///     }
    /// }
    ///
    /// let (request, completer) = Request::generalized(Work)?;
    /// std::thread::spawn(move || completer.complete());
    /// assert_eq!(request.wait()?.bytes, 512);
    /// # Ok::<(), outrigger::Error>(())
    /// ```
    pub fn generalized(callbacks: impl Generalized) -> Result<(Request<'static>, Completer)> {
        Process::running()?;
        let token = enter().begin_manual();
        let state =
            Arc::new(GeneralizedState { callbacks: Box::new(callbacks), token, flags: AtomicU8::new(0) });
        Ok((Request::new(AnyRequest::generalized(token, state.clone())), Completer(state)))
    }
}
