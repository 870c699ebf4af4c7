//! Partitioned communication: persistent sends and receives whose parts move one by one.
//!
//! When a send is made it announces its [`SendLayout`], and the receives for its rank and tag take the
//! announcements in the order in which they were made. From then on each partition of the send is a
//! message with an envelope of its own. The envelope's tag is one of the library's, below those of collectives, and
//! stands for the sender. That leaves its source free to hold the program's tag, or a partition's channel: a number
//! that the sender gives each partition of each send.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use outrigger_proto::Proc;
use outrigger_proto::record::Envelope;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::Comm;
use super::point::{comm_of, null_peer_status};
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::base::pattern::Pattern;
use crate::base::profile;
use crate::base::threads::lock;
use crate::mpi::request::{AnyRequest, Form, Persistent, Plan, Task};
use crate::progress::{Engine, enter};
use crate::protocol::message::{Outgoing, Wanted};
use crate::runtime::{Needs, Reason, Token};
use crate::{Class, Data, Error, Peer, Result, Room, Status, ensure, progress};

/// Sources from here on are channels; those below are the program's tags.
const FIRST_CHANNEL: u32 = 1 << 31;
const CHANNELS: u64 = (Pattern::ANY_SOURCE - FIRST_CHANNEL) as u64;
const MAX_PARTITIONS: usize = 1 << 24;
const NAME: &str = "partitioned transfer";

/// How a send is divided.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct SendLayout {
    first_channel: u64,
    partitions: usize,
    bytes_each: usize,
}

/// The partitions of one send or receive, as [`AnyRequest::partitions`] gives them to a language binding.
pub struct Partitions {
    object: Arc<Object>,
    /// `None` for [`Peer::Null`].
    peer: Option<(usize, Proc)>,
    tag: i32,
    is_send: bool,
    /// The request keeps its memory valid while it is active.
    buffer: Buffer<'static>,
    count: usize,
    /// It is only locked under the engine's lock.
    run: Mutex<PartitionedRun>,
}

/// The latest start of the request.
#[derive(Default)]
struct PartitionedRun {
    /// What completes the request. The partitions' messages are its steps.
    task: Token,
    /// A receive has none until the announcement has come.
    layout: Option<Result<SendLayout>>,
    /// A receive has been started, and has yet to post for its messages.
    must_post: bool,
    /// One for each partition of the send.
    parts: Vec<PartState>,
    /// All parts before this one have ended.
    next: usize,
    /// How many are not ready.
    unready: usize,
    error: Option<Error>,
}

enum PartState {
    Unready,
    /// With a bounce buffer, if it starts or ends inside an item of the receive's datatype.
    Started(Token, Option<Vec<u8>>),
    /// This part has ended, and so have all that follow it before `until`.
    Ended {
        until: usize,
    },
}

impl Partitions {
    fn new(
        comm: &Comm,
        is_send: bool,
        buffer: Buffer<'static>,
        count: usize,
        peer: Peer,
        tag: i32,
    ) -> Result<Arc<Self>> {
        ensure!(count <= MAX_PARTITIONS, Arg, "{count} partitions are more than {MAX_PARTITIONS}");
        let items = buffer.count();
        ensure!(items.is_multiple_of(count), Count, "{items} items do not make {count} equal partitions");
        ensure!(tag >= 0, Tag, "the tag {tag} is negative");
        let peer = match peer {
            Peer::Rank(rank) => Some((rank, comm.proc(rank)?)),
            Peer::Null => None,
            Peer::Any => return Err(Error::new(Class::Rank, "a partitioned operation takes no wildcard")),
        };
        let (object, run) = (comm.handle.object().clone(), Mutex::default());
        Ok(Arc::new(Partitions { object, peer, tag, is_send, buffer, count, run }))
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn part(&self, partition: usize) -> Buffer<'static> {
        let items = self.buffer.count() / self.count;
        self.buffer.part(partition * items, items)
    }

