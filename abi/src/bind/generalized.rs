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

type Query = Option<unsafe extern "C-unwind" fn(usize, *mut c::Status) -> c_int>;
type Free = Option<unsafe extern "C-unwind" fn(usize) -> c_int>;
type Cancel = Option<unsafe extern "C-unwind" fn(usize, c_int) -> c_int>;

/// Fortran's callbacks take all by reference, and store their code in one more argument.
type Fortran1 = unsafe extern "C-unwind" fn(usize, *mut c_int);
type Fortran2 = unsafe extern "C-unwind" fn(usize, *mut c_void, *mut c_int);

/// A null callback does nothing.
struct RequestCallbacks {
    query: Query,
    free: Free,
    cancel: Cancel,
    state: usize,
    handle: Handle<Request>,
}

struct LiveRequest {
    completer: Completer,
    /// The program has freed the request, and keeps a copy of the handle to complete it with.
    is_freed: bool,
    is_fortran: bool,
    #[cfg(mpich)]
    poller: Option<Poller>,
}

/// Advances a request. It is told whether it may wait.
#[cfg(mpich)]
pub type Poller = std::sync::Arc<dyn Fn(bool) -> Result<()> + Send + Sync>;

/// By handle, the requests whose `free` callback has not run.
static LIVE: Mutex<BTreeMap<usize, LiveRequest>> = Mutex::new(BTreeMap::new());

fn live() -> MutexGuard<'static, BTreeMap<usize, LiveRequest>> {
    LIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn from_fortran(call: impl FnOnce(*mut c_int)) -> c_int {
    let mut code = c::MPI_SUCCESS;
    call(&mut code);
    code
}

impl RequestCallbacks {
    fn is_fortran(&self) -> bool {
        live().get(&self.handle.value()).is_some_and(|live| live.is_fortran)
    }
}

impl Generalized for RequestCallbacks {
    fn query(&self) -> Result<Status> {
        let mut status = c::Status::default();
        status.set(Status::EMPTY);
        let Some(query) = self.query else { return Ok(status.get()) };
        // SAFETY: the program gave a function of its language's type.
        returned(unsafe {
            if self.is_fortran() {
                let query = transmute::<Callback, Fortran2>(query as Callback);
                from_fortran(|code| query(self.state, (&raw mut status).cast(), code))
            } else {
                query(self.state, &mut status)
            }
        })?;
        Ok(status.get())
    }

    fn free(&self) -> Result<()> {
        let is_fortran = self.is_fortran();
        let gone = live().remove(&self.handle.value());
        if gone.is_some_and(|gone| gone.is_freed) {
            self.handle.remove()?;
        }
        let Some(free) = self.free else { return Ok(()) };
        // SAFETY: the program gave a function of its language's type.
        returned(unsafe {
            if is_fortran {
                from_fortran(|code| transmute::<Callback, Fortran1>(free as Callback)(self.state, code))
            } else {
                free(self.state)
            }
        })
    }

    fn cancel(&self, has_ended: bool) -> Result<()> {
        let (Some(cancel), mut has_ended) = (self.cancel, c_int::from(has_ended)) else { return Ok(()) };
        // SAFETY: the program gave a function of its language's type.
        returned(unsafe {
            if self.is_fortran() {
                let cancel = transmute::<Callback, Fortran2>(cancel as Callback);
                from_fortran(|code| cancel(self.state, (&raw mut has_ended).cast(), code))
            } else {
                cancel(self.state, has_ended)
            }
        })
    }
}

pub fn set_fortran(handle: Handle<Request>) {
    live().entry(handle.value()).and_modify(|live| live.is_fortran = true);
}

#[cfg(mpich)]
pub fn set_poller(handle: Handle<Request>, poller: Poller) {
    live().entry(handle.value()).and_modify(|live| live.poller = Some(poller));
}

/// That of a request that has one and is not complete.
#[cfg(mpich)]
pub fn poller(handle: Handle<Request>) -> Option<Poller> {
    live().get(&handle.value())?.poller.clone()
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
    let (request, completer) = outrigger::Request::generalized(RequestCallbacks {
        query,
        free,
        cancel,
        state: state as usize,
        handle,
    })?;
    live().insert(
        handle.value(),
        LiveRequest {
            completer,
            is_freed: false,
            is_fortran: false,
            #[cfg(mpich)]
            poller: None,
        },
    );
    reserved.fill(request.into_any());
    new.set(handle)
}

pub fn grequest_complete(request: Handle<Request>) -> Result<()> {
    #[cfg(mpich)]
    live().entry(request.value()).and_modify(|live| live.poller = None);
    let completer = live().get(&request.value()).map(|live| live.completer.clone());
    completer
        .ok_or_else(|| Error::new(Class::Request, "it is not a generalized request, or is gone"))?
        .complete()
}
