//! The sends and receives of one step of a blocking call. The call waits for them in place, and so needs no schedule.

use std::borrow::Borrow;

use smallvec::SmallVec;

use super::Guard;
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::protocol::message::{Outgoing, Received, Wanted};
use crate::runtime::{Needs, Reason, ShortStatus, Token};
use crate::{Error, Result, Status};

/// What has not ended well at once. If the call unwinds, its operations are scrapped.
struct Unfinished<'a> {
    guard: &'a mut Guard,
    /// Boxed, so that a step which has none pays one test for it.
    rest: Option<Box<Leftovers>>,
}

/// Each array has the receives' part first, and the sends'.
#[derive(Default)]
struct Leftovers {
    tokens: [SmallVec<[Token; 4]>; 2],
    errors: [Option<Error>; 2],
}

const RECEIVES: usize = 0;
const SENDS: usize = 1;

#[inline(never)]
fn add(rest: Option<Box<Leftovers>>, side: usize, started: Result<Token>) -> Box<Leftovers> {
    let mut rest = rest.unwrap_or_default();
    match started {
        Ok(token) => rest.tokens[side].push(token),
        Err(error) => _ = rest.errors[side].get_or_insert(error),
    }
    rest
}

#[cold]
fn scrap(guard: &mut Guard, rest: &Leftovers) {
    rest.tokens.iter().flatten().for_each(|&token| guard.scrap(token));
}

impl Drop for Unfinished<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(rest) = self.rest.take() {
            scrap(self.guard, &rest);
        }
    }
}

/// Returns the status of the last receive that ended here, with the bytes of them all.
#[inline(never)]
fn finish(
    guard: &mut Guard,
    rest: Box<Leftovers>,
    name: &'static str,
    object: &Object,
    mut received: ShortStatus,
) -> Result<ShortStatus> {
    let mut unfinished = Unfinished { guard, rest: Some(rest) };
    for side in [RECEIVES, SENDS] {
        while let Some(rest) = &mut unfinished.rest
            && let Some(token) = rest.tokens[side].pop()
        {
            match unfinished
                .guard
                .wait_because(|| Reason::Steps(name, object.slot), token)
                .into_result::<Status>()
            {
                Ok(status) if side == RECEIVES => {
                    received = ShortStatus { bytes: received.bytes + status.bytes, ..ShortStatus::of(status) }
                }
                Ok(_) => {}
                Err(error) => _ = rest.errors[side].get_or_insert(error),
            }
        }
    }
    unfinished.guard.run_deferred();
    let error = unfinished.rest.take().and_then(|rest| rest.errors.into_iter().flatten().next());
    error.map_or(Ok(received), Err)
}

impl Guard {
    /// Sends and receives for the blocking call of this name. All run to their ends, so that one message which does not
    /// fit leaves no other rank waiting, and a receive's error comes first. It returns the status of a receive, with the
    /// bytes of them all.
    #[inline(always)]
    pub fn transfer<'a>(
        &mut self,
        name: &'static str,
        object: &Object,
        sends: impl IntoIterator<Item = (Outgoing, Needs, impl Borrow<Buffer<'a>>)>,
        receives: impl IntoIterator<Item = (Wanted, impl Borrow<Buffer<'a>>)>,
    ) -> Result<ShortStatus> {
        let (mut step, mut received) = (Unfinished { guard: self, rest: None }, ShortStatus::EMPTY);
        for (outgoing, needs, data) in sends {
            // SAFETY: the send is waited for or scrapped.
            match step.guard.send(object, &outgoing, unsafe { data.borrow().unbounded() }, needs) {
                Ok(0) => {}
                started => step.rest = Some(add(step.rest.take(), SENDS, started)),
            }
        }
        for (wanted, room) in receives {
            // SAFETY: the receive is waited for or scrapped.
            let room = unsafe { room.borrow().unbounded() };
            let started = match step.guard.receive(object, wanted, room, step.rest.is_none()) {
                Ok(Received::Now(short)) => {
                    received = ShortStatus { bytes: received.bytes + short.bytes, ..short };
                    continue;
                }
                Ok(Received::Later(token)) => Ok(token),
                Err(error) => Err(error),
            };
            step.rest = Some(add(step.rest.take(), RECEIVES, started));
        }
        match step.rest.take() {
            None => Ok(received),
            Some(rest) => finish(step.guard, rest, name, object, received),
        }
    }
}
