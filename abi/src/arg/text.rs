//! Strings. Bytes that are not UTF-8 are replaced on the way in, except in paths.

use std::borrow::Cow;
use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

use outrigger::Result;

use super::{FromC, Out, convert, present};

/// Room for a string of up to `CAPACITY` bytes, with its terminator.
pub struct Text<const CAPACITY: c_int>(NonNull<c_char>);

/// An array of strings that ends in a null pointer, or is one.
#[derive(Default)]
pub struct Words(pub Vec<OsString>);

convert! {
    (words: *mut *mut c_char, _) -> Words {
        let words = (0..).map_while(|place| NonNull::new(*NonNull::new(words)?.add(place).as_ptr()));
        Ok(Words(words.map(|word| OsStr::from_bytes(CStr::from_ptr(word.as_ptr()).to_bytes()).into()).collect()))
    }
    (path: *mut c_char, name) -> &Path { FromC::from_c(path.cast_const(), name) }
    (text: *const c_char, name) -> Cow<'_, str> {
        Ok(CStr::from_ptr(present(text.cast_mut(), name)?.as_ptr()).to_string_lossy())
    }
    (path: *const c_char, name) -> &Path {
        Ok(OsStr::from_bytes(CStr::from_ptr(present(path.cast_mut(), name)?.as_ptr()).to_bytes()).as_ref())
    }
    [const CAPACITY: c_int] (room: *mut c_char, name) -> Text<CAPACITY> { present(room, name).map(Text) }
}

impl<const CAPACITY: c_int> Text<CAPACITY> {
    /// Stores what fits, and returns its length.
    pub fn set(&self, text: &str) -> Result<usize> {
        // SAFETY: the conversion's promise.
        unsafe { write_text(self.0.as_ptr(), CAPACITY as usize, text) }
    }

    pub fn set_with_length(&self, text: &str, length: Out<c_int>) -> Result<()> {
        length.set_size(self.set(text)?)
    }
}

/// Stores as much of `text` as fits with a terminator, and returns how much that was.
///
/// # Safety
/// `room` is null, or has `capacity` writable bytes.
pub unsafe fn write_text(room: *mut c_char, capacity: usize, text: &str) -> Result<usize> {
    let Some(most) = capacity.checked_sub(1) else { return Ok(0) };
    let (room, length) = (present(room, "the room for the string")?.as_ptr(), text.floor_char_boundary(most));
    // SAFETY: the caller's promise, as `length` is less than `capacity`.
    unsafe {
        room.copy_from_nonoverlapping(text.as_ptr().cast(), length);
        room.add(length).write(0);
    }
    Ok(length)
}
