//! Split collectives. Each is a nonblocking collective whose request the file keeps.
//!
//! They are for language bindings, whose buffers have no lifetime. In Rust, use [`File::iread_all`] and
//! [`File::iwrite_all`] with a form that suits the buffer.

use super::{At, File};
use crate::base::threads::lock;
use crate::{Class, Data, Error, Immediate, Request, Result, Room, ensure};

impl File {
    /// `MPI_File_read_at_all_begin`, `_read_all_begin` or `_read_ordered_begin`, as `at` says. A file has at most one
    /// split collective, until [`File::take_split`].
    pub fn begin_read_all(&self, at: impl Into<At>, room: impl Into<Room<'static>>) -> Result<()> {
        self.begin_split(|| self.iread_all(Immediate, at, room))
    }

    /// As [`File::begin_read_all`], for `MPI_File_write_at_all_begin`, `_write_all_begin` and `_write_ordered_begin`.
    pub fn begin_write_all(&self, at: impl Into<At>, data: impl Into<Data<'static>>) -> Result<()> {
        self.begin_split(|| self.iwrite_all(Immediate, at, data))
    }

    /// The request of the split collective that has begun. Waiting for it is `MPI_File_read_all_end`, or any of its
    /// kin. If the file is closed first, the close reports a write that has failed.
    pub fn take_split(&self) -> Result<Request<'static>> {
        lock(&self.split).take().ok_or_else(|| Error::new(Class::Io, "no split collective has begun"))
    }

    fn begin_split(&self, start: impl FnOnce() -> Result<Request<'static>>) -> Result<()> {
        ensure!(lock(&self.split).is_none(), Io, "the last split collective has not ended");
        // Starting may run the program's code, so nothing is locked meanwhile.
        let request = start()?;
        *lock(&self.split) = Some(request);
        Ok(())
    }
}
