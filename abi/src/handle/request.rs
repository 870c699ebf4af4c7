//! Handles of requests. That of a plain one is the client's number for it, under two kinds of
//! its own, so it takes no place in the table.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

use outrigger::Result;
use outrigger::request::AnyRequest as Request;

use super::table::KIND_SHIFT;
use super::{Handle, Handled};

/// The top bits of the kinds 14 and 15, whose lowest bit is part of the number.
const NUMBERED: usize = 7;
const NUMBER_BITS: u32 = KIND_SHIFT + 1;

impl Handled for Request {}

/// A request that a call is working on.
pub enum Held {
    Listed(&'static mut Request),
    /// The handle still stands for it, so it is not dropped.
    Numbered(ManuallyDrop<Request>),
}

impl Handle<Request> {
    #[inline(always)]
    pub fn keep(request: Request) -> Result<Self> {
        match request.into_number() {
            Ok(number) => Ok(Handle::new(NUMBERED << NUMBER_BITS | number as usize)),
            Err(request) => Handle::insert(request),
        }
    }

    #[inline(always)]
    pub fn number(self) -> Option<u32> {
        (self.value() >> NUMBER_BITS == NUMBERED).then_some(self.value() as u32 % (1 << NUMBER_BITS))
    }

    #[inline(always)]
    pub fn hold(self) -> Result<Held> {
        let held = match self.number() {
            // SAFETY: the number came from `keep`, and MPI lets only one call at a time use a request.
            Some(number) => unsafe { Request::from_number(number) }
                .map(|request| Held::Numbered(ManuallyDrop::new(request))),
            None => self.get_mut().map(Held::Listed),
        };
        held.ok_or_else(|| self.invalid())
    }

    /// Frees the handle of a request that is spent.
    #[inline(always)]
    pub fn retire(&mut self) {
        // A spent request holds nothing to drop.
        let _ = self.number().is_none().then(|| self.remove().map(std::mem::forget));
        *self = Handle::NULL;
    }
}

impl Deref for Held {
    type Target = Request;

    #[inline(always)]
    fn deref(&self) -> &Request {
        match self {
            Held::Listed(request) => request,
            Held::Numbered(request) => request,
        }
    }
}

impl DerefMut for Held {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Request {
        match self {
            Held::Listed(request) => request,
            Held::Numbered(request) => request,
        }
    }
}
