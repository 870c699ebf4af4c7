//! One-sided accesses as records, and how a target serves them.
//!
//! A rank serves accesses to its private memory and to elements that the processor cannot update
//! atomically. Its daemon serves the rest of what comes from other nodes, and their locks, so these
//! never wait for the rank. Both go through [`Access::apply`].

mod deferred;
mod racy;
mod server;
mod strided;

use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice::from_raw_parts;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

pub use self::deferred::Deferred;
pub use self::racy::{racy_copy, racy_copy_strided};
pub use self::server::{Server, ServerOutput};
pub use self::strided::{Pieces, Strided, StridedHeader};
use crate::record::Token;
use crate::reduce::{self, Element, Operator};
use crate::route::RECORD_LIMIT;
use crate::shm::{Corrupt, Update};
use crate::{FloatMode, Id};

/// From so many bytes on, an accumulate is worth its target's [lock](crate::shm::UpdateLocks).
pub const LONG_UPDATE: usize = 256;

/// What an [`Access`] does at its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u8)]
pub enum Action {
    /// Write the data to the runs.
    Put,
    /// Reply with the bytes of the runs.
    Get,
    /// Combine the data into the runs, each element atomically.
    Accumulate,
    /// Accumulate, and reply with the old values.
    Fetch,
    /// The data is the value to compare with, and then the new one.
    CompareAndSwap,
    /// Only reply: all that came before is done.
    Flush,
    /// Reply once the origin holds the window's lock, beside any other readers.
    LockShared,
    /// Reply once the origin holds the window's lock alone.
    LockExclusive,
    /// Release the lock that the origin holds.
    Unlock,
    /// As `LockShared`, but it never waits.
    TryLockShared,
}

/// The header of a one-sided access. So many [`StridedHeader`]s follow it, and then the data for their runs.
#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Access {
    /// The window that is accessed.
    pub window: Id,
    /// Comes back in the reply. It is 0 if no reply is wanted.
    pub token: Token,
    /// Comes back in the reply: where its data goes in the origin's buffer.
    pub position: u64,
    /// How many places follow.
    pub places: u32,
    /// What to do.
    pub action: Action,
    /// The [`Operator`] of an accumulation, as a byte.
    pub operator: u8,
    /// The [`Element`] that an atomic action works on, as a byte.
    pub element: u8,
    /// The floating-point mode of the thread that asked, in which the target does the arithmetic.
    pub mode: FloatMode,
}

/// A long put or get whose data goes as a message on the window, from its sender's process number. The target's rank
/// starts its end of that, and replies once that has ended.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct LongAccess {
    /// The window that is accessed.
    pub window: Id,
    /// Comes back in the reply.
    pub token: Token,
    /// The bytes that are accessed.
    pub run: Run,
    /// The message's tag. It is odd for a get.
    pub tag: u64,
}

/// Consecutive bytes of a window.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Run {
    /// Where they start.
    pub offset: u64,
    /// How many there are.
    pub bytes: u64,
}

/// How an access has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u64)]
pub enum ReplyStatus {
    /// It has succeeded.
    Done,
    /// The access is malformed or lies outside the window.
    OutOfRange,
    /// A process has died while it held the lock exclusively.
    Poisoned,
    /// The target has freed the window.
    Gone,
    /// The lock was only tried, and is held or is another's turn.
    Busy,
}

/// The header of the answer to an [`Access`]. The data that was asked for follows it.
#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Reply {
    /// As in the access.
    pub token: Token,
    /// As in the access.
    pub position: u64,
    /// How the access has ended.
    pub status: ReplyStatus,
}

impl Action {
    /// Whether the reply carries the bytes of the runs.
    pub fn reads(self) -> bool {
        matches!(self, Action::Get | Action::Fetch | Action::CompareAndSwap)
    }

