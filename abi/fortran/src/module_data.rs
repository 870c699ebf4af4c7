//! What the modules declare beside MPI's calls. It is all here, so that a program needs no object file of theirs.
//! `generate/fortran/exports.rs` gives the functions their names.

#![allow(non_upper_case_globals, non_snake_case)]

use std::ffi::c_int;

use crate::{Pointer, c, report};

#[unsafe(no_mangle)]
extern "C" fn outrigger_handles_eq(left: &c_int, right: &c_int) -> c_int {
    (left == right).into()
}

#[unsafe(no_mangle)]
extern "C" fn outrigger_handles_ne(left: &c_int, right: &c_int) -> c_int {
    (left != right).into()
}

/// It is enough that the compiler can't see what this does.
#[unsafe(no_mangle)]
extern "C" fn outrigger_f_sync_reg(_buffer: Pointer) {}

macro_rules! sizes {
    ($($name:ident $bytes:literal)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(_: Pointer, size: &mut c_int, ierror: Option<&mut c_int>) {
            *size = $bytes;
            report(ierror, c::MPI_SUCCESS);
        }
    )*};
}

sizes! {
    outrigger_sizeof_1 1 outrigger_sizeof_2 2 outrigger_sizeof_4 4
    outrigger_sizeof_8 8 outrigger_sizeof_16 16 outrigger_sizeof_32 32
}

/// How gfortran describes a derived type, for a polymorphic variable that holds one.
#[repr(C)]
struct VirtualTable<T: 'static> {
    hash: u32,
    bytes: usize,
    parent: usize,
    initial: &'static T,
    copy: extern "C" fn(&T, &mut T),
    finalizer: usize,
    deallocator: usize,
}

/// gfortran's hash of a type's name.
const fn hash(name: &str) -> u32 {
    let (mut hash, mut place) = (0_u32, 0);
    while place < name.len() {
        hash = hash.wrapping_mul(65_599).wrapping_add(name.as_bytes()[place] as u32);
        place += 1;
    }
    hash % 100_000_000
}

macro_rules! derived_type {
    ($name:literal, $ints:expr, $table:ident, $initial:ident, $copy:ident) => {
        #[unsafe(no_mangle)]
        static $initial: [c_int; $ints] = [0; _];

        #[unsafe(no_mangle)]
        extern "C" fn $copy(from: &[c_int; $ints], to: &mut [c_int; $ints]) {
            *to = *from;
        }

        #[unsafe(no_mangle)]
        static $table: VirtualTable<[c_int; $ints]> = VirtualTable {
            hash: hash($name),
            bytes: size_of::<[c_int; $ints]>(),
            parent: 0,
            initial: &$initial,
            copy: $copy,
            finalizer: 0,
            deallocator: 0,
        };
    };
}

include!(concat!(env!("OUT_DIR"), "/module_data.rs"));