    /// Starts to send or receive the announcement, or else a partition.
    fn transfer(&self, engine: &mut Engine, channel: Option<u64>, buffer: &Buffer<'static>) -> Result<Token> {
        let Some((rank, to)) = self.peer else { return null_peer_status(&self.object).map(|_| 0) };
        let source = channel.map_or(self.tag as u32, |channel| FIRST_CHANNEL + (channel % CHANNELS) as u32);
        let tag = Pattern::ANY_TAG + 1 + if self.is_send { self.object.rank } else { rank } as i32;
        if self.is_send {
            let envelope = Envelope { id: self.object.id, source, tag };
            let outgoing = Outgoing { to, envelope, synchronous: false, urgent: false };
            if channel.is_some() {
                profile::count_message(to, || engine.links.route(to), || buffer.bytes());
            }
            engine.send(&self.object, &outgoing, buffer, Needs::Peer(to))
        } else {
            let started =
                engine.receive(&self.object, Wanted::from(to, Pattern { source, tag }), buffer, false)?;
            Ok(engine.token_of(&self.object, Ok(started)))
        }
    }

    /// Sends or receives the layout. That goes on even if the request is freed, so later ones keep their order.
    fn announce(self: &Arc<Self>) {
        static NEXT_CHANNEL: AtomicU64 = AtomicU64::new(0);
        let (this, mut layout) = (self.clone(), SendLayout::new_zeroed());
        if self.is_send {
            layout = SendLayout {
                first_channel: NEXT_CHANNEL.fetch_add(self.count as u64, Relaxed),
                partitions: self.count,
                bytes_each: self.buffer.bytes().checked_div(self.count).unwrap_or(0),
            };
        }
        let task = Task::new(NAME, async move |schedule| {
            if this.is_send {
                lock(&this.run).layout = Some(Ok(layout));
            }
            let buffer = schedule.keep(layout.as_bytes().to_vec());
            // SAFETY: the schedule keeps the bytes until its steps have ended.
            let step = schedule.step(|engine| this.transfer(engine, None, unsafe { buffer.unbounded() }));
            let announced = async { step?.await }.await;
            buffer.pack(0, layout.as_mut_bytes());
            let mut run = lock(&this.run);
            run.layout.get_or_insert(announced.map(|_| layout));
            schedule.engine().wake_task(run.task);
            Ok(())
        });
        drop(task.freeable().begin(Some(&self.object)));
    }

    /// The bytes of the buffer that a partition of the send goes to.
    fn place(&self, layout: SendLayout, part: usize) -> Range<usize> {
        let [start, end] = [part, part + 1].map(|part| self.buffer.bytes().min(part * layout.bytes_each));
        start..end
    }

    fn start_part(
        &self,
        engine: &mut Engine,
        run: &mut PartitionedRun,
        channel: u64,
        buffer: &Buffer<'static>,
    ) -> Token {
        let outer = engine.set_current_task(run.task);
        let started = self.transfer(engine, Some(channel), buffer);
        engine.set_current_task(outer);
        started.unwrap_or_else(|error| {
            run.error.get_or_insert(error);
            0
        })
    }

    /// Posts the receives of a run, if it still must and now can. Tells whether they have been posted.
    fn post(&self, engine: &mut Engine, run: &mut PartitionedRun) -> bool {
        let Some(layout) = run.layout.as_ref().filter(|_| run.must_post).cloned() else {
            return !run.must_post;
        };
        run.must_post = false;
        let Ok(layout) = layout.map_err(|error| run.error = Some(error)) else { return true };
        let size = self.buffer.datatype().size().max(1);
        for part in 0..layout.partitions {
            let Range { start, end } = self.place(layout, part);
            let mut bounce = (start % size != 0 || end % size != 0).then(|| vec![0; end - start]);
            let buffer = match &mut bounce {
                // SAFETY: the bounce buffer is kept until its receive has ended.
                Some(bounce) => unsafe { Buffer::of_bytes_mut(bounce).unbounded().clone() },
                None => self.buffer.part(start / size, (end - start) / size),
            };
            let token = self.start_part(engine, run, layout.first_channel + part as u64, &buffer);
            run.parts.push(PartState::Started(token, bounce));
        }
        true
    }

