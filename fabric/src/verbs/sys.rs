//! libibverbs, loaded on first use, and ownership of its objects.

use std::io;
use std::ptr::NonNull;
use std::sync::LazyLock;

pub use self::generated::*;
use crate::rdma::memlock;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/verbs.rs"));
}

static LIBRARY: LazyLock<Result<Library, String>> = LazyLock::new(|| {
    // SAFETY: this is the library that the headers describe, and nothing has been registered yet.
    unsafe {
        let file = libloading::Library::new("libibverbs.so.1").map_err(|error| error.to_string())?;
        crate::load::allow_forks(&file);
        Library::from_library(file).map_err(|error| error.to_string())
    }
});

pub fn load() -> io::Result<&'static Library> {
    LIBRARY.as_ref().map_err(|cause| io::Error::other(cause.clone()))
}

/// For callers that hold one of the library's objects, so that it has been loaded.
pub fn library() -> &'static Library {
    LIBRARY.as_ref().expect("it was loaded")
}

/// For the calls that return 0 or the value of `errno`.
pub fn check(code: i32) -> io::Result<()> {
    match code {
        0 => Ok(()),
        1.. => Err(io::Error::from_raw_os_error(code)),
        _ => Err(io::Error::last_os_error()),
    }
}

/// An object of the library. Whoever holds several must drop them before those that they were made from.
pub struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> i32,
}

impl<T> Owned<T> {
    /// Takes the result of a call that returns null and sets `errno` when it fails.
    ///
    /// # Safety
    /// `destroy` is the function that ends the object.
    pub unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> i32,
        doing: &str,
    ) -> io::Result<Self> {
        let object =
            NonNull::new(object).ok_or_else(|| memlock::explain(doing, io::Error::last_os_error()))?;
        Ok(Owned { object, destroy })
    }

    pub fn get(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is ours, and this is its destructor.
        unsafe { (self.destroy)(self.get()) };
    }
}
