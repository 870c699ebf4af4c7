//! Accumulates and compare-and-swap.
//!
//! Elements that the processor can update atomically take any route. Others always go to their rank, which
//! uses the same atomics where it can. What goes to the rank first waits for what has gone to the daemon, and until it is
//! flushed all that follows goes there too; so the updates of one origin keep their order. On every route a long accumulate
//! takes its target's [lock](outrigger_proto::shm::UpdateLocks), and uses vector instructions in place of the atomics.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use outrigger_proto::reduce::{Element, Operator, is_atomic, kernel};
use outrigger_proto::rma::{Action, LONG_UPDATE, Pieces, Strided};
use outrigger_proto::shm::{NAP, Update};

use super::access::{At, Place, Transfer};
use super::{Server, Target, Window, epoch};
use crate::base::buffer::Buffer;
use crate::base::profile;
use crate::mpi::request::{Blocking, Form};
use crate::progress::enter;
use crate::protocol::one_sided::Elements;
use crate::runtime::{Needs, Token};
use crate::{Class, Data, Error, Op, Result, Room, Status, ensure};

impl Window {
    /// `MPI_Accumulate`: combines `data` into a rank's part, atomically for each element. `op` is a predefined
    /// operation. The data is copied as for [`Window::put`].
    #[track_caller]
    pub fn accumulate<'a, 'b>(
        &self,
        data: impl Into<Data<'a>>,
        at: impl Into<At<'b>>,
        op: &Op,
    ) -> Result<()> {
        let _call = profile::call("Window::accumulate");
        self.combine(Action::Accumulate, &data.into().0, None, at.into(), op, false).map(drop)
    }

    /// `MPI_Get_accumulate` and `MPI_Fetch_and_op`, and a wait: as [`Window::accumulate`], but it gives the former
    /// values. [`Op::NO_OP`] ignores `data`.
    ///
    /// ```no_run
    /// # fn draw(window: &outrigger::Window) -> outrigger::Result<()> {
    /// // Rank 0 holds a counter, from which each caller gets a different ticket.
    /// let mut ticket = 0u64;
    /// window.lock_all(false)?;
    /// window.fetch(&1u64, &mut ticket, (0, 0), &outrigger::Op::SUM)?;
    /// window.unlock_all()
    /// # }
    /// ```
    #[track_caller]
    pub fn fetch<'a, 'b>(
        &self,
        data: impl Into<Data<'a>>,
        former: impl Into<Room<'a>>,
        at: impl Into<At<'b>>,
        op: &Op,
    ) -> Result<()> {
        self.ifetch(Blocking, data, former, at, op).map(drop)
    }

    /// `MPI_Rget_accumulate`: [`Window::fetch`] in any form.
    #[track_caller]
    pub fn ifetch<'a, 'b, 'c, F: Form<'a>>(
        &self,
        form: F,
        data: impl Into<Data<'c>>,
        former: impl Into<Room<'a>>,
        at: impl Into<At<'b>>,
        op: &Op,
    ) -> Result<F::Output<Status>> {
        let _call = form.timed("Window::fetch", "Window::ifetch");
        let (former, at) = (former.into().0, at.into());
        // SAFETY: the form ends the access within `'a`, or it is aborted at once.
        let former = unsafe { former.unbounded() };
        self.request(form, at.rank, self.combine(Action::Fetch, &data.into().0, Some(former), at, op, true))
    }

    /// `MPI_Get_accumulate` and `MPI_Fetch_and_op`: the former values are there once the epoch is
    /// flushed or closed.
    pub fn fetch_later(&self, data: Data<'_>, former: Room<'static>, at: At<'_>, op: &Op) -> Result<()> {
        self.combine(Action::Fetch, &data.0, Some(&former.0), at, op, false).map(drop)
    }

