//! The local date and time, as text.

use std::ffi::CStr;

/// As in `Fri Jan  1 09:30:00 2027`.
pub fn date() -> String {
    let mut text = [0u8; 26];
    // SAFETY: `time` may be given no pointer, and `ctime_r` writes at most 26 bytes.
    unsafe { libc::ctime_r(&libc::time(std::ptr::null_mut()), text.as_mut_ptr().cast()) };
    CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().trim_end().into()
}
