//! Shared memory as a slice of atomic words that keeps its mapping alive.

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::MmapOptions;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, ftruncate, memfd_create};
use rustix::process::{Resource, getrlimit};

use super::atomic::AtomicU64;

/// Part of a mapping. Clones and parts share it.
#[derive(Clone)]
pub struct Words {
    start: NonNull<AtomicU64>,
    len: usize,
    _owner: Arc<dyn Send + Sync>,
}

// SAFETY: the words are atomics, and `_owner` keeps them alive on any thread.
unsafe impl Send for Words {}
// SAFETY: as for `Send`.
unsafe impl Sync for Words {}

/// A sparse memfd that no one can resize, so that no access to a mapping of it faults.
pub(super) fn sealed_file(name: &str, bytes: u64) -> io::Result<OwnedFd> {
    // Beyond this limit the kernel would kill us in place of returning an error.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes) {
        return Err(io::Error::other(
            "shared memory is a large sparse file, so `ulimit -f` must be unlimited",
        ));
    }
    let file = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    ftruncate(&file, bytes)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

impl Words {
    /// Maps part of a sealed file. A child of `fork` gets the mapping only if it is `inherited`.
    pub(super) fn map(file: impl AsFd, offset: u64, bytes: usize, inherited: bool) -> io::Result<Words> {
        if (fstat(&file)?.st_size as u64) < offset + bytes as u64 {
            return Err(io::Error::other("a shared segment is smaller than its layout"));
        }
        let map = MmapOptions::new().offset(offset).len(bytes).map_raw(file.as_fd().as_raw_fd()).map_err(
            |error| {
                let hint = if error.kind() == io::ErrorKind::OutOfMemory {
                    "; raise `ulimit -v` or vm.max_map_count"
                } else {
                    ""
                };
                io::Error::new(
                    error.kind(),
                    format!("can't map {bytes} bytes of shared memory: {error}{hint}"),
                )
            },
        )?;
        if !inherited {
            map.advise(memmap2::Advice::DontFork)?;
        }
        let start = NonNull::new(map.as_mut_ptr().cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Words { start, len: bytes / 8, _owner: Arc::new(map) })
    }

    /// Zeroed words that only this process sees.
    pub fn private(len: usize) -> Words {
        let owner: Arc<Vec<_>> = Arc::new((0..len).map(|_| AtomicU64::new(0)).collect());
        Words { start: NonNull::from(owner.as_slice()).cast(), len, _owner: owner }
    }

    pub fn part(&self, start: usize, len: usize) -> Words {
        Words { start: NonNull::from(&self[start..start + len]).cast(), len, _owner: self._owner.clone() }
    }

    /// Where the word at `index` starts, for plain copies of the bytes from there on.
    #[inline(always)]
    pub fn address(&self, index: usize) -> *mut u8 {
        self.start.as_ptr().wrapping_add(index).cast()
    }
}

impl Deref for Words {
    type Target = [AtomicU64];

    #[inline(always)]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: `start` and `len` lie within what `_owner` keeps alive.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}
