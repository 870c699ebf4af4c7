//! Error codes, classes and strings.

use std::borrow::Cow;
use std::ffi::c_int;

use outrigger::Result;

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
    class.set(codes::add(None)?)
}

pub fn add_error_code(class: c_int, code: Out<c_int>) -> Result<()> {
    code.set(codes::add(Some(class))?)
}

pub fn add_error_string(code: c_int, text: Cow<str>) -> Result<()> {
    codes::set_text(code, &text)
}

pub fn remove_error_class(class: c_int) -> Result<()> {
    codes::remove(class, true)
}

pub fn remove_error_code(code: c_int) -> Result<()> {
    codes::remove(code, false)
}

pub fn remove_error_string(code: c_int) -> Result<()> {
    codes::set_text(code, "")
}
