//! Error codes: the ABI's number for each class. The client keeps those that a program adds.
//!
//! The library's own codes are the classes themselves, so a program that compares a code with a
//! class is right. The particulars of each thread's last error are kept for `MPI_Error_string`.

use std::cell::RefCell;
use std::ffi::{CStr, c_int};

use outrigger::{Class, Error, Result, codes as added};

use crate::c::*;

/// MPICH keeps a code's class in these bits, and takes any number for a code.
const MPICH_CLASS: c_int = 0x7f;

thread_local! {
    static LATEST: RefCell<Option<(&'static CStr, Error)>> = const { RefCell::new(None) };
}

pub fn code(class: Class) -> c_int {
    match class {
        Class::User(code) => code,
        // Open MPI lacks this class.
        Class::Errhandler if cfg!(openmpi) => MPI_ERR_ARG,
        _ => CLASSES.iter().find(|row| row.0 == class).map_or(MPI_ERR_UNKNOWN, |row| row.1),
    }
}

/// What a callback's return code means.
pub fn returned(code: c_int) -> Result<()> {
    if code == MPI_SUCCESS { Ok(()) } else { Err(Class::User(code).into()) }
}

/// Remembers the error that a call is about to report, if it has particulars.
pub fn note(call: &'static CStr, error: &Error) {
    // A call from a destructor may come after the thread's variables are gone.
    let _ =
        LATEST.try_with(|latest| latest.replace((!error.detail().is_empty()).then(|| (call, error.clone()))));
}

/// The name and the meaning of one of the ABI's codes.
fn standard(code: c_int) -> Option<(&'static str, &'static str)> {
    match code {
        MPI_SUCCESS => Some(("MPI_SUCCESS", "no error")),
        MPI_ERR_LASTCODE => Some(("MPI_ERR_LASTCODE", "the last standard code")),
        _ => {
            let class = CLASSES.iter().find(|row| row.1 == code).map(|row| (row.2, row.0.text()));
            let tool = || TOOL_ERRORS.iter().find(|row| row.0 == code);
            class.or_else(|| tool().map(|row| (row.1, "error of the tool interface")))
        }
    }
}

/// `MPI_Error_class`
pub fn class(code: c_int) -> Result<c_int> {
    let class = standard(code).map_or_else(|| added::class_of(code), |_| Ok(code));
    if cfg!(mpich) { class.or(Ok(code & MPICH_CLASS)) } else { class }
}

/// What a code means, whichever call gave it.
pub fn meaning(code: c_int) -> Result<String> {
    let text = standard(code).map_or_else(|| added::text(code), |(name, text)| Ok(format!("{name}: {text}")));
    if cfg!(mpich) { text.or_else(|_| Ok(format!("unknown error code {code}"))) } else { text }
}

/// What a code means, with the particulars if this thread's last error had that code.
pub fn text(wanted: c_int) -> Result<String> {
    let particulars = LATEST.try_with(|latest| match &*latest.borrow() {
        Some((call, error)) if code(error.class()) == wanted => {
            format!(" (last in {}: {})", call.to_string_lossy(), error.detail())
        }
        _ => String::new(),
    });
    Ok(meaning(wanted)? + &particulars.unwrap_or_default())
}

/// Has the client number the program's classes and codes after this ABI's. It comes before they are added or counted.
pub fn reserve_predefined() {
    added::set_last_predefined(MPI_ERR_LASTCODE);
}
