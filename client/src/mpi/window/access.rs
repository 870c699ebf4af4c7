//! The checks that all accesses share, and put and get.

use std::sync::atomic::Ordering::Relaxed;

use outrigger_proto::reduce::{Element, Operator};
use outrigger_proto::rma::{Action, Run, Strided, racy_copy};
use smallvec::SmallVec;

use super::long::LONG_BYTES;
use super::records::UNFLUSHED_LIMIT;
use super::{Part, Server, Target, Window, epoch};
use crate::base::buffer::Buffer;
use crate::base::object::{Object, flag};
use crate::base::profile::{self, DataRoute};
use crate::mpi::request::{AnyRequest, Blocking, Form, Plan};
use crate::progress::{Guard, enter};
use crate::protocol::one_sided::{Elements, PendingAccess};
use crate::runtime::{Needs, Outcome, Token};
use crate::transport::{RemoteMemory, WindowPlace};
use crate::{Class, Data, Datatype, Error, Peer, Result, Room, Status, ensure};

/// The shortest put that goes by the daemons' RDMA. The call waits for that, which from here on takes no longer than a copy.
const RDMA_PUT: usize = 256 << 10;
/// The shortest get that does. From here on, a get by records would have to wait too.
const RDMA_GET: usize = 1 << 20;

const PLAIN_BYTES: (Operator, Element) = (Operator::NoOp, Element::Byte);

/// The place of an access. A pair of a rank and a displacement converts to one.
#[derive(Clone, Copy, Debug)]
pub struct At<'a> {
    /// The target. An access to [`Peer::Null`] does nothing.
    pub rank: Peer,
    /// In the units of that rank's part.
    pub displacement: isize,
    /// How many items of which datatype lie there. `None` if they lie as in the origin's buffer.
    pub layout: Option<(usize, &'a Datatype)>,
}

impl<R: Into<Peer>> From<(R, usize)> for At<'_> {
    #[inline(always)]
    fn from((rank, displacement): (R, usize)) -> Self {
        At { rank: rank.into(), displacement: displacement as isize, layout: None }
    }
}

/// What an access does at its place.
pub(super) struct Transfer<'a> {
    pub action: Action,
    pub how: (Operator, Element),
    /// Its packed bytes are the elements to write or combine.
    pub operand: Buffer<'a>,
    pub result: Option<Elements>,
}

/// A place that has been checked.
pub(super) struct Place<'a> {
    pub target: &'a Target,
    /// In bytes, from the start of the target's part.
    offset: isize,
    count: usize,
    pub datatype: &'a Datatype,
}

impl Place<'_> {
    /// The items, if this process can reach them. They must be copied only in ways that may race.
    #[inline(always)]
    fn direct(&self) -> Option<Buffer<'_>> {
        let base = self.target.part.base;
        // SAFETY: `Window::place` found the items inside the part, which lasts as long as the window.
        (!base.is_null())
            .then(|| unsafe { Buffer::new(base.wrapping_offset(self.offset), self.count, self.datatype) })
    }

    /// The memory of the first `bytes` packed bytes.
    #[inline]
    fn runs(&self, bytes: usize) -> Runs {
        let mut runs = Runs::new();
        self.datatype.strided_runs(self.count, bytes, |at, bytes, count, stride| {
            let first = Strided::run((self.offset + at) as u64, bytes);
            match i32::try_from(stride) {
                _ if stride == bytes as isize => add(&mut runs, Strided { bytes: bytes * count, ..first }),
                Ok(stride) => add(&mut runs, Strided { count, stride, ..first }),
                Err(_) => (0..count as isize).for_each(|index| {
                    add(&mut runs, Strided::run((self.offset + at + index * stride) as u64, bytes))
                }),
            }
        });
        runs
    }

    /// The memory of the first so many elements, with their padding.
    #[inline]
    pub fn arrays(&self, element: Element, mut left: usize) -> Runs {
        if self.datatype.basic().is_some_and(|basic| basic.size() == element.size()) {
            return self.runs(left * element.size());
        }
        let mut runs = Runs::new();
        self.datatype.arrays(self.count, |at, length| {
            let length = length.min(left);
            left -= length;
            if length > 0 {
                add(&mut runs, Strided::run((self.offset + at) as u64, length * element.size()));
            }
        });
        runs
    }
}

