//! Reads, writes, and the pointers that they use.
//!
//! A pointer moves by what a call asks for, even if a read meets the end of the file.

use std::io::SeekFrom;
use std::sync::atomic::Ordering::Relaxed;

use super::transfer::{Direction, Transfer};
use super::turn::Turn;
use super::view::{LIMIT, advanced};
use super::vote::{agree, cast};
use super::{File, SIEVE_BYTES, number_in_effect, pool};
use crate::buffer::Buffer;
use crate::engine::Needs;
use crate::request::{Blocking, Form};
use crate::sync::lock;
use crate::{Class, Data, Error, Result, Room, Status};

/// Where in the view an access starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum At {
    /// After so many etypes.
    Offset(u64),
    /// At this rank's own pointer.
    Own,
    /// At the pointer that all members share. In a collective call they use it in the order of their ranks.
    Shared,
}

impl From<u64> for At {
    fn from(offset: u64) -> At {
        At::Offset(offset)
    }
}

fn moved(bytes: usize) -> Status {
    Status { bytes, ..Status::EMPTY }
}

/// The position that a seek leads to, where `base` is the one that it counts from.
fn sought(to: SeekFrom, base: u64) -> Result<u64> {
    let position = match to {
        SeekFrom::Start(position) => Some(position),
        SeekFrom::Current(by) | SeekFrom::End(by) => base.checked_add_signed(by),
    };
    let position = position.filter(|&position| position <= LIMIT);
    position.ok_or_else(|| Error::new(Class::Arg, "the pointer would be negative, or too large"))
}

/// Moves the shared pointer past the transfers of all members, and gives the position of this rank's.
async fn line_up(turn: &Turn, etypes: Result<u64>) -> Result<u64> {
    let (object, seen) = (turn.round.object(), turn.storage().pointer.seen);
    let votes = agree(&turn.round, etypes.map(|etypes| [seen, etypes])).await?;
    turn.storage().pointer.start_epoch(advanced(votes.max(0), votes.sum(1, object.size()))?);
    Ok(votes.max(0) + votes.sum(1, object.rank()))
}

