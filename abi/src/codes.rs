//! Error codes: the ABI's number for each class, and the numbers that a program adds.
//!
//! The library's own codes are the classes themselves, so a program that compares a code with a
//! class is right. The particulars of each thread's last error are kept for `MPI_Error_string`.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use outrigger::{Class, Error, Result, ensure};

use crate::c::*;

struct Added {
    class: c_int,
    text: String,
}

struct Registry {
    codes: BTreeMap<c_int, Added>,
    /// The class and the number of each code. A class is a code of its own.
    by_class: BTreeSet<(c_int, c_int)>,
}

static ADDED: Mutex<Registry> = Mutex::new(Registry { codes: BTreeMap::new(), by_class: BTreeSet::new() });

/// MPICH keeps a code's class in these bits, and takes any number for a code.
const MPICH_CLASS: c_int = 0x7f;

/// The highest class, which is the attribute `MPI_LASTUSEDCODE`.
pub static LAST_USED: AtomicI32 = AtomicI32::new(MPI_ERR_LASTCODE);

thread_local! {
    static LATEST: RefCell<Option<(&'static CStr, Error)>> = const { RefCell::new(None) };
}

pub fn code(class: Class) -> c_int {
    match class {
        Class::User(code) => code,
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

fn added() -> MutexGuard<'static, Registry> {
    ADDED.lock().unwrap_or_else(PoisonError::into_inner)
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

fn not_added(code: c_int) -> Error {
    Error::new(Class::Arg, format!("{code} is not an error code that the program has added"))
}

pub fn class(code: c_int) -> Result<c_int> {
    let class = standard(code).map(|_| code).or_else(|| added().codes.get(&code).map(|added| added.class));
    class.or(cfg!(mpich).then_some(code & MPICH_CLASS)).ok_or_else(|| not_added(code))
}

/// What a code means, whichever call gave it.
pub fn meaning(code: c_int) -> Result<String> {
    standard(code)
        .map(|(name, text)| format!("{name}: {text}"))
        .or_else(|| added().codes.get(&code).map(|added| added.text.clone()))
        .or_else(|| cfg!(mpich).then(|| format!("unknown error code {code}")))
        .ok_or_else(|| not_added(code))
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

/// Adds a code of a class, or else a class.
pub fn add(of: Option<c_int>) -> Result<c_int> {
    if let Some(of) = of {
        ensure!(class(of)? == of, Arg, "{of} is not an error class");
    }
    let mut added = added();
    let code = added.codes.last_key_value().map_or(MPI_ERR_LASTCODE, |(&last, _)| last).checked_add(1);
    let code = code.ok_or_else(|| Error::new(Class::Other, "there are no error codes left"))?;
    added.by_class.insert((of.unwrap_or(code), code));
    added.codes.insert(code, Added { class: of.unwrap_or(code), text: String::new() });
    if of.is_none() {
        LAST_USED.store(code, Relaxed);
    }
    Ok(code)
}

pub fn remove(code: c_int, is_class: bool) -> Result<()> {
    let mut added = added();
    let entry = added.codes.get(&code).ok_or_else(|| not_added(code))?;
    ensure!(
        (entry.class == code) == is_class,
        Arg,
        "{code} is {}a class",
        if is_class { "not " } else { "" }
    );
    ensure!(entry.text.is_empty(), Arg, "{code} still has a string");
    let class = entry.class;
    ensure!(
        added.by_class.range((code, code)..=(code, c_int::MAX)).nth(1).is_none(),
        Arg,
        "{code} still has codes"
    );
    added.codes.remove(&code);
    added.by_class.remove(&(class, code));
    LAST_USED.store(added.by_class.last().map_or(0, |last| last.0).max(MPI_ERR_LASTCODE), Relaxed);
    Ok(())
}

pub fn set_text(code: c_int, text: &str) -> Result<()> {
    let most = MPI_MAX_ERROR_STRING as usize - 1;
    ensure!(
        cfg!(mpich) || text.len() <= most,
        Arg,
        "an error string has at most {most} bytes, not {}",
        text.len()
    );
    text.clone_into(&mut added().codes.get_mut(&code).ok_or_else(|| not_added(code))?.text);
    Ok(())
}
