//! The datatype calls that MPI 3.0 removed, in which addresses and extents are default integers.

use std::ffi::c_int;

use crate::handles::{self, Word, Words, objects};
use crate::{Pointer, c, mpi, read, report, sentinels, write};

/// An address is cut to its low half, which keeps the distances between a program's variables.
#[unsafe(no_mangle)]
extern "C" fn outrigger_address(location: Pointer, address: &mut c_int, ierror: Option<&mut c_int>) {
    *address = sentinels::buffer(location).addr() as c_int;
    report(ierror, c::MPI_SUCCESS);
}

macro_rules! bounds {
    ($($name:ident = $result:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(datatype: Pointer, result: Pointer, ierror: Option<&mut c_int>) {
            let (mut lb, mut extent) = (0_isize, 0_isize);
            // SAFETY: the program's promise.
            unsafe {
                let datatype = handles::read(objects::DATATYPE, datatype);
                report(ierror, mpi::PMPI_Type_get_extent(datatype, (&raw mut lb).cast(), (&raw mut extent).cast()));
                write(result, $result(lb, extent) as c_int);
            }
        }
    )*};
}

bounds! {
    outrigger_type_extent = |_, extent| extent;
    outrigger_type_lb = |lb, _| lb;
    outrigger_type_ub = |lb, extent| lb + extent;
}

unsafe fn widened(displacements: *const c_int, count: c_int) -> Vec<isize> {
    // SAFETY: the program's promise.
    (0..count).map(|place| unsafe { *displacements.add(place as usize) } as isize).collect()
}

unsafe fn construct(newtype: Pointer, ierror: Option<&mut c_int>, make: impl FnOnce(Pointer) -> c_int) {
    let mut made = Word::of(objects::DATATYPE, c::MPI_DATATYPE_NULL);
    report(ierror, make((&raw mut made).cast()));
    // SAFETY: the program's promise.
    unsafe { handles::write(newtype, made) };
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn outrigger_type_hvector(
    count: Pointer,
    blocklength: Pointer,
    stride: Pointer,
    oldtype: Pointer,
    newtype: Pointer,
    ierror: Option<&mut c_int>,
) {
    // SAFETY: the program's promise.
    unsafe {
        let (stride, oldtype) = (read::<c_int>(stride) as isize, handles::read(objects::DATATYPE, oldtype));
        construct(newtype, ierror, |made| {
            mpi::PMPI_Type_create_hvector(read(count), read(blocklength), stride, oldtype, made)
        });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn outrigger_type_hindexed(
    &count: &c_int,
    blocklengths: Pointer,
    displacements: *const c_int,
    oldtype: Pointer,
    newtype: Pointer,
    ierror: Option<&mut c_int>,
) {
    // SAFETY: the program's promise.
    unsafe {
        let (mut bytes, oldtype) = (widened(displacements, count), handles::read(objects::DATATYPE, oldtype));
        construct(newtype, ierror, |made| {
            mpi::PMPI_Type_create_hindexed(count, blocklengths, bytes.as_mut_ptr().cast(), oldtype, made)
        });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn outrigger_type_struct(
    &count: &c_int,
    blocklengths: Pointer,
    displacements: *const c_int,
    types: Pointer,
    newtype: Pointer,
    ierror: Option<&mut c_int>,
) {
    // SAFETY: the program's promise.
    unsafe {
        let (mut bytes, mut words) = (widened(displacements, count), Words::new());
        handles::read_all(&mut words, objects::DATATYPE, types, count);
        construct(newtype, ierror, |made| {
            mpi::PMPI_Type_create_struct(
                count,
                blocklengths,
                bytes.as_mut_ptr().cast(),
                words.as_mut_ptr().cast(),
                made,
            )
        });
    }
}
