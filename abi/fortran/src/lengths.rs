//! The lengths of arrays that no argument gives. For a communicator that is wrong they are 0, and C's function reports it.

use std::ffi::c_int;

use crate::handles::Word;
use crate::{Pointer, c, read};

/// As the C library fills it in.
#[derive(Default)]
#[repr(C)]
struct Counts {
    rank: c_int,
    peers: c_int,
    degrees: [c_int; 2],
}

unsafe extern "C" {
    safe fn outrigger_fortran_counts(comm: Word, counts: &mut Counts);
}

fn counts(comm: Word) -> Counts {
    let mut counts = Counts { rank: -1, ..Counts::default() };
    outrigger_fortran_counts(comm, &mut counts);
    counts
}

/// For an array that only the root has.
pub unsafe fn in_root(comm: Word, root: Pointer, length: c_int) -> c_int {
    // SAFETY: the program's promise.
    if counts(comm).rank == unsafe { read(root) } { length } else { 0 }
}

/// How many blocks the buffer of an all-to-all has.
pub fn peers(comm: Word, buffer: Pointer) -> c_int {
    if buffer.addr() == c::MPI_IN_PLACE { 0 } else { counts(comm).peers }
}

/// How many neighbours this rank receives from, and sends to.
pub fn degrees(comm: Word) -> [c_int; 2] {
    counts(comm).degrees
}