    /// `MPI_Compare_and_swap`, and a wait: stores `new` if the element is `expected`, and returns its former value.
    /// `T` is an integer.
    #[track_caller]
    pub fn compare_and_swap<'b, T: crate::Plain>(
        &self,
        expected: T,
        new: T,
        at: impl Into<At<'b>>,
    ) -> Result<T> {
        let _call = profile::call("Window::compare_and_swap");
        let (mut former, at) = (expected, at.into());
        let room = Room::from(&mut former).0;
        // SAFETY: the access is waited for.
        let started =
            self.swap(Data::from(&expected), Data::from(&new), unsafe { room.unbounded() }, at, true);
        self.request(Blocking, at.rank, started).map(|_| former)
    }

    /// `MPI_Compare_and_swap`: the former value is there once the epoch is flushed or closed.
    pub fn compare_and_swap_later(
        &self,
        expected: Data<'_>,
        new: Data<'_>,
        former: Room<'static>,
        at: At<'_>,
    ) -> Result<()> {
        self.swap(expected, new, &former.0, at, false).map(drop)
    }

    fn swap(
        &self,
        expected: Data<'_>,
        new: Data<'_>,
        former: &Buffer<'static>,
        at: At<'_>,
        has_request: bool,
    ) -> Result<Token> {
        let datatype = former.datatype();
        let element = datatype.as_named().and(datatype.element()).filter(|element| element.is_comparable());
        let element = element
            .ok_or_else(|| Error::new(Class::Type, format!("{datatype:?} can't be compared and swapped")))?;
        let is_one = |buffer: &Buffer<'_>| buffer.bytes() == element.size();
        ensure!(is_one(former) && is_one(&expected.0) && is_one(&new.0), Count, "a swap is of one element");
        let Some(place) = self.place(At { layout: None, ..at }, former, element.size())? else {
            return Ok(0);
        };
        let mut both = [0; 32];
        let (first, second) = both[..2 * element.size()].split_at_mut(element.size());
        expected.0.pack(0, first);
        new.0.pack(0, second);
        let result = Some(Elements { buffer: former.clone(), padded: None, bytes: element.size() });
        let operand = Buffer::of_bytes(&both[..2 * element.size()]);
        let transfer =
            Transfer { action: Action::CompareAndSwap, how: (Operator::NoOp, element), operand, result };
        self.update(&place, &transfer, 1, has_request)
    }

    fn combine(
        &self,
        action: Action,
        data: &Buffer<'_>,
        former: Option<&Buffer<'static>>,
        at: At<'_>,
        op: &Op,
        has_request: bool,
    ) -> Result<Token> {
        let operator = op.operator().filter(|&operator| operator != Operator::NoOp || former.is_some());
        let operator =
            operator.ok_or_else(|| Error::new(Class::Op, format!("{op:?} can't be accumulated")))?;
        let like = former.filter(|_| operator == Operator::NoOp).unwrap_or(data);
        let bytes = match at.layout {
            Some((count, datatype)) if operator == Operator::NoOp => count.saturating_mul(datatype.size()),
            _ => like.bytes(),
        };
        let Some(place) = self.place(at, like, bytes)? else { return Ok(0) };
        let (Some(basic), Some(element)) = (place.datatype.basic(), place.datatype.element()) else {
            return Err(Error::new(
                Class::Type,
                format!("{:?} is not built from one predefined type", place.datatype),
            ));
        };
        for buffer in [Some(like), former].into_iter().flatten() {
            let datatype = buffer.datatype();
            ensure!(datatype.element() == Some(element), Type, "{datatype:?} is not made of {basic:?}");
            ensure!(
                bytes <= buffer.bytes(),
                Truncate,
                "{bytes} bytes do not fit a buffer of {}",
                buffer.bytes()
            );
        }
        // Other MPIs accumulate bytes as small numbers.
        let element = if element == Element::Byte { Element::U8 } else { element };
        ensure!(kernel(operator, element).is_some(), Op, "{op:?} is not defined on {basic:?}");

        let (count, padded) = (bytes / basic.size(), (basic.size() != element.size()).then_some(basic));
        let mut spread = Vec::new();
        let operand = match padded {
            _ if operator == Operator::NoOp => Buffer::empty(),
            None => data.clone(),
            Some(basic) => {
                spread.resize(count * element.size(), 0);
                data.copy_to(&Buffer::of_items_mut(&mut spread, basic))?;
                Buffer::of_bytes(&spread)
            }
        };
        let result =
            former.map(|buffer| Elements { buffer: buffer.clone(), padded, bytes: count * element.size() });
        self.update(
            &place,
            &Transfer { action, how: (operator, element), operand, result },
            count,
            has_request,
        )
    }

    /// Does an atomic action on the first `count` elements of a place.
    fn update(
        &self,
        place: &Place<'_>,
        transfer: &Transfer<'_>,
        count: usize,
        has_request: bool,
    ) -> Result<Token> {
        let (target, element) = (place.target, transfer.how.1);
        let runs = place.arrays(element, count);
        // A pool is mapped on page boundaries, so an offset there is aligned as its address is.
        let start = if target.part.base.is_null() { target.memory as usize } else { target.part.base.addr() };
        let needs_rank = start == 0
            || target.last[Server::Rank as usize].load(Relaxed) != 0
            // If a group's first two runs are aligned, all are.
            || !runs.iter().flat_map(|group| group.runs().take(2)).all(|run| is_atomic(element, start + run.offset as usize));
        if needs_rank || target.part.base.is_null() {
            let server = if needs_rank { Server::Rank } else { Server::Daemon };
            let mut guard = enter();
            self.keep_order(&mut guard, target)?;
            if needs_rank && target.last[Server::Daemon as usize].load(Relaxed) != 0 {
                self.start_flush(&mut guard, target, false);
                self.await_flush(&mut guard, target)?;
            }
            let token = self.send(&mut guard, (target, server), transfer, &runs, has_request)?;
            // Its server may have to wait for the lock, so a fence's message can't show that it is done.
            if self.epoch.load(Relaxed) == epoch::FENCE {
                target.has_reads.store(true, Relaxed);
            }
            return Ok(token);
        }
        target.count_direct(count * element.size());
        match count * element.size() {
            ..LONG_UPDATE => self.update_directly::<LONG_UPDATE>(target, transfer, &runs, false),
            _ => self.update_directly::<{ 4 << 10 }>(target, transfer, &runs, true),
        }
        .map(|()| 0)
    }

    /// What must be packed or unpacked passes in steps of so many bytes.
    fn update_directly<const STEP: usize>(
        &self,
        target: &Target,
        transfer: &Transfer<'_>,
        runs: &[Strided],
        is_long: bool,
    ) -> Result<()> {
        /// Others get a turn after so many bytes.
        const TURN: usize = 64 << 10;

        let (operands, mut position) = (transfer.action.operands(transfer.how.0), 0);
        let dense = transfer.operand.dense().filter(|_| transfer.result.is_none());
        let mut staging = None;
        let (mut update, mut turn_ends) = (None, 0);
        let mut pieces = Pieces::of(runs);
        while let Some(piece) = pieces.take(if dense.is_some() { TURN } else { STEP }) {
            if position >= turn_ends {
                drop(update.take());
                (update, turn_ends) = (Some(self.begin_update(target, is_long)?), position + TURN);
            }
            let (bytes, place) =
                (piece.total(), (target.part.base.wrapping_add(piece.offset as usize), piece));
            let perform = |operand: *const u8, former: *mut u8| {
                // SAFETY: the runs lie in the part, the arrays hold `bytes`, and the operator was checked.
                unsafe {
                    transfer.action.perform_strided(transfer.how, update.as_ref(), place, operand, former)
                }
            };
            // A rank may accumulate from its own window, and a kernel's arrays must lie apart.
            let (hull, in_place) =
                (piece.hull(), dense.as_ref().map(|dense| dense.part(position, bytes).base()));
            let lowest = target.part.base.addr() + hull.offset as usize;
            let is_apart = |start: usize| start + bytes <= lowest || start >= lowest + hull.bytes as usize;
            match in_place {
                Some(operand) if is_apart(operand.addr()) => perform(operand, std::ptr::null_mut()),
                Some(_) => {
                    let mut operand = vec![0; bytes];
                    transfer.operand.pack(position, &mut operand);
                    perform(operand.as_ptr(), std::ptr::null_mut());
                }
                None => {
                    let [operand, former] = staging.get_or_insert([[0; STEP]; 2]);
                    transfer.operand.pack(position * operands, &mut operand[..bytes * operands]);
                    perform(operand.as_ptr(), former.as_mut_ptr());
                    transfer.result.iter().for_each(|result| result.store(position, &former[..bytes]));
                }
            }
            position += bytes;
        }
        Ok(())
    }

    /// For a part that this process has mapped.
    #[inline]
    fn begin_update(&self, target: &Target, is_long: bool) -> Result<Update<'static>> {
        /// A holder that is not done by then is not running.
        const PATIENCE: Duration = Duration::from_millis(2);

        let (process, mut busy_since) = (self.session.process, None);
        let Some(owner) = process.local(target.proc).filter(|_| target.memory != 0) else {
            return Ok(process.begin_private_update(is_long));
        };
        loop {
            if let Some(update) = process.updates.try_begin(owner, is_long) {
                return Ok(update);
            }
            let mut guard = enter();
            guard.poll_without_callbacks();
            guard.check(self, Needs::Peer(target.proc))?;
            drop(guard);
            match busy_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
                true => rustix::thread::sched_yield(),
                false => std::thread::sleep(NAP),
            }
        }
    }
}
