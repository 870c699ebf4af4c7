//! Sending and receiving.

use std::ops::Range;

use outrigger_proto::Proc;
use outrigger_proto::record::Envelope;

use super::Comm;
use crate::base::buffer::Buffer;
use crate::base::object::{Object, flag};
use crate::mpi::request::{AnyRequest, Blocking, Form, Plan, Task};
use crate::progress::{Brief, Cx, Engine, Inside, Letter, Needs, Outcome, Pattern, Round, Token, enter};
use crate::{Class, Data, Error, Peer, Result, Room, Status, ensure};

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
struct Sending<C> {
    /// `None` for [`Peer::Null`].
    letter: Option<Letter>,
    buffer: Buffer,
    carrier: C,
}

/// How a send starts.
pub(super) trait Carrier {
    /// The token is 0 if the send has ended already.
    fn send(&self, cx: Cx, object: &Object, letter: &Letter, data: &Buffer) -> Result<Token>;
}

#[derive(Clone)]
struct Unbuffered;

impl Carrier for Unbuffered {
    #[inline(always)]
    fn send(&self, cx: Cx, object: &Object, letter: &Letter, data: &Buffer) -> Result<Token> {
        cx.engine().send(object, letter, data, Needs::Peer(letter.to))
    }
}

/// Which messages a receive or probe wants.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub pattern: Pattern,
    /// `None` for any source.
    pub from: Option<Proc>,
}

impl Wanted {
    #[inline(always)]
    pub fn needs(&self) -> Needs {
        self.from.map_or(Needs::Object, Needs::Peer)
    }
}

#[derive(Clone)]
struct Receiving {
    /// `None` for [`Peer::Null`].
    wanted: Option<Wanted>,
    buffer: Buffer,
}

#[inline(always)]
pub(super) fn on(object: Option<&Object>) -> &Object {
    object.expect("a message is on a communicator")
}

/// The result of an operation with [`Peer::Null`]. A revoke ends even that.
#[inline]
pub(super) fn without_peer(object: &Object) -> Result<Status> {
    if object.has(flag::REVOKED) { Err(Class::Revoked.into()) } else { Ok(Status::NULL) }
}

/// Takes the plan apart first, so that its parts can stay in registers.
#[inline(always)]
fn start<C: Carrier>(sending: Sending<C>, object: &Object) -> (Inside, Result<Token>) {
    let Sending { letter, buffer, carrier } = sending;
    let inside = enter();
    let Some(letter) = letter else { return (inside, without_peer(object).map(|_| 0)) };
    inside.cx().heed();
    let started = carrier.send(inside.cx(), object, &letter, &buffer);
    (inside, started)
}

impl<C: Carrier> Plan for Sending<C> {
    type Output = Status;

    #[inline(always)]
    fn run(self, object: Option<&Object>) -> Result<Status> {
        let (mut inside, started) = start(self, on(object));
        match started? {
            0 => Ok(Status::EMPTY),
            token => inside.wait_for(token).into_result(),
        }
    }

    #[inline(always)]
    fn begin(self, object: Option<&Object>) -> AnyRequest {
        let (inside, started) = start(self, on(object));
        let mut engine = inside.cx().engine();
        // Even a send that has ended gets a token, so that a binding can tell a stale handle for it.
        let token = match started {
            Ok(0) => engine.succeeded(Brief::EMPTY),
            started => engine.or_failed(on(object), started),
        };
        drop(engine);
        inside.leave_quickly();
        AnyRequest::new(token, false)
    }
}

#[inline(never)]
fn receive_and_wait(mut inside: Inside, object: &Object, wanted: Wanted, buffer: Buffer) -> Result<Status> {
    inside.cx().take_revoke_directly(object, wanted.from);
    let token = inside.cx().engine().receive(object, wanted.pattern, &buffer, wanted.needs())?;
    inside.wait_for(token).into_result()
}

impl Plan for Receiving {
    type Output = Status;

    #[inline(always)]
    fn run(self, object: Option<&Object>) -> Result<Status> {
        let Receiving { wanted, buffer } = self;
        let Some(wanted) = wanted else { return without_peer(on(object)) };
        let (inside, object) = (enter(), on(object));
        inside.cx().heed();
        if let Some(from) = wanted.from
            && let Some(brief) = inside.cx().receive_directly(object, from, wanted.pattern, &buffer)
        {
            return Ok(brief.status());
        }
        receive_and_wait(inside, object, wanted, buffer)
    }

    #[inline(always)]
    fn begin(self, object: Option<&Object>) -> AnyRequest {
        let Receiving { wanted, buffer } = self;
        let (inside, object) = (enter(), on(object));
        let mut engine = inside.cx().engine();
        let started = match wanted {
            Some(wanted) => engine.receive(object, wanted.pattern, &buffer, wanted.needs()),
            None => without_peer(object).map(|status| engine.finished(object.slot, Outcome::of(status))),
        };
        let token = engine.or_failed(object, started);
        drop(engine);
        inside.leave_quickly();
        AnyRequest::new(token, false)
    }
}

