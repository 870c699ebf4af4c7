//! Which of a call's twins was called, and where its status or request goes.
//!
//! A binding passes [`Form::chosen`] to the client, and what comes back to one of the other methods.
//! All of it is inlined, so each twin keeps only its own branch.

use outrigger::request::{Chosen, Started};
use outrigger::{Info, Result, Status};

use super::{Out, Statuses};
use crate::handle::{Handle, Handled, Pending};
use crate::object::Request;

#[derive(Clone, Copy)]
pub struct Form {
    chosen: Chosen,
    status: Statuses,
    request: Option<Out<Handle<Request>>>,
}

/// A result that is all in a status.
pub trait Reported: Send + 'static {
    fn status(self) -> Status;
}

impl Reported for Status {
    #[inline(always)]
    fn status(self) -> Status {
        self
    }
}

impl Reported for () {
    #[inline(always)]
    fn status(self) -> Status {
        Status::EMPTY
    }
}

impl Form {
    #[inline(always)]
    pub fn blocking() -> Form {
        Form::with_status(Statuses::IGNORED)
    }

    #[inline(always)]
    pub fn with_status(status: Statuses) -> Form {
        Form { chosen: Chosen::Blocking, status, request: None }
    }

    #[inline(always)]
    pub fn nonblocking(request: Out<Handle<Request>>) -> Form {
        Form { chosen: Chosen::Immediate, status: Statuses::IGNORED, request: Some(request) }
    }

    #[inline(always)]
    pub fn persistent(request: Out<Handle<Request>>) -> Form {
        Form { chosen: Chosen::Persistent, ..Form::nonblocking(request) }
    }

    /// No hint has an effect on a persistent operation.
    #[inline(always)]
    pub fn persistent_with_hints(_: Info, request: Out<Handle<Request>>) -> Form {
        Form::persistent(request)
    }

    #[inline(always)]
    pub fn chosen(self) -> Chosen {
        self.chosen
    }

    #[inline(always)]
    fn keep(self, request: Request) -> Result<()> {
        self.request.expect("a form that gives a request has a place for it").set(Handle::keep(request)?)
    }

    /// For an operation with no output but a status.
    #[inline(always)]
    pub fn finish<T: Reported>(self, started: Result<Started<T>>) -> Result<()> {
        match started {
            Ok(Started::Done(done)) => self.status.report(Ok(done.status())),
            Ok(Started::Pending(request)) => self.keep(request.into_any()),
            Ok(Started::Inactive(request)) => self.keep(request),
            Err(error) => self.status.report(Err(error)),
        }
    }

    /// For an operation with outputs. `store` gets its result, now or when its request is completed.
    #[inline(always)]
    pub fn deliver<T: Send + 'static>(
        self,
        started: Result<Started<T>>,
        store: impl FnOnce(Result<T>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        match started {
            Ok(Started::Done(done)) => store(Ok(done)),
            Ok(Started::Pending(request)) => self.keep(request.then(store).into_any()),
            Ok(Started::Inactive(request)) => self.keep(request),
            Err(error) => store(Err(error)),
        }
    }

    /// For a constructor. The handle is null if there is no object, or an error.
    #[inline(always)]
    pub fn construct<K: Handled + Send, T: Into<Option<K>> + Send + 'static>(
        self,
        new: Out<Handle<K>>,
        started: Result<Started<T>>,
    ) -> Result<()> {
        self.construct_with(new, started, |made| Ok(made.into()))
    }

    /// As [`Form::construct`]. `prepare` gets the result before the program does.
    #[inline(always)]
    pub fn construct_with<K: Handled + Send, T: Send + 'static>(
        self,
        new: Out<Handle<K>>,
        started: Result<Started<T>>,
        prepare: impl FnOnce(T) -> Result<Option<K>> + Send + 'static,
    ) -> Result<()> {
        new.set(Handle::NULL)?;
        let started = match started? {
            Started::Done(made) => return prepare(made)?.map_or(Ok(()), |object| new.put(object)),
            pending => pending,
        };
        // Programs copy the handle before they complete the request.
        let pending = Pending::new()?;
        new.set(pending.handle())?;
        self.deliver(Ok(started), move |made| match made.and_then(prepare) {
            Ok(Some(object)) => {
                pending.fill(object);
                Ok(())
            }
            nothing => new.set(Handle::NULL).and(nothing.map(drop)),
        })
    }
}
