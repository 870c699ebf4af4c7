//! Error handlers, for any kind of object that has one.

use std::any::Any;
use std::ffi::{c_char, c_int, c_void};
use std::mem::transmute;
use std::sync::{Arc, OnceLock};

use outrigger::errhandler::{Errhandler, Handler, Incident, Owner};
use outrigger::{Class, Error, ForeignWord, Result, ensure, global};

use crate::arg::{Out, null};
use crate::c::{Callback, MPI_ERRORS_ABORT, MPI_ERRORS_ARE_FATAL, MPI_ERRORS_RETURN, MPI_SUCCESS};
use crate::codes;
use crate::handle::{Handle, Handled, Pending, Shared};
use crate::object::{Comm, File, Win};
use crate::raise::{AMENDED_CODE, exit_status};

type Function = unsafe extern "C-unwind" fn(*mut c_void, *mut c_int, ...);
/// Calls a handler of MPICH's C++ interface. It gets the kind of object first, and the function last.
pub type CxxProxy = unsafe extern "C-unwind" fn(c_int, *mut usize, *mut c_int, usize);
type Report = dyn Fn(&mut c_int, &Incident<'_>) + Send + Sync;

/// `MPI::ERRORS_THROW_EXCEPTIONS`. In MPICH's ABI it returns the code, and the C++ interface throws that.
#[cfg(any(mpich, openmpi))]
fn throwing() -> Errhandler {
    #[cfg(mpich)]
    return Errhandler::User(Arc::new(|_: &Incident<'_>| ()));
    #[cfg(openmpi)]
    Errhandler::User(Arc::new(super::stand_ins::throw_exception))
}

/// A handler that a C program wrote.
struct Foreign {
    report: Box<Report>,
    /// The class of the kind of object that it is for.
    kind: Class,
    function: usize,
    /// Takes the place of `report`.
    proxy: OnceLock<CxxProxy>,
    word: ForeignWord,
}

impl Handler for Foreign {
    fn handle(&self, incident: &Incident<'_>) {
        let given = codes::code(incident.error.class());
        let mut code = given;
        if let Some(proxy) = self.proxy.get() {
            let (kind, mut object) = match self.kind {
                Class::Comm => (0, Handle::<Comm>::of(incident.owner).value()),
                Class::File => (1, Handle::<File>::of(incident.owner).value()),
                _ => (2, Handle::<Win>::of(incident.owner).value()),
            };
            // SAFETY: the C++ library gave the proxy for this function.
            unsafe { proxy(kind, &mut object, &mut code, self.function) };
            // For any other code, the C++ interface would run the handler again.
            code = MPI_SUCCESS;
        } else {
            (self.report)(&mut code, incident);
        }
        AMENDED_CODE.set((code != given).then_some(code));
    }
}

/// `report` is given the object's handle and the error's code. `function` is for a proxy to call.
pub fn new_handler<K: Handled>(
    function: usize,
    report: impl Fn(Handle<K>, &mut c_int, &Incident<'_>) + Send + Sync + 'static,
) -> Result<Handle<Errhandler>> {
    let report: Box<Report> =
        Box::new(move |code, incident| report(Handle::of(incident.owner), code, incident));
    let (proxy, word) = Default::default();
    Errhandler::User(Arc::new(Foreign { report, kind: K::CLASS, function, proxy, word })).hold()
}

#[cfg(mpich)]
pub fn set_proxy(handler: &Errhandler, proxy: CxxProxy) -> Result<()> {
    let is_set = foreign(handler).is_some_and(|it| it.function != 0 && it.proxy.set(proxy).is_ok());
    ensure!(is_set, Errhandler, "only a new handler can be given a language");
    Ok(())
}

fn foreign(handler: &Errhandler) -> Option<&Foreign> {
    let Errhandler::User(handler) = handler else { return None };
    (&**handler as &dyn Any).downcast_ref()
}

impl Handled for Errhandler {
    fn predefined(handle: usize) -> Option<Errhandler> {
        match handle {
            MPI_ERRORS_RETURN => Some(Errhandler::Return),
            MPI_ERRORS_ARE_FATAL => Some(Errhandler::Fatal),
            MPI_ERRORS_ABORT => Some(Errhandler::Abort),
            #[cfg(any(mpich, openmpi))]
            crate::c::MPI_ERRORS_THROW_EXCEPTIONS => Some(throwing()),
            _ => None,
        }
    }
}

impl Shared for Errhandler {
    fn word(&self) -> &ForeignWord {
        &foreign(self).expect("a C program's handlers are its own").word
    }

    fn constant(&self) -> Option<usize> {
        match self {
            Errhandler::Return => Some(MPI_ERRORS_RETURN),
            Errhandler::Fatal => Some(MPI_ERRORS_ARE_FATAL),
            Errhandler::Abort => Some(MPI_ERRORS_ABORT),
            #[cfg(any(mpich, openmpi))]
            Errhandler::User(_) if foreign(self).is_none() => Some(crate::c::MPI_ERRORS_THROW_EXCEPTIONS),
            Errhandler::User(_) => None,
        }
    }
}

/// Refuses a handler that was made for another kind of object.
pub fn fitting<K: Handled>(handler: Errhandler) -> Result<Errhandler> {
    ensure!(
        foreign(&handler).is_none_or(|it| it.kind == K::CLASS),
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
    new.set(new_handler::<K>(function as usize, move |mut object, code, incident| {
        let call: *const c_char = incident.call.as_ptr();
        // SAFETY: as above.
        unsafe {
            function((&raw mut object).cast(), code, call, incident.index.map_or(-1, |index| index as c_int))
        }
    })?)
}

pub fn set_errhandler<K: Handled>(object: Handle<K>, handler: Errhandler) -> Result<()> {
    let handler = fitting::<K>(handler)?;
    match holder(object) {
        Err(_) if Pending::set_errhandler(object, &handler) => Ok(()),
        holder => holder.map(|holder| global::set_errhandler(holder, handler)),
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
