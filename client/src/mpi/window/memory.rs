//! `MPI_Alloc_mem`: pooled memory, on which a window needs no help from its rank.

use std::ptr::NonNull;

use crate::base::hints::{Answer, Builtin};
use crate::base::process::{Process, is_forked};
use crate::progress::enter;
use crate::protocol::Runtime;
use crate::{Class, Error, Info, Result, ensure};

/// The hint of the calls that allocate.
pub(super) const ALIGNMENT: Builtin = Builtin {
    at_creation: true,
    consider: |_, value| parse(value).map_or(Answer::Reject, |align| Answer::Change(align.to_string())),
    ..Builtin::fixed("mpi_minimum_memory_alignment", "128")
};

fn parse(alignment: &str) -> Option<usize> {
    alignment.trim().parse().ok().filter(|align: &usize| align.is_power_of_two())
}

/// What `info` asks for, or 1.
pub(super) fn alignment(info: &Info) -> usize {
    info.get(ALIGNMENT.key).and_then(parse).unwrap_or(1)
}

/// `MPI_Alloc_mem`: so many bytes of arbitrary content, aligned to 128 bytes, and from 4096 bytes on to 4096. A
/// child of `fork` has its own copy of them.
pub fn alloc_mem(bytes: usize) -> Result<NonNull<u8>> {
    alloc_mem_with(bytes, &Info::new())
}

/// As [`alloc_mem`], and aligned to the hint `mpi_minimum_memory_alignment` too, if that is a power of two.
pub fn alloc_mem_with(bytes: usize, info: &Info) -> Result<NonNull<u8>> {
    Process::running()?;
    let address = if is_forked() {
        // SAFETY: the alignment is a power of two.
        unsafe { libc::memalign(alignment(info).max(if bytes < 4096 { 128 } else { 4096 }), bytes).cast() }
    } else {
        enter().heap.allocate_for_program(bytes, alignment(info))?
    };
    NonNull::new(address).ok_or_else(|| Error::new(Class::NoMem, format!("can't allocate {bytes} bytes")))
}

/// `MPI_Free_mem`, for memory from [`alloc_mem`]. In a child of `fork` the memory stays until that exits.
///
/// # Safety
/// The memory must not be used afterwards.
pub unsafe fn free_mem(base: *mut u8) -> Result<()> {
    Process::running()?;
    if is_forked() {
        return Ok(());
    }
    let mut guard = enter();
    let engine = &mut *guard;
    ensure!(engine.heap.free_for_program(base), Base, "{base:p} did not come from MPI_Alloc_mem");
    let Runtime { daemon, heap, links, .. } = &mut **engine;
    daemon.deregister_freed(heap);
    links.deregister_released(heap);
    Ok(())
}
