//! Generalized requests with C callbacks.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::sync::{Mutex, MutexGuard, PoisonError};

use outrigger::request::{Completer, Generalized};
use outrigger::{Class, Error, Result, Status};

use crate::arg::Out;
use crate::c::{self, Callback};
use crate::codes::returned;
use crate::handle::Handle;
use crate::object::Request;

type Query = Option<unsafe extern "C" fn(usize, *mut c::Status) -> c_int>;
type Free = Option<unsafe extern "C" fn(usize) -> c_int>;
type Cancel = Option<unsafe extern "C" fn(usize, c_int) -> c_int>;

/// A null callback does nothing.
struct Callbacks {
    query: Query,
    free: Free,
    cancel: Cancel,
    state: usize,
    handle: Handle<Request>,
}

struct Live {
    completer: Completer,
    /// The program has freed the request, and keeps a copy of the handle to complete it with.
    is_freed: bool,
}

/// By handle, the requests whose `free` callback has not run.
static LIVE: Mutex<BTreeMap<usize, Live>> = Mutex::new(BTreeMap::new());

fn live() -> MutexGuard<'static, BTreeMap<usize, Live>> {
    LIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Generalized for Callbacks {
    fn query(&self) -> Result<Status> {
        let mut status = c::Status::default();
        status.set(Status::EMPTY);
        // SAFETY: the program gave a function of this type.
        self.query.map_or(Ok(()), |query| returned(unsafe { query(self.state, &mut status) }))?;
        Ok(status.get())
    }

    fn free(&self) -> Result<()> {
        let gone = live().remove(&self.handle.value());
        if gone.is_some_and(|gone| gone.is_freed) {
            self.handle.remove()?;
        }
        // SAFETY: the program gave a function of this type.
        self.free.map_or(Ok(()), |free| returned(unsafe { free(self.state) }))
    }

    fn cancel(&self, has_ended: bool) -> Result<()> {
        // SAFETY: the program gave a function of this type.
        self.cancel.map_or(Ok(()), |cancel| returned(unsafe { cancel(self.state, has_ended.into()) }))
    }
}

/// For a request that has just been freed: tells whether its handle must last until it is completed.
pub fn keep_until_complete(handle: Handle<Request>) -> bool {
    live().get_mut(&handle.value()).map(|live| live.is_freed = true).is_some()
}

pub fn grequest_start(
    query: Callback,
    free: Callback,
    cancel: Callback,
    state: *mut c_void,
    new: Out<Handle<Request>>,
) -> Result<()> {
    let reserved = Handle::<Request>::reserve()?;
    let handle = Handle::new(reserved.handle());
    // SAFETY: the program gives functions of these types, or null pointers.
    let (query, free, cancel) = unsafe {
        (
            transmute::<Callback, Query>(query),
            transmute::<Callback, Free>(free),
            transmute::<Callback, Cancel>(cancel),
        )
    };
    let (request, completer) =
        outrigger::Request::generalized(Callbacks { query, free, cancel, state: state as usize, handle })?;
    live().insert(handle.value(), Live { completer, is_freed: false });
    reserved.fill(request.into_any());
    new.set(handle)
}

pub fn grequest_complete(request: Handle<Request>) -> Result<()> {
    let completer = live().get(&request.value()).map(|live| live.completer.clone());
    completer
        .ok_or_else(|| Error::new(Class::Request, "it is not a generalized request, or is gone"))?
        .complete()
}
