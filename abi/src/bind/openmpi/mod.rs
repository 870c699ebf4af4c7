//! What programs built against Open MPI import beyond MPI 5.0's C interface.

mod cxx;

use std::ffi::c_int;

use crate::c::MPI_SUCCESS;

macro_rules! attribute_callbacks {
    ($($dup:ident $copy:ident $delete:ident,)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $dup(_: usize, _: c_int, _: usize, value: usize, copy: &mut usize, flag: &mut c_int) -> c_int {
            (*copy, *flag) = (value, 1);
            MPI_SUCCESS
        }

        #[unsafe(no_mangle)]
        extern "C" fn $copy(_: usize, _: c_int, _: usize, _: usize, _: usize, flag: &mut c_int) -> c_int {
            *flag = 0;
            MPI_SUCCESS
        }

        #[unsafe(no_mangle)]
        extern "C" fn $delete() -> c_int {
            MPI_SUCCESS
        }
    )*};
}

attribute_callbacks! {
    OMPI_C_MPI_DUP_FN OMPI_C_MPI_NULL_COPY_FN OMPI_C_MPI_NULL_DELETE_FN,
    OMPI_C_MPI_COMM_DUP_FN OMPI_C_MPI_COMM_NULL_COPY_FN OMPI_C_MPI_COMM_NULL_DELETE_FN,
    OMPI_C_MPI_TYPE_DUP_FN OMPI_C_MPI_TYPE_NULL_COPY_FN OMPI_C_MPI_TYPE_NULL_DELETE_FN,
    OMPI_C_MPI_WIN_DUP_FN OMPI_C_MPI_WIN_NULL_COPY_FN OMPI_C_MPI_WIN_NULL_DELETE_FN,
}

pub fn takes_gpu_buffers() -> c_int {
    0
}
