//! The forms in which an operation can be run. Every call whose name starts with `i` takes one.
//!
//! A form `Form<'a>` sees to it that the operation has ended before `'a` does, whatever becomes of its
//! request. That is what makes calls with borrowed buffers safe.

use super::{AnyRequest, Plan, Request};
use crate::base::object::{Handle, Standby};
use crate::{Class, Error, Result};

pub trait Form<'a>: Sized {
    /// What the call returns, for an operation that yields a `T`.
    type Output<T: Send + 'static>;

    #[doc(hidden)]
    fn once<P: Plan>(self, on: Option<&Handle>, plan: P) -> Result<Self::Output<P::Output>>;

    #[doc(hidden)]
    #[inline(always)]
    fn is_blocking(&self) -> bool {
        false
    }

    /// For operations that have a persistent form.
    #[doc(hidden)]
    #[inline(always)]
    fn start<P: Plan + Clone + Send + 'static>(
        self,
        on: &Handle,
        plan: P,
    ) -> Result<Self::Output<P::Output>> {
        self.once(Some(on), plan)
    }
}

/// The call returns the operation's result.
#[derive(Clone, Copy, Debug)]
pub struct Blocking;

impl Form<'_> for Blocking {
    type Output<T: Send + 'static> = T;

    #[inline(always)]
    fn is_blocking(&self) -> bool {
        true
    }

    #[inline(always)]
    fn once<P: Plan>(self, on: Option<&Handle>, plan: P) -> Result<P::Output> {
        plan.run(on.map(|handle| &**handle))
    }
}

/// The call returns a request at once. It borrows nothing; for that see [`scope`](super::scope) and
/// [`Owned`](super::Owned).
#[derive(Clone, Copy, Debug)]
pub struct Immediate;

impl Form<'static> for Immediate {
    type Output<T: Send + 'static> = Request<'static, T>;

    #[inline(always)]
    fn once<P: Plan>(self, on: Option<&Handle>, plan: P) -> Result<Request<'static, P::Output>> {
        Ok(Request::new(plan.begin(on.map(|handle| &**handle))))
    }
}

/// The call returns an inactive request that can be started any number of times. It borrows nothing;
/// for that see [`Standing`](super::Standing).
#[derive(Clone, Copy, Debug)]
pub struct Persistent;

impl Form<'static> for Persistent {
    type Output<T: Send + 'static> = AnyRequest;

    fn once<P: Plan>(self, _: Option<&Handle>, _: P) -> Result<AnyRequest> {
        Err(Error::new(Class::UnsupportedOperation, "the operation has no persistent form"))
    }

    fn start<P: Plan + Clone + Send + 'static>(self, on: &Handle, mut plan: P) -> Result<AnyRequest> {
        plan.make_persistent(on);
        let on = Standby::new(on);
        Ok(AnyRequest::persistent(move || Ok(plan.clone().begin(Some(&*on.handle()?)))))
    }
}

/// A form that is picked at run time, for language bindings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chosen {
    Blocking,
    Immediate,
    Persistent,
}

/// What a call in a [`Chosen`] form returns.
pub enum Started<T> {
    Done(T),
    Pending(Request<'static, T>),
    Inactive(AnyRequest),
}

impl Form<'static> for Chosen {
    type Output<T: Send + 'static> = Started<T>;

    #[inline(always)]
    fn is_blocking(&self) -> bool {
        *self == Chosen::Blocking
    }

    #[inline(always)]
    fn once<P: Plan>(self, on: Option<&Handle>, plan: P) -> Result<Started<P::Output>> {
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
