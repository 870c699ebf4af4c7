//! Sending and receiving.

use std::ops::Range;

use outrigger_proto::Proc;
use outrigger_proto::record::Envelope;

use super::Comm;
use crate::base::buffer::Buffer;
use crate::base::object::{Object, flag};
use crate::base::pattern::Pattern;
use crate::base::profile;
use crate::mpi::request::{AnyRequest, Blocking, Form, Plan, Ready, Task, Untimed};
use crate::progress::{Guard, Schedule, enter};
use crate::protocol::message::{Outgoing, Received, Wanted};
use crate::runtime::{Needs, Outcome, ShortStatus, Token};
use crate::{Class, Data, Error, Peer, Result, Room, Status, ensure};

/// When a send may end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    /// Also serves as MPI's ready mode.
    Standard,
    /// It ends only once a receive has matched it.
    Synchronous,
    /// It ends at once, and counts against a [`SendBuffer`](super::SendBuffer) until it has left.
    Buffered,
}

#[derive(Clone)]
struct SendPlan<'a, C> {
    /// `None` for [`Peer::Null`].
    outgoing: Option<Outgoing>,
    buffer: Buffer<'a>,
    strategy: C,
}

/// How a send starts.
pub(super) trait SendStrategy {
    /// The token is 0 if the send has ended already.
    fn send(
        &self,
        guard: &mut Guard,
        object: &Object,
        outgoing: &Outgoing,
        data: &Buffer<'static>,
    ) -> Result<Token>;
}

#[derive(Clone)]
struct Unbuffered;

impl SendStrategy for Unbuffered {
    #[inline(always)]
    fn send(
        &self,
        guard: &mut Guard,
        object: &Object,
        outgoing: &Outgoing,
        data: &Buffer<'static>,
    ) -> Result<Token> {
        guard.send(object, outgoing, data, Needs::Peer(outgoing.to))
    }
}

#[derive(Clone)]
struct ReceivePlan<'a> {
    /// `None` for [`Peer::Null`].
    wanted: Option<Wanted>,
    buffer: Buffer<'a>,
}

#[inline(always)]
pub(super) fn comm_of(object: Option<&Object>) -> &Object {
    object.expect("a message is on a communicator")
}

/// The result of an operation with [`Peer::Null`]. A revoke ends even that.
#[inline]
pub(super) fn null_peer_status(object: &Object) -> Result<Status> {
    if object.has(flag::REVOKED) { Err(Class::Revoked.into()) } else { Ok(Status::NULL) }
}

/// Takes the plan apart first, so that its parts can stay in registers.
///
/// # Safety
/// As for [`Plan::begin_borrowed`].
#[inline(always)]
unsafe fn start<C: SendStrategy>(plan: SendPlan<'_, C>, object: &Object) -> (Guard, Result<Token>) {
    let SendPlan { outgoing, buffer, strategy } = plan;
    let mut guard = enter();
    let Some(outgoing) = outgoing else { return (guard, null_peer_status(object).map(|_| 0)) };
    guard.poll_if_due();
    // SAFETY: the caller's.
    let started = strategy.send(&mut guard, object, &outgoing, unsafe { buffer.unbounded() });
    (guard, started)
}

impl<C: SendStrategy> Plan for SendPlan<'_, C> {
    type Output = Status;

    #[inline(always)]
    fn run(self, object: Option<&Object>) -> Result<Status> {
        // SAFETY: the send is waited for.
        let (mut guard, started) = unsafe { start(self, comm_of(object)) };
        match started? {
            0 => Ok(Status::EMPTY),
            token => guard.wait_for(token).into_result(),
        }
    }

    #[inline(always)]
    unsafe fn begin_borrowed(self, object: Option<&Object>) -> AnyRequest {
        // SAFETY: the caller's.
        let (mut guard, started) = unsafe { start(self, comm_of(object)) };
        // Even a send that has ended gets a token, so that a binding can tell a stale handle for it.
        let token = match started {
            Ok(0) => guard.succeeded(ShortStatus::EMPTY),
            started => guard.or_failed(comm_of(object), started),
        };
        guard.leave_quickly();
        AnyRequest::new(token, false)
    }
}

