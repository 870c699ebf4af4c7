//! Mappings, and the two kinds of shared memory behind them.
//!
//! The usual kind is a sparse, sealed memfd. But `ulimit -f` bounds the size of those too, and can't be
//! raised, so under such a limit the memory is in System V segments. Each is removed as soon as it is made,
//! and so ends with its last mapping. Processes then still pass a memfd: an empty one, whose position is the
//! segment's id.

use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::{fs, io};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{
    MemfdFlags, SealFlags, SeekFrom, fcntl_add_seals, fstat, ftruncate, memfd_create, seek, tell,
};
use rustix::mm::{
    Advice, MapFlags, MprotectFlags, MremapFlags, ProtFlags, madvise, mmap, mmap_anonymous, mprotect,
    mremap_fixed, munmap,
};
use rustix::process::{Resource, getrlimit};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Pages that are mapped for as long as this lives.
pub(crate) struct Map {
    start: NonNull<u8>,
    pub bytes: usize,
}

// SAFETY: it only hands out addresses, and any thread may unmap.
unsafe impl Send for Map {}
// SAFETY: as for `Send`.
unsafe impl Sync for Map {}

/// Makes shared memory of `bytes`, and maps the first `mapped` of them. Under `ulimit -f` there may be no more
/// than those: see [`segment_of`].
pub(crate) fn create(name: &str, bytes: u64, mapped: usize) -> io::Result<(OwnedFd, Map)> {
    let file = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    // Beyond this limit the kernel would kill us in place of returning an error.
    let map = if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes) {
        let (map, id) = Map::new_segment(mapped)?;
        seek(&file, SeekFrom::Start(id.into()))?;
        map
    } else {
        ftruncate(&file, bytes)?;
        Map::file(&file, 0, mapped)?
    };
    // No access to a mapping can fault if no one can resize the file.
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok((file, map))
}

/// Maps the start of what another process has [created](create).
pub(crate) fn open(file: impl AsFd, bytes: usize) -> io::Result<Map> {
    segment_of(&file)?.map_or_else(|| Map::file(&file, 0, bytes), |id| Map::segment(id, bytes))
}

/// The segment that a file stands for, unless it holds the memory itself.
pub(crate) fn segment_of(file: impl AsFd) -> io::Result<Option<u32>> {
    Ok(if fstat(&file)?.st_size == 0 { Some(tell(file)? as u32) } else { None })
}

/// The size of the touched pages of a file, or else of its segment and of `more` segments.
pub(crate) fn resident_bytes(file: impl AsFd, more: &[u32]) -> io::Result<u64> {
    const ID: usize = 1;
    const RESIDENT: usize = 14;

    let Some(first) = segment_of(&file)? else { return Ok(fstat(file)?.st_blocks as u64 * 512) };
    let resident = |row: &str| {
        let cell = |column| row.split_whitespace().nth(column)?.parse::<u64>().ok();
        cell(ID).filter(|&id| id == first.into() || more.contains(&(id as u32))).and_then(|_| cell(RESIDENT))
    };
    Ok(fs::read_to_string("/proc/sysvipc/shm")?.lines().filter_map(resident).sum())
}

fn explain(bytes: usize, error: io::Error) -> io::Error {
    let hint = match error.kind() {
        io::ErrorKind::OutOfMemory => "; raise `ulimit -v` or vm.max_map_count",
        _ => "",
    };
    io::Error::new(error.kind(), format!("can't map {bytes} bytes of shared memory: {error}{hint}"))
}

pub(crate) fn gone() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "its owner has ended")
}

fn too_small() -> io::Error {
    io::Error::other("a shared segment is smaller than its layout")
}

impl Map {
    fn new(start: io::Result<*mut libc::c_void>, bytes: usize) -> io::Result<Map> {
        let start = start.map_err(|error| explain(bytes, error))?;
        Ok(Map { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, bytes })
    }

    pub fn file(file: impl AsFd, position: u64, bytes: usize) -> io::Result<Map> {
        if (fstat(&file)?.st_size as u64) < position + bytes as u64 {
            return Err(too_small());
        }
        // SAFETY: the kernel chooses a free place.
        let start = unsafe { mmap(ptr::null_mut(), bytes, READ_WRITE, MapFlags::SHARED, file, position) };
        Map::new(start.map_err(Into::into), bytes)
    }