type Runs = SmallVec<[Strided; 2]>;

#[inline]
fn add(runs: &mut Runs, next: Strided) {
    if !runs.last_mut().is_some_and(|last| last.try_join(next)) {
        runs.push(next);
    }
}

impl Target {
    /// Counts an access that this rank does itself, for the profile.
    #[inline(always)]
    pub(super) fn count_direct(&self, bytes: usize) {
        profile::count_message(self.proc, || DataRoute::SharedMemory, || bytes);
    }
}

/// An access that has been started. If its form refuses it, it must not touch its buffer later.
struct StartedAccess(Result<Token>);

impl Plan for StartedAccess {
    type Output = Status;

    fn run(mut self, object: Option<&Object>) -> Result<Status> {
        match std::mem::replace(&mut self.0, Ok(0)) {
            Ok(0) => Ok(Status::EMPTY),
            started => {
                let mut guard = enter();
                let token = guard.or_failed(object.expect("it is on a window"), started);
                guard.wait_for(token).into_result()
            }
        }
    }

    unsafe fn begin_borrowed(mut self, object: Option<&Object>) -> AnyRequest {
        let failed = |error| enter().or_failed(object.expect("it is on a window"), Err(error));
        AnyRequest::new(std::mem::replace(&mut self.0, Ok(0)).unwrap_or_else(failed), false)
    }
}

impl Drop for StartedAccess {
    fn drop(&mut self) {
        if let Ok(token @ 1..) = self.0 {
            enter().scrap(token);
        }
    }
}