impl Plan for ReceivePlan<'_> {
    type Output = Status;

    #[inline(always)]
    fn run(self, object: Option<&Object>) -> Result<Status> {
        let ReceivePlan { wanted, buffer } = self;
        let Some(wanted) = wanted else { return null_peer_status(comm_of(object)) };
        let mut guard = enter();
        guard.poll_if_due();
        // SAFETY: the receive is waited for.
        match guard.receive(comm_of(object), wanted, unsafe { buffer.unbounded() }, true) {
            Ok(Received::Now(short)) => Ok(short.label.status(short.bytes)),
            Ok(Received::Later(token)) => guard.wait_for(token).into_result(),
            Err(error) => {
                // It may have found a revoke.
                guard.run_deferred();
                Err(error)
            }
        }
    }

    #[inline(always)]
    unsafe fn begin_borrowed(self, object: Option<&Object>) -> AnyRequest {
        let ReceivePlan { wanted, buffer } = self;
        let (mut guard, object) = (enter(), comm_of(object));
        let token = match wanted {
            Some(wanted) => {
                // SAFETY: the caller's.
                let started = guard.receive(object, wanted, unsafe { buffer.unbounded() }, false);
                guard.token_of(object, started)
            }
            None => guard.finished(object.slot, Outcome::from_result(null_peer_status(object))),
        };
        guard.leave_quickly();
        AnyRequest::new(token, false)
    }
}