    /// Zeros that only this process sees.
    pub fn private(bytes: usize) -> io::Result<Map> {
        // SAFETY: the kernel chooses a free place.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), bytes, READ_WRITE, MapFlags::PRIVATE) };
        Map::new(start.map_err(Into::into), bytes)
    }

    /// A new System V segment, and its id.
    pub fn new_segment(bytes: usize) -> io::Result<(Map, u32)> {
        // SAFETY: it takes no pointer.
        let id = unsafe { libc::shmget(libc::IPC_PRIVATE, bytes, libc::SHM_NORESERVE | 0o600) };
        let id = u32::try_from(id).map_err(|_| {
            io::Error::other(format!(
                "can't make a System V segment of {bytes} bytes: {}; lift `ulimit -f`, or raise kernel.shmmax, \
                 kernel.shmall or kernel.shmmni",
                io::Error::last_os_error()
            ))
        })?;
        let map = Map::segment(id, bytes);
        // SAFETY: this command reads no buffer. Linux lets others attach for as long as one is attached.
        unsafe { libc::shmctl(id as i32, libc::IPC_RMID, ptr::null_mut()) };
        Ok((map?, id))
    }

    /// All of a System V segment, which must have `bytes`.
    pub fn segment(id: u32, bytes: usize) -> io::Result<Map> {
        let check = |is_done: bool| match io::Error::last_os_error() {
            _ if is_done => Ok(()),
            error if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EIDRM)) => Err(gone()),
            error => Err(error),
        };
        // SAFETY: the status is plain data.
        let status = unsafe {
            let mut status: libc::shmid_ds = std::mem::zeroed();
            check(libc::shmctl(id as i32, libc::IPC_STAT, &mut status) == 0).map(|()| status)
        };
        if status.map_err(|error| explain(bytes, error))?.shm_segsz != bytes {
            return Err(too_small());
        }
        // SAFETY: the kernel chooses a free place.
        let start = unsafe { libc::shmat(id as i32, ptr::null(), 0) };
        Map::new(check(start.addr() != usize::MAX).map(|()| start), bytes)
    }

    #[inline]
    pub fn address(&self, at: usize) -> *mut u8 {
        self.start.as_ptr().wrapping_add(at)
    }

    pub fn forbid_writes(&self) -> io::Result<()> {
        // SAFETY: the pages are this mapping's, and stay readable.
        Ok(unsafe { mprotect(self.address(0).cast(), self.bytes, MprotectFlags::READ) }?)
    }

    pub fn keep_from_children(&self) -> io::Result<()> {
        // SAFETY: nothing changes for this process.
        Ok(unsafe { madvise(self.address(0).cast(), self.bytes, Advice::LinuxDontFork) }?)
    }

    /// Gives whole pages back to the system, so that they read as zeros.
    pub fn discard(&self, at: usize, bytes: usize, is_shared: bool) -> io::Result<()> {
        assert!(at + bytes <= self.bytes);
        let advice = if is_shared { Advice::LinuxRemove } else { Advice::LinuxDontNeed };
        // SAFETY: the pages are this mapping's, and are reached only as atomics or by raw pointers.
        Ok(unsafe { madvise(self.address(at).cast(), bytes, advice) }?)
    }

    /// A second mapping of some shared pages. They start at its first address that is a multiple of `align`.
    pub fn alias(&self, at: usize, bytes: usize, align: usize) -> io::Result<MmapRaw> {
        assert!(at + bytes <= self.bytes);
        let slack = align.saturating_sub(rustix::param::page_size());
        let room = MmapOptions::new().len(bytes + slack).no_reserve_swap().map_anon();
        let room = MmapRaw::from(room.map_err(|error| explain(bytes + slack, error))?);
        let place = room.as_mut_ptr().map_addr(|start| start.next_multiple_of(align));
        // SAFETY: with an old length of 0 this mapping stays, and the new one replaces only pages of the room.
        unsafe { mremap_fixed(self.address(at).cast(), 0, bytes, MremapFlags::MAYMOVE, place.cast()) }?;
        Ok(room)
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        // SAFETY: the pages are this mapping's. It fails only for a bad address, and detaches a segment too.
        let _ = unsafe { munmap(self.address(0).cast(), self.bytes) };
    }
}