/// Both halves run to their ends, and an error of the receive comes first.
async fn send_and_receive(
    round: &Round,
    letter: Option<Letter>,
    data: &Buffer,
    receiving: Receiving,
) -> Result<Status> {
    let object = round.object();
    let send = round.step(|engine| {
        letter.map_or(Ok(0), |letter| engine.send(object, &letter, data, Needs::Peer(letter.to)))
    });
    let received = match receiving.wanted {
        None => without_peer(object),
        Some(Wanted { pattern, from: Some(from) }) => {
            match round.receive_directly(from, pattern, &receiving.buffer) {
                Some(brief) => Ok(brief.status()),
                None => {
                    let receive = |engine: &mut Engine| {
                        engine.receive(object, pattern, &receiving.buffer, Needs::Peer(from))
                    };
                    async { round.step(receive)?.await }.await
                }
            }
        }
        Some(Wanted { pattern, from: None }) => {
            match round.step(|engine| engine.receive(object, pattern, &receiving.buffer, Needs::Object)) {
                Ok(step) => step.unless_stalled(round).await,
                Err(error) => Err(error),
            }
        }
    };
    let sent = match send {
        Ok(step) => step.await,
        Err(error) => Err(error),
    };
    received.and_then(|status| sent.map(|_| status))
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
    fn letter(&self, to: Peer, tag: i32, synchronous: bool) -> Result<Option<Letter>> {
        ensure!(tag >= 0, Tag, "the tag {tag} is negative");
        let envelope = Envelope { id: self.id, source: self.rank as u32, tag };
        match to {
            Peer::Rank(rank) => {
                Ok(Some(Letter { to: self.proc(rank)?, envelope, synchronous, urgent: false }))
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
            Peer::Rank(rank) => {
                Some(Wanted { from: Some(self.proc(rank)?), pattern: Pattern { source: rank as u32, tag } })
            }
            Peer::Null => None,
            Peer::Any => {
                ensure!(
                    !self.has(flag::NO_ANY_SOURCE),
                    Rank,
                    "mpi_assert_no_any_source rules out the wildcard"
                );
                Some(Wanted { from: None, pattern: Pattern { source: Pattern::ANY_SOURCE, tag } })
            }
        })
    }

    #[inline]
    pub fn send<'a>(&self, data: impl Into<Data<'a>>, to: impl Into<Peer>, tag: i32) -> Result<()> {
        self.isend(Blocking, data, to, tag).map(drop)
    }

    #[inline(always)]
    pub fn isend<'a, F: Form<'a>>(
        &self,
        form: F,
        data: impl Into<Data<'a>>,
        to: impl Into<Peer>,
        tag: i32,
    ) -> Result<F::Output<Status>> {
        self.isend_in(form, SendMode::Standard, data, to, tag)
    }

    #[inline(always)]
    pub fn isend_in<'a, F: Form<'a>>(
        &self,
        form: F,
        mode: SendMode,
        data: impl Into<Data<'a>>,
        to: impl Into<Peer>,
        tag: i32,
    ) -> Result<F::Output<Status>> {
        let letter = self.letter(to.into(), tag, mode == SendMode::Synchronous)?;
        let buffer = data.into().0;
        match mode {
            SendMode::Buffered => {
                form.start(&self.handle, Sending { letter, buffer, carrier: self.reserves() })
            }
            _ => form.start(&self.handle, Sending { letter, buffer, carrier: Unbuffered }),
        }
    }

    #[inline]
    pub fn recv<'a>(
        &self,
        room: impl Into<Room<'a>>,
        from: impl Into<Peer>,
        tag: impl Into<Option<i32>>,
    ) -> Result<Status> {
        self.irecv(Blocking, room, from, tag)
    }

    #[inline(always)]
    pub fn irecv<'a, F: Form<'a>>(
        &self,
        form: F,
        room: impl Into<Room<'a>>,
        from: impl Into<Peer>,
        tag: impl Into<Option<i32>>,
    ) -> Result<F::Output<Status>> {
        form.start(
            &self.handle,
            Receiving { wanted: self.wanted(from.into(), tag.into())?, buffer: room.into().0 },
        )
    }

    /// Sends `data` to a rank with a tag, and receives into `room` from a rank with a tag.
    pub fn sendrecv<'a>(
        &self,
        data: impl Into<Data<'a>>,
        to: (impl Into<Peer>, i32),
        room: impl Into<Room<'a>>,
        from: (impl Into<Peer>, impl Into<Option<i32>>),
    ) -> Result<Status> {
        self.isendrecv(Blocking, data, to, room, from)
    }

    #[inline]
    pub fn isendrecv<'a, F: Form<'a>>(
        &self,
        form: F,
        data: impl Into<Data<'a>>,
        to: (impl Into<Peer>, i32),
        room: impl Into<Room<'a>>,
        from: (impl Into<Peer>, impl Into<Option<i32>>),
    ) -> Result<F::Output<Status>> {
        let (letter, data) = (self.letter(to.0.into(), to.1, false)?, data.into().0);
        let receiving =
            Receiving { wanted: self.wanted(from.0.into(), from.1.into())?, buffer: room.into().0 };
        let task = Task::new("sendrecv", move |round| async move {
            send_and_receive(&round, letter, &data, receiving).await
        });
        form.once(Some(&self.handle), task.loose())
    }

    /// As [`Comm::isendrecv`], with one buffer for both.
    pub fn isendrecv_replace<'a, F: Form<'a>>(
        &self,
        form: F,
        room: impl Into<Room<'a>>,
        to: (impl Into<Peer>, i32),
        from: (impl Into<Peer>, impl Into<Option<i32>>),
    ) -> Result<F::Output<Status>> {
        let letter = self.letter(to.0.into(), to.1, false)?;
        let receiving =
            Receiving { wanted: self.wanted(from.0.into(), from.1.into())?, buffer: room.into().0 };
        let task = Task::new("sendrecv_replace", move |round| async move {
            let copy = receiving.buffer.to_vec();
            // SAFETY: the copy outlives the send.
            send_and_receive(&round, letter, &unsafe { Buffer::of_bytes(&raw const *copy) }, receiving).await
        });
        form.once(Some(&self.handle), task.loose())
    }
}
