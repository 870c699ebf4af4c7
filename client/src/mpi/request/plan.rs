//! An operation whose arguments have been checked, ready to be run in any [`Form`](super::Form).
//!
//! A nonblocking form reports faults only when its request is completed, so beginning never fails.

use std::marker::PhantomData;

use super::AnyRequest;
use crate::Result;
use crate::base::object::{Object, Slot};
use crate::base::op::Callback;
use crate::progress::{Start, enter};
use crate::runtime::{Outcome, Token};

pub trait Plan: Sized {
    type Output: Send + 'static;

    /// Runs it to its end.
    fn run(self, object: Option<&Object>) -> Result<Self::Output>;

    /// Starts it.
    ///
    /// # Safety
    /// The operation must have ended before anything that the plan borrows is gone.
    unsafe fn begin_borrowed(self, object: Option<&Object>) -> AnyRequest;

    /// Starts one that borrows nothing.
    #[inline(always)]
    fn begin(self, object: Option<&Object>) -> AnyRequest
    where
        Self: 'static,
    {
        // SAFETY: there is nothing to outlive.
        unsafe { self.begin_borrowed(object) }
    }

    /// Prepares the plan for being begun again and again.
    fn make_persistent(&mut self, _object: &Object) {}
}

/// An operation of many steps, as an async function of its schedule. It borrows for `'a`.
#[derive(Clone)]
pub(crate) struct Task<'a, S> {
    /// What `outrigger status` calls it.
    name: &'static str,
    start: S,
    callback: Callback,
    must_complete: bool,
    persistent_tag: Option<i32>,
    borrows: PhantomData<&'a mut &'a ()>,
}

impl<'a, S> Task<'a, S> {
    #[inline(always)]
    pub fn new<T>(name: &'static str, start: S) -> Self
    where
        S: for<'s> AsyncFnOnce(Start<'s, 'a>) -> Result<T>,
    {
        Task {
            name,
            start,
            callback: Callback::None,
            must_complete: true,
            persistent_tag: None,
            borrows: PhantomData,
        }
    }

    /// Tells which of the program's code it may run.
    #[inline(always)]
    pub fn with_callback(self, callback: Callback) -> Self {
        Task { callback, ..self }
    }

    /// Lets its request be freed while it is active, as one that is not collective may be.
    #[inline(always)]
    pub fn freeable(self) -> Self {
        Task { must_complete: false, ..self }
    }
}

impl<'a, T, S> Plan for Task<'a, S>
where
    T: Send + 'static,
    S: for<'s> AsyncFnOnce(Start<'s, 'a>) -> Result<T> + Send + 'a,
{
    type Output = T;

    #[inline(always)]
    fn run(self, object: Option<&Object>) -> Result<T> {
        let mut guard = enter();
        guard.poll_if_due();
        guard.run(self.name, object, self.start)
    }

    unsafe fn begin_borrowed(self, object: Option<&Object>) -> AnyRequest {
        let mut guard = enter();
        guard.poll_if_due();
        // SAFETY: the caller's.
        let token =
            unsafe { guard.spawn((self.name, self.callback, self.persistent_tag), object, self.start) };
        AnyRequest::new(token, self.must_complete)
    }

    fn make_persistent(&mut self, object: &Object) {
        self.persistent_tag = Some(enter().objects.next_tag(object.slot, true));
    }
}

/// An operation that needed no one else, and has its result.
pub(crate) struct Ready<T>(pub Result<T>);

impl<T: Send + 'static> Plan for Ready<T> {
    type Output = T;

    #[inline(always)]
    fn run(self, _: Option<&Object>) -> Result<T> {
        self.0
    }

    unsafe fn begin_borrowed(self, object: Option<&Object>) -> AnyRequest {
        let outcome = Outcome::from_result(self.0);
        AnyRequest::new(enter().finished(object.map_or(Slot::NONE, |object| object.slot), outcome), true)
    }
}

/// A lifecycle operation that the engine has already.
pub(crate) struct Begun(pub Token);

impl Plan for Begun {
    type Output = ();

    fn run(self, object: Option<&Object>) -> Result<()> {
        self.begin(object).wait().into_result()
    }

    unsafe fn begin_borrowed(self, _: Option<&Object>) -> AnyRequest {
        AnyRequest::new(self.0, true)
    }
}
