//! Reads, writes, and the pointers that they use.
//!
//! A pointer moves by what a call asks for, even if a read meets the end of the file.

use std::io::SeekFrom;

use super::File;
use super::allgather::allgather;
use super::collective::{Prepared, access_together};
use super::hints::{self, SIEVE_BYTES};
use super::pointer::StartPosition;
use super::queue::OperationKind;
use super::transfer::{Direction, FileTransfer};
use super::view::{LIMIT, advanced};
use crate::base::buffer::Buffer;
use crate::base::profile;
use crate::base::threads::lock;
use crate::mpi::request::{Blocking, Form};
use crate::runtime::Needs;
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

/// The byte of the stream that a seek leads to. It counts from the byte `base`, in etypes of `unit` bytes.
fn seek_target(to: SeekFrom, base: u64, unit: u64) -> Result<u64> {
    let (base, by) = match to {
        SeekFrom::Start(position) => (0, i128::from(position)),
        SeekFrom::Current(by) | SeekFrom::End(by) => (base, by.into()),
    };
    let position = u64::try_from(i128::from(base) + by * i128::from(unit)).ok().filter(|&it| it <= LIMIT);
    position.ok_or_else(|| Error::new(Class::Arg, "the pointer would be negative, or too large"))
}

impl File {
    /// `MPI_File_read_at`, `_read` or `_read_shared`, as `at` says. The status tells how much was read, which is
    /// less than asked for at the end of the file.
    #[track_caller]
    pub fn read<'a>(&self, at: impl Into<At>, room: impl Into<Room<'a>>) -> Result<Status> {
        self.iread(Blocking, at, room)
    }

    /// `MPI_File_iread_at`, `_iread` or `_iread_shared`: [`File::read`] in any form.
    #[track_caller]
    pub fn iread<'a, F: Form<'a>>(
        &self,
        form: F,
        at: impl Into<At>,
        room: impl Into<Room<'a>>,
    ) -> Result<F::Output<Status>> {
        let _call = form.timed("File::read", "File::iread");
        self.access(form, at.into(), Direction::Read, room.into().0)
    }

    /// `MPI_File_write_at`, `_write` or `_write_shared`, as `at` says. The file grows as needed.
    #[track_caller]
    pub fn write<'a>(&self, at: impl Into<At>, data: impl Into<Data<'a>>) -> Result<Status> {
        self.iwrite(Blocking, at, data)
    }

    /// `MPI_File_iwrite_at`, `_iwrite` or `_iwrite_shared`: [`File::write`] in any form. If it fails and its
    /// request is dropped, the next sync or close fails.
    #[track_caller]
    pub fn iwrite<'a, F: Form<'a>>(
        &self,
        form: F,
        at: impl Into<At>,
        data: impl Into<Data<'a>>,
    ) -> Result<F::Output<Status>> {
        let _call = form.timed("File::write", "File::iwrite");
        self.access(form, at.into(), Direction::Write, data.into().0)
    }

    /// `MPI_File_read_at_all`, `_read_all` or `_read_ordered`, as `at` says. It is collective: if one member fails,
    /// all do.
    #[track_caller]
    pub fn read_all<'a>(&self, at: impl Into<At>, room: impl Into<Room<'a>>) -> Result<Status> {
        self.iread_all(Blocking, at, room)
    }

    /// `MPI_File_iread_at_all` or `_iread_all`: [`File::read_all`] in any form.
    #[track_caller]
    pub fn iread_all<'a, F: Form<'a>>(
        &self,
        form: F,
        at: impl Into<At>,
        room: impl Into<Room<'a>>,
    ) -> Result<F::Output<Status>> {
        let _call = form.timed("File::read_all", "File::iread_all");
        self.access_all(form, at.into(), Direction::Read, room.into().0)
    }

    /// `MPI_File_write_at_all`, `_write_all` or `_write_ordered`, as `at` says. It is collective: if one member
    /// fails, all do. Short runs of different members are joined before they are written.
    #[track_caller]
    pub fn write_all<'a>(&self, at: impl Into<At>, data: impl Into<Data<'a>>) -> Result<Status> {
        self.iwrite_all(Blocking, at, data)
    }

    /// `MPI_File_iwrite_at_all` or `_iwrite_all`: [`File::write_all`] in any form.
    #[track_caller]
    pub fn iwrite_all<'a, F: Form<'a>>(
        &self,
        form: F,
        at: impl Into<At>,
        data: impl Into<Data<'a>>,
    ) -> Result<F::Output<Status>> {
        let _call = form.timed("File::write_all", "File::iwrite_all");
        self.access_all(form, at.into(), Direction::Write, data.into().0)
    }

    fn prepare<'a>(&self, at: At, direction: Direction, buffer: Buffer<'a>) -> Prepared<'a> {
        let mode = self.mode();
        if buffer.bytes() > 0 {
            if direction == Direction::Read { mode.check_readable() } else { mode.check_writable() }?;
        }
        if at != At::Shared {
            mode.check_seekable()?;
        }
        // This may run the program's code, so the cursor is not locked meanwhile.
        let mut transfer = FileTransfer::new(self.view(), direction, buffer)?;
        profile::add_bytes(|| transfer.bytes);
        transfer.is_atomic = self.is_atomic();
        if direction == Direction::Read && transfer.view.has_holes() {
            transfer.sieve_bytes = hints::number(self, &SIEVE_BYTES) as usize;
        }
        let start = match at {
            At::Offset(position) => Some(transfer.view.start_of(position)?),
            At::Own => {
                let mut cursor = lock(&self.open.cursor);
                let next = advanced(cursor.position, transfer.bytes as u64)?;
                Some(std::mem::replace(&mut cursor.position, next))
            }
            At::Shared => None,
        };
        Ok((transfer, start))
    }

    fn access<'a, F: Form<'a>>(
        &self,
        form: F,
        at: At,
        direction: Direction,
        buffer: Buffer<'a>,
    ) -> Result<F::Output<Status>> {
        let (transfer, start) = self.prepare(at, direction, buffer)?;
        let start =
            start.map_or_else(|| self.start_at_pointer(transfer.bytes), |it| StartPosition::Known(Ok(it)));
        self.enqueue_as(OperationKind::Independent, form, async move |guard, _| {
            let start = start.resolve(guard.schedule, transfer.bytes).await;
            let done = match guard.check(Needs::Object).and(start) {
                Ok(start) => guard.transfer(transfer, start).await,
                Err(error) => Err(error),
            };
            if direction == Direction::Write {
                guard.record(&done);
            }
            done.map(moved)
        })
    }

    fn access_all<'a, F: Form<'a>>(
        &self,
        form: F,
        at: At,
        direction: Direction,
        buffer: Buffer<'a>,
    ) -> Result<F::Output<Status>> {
        let prepared = self.prepare(at, direction, buffer);
        let queued = (at == At::Shared).then(|| self.queue_for_pointer());
        self.enqueue_as(OperationKind::CollectiveAccess, form, async move |guard, _| {
            access_together(guard, direction, prepared, queued).await.map(moved)
        })
    }

    /// `MPI_File_get_position`: this rank's own pointer, in etypes.
    pub fn position(&self) -> Result<u64> {
        self.mode().check_seekable()?;
        let cursor = lock(&self.open.cursor);
        Ok(cursor.position / cursor.view.unit())
    }

    /// `MPI_File_seek`: moves this rank's own pointer. It counts etypes.
    pub fn seek(&self, to: SeekFrom) -> Result<()> {
        self.mode().check_seekable()?;
        let end = matches!(to, SeekFrom::End(_)).then(|| self.view().start_at(self.bytes()?)).transpose()?;
        let mut cursor = lock(&self.open.cursor);
        cursor.position = seek_target(to, end.unwrap_or(cursor.position), cursor.view.unit())?;
        Ok(())
    }

    /// `MPI_File_get_position_shared`: the shared pointer, in etypes.
    pub fn shared_position(&self) -> Result<u64> {
        self.mode().check_seekable()?;
        let (start, unit) = (self.start_at_pointer(0), self.view().unit());
        self.enqueue_as(OperationKind::Independent, Blocking, async move |guard, _| {
            Ok(start.resolve(guard.schedule, 0).await? / unit)
        })
    }

    /// `MPI_File_seek_shared`: moves the shared pointer. It is collective, with the same argument in all members.
    #[track_caller]
    pub fn seek_shared(&self, to: SeekFrom) -> Result<()> {
        let _call = profile::call("File::seek_shared");
        self.mode().check_seekable()?;
        let view = self.view();
        let [whence, by] = match to {
            SeekFrom::Start(position) => [0, position],
            SeekFrom::Current(by) => [1, by as u64],
            SeekFrom::End(by) => [2, by as u64],
        };
        let queued = self.queue_for_pointer();
        self.enqueue(Blocking, async move |guard, _| {
            let (pointer, unit, _queued) = (&guard.open.pointer, view.unit(), queued);
            // Each measures the file after its own writes, so the largest size is after all of them.
            let end = match to {
                SeekFrom::End(_) => guard.on_disk(move |file| view.start_at(file.len()?)).await,
                _ => Ok(0),
            };
            let gathered =
                allgather(guard.schedule, end.map(|end| [whence, by, end, pointer.count(), unit])).await?;
            gathered.same(0, "what the offset counts from")?;
            gathered.same(1, "the offset")?;
            let base =
                if let SeekFrom::End(_) = to { gathered.max(2) } else { pointer.position(gathered.max(3)) };
            pointer.set(gathered.max(3), seek_target(to, base, gathered.max(4))?);
            Ok(())
        })
    }
}
