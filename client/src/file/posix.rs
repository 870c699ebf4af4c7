//! The system calls on one file, and the MPI classes of their errors. All of them may block.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::io::{Errno, retry_on_intr};

use super::Mode;
use crate::{Class, Error, Result, ensure};

fn failure(action: &str, path: &Path, cause: io::Error) -> Error {
    let class = match Errno::from_io_error(&cause) {
        Some(Errno::NOENT) => Class::NoSuchFile,
        Some(Errno::EXIST) => Class::FileExists,
        Some(Errno::ACCESS | Errno::PERM) => Class::Access,
        Some(Errno::ROFS) => Class::ReadOnly,
        Some(Errno::NOSPC) => Class::NoSpace,
        Some(Errno::DQUOT) => Class::Quota,
        Some(Errno::BUSY | Errno::TXTBSY) => Class::FileInUse,
        Some(Errno::NAMETOOLONG | Errno::NOTDIR | Errno::ISDIR | Errno::LOOP) => Class::BadFile,
        None if cause.kind() == ErrorKind::InvalidInput => Class::BadFile,
        _ => Class::Io,
    };
    Error::new(class, format!("can't {action} {path:?}: {cause}"))
}

/// A name that means the same after the program has changed its directory. This does not block.
pub(super) fn anchor(name: &Path) -> Result<PathBuf> {
    let bytes = name.as_os_str().len();
    ensure!(bytes < libc::PATH_MAX as usize, BadFile, "the name has {bytes} bytes, more than a path can");
    std::path::absolute(name).map_err(|cause| failure("find", name, cause))
}

pub(super) fn delete(path: &Path) -> Result<()> {
    fs::remove_file(path).map_err(|cause| failure("delete", path, cause))
}

pub(super) struct Descriptor {
    path: PathBuf,
    /// `None` once it is closed.
    file: Option<fs::File>,
    /// Whether it has been changed since the last sync.
    is_dirty: bool,
}

impl Descriptor {
    /// It creates the file if `mode` says so and there are `permissions` to give it.
    pub fn open(path: PathBuf, mode: Mode, permissions: Option<u32>) -> Result<Descriptor> {
        let mut options = OpenOptions::new();
        options.read(!mode.has(Mode::WRONLY)).write(!mode.has(Mode::RDONLY)).custom_flags(libc::O_NOCTTY);
        if let Some(permissions) = permissions.filter(|_| mode.has(Mode::CREATE)) {
            options.create(true).create_new(mode.has(Mode::EXCL)).mode(permissions);
        }
        let opened = options.open(&path).and_then(|file| match file.metadata()?.is_dir() {
            true => Err(Errno::ISDIR.into()),
            false => Ok(file),
        });
        let file = Some(opened.map_err(|cause| failure("open", &path, cause))?);
        Ok(Descriptor { path, file, is_dirty: false })
    }

    fn call<T>(&self, action: &str, call: impl FnOnce(&fs::File) -> io::Result<T>) -> Result<T> {
        let file = self.file.as_ref().ok_or_else(|| Error::new(Class::File, "the file is closed"))?;
        call(file).map_err(|cause| failure(action, &self.path, cause))
    }

    pub fn len(&self) -> Result<u64> {
        self.call("measure", |file| Ok(file.metadata()?.len()))
    }

    pub fn set_len(&mut self, bytes: u64) -> Result<()> {
        self.is_dirty = true;
        self.call("resize", |file| file.set_len(bytes))
    }

    pub fn allocate(&mut self, bytes: u64) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        self.is_dirty = true;
        self.call("allocate space for", |file| {
            // SAFETY: it takes no pointer. Unlike the system call, it works on every file system.
            let allocate = || match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, bytes as i64) } {
                0 => Ok(()),
                code => Err(Errno::from_raw_os_error(code)),
            };
            Ok(retry_on_intr(allocate)?)
        })
    }

    /// Fills `room`, or as much of it as there is before the end of the file.
    pub fn read(&self, offset: u64, room: &mut [u8]) -> Result<usize> {
        self.call("read", |file| {
            let mut done = 0;
            while done < room.len() {
                match retry_on_intr(|| rustix::io::pread(file, &mut room[done..], offset + done as u64))? {
                    0 => break,
                    bytes => done += bytes,
                }
            }
            Ok(done)
        })
    }

    pub fn write(&mut self, offset: u64, data: &[u8]) -> Result<()> {
        self.is_dirty = true;
        self.call("write", |file| file.write_all_at(data, offset))
    }

    pub fn sync(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_dirty) {
            return Ok(());
        }
        // Devices refuse it, having nothing to store.
        let sync = |file: &fs::File| match file.sync_data() {
            Err(cause) if cause.kind() == ErrorKind::InvalidInput => Ok(()),
            synced => synced,
        };
        self.call("sync", sync)
    }

    /// Runs `work` under a lock on some bytes, at least one. A process that dies loses its locks.
    pub fn locked<T>(
        &mut self,
        bytes: Range<u64>,
        is_exclusive: bool,
        work: impl FnOnce(&mut Descriptor) -> Result<T>,
    ) -> Result<T> {
        self.set_lock(&bytes, if is_exclusive { libc::F_WRLCK } else { libc::F_RDLCK })?;
        let result = work(self);
        self.set_lock(&bytes, libc::F_UNLCK).and(result)
    }

    fn set_lock(&self, bytes: &Range<u64>, kind: libc::c_int) -> Result<()> {
        let lock = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: bytes.start as _,
            l_len: (bytes.end - bytes.start) as _,
            l_pid: 0,
        };
        self.call("lock", |file| {
            // SAFETY: the command reads a `flock`. Such a lock belongs to this descriptor, not the process.
            let set = || match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLKW, &lock) } {
                0 => Ok(()),
                _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
            };
            Ok(retry_on_intr(set)?)
        })
    }

    /// Deletes the file, unless its name is gone or has passed to another.
    pub fn delete(&self) -> Result<()> {
        self.call("delete", |file| {
            let own = file.metadata()?;
            let is_own = |named: fs::Metadata| (named.dev(), named.ino()) == (own.dev(), own.ino());
            let deleted = fs::metadata(&self.path)
                .and_then(|named| if is_own(named) { fs::remove_file(&self.path) } else { Ok(()) });
            deleted.or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })
        })
    }

    pub fn close(&mut self) {
        self.file = None;
    }
}