/// Both halves run to their ends, and an error of the receive comes first.
#[inline(always)]
async fn send_and_receive<'s>(
    schedule: Schedule<'s>,
    (outgoing, data): (Option<Outgoing>, &Buffer<'s>),
    (wanted, room): (Option<Wanted>, &Buffer<'s>),
) -> Result<Status> {
    let object = schedule.object();
    let send = outgoing.map(|outgoing| schedule.send(object, &outgoing, data, Needs::Peer(outgoing.to)));
    let received = match wanted {
        Some(wanted) => schedule.receive(object, wanted, room).await,
        None => null_peer_status(object),
    };
    let sent = match send {
        Some(Ok(step)) => step.await.map(drop),
        unstarted => unstarted.transpose().map(drop),
    };
    received.and_then(|status| sent.map(|()| status))
}

impl Comm {
    #[inline(always)]
    pub(super) fn proc(&self, rank: usize) -> Result<Proc> {
        let Range { start, end } = self.peer_range;
        if rank < (end - start) as usize { Ok(Proc(start + rank as u32)) } else { self.look_up(rank) }
    }

    #[inline(never)]
    fn look_up(&self, rank: usize) -> Result<Proc> {
        let peers = self.shape.peers();
        ensure!(
            rank < peers.size(),
            Rank,
            "rank {} is not in a communicator of {}",
            rank as isize,
            peers.size()
        );
        Ok(peers.proc(rank))
    }

    #[inline(always)]
    fn outgoing(&self, to: Peer, tag: i32, synchronous: bool) -> Result<Option<Outgoing>> {
        ensure!(tag >= 0, Tag, "the tag {tag} is negative");
        let envelope = Envelope { id: self.id, source: self.rank as u32, tag };
        match to {
            Peer::Rank(rank) => {
                Ok(Some(Outgoing { to: self.proc(rank)?, envelope, synchronous, urgent: false }))
            }
            Peer::Null => Ok(None),
            Peer::Any => Err(Error::new(Class::Rank, "a message can't be sent to any rank")),
        }
    }

    /// `None` for [`Peer::Null`].
    #[inline(always)]
    pub(super) fn wanted(&self, from: Peer, tag: Option<i32>) -> Result<Option<Wanted>> {
        match tag {
            Some(tag) => ensure!(tag >= 0, Tag, "the tag {tag} is negative"),
            None => ensure!(!self.has(flag::NO_ANY_TAG), Tag, "mpi_assert_no_any_tag rules out the wildcard"),
        }
        let tag = tag.unwrap_or(Pattern::ANY_TAG);
        Ok(match from {
            Peer::Rank(rank) => Some(Wanted::from(self.proc(rank)?, Pattern { source: rank as u32, tag })),
            Peer::Null => None,
            Peer::Any => {
                ensure!(
                    !self.has(flag::NO_ANY_SOURCE),
                    Rank,
                    "mpi_assert_no_any_source rules out the wildcard"
                );
                Some(Wanted {
                    from: None,
                    needs: Needs::Object,
                    pattern: Pattern { source: Pattern::ANY_SOURCE, tag },
                })
            }
        })
    }

    /// `MPI_Send`: returns once `data` may be changed. A message of up to 8 KiB does not wait for its receive.
    ///
    /// ```no_run
    /// # fn main() -> outrigger::Result<()> {
    /// let world = outrigger::init()?;
    /// if world.rank() == 0 {
    ///     world.send(&[1.0, 2.0, 3.0], 1, 7)?;
    /// } else if world.rank() == 1 {
    ///     let mut values = [0.0; 8];
    ///     let status = world.recv(&mut values, outrigger::Peer::Any, 7)?;
    ///     assert_eq!(status.bytes, 3 * size_of::<f64>());
    /// }
    /// # world.finalize() }
    /// ```
    #[inline]
    #[track_caller]
    pub fn send<'a>(&self, data: impl Into<Data<'a>>, to: impl Into<Peer>, tag: i32) -> Result<()> {
        #[cold]
        #[track_caller]
        fn timed(comm: &Comm, data: Data<'_>, to: Peer, tag: i32) -> Result<()> {
            comm.isend(Blocking, data, to, tag).map(drop)
        }

        if profile::is_on() {
            return timed(self, data.into(), to.into(), tag);
        }
        self.isend(Untimed, data, to, tag).map(drop)
    }

    /// [`Comm::send`] in any form: `MPI_Isend` and `MPI_Send_init`.
    #[inline(always)]
    #[track_caller]
    pub fn isend<'a, F: Form<'a>>(
        &self,
        form: F,
        data: impl Into<Data<'a>>,
        to: impl Into<Peer>,
        tag: i32,
    ) -> Result<F::Output<Status>> {
        self.isend_in(form, SendMode::Standard, data, to, tag)
    }

    /// As [`Comm::isend`] in any mode: `MPI_Ssend`, `MPI_Bsend` and their other forms.
    #[inline(always)]
    #[track_caller]
    pub fn isend_in<'a, F: Form<'a>>(
        &self,
        form: F,
        mode: SendMode,
        data: impl Into<Data<'a>>,
        to: impl Into<Peer>,
        tag: i32,
    ) -> Result<F::Output<Status>> {
        let _call = form.timed("Comm::send", "Comm::isend");
        let outgoing = self.outgoing(to.into(), tag, mode == SendMode::Synchronous)?;
        let buffer = data.into().0;
        match mode {
            SendMode::Buffered => {
                form.start(&self.handle, SendPlan { outgoing, buffer, strategy: self.send_buffers() })
            }
            _ => form.start(&self.handle, SendPlan { outgoing, buffer, strategy: Unbuffered }),
        }
    }

    /// `MPI_Recv`. A `tag` of `None` matches any. A message that is longer than `room` fills it, and is an error of
    /// [`Class::Truncate`].
    #[inline]
    #[track_caller]
    pub fn recv<'a>(
        &self,
        room: impl Into<Room<'a>>,
        from: impl Into<Peer>,
        tag: impl Into<Option<i32>>,
    ) -> Result<Status> {
        #[cold]
        #[track_caller]
        fn timed(comm: &Comm, room: Room<'_>, from: Peer, tag: Option<i32>) -> Result<Status> {
            comm.irecv(Blocking, room, from, tag)
        }

        if profile::is_on() {
            return timed(self, room.into(), from.into(), tag.into());
        }
        self.irecv(Untimed, room, from, tag)
    }

    /// [`Comm::recv`] in any form: `MPI_Irecv` and `MPI_Recv_init`.
    #[inline(always)]
    #[track_caller]
    pub fn irecv<'a, F: Form<'a>>(
        &self,
        form: F,
        room: impl Into<Room<'a>>,
        from: impl Into<Peer>,
        tag: impl Into<Option<i32>>,
    ) -> Result<F::Output<Status>> {
        let _call = form.timed("Comm::recv", "Comm::irecv");
        form.start(
            &self.handle,
            ReceivePlan { wanted: self.wanted(from.into(), tag.into())?, buffer: room.into().0 },
        )
    }

    /// `MPI_Sendrecv`. Sends `data` to a rank with a tag, and receives into `room` from a rank with a tag.
    #[track_caller]
    pub fn sendrecv<'a>(
        &self,
        data: impl Into<Data<'a>>,
        to: (impl Into<Peer>, i32),
        room: impl Into<Room<'a>>,
        from: (impl Into<Peer>, impl Into<Option<i32>>),
    ) -> Result<Status> {
        self.isendrecv(Blocking, data, to, room, from)
    }

    /// [`Comm::sendrecv`] in any form but a persistent one.
    #[inline]
    #[track_caller]
    pub fn isendrecv<'a, F: Form<'a>>(
        &self,
        form: F,
        data: impl Into<Data<'a>>,
        to: (impl Into<Peer>, i32),
        room: impl Into<Room<'a>>,
        from: (impl Into<Peer>, impl Into<Option<i32>>),
    ) -> Result<F::Output<Status>> {
        let _call = form.timed("Comm::sendrecv", "Comm::isendrecv");
        let (outgoing, data) = (self.outgoing(to.0.into(), to.1, false)?, data.into().0);
        let (wanted, room) = (self.wanted(from.0.into(), from.1.into())?, room.into().0);
        if form.is_blocking() {
            let mut guard = enter();
            guard.poll_if_due();
            let send = outgoing.map(|outgoing| (outgoing, Needs::Peer(outgoing.to), &data));
            let received = guard
                .transfer("sendrecv", self, send, wanted.map(|wanted| (wanted, &room)))
                .map(ShortStatus::status);
            drop(guard);
            return form.once(
                None,
                Ready(if wanted.is_some() {
                    received
                } else {
                    null_peer_status(self).and_then(|status| received.and(Ok(status)))
                }),
            );
        }
        let task = Task::new("sendrecv", async move |schedule| {
            send_and_receive(*schedule, (outgoing, &data), (wanted, &room)).await
        });
        form.once(Some(&self.handle), task.freeable())
    }

    /// As [`Comm::isendrecv`], with one buffer for both.
    #[track_caller]
    pub fn isendrecv_replace<'a, F: Form<'a>>(
        &self,
        form: F,
        room: impl Into<Room<'a>>,
        to: (impl Into<Peer>, i32),
        from: (impl Into<Peer>, impl Into<Option<i32>>),
    ) -> Result<F::Output<Status>> {
        let _call = form.timed("Comm::sendrecv_replace", "Comm::isendrecv_replace");
        let outgoing = self.outgoing(to.0.into(), to.1, false)?;
        let (wanted, room) = (self.wanted(from.0.into(), from.1.into())?, room.into().0);
        let task = Task::new("sendrecv_replace", async move |schedule| {
            let copy = schedule.scratch_bytes(room.bytes())?;
            room.pack_into(0, &copy);
            send_and_receive(*schedule, (outgoing, &copy), (wanted, &room)).await
        });
        form.once(Some(&self.handle), task.freeable())
    }
}
