//! The error classes and codes that a program adds, and their strings.
//!
//! They belong to the process, and need no session. An error carries one as [`Class::User`].
//!
//! ```
//! use outrigger::codes;
//!
//! let solver = codes::add_class()?;
//! let diverged = codes::add_code(solver)?;
//! codes::set_text(diverged, "the iteration diverges")?;
//! assert_eq!(codes::class_of(diverged)?, solver);
//! # Ok::<_, outrigger::Error>(())
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use super::threads::lock;
use crate::{Class, Error, Result, ensure};

/// `MPI_ERR_LASTCODE` in the standard ABI.
const LAST_PREDEFINED: i32 = 16383;

struct AddedCode {
    /// A class is a code of its own class.
    class: i32,
    text: String,
}

struct AddedCodes {
    last_predefined: i32,
    codes: BTreeMap<i32, AddedCode>,
    /// The class and the number of each code.
    by_class: BTreeSet<(i32, i32)>,
}

static ADDED: Mutex<AddedCodes> = Mutex::new(AddedCodes {
    last_predefined: LAST_PREDEFINED,
    codes: BTreeMap::new(),
    by_class: BTreeSet::new(),
});

/// It changes only while [`ADDED`] is locked.
static LAST_CLASS: AtomicI32 = AtomicI32::new(LAST_PREDEFINED);

impl AddedCodes {
    fn get(&mut self, code: i32) -> Result<&mut AddedCode> {
        self.codes.get_mut(&code).ok_or_else(|| not_added(code))
    }

    /// Adds a code of a class, or else a class.
    fn add(&mut self, class: Option<i32>) -> Result<i32> {
        let last = self.codes.last_key_value().map_or(self.last_predefined, |(&last, _)| last);
        let code =
            last.checked_add(1).ok_or_else(|| Error::new(Class::Other, "there are no error codes left"))?;
        let class = class.unwrap_or(code);
        self.by_class.insert((class, code));
        self.codes.insert(code, AddedCode { class, text: String::new() });
        self.publish_last_class();
        Ok(code)
    }

    fn remove(&mut self, code: i32, is_class: bool) -> Result<()> {
        let AddedCode { class, ref text } = *self.get(code)?;
        ensure!((class == code) == is_class, Arg, "{code} is {}a class", if is_class { "not " } else { "" });
        ensure!(text.is_empty(), Arg, "{code} still has a string");
        let has_codes = self.by_class.range((code, code)..=(code, i32::MAX)).nth(1).is_some();
        ensure!(!has_codes, Arg, "{code} still has codes");
        self.codes.remove(&code);
        self.by_class.remove(&(class, code));
        self.publish_last_class();
        Ok(())
    }

    fn publish_last_class(&self) {
        LAST_CLASS.store(self.by_class.last().map_or(0, |last| last.0).max(self.last_predefined), Relaxed);
    }
}

fn not_added(code: i32) -> Error {
    Error::new(Class::Arg, format!("{code} is not an error code that the program has added"))
}

/// For a language binding whose `MPI_ERR_LASTCODE` is not the standard ABI's 16383: added numbers start after
/// `last`. It has no effect while there are any.
pub fn set_last_predefined(last: i32) {
    let mut added = lock(&ADDED);
    if added.codes.is_empty() {
        added.last_predefined = last;
        added.publish_last_class();
    }
}

/// `MPI_LASTUSEDCODE`: the highest class. C reads it through its address. Storing to it is a mistake.
pub fn last_class() -> &'static AtomicI32 {
    &LAST_CLASS
}

/// `MPI_Add_error_class`: a number above all that are in use.
pub fn add_class() -> Result<i32> {
    lock(&ADDED).add(None)
}

/// `MPI_Add_error_code`: a new code of an added class, or of one whose number an ABI predefines.
pub fn add_code(class: i32) -> Result<i32> {
    let mut added = lock(&ADDED);
    if !(0..=added.last_predefined).contains(&class) {
        ensure!(added.get(class)?.class == class, Arg, "{class} is not an error class");
    }
    added.add(Some(class))
}

/// `MPI_Remove_error_class`. Its codes and its string must have been removed.
pub fn remove_class(class: i32) -> Result<()> {
    lock(&ADDED).remove(class, true)
}

/// `MPI_Remove_error_code`. Its string must have been removed.
pub fn remove_code(code: i32) -> Result<()> {
    lock(&ADDED).remove(code, false)
}

/// `MPI_Add_error_string`, for an added class or code. With an empty `text` it is `MPI_Remove_error_string`.
pub fn set_text(code: i32, text: &str) -> Result<()> {
    text.clone_into(&mut lock(&ADDED).get(code)?.text);
    Ok(())
}

/// `MPI_Error_string` of an added class or code. It is empty until it is set.
pub fn text(code: i32) -> Result<String> {
    Ok(lock(&ADDED).get(code)?.text.clone())
}

/// `MPI_Error_class` of an added class or code.
pub fn class_of(code: i32) -> Result<i32> {
    Ok(lock(&ADDED).get(code)?.class)
}