impl File {
    /// A status tells how much was read, which is less than asked for at the end of the file.
    pub fn read<'a>(&self, at: impl Into<At>, room: impl Into<Room<'a>>) -> Result<Status> {
        self.iread(Blocking, at, room)
    }

    pub fn iread<'a, F: Form<'a>>(
        &self,
        form: F,
        at: impl Into<At>,
        room: impl Into<Room<'a>>,
    ) -> Result<F::Output<Status>> {
        self.access(form, at.into(), Direction::Read, room.into().0)
    }

    pub fn write<'a>(&self, at: impl Into<At>, data: impl Into<Data<'a>>) -> Result<Status> {
        self.iwrite(Blocking, at, data)
    }

    pub fn iwrite<'a, F: Form<'a>>(
        &self,
        form: F,
        at: impl Into<At>,
        data: impl Into<Data<'a>>,
    ) -> Result<F::Output<Status>> {
        self.access(form, at.into(), Direction::Write, data.into().0)
    }

    pub fn read_all<'a>(&self, at: impl Into<At>, room: impl Into<Room<'a>>) -> Result<Status> {
        self.iread_all(Blocking, at, room)
    }

    /// Collective: if one member fails, all do.
    pub fn iread_all<'a, F: Form<'a>>(
        &self,
        form: F,
        at: impl Into<At>,
        room: impl Into<Room<'a>>,
    ) -> Result<F::Output<Status>> {
        self.access_all(form, at.into(), Direction::Read, room.into().0)
    }

    pub fn write_all<'a>(&self, at: impl Into<At>, data: impl Into<Data<'a>>) -> Result<Status> {
        self.iwrite_all(Blocking, at, data)
    }

    /// Collective: if one member fails, all do. All call it blocking, or none.
    pub fn iwrite_all<'a, F: Form<'a>>(
        &self,
        form: F,
        at: impl Into<At>,
        data: impl Into<Data<'a>>,
    ) -> Result<F::Output<Status>> {
        self.access_all(form, at.into(), Direction::Write, data.into().0)
    }

    /// Checks an access, and gives its position unless that is the shared pointer's.
    fn prepare(&self, at: At, direction: Direction, buffer: Buffer) -> Result<(Transfer, Option<u64>)> {
        let mode = self.mode();
        if direction == Direction::Read { mode.check_readable() } else { mode.check_writable() }?;
        if at != At::Shared {
            mode.check_seekable()?;
        }
        let mut cursor = lock(&self.open.cursor);
        let mut transfer = Transfer::new(cursor.view.clone(), direction, buffer)?;
        transfer.is_atomic = self.is_atomic();
        if direction == Direction::Read && cursor.view.has_holes() {
            transfer.sieve_bytes = number_in_effect(self, &SIEVE_BYTES, 10);
        }
        let position = match at {
            At::Offset(position) => Some(position),
            At::Own => {
                let next = advanced(cursor.position, transfer.etypes)?;
                Some(std::mem::replace(&mut cursor.position, next))
            }
            At::Shared => None,
        };
        Ok((transfer, position))
    }

    fn access<'a, F: Form<'a>>(
        &self,
        form: F,
        at: At,
        direction: Direction,
        buffer: Buffer,
    ) -> Result<F::Output<Status>> {
        let (transfer, position) = self.prepare(at, direction, buffer)?;
        // A dead member may have moved the shared pointer past bytes that it never wrote.
        let needs = if position.is_some() { Needs::Object } else { Needs::Everyone };
        self.alone(form, needs, move |storage| {
            let position = position.map_or_else(|| storage.pointer.advance(transfer.etypes), Ok)?;
            transfer.run(&mut storage.data, position).map(moved)
        })
    }

    fn access_all<'a, F: Form<'a>>(
        &self,
        form: F,
        at: At,
        direction: Direction,
        buffer: Buffer,
    ) -> Result<F::Output<Status>> {
        let prepared = self.prepare(at, direction, buffer);
        self.together(form, async move |turn| {
            turn.check(Needs::Everyone)?;
            let mut shared = 0;
            if at == At::Shared {
                let etypes = prepared.as_ref().map(|(transfer, _)| transfer.etypes);
                shared = line_up(&turn, etypes.map_err(Error::clone)).await?;
            }
            let placed = prepared.map(|(transfer, position)| (transfer, position.unwrap_or(shared)));
            // Pooling keeps the turn while it waits for others, which a nonblocking call must not.
            let may_pool =
                direction == Direction::Write && turn.round.is_blocking && turn.storage().suits_pooling;
            if may_pool && let Some(bytes) = pool::write(&turn, &placed).await? {
                return Ok(moved(bytes));
            }
            let done = turn.on_disk(move |storage| {
                placed.and_then(|(transfer, position)| transfer.run(&mut storage.data, position))
            });
            let done = done.await;
            let ballot = cast(&turn.round, done.clone().map(|_| []))?;
            // The rank's later independent calls must not wait for the other members.
            drop(turn);
            ballot.count().await.and(done).map(moved)
        })
    }

    /// This rank's own pointer, in etypes.
    pub fn position(&self) -> Result<u64> {
        self.mode().check_seekable()?;
        Ok(lock(&self.open.cursor).position)
    }

    /// Moves this rank's own pointer. It counts etypes.
    pub fn seek(&self, to: SeekFrom) -> Result<()> {
        let base = if let SeekFrom::End(_) = to { self.end()? } else { self.position()? };
        lock(&self.open.cursor).position = sought(to, base)?;
        Ok(())
    }

    /// The position of the end of the file.
    fn end(&self) -> Result<u64> {
        self.mode().check_seekable()?;
        Ok(self.view().position_at(self.bytes()?))
    }

    /// The shared pointer, in etypes.
    pub fn shared_position(&self) -> Result<u64> {
        self.mode().check_seekable()?;
        self.alone(Blocking, Needs::Everyone, |storage| storage.pointer.advance(0))
    }

    /// Collective, with the same argument in all members.
    pub fn seek_shared(&self, to: SeekFrom) -> Result<()> {
        self.mode().check_seekable()?;
        let view = self.view();
        let [whence, by] = match to {
            SeekFrom::Start(position) => [0, position],
            SeekFrom::Current(by) => [1, by as u64],
            SeekFrom::End(by) => [2, by as u64],
        };
        self.together(Blocking, async move |turn| {
            // Each measures the file after its own writes, so the largest size is after all of them.
            let base = match to {
                SeekFrom::End(_) => {
                    turn.on_disk(move |storage| Ok(view.position_at(storage.data.len()?))).await
                }
                _ => Ok(turn.storage().pointer.seen),
            };
            let votes = agree(&turn.round, base.map(|base| [whence, by, base])).await?;
            votes.same(0, "what the offset counts from")?;
            votes.same(1, "the offset")?;
            turn.storage().pointer.start_epoch(sought(to, votes.max(2))?);
            Ok(())
        })
    }

    /// Collective, with the same argument in all members. In atomic mode each access locks the bytes
    /// that it spans, so accesses that overlap take effect one after another.
    pub fn set_atomic(&self, is_atomic: bool) -> Result<()> {
        self.together(Blocking, async move |turn| {
            agree(&turn.round, Ok([is_atomic.into()])).await?.same(0, "the atomicity")?;
            turn.open.is_atomic.store(is_atomic, Relaxed);
            Ok(())
        })
    }
}
