//! Requests: operations that have started and that the program has yet to complete.
//!
//! A [`Request`] knows the type of its result, and is also a future. An [`AnyRequest`] does not; it is
//! what language bindings keep, and what [`complete`] takes many of.
//!
//! The [`Form`] that a call is given decides whether it blocks, or returns a request, and how long its buffers
//! are borrowed. Once started, an operation advances without further calls, unless it has to run the program's
//! code.
//!
//! ```no_run
//! # let world = outrigger::init()?;
//! use outrigger::{Immediate, Info};
//!
//! let mut request = world.idup(Immediate, &Info::new())?;
//! let duplicate = loop {
//!     match request.test() {
//!         Some(result) => break result?,
//!         None => { /* Compute for a while. */ }
//!     }
//! };
//! # Ok::<(), outrigger::Error>(())
//! ```
//!
//! A request can be awaited under any executor:
//!
//! ```no_run
//! use outrigger::{Comm, Immediate, Result};
//!
//! async fn halves(comm: &Comm) -> Result<Option<Comm>> {
//!     let is_upper = comm.rank() >= comm.size() / 2;
//!     comm.isplit(Immediate, Some(is_upper.into()), 0)?.await
//! }
//! ```

mod any;
mod form;
mod future;
mod generalized;
mod many;
mod number;
mod owned;
mod plan;
mod scope;

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

pub use self::any::{AnyRequest, Staging};
pub(crate) use self::form::Untimed;
pub use self::form::{Blocking, Chosen, Form, Immediate, Persistent, Started};
pub use self::generalized::{Completer, Generalized};
pub use self::many::{Manner, Quorum, Requests, Tally, complete, wait_all, wait_any};
pub use self::number::{NumberedRequests, complete_numbered, complete_quorum};
pub use self::owned::{Lease, Leased, Owned, Standing};
pub(crate) use self::plan::{Begun, Plan, Ready, Task};
pub use self::scope::{Scope, scope};
use crate::base::profile;
pub use crate::runtime::Outcome;
use crate::{Result, Status};

/// A started operation that yields a `T`, and whose buffers are borrowed for `'a`.
///
/// Dropping it never waits: a receive that has no message yet is cancelled, and anything else ends by
/// itself.
#[must_use = "an operation's errors are reported when its request is completed"]
pub struct Request<'a, T = Status> {
    any: AnyRequest,
    borrows: PhantomData<&'a ()>,
    yields: PhantomData<fn() -> T>,
}

impl<'a, T: Send + 'static> Request<'a, T> {
    #[inline(always)]
    pub(crate) fn new(any: AnyRequest) -> Self {
        Request { any, borrows: PhantomData, yields: PhantomData }
    }

    /// `MPI_Wait`: blocks until the operation has ended, and returns its result.
    ///
    /// # Panics
    /// If the request has been completed.
    #[track_caller]
    pub fn wait(mut self) -> Result<T> {
        self.wait_in_place()
    }

    /// As [`Request::wait`], but after [`Class::ProcFailedPending`](crate::Class) the request can be
    /// waited for again.
    ///
    /// # Panics
    /// If the request has been completed.
    #[track_caller]
    pub fn wait_in_place(&mut self) -> Result<T> {
        let _call = profile::call("Request::wait");
        self.active().wait().into_result()
    }

    /// `MPI_Test`: makes progress, and returns the result if the operation has ended. That completes the
    /// request.
    ///
    /// # Panics
    /// If the request has been completed.
    #[track_caller]
    pub fn test(&mut self) -> Option<Result<T>> {
        let _call = profile::call("Request::test");
        self.active().test().map(Outcome::into_result)
    }

    /// `MPI_Cancel`: tries to end a send or receive that has not been matched. The request must still be
    /// completed, and [`Status::cancelled`] then tells whether it worked.
    pub fn cancel(&mut self) -> Result<()> {
        self.any.cancel()
    }

    /// Passes the result through `finish`, on the thread that completes the request.
    pub fn then<U: Send + 'static>(
        self,
        finish: impl FnOnce(Result<T>) -> Result<U> + Send + 'static,
    ) -> Request<'a, U> {
        Request::new(self.any.then(|outcome| Outcome::from_result(finish(outcome.into_result()))))
    }

    fn active(&mut self) -> &mut AnyRequest {
        assert!(self.any.is_active(), "the request has been completed already");
        &mut self.any
    }
}

impl<T> Request<'static, T> {
    /// Forgets the type of the result, so that requests of all kinds can be kept together.
    #[inline(always)]
    pub fn into_any(self) -> AnyRequest {
        self.any
    }
}

impl<T: Send + 'static> Future for Request<'_, T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.active().poll(context.waker()).map(Outcome::into_result)
    }
}
