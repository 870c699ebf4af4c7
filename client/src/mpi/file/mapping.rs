//! Moving many short runs by one system call, through a shared mapping of the file. All of this may block.
//!
//! A store into a mapping changes only its own bytes of the page cache. So, unlike data sieving, it needs no lock, and
//! is safe beside any other writer. But a full disk or a file that has shrunk would raise `SIGBUS`. So this process
//! never touches the mapping: the kernel copies, by `process_vm_readv` or `_writev` on the process itself, and returns
//! an error instead. After any failure the caller makes plain system calls, which tell the cause if there is one.

use std::fs::{self, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;

use memmap2::{MmapOptions, MmapRaw};

use super::Mode;
use super::posix::Descriptor;
use super::transfer::Direction;

/// The most runs in one copy.
pub(super) const MOST_RUNS: usize = libc::UIO_MAXIOV as usize;
/// A mapping starts at a multiple of this and is twice as long, so it holds any span up to this.
const STEP_BYTES: u64 = 32 << 20;

/// The part of a file that was last used. It stays mapped, as the first touch of a page is what costs most.
pub(super) enum FileMapping {
    Unmapped,
    Mapped {
        start: u64,
        memory: MmapRaw,
    },
    /// This is no regular file, or the system has refused the mapping or the copy.
    Impossible,
}

/// A mapping needs the right to read, for which a file that is only written is opened again as `readable`.
fn map(file: &fs::File, readable: &OnceLock<fs::File>, mode: Mode, start: u64) -> io::Result<MmapRaw> {
    let mut options = MmapOptions::new();
    options.offset(start).len(2 * STEP_BYTES as usize);
    if mode.has(Mode::WRONLY) && readable.get().is_none() {
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let opened = OpenOptions::new().read(true).write(true).open(path)?;
        readable.get_or_init(|| opened);
    }
    if mode.has(Mode::RDONLY) {
        options.map_raw_read_only(file)
    } else {
        options.map_raw(readable.get().unwrap_or(file))
    }
}

impl Descriptor {
    pub fn can_map(&self, direction: Direction) -> bool {
        self.system.suits_mapping(direction) && !matches!(self.mapping, FileMapping::Impossible)
    }

    /// Stores `data` in ascending runs, all before the end of the file. False if that has not been done in full.
    pub fn write_mapped(&mut self, runs: &[Range<u64>], data: &[u8]) -> bool {
        // SAFETY: the data is only read.
        unsafe { self.copy_mapped(Direction::Write, runs, std::ptr::from_ref(data).cast_mut()) }
    }

    /// Fills `room` from ascending runs, all before the end of the file. False if that has not been done in full.
    pub fn read_mapped(&mut self, runs: &[Range<u64>], room: &mut [u8]) -> bool {
        // SAFETY: the room may be written.
        unsafe { self.copy_mapped(Direction::Read, runs, room) }
    }

    /// # Safety
    /// `packed` must be readable, and writable if the file is read.
    unsafe fn copy_mapped(&mut self, direction: Direction, runs: &[Range<u64>], packed: *mut [u8]) -> bool {
        let Some((start, memory)) = self.mapped_at(runs[0].start, runs[runs.len() - 1].end) else {
            return false;
        };
        let place = |run: &Range<u64>| {
            assert!(start <= run.start && run.start <= run.end && run.end - start <= memory.len() as u64);
            let base = memory.as_mut_ptr().wrapping_add((run.start - start) as usize);
            libc::iovec { iov_base: base.cast(), iov_len: (run.end - run.start) as usize }
        };
        // The kernel pins the pages of each remote piece apart, so the runs are the local side.
        let local: Vec<_> = runs.iter().map(place).collect();
        let remote = libc::iovec { iov_base: packed.cast(), iov_len: packed.len() };
        let copy =
            if direction == Direction::Write { libc::process_vm_readv } else { libc::process_vm_writev };
        // SAFETY: the runs lie in the mapping, to which there is no reference, and the caller vouches for the rest.
        let copied = unsafe { copy(libc::getpid(), local.as_ptr(), local.len() as _, &remote, 1, 0) };
        if copied < 0 && io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT) {
            self.mapping = FileMapping::Impossible;
        }
        usize::try_from(copied) == Ok(packed.len())
    }

    /// A mapping that holds the bytes from `low` to `high`, and where in the file it starts.
    fn mapped_at(&mut self, low: u64, high: u64) -> Option<(u64, &MmapRaw)> {
        let is_mapped = matches!(self.mapping, FileMapping::Mapped { start, .. } if start <= low && high <= start + 2 * STEP_BYTES);
        if !is_mapped {
            let start = low - low % STEP_BYTES;
            let mapped = self.call("map", |file| map(file, &self.readable, self.mode, start));
            self.mapping =
                mapped.map_or(FileMapping::Impossible, |memory| FileMapping::Mapped { start, memory });
        }
        let FileMapping::Mapped { start, memory } = &self.mapping else { return None };
        Some((*start, memory))
    }
}
