//! Error codes, classes and strings.

use std::borrow::Cow;
use std::ffi::c_int;

use outrigger::{Result, codes as added, ensure};

use crate::arg::{Out, Text};
use crate::c::MPI_MAX_ERROR_STRING;
use crate::codes;

pub fn error_class(code: c_int, class: Out<c_int>) -> Result<()> {
    class.set(codes::class(code)?)
}

pub fn error_string(code: c_int, text: Text<MPI_MAX_ERROR_STRING>, length: Out<c_int>) -> Result<()> {
    text.set_with_length(&codes::text(code)?, length)
}

pub fn add_error_class(class: Out<c_int>) -> Result<()> {
    codes::reserve_predefined();
    class.set(added::add_class()?)
}

pub fn add_error_code(class: c_int, code: Out<c_int>) -> Result<()> {
    // Only the ABI knows which of its own numbers are classes.
    ensure!(codes::class(class)? == class, Arg, "{class} is not an error class");
    codes::reserve_predefined();
    code.set(added::add_code(class)?)
}

pub fn add_error_string(code: c_int, text: Cow<str>) -> Result<()> {
    let (most, bytes) = (MPI_MAX_ERROR_STRING as usize - 1, text.len());
    ensure!(cfg!(mpich) || bytes <= most, Arg, "an error string has at most {most} bytes, not {bytes}");
    added::set_text(code, &text)
}

pub fn remove_error_class(class: c_int) -> Result<()> {
    added::remove_class(class)
}

pub fn remove_error_code(code: c_int) -> Result<()> {
    added::remove_code(code)
}

pub fn remove_error_string(code: c_int) -> Result<()> {
    added::set_text(code, "")
}
