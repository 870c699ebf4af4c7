//! Locks on the bytes of a file, for atomic mode and for NFS. All of this may block.
//!
//! Linux's NFS client widens a write to the whole cached page unless it holds a lock on the file, and so
//! puts back old bytes over those of another node. It also trusts its cache until it takes a lock. So on
//! NFS each access is locked. A lock belongs to its descriptor, and a process that dies loses it.

use std::ops::Range;
use std::os::fd::AsRawFd;
use std::{fs, io};

use super::posix::Descriptor;
use super::system::FileSystem;
use super::transfer::Direction;
use super::view::LIMIT;
use crate::Result;

/// Runs one of `fcntl`'s commands on locks, and gives the lock as that has left it.
fn control(file: &fs::File, command: i32, kind: i32, bytes: &Range<u64>) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start as _,
        l_len: (bytes.end - bytes.start) as _,
        l_pid: 0,
    };
    // SAFETY: each of these commands takes a `flock`.
    while unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } != 0 {
        let cause = io::Error::last_os_error();
        if cause.kind() != io::ErrorKind::Interrupted {
            return Err(cause);
        }
    }
    Ok(lock)
}

/// A byte far beyond the end of any file. Different salts keep those who lock one from waiting.
fn spare_byte(salt: u32) -> Range<u64> {
    let end = LIMIT - u64::from(salt);
    end - 1..end
}

impl Descriptor {
    /// Runs `work` under a lock on some bytes, at least one.
    pub fn locked<T>(
        &mut self,
        bytes: Range<u64>,
        direction: Direction,
        work: impl FnOnce(&mut Descriptor) -> Result<T>,
    ) -> Result<T> {
        if !self.lock(&bytes, direction)? {
            return work(self);
        }
        let mut result = work(self);
        if self.system == FileSystem::Nfs && direction == Direction::Write {
            // The unlock would flush too, but keep a failure to itself.
            result = self.sync().and(result);
        }
        self.unlock(&bytes).and(result)
    }

    /// Runs `work` so that it sees other nodes' finished writes to some bytes, and spoils none beside them.
    pub fn coherently<T>(
        &mut self,
        bytes: Range<u64>,
        direction: Direction,
        work: impl FnOnce(&mut Descriptor) -> Result<T>,
    ) -> Result<T> {
        if self.system == FileSystem::Nfs && !bytes.is_empty() {
            self.locked(bytes, direction, work)
        } else {
            work(self)
        }
    }

    /// The file's size, with other nodes' finished writes.
    pub fn len(&mut self) -> Result<u64> {
        if self.system != FileSystem::Nfs {
            return self.cached_len();
        }
        self.locked(spare_byte(std::process::id()), self.allowed_direction(), |file| file.cached_len())
    }

    pub fn lock_spare_byte(&self, salt: u32) -> Result<bool> {
        self.lock(&spare_byte(salt), self.allowed_direction())
    }

    pub fn unlock_spare_byte(&self, salt: u32) -> Result<()> {
        self.unlock(&spare_byte(salt))
    }

    /// Whether another descriptor is seen to have locked just that byte.
    pub fn is_spare_byte_locked(&self, salt: u32) -> Result<bool> {
        let byte = spare_byte(salt);
        let found =
            self.call("test a lock on", |file| control(file, libc::F_OFD_GETLK, libc::F_WRLCK, &byte))?;
        Ok(i32::from(found.l_type) != libc::F_UNLCK && found.l_start as u64 == byte.start)
    }

    /// False if there are no locks to be had, and the program has said that it needs none.
    fn lock(&self, bytes: &Range<u64>, direction: Direction) -> Result<bool> {
        let kind = if direction == Direction::Write { libc::F_WRLCK } else { libc::F_RDLCK };
        self.call("lock", |file| match control(file, libc::F_OFD_SETLKW, kind, bytes) {
            Err(cause) if cause.raw_os_error() == Some(libc::ENOLCK) && self.name.prefix == Some("ufs:") => {
                Ok(false)
            }
            locked => locked.map(|_| true),
        })
    }

    fn unlock(&self, bytes: &Range<u64>) -> Result<()> {
        self.call("unlock", |file| control(file, libc::F_OFD_SETLKW, libc::F_UNLCK, bytes).map(drop))
    }
}
