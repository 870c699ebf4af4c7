//! The steps that a schedule can take. They are safe, since it outlasts its steps and they take only what outlives it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use outrigger_proto::Proc;
use outrigger_proto::control::{Posts, Value};

use super::{Engine, Handle, Schedule, Step};
use crate::base::buffer::Buffer;
use crate::base::object::{Object, flag};
use crate::protocol::exchange::{Sequence, new_value};
use crate::protocol::message::{FragmentSink, Outgoing, Received, Wanted};
use crate::protocol::one_sided::{Elements, PendingAccess};
use crate::runtime::{Needs, Token};
use crate::{Class, Datatype, Error, Result, Status};

impl<'s> Schedule<'s> {
    /// Starts a send on any object that the caller keeps alive.
    #[inline(always)]
    pub fn send(
        self,
        object: &Object,
        outgoing: &Outgoing,
        data: &Buffer<'s>,
        needs: Needs,
    ) -> Result<Step<'s>> {
        // SAFETY: every step ends within `'s`.
        let data = unsafe { data.unbounded() };
        self.step(
            #[inline(always)]
            |engine| engine.send(object, outgoing, data, needs),
        )
    }

    /// Starts a receive. If it ends at once, `on_end` gets its status and the step has none. If the step `is_awaited`
    /// next, a blocking schedule may wait for some microseconds here.
    #[inline(always)]
    pub fn start_receive(
        self,
        object: &Object,
        wanted: Wanted,
        room: &Buffer<'s>,
        is_awaited: bool,
        on_end: impl FnOnce(Status),
    ) -> Result<Step<'s>> {
        // SAFETY: every step ends within `'s`.
        let room = unsafe { room.unbounded() };
        self.step(
            #[inline(always)]
            |engine| match engine.receive(object, wanted, room, is_awaited && self.is_blocking())? {
                Received::Now(short) => {
                    on_end(short.status());
                    Ok(0)
                }
                Received::Later(token) => Ok(token),
            },
        )
    }

    /// Receives. One from any source fails here where a request would stall.
    #[inline(always)]
    pub async fn receive(self, object: &Object, wanted: Wanted, room: &Buffer<'s>) -> Result<Status> {
        let mut ended = None;
        let step = self.start_receive(object, wanted, room, true, |status| ended = Some(status))?;
        if let Some(status) = ended {
            return Ok(status);
        }
        if wanted.from.is_none() {
            self.until_woken(|engine| (!engine.fail_if_stalled(step.token())).then_some(())).await;
        }
        step.await
    }

    /// If the message of a receive that has just been started comes in fragments, `sink` gets each with its position,
    /// and the status counts no bytes. Whichever thread drives the engine runs it.
    pub fn divert(self, receive: &Step<'s>, sink: FragmentSink<'s>) {
        // SAFETY: only the lifetime changes, and the sink is dropped as the step ends, which is within `'s`.
        let sink = unsafe { std::mem::transmute::<FragmentSink<'s>, FragmentSink<'static>>(sink) };
        let Engine { rt, messages, .. } = &mut *self.engine();
        messages.divert(rt, receive.token(), sink);
    }

    /// Starts a one-sided access on the object whose replies fill `room`. `send` gets its token, and sends it.
    pub fn fetch(
        self,
        room: &Buffer<'s>,
        needs: Needs,
        send: impl FnOnce(&mut Engine, Token),
    ) -> Result<Step<'s>> {
        // SAFETY: every step ends within `'s`.
        let buffer = unsafe { room.unbounded() }.clone();
        let result = Elements { buffer, padded: None, bytes: room.bytes() };
        self.step(|engine| {
            let token = engine.begin_access(self.object(), needs, PendingAccess::new(Some(result), None));
            send(engine, token);
            Ok(token)
        })
    }

    /// Posts in an exchange on the object. Call it before the future first waits, or on a child that it is building:
    /// the members must post in one order.
    #[inline(always)]
    pub fn exchange(self, sequence: Sequence, value: &[u8], needs: Needs) -> PendingPosts<'s> {
        self.exchange_value(sequence, new_value(value.len(), |room| room.copy_from_slice(value)), needs)
    }

    /// As [`Schedule::exchange`], of a value that need not be copied.
    #[inline(always)]
    pub fn exchange_value(self, sequence: Sequence, value: Value, needs: Needs) -> PendingPosts<'s> {
        PendingPosts(self.step(|engine| engine.exchange(self.object(), sequence, value, needs, false)))
    }

    /// As [`Schedule::exchange`], but even members outside the library read it.
    pub fn exchange_urgently(self, sequence: Sequence, value: &[u8], needs: Needs) -> PendingPosts<'s> {
        PendingPosts(self.step(|engine| engine.exchange(self.object(), sequence, value.into(), needs, true)))
    }

    /// Waits until none of these aggregators of the file can store anything more.
    pub async fn recall(self, aggregators: impl Iterator<Item = Proc>) {
        let start = |aggregator| {
            self.step(|Engine { rt, recalls, .. }| Ok(recalls.recall(rt, self.object(), aggregator)))
        };
        for step in aggregators.flat_map(start).collect::<Vec<_>>() {
            _ = step.await;
        }
    }

    /// Runs an aggregator's `store` of the members' data. If any has [recalled](Schedule::recall) its own, it gives instead
    /// the fault that was the cause.
    pub async fn unless_recalled<T>(self, store: impl Future<Output = T>) -> Result<T> {
        if !self.engine().recalls.begin_store(self.object()) {
            return Err(self.until_woken(|engine| engine.check(self.object(), Needs::Everyone).err()).await);
        }
        let stored = store.await;
        let Engine { rt, recalls, .. } = &mut *self.engine();
        recalls.end_store(rt, self.object());
        Ok(stored)
    }

    /// Runs the rest of a constructor on the `child` that it has made, and revokes that if it fails.
    pub async fn build<T>(
        self,
        child: &Handle,
        rest: impl AsyncFnOnce(Schedule<'s>) -> Result<T>,
    ) -> Result<T> {
        let on_child = self.on_child(child.object());
        let mut built = rest(on_child).await;
        if let Err(error) = &mut built {
            let mut engine = self.engine();
            // Another member revokes the child when it sees a death; the death is the cause to report.
            let dead = engine.dead_among(child.shape.everyone()).next();
            if let Some(dead) =
                dead.filter(|_| !on_child.parent().is_some_and(|parent| parent.has(flag::REVOKED)))
            {
                *error = engine.death_error(child, dead, Class::ProcFailed);
            }
            engine.revoke_unbuilt(child);
        }
        built
    }

    /// Items without gaps at `offset` in the pool of a rank of this node, which keeps them in one of its chunks.
    pub fn in_pool(
        self,
        owner: Proc,
        offset: u64,
        count: usize,
        datatype: &Datatype,
    ) -> Result<Buffer<'static>> {
        assert_eq!(datatype.contiguous_offset(count), Some(0));
        let (process, bytes) = (self.engine().process, (count * datatype.size()) as u64);
        let owner = process.local(owner).expect("the rank is on this node");
        let unmapped =
            |cause: io::Error| Error::new(Class::NoMem, format!("can't map a rank's memory: {cause}"));
        let base = process.pools.address(owner, offset..offset.saturating_add(bytes)).map_err(unmapped)?;
        // SAFETY: the items fit, and a chunk stays mapped for as long as the process lives.
        Ok(unsafe { Buffer::new(base, count, datatype) })
    }
}

/// An exchange that this rank has posted in, or has failed to. On one node its posts are in the order of the members'
/// ranks, one for each.
#[must_use]
pub(crate) struct PendingPosts<'s>(Result<Step<'s>>);

impl Future for PendingPosts<'_> {
    type Output = Result<Posts>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<Posts>> {
        self.0.as_mut().map_err(|error| error.clone())?.poll_posts()
    }
}