    fn has_ended(&self, engine: &mut Engine, run: &mut PartitionedRun, part: usize) -> bool {
        let PartState::Started(token, bounce) = &run.parts[part] else {
            return matches!(run.parts[part], PartState::Ended { .. });
        };
        let Some(outcome) = engine.take(*token) else { return false };
        if let (Some(bounce), Some(Ok(layout))) = (bounce, &run.layout) {
            self.buffer.unpack(self.place(*layout, part).start, &bounce[..outcome.status.bytes]);
        }
        (run.parts[part], run.error) =
            (PartState::Ended { until: part + 1 }, run.error.take().or(outcome.error));
        true
    }

    /// A program polls with this, so it goes on where the last call stopped.
    fn have_ended(&self, engine: &mut Engine, run: &mut PartitionedRun, parts: Range<usize>) -> bool {
        let mut next = match run.parts.get(parts.start) {
            Some(&PartState::Ended { until }) => until,
            _ => parts.start,
        };
        while next < parts.end && self.has_ended(engine, run, next) {
            next += 1;
            run.parts[parts.start] = PartState::Ended { until: next };
        }
        next >= parts.end
    }

    /// The result of the run, once nothing touches the buffer any more.
    fn result(&self, engine: &mut Engine) -> Option<Result<Status>> {
        let run = &mut *lock(&self.run);
        if run.unready > 0 && run.error.is_none() {
            let needs = self.peer.map_or(Needs::Object, |(_, proc)| Needs::Peer(proc));
            run.error = engine.check(&self.object, needs).err();
        }
        self.post(engine, run).then_some(())?;
        while run.next < run.parts.len() {
            let is_never_sent = run.error.is_some() && matches!(run.parts[run.next], PartState::Unready);
            (is_never_sent || self.has_ended(engine, run, run.next)).then_some(())?;
            run.next += 1;
        }
        Some(match (&run.error, self.peer, &run.layout) {
            (Some(error), ..) => Err(error.clone()),
            (_, None, _) => null_peer_status(&self.object),
            (_, Some((rank, _)), Some(Ok(layout))) if !self.is_send => {
                Ok(Pattern { source: rank as u32, tag: self.tag }
                    .status(layout.partitions * layout.bytes_each))
            }
            _ => Ok(Status::EMPTY),
        })
    }

    fn check(&self, partition: usize, is_send: bool) -> Result<()> {
        let (kind, count) = (if is_send { "send" } else { "receive" }, self.count);
        ensure!(self.is_send == is_send, Request, "it is not a {kind}");
        ensure!(partition < count, Arg, "there is no partition {partition} among {count}");
        Ok(())
    }

    /// Gives an error the communicator's handler.
    fn with_owner(&self, mut error: Error) -> Error {
        error.set_owner(self.object.owner().clone());
        error
    }

    /// `MPI_Pready`: sends these partitions, up to the first that is refused. A fault is reported when
    /// the request is completed.
    #[track_caller]
    pub fn ready(&self, partitions: impl IntoIterator<Item = usize>) -> Result<()> {
        let _call = profile::call("Partitions::ready");
        progress::change(|engine| {
            let run = &mut *lock(&self.run);
            engine.wake_task(run.task);
            partitions.into_iter().try_for_each(|part| {
                self.check(part, true)?;
                let (Some(PartState::Unready), Some(Ok(SendLayout { first_channel, .. }))) =
                    (run.parts.get(part), &run.layout)
                else {
                    let why = format!("partition {part} is ready already, or the send has not been started");
                    return Err(Error::new(Class::Request, why));
                };
                let channel = first_channel + part as u64;
                let token = if run.error.is_some() {
                    0
                } else {
                    self.start_part(engine, run, channel, &self.part(part))
                };
                run.parts[part] = PartState::Started(token, None);
                run.unready -= 1;
                Ok(())
            })
        })
        .map_err(|error| self.with_owner(error))
    }

    /// How many partitions of a send have yet to be made ready.
    pub(crate) fn unready(&self) -> usize {
        let _guard = enter();
        lock(&self.run).unready
    }

