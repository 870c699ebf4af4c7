//! The origin's half of an access: the operation that waits for its replies, or for its late copy.

use std::sync::Arc;

use outrigger_proto::rma::{Reply, ReplyStatus};
use zerocopy::TryFromBytes;

use super::{Exposed, OneSided};
use crate::base::buffer::Buffer;
use crate::base::process::corrupt;
use crate::base::threads::lock;
use crate::protocol::{Runtime, Work};
use crate::runtime::{Outcome, Token};
use crate::{Class, Datatype, Error, Status};

/// A buffer as an array of a target's elements. That is its packed form, unless elements have padding.
#[derive(Clone)]
pub(crate) struct Elements {
    pub buffer: Buffer<'static>,
    pub padded: Option<&'static Datatype>,
    pub bytes: usize,
}

impl Elements {
    pub fn store(&self, position: usize, data: &[u8]) {
        let Some(basic) = self.padded else { return self.buffer.unpack(position, data) };
        let packed = Buffer::of_items(data, basic).to_vec();
        self.buffer.unpack(position / basic.extent() as usize * basic.size(), &packed);
    }
}

pub(crate) struct PendingAccess {
    result: Option<Elements>,
    /// How many bytes of it are yet to come.
    left: usize,
    /// Where to leave a refusal, if no request will report it.
    window: Option<Arc<Exposed>>,
    /// The message that has the data of a long access, or 0.
    message: Token,
}

impl PendingAccess {
    /// One that ends when its replies have filled `result`, or at its first reply if it has none. It ends as cancelled
    /// if it has tried a lock that is busy, or if its late copy is declined.
    pub fn new(result: Option<Elements>, window: Option<Arc<Exposed>>) -> PendingAccess {
        PendingAccess { left: result.as_ref().map_or(0, |result| result.bytes), result, window, message: 0 }
    }

    /// One that ends at the reply to a long access, whose data goes by `message`.
    pub fn beside(message: Token, window: Option<Arc<Exposed>>) -> PendingAccess {
        PendingAccess { message, ..PendingAccess::new(None, window) }
    }
}

impl OneSided {
    /// If a long access has been refused, it returns its message, which the caller must end.
    pub fn take_reply(&mut self, rt: &mut Runtime, body: &[u8]) -> Option<(Token, Error)> {
        let (reply, data) =
            Reply::try_read_from_prefix(body).unwrap_or_else(|_| corrupt("a malformed reply"));
        let Some(Work::Access(access)) = rt.ops.work(reply.token) else { return None };
        let refusal = match reply.status {
            ReplyStatus::Done => {
                access.result.iter().for_each(|result| result.store(reply.position as usize, data));
                access.left -= data.len();
                if access.left == 0 {
                    rt.complete(reply.token, Outcome::EMPTY);
                }
                return None;
            }
            ReplyStatus::Busy => {
                rt.complete(reply.token, Outcome::of(Status::CANCELLED));
                return None;
            }
            ReplyStatus::OutOfRange => Error::new(Class::RmaRange, "the target has no such memory attached"),
            ReplyStatus::Poisoned => poisoned(),
            ReplyStatus::Gone => Error::new(Class::Revoked, "the target has freed the window"),
        };
        access.window.iter().for_each(|window| *lock(&window.refusal) = Some(refusal.clone()));
        let message = access.message;
        rt.complete(reply.token, refusal.clone().into());
        (message != 0).then_some((message, refusal))
    }

    pub fn take_ended_copy(&mut self, rt: &mut Runtime, token: Token, has_moved_all: bool) {
        rt.complete(token, if has_moved_all { Outcome::EMPTY } else { Outcome::of(Status::CANCELLED) });
    }
}

pub(crate) fn poisoned() -> Error {
    Error::new(Class::ProcFailed, "a rank died while it held the exclusive lock")
}
