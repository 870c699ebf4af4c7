//! The system calls on one file, and the MPI classes of their errors. All of them may block.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::io::Errno;

use super::Mode;
use super::mapping::FileMapping;
use super::name::Name;
use super::striping::Striping;
use super::system::FileSystem;
use super::transfer::Direction;
use crate::{Class, Error, Result};

/// So many zeros are written at a time.
const FILL_BYTES: u64 = 1 << 20;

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

pub(super) fn delete(path: &Path) -> Result<()> {
    fs::remove_file(path).map_err(|cause| failure("delete", path, cause))
}

fn open_afresh(options: &OpenOptions, path: &Path) -> io::Result<fs::File> {
    options.open(path).or_else(|cause| {
        // NFS remembers that a name was missing, although another node has made the file since. Opening
        // the directory makes it ask again.
        let may_be_stale =
            cause.kind() == ErrorKind::NotFound && path.parent().is_some_and(|it| fs::read_dir(it).is_ok());
        if may_be_stale { options.open(path) } else { Err(cause) }
    })
}

fn extend_with_zeros(file: &fs::File, bytes: u64) -> io::Result<()> {
    let zeros = vec![0; FILL_BYTES as usize];
    let mut starts = (file.metadata()?.len()..bytes).step_by(zeros.len());
    starts.try_for_each(|start| file.write_all_at(&zeros[..FILL_BYTES.min(bytes - start) as usize], start))
}

pub(super) struct Descriptor {
    pub name: Name,
    pub system: FileSystem,
    pub mode: Mode,
    pub mapping: FileMapping,
    /// The file again, for the mapping. To close that sooner would release the program's own locks.
    pub readable: std::sync::OnceLock<fs::File>,
    /// `None` once it is closed.
    file: Option<fs::File>,
    /// Whether it has been changed since the last sync.
    is_dirty: bool,
}

impl Descriptor {
    /// It creates the file if there is a `creation`: the permissions and the striping to give it.
    pub fn open(name: Name, mode: Mode, creation: Option<(u32, Striping)>) -> Result<Descriptor> {
        let mut options = OpenOptions::new();
        options.read(!mode.has(Mode::WRONLY)).write(!mode.has(Mode::RDONLY)).custom_flags(libc::O_NOCTTY);
        if let Some((permissions, _)) = creation {
            options.create(true).create_new(mode.has(Mode::EXCL)).mode(permissions);
        }
        let striped = creation.and_then(|(_, striping)| striping.create(&options, &name.path));
        let opened = striped.map_or_else(|| open_afresh(&options, &name.path), Ok).and_then(|file| {
            let kind = file.metadata()?.file_type();
            if kind.is_dir() { Err(Errno::ISDIR.into()) } else { Ok((file, kind)) }
        });
        let (file, kind) = opened.map_err(|cause| failure("open", &name.path, cause))?;
        let system = if name.prefix == Some("nfs:") { FileSystem::Nfs } else { FileSystem::of(&file) };
        let mapping = if kind.is_file() { FileMapping::Unmapped } else { FileMapping::Impossible };
        Ok(Descriptor {
            name,
            system,
            mode,
            mapping,
            readable: Default::default(),
            file: Some(file),
            is_dirty: false,
        })
    }

    pub fn call<T>(&self, action: &str, call: impl FnOnce(&fs::File) -> io::Result<T>) -> Result<T> {
        let file = self.file.as_ref().ok_or_else(|| Error::new(Class::File, "the file is closed"))?;
        call(file).map_err(|cause| failure(action, &self.name.path, cause))
    }

    /// One in which the mode lets data move.
    pub fn allowed_direction(&self) -> Direction {
        if self.mode.has(Mode::WRONLY) { Direction::Write } else { Direction::Read }
    }

    /// The file's size, as far as this node knows.
    pub fn cached_len(&self) -> Result<u64> {
        self.call("measure", |file| Ok(file.metadata()?.len()))
    }

    pub fn set_len(&mut self, bytes: u64) -> Result<()> {
        self.is_dirty = true;
        self.call("resize", |file| file.set_len(bytes))
    }

    /// No one may write to the file meanwhile.
    pub fn allocate(&mut self, bytes: u64) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let allocate = |file: &fs::File| loop {
            // SAFETY: it takes no pointer. Unlike the system call, it works on every file system.
            match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, bytes as i64) } {
                0 => return Ok(()),
                libc::EINTR => {}
                // Where the C library has to write the blocks, it reads them first.
                libc::EBADF => return extend_with_zeros(file, bytes),
                code => return Err(io::Error::from_raw_os_error(code)),
            }
        };
        self.coherently(0..bytes, Direction::Write, |data| {
            data.is_dirty = true;
            data.call("allocate space for", allocate)
        })
    }

    /// Fills `room`, or as much of it as there is before the end of the file.
    pub fn read(&self, offset: u64, room: &mut [u8]) -> Result<usize> {
        self.call("read", |file| {
            let mut done = 0;
            while done < room.len() {
                match file.read_at(&mut room[done..], offset + done as u64) {
                    Ok(0) => break,
                    Ok(bytes) => done += bytes,
                    Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                    Err(cause) => return Err(cause),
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

    /// Deletes the file, unless its name is gone or has passed to another.
    pub fn delete(&self) -> Result<()> {
        self.call("delete", |file| {
            let own = file.metadata()?;
            let is_own = |named: fs::Metadata| (named.dev(), named.ino()) == (own.dev(), own.ino());
            let deleted = fs::metadata(&self.name.path)
                .and_then(|named| if is_own(named) { fs::remove_file(&self.name.path) } else { Ok(()) });
            deleted.or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })
        })
    }

    /// A network file system may tell only now that it has lost a write.
    pub fn close(&mut self) -> Result<()> {
        self.mapping = FileMapping::Impossible;
        self.readable.take();
        let Some(file) = self.file.take() else { return Ok(()) };
        // SAFETY: the descriptor is owned, and is gone afterwards whatever the result.
        if unsafe { libc::close(file.into_raw_fd()) } == 0 {
            return Ok(());
        }
        match io::Error::last_os_error() {
            cause if cause.kind() == ErrorKind::Interrupted => Ok(()),
            cause => Err(failure("close", &self.name.path, cause)),
        }
    }
}
