//! Sessions and their process sets.

use std::borrow::Cow;
use std::ffi::{c_char, c_int};

use outrigger::errhandler::Errhandler;
use outrigger::{Group, Info, Result, Session, ensure};

use super::handlers::fitting;
use crate::arg::{Out, write_text};
use crate::handle::Handle;
use crate::object;

pub fn session_init(hints: Info, handler: Errhandler, new: Out<Handle<Session>>) -> Result<()> {
    let (handler, session) = (fitting::<Session>(handler)?, Session::new(&hints)?);
    session.owner().set_errhandler(handler);
    new.put(session)
}

pub fn session_finalize(session: Out<Handle<Session>>) -> Result<()> {
    let session = session.take()?;
    let flushed = session.flush_files().map_err(|mut error| {
        error.set_owner(session.owner().clone());
        error
    });
    session.finalize();
    flushed
}

pub fn session_get_info(session: &Session, info: Out<Handle<object::Info>>) -> Result<()> {
    info.put(session.info())
}

pub fn session_get_num_psets(_: &Session, _: Info, count: Out<c_int>) -> Result<()> {
    count.set_size(Session::PROCESS_SETS.len())
}

pub fn session_get_nth_pset(
    _: &Session,
    _: Info,
    n: usize,
    size: Out<c_int>,
    room: *mut c_char,
) -> Result<()> {
    let sets = Session::PROCESS_SETS;
    ensure!(n < sets.len(), Arg, "there is no process set number {n} among {}", sets.len());
    ensure!(size.get() >= 0, Arg, "pset_len cannot be {}", size.get());
    // SAFETY: the program gives the size of its room.
    unsafe { write_text(room, size.get() as usize, sets[n]) }?;
    size.set_size(sets[n].len() + 1)
}

pub fn session_get_pset_info(
    session: &Session,
    set: Cow<str>,
    info: Out<Handle<object::Info>>,
) -> Result<()> {
    info.put(session.process_set_info(&set)?)
}

pub fn group_from_session_pset(session: &Session, set: Cow<str>, new: Out<Handle<Group>>) -> Result<()> {
    new.put_group(session.group(&set)?)
}
