//! Control variables.

use std::borrow::Cow;
use std::ffi::{c_char, c_int, c_void};

use outrigger::tools::{SETTINGS, Setting, SettingHandle};
use outrigger::{Datatype, Result};

use super::{
    Opaque, coded, found, from_opaque, given, nth, refuse, set_optional, set_optional_text, store, to_opaque,
};
use crate::arg::Out;
use crate::c::*;
use crate::handle::Handle;

fn setting(handle: Opaque) -> Result<&'static Setting> {
    coded(SettingHandle(from_opaque(handle)).setting())
}

pub fn t_cvar_get_num(count: Out<c_int>) -> Result<()> {
    count.set_size(SETTINGS.len())
}

pub fn t_cvar_get_index(name: Cow<str>, index: Out<c_int>) -> Result<()> {
    found(SETTINGS.iter().position(|setting| setting.name == name), index)
}

pub fn t_cvar_get_info(
    index: c_int,
    name: *mut c_char,
    name_length: Option<Out<c_int>>,
    verbosity: Option<Out<c_int>>,
    datatype: Option<Out<Handle<Datatype>>>,
    enumeration: Option<Out<Opaque>>,
    meaning: *mut c_char,
    meaning_length: Option<Out<c_int>>,
    binding: Option<Out<c_int>>,
    scope: Option<Out<c_int>>,
) -> Result<()> {
    let setting = nth(&SETTINGS, index)?;
    set_optional_text(name, name_length, setting.name)?;
    set_optional_text(meaning, meaning_length, setting.meaning)?;
    set_optional(verbosity, MPI_T_VERBOSITY_TUNER_BASIC)?;
    set_optional(datatype, Handle::new(MPI_UNSIGNED_LONG))?;
    set_optional(enumeration, MPI_T_ENUM_NULL as Opaque)?;
    set_optional(binding, MPI_T_BIND_NO_OBJECT)?;
    set_optional(scope, if setting.is_job_wide { MPI_T_SCOPE_ALL_EQ } else { MPI_T_SCOPE_LOCAL })
}

pub fn t_cvar_handle_alloc(
    index: c_int,
    _object: Opaque,
    handle: Out<Opaque>,
    count: Out<c_int>,
) -> Result<()> {
    handle.set(to_opaque(coded(SettingHandle::new(nth(&SETTINGS, index)?))?.0))?;
    count.set(1)
}

pub fn t_cvar_handle_free(handle: Out<Opaque>) -> Result<()> {
    coded(SettingHandle(from_opaque(handle.get())).free())?;
    handle.set(MPI_T_CVAR_HANDLE_NULL as Opaque)
}

pub fn t_cvar_read(handle: Opaque, room: *mut c_void) -> Result<()> {
    store(room, setting(handle)?.get())
}

pub fn t_cvar_write(handle: Opaque, value: *const c_void) -> Result<()> {
    let setting = setting(handle)?;
    if setting.is_fixed() { refuse(MPI_T_ERR_CVAR_SET_NEVER) } else { setting.set(given(value)?) }
}