    /// `MPI_Parrived`. It reports a fault, so that a loop around it ends.
    pub fn has_arrived(&self, partition: usize) -> Result<bool> {
        self.check(partition, false).map_err(|error| self.with_owner(error))?;
        let (mut guard, mut found) = (enter(), Ok(false));
        let has_found = guard.test(|engine| {
            found = self.test_arrival(engine, partition);
            !matches!(found, Ok(false))
        });
        if !has_found {
            guard.note_vain_poll(|_| Reason::Steps(NAME, self.object.slot));
        }
        drop(guard);
        found.map_err(|error| self.with_owner(error))
    }

    fn test_arrival(&self, engine: &mut Engine, partition: usize) -> Result<bool> {
        let run = &mut *lock(&self.run);
        let mut has_arrived = self.post(engine, run);
        if let Some(Ok(SendLayout { partitions, bytes_each, .. })) = run.layout {
            // The lengths of a partition on each side. Empty ones count as equal shares of the whole.
            let (ours, theirs) = match bytes_each {
                0 => (partitions, self.count),
                _ => (self.buffer.bytes() / self.count, bytes_each),
            };
            let end = ((partition + 1) * ours).div_ceil(theirs).min(run.parts.len());
            has_arrived &= self.have_ended(engine, run, partition * ours / theirs..end);
        }
        run.error.clone().map_or(Ok(has_arrived), Err)
    }
}

/// It has only a persistent form.
impl Plan for Arc<Partitions> {
    type Output = Status;

    fn run(self, object: Option<&Object>) -> Result<Status> {
        self.begin(object).wait().into_result()
    }

    unsafe fn begin_borrowed(self, object: Option<&Object>) -> AnyRequest {
        let task = Task::new(NAME, async move |schedule| {
            {
                let mut run = lock(&self.run);
                run.task = schedule.engine().current_task();
                let unready = if self.is_send { self.count } else { 0 };
                run.parts.clear();
                run.parts.resize_with(unready, || PartState::Unready);
                (run.must_post, run.next, run.unready, run.error) = (!self.is_send, 0, unready, None);
            }
            schedule.until_woken(|engine| self.result(engine)).await
        });
        task.begin(Some(comm_of(object)))
    }

    fn make_persistent(&mut self, _: &Object) {
        self.announce();
    }
}

impl Comm {
    /// The form is a persistent one.
    pub(crate) fn partitioned<'a, F: Form<'a>>(
        &self,
        form: F,
        is_send: bool,
        buffer: Buffer<'a>,
        partitions: usize,
        (peer, tag): (Peer, i32),
    ) -> Result<(F::Output<Status>, Arc<Partitions>)> {
        // SAFETY: the buffer is touched only while the request is active, which the form keeps within `'a`.
        let buffer = unsafe { buffer.unbounded() }.clone();
        let partitions = Partitions::new(self, is_send, buffer, partitions, peer, tag)?;
        Ok((form.start(&self.handle, partitions.clone())?, partitions))
    }

    /// `MPI_Psend_init`, for language bindings. Rust has [`PartitionedSend`](super::PartitionedSend).
    pub fn psend_init(&self, data: Data<'static>, partitions: usize, to: (Peer, i32)) -> Result<AnyRequest> {
        let (request, partitions) = self.partitioned(Persistent, true, data.0, partitions, to)?;
        Ok(request.with_state(partitions))
    }

    /// `MPI_Precv_init`, for language bindings. Rust has [`PartitionedReceive`](super::PartitionedReceive).
    pub fn precv_init(
        &self,
        room: Room<'static>,
        partitions: usize,
        from: (Peer, i32),
    ) -> Result<AnyRequest> {
        let (request, partitions) = self.partitioned(Persistent, false, room.0, partitions, from)?;
        Ok(request.with_state(partitions))
    }
}

impl AnyRequest {
    /// The partitions of a partitioned send or receive. Any other request gives [`Class::Request`].
    pub fn partitions(&self) -> Result<&Partitions> {
        self.state().ok_or_else(|| Error::new(Class::Request, "the request is not partitioned"))
    }

    /// `MPI_Parrived`. It is true while the request is not active, even if a fault has ended its last run.
    pub fn has_arrived(&self, partition: usize) -> Result<bool> {
        let partitions = self.partitions()?;
        Ok(!self.is_active() || partitions.has_arrived(partition)?)
    }
}
