//! Making, querying and freeing windows.

use std::borrow::Cow;
use std::ffi::{c_int, c_void};

use outrigger::errhandler::Errhandler;
use outrigger::request::Started;
use outrigger::window::{Part, Window};
use outrigger::{Comm, Group, Info, Peer, Result};

use crate::arg::{Form, New, Out, OutNumber, Text};
use crate::c::MPI_MAX_OBJECT_NAME;
use crate::handle::Handle;
use crate::object;

type Base = Out<*mut c_void>;

#[inline(always)]
fn made(started: Result<Started<Window>>, base: Option<Base>, new: New<Window>, form: Form) -> Result<()> {
    form.construct_with(new, started, move |window| {
        window.owner().set_errhandler(Errhandler::Fatal);
        base.map_or(Ok(()), |base| base.set(window.local().base.cast())).map(|()| Some(window))
    })
}

pub fn win_create(
    base: *mut c_void,
    bytes: usize,
    unit: usize,
    hints: Info,
    comm: &Comm,
    new: New<Window>,
    form: Form,
) -> Result<()> {
    // SAFETY: the program lends the memory until it has freed the window.
    made(
        unsafe { Window::icreate(form.chosen(), comm, Part { base: base.cast(), bytes, unit }, &hints) },
        None,
        new,
        form,
    )
}

pub fn win_allocate(
    bytes: usize,
    unit: usize,
    hints: Info,
    comm: &Comm,
    base: Base,
    new: New<Window>,
    form: Form,
) -> Result<()> {
    made(Window::iallocate(form.chosen(), comm, bytes, unit, &hints), Some(base), new, form)
}

pub fn win_allocate_shared(
    bytes: usize,
    unit: usize,
    hints: Info,
    comm: &Comm,
    base: Base,
    new: New<Window>,
    form: Form,
) -> Result<()> {
    made(Window::iallocate_shared(form.chosen(), comm, bytes, unit, &hints), Some(base), new, form)
}

pub fn win_create_dynamic(hints: Info, comm: &Comm, new: New<Window>, form: Form) -> Result<()> {
    made(Window::icreate_dynamic(form.chosen(), comm, &hints), None, new, form)
}

pub fn win_free(window: New<Window>, form: Form) -> Result<()> {
    window.get().get()?.prepare_to_free()?;
    form.finish(window.take()?.ifree(form.chosen()))
}

pub fn win_attach(window: &Window, base: *mut c_void, bytes: usize) -> Result<()> {
    // SAFETY: the program lends the memory until it has detached it.
    unsafe { window.attach(base.cast(), bytes) }
}

pub fn win_detach(window: &Window, base: *const c_void) -> Result<()> {
    window.detach(base.cast())
}

pub fn win_shared_query(
    window: &Window,
    rank: Peer,
    bytes: OutNumber,
    unit: OutNumber,
    base: Base,
) -> Result<()> {
    let part = window.shared_part(rank)?;
    bytes.set_size(part.bytes)?;
    unit.set_size(part.unit)?;
    base.set(part.base.cast())
}

pub fn win_get_group(window: &Window, group: Out<Handle<Group>>) -> Result<()> {
    group.put_group(window.group().clone())
}

pub fn win_set_name(window: &Window, name: Cow<str>) -> Result<()> {
    window.set_name(name.trim_end_matches(' '));
    Ok(())
}

pub fn win_get_name(
    window: Handle<Window>,
    name: Text<MPI_MAX_OBJECT_NAME>,
    length: Out<c_int>,
) -> Result<()> {
    name.set_with_length(&window.name_by(|window| window.name())?, length)
}

pub fn win_set_info(window: &Window, hints: Info, form: Form) -> Result<()> {
    form.finish(window.iset_info(form.chosen(), &hints))
}

pub fn win_get_info(window: &Window, info: Out<Handle<object::Info>>) -> Result<()> {
    info.put(window.info())
}

pub fn win_get_info_requested(window: &Window, info: Out<Handle<object::Info>>) -> Result<()> {
    info.put(window.info_requested())
}
