//! Error handlers, for any kind of object that has one.

use std::any::Any;
use std::ffi::{c_char, c_int};
use std::mem::transmute;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use outrigger::errhandler::{Errhandler, Handler, Incident, Owner};
use outrigger::{Class, Error, Result, ensure};

use crate::arg::{Out, null};
use crate::c::{Callback, MPI_COMM_SELF, MPI_ERRORS_ABORT, MPI_ERRORS_ARE_FATAL, MPI_ERRORS_RETURN};
use crate::codes;
use crate::handle::{Handle, Handled, Pending, Shared};
use crate::raise::{SELF_HAS_HANDLER, exit_status};

type Function = unsafe extern "C-unwind" fn(*mut usize, *mut c_int, ...);

/// A handler that a C program wrote.
struct Foreign {
    report: Box<dyn Fn(&Incident<'_>) + Send + Sync>,
    /// The number of the kind of object that it is for.
    kind: u32,
    word: AtomicUsize,
}

impl Handler for Foreign {
    fn handle(&self, incident: &Incident<'_>) {
        (self.report)(incident);
    }
}

/// `report` is given the object's handle and the error's code.
pub fn new_handler<K: Handled>(
    report: impl Fn(Handle<K>, c_int, &Incident<'_>) + Send + Sync + 'static,
) -> Result<Handle<Errhandler>> {
    let report = Box::new(move |incident: &Incident<'_>| {
        report(Handle::of(incident.owner), codes::code(incident.error.class()), incident);
    });
    Errhandler::User(Arc::new(Foreign { report, kind: K::NUMBER, word: 0.into() })).hold()
}

fn foreign(handler: &Errhandler) -> Option<&Foreign> {
    let Errhandler::User(handler) = handler else { return None };
    (&**handler as &dyn Any).downcast_ref()
}

impl Handled for Errhandler {
    fn predefined(handle: usize) -> Option<Errhandler> {
        [Errhandler::Return, Errhandler::Fatal, Errhandler::Abort]
            .into_iter()
            .find(|it| it.constant() == Some(handle))
    }
}

impl Shared for Errhandler {
    fn word(&self) -> &AtomicUsize {
        &foreign(self).expect("a C program's handlers are its own").word
    }

    fn constant(&self) -> Option<usize> {
        match self {
            Errhandler::Return => Some(MPI_ERRORS_RETURN),
            Errhandler::Fatal => Some(MPI_ERRORS_ARE_FATAL),
            Errhandler::Abort => Some(MPI_ERRORS_ABORT),
            Errhandler::User(_) => None,
        }
    }
}

/// Refuses a handler that was made for another kind of object.
pub fn fitting<K: Handled>(handler: Errhandler) -> Result<Errhandler> {
    ensure!(
        foreign(&handler).is_none_or(|it| it.kind == K::NUMBER),
        Errhandler,
        "it is for another kind of object"
    );
    Ok(handler)
}

fn holder<'a, K: Handled>(object: Handle<K>) -> Result<&'a Owner> {
    let holder = if object.is_null() { K::null_holder() } else { object.get()?.holder() };
    holder.ok_or_else(|| object.invalid())
}

pub fn create_errhandler<K: Handled>(function: Callback, new: Out<Handle<Errhandler>>) -> Result<()> {
    // SAFETY: the program gives a function of this type, or a null pointer.
    let function =
        unsafe { transmute::<Callback, Option<Function>>(function) }.ok_or_else(|| null("the function"))?;
    new.set(new_handler::<K>(move |object, mut code, incident| {
        let call: *const c_char = incident.call.as_ptr();
        // SAFETY: as above.
        unsafe {
            function(&mut object.value(), &mut code, call, incident.index.map_or(-1, |index| index as c_int))
        }
    })?)
}

pub fn set_errhandler<K: Handled>(object: Handle<K>, handler: Errhandler) -> Result<()> {
    let handler = fitting::<K>(handler)?;
    if K::CLASS == Class::Comm && object.value() == MPI_COMM_SELF && object.get().is_ok() {
        SELF_HAS_HANDLER.store(true, Relaxed);
    }
    match holder(object) {
        Err(_) if Pending::set_errhandler(object, &handler) => Ok(()),
        holder => holder.map(|holder| holder.set_errhandler(handler)),
    }
}

pub fn get_errhandler<K: Handled>(object: Handle<K>, handler: Out<Handle<Errhandler>>) -> Result<()> {
    handler.set(holder(object)?.errhandler().hold()?)
}

pub fn call_errhandler<K: Handled>(object: Handle<K>, code: c_int) -> Result<()> {
    let call = match K::CLASS {
        Class::Win => c"MPI_Win_call_errhandler",
        Class::File => c"MPI_File_call_errhandler",
        Class::Session => c"MPI_Session_call_errhandler",
        _ => c"MPI_Comm_call_errhandler",
    };
    let error =
        Error::new(Class::User(code), codes::meaning(code).unwrap_or_else(|_| format!("code {code}")));
    holder(object).map(|holder| holder.raise(&error, call, None, exit_status(&error)))
}

/// The `get` calls return predefined handlers too, so programs free those.
pub fn errhandler_free(handler: Out<Handle<Errhandler>>) -> Result<()> {
    Errhandler::release(handler.get())?;
    handler.set(Handle::NULL)
}
