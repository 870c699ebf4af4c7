//! `MPI_Alloc_mem`: pooled memory, on which a window needs no help from its rank.

use std::ptr::NonNull;

use crate::engine::enter;
use crate::process::Process;
use crate::{Class, Error, Result};

/// So many bytes of arbitrary content, aligned to 128 bytes, and from a page's size on to a page.
pub fn alloc_mem(bytes: usize) -> Result<NonNull<u8>> {
    Process::running()?;
    let (_, address) = enter().cx().engine().heap.allocate(bytes)?;
    Ok(NonNull::new(address).expect("a mapping is not at address 0"))
}

/// # Safety
/// The memory must not be used afterwards.
pub unsafe fn free_mem(base: *mut u8) -> Result<()> {
    let process = Process::running()?;
    let inside = enter();
    let mut engine = inside.cx().engine();
    let heap = &mut engine.heap;
    let offset = process.pools.offset_of(process.me(), base, 0).filter(|&offset| heap.is_allocated(offset));
    heap.free(
        offset.ok_or_else(|| Error::new(Class::Base, format!("{base:p} did not come from MPI_Alloc_mem")))?,
    );
    engine.report_releases();
    Ok(())
}
