//! The forms in which an operation can be run. Every call whose name starts with `i` takes one.
//!
//! A form `Form<'a>` sees to it that the operation has ended before `'a` does, whatever becomes of its
//! request. That is what makes calls with borrowed buffers safe.

use super::any::Restart;
use super::{AnyRequest, Plan, Request};
use crate::base::profile::{self, TimedCall};
use crate::progress::{Handle, PersistentHold};
use crate::{Class, Error, Result};

/// How a call runs its operation, and what it returns. Every call whose name starts with `i` takes one first.
///
/// | form | the call returns | buffers |
/// | --- | --- | --- |
/// | [`Blocking`] | the result | borrowed for the call |
/// | [`Immediate`] | a [`Request`] | none, or `'static` |
/// | a [`Scope`](super::Scope) | a [`Request`] | borrowed until the scope ends |
/// | the lease of an [`Owned`](super::Owned) | a request that hands the buffers back | moved in |
/// | the lease of a [`Standing`](super::Standing) | a persistent request | owned, and reachable between runs |
/// | [`Persistent`] | an inactive [`AnyRequest`] | none, or `'static` |
///
/// The operation has ended before `'a` does, whatever becomes of its request.
pub trait Form<'a>: Sized {
    /// What the call returns, for an operation that yields a `T`.
    type Output<T: Send + 'static>;

    /// Runs or starts an operation that has no persistent form.
    #[doc(hidden)]
    fn once<P: Plan + 'a>(self, on: Option<&Handle>, plan: P) -> Result<Self::Output<P::Output>>;

    #[doc(hidden)]
    #[inline(always)]
    fn is_blocking(&self) -> bool {
        false
    }

    /// Times the call for a profile, under the name of its blocking form or under that of the others.
    #[doc(hidden)]
    #[inline(always)]
    #[track_caller]
    fn timed(&self, blocking: &'static str, other: &'static str) -> Option<TimedCall> {
        profile::call(if self.is_blocking() { blocking } else { other })
    }

    /// As `once`, for an operation that has a persistent form.
    #[doc(hidden)]
    #[inline(always)]
    fn start<P: Plan + Clone + Send + 'a>(self, on: &Handle, plan: P) -> Result<Self::Output<P::Output>> {
        self.once(Some(on), plan)
    }
}

/// The form in which a call waits for its operation, and returns the result.
#[derive(Clone, Copy, Debug)]
pub struct Blocking;

impl<'a> Form<'a> for Blocking {
    type Output<T: Send + 'static> = T;

    #[inline(always)]
    fn is_blocking(&self) -> bool {
        true
    }

    #[inline(always)]
    fn once<P: Plan + 'a>(self, on: Option<&Handle>, plan: P) -> Result<P::Output> {
        plan.run(on.map(|handle| &**handle))
    }
}

/// [`Blocking`], for a call that has found that there is no profile, and so spares a second branch as it ends.
pub(crate) struct Untimed;

impl<'a> Form<'a> for Untimed {
    type Output<T: Send + 'static> = T;

    #[inline(always)]
    fn is_blocking(&self) -> bool {
        true
    }

    #[inline(always)]
    fn timed(&self, _: &'static str, _: &'static str) -> Option<TimedCall> {
        None
    }

    #[inline(always)]
    fn once<P: Plan + 'a>(self, on: Option<&Handle>, plan: P) -> Result<P::Output> {
        Blocking.once(on, plan)
    }
}

/// The form in which a call returns a [`Request`] at once. It can't borrow a buffer; for that see
/// [`scope`](super::scope()) and [`Owned`](super::Owned).
#[derive(Clone, Copy, Debug)]
pub struct Immediate;

impl Form<'static> for Immediate {
    type Output<T: Send + 'static> = Request<'static, T>;

    #[inline(always)]
    fn once<P: Plan + 'static>(self, on: Option<&Handle>, plan: P) -> Result<Request<'static, P::Output>> {
        Ok(Request::new(plan.begin(on.map(|handle| &**handle))))
    }
}

/// The form of `MPI_Send_init` and its like: the call returns an inactive request that can be started any
/// number of times. It can't borrow a buffer; for that see [`Standing`](super::Standing).
#[derive(Clone, Copy, Debug)]
pub struct Persistent;

impl Form<'static> for Persistent {
    type Output<T: Send + 'static> = AnyRequest;

    fn once<P: Plan + 'static>(self, _: Option<&Handle>, _: P) -> Result<AnyRequest> {
        Err(Error::new(Class::UnsupportedOperation, "the operation has no persistent form"))
    }

    fn start<P: Plan + Clone + Send + 'static>(self, on: &Handle, plan: P) -> Result<AnyRequest> {
        // SAFETY: the plan borrows nothing.
        Ok(unsafe { persistent_request(on, plan) })
    }
}

/// An inactive request, each start of which begins a clone of `plan`.
///
/// # Safety
/// The request must be neither started nor active once anything that the plan borrows is gone.
pub(super) unsafe fn persistent_request<'a>(
    on: &Handle,
    mut plan: impl Plan + Clone + Send + 'a,
) -> AnyRequest {
    plan.make_persistent(on);
    let on = PersistentHold::new(on);
    let bytes = profile::take_bytes();
    let start: Restart<'a> = Box::new(move || {
        profile::add_bytes(|| bytes);
        // SAFETY: the caller's.
        Ok(unsafe { plan.clone().begin_borrowed(Some(&*on.handle()?)) })
    });
    // SAFETY: only the lifetime changes. Dropping a plan touches none of its buffers.
    AnyRequest::persistent(unsafe { std::mem::transmute::<Restart<'a>, Restart<'static>>(start) })
}

/// A form that is picked at run time, for language bindings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chosen {
    /// As [`Blocking`]. The call returns [`Started::Done`].
    Blocking,
    /// As [`Immediate`]. The call returns [`Started::Pending`].
    Immediate,
    /// As [`Persistent`]. The call returns [`Started::Inactive`].
    Persistent,
}

/// What a call in a [`Chosen`] form returns.
pub enum Started<T> {
    /// The result of a blocking call.
    Done(T),
    /// The active request of a nonblocking call.
    Pending(Request<'static, T>),
    /// A persistent request, to be started by [`AnyRequest::start`].
    Inactive(AnyRequest),
}

impl Form<'static> for Chosen {
    type Output<T: Send + 'static> = Started<T>;

    #[inline(always)]
    fn is_blocking(&self) -> bool {
        *self == Chosen::Blocking
    }

    /// A language binding times its own calls.
    #[inline(always)]
    fn timed(&self, _: &'static str, _: &'static str) -> Option<TimedCall> {
        None
    }

    #[inline(always)]
    fn once<P: Plan + 'static>(self, on: Option<&Handle>, plan: P) -> Result<Started<P::Output>> {
        match self {
            Chosen::Blocking => Blocking.once(on, plan).map(Started::Done),
            Chosen::Immediate => Immediate.once(on, plan).map(Started::Pending),
            Chosen::Persistent => Persistent.once(on, plan).map(Started::Inactive),
        }
    }

    #[inline(always)]
    fn start<P: Plan + Clone + Send + 'static>(self, on: &Handle, plan: P) -> Result<Started<P::Output>> {
        match self {
            Chosen::Persistent => Persistent.start(on, plan).map(Started::Inactive),
            _ => self.once(Some(on), plan),
        }
    }
}
