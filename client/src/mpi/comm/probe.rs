//! Probes, and receives of the messages that they have matched.

use super::Comm;
use super::point::{Wanted, on, without_peer};
use crate::base::buffer::Buffer;
use crate::base::errhandler::Owner;
use crate::base::object::{Handle, Object};
use crate::mpi::request::{AnyRequest, Blocking, Form, Plan, Ready};
use crate::progress::{Arrival, Engine, Needs, Pattern, Reason, enter};
use crate::{Class, Peer, Result, Room, Status};

/// A message that a matched probe has set aside, so that no other receive gets it.
pub struct Message(Option<Box<(Handle, Arrival)>>);

struct Receiving(Arrival, Buffer);

impl Plan for Receiving {
    type Output = Status;

    fn run(self, object: Option<&Object>) -> Result<Status> {
        self.begin(object).wait().into_result()
    }

    fn begin(self, object: Option<&Object>) -> AnyRequest {
        let inside = enter();
        let mut engine = inside.cx().engine();
        let started = engine.receive_claimed(on(object), self.0, &self.1, Needs::Object);
        AnyRequest::new(engine.or_failed(on(object), started), false)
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
            Some((handle, arrival)) => form.once(Some(&handle), Receiving(arrival, room.into().0)),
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
        let mut inside = enter();
        inside.cx().progress();
        inside
            .wait(|| Reason::Probe(self.slot, wanted.pattern), |cx| self.look(&mut cx.engine(), wanted, find))
    }

    fn look_for_message<T>(&self, wanted: Wanted, find: Find<T>) -> Result<Option<T>> {
        let mut found = None;
        enter().try_for(|cx| {
            found = self.look(&mut cx.engine(), wanted, find);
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
    let status = arrival.label.status(arrival.bytes());
    Some((Message(Some(Box::new((engine.share(object.slot), arrival)))), status))
}
