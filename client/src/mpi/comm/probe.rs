//! Probes, and receives of the messages that they have matched.

use super::Comm;
use super::point::{on, without_peer};
use crate::base::buffer::Buffer;
use crate::base::errhandler::Owner;
use crate::base::object::Object;
use crate::base::pattern::Pattern;
use crate::mpi::request::{AnyRequest, Blocking, Form, Plan, Ready};
use crate::progress::{Engine, Handle, enter};
use crate::protocol::message::{Arrival, Wanted};
use crate::runtime::{Needs, Reason};
use crate::{Class, Peer, Result, Room, Status};

/// A message that a matched probe has set aside, so that no other receive gets it.
pub struct Message(Option<Box<(Handle, Arrival)>>);

struct MatchedReceive<'a>(Arrival, Buffer<'a>);

impl Plan for MatchedReceive<'_> {
    type Output = Status;

    fn run(self, object: Option<&Object>) -> Result<Status> {
        let mut guard = enter();
        // SAFETY: the receive is waited for.
        let started = guard.receive_claimed(on(object), self.0, unsafe { self.1.unbounded() });
        let token = guard.token_of(on(object), started);
        guard.wait_for(token).into_result()
    }

    unsafe fn begin_borrowed(self, object: Option<&Object>) -> AnyRequest {
        let mut guard = enter();
        // SAFETY: the caller's.
        let started = guard.receive_claimed(on(object), self.0, unsafe { self.1.unbounded() });
        AnyRequest::new(guard.token_of(on(object), started), false)
    }
}

impl Message {
    /// `MPI_MESSAGE_NO_PROC`: what a probe of [`Peer::Null`] gives.
    pub const NULL: Message = Message(None);

    /// The holder of its communicator's error handler; `None` for [`Message::NULL`].
    pub fn owner(&self) -> Option<&Owner> {
        self.0.as_ref().map(|message| message.0.owner())
    }

    pub fn recv<'a>(self, room: impl Into<Room<'a>>) -> Result<Status> {
        self.irecv(Blocking, room)
    }

    pub fn irecv<'a, F: Form<'a>>(self, form: F, room: impl Into<Room<'a>>) -> Result<F::Output<Status>> {
        match self.0.map(|message| *message) {
            Some((handle, arrival)) => form.once(Some(&handle), MatchedReceive(arrival, room.into().0)),
            None => form.once(None, Ready(Ok(Status::NULL))),
        }
    }
}

impl Comm {
    /// Waits for a message, and tells of it without receiving it.
    pub fn probe(&self, from: impl Into<Peer>, tag: impl Into<Option<i32>>) -> Result<Status> {
        let Some(wanted) = self.wanted(from.into(), tag.into())? else { return without_peer(self) };
        self.await_message(wanted, Engine::probe)
    }

    /// `MPI_Iprobe`
    pub fn try_probe(&self, from: impl Into<Peer>, tag: impl Into<Option<i32>>) -> Result<Option<Status>> {
        let Some(wanted) = self.wanted(from.into(), tag.into())? else { return without_peer(self).map(Some) };
        self.look_for_message(wanted, Engine::probe)
    }

    /// `MPI_Mprobe`
    pub fn claim(&self, from: impl Into<Peer>, tag: impl Into<Option<i32>>) -> Result<(Message, Status)> {
        let Some(wanted) = self.wanted(from.into(), tag.into())? else {
            return Ok((Message::NULL, without_peer(self)?));
        };
        self.await_message(wanted, set_aside)
    }

    /// `MPI_Improbe`
    pub fn try_claim(
        &self,
        from: impl Into<Peer>,
        tag: impl Into<Option<i32>>,
    ) -> Result<Option<(Message, Status)>> {
        let Some(wanted) = self.wanted(from.into(), tag.into())? else {
            return Ok(Some((Message::NULL, without_peer(self)?)));
        };
        self.look_for_message(wanted, set_aside)
    }

    fn await_message<T>(&self, wanted: Wanted, find: Find<T>) -> Result<T> {
        let mut guard = enter();
        guard.poll();
        guard.wait(|| Reason::Probe(self.slot, wanted.pattern), |engine| self.look(engine, wanted, find))
    }

    fn look_for_message<T>(&self, wanted: Wanted, find: Find<T>) -> Result<Option<T>> {
        let mut found = None;
        enter().test(|engine| {
            found = self.look(engine, wanted, find);
            found.is_some()
        });
        found.transpose()
    }

    fn look<T>(&self, engine: &mut Engine, wanted: Wanted, find: Find<T>) -> Option<Result<T>> {
        find(engine, self, wanted.pattern).map(Ok).or_else(|| {
            let checked = match wanted.from {
                Some(from) => engine.check(self, Needs::Peer(from)),
                None => engine.check_wildcard(self, Class::ProcFailed),
            };
            checked.err().map(Err)
        })
    }
}

type Find<T> = fn(&mut Engine, &Object, Pattern) -> Option<T>;

fn set_aside(engine: &mut Engine, object: &Object, pattern: Pattern) -> Option<(Message, Status)> {
    let arrival = engine.claim(object, pattern)?;
    let status = arrival.status();
    Some((Message(Some(Box::new((engine.share(object.slot), arrival)))), status))
}
