//! Packing items into a buffer of bytes, as they are or as `external32`.

use std::borrow::Cow;
use std::ffi::c_void;

use outrigger::{Comm, Datatype, Result, ensure};

use crate::arg::{Buffer, OutNumber, bytes};
use crate::handle::Handle;

/// Runs `work` on the position, and stores that back.
fn advance(position: OutNumber, work: impl FnOnce(&mut usize) -> Result<()>) -> Result<()> {
    ensure!(position.get() >= 0, Arg, "position cannot be {}", position.get());
    let mut at = position.get() as usize;
    work(&mut at)?;
    position.set_size(at)
}

/// MPICH ignores the name.
fn check_representation(name: &str) -> Result<()> {
    ensure!(
        cfg!(mpich) || name.trim().eq_ignore_ascii_case("external32"),
        UnsupportedDatarep,
        "only \"external32\" can be packed, not {name:?}"
    );
    Ok(())
}

pub fn pack(data: Buffer, out: *mut c_void, size: usize, position: OutNumber, _: &Comm) -> Result<()> {
    let ((base, count, datatype), out) = (data.parts()?, bytes(out, size, "outbuf")?);
    // SAFETY: the program vouches for both buffers.
    advance(position, |at| unsafe { datatype.pack_into(base, count, &mut *out, at) })
}

pub fn unpack(packed: *const c_void, size: usize, position: OutNumber, room: Buffer, _: &Comm) -> Result<()> {
    let ((base, count, datatype), packed) = (room.parts()?, bytes(packed, size, "inbuf")?);
    advance(position, |at| {
        let left = size.saturating_sub(*at);
        // MPICH unpacks as much as there is. No MPI minds an empty buffer.
        let is_short =
            (cfg!(mpich) || size == 0) && datatype.is_committed() && left <= datatype.pack_size(count)?;
        // SAFETY: the program vouches for both buffers.
        unsafe {
            if !is_short {
                return datatype.unpack_from(base, count, &*packed, at);
            }
            datatype.unpack(base, count, 0, &(&*packed)[size - left..]);
        }
        *at += left;
        Ok(())
    })
}

pub fn pack_size(count: usize, datatype: Handle<Datatype>, _: &Comm, size: OutNumber) -> Result<()> {
    size.set_or_undefined(Some(datatype.for_items(count)?.pack_size(count)?))
}

pub fn pack_external(
    name: Cow<str>,
    data: Buffer,
    out: *mut c_void,
    size: usize,
    position: OutNumber,
) -> Result<()> {
    check_representation(&name)?;
    let ((base, count, datatype), out) = (data.parts()?, bytes(out, size, "outbuf")?);
    // SAFETY: the program vouches for both buffers.
    advance(position, |at| unsafe { datatype.pack_external32(base, count, &mut *out, at) })
}

pub fn unpack_external(
    name: Cow<str>,
    packed: *const c_void,
    size: usize,
    position: OutNumber,
    room: Buffer,
) -> Result<()> {
    check_representation(&name)?;
    let ((base, count, datatype), packed) = (room.parts()?, bytes(packed, size, "inbuf")?);
    // SAFETY: the program vouches for both buffers.
    advance(position, |at| unsafe { datatype.unpack_external32(base, count, &*packed, at) })
}

pub fn pack_external_size(
    name: Cow<str>,
    count: usize,
    datatype: Handle<Datatype>,
    size: OutNumber,
) -> Result<()> {
    check_representation(&name)?;
    size.set_size(datatype.for_items(count)?.external32_size(count)?)
}
