//! Performance variables. A level is continuous and read-only. A counter counts while its handle is
//! started, and each handle can be set apart from the others.

use std::borrow::Cow;
use std::ffi::{c_char, c_int, c_void};

use outrigger::tools::{GAUGES, Gauge, GaugeHandle, GaugeSession};
use outrigger::{Datatype, Result};

use super::{
    Opaque, coded, found, from_opaque, given, nth, set_optional, set_optional_text, store, to_opaque,
};
use crate::arg::Out;
use crate::c::*;
use crate::handle::Handle;

fn session_of(session: Opaque) -> GaugeSession {
    GaugeSession(from_opaque(session))
}

fn handle_of(handle: Opaque) -> GaugeHandle {
    GaugeHandle(from_opaque(handle))
}

/// `None` for `MPI_T_PVAR_ALL_HANDLES`.
fn one_or_all(handle: Opaque) -> Option<GaugeHandle> {
    (handle.addr() != MPI_T_PVAR_ALL_HANDLES).then(|| handle_of(handle))
}

fn class_of(gauge: &Gauge) -> c_int {
    if gauge.is_counter { MPI_T_PVAR_CLASS_COUNTER } else { MPI_T_PVAR_CLASS_LEVEL }
}

pub fn t_pvar_get_num(count: Out<c_int>) -> Result<()> {
    count.set_size(GAUGES.len())
}

pub fn t_pvar_get_index(name: Cow<str>, class: c_int, index: Out<c_int>) -> Result<()> {
    found(GAUGES.iter().position(|gauge| gauge.name == name && class_of(gauge) == class), index)
}

pub fn t_pvar_get_info(
    index: c_int,
    name: *mut c_char,
    name_length: Option<Out<c_int>>,
    verbosity: Option<Out<c_int>>,
    class: Option<Out<c_int>>,
    datatype: Option<Out<Handle<Datatype>>>,
    enumeration: Option<Out<Opaque>>,
    meaning: *mut c_char,
    meaning_length: Option<Out<c_int>>,
    binding: Option<Out<c_int>>,
    is_read_only: Option<Out<c_int>>,
    is_continuous: Option<Out<c_int>>,
    is_atomic: Option<Out<c_int>>,
) -> Result<()> {
    let gauge = nth(GAUGES, index)?;
    set_optional_text(name, name_length, gauge.name)?;
    set_optional_text(meaning, meaning_length, gauge.meaning)?;
    set_optional(verbosity, MPI_T_VERBOSITY_USER_BASIC)?;
    set_optional(class, class_of(gauge))?;
    set_optional(datatype, Handle::new(MPI_UNSIGNED_LONG))?;
    set_optional(enumeration, MPI_T_ENUM_NULL as Opaque)?;
    set_optional(binding, MPI_T_BIND_NO_OBJECT)?;
    set_optional(is_read_only, !gauge.is_counter)?;
    set_optional(is_continuous, !gauge.is_counter)?;
    set_optional(is_atomic, gauge.is_counter)
}

pub fn t_pvar_session_create(session: Out<Opaque>) -> Result<()> {
    session.set(to_opaque(coded(GaugeSession::new())?.0))
}

pub fn t_pvar_session_free(session: Out<Opaque>) -> Result<()> {
    coded(session_of(session.get()).free())?;
    session.set(MPI_T_PVAR_SESSION_NULL as Opaque)
}

pub fn t_pvar_handle_alloc(
    session: Opaque,
    index: c_int,
    _object: Opaque,
    handle: Out<Opaque>,
    count: Out<c_int>,
) -> Result<()> {
    let session = session_of(session);
    coded(session.check())?;
    handle.set(to_opaque(coded(session.insert(nth(GAUGES, index)?))?.0))?;
    count.set(1)
}

pub fn t_pvar_handle_free(session: Opaque, handle: Out<Opaque>) -> Result<()> {
    coded(session_of(session).remove(handle_of(handle.get())))?;
    handle.set(MPI_T_PVAR_HANDLE_NULL as Opaque)
}

pub fn t_pvar_start(session: Opaque, handle: Opaque) -> Result<()> {
    coded(session_of(session).start(one_or_all(handle)))
}

pub fn t_pvar_stop(session: Opaque, handle: Opaque) -> Result<()> {
    coded(session_of(session).stop(one_or_all(handle)))
}

pub fn t_pvar_reset(session: Opaque, handle: Opaque) -> Result<()> {
    coded(session_of(session).reset(one_or_all(handle)))
}

pub fn t_pvar_read(session: Opaque, handle: Opaque, room: *mut c_void) -> Result<()> {
    store(room, coded(session_of(session).read(handle_of(handle)))?)
}

pub fn t_pvar_readreset(session: Opaque, handle: Opaque, room: *mut c_void) -> Result<()> {
    let (session, handle) = (session_of(session), handle_of(handle));
    coded(session.check_writable(handle))?;
    // The count must not be lost to a null pointer.
    store(room, 0)?;
    store(room, coded(session.replace(handle, 0))?)
}

pub fn t_pvar_write(session: Opaque, handle: Opaque, value: *const c_void) -> Result<()> {
    let (session, handle) = (session_of(session), handle_of(handle));
    coded(session.check_writable(handle))?;
    coded(session.replace(handle, given(value)?)).map(drop)
}
