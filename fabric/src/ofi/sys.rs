//! libfabric, loaded on first use, and ownership of its objects.

use std::ffi::{CStr, c_char};
use std::io;
use std::ptr::{NonNull, null_mut};
use std::sync::LazyLock;

pub use self::generated::*;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/ofi.rs"));
    include!(concat!(env!("OUT_DIR"), "/ofi_library.rs"));
}

static LIBRARY: LazyLock<Result<Library, String>> = LazyLock::new(|| {
    // We cache registrations ourselves, and libfabric's own cache would patch the C library's code.
    let no_cache = ("FI_MR_CACHE_MONITOR", "disabled".to_owned());
    // This is the default on cards. On sockets it is 4096, which takes 100 MiB for each endpoint.
    let receives = ("FI_OFI_RXM_MSG_RX_SIZE", "128".to_owned());
    for (name, value) in crate::hardware::provider_settings().into_iter().chain([no_cache, receives]) {
        if std::env::var_os(name).is_none() {
            // SAFETY: Rust's own readers take a lock, and `FabricKind::open` rules out others.
            unsafe { std::env::set_var(name, value) };
        }
    }
    // SAFETY: this is the library that the headers describe, and nothing has been registered yet.
    unsafe {
        let file = libloading::Library::new("libfabric.so.1").map_err(|error| error.to_string())?;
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

/// # Safety
/// `text` is null or a C string.
pub unsafe fn text(text: *const c_char) -> String {
    if text.is_null() {
        String::new()
    } else {
        // SAFETY: the caller's.
        unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
    }
}

/// Codes below 256 are those of `errno`.
pub fn error(code: i32) -> io::Error {
    match code {
        ..256 => io::Error::from_raw_os_error(code),
        // SAFETY: it returns a static text for any code.
        _ => io::Error::other(unsafe { text(library().fi_strerror(code)) }),
    }
}

/// For the calls that return a negative code when they fail.
pub fn check(code: i32) -> io::Result<()> {
    if code < 0 { Err(error(-code)) } else { Ok(()) }
}

/// An object of the library. Whoever holds several must drop them before those that they are bound to.
pub struct OwnedFid<T>(NonNull<T>);

impl<T> OwnedFid<T> {
    /// # Safety
    /// `open` stores a new object that starts with a `fid`, or fails.
    pub unsafe fn open(open: impl FnOnce(*mut *mut T) -> i32) -> io::Result<OwnedFid<T>> {
        let mut object = null_mut();
        check(open(&mut object))?;
        Ok(OwnedFid(NonNull::new(object).expect("the call succeeded")))
    }

    pub fn get(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub fn fid(&self) -> *mut fid {
        self.get().cast()
    }
}

impl<T> Drop for OwnedFid<T> {
    fn drop(&mut self) {
        // SAFETY: the object is ours.
        unsafe { fi_close(self.fid()) };
    }
}
