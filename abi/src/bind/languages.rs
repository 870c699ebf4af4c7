//! What the ABI says of itself and of Fortran, and handles as integers.
//!
//! Fortran's datatypes have the sizes and truth values that compilers use by default. They are fixed.

use std::ffi::{c_int, c_void};

use outrigger::{Class, Datatype, Error, Info, Named, Result, ensure};

use crate::arg::{Out, bytes};
use crate::c::{Aint, Count, Offset};
use crate::handle::{Handle, Kind};
use crate::object;

#[cfg(not(any(mpich, openmpi)))]
const VERSION: (c_int, c_int) = (crate::c::MPI_ABI_VERSION, crate::c::MPI_ABI_SUBVERSION);
/// How a library says that it has another ABI than the standard one.
#[cfg(any(mpich, openmpi))]
const VERSION: (c_int, c_int) = (-1, -1);

pub fn abi_get_version(major: Out<c_int>, minor: Out<c_int>) -> Result<()> {
    major.set(VERSION.0)?;
    minor.set(VERSION.1)
}

pub fn abi_get_info(out: Out<Handle<object::Info>>) -> Result<()> {
    let mut info = Info::new();
    for (name, size) in
        [("aint", size_of::<Aint>()), ("count", size_of::<Count>()), ("offset", size_of::<Offset>())]
    {
        info.set(&format!("mpi_{name}_size"), &size.to_string())?;
    }
    out.put(info)
}

pub fn abi_get_fortran_info(out: Out<Handle<object::Info>>) -> Result<()> {
    use Named::*;
    let mut info = Info::new();
    for named in [Logical, Integer, Real, DoublePrecision] {
        info.set(&(named.name().to_lowercase() + "_size"), &Datatype::named(named).size().to_string())?;
    }
    let optional = [
        &[Logical1, Logical2, Logical4, Logical8, Logical16][..],
        &[Integer1, Integer2, Integer4, Integer8, Integer16],
        &[Real2, Real4, Real8, Real16],
        &[Complex4, Complex8, Complex16, Complex32, DoubleComplex],
    ];
    for named in optional.concat() {
        info.set(&(named.name().to_lowercase() + "_supported"), "true")?;
    }
    out.put(info)
}

fn already_set() -> Result<()> {
    Err(Error::new(Class::Abi, "the properties of Fortran's types are already set"))
}

pub fn abi_set_fortran_info(_: &object::Info) -> Result<()> {
    already_set()
}

pub fn abi_get_fortran_booleans(
    size: c_int,
    yes: *mut c_void,
    no: *mut c_void,
    is_set: Out<c_int>,
) -> Result<()> {
    ensure!([1, 2, 4, 8, 16].contains(&size), Arg, "no logical has {size} bytes");
    for (room, value) in [(yes, 1_u128), (no, 0)] {
        // SAFETY: the program gives the size of its two variables.
        let room = unsafe { &mut *bytes(room, size as usize, "the logical")? };
        room.copy_from_slice(&value.to_le_bytes()[..size as usize]);
    }
    is_set.set(true)
}

pub fn abi_set_fortran_booleans(_size: c_int, _yes: *mut c_void, _no: *mut c_void) -> Result<()> {
    already_set()
}

pub fn to_int<K: Kind>(handle: Handle<K>) -> c_int {
    handle.value() as c_int
}

pub fn from_int<K: Kind>(value: c_int) -> Handle<K> {
    Handle::new(value as usize)
}
