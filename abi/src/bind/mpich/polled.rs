//! Generalized requests that need no thread: a test or a wait calls a function that advances them.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{slice, thread};

use outrigger::{Class, Error, Result};

use crate::arg::Out;
use crate::bind::generalized::{grequest_start, poller, set_poller};
use crate::c::{self, Callback};
use crate::codes::returned;
use crate::handle::Handle;
use crate::object::Request;

type Poll = Option<unsafe extern "C-unwind" fn(usize, *mut c::Status) -> c_int>;
type Wait = Option<unsafe extern "C-unwind" fn(c_int, *mut usize, f64, *mut c::Status) -> c_int>;

static ARE_IN_USE: AtomicBool = AtomicBool::new(false);

/// For how long a call polls its requests.
#[derive(Clone, Copy, PartialEq)]
pub enum Polling {
    Once,
    /// Until one of its requests has ended.
    Any,
    All,
}

pub fn grequest_start_polled(
    query: Callback,
    free: Callback,
    cancel: Callback,
    poll: Callback,
    wait: Callback,
    state: *mut c_void,
    new: Out<Handle<Request>>,
) -> Result<()> {
    grequest_start(query, free, cancel, state, new)?;
    // SAFETY: the program gives functions of these types, or null pointers.
    let (poll, wait) = unsafe { (transmute::<Callback, Poll>(poll), transmute::<Callback, Wait>(wait)) };
    let state = state as usize;
    ARE_IN_USE.store(true, Relaxed);
    // SAFETY: as above.
    let advance = move |may_wait| unsafe {
        match (poll, wait) {
            (Some(poll), _) => returned(poll(state, &mut c::Status::default())),
            (_, Some(wait)) if may_wait => returned(wait(1, &mut { state }, 0.0, &mut c::Status::default())),
            _ => Ok(()),
        }
    };
    set_poller(new.get(), Arc::new(advance));
    Ok(())
}

/// The five functions of each class.
fn classes() -> MutexGuard<'static, Vec<[usize; 5]>> {
    static CLASSES: Mutex<Vec<[usize; 5]>> = Mutex::new(Vec::new());
    CLASSES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn grequest_class_create(
    query: Callback,
    free: Callback,
    cancel: Callback,
    poll: Callback,
    wait: Callback,
    class: Out<c_int>,
) -> Result<()> {
    let mut classes = classes();
    classes.push([query, free, cancel, poll, wait].map(|function| function as usize));
    // Programs take 0 for a class that they have yet to make.
    class.set_size(classes.len())
}

pub fn grequest_class_allocate(class: usize, state: *mut c_void, new: Out<Handle<Request>>) -> Result<()> {
    let found = classes().get(class.wrapping_sub(1)).copied();
    let found = found.ok_or_else(|| Error::new(Class::Arg, format!("{class} is not a class of requests")))?;
    let [query, free, cancel, poll, wait] = found.map(|function| function as Callback);
    grequest_start_polled(query, free, cancel, poll, wait, state, new)
}

/// Runs before a call that completes requests. That call reports what is wrong with its arguments.
///
/// # Safety
/// `first` is null, or the start of `count` handles.
#[inline(always)]
pub unsafe fn poll_requests(first: *const Handle<Request>, count: c_int, polling: Polling) -> Result<()> {
    if !ARE_IN_USE.load(Relaxed) || first.is_null() || count < 0 {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    poll(unsafe { slice::from_raw_parts(first, count as usize) }, polling)
}

#[cold]
fn poll(handles: &[Handle<Request>], polling: Polling) -> Result<()> {
    let has_ended = |handle: &Handle<Request>| {
        !handle.is_null() && handle.hold().ok().is_none_or(|it| it.is_active() && it.peek().is_some())
    };
    loop {
        for advance in handles.iter().filter_map(|&handle| poller(handle)) {
            advance(polling != Polling::Once)?;
        }
        if polling == Polling::Once
            || handles.iter().all(|&handle| poller(handle).is_none())
            || (polling == Polling::Any && handles.iter().any(has_ended))
        {
            return Ok(());
        }
        thread::yield_now();
    }
}
