//! C's strings, and its arrays of variables.

use core::ffi::CStr;

/// An array of strings that ends in a null. It may itself be null.
pub type Array = *const *const u8;

/// # Safety
/// The string must end in a zero, and stay as it is for `'a`.
pub unsafe fn string<'a>(start: *const u8) -> Option<&'a [u8]> {
    // SAFETY: the caller's.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start.cast()) }.to_bytes())
}

/// The variables of a process, each as `NAME=VALUE`.
#[derive(Clone, Copy)]
pub struct Environment<'a>(&'a [*const u8]);

impl<'a> Environment<'a> {
    /// # Safety
    /// The array and its strings must stay as they are for `'a`.
    pub unsafe fn new(array: Array) -> Environment<'a> {
        if array.is_null() {
            return Environment(&[]);
        }
        // SAFETY: all entries up to the null can be read.
        unsafe {
            let length = (0..).take_while(|&index| !array.add(index).read().is_null()).count();
            Environment(core::slice::from_raw_parts(array, length))
        }
    }

    /// Each with its final zero.
    pub fn entries(self) -> impl Iterator<Item = &'a [u8]> {
        // SAFETY: that of `new`.
        self.0.iter().map(|entry| unsafe { CStr::from_ptr(entry.cast()) }.to_bytes_with_nul())
    }

    /// Where the value of a variable starts.
    pub fn place(self, name: impl AsRef<[u8]>) -> Option<*const u8> {
        let name = name.as_ref();
        // SAFETY: the comparison stops at the entry's zero, if not before.
        let at = |entry: *const u8, index| unsafe { *entry.add(index) };
        let is_named = |entry: &&*const u8| {
            (0..).zip(name.iter().chain(b"=")).all(|(index, byte)| at(**entry, index) == *byte)
        };
        self.0.iter().find(is_named).map(|entry| entry.wrapping_add(name.len() + 1))
    }

    pub fn get(self, name: impl AsRef<[u8]>) -> Option<&'a [u8]> {
        // SAFETY: that of `new`.
        unsafe { string(self.place(name)?) }
    }
}

/// Whether an entry sets this variable.
pub fn sets(entry: &[u8], name: &str) -> bool {
    entry.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"="))
}

/// An entry, with its final zero.
pub fn assignment(name: &str, value: &[u8]) -> alloc::vec::Vec<u8> {
    [name.as_bytes(), b"=", value, b"\0"].concat()
}
