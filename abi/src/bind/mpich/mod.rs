//! What programs built against MPICH import beyond MPI 5.0's C interface.

mod callbacks;
mod languages;
mod polled;
mod refused;
mod sentinels;

use std::ffi::c_int;

use outrigger::{Datatype, Result};

pub use self::callbacks::{create_errhandler_x, op_create_x};
pub use self::polled::{
    Polling, grequest_class_allocate, grequest_class_create, grequest_start_polled, poll_requests,
};
pub use self::sentinels::is_ignored_status;
pub use super::errors::{remove_error_class, remove_error_code, remove_error_string};
use crate::arg::{Out, Outs};
use crate::c::{Count, Iov, MPI_SUCCESS};

/// `MPI_COMM_DUP_FN` and its kin.
#[unsafe(export_name = "MPIR_Dup_fn")]
extern "C" fn copy_attribute(
    _object: c_int,
    _keyval: c_int,
    _state: usize,
    value: usize,
    copy: &mut usize,
    flag: &mut c_int,
) -> c_int {
    (*copy, *flag) = (value, 1);
    MPI_SUCCESS
}

/// Counts the runs of memory at the start of an item that fit `most` bytes. A negative `most` means all.
pub fn type_iov_len(datatype: &Datatype, most: isize, runs: Out<Count>, bytes: Out<Count>) -> Result<()> {
    let (most, mut whole, mut total) = (datatype.size().min(most as usize), 0, 0);
    // One byte more tells whether the last run is cut.
    datatype.runs(1, 0, datatype.size().min(most + 1), |_, length| {
        if total + length <= most {
            (whole, total) = (whole + 1, total + length);
        }
    });
    runs.set(whole).and_then(|()| bytes.set(total as Count))
}

pub fn type_iov(datatype: &Datatype, first: usize, mut room: Outs<Iov>, stored: Out<Count>) -> Result<()> {
    let (wanted, mut index) = (first..first + room.capacity(), 0);
    datatype.runs(1, 0, datatype.size(), |offset, length| {
        if wanted.contains(&index) {
            room.set(index - first, Iov { offset, length });
        }
        index += 1;
    });
    stored.set((first..index.min(wanted.end)).len() as Count)
}

pub fn gpu_query_support(_kind: c_int, is_supported: Out<c_int>) -> Result<()> {
    is_supported.set(takes_gpu_buffers())
}

pub fn takes_gpu_buffers() -> c_int {
    0
}
