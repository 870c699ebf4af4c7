//! The tool information interface, over the client's `tools`: its start and end, and its categories.
//!
//! A setting is a control variable, and a gauge a performance variable. All are one `MPI_UNSIGNED_LONG`,
//! bound to no object. Any output of a `get_info` call may be a null pointer.

mod controls;
mod performance;

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_void};

use outrigger::tools::{self, GAUGES, SETTINGS, ToolError, Topic};
use outrigger::{Class, Error, Result};

pub use self::controls::*;
pub use self::performance::*;
use super::world::thread_level;
use crate::arg::{Out, Outs, write_text};
use crate::c::*;
use crate::raise::{self, NoHandler};

/// A handle or a session.
type Opaque = *mut c_void;

/// The client's numbers start at 1. In C they follow the constants, of which this is the highest.
fn to_opaque(number: usize) -> Opaque {
    (number + MPI_T_PVAR_ALL_HANDLES) as Opaque
}

fn from_opaque(handle: Opaque) -> usize {
    handle.addr().wrapping_sub(MPI_T_PVAR_ALL_HANDLES)
}

/// Gives the client's error its code.
fn coded<T>(result: Result<T, ToolError>) -> Result<T> {
    result.map_err(|refusal| {
        error(match refusal {
            ToolError::NotInitialized => MPI_T_ERR_NOT_INITIALIZED,
            ToolError::InvalidSession => MPI_T_ERR_INVALID_SESSION,
            ToolError::InvalidHandle => MPI_T_ERR_INVALID_HANDLE,
            ToolError::Continuous => MPI_T_ERR_PVAR_NO_STARTSTOP,
            ToolError::ReadOnly => MPI_T_ERR_PVAR_NO_WRITE,
        })
    })
}

fn error(code: c_int) -> Error {
    Class::User(code).into()
}

pub fn refuse(code: c_int) -> Result<()> {
    Err(error(code))
}

/// Runs a call. It uses no error handler, and returns only the interface's own codes.
pub fn enter(call: &'static CStr, initializes: bool, work: impl FnOnce() -> Result<()>) -> c_int {
    if !initializes && !tools::is_initialized() {
        return MPI_T_ERR_NOT_INITIALIZED;
    }
    let code = raise::enter(call, NoHandler, work);
    if code == MPI_SUCCESS || TOOL_ERRORS.iter().any(|row| row.0 == code) { code } else { MPI_T_ERR_INVALID }
}

fn nth<T>(list: &[T], index: c_int) -> Result<&T> {
    list.get(index as usize).ok_or_else(|| error(MPI_T_ERR_INVALID_INDEX))
}

fn found(position: Option<usize>, index: Out<c_int>) -> Result<()> {
    index.set_size(position.ok_or_else(|| error(MPI_T_ERR_INVALID_NAME))?)
}

fn set_optional<T: Copy>(out: Option<Out<T>>, value: impl Into<T>) -> Result<()> {
    out.map_or(Ok(()), |out| out.set(value))
}

/// `length` holds the size of the room, and gets the string's with its terminator. With no room it is
/// that of the whole string.
fn set_optional_text(room: *mut c_char, length: Option<Out<c_int>>, text: &str) -> Result<()> {
    let Some(length) = length else { return Ok(()) };
    if room.is_null() || length.get() <= 0 {
        return length.set_size(text.len() + 1);
    }
    // SAFETY: the program gives the size of its room.
    let written = unsafe { write_text(room, length.get() as usize, text) }?;
    length.set_size(written + 1)
}

pub fn t_init_thread(level: c_int, provided: Out<c_int>) -> Result<()> {
    thread_level(level)?;
    tools::init();
    provided.set(level)
}

pub fn t_finalize() -> Result<()> {
    coded(tools::finalize())
}

/// The count of events, or of their sources.
pub fn none(count: Out<c_int>) -> Result<()> {
    count.set(0)
}

pub fn t_event_get_index(_name: Cow<str>, index: Out<c_int>) -> Result<()> {
    found(None, index)
}

/// The indices of those of `topics` that are in a category.
fn members(category: c_int, topics: impl IntoIterator<Item = Topic>) -> Result<impl Iterator<Item = c_int>> {
    let wanted = nth(&Topic::ALL, category)?.0;
    Ok((0..).zip(topics).filter(move |&(_, topic)| topic == wanted).map(|(index, _)| index))
}

fn controls_in(category: c_int) -> Result<impl Iterator<Item = c_int>> {
    members(category, SETTINGS.map(|setting| setting.topic))
}

fn gauges_in(category: c_int) -> Result<impl Iterator<Item = c_int>> {
    members(category, GAUGES.iter().map(|gauge| gauge.topic))
}

pub fn t_category_get_num(count: Out<c_int>) -> Result<()> {
    count.set_size(Topic::ALL.len())
}

pub fn t_category_get_index(name: Cow<str>, index: Out<c_int>) -> Result<()> {
    found(Topic::ALL.iter().position(|topic| topic.1 == name), index)
}

pub fn t_category_get_info(
    index: c_int,
    name: *mut c_char,
    name_length: Option<Out<c_int>>,
    meaning: *mut c_char,
    meaning_length: Option<Out<c_int>>,
    controls: Option<Out<c_int>>,
    gauges: Option<Out<c_int>>,
    categories: Option<Out<c_int>>,
) -> Result<()> {
    let topic = nth(&Topic::ALL, index)?;
    set_optional_text(name, name_length, topic.1)?;
    set_optional_text(meaning, meaning_length, topic.2)?;
    set_optional(controls, controls_in(index)?.count() as c_int)?;
    set_optional(gauges, gauges_in(index)?.count() as c_int)?;
    set_optional(categories, 0)
}

pub fn t_category_get_cvars(category: c_int, indices: Outs<c_int>) -> Result<()> {
    controls_in(category).map(|members| indices.fill(members))
}

pub fn t_category_get_pvars(category: c_int, indices: Outs<c_int>) -> Result<()> {
    gauges_in(category).map(|members| indices.fill(members))
}

pub fn t_category_get_categories(category: c_int, _: Outs<c_int>) -> Result<()> {
    nth(&Topic::ALL, category).map(drop)
}

pub use self::t_category_get_categories as t_category_get_events;

pub fn t_category_get_num_events(category: c_int, count: Out<c_int>) -> Result<()> {
    nth(&Topic::ALL, category).and_then(|_| count.set(0))
}

pub fn t_category_changed(changes: Out<c_int>) -> Result<()> {
    changes.set(0)
}

/// Stores the value of a variable.
fn store(room: *mut c_void, value: usize) -> Result<()> {
    // SAFETY: the program gives room for one value.
    unsafe { &mut *crate::arg::bytes(room, size_of::<usize>(), "buf")? }
        .copy_from_slice(&value.to_ne_bytes());
    Ok(())
}

/// The value that the program gives a variable.
fn given(value: *const c_void) -> Result<usize> {
    // SAFETY: the program gives one value.
    Ok(unsafe { crate::arg::bytes(value, size_of::<usize>(), "buf")?.cast::<usize>().read_unaligned() })
}
