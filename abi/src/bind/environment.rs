//! The library, the machine, its clock and its memory.

use std::ffi::{c_int, c_void};

use outrigger::{Result, window};
use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use crate::arg::{Out, Text};
use crate::c::{MPI_MAX_LIBRARY_VERSION_STRING, MPI_MAX_PROCESSOR_NAME, MPI_SUBVERSION, MPI_VERSION};
use crate::handle::Handle;
use crate::object::Info;

pub fn get_version(version: Out<c_int>, subversion: Out<c_int>) -> Result<()> {
    // A program picks its calls by this, and Open MPI's header has the constants of MPI 3.1 alone.
    let (major, minor) = if cfg!(openmpi) { (3, 1) } else { (MPI_VERSION, MPI_SUBVERSION) };
    version.set(major)?;
    subversion.set(minor)
}

pub fn get_library_version(text: Text<MPI_MAX_LIBRARY_VERSION_STRING>, length: Out<c_int>) -> Result<()> {
    text.set_with_length(concat!("Outrigger ", env!("CARGO_PKG_VERSION")), length)
}

pub fn get_processor_name(name: Text<MPI_MAX_PROCESSOR_NAME>, length: Out<c_int>) -> Result<()> {
    name.set_with_length(&outrigger::processor_name(), length)
}

/// Ranks are not told which parts of a node they are bound to, so there is no key.
pub fn get_hw_resource_info(info: Out<Handle<Info>>) -> Result<()> {
    info.put(outrigger::Info::new())
}

fn seconds(time: Timespec) -> f64 {
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

pub fn wtime() -> f64 {
    seconds(clock_gettime(ClockId::Monotonic))
}

pub fn wtick() -> f64 {
    seconds(clock_getres(ClockId::Monotonic))
}

/// The call is there for a profiler to intercept.
pub fn pcontrol(_level: c_int) -> Result<()> {
    Ok(())
}

pub fn alloc_mem(size: usize, hints: outrigger::Info, base: Out<*mut c_void>) -> Result<()> {
    base.set(window::alloc_mem_with(size, &hints)?.as_ptr().cast())
}

pub fn free_mem(base: *mut c_void) -> Result<()> {
    // SAFETY: the program has done with the memory.
    if base.is_null() { Ok(()) } else { unsafe { window::free_mem(base.cast()) } }
}
