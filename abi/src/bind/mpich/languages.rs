//! What MPICH's own Fortran and C++ libraries import from its C library. Packages such as PETSc are linked
//! with them, and would not load without these names.

use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute;
use std::sync::atomic::AtomicI32;

use outrigger::window::Window;
use outrigger::{Class, Comm, Datatype, Error, Result};

use crate::arg::{FromC, Out};
use crate::bind::attributes::{self, Holder, Proxies};
use crate::bind::generalized;
use crate::c::{Aint, Callback, MPI_WIN_BASE, MPI_WIN_SIZE};
use crate::handle::Handle;
use crate::object::Request;
use crate::raise::{NoObject, enter};

#[unsafe(export_name = "MPIR_fortran_true")]
static TRUE: AtomicI32 = AtomicI32::new(1);
#[unsafe(export_name = "MPIR_fortran_false")]
static FALSE: AtomicI32 = AtomicI32::new(0);

/// Fortran's number for a key of MPI's is one more than C's, and gives the value in place of its address.
fn get_value<K: Holder>(object: &K, keyval: c_int, value: Out<*mut c_void>, flag: Out<c_int>) -> Result<()> {
    let in_c = keyval.wrapping_sub(1);
    let Some(address) = object.builtin(in_c) else {
        return attributes::get_attr(object, keyval, value, flag);
    };
    // SAFETY: the holder has given the address of an integer of this type.
    let found = unsafe {
        match in_c {
            MPI_WIN_BASE => address as Aint,
            MPI_WIN_SIZE => *(address as *const Aint),
            _ => *(address as *const c_int) as Aint,
        }
    };
    flag.set(true).and_then(|()| value.set(found as *mut c_void))
}

/// The last argument of each tells the width of Fortran's value, which has been widened already.
macro_rules! attribute_calls {
    ($($kind:ty: $get:ident $get_name:literal, $set:ident $set_name:literal;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $get(
            object: Handle<$kind>,
            keyval: c_int,
            value: *mut *mut c_void,
            flag: *mut c_int,
            _: c_int,
        ) -> c_int {
            // SAFETY: the caller gives room for both results.
            enter($get_name, object, || unsafe {
                get_value(object.get()?, keyval, FromC::from_c(value, "value")?, FromC::from_c(flag, "flag")?)
            })
        }

        #[unsafe(no_mangle)]
        extern "C-unwind" fn $set(object: Handle<$kind>, keyval: c_int, value: *mut c_void, _: c_int) -> c_int {
            enter($set_name, object, || attributes::set_attr(object.get()?, keyval, value))
        }
    )*};
}

attribute_calls! {
    Comm: MPII_Comm_get_attr c"MPI_Comm_get_attr", MPII_Comm_set_attr c"MPI_Comm_set_attr";
    Datatype: MPII_Type_get_attr c"MPI_Type_get_attr", MPII_Type_set_attr c"MPI_Type_set_attr";
    Window: MPII_Win_get_attr c"MPI_Win_get_attr", MPII_Win_set_attr c"MPI_Win_set_attr";
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn MPII_Keyval_set_proxy(keyval: c_int, copy: Callback, delete: Callback) {
    // SAFETY: the caller gives functions of these types.
    let proxies = unsafe { transmute::<[Callback; 2], Proxies>([copy, delete]) };
    enter(c"MPII_Keyval_set_proxy", NoObject, || attributes::set_proxies(keyval, proxies));
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPII_Grequest_set_lang_f77(request: Handle<Request>) {
    generalized::set_fortran(request);
}

/// MPICH's experiments with GPU streams and with threads as ranks, of which its Fortran library has forms.
macro_rules! refused {
    ($($name:ident)*) => {$(
        const _: () = {
            const NAME: &[u8] = concat!("MPIX_", stringify!($name), "\0").as_bytes();

            #[unsafe(export_name = concat!("MPIX_", stringify!($name)))]
            extern "C-unwind" fn call() -> c_int {
                refuse(NAME)
            }

            #[unsafe(export_name = concat!("PMPIX_", stringify!($name)))]
            extern "C-unwind" fn profiled() -> c_int {
                refuse(NAME)
            }
        };
    )*};
}

fn refuse(call: &'static [u8]) -> c_int {
    let refusal =
        || Err::<(), _>(Error::new(Class::UnsupportedOperation, "Outrigger does not have this call"));
    enter(CStr::from_bytes_until_nul(call).unwrap_or_default(), NoObject, refusal)
}

refused! {
    Stream_create Stream_free Stream_comm_create Stream_comm_create_multiplex Comm_get_stream Info_set_hex
    Stream_progress Start_progress_thread Stop_progress_thread Request_is_complete
    Stream_send Stream_send_c Stream_isend Stream_isend_c Stream_recv Stream_recv_c Stream_irecv Stream_irecv_c
    Send_enqueue Send_enqueue_c Isend_enqueue Isend_enqueue_c Recv_enqueue Recv_enqueue_c
    Irecv_enqueue Irecv_enqueue_c Allreduce_enqueue Allreduce_enqueue_c Wait_enqueue Waitall_enqueue
    Threadcomm_init Threadcomm_free Threadcomm_start Threadcomm_finish Comm_test_threadcomm
}