    /// Whether it is atomic, and so needs an [`Update`].
    pub fn updates(self) -> bool {
        matches!(self, Action::Accumulate | Action::Fetch | Action::CompareAndSwap)
    }

    fn locks(self) -> bool {
        matches!(self, Action::LockShared | Action::LockExclusive | Action::TryLockShared)
    }

    /// How many bytes of data come with each byte of the runs.
    pub fn operands(self, operator: Operator) -> usize {
        match self {
            Action::CompareAndSwap => 2,
            Action::Put | Action::Accumulate => 1,
            Action::Fetch => usize::from(operator != Operator::NoOp),
            _ => 0,
        }
    }

    /// Does this action to one run. `operand` and `old` are used as far as the action has them. An atomic action does
    /// nothing without an `update` of the target.
    ///
    /// # Safety
    /// `target` and `old` have `bytes`, and `operand` has [`Action::operands`] times that. For an
    /// atomic action, `bytes` is a multiple of the element's size and the operator suits the element.
    #[inline]
    pub unsafe fn perform(
        self,
        (operator, element): (Operator, Element),
        update: Option<&Update<'_>>,
        target: *mut u8,
        operand: *const u8,
        old: *mut u8,
        bytes: usize,
    ) {
        // SAFETY: the caller's.
        unsafe {
            match self {
                Action::Put => racy_copy(operand, target, bytes),
                Action::Get => racy_copy(target, old, bytes),
                _ if !self.updates() || update.is_none() => {}
                Action::Accumulate | Action::Fetch
                    if update.is_some_and(Update::is_alone) && bytes >= 8 && element.is_scalar() =>
                {
                    self.update_alone((operator, element), target, operand, old, bytes)
                }
                _ if reduce::is_atomic(element, target.addr()) => {
                    self.update((operator, element), target, operand, old, bytes)
                }
                _ => self.update_without_atomics((operator, element), target, operand, old, bytes),
            }
        }
    }

    /// As [`Action::perform`], on the runs of `place`, of which the first is at `target`.
    ///
    /// # Safety
    /// As there, where `operand` and `old` have the runs' bytes one after another.
    #[inline]
    pub unsafe fn perform_strided(
        self,
        how: (Operator, Element),
        update: Option<&Update<'_>>,
        (target, place): (*mut u8, Strided),
        operand: *const u8,
        old: *mut u8,
    ) {
        // SAFETY: the caller's.
        unsafe {
            match place.count {
                1 => self.perform(how, update, target, operand, old, place.bytes),
                _ => self.perform_on_many(how, update, (target, place), operand, old),
            }
        }
    }

    /// # Safety
    /// As for [`Action::perform_strided`].
    #[inline(never)]
    unsafe fn perform_on_many(
        self,
        how @ (operator, element): (Operator, Element),
        update: Option<&Update<'_>>,
        (target, Strided { bytes, count, stride, .. }): (*mut u8, Strided),
        operand: *const u8,
        old: *mut u8,
    ) {
        /// So many bytes of short runs are gathered for one call of the kernel.
        const STEP: usize = 2048;

        let (stride, packed, operands) = (stride as isize, bytes as isize, self.operands(operator));
        let starts = |index: usize| {
            let at = index * bytes;
            (
                target.wrapping_offset(stride * index as isize),
                operand.wrapping_add(at * operands),
                old.wrapping_add(at),
            )
        };
        let may_gather = update.is_some_and(Update::is_alone)
            && element.is_scalar()
            && (1..=racy::SHORT_BYTES.min(stride.unsigned_abs())).contains(&bytes);
        // SAFETY: the caller's. The copy has room for a step, and is written before it is read. The runs are short, so each
        // element is stored back by one instruction.
        unsafe {
            match (self, reduce::kernel(operator, element)) {
                (Action::Put, _) => racy_copy_strided((operand, packed), (target, stride), bytes, count),
                (Action::Get, _) => racy_copy_strided((target, stride), (old, packed), bytes, count),
                (Action::Accumulate | Action::Fetch, Some(kernel)) if may_gather => {
                    let mut words = MaybeUninit::<[u64; STEP / 8]>::uninit();
                    let copy = words.as_mut_ptr().cast::<u8>();
                    for first in (0..count).step_by(STEP / bytes) {
                        let ((target, operand, old), runs) =
                            (starts(first), (STEP / bytes).min(count - first));
                        racy_copy_strided((target, stride), (copy, packed), bytes, runs);
                        if self == Action::Fetch {
                            old.copy_from(copy, runs * bytes);
                        }
                        if operator != Operator::NoOp {
                            racy::update_in_place(kernel, copy, operand, runs * bytes / element.size());
                            racy_copy_strided((copy, packed), (target, stride), bytes, runs);
                        }
                    }
                }
                _ => (0..count).map(starts).for_each(|(target, operand, old)| {
                    self.perform(how, update, target, operand, old, bytes)
                }),
            }
        }
    }

