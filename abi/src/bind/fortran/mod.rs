//! What Outrigger's Fortran library needs beyond the C interface.
//!
//! It converts most arguments itself. But an object that keeps a callback or an attribute must know its language, so each
//! call that makes one has a twin here. A twin's addresses are those of Fortran's variables.

mod attributes;
mod callbacks;
mod sentinels;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;

use outrigger::request::Staging;
use outrigger::{Class, Comm, Datatype, Error};

pub use self::attributes::{create_keyval, get_attr, set_attr};
pub use self::callbacks::{create_errhandler, grequest_start, op_create, register_datarep};
pub use self::sentinels::is_ignored_status;
use crate::handle::{Handle, Held, Shared};
use crate::object::Request;
use crate::raise::{NoObject, enter};

/// Copies of a call's arguments, which the Fortran library has made and passed in their place.
#[repr(C)]
struct ArgumentCopies {
    state: *mut c_void,
    copy_in: unsafe extern "C" fn(*mut c_void),
    copy_out: unsafe extern "C" fn(*mut c_void),
    release: unsafe extern "C" fn(*mut c_void),
}

// SAFETY: like a request's buffers, they are used by one thread at a time.
unsafe impl Send for ArgumentCopies {}

impl Staging for ArgumentCopies {
    fn copy_in(&self) {
        // SAFETY: the function came with the state.
        unsafe { (self.copy_in)(self.state) }
    }

    fn copy_out(&self) {
        // SAFETY: as above.
        unsafe { (self.copy_out)(self.state) }
    }
}

impl Drop for ArgumentCopies {
    fn drop(&mut self) {
        // SAFETY: as above, and nothing uses the state any more.
        unsafe { (self.release)(self.state) }
    }
}

/// Leaves the copies to a request that has just been made. That may get another handle.
#[unsafe(no_mangle)]
extern "C-unwind" fn outrigger_fortran_stage(request: &mut Handle<Request>, copies: ArgumentCopies) -> c_int {
    enter(c"a Fortran call", NoObject, || {
        let mut held = request.hold()?;
        held.stage(Box::new(copies));
        if let Held::Numbered(owned) = held {
            *request = Handle::insert(ManuallyDrop::into_inner(owned))?;
        }
        Ok(())
    })
}

/// If the datatype is just one element of an array, this replaces it by a new one whose items are a `stride` apart. It
/// raises no error, as the call may ignore its datatype.
#[unsafe(no_mangle)]
extern "C" fn outrigger_fortran_space_out(
    datatype: &mut Handle<Datatype>,
    element_bytes: usize,
    stride: isize,
) -> bool {
    let is_element = |it: &&Datatype| {
        it.size() == element_bytes
            && it.extent() == element_bytes as isize
            && it.true_lb() == 0
            && it.is_committed()
            && it.true_extent() == it.extent()
    };
    let spaced = datatype.get().ok().filter(is_element).and_then(|it| Datatype::resized(0, stride, it).ok());
    spaced.inspect(Datatype::commit).and_then(|it| it.hold().ok()).map(|handle| *datatype = handle).is_some()
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn outrigger_fortran_refuse_section(call: *const c_char) -> c_int {
    let refusal = || Err(Error::new(Class::Buffer, "this call needs an array whose elements lie together"));
    // SAFETY: the caller gives a string that lasts.
    enter::<()>(unsafe { CStr::from_ptr(call) }, NoObject, refusal)
}

/// What tells the lengths of a call's arrays of handles.
#[repr(C)]
struct ArrayLengths {
    rank: c_int,
    peers: c_int,
    degrees: [c_int; 2],
}

/// It leaves out what the communicator does not have.
#[unsafe(no_mangle)]
extern "C" fn outrigger_fortran_counts(comm: Handle<Comm>, counts: &mut ArrayLengths) {
    let Ok(comm) = comm.get() else { return };
    (counts.rank, counts.peers) = (comm.rank() as c_int, comm.peer_count() as c_int);
    let (going, coming) = super::collectives::degrees(comm).unwrap_or_default();
    counts.degrees = [coming as c_int, going as c_int];
}
