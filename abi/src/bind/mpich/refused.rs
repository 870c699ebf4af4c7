//! Extensions that the library has only by name, since a Fortran library would not load without them.

use std::ffi::{CStr, c_int};

use outrigger::{Class, Error};

use crate::raise::{NoObject, enter};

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
    // MPICH's experiments with GPU streams, and with threads as ranks.
    Stream_create Stream_free Stream_comm_create Stream_comm_create_multiplex Comm_get_stream Info_set_hex
    Stream_progress Start_progress_thread Stop_progress_thread Request_is_complete
    Stream_send Stream_send_c Stream_isend Stream_isend_c Stream_recv Stream_recv_c Stream_irecv Stream_irecv_c
    Send_enqueue Send_enqueue_c Isend_enqueue Isend_enqueue_c Recv_enqueue Recv_enqueue_c
    Irecv_enqueue Irecv_enqueue_c Allreduce_enqueue Allreduce_enqueue_c Wait_enqueue Waitall_enqueue
    Threadcomm_init Threadcomm_free Threadcomm_start Threadcomm_finish Comm_test_threadcomm
    // Intel's one-sided calls with notification.
    Get_notify Get_notify_c Put_notify Put_notify_c Win_create_notify Win_free_notify Win_get_notify
    Win_get_notify_request Win_set_notify
}
