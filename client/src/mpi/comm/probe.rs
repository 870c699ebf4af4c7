//! Probes, which look into the queue of unexpected messages, and matched probes, which take a message out of
//! it.
//!
//! A message that has arrived is reported even if its sender has died since.

use super::Comm;
use super::point::{comm_of, null_peer_status};
use crate::base::buffer::Buffer;
use crate::base::errhandler::Owner;
use crate::base::object::Object;
use crate::base::pattern::Pattern;
use crate::base::profile;
use crate::mpi::request::{AnyRequest, Blocking, Form, Plan, Ready};
use crate::progress::{Engine, Handle, enter};
use crate::protocol::message::{Arrival, Wanted};
use crate::runtime::{Needs, Reason};
use crate::{Class, Peer, Result, Room, Status};

/// `MPI_Message`: a message that [`Comm::claim`] has matched, so that no other receive or probe sees it.
pub struct Message(Option<Box<(Handle, Arrival)>>);

struct MatchedReceive<'a>(Arrival, Buffer<'a>);

impl Plan for MatchedReceive<'_> {
    type Output = Status;

    fn run(self, object: Option<&Object>) -> Result<Status> {
        let mut guard = enter();
        // SAFETY: the receive is waited for.
        let started = guard.receive_claimed(comm_of(object), self.0, unsafe { self.1.unbounded() });
        let token = guard.token_of(comm_of(object), started);
        guard.wait_for(token).into_result()
    }

    unsafe fn begin_borrowed(self, object: Option<&Object>) -> AnyRequest {
        let mut guard = enter();
        // SAFETY: the caller's.
        let started = guard.receive_claimed(comm_of(object), self.0, unsafe { self.1.unbounded() });
        AnyRequest::new(guard.token_of(comm_of(object), started), false)
    }
}

impl Message {
    /// `MPI_MESSAGE_NO_PROC`: what a probe of [`Peer::Null`] gives.
    pub const NULL: Message = Message(None);

    /// The holder of its communicator's error handler; `None` for [`Message::NULL`].
    pub fn owner(&self) -> Option<&Owner> {
        self.0.as_ref().map(|message| message.0.owner())
    }

    /// `MPI_Mrecv`: receives it into `room`. A message longer than that gives [`Class::Truncate`].
    #[track_caller]
    pub fn recv<'a>(self, room: impl Into<Room<'a>>) -> Result<Status> {
        self.irecv(Blocking, room)
    }

    /// `MPI_Imrecv`: [`Message::recv`] in any form.
    #[track_caller]
    pub fn irecv<'a, F: Form<'a>>(self, form: F, room: impl Into<Room<'a>>) -> Result<F::Output<Status>> {
        let _call = form.timed("Message::recv", "Message::irecv");
        match self.0.map(|message| *message) {
            Some((handle, arrival)) => form.once(Some(&handle), MatchedReceive(arrival, room.into().0)),
            None => form.once(None, Ready(Ok(Status::NULL))),
        }
    }
}

impl Comm {
    /// `MPI_Probe`: waits for a message that matches, and returns its status without receiving it. Another
    /// thread may then receive it first; [`Comm::claim`] rules that out.
    ///
    /// ```no_run
    /// # let world = outrigger::init()?;
    /// use outrigger::{ANY_TAG, Peer};
    ///
    /// // Receive a message whose length only its sender knows.
    /// let (message, status) = world.claim(Peer::Any, ANY_TAG)?;
    /// let mut values = vec![0.0; status.count::<f64>()];
    /// message.recv(&mut values[..])?;
    /// # Ok::<(), outrigger::Error>(())
    /// ```
    #[track_caller]
    pub fn probe(&self, from: impl Into<Peer>, tag: impl Into<Option<i32>>) -> Result<Status> {
        let _call = profile::call("Comm::probe");
        let Some(wanted) = self.wanted(from.into(), tag.into())? else { return null_peer_status(self) };
        self.wait_for_match(wanted, Engine::probe)
    }

    /// `MPI_Iprobe`: as [`Comm::probe`], but `None` at once if no such message has arrived.
    #[track_caller]
    pub fn try_probe(&self, from: impl Into<Peer>, tag: impl Into<Option<i32>>) -> Result<Option<Status>> {
        let _call = profile::call("Comm::try_probe");
        let Some(wanted) = self.wanted(from.into(), tag.into())? else {
            return null_peer_status(self).map(Some);
        };
        self.test_for_match(wanted, Engine::probe)
    }

    /// `MPI_Mprobe`: as [`Comm::probe`], and it reserves the message for [`Message::recv`].
    #[track_caller]
    pub fn claim(&self, from: impl Into<Peer>, tag: impl Into<Option<i32>>) -> Result<(Message, Status)> {
        let _call = profile::call("Comm::claim");
        let Some(wanted) = self.wanted(from.into(), tag.into())? else {
            return Ok((Message::NULL, null_peer_status(self)?));
        };
        self.wait_for_match(wanted, matched_probe)
    }

    /// `MPI_Improbe`: as [`Comm::claim`], but `None` at once if no such message has arrived.
    #[track_caller]
    pub fn try_claim(
        &self,
        from: impl Into<Peer>,
        tag: impl Into<Option<i32>>,
    ) -> Result<Option<(Message, Status)>> {
        let _call = profile::call("Comm::try_claim");
        let Some(wanted) = self.wanted(from.into(), tag.into())? else {
            return Ok(Some((Message::NULL, null_peer_status(self)?)));
        };
        self.test_for_match(wanted, matched_probe)
    }

    fn wait_for_match<T>(&self, wanted: Wanted, find: Probe<T>) -> Result<T> {
        let mut guard = enter();
        guard.poll();
        guard
            .wait(|| Reason::Probe(self.slot, wanted.pattern), |engine| self.find_match(engine, wanted, find))
    }

    fn test_for_match<T>(&self, wanted: Wanted, find: Probe<T>) -> Result<Option<T>> {
        let (mut guard, mut found) = (enter(), None);
        let has_found = guard.test(|engine| {
            found = self.find_match(engine, wanted, find);
            found.is_some()
        });
        if !has_found {
            guard.note_vain_poll(|_| Reason::Probe(self.slot, wanted.pattern));
        }
        found.transpose()
    }

    /// A message that matches, or else the fault that would fail a receive for it.
    fn find_match<T>(&self, engine: &mut Engine, wanted: Wanted, find: Probe<T>) -> Option<Result<T>> {
        find(engine, self, wanted.pattern).map(Ok).or_else(|| {
            let checked = match wanted.from {
                Some(from) => engine.check(self, Needs::Peer(from)),
                None => engine.check_wildcard(self, Class::ProcFailed),
            };
            checked.err().map(Err)
        })
    }
}

/// A plain or a matched probe of the unexpected queue.
type Probe<T> = fn(&mut Engine, &Object, Pattern) -> Option<T>;

fn matched_probe(engine: &mut Engine, object: &Object, pattern: Pattern) -> Option<(Message, Status)> {
    let arrival = engine.claim(object, pattern)?;
    let status = arrival.status();
    Some((Message(Some(Box::new((engine.share(object.slot), arrival)))), status))
}