impl Window {
    /// Checks an access of `bytes` packed bytes. `None` if there is nothing to do.
    pub(super) fn place<'a>(
        &'a self,
        at: At<'a>,
        like: &'a Buffer<'_>,
        bytes: usize,
    ) -> Result<Option<Place<'a>>> {
        let Some(target) = self.target(at.rank)? else { return Ok(None) };
        if !self.is_open_to(target) {
            self.check_slowly(target)?;
        }
        let (count, datatype) = at.layout.unwrap_or((like.count(), like.datatype()));
        ensure!(datatype.is_committed(), Type, "{datatype:?} is not committed");
        let room = count.saturating_mul(datatype.size());
        ensure!(bytes <= room, Truncate, "{bytes} bytes do not fit the target's {room}");
        if bytes == 0 {
            return Ok(None);
        }
        // Items that the bytes don't reach may lie outside.
        let count = if bytes < room { bytes.div_ceil(datatype.size()) } else { count };
        let offset = at.displacement.checked_mul(target.part.unit as isize);
        let end = offset.zip(datatype.span(count)).and_then(|(offset, (first, span))| {
            usize::try_from(offset.checked_add(first)?).ok()?.checked_add(span)
        });
        match offset.filter(|_| end.is_some_and(|end| end <= target.part.bytes)) {
            Some(offset) => Ok(Some(Place { target, offset, count, datatype })),
            None => Err(outside(at.displacement, room, target)),
        }
    }

    /// The rare part of the checks: faults, and a target that has no epoch of its own.
    #[cold]
    fn check_slowly(&self, target: &Target) -> Result<()> {
        enter().check(self, Needs::Peer(target.proc))?;
        let all = self.epoch.load(Relaxed);
        if target.epoch.load(Relaxed) != epoch::NONE || all == epoch::FENCE {
            return Ok(());
        }
        if all == epoch::NONE {
            ensure!(self.has(flag::LOCKED), RmaSync, "no epoch is open on the target");
            self.has_unlocked_accesses.store(true, Relaxed);
            return Ok(());
        }
        self.acquire(target, all)
    }

    /// `MPI_Put`: writes `data` to a rank's part. The data has been read when the call returns, and is there once the
    /// epoch is flushed or closed.
    #[inline(always)]
    #[track_caller]
    pub fn put<'a, 'b>(&self, data: impl Into<Data<'a>>, at: impl Into<At<'b>>) -> Result<()> {
        let _call = profile::call("Window::put");
        let data = data.into().0;
        // SAFETY: the access is waited for.
        match self.start_put(unsafe { data.unbounded() }, at.into(), true)? {
            0 => Ok(()),
            token => enter().wait_for(token).into_result(),
        }
    }

    /// `MPI_Rput`: [`Window::put`] in any form.
    #[track_caller]
    pub fn iput<'a, 'b, F: Form<'a>>(
        &self,
        form: F,
        data: impl Into<Data<'a>>,
        at: impl Into<At<'b>>,
    ) -> Result<F::Output<Status>> {
        let _call = form.timed("Window::put", "Window::iput");
        let data = data.into().0;
        // SAFETY: the form ends the access within `'a`, or `StartedAccess` does at once.
        self.request(form, Peer::Null, self.start_put(unsafe { data.unbounded() }, at.into(), true))
    }

    /// `MPI_Put`: the data may be read until the epoch is flushed or closed.
    #[inline(always)]
    pub fn put_later(&self, data: Data<'static>, at: At<'_>) -> Result<()> {
        self.start_put(&data.0, at, false).map(drop)
    }

    #[inline(always)]
    fn start_put(&self, data: &Buffer<'static>, at: At<'_>, has_request: bool) -> Result<Token> {
        let Some((ours, theirs)) = self.dense(at, data) else {
            return self.put_general(data.clone(), at.rank, at.displacement, at.layout, has_request);
        };
        // SAFETY: both are so many bytes with no gap. Other threads and ranks may access the place meanwhile, but
        // only as this does, or with atomics: see `Window`'s `Sync`.
        unsafe { racy_copy(ours, theirs, data.bytes()) };
        Ok(0)
    }

    /// It takes the fields of [`At`] one by one, so that the fast path need not build that in memory.
    #[inline(never)]
    fn put_general(
        &self,
        data: Buffer<'static>,
        rank: Peer,
        displacement: isize,
        layout: Option<(usize, &Datatype)>,
        has_request: bool,
    ) -> Result<Token> {
        let Some(place) = self.place(At { rank, displacement, layout }, &data, data.bytes())? else {
            return Ok(0);
        };
        match place.direct() {
            Some(items) => {
                place.target.count_direct(data.bytes());
                data.copy_racily_to(&items).map(|()| 0)
            }
            None => {
                let transfer =
                    Transfer { action: Action::Put, how: PLAIN_BYTES, operand: data.clone(), result: None };
                self.copy_by_server(&place, transfer, data.bytes(), has_request)
            }
        }
    }

    /// The addresses of the buffer and of the place, in the common case: the access is allowed, both lie
    /// alike and without gaps, and the place is within reach.
    #[inline(always)]
    fn dense(&self, at: At<'_>, buffer: &Buffer<'_>) -> Option<(*mut u8, *mut u8)> {
        let Peer::Rank(rank) = at.rank else { return None };
        let (target, datatype) = (self.targets.local(rank)?, buffer.datatype());
        let Part { base, bytes, unit } = target.part;
        let first = datatype.contiguous_offset(buffer.count())?;
        let start = usize::try_from(at.displacement.checked_mul(unit as isize)?.checked_add(first)?).ok()?;
        let is_common = at.layout.is_none_or(|layout| layout == (buffer.count(), datatype))
            && buffer.bytes() > 0
            && start + buffer.bytes() <= bytes
            && !base.is_null()
            && self.is_open_to(target);
        if is_common {
            target.count_direct(buffer.bytes());
        }
        is_common.then(|| (buffer.base().wrapping_offset(first), base.wrapping_add(start)))
    }

    #[inline(always)]
    fn is_open_to(&self, target: &Target) -> bool {
        !self.has(flag::FAULT)
            && (target.epoch.load(Relaxed) != epoch::NONE || self.epoch.load(Relaxed) == epoch::FENCE)
    }

    /// `MPI_Get`, and a wait for its data: reads from a rank's part.
    #[track_caller]
    pub fn get<'a, 'b>(&self, room: impl Into<Room<'a>>, at: impl Into<At<'b>>) -> Result<()> {
        self.iget(Blocking, room, at).map(drop)
    }

    /// `MPI_Rget`: [`Window::get`] in any form.
    #[track_caller]
    pub fn iget<'a, 'b, F: Form<'a>>(
        &self,
        form: F,
        room: impl Into<Room<'a>>,
        at: impl Into<At<'b>>,
    ) -> Result<F::Output<Status>> {
        let _call = form.timed("Window::get", "Window::iget");
        let (room, at) = (room.into().0, at.into());
        // SAFETY: the form ends the access within `'a`, or `StartedAccess` does at once.
        self.request(form, at.rank, self.start_get(unsafe { room.unbounded() }, at, true))
    }

    /// `MPI_Get`: the data is there once the epoch is flushed or closed.
    #[inline(always)]
    pub fn get_later(&self, room: Room<'static>, at: At<'_>) -> Result<()> {
        self.start_get(&room.0, at, false).map(drop)
    }

    #[inline(always)]
    fn start_get(&self, room: &Buffer<'static>, at: At<'_>, has_request: bool) -> Result<Token> {
        let Some((ours, theirs)) = self.dense(at, room) else {
            return self.get_general(room, at, has_request);
        };
        // SAFETY: as in `put`. If a write races with this, the room gets some mix of bytes, and any are valid there.
        unsafe { racy_copy(theirs, ours, room.bytes()) };
        Ok(0)
    }

    #[inline(never)]
    fn get_general(&self, room: &Buffer<'static>, at: At<'_>, has_request: bool) -> Result<Token> {
        let bytes = at.layout.map_or(room.bytes(), |(count, datatype)| count.saturating_mul(datatype.size()));
        let Some(place) = self.place(at, room, bytes)? else { return Ok(0) };
        ensure!(bytes <= room.bytes(), Truncate, "{bytes} bytes do not fit a buffer of {}", room.bytes());
        match place.direct() {
            Some(items) => {
                place.target.count_direct(bytes);
                items.copy_racily_to(room).map(|()| 0)
            }
            None if self.is_neighbour(place.target)
                && self.try_read_directly(place.target, &place.runs(bytes), room, bytes) =>
            {
                place.target.count_direct(bytes);
                Ok(0)
            }
            None => {
                let result = Some(Elements { buffer: room.clone(), padded: None, bytes });
                let transfer =
                    Transfer { action: Action::Get, how: PLAIN_BYTES, operand: Buffer::empty(), result };
                self.copy_by_server(&place, transfer, bytes, has_request)
            }
        }
    }

    /// For a put, whose `buffer` is the transfer's operand, or a get, whose buffer is its result.
    #[inline(never)]
    fn copy_by_server(
        &self,
        place: &Place<'_>,
        transfer: Transfer<'static>,
        bytes: usize,
        has_request: bool,
    ) -> Result<Token> {
        let buffer = transfer.result.as_ref().map_or(&transfer.operand, |result| &result.buffer);
        let (mut guard, target, is_get) = (enter(), place.target, transfer.result.is_some());
        let is_neighbour = self.is_neighbour(target);
        if !is_get {
            self.keep_order(&mut guard, target)?;
        }
        // A shorter put to a neighbour is copied to records, and so waits for no one.
        let least = if is_neighbour && !is_get { UNFLUSHED_LIMIT + 1 } else { LONG_BYTES };
        let first = place.datatype.contiguous_offset(place.count).filter(|_| bytes >= least);
        if let Some(offset) = first.map(|first| (place.offset + first) as u64) {
            let is_for_rank =
                self.server_for_copy(&guard, target) == Server::Rank && guard.links.has_lane(target.proc);
            if is_for_rank || is_neighbour || guard.links.has_device_lane(target.proc) {
                guard.poll_if_due();
                let run = Run { offset, bytes: bytes as u64 };
                let token = self.start_long(&mut guard, (target, run), (buffer, is_get), has_request)?;
                if !is_get {
                    // A fault is for the flush to report, or the request.
                    let _ = self.keep_order(&mut guard, target);
                }
                return Ok(token);
            }
            guard.links.note_demand(target.proc, bytes);
            if self.copy_by_daemons(&mut guard, (target, offset), transfer.action, buffer, bytes) {
                profile::count_message(target.proc, || DataRoute::Daemons, || bytes);
                return Ok(0);
            }
        }
        let server = self.server_for_copy(&guard, target);
        self.send(&mut guard, (target, server), &transfer, &place.runs(bytes), has_request && is_get)
    }

    fn is_neighbour(&self, target: &Target) -> bool {
        self.session.process.local(target.proc).is_some()
    }

    /// On a node no access passes an earlier one. MPI does not ask for that, but other MPIs let programs rely on it.
    pub(super) fn keep_order(&self, guard: &mut Guard, target: &Target) -> Result<()> {
        if self.is_neighbour(target) { self.await_long(guard, target) } else { Ok(()) }
    }

    /// Has the daemons move a large block between pools, and waits for that. False if it is not done.
    fn copy_by_daemons(
        &self,
        guard: &mut Guard,
        (target, position): (&Target, u64),
        action: Action,
        buffer: &Buffer<'static>,
        bytes: usize,
    ) -> bool {
        if bytes < (if action == Action::Put { RDMA_PUT } else { RDMA_GET }) || target.memory == 0 {
            return false;
        }
        let peer = target.proc;
        if guard.check(self, Needs::Peer(peer)).is_err() {
            return false;
        }
        let token = guard.begin_access(self, Needs::Peer(peer), PendingAccess::new(None, None));
        let place = WindowPlace { window: self.id, position };
        let has_started = match action {
            Action::Put => guard.write(token, (peer, place), buffer, bytes),
            _ => guard.read(token, (peer, RemoteMemory::Window(place)), buffer, bytes),
        };
        if !has_started {
            guard.scrap(token);
            return false;
        }
        guard.note_transfer(token);
        matches!(guard.wait_for(token), Outcome { error: None, status: Status { cancelled: false, .. }, .. })
    }

    /// Gives `MPI_Raccumulate` its request, from the result of the plain call: the data has
    /// been copied, so it is complete.
    pub fn written<F: Form<'static>>(&self, form: F, result: Result<()>) -> Result<F::Output<Status>> {
        self.request(form, Peer::Null, result.map(|()| 0))
    }

    /// The request of an access that has read from `source`. A fault is for it to report.
    pub(super) fn request<'a, F: Form<'a>>(
        &self,
        form: F,
        source: Peer,
        mut started: Result<Token>,
    ) -> Result<F::Output<Status>> {
        if let (Ok(0), true, Ok(Some(source))) =
            (&started, self.has(flag::HAS_FAILED_MEMBER), self.target(source))
        {
            // If it is the one that died, its memory may have been released during a direct read.
            started = enter().check(self, Needs::Peer(source.proc)).map(|()| 0);
        }
        match started {
            Err(error) if !matches!(error.class(), Class::ProcFailed | Class::Revoked) => Err(error),
            started => form.once(Some(&self.handle), StartedAccess(started)),
        }
    }
}

#[cold]
fn outside(displacement: isize, bytes: usize, target: &Target) -> Error {
    let size = target.part.bytes;
    Error::new(
        Class::RmaRange,
        format!("{bytes} bytes at displacement {displacement} do not lie in a part of {size}"),
    )
}
