//! Strings. Except in paths, each byte that is not UTF-8 stands as a private character while it is inside.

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
        Ok(escaped(CStr::from_ptr(present(text.cast_mut(), name)?.as_ptr()).to_bytes()))
    }
    (path: *const c_char, name) -> &Path {
        Ok(OsStr::from_bytes(CStr::from_ptr(present(path.cast_mut(), name)?.as_ptr()).to_bytes()).as_ref())
    }
    [const CAPACITY: c_int] (room: *mut c_char, name) -> Text<CAPACITY> { present(room, name).map(Text) }
}

/// With a byte added, the character that stands for it.
const ESCAPE: u32 = 0x10_ff00;

fn escaped_byte(character: char) -> Option<u8> {
    u32::from(character).checked_sub(ESCAPE).map(|byte| byte as u8)
}

fn has_escapes(text: &str) -> bool {
    text.chars().any(|character| escaped_byte(character).is_some())
}

fn escaped(bytes: &[u8]) -> Cow<'_, str> {
    let escape = |&byte: &u8| {
        if byte.is_ascii() { Some(byte.into()) } else { char::from_u32(ESCAPE + u32::from(byte)) }
    };
    match str::from_utf8(bytes) {
        Ok(text) if !has_escapes(text) => text.into(),
        _ => bytes.iter().filter_map(escape).collect(),
    }
}

/// The bytes that the program gave.
pub fn unescaped(text: &str) -> Cow<'_, [u8]> {
    if !has_escapes(text) {
        return text.as_bytes().into();
    }
    let mut bytes = Vec::new();
    for character in text.chars() {
        match escaped_byte(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes.into()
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
    let (room, bytes) = (present(room, "the room for the string")?.as_ptr(), unescaped(text));
    let length = if has_escapes(text) { bytes.len().min(most) } else { text.floor_char_boundary(most) };
    // SAFETY: the caller's promise, as `length` is less than `capacity`.
    unsafe {
        room.copy_from_nonoverlapping(bytes.as_ptr().cast(), length);
        room.add(length).write(0);
    }
    Ok(length)
}