    /// Each element is stored by one instruction, so a process that is killed here leaves none half written.
    ///
    /// # Safety
    /// As for [`Action::perform`], of at least 8 bytes, while no other update runs.
    #[inline(never)]
    unsafe fn update_alone(
        self,
        (operator, element): (Operator, Element),
        target: *mut u8,
        operand: *const u8,
        old: *mut u8,
        bytes: usize,
    ) {
        // SAFETY: the caller's.
        unsafe {
            if self == Action::Fetch {
                racy_copy(target, old, bytes);
            }
            match (operator, reduce::kernel(operator, element)) {
                (Operator::NoOp, _) | (_, None) => {}
                (Operator::Replace, _) => racy::copy_by_words(operand, target, bytes),
                (_, Some(kernel)) => racy::update_in_place(kernel, target, operand, bytes / element.size()),
            }
        }
    }

    /// Only the target's rank does this, so no other update races with it, but a put or a get may.
    ///
    /// # Safety
    /// As for [`Action::perform`].
    #[inline(never)]
    unsafe fn update_without_atomics(
        self,
        how @ (operator, element): (Operator, Element),
        target: *mut u8,
        operand: *const u8,
        old: *mut u8,
        bytes: usize,
    ) {
        let update = |copy, part: Range<usize>| {
            let (operand, old) = (operand.wrapping_add(part.start), old.wrapping_add(part.start));
            // SAFETY: the copy holds this part of the target, and the caller vouches for the same part of the rest.
            unsafe {
                self.update(how, copy, operand, old, part.len());
                match self {
                    Action::CompareAndSwap => from_raw_parts(old, bytes) == from_raw_parts(operand, bytes),
                    _ => operator != Operator::NoOp,
                }
            }
        };
        // SAFETY: the caller's.
        unsafe { racy::update_in_copy(element, target, bytes, update) }
    }

    /// # Safety
    /// As for [`Action::perform`]. Unless its elements are atomic, no one else may access the target meanwhile.
    #[inline]
    unsafe fn update(
        self,
        (operator, element): (Operator, Element),
        target: *mut u8,
        operand: *const u8,
        old: *mut u8,
        bytes: usize,
    ) {
        // SAFETY: the caller's.
        unsafe {
            match self {
                Action::Accumulate => reduce::accumulate(
                    operator,
                    element,
                    target,
                    operand,
                    std::ptr::null_mut(),
                    bytes / element.size(),
                ),
                Action::Fetch => {
                    reduce::accumulate(operator, element, target, operand, old, bytes / element.size())
                }
                Action::CompareAndSwap => {
                    reduce::compare_and_swap(element, target, operand, operand.add(element.size()), old)
                }
                _ => {}
            }
        }
    }
}

