//! Long accesses: puts and gets whose data goes as a message on the window, and so by the fastest way that messages have.
//!
//! Each has a tag of its own, which the origin picks. Windows have no other messages with tags that are not negative.

use outrigger_proto::Proc;
use outrigger_proto::record::{Envelope, Kind};
use outrigger_proto::rma::{LongAccess, Run};
use outrigger_proto::route::URGENT;
use zerocopy::IntoBytes;

use super::Engine;
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::base::pattern::Pattern;
use crate::protocol::message::{Outgoing, Wanted};
use crate::protocol::one_sided::PendingAccess;
use crate::runtime::{Driver, Needs, Token};
use crate::{Class, Error, Result};

impl Engine {
    fn start_message(
        &mut self,
        window: &Object,
        peer: Proc,
        tag: i32,
        (buffer, sends): (&Buffer<'static>, bool),
    ) -> Result<Token> {
        if sends {
            let envelope = Envelope { id: window.id, source: self.rt.process.proc.0, tag };
            let outgoing = Outgoing { to: peer, envelope, synchronous: false, urgent: true };
            return self.messages.send_ahead(&mut self.rt, window, outgoing, buffer);
        }
        let started =
            self.receive(window, Wanted::from(peer, Pattern { source: peer.0, tag }), buffer, false)?;
        Ok(self.token_of(window, Ok(started)))
    }

    /// Starts a long access with an even `tag` for a put, and an odd one for a get. It returns the operation that has the
    /// buffer, and the one that `reply` makes from that, which ends when the target is done.
    pub fn start_long_access(
        &mut self,
        window: &Object,
        (target, run): (Proc, Run),
        (tag, buffer): (i32, &Buffer<'static>),
        reply: impl FnOnce(Token) -> PendingAccess,
    ) -> Result<[Token; 2]> {
        self.rt.check(window, Needs::Peer(target))?;
        let token = self.begin_access(window, Needs::Peer(target), PendingAccess::new(None, None));
        // This goes first, so that the target has its receive before the data comes.
        let access = LongAccess { window: window.id, token, run, tag: tag as u64 };
        self.rt.links.send(target, Kind::LongAccess as u8 | URGENT, &[access.as_bytes()]);
        let started = self.start_message(window, target, tag, (buffer, tag % 2 == 0));
        let message = self.rt.or_failed(window, started);
        if let Some(work) = self.rt.ops.work(token) {
            *work = crate::protocol::Work::Access(reply(message));
        }
        Ok([message, token])
    }

    pub(super) fn serve_long_access(&mut self, origin: Proc, access: LongAccess) {
        let Some((slot, bytes)) = self.one_sided.admit(&mut self.rt, origin, &access) else { return };
        let window = self.rt.objects.object(slot).clone();
        // A task that is being polled must not take the message for a step of its own.
        let task = self.rt.set_current_task(0);
        let started = self.start_message(&window, origin, access.tag as i32, (&bytes, access.tag % 2 == 1));
        let message = self.rt.or_failed(&window, started);
        self.rt.set_current_task(task);
        self.one_sided.answer_later(slot, message, origin, &access);
    }

    /// Refuses all accesses to a window from now on.
    pub fn close_window(&mut self, window: &Object) {
        self.one_sided.close(window.slot);
    }

    /// Ends the long accesses to memory that this rank has taken out of a window. Returns those on which a device may
    /// still work.
    pub fn abort_long_accesses(&mut self, window: &Object) -> Vec<Token> {
        let mut messages = self.one_sided.stray_messages(window.slot);
        messages.retain(|&message| {
            self.abort(message, Error::new(Class::Revoked, "the memory has left the window").into());
            self.rt.ops.is_pending(message)
        });
        messages
    }
}
