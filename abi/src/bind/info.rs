//! Info objects.

use std::borrow::Cow;
use std::ffi::{c_char, c_int};

use outrigger::{Class, Error, Result, ensure, environment};

use crate::arg::{New, Out, Text, unescaped, write_text};
use crate::c::MPI_MAX_INFO_KEY;
use crate::object::Info;

/// Some of the runtime's hints are too long for Open MPI's keys. Its programs don't see those.
fn fits(key: &str) -> bool {
    !cfg!(openmpi) || unescaped(key).len() < MPI_MAX_INFO_KEY as usize
}

pub fn info_create(new: New<Info>) -> Result<()> {
    new.put(outrigger::Info::new())
}

/// The process's own arguments are known without the ones given.
pub fn info_create_env(_argc: c_int, _argv: *mut *mut c_char, new: New<Info>) -> Result<()> {
    new.put(environment::info())
}

pub fn info_dup(info: &Info, new: New<Info>) -> Result<()> {
    let copy = info.lock().clone();
    new.put(copy)
}

pub fn info_free(info: New<Info>) -> Result<()> {
    info.take().map(drop)
}

pub fn info_set(info: &Info, key: Cow<str>, value: Cow<str>) -> Result<()> {
    ensure!(fits(&key), InfoKey, "a key has at most {} bytes, not {}", MPI_MAX_INFO_KEY - 1, key.len());
    info.lock().set(&key, &value)
}

pub fn info_delete(info: &Info, key: Cow<str>) -> Result<()> {
    info.lock().delete(&key)
}

/// Sets the flag, and shows `found` the value if there is one.
fn look_up(info: &Info, key: &str, flag: Out<c_int>, found: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    outrigger::Info::check_key(key)?;
    let info = info.lock();
    flag.set(info.get(key).is_some())?;
    info.get(key).map_or(Ok(()), found)
}

pub fn info_get_string(
    info: &Info,
    key: Cow<str>,
    size: Out<c_int>,
    room: *mut c_char,
    flag: Out<c_int>,
) -> Result<()> {
    ensure!(size.get() >= 0, Arg, "buflen cannot be {}", size.get());
    look_up(info, &key, flag, |value| {
        // SAFETY: the program gives the size of its room.
        unsafe { write_text(room, size.get() as usize, value) }?;
        size.set_size(unescaped(value).len() + 1)
    })
}

pub fn info_get(
    info: &Info,
    key: Cow<str>,
    length: usize,
    room: *mut c_char,
    flag: Out<c_int>,
) -> Result<()> {
    // SAFETY: the program gives the size of its room, less the terminator.
    look_up(info, &key, flag, |value| unsafe { write_text(room, length + 1, value) }.map(drop))
}

pub fn info_get_valuelen(info: &Info, key: Cow<str>, length: Out<c_int>, flag: Out<c_int>) -> Result<()> {
    look_up(info, &key, flag, |value| length.set_size(unescaped(value).len()))
}

pub fn info_get_nkeys(info: &Info, keys: Out<c_int>) -> Result<()> {
    keys.set_size(info.lock().iter().filter(|(key, _)| fits(key)).count())
}

pub fn info_get_nthkey(info: &Info, index: usize, key: Text<MPI_MAX_INFO_KEY>) -> Result<()> {
    let info = info.lock();
    let fitting = || info.iter().map(|(key, _)| key).filter(|key| fits(key)).nth(index);
    let found = if cfg!(openmpi) {
        fitting().ok_or_else(|| Error::new(Class::Arg, "there are fewer keys"))
    } else {
        info.nth(index)
    };
    key.set(found?).map(drop)
}