impl Access {
    /// Copies to an empty `head` the start of `body` that decides the length of the reply, since its
    /// writer could change that after the check. Returns the most bytes that the reply can have.
    pub fn copy_head(body: &[u8], head: &mut Vec<u8>) -> Result<usize, Corrupt> {
        head.extend(body.iter().take(size_of::<Access>()));
        let access = Access::try_read_from_bytes(head).map_err(|_| Corrupt("an access is malformed"))?;
        if access.action.reads() {
            head.extend(body[head.len()..].iter().take(access.places as usize * size_of::<StridedHeader>()));
        }
        let places =
            head[size_of::<Access>()..].chunks(size_of::<StridedHeader>()).flat_map(StridedHeader::read);
        let data = places.map(Strided::total).sum::<usize>().min(RECORD_LIMIT);
        let is_answered = access.token != 0 || access.action.locks();
        Ok(if is_answered { size_of::<Reply>() + data } else { 0 })
    }

    /// Starts `reply` afresh as the answer to this access.
    pub fn answer(&self, status: ReplyStatus, reply: &mut Vec<u8>) {
        reply.clear();
        reply.extend_from_slice(Reply { token: self.token, position: self.position, status }.as_bytes());
    }

    /// Checks the access and does it, and leaves its answer in `reply`. `rest` follows the header. An atomic action needs
    /// an `update` of the target.
    ///
    /// # Safety
    /// `locate` gives only addresses at which the run's bytes may be read and written.
    pub unsafe fn apply(
        &self,
        rest: &[u8],
        update: Option<&Update<'_>>,
        locate: impl Fn(Run) -> Option<*mut u8>,
        reply: &mut Vec<u8>,
    ) -> ReplyStatus {
        self.answer(ReplyStatus::Done, reply);
        let attempt = || {
            let how @ (operator, element) =
                (Operator::from_u8(self.operator)?, Element::from_u8(self.element)?);
            let (places, mut data) =
                rest.split_at_checked(self.places as usize * size_of::<StridedHeader>())?;
            for place in places.chunks_exact(size_of::<StridedHeader>()) {
                let place =
                    StridedHeader::read(place).filter(|place| (1..=RECORD_LIMIT).contains(&place.total()))?;
                let fits = match self.action {
                    Action::Accumulate | Action::Fetch => {
                        place.bytes.is_multiple_of(element.size())
                            && reduce::kernel(operator, element).is_some()
                    }
                    Action::CompareAndSwap => place.bytes == element.size(),
                    action => matches!(action, Action::Put | Action::Get),
                };
                let mut perform = |target: *mut u8, place: Strided| {
                    let (operand, start) =
                        (data.split_off(..place.total() * self.action.operands(operator))?, reply.len());
                    if self.action.reads() {
                        reply.resize(start + place.total(), 0);
                    }
                    let old = reply[start..].as_mut_ptr();
                    // SAFETY: the lengths were checked or made above, and `locate` vouches for the target.
                    (fits && reply.len() <= RECORD_LIMIT - 8).then(|| unsafe {
                        self.action.perform_strided(how, update, (target, place), operand.as_ptr(), old)
                    })
                };
                let hull = place.hull();
                match locate(hull) {
                    Some(lowest) => {
                        perform(lowest.wrapping_add(place.offset.wrapping_sub(hull.offset) as usize), place)?
                    }
                    // A dynamic window need not hold the gaps.
                    None => place
                        .runs()
                        .try_for_each(|run| perform(locate(run)?, Strided::run(run.offset, place.bytes)))?,
                }
            }
            Some(())
        };
        if self.mode.run(attempt).is_some() {
            return ReplyStatus::Done;
        }
        self.answer(ReplyStatus::OutOfRange, reply);
        ReplyStatus::OutOfRange
    }
}

impl Run {
    /// The run's address in a window of `size` bytes at `base`, if it lies inside.
    #[inline]
    pub fn inside(self, base: *mut u8, size: u64) -> Option<*mut u8> {
        (self.offset <= size && self.bytes <= size - self.offset)
            .then(|| base.wrapping_add(self.offset as usize))
    }
}
