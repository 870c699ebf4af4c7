//! An operation whose arguments have been checked, ready to be run in any [`Form`](super::Form).
//!
//! A nonblocking form reports faults only when its request is completed, so beginning never fails.

use super::AnyRequest;
use crate::Result;
use crate::base::object::Object;
use crate::progress::{Callback, Engine, Outcome, Round, Slot, Token, enter};

pub trait Plan {
    type Output: Send + 'static;

    fn run(self, object: Option<&Object>) -> Result<Self::Output>;

    fn begin(self, object: Option<&Object>) -> AnyRequest;

    /// Prepares the plan for being begun again and again.
    fn make_persistent(&mut self, _object: &Object) {}
}

impl Engine {
    /// The token of an operation that may have failed as it started.
    #[inline(always)]
    pub(crate) fn or_failed(&mut self, object: &Object, started: Result<Token>) -> Token {
        started.unwrap_or_else(|error| self.finished(object.slot, error.into()))
    }
}

/// An operation of many steps, as a function that gives its future.
#[derive(Clone)]
pub(crate) struct Task<S> {
    /// What `outrigger status` calls it.
    name: &'static str,
    start: S,
    callback: Callback,
    is_fixed: bool,
    kept_tag: Option<i32>,
}

impl<S> Task<S> {
    #[inline(always)]
    pub fn new<F>(name: &'static str, start: S) -> Task<S>
    where
        S: FnOnce(Round) -> F,
    {
        Task { name, start, callback: Callback::None, is_fixed: true, kept_tag: None }
    }

    /// Tells which of the program's code it may run.
    #[inline(always)]
    pub fn with_callback(self, callback: Callback) -> Task<S> {
        Task { callback, ..self }
    }

    /// Lets its request be freed while it is active, as one that is not collective may be.
    #[inline(always)]
    pub fn loose(self) -> Task<S> {
        Task { is_fixed: false, ..self }
    }
}

impl<T, F, S> Plan for Task<S>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + 'static,
    S: FnOnce(Round) -> F + Send,
{
    type Output = T;

    #[inline(always)]
    fn run(self, object: Option<&Object>) -> Result<T> {
        let mut inside = enter();
        inside.cx().heed();
        inside.run(self.name, object, self.start)
    }

    fn begin(self, object: Option<&Object>) -> AnyRequest {
        let inside = enter();
        inside.cx().heed();
        AnyRequest::new(
            inside.cx().spawn(self.name, object, self.callback, self.kept_tag, self.start),
            self.is_fixed,
        )
    }

    fn make_persistent(&mut self, object: &Object) {
        self.kept_tag = Some(enter().cx().engine().draw_tag(object.slot, true));
    }
}

/// A lifecycle operation that needed no one else, and has its result.
pub(crate) struct Ready<T>(pub Result<T>);

impl<T: Send + 'static> Plan for Ready<T> {
    type Output = T;

    #[inline(always)]
    fn run(self, _: Option<&Object>) -> Result<T> {
        self.0
    }

    fn begin(self, object: Option<&Object>) -> AnyRequest {
        let outcome = Outcome::from_result(self.0);
        AnyRequest::new(
            enter().cx().engine().finished(object.map_or(Slot::NONE, |object| object.slot), outcome),
            true,
        )
    }
}

/// A lifecycle operation that the engine has already.
pub(crate) struct Begun(pub Token);

impl Plan for Begun {
    type Output = ();

    fn run(self, object: Option<&Object>) -> Result<()> {
        self.begin(object).wait().into_result()
    }

    fn begin(self, _: Option<&Object>) -> AnyRequest {
        AnyRequest::new(self.0, true)
    }
}
