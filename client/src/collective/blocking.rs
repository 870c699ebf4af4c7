//! Taking an algorithm's steps in place, in a blocking call.
//!
//! Setting up a schedule takes longer than a small message between neighbours. An algorithm that needs no scratch memory
//! and runs none of the program's code can do without one: its steps wait in place, so its future never suspends, and the
//! compiler makes plain code of it.

use std::borrow::Borrow;
use std::future::ready;
use std::ops::Deref;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::ranks::{Messenger, Ranks, counts_differ};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::progress::{Guard, enter};
use crate::runtime::Needs;

pub(super) struct InPlace<'g, 's> {
    guard: &'g mut Guard,
    name: &'static str,
    pub ranks: Ranks<'s>,
}

/// Runs an algorithm as the blocking call of this name.
#[inline(always)]
pub(super) fn run<'s>(
    name: &'static str,
    object: &'s Object,
    algorithm: impl AsyncFnOnce(InPlace<'_, 's>) -> Result<()>,
) -> Result<()> {
    let mut guard = enter();
    guard.poll_if_due();
    guard.check(object, Needs::Everyone)?;
    let ranks = Ranks::new(object, guard.objects.next_tag(object.slot, false));
    match pin!(algorithm(InPlace { guard: &mut guard, name, ranks }))
        .poll(&mut Context::from_waker(Waker::noop()))
    {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("steps that wait in place never suspend"),
    }
}

impl<'s> Messenger<'s> for InPlace<'_, 's> {
    #[inline(always)]
    fn step(
        &mut self,
        sends: impl IntoIterator<Item = (usize, impl Borrow<Buffer<'s>>)>,
        receives: impl IntoIterator<Item = (usize, impl Borrow<Buffer<'s>>)>,
        must_fill: bool,
    ) -> impl Future<Output = Result<()>> {
        let (ranks, mut room) = (self.ranks, 0);
        let sends = sends.into_iter().map(
            #[inline(always)]
            |(to, data)| (ranks.outgoing(to, false), Needs::Everyone, data),
        );
        let receives = receives.into_iter().map(
            #[inline(always)]
            |(from, buffer)| {
                room += buffer.borrow().bytes();
                (ranks.wanted(from), buffer)
            },
        );
        let received = self.guard.transfer(self.name, ranks.object, sends, receives);
        ready(
            received.and_then(
                |status| if must_fill && status.bytes < room { Err(counts_differ()) } else { Ok(()) },
            ),
        )
    }
}

impl<'s> Deref for InPlace<'_, 's> {
    type Target = Ranks<'s>;

    #[inline(always)]
    fn deref(&self) -> &Ranks<'s> {
        &self.ranks
    }
}
