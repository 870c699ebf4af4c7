//! Performance variables. A level is continuous and read-only. A counter counts while its handle is
//! started, and each handle can be set apart from the others.

use std::borrow::Cow;
use std::ffi::{c_char, c_int, c_void};

use outrigger::tools::{GAUGES, Gauge};
use outrigger::{Datatype, Result};

use super::{Opaque, State, error, found, given, nth, offer, offer_text, refuse, state, store};
use crate::arg::Out;
use crate::c::*;
use crate::handle::Handle;

/// What a handle names.
pub(super) struct Meter {
    gauge: &'static Gauge,
    /// Its value when it was last stopped or set.
    kept: usize,
    /// If it is running, the gauge's value from which it counts on.
    since: Option<usize>,
}

impl Meter {
    fn value(&self) -> usize {
        self.since.map_or(self.kept, |since| self.kept.wrapping_add(self.gauge.read().saturating_sub(since)))
    }

    /// Returns the value that it had.
    fn replace(&mut self, value: Option<usize>, is_running: bool) -> usize {
        let now = self.gauge.read();
        let old = self.kept.wrapping_add(self.since.map_or(0, |since| now.saturating_sub(since)));
        (self.kept, self.since) = (value.unwrap_or(old), is_running.then_some(now));
        old
    }

    fn set(&mut self, value: usize) -> usize {
        self.replace(Some(value), self.since.is_some())
    }
}

impl State {
    fn session(&self, session: Opaque) -> Result<usize> {
        self.sessions.get(&session.addr()).copied().ok_or_else(|| error(MPI_T_ERR_INVALID_SESSION))
    }

    fn meter(&mut self, session: Opaque, handle: Opaque) -> Result<&mut Meter> {
        let key = (self.session(session)?, handle.addr());
        self.meters.get_mut(&key).ok_or_else(|| error(MPI_T_ERR_INVALID_HANDLE))
    }

    fn counter(&mut self, session: Opaque, handle: Opaque, refusal: c_int) -> Result<&mut Meter> {
        let meter = self.meter(session, handle)?;
        if meter.gauge.is_counter { Ok(meter) } else { refuse(refusal).map(|()| meter) }
    }
}

/// Changes one counter, or all those of a session.
fn each(session: Opaque, handle: Opaque, refusal: c_int, change: fn(&mut Meter) -> usize) -> Result<()> {
    let mut state = state();
    if handle.addr() != MPI_T_PVAR_ALL_HANDLES {
        return state.counter(session, handle, refusal).map(change).map(drop);
    }
    let session = state.session(session)?;
    let meters = state.meters.range_mut((session, 0)..(session + 1, 0)).map(|(_, meter)| meter);
    meters.filter(|meter| meter.gauge.is_counter).map(change).for_each(drop);
    Ok(())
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
    offer_text(name, name_length, gauge.name)?;
    offer_text(meaning, meaning_length, gauge.meaning)?;
    offer(verbosity, MPI_T_VERBOSITY_USER_BASIC)?;
    offer(class, class_of(gauge))?;
    offer(datatype, Handle::new(MPI_UNSIGNED_LONG))?;
    offer(enumeration, MPI_T_ENUM_NULL as Opaque)?;
    offer(binding, MPI_T_BIND_NO_OBJECT)?;
    offer(is_read_only, !gauge.is_counter)?;
    offer(is_continuous, !gauge.is_counter)?;
    offer(is_atomic, gauge.is_counter)
}

pub fn t_pvar_session_create(session: Out<Opaque>) -> Result<()> {
    let mut state = state();
    let number = state.issue(session)?;
    state.sessions.insert(number);
    Ok(())
}

pub fn t_pvar_session_free(session: Out<Opaque>) -> Result<()> {
    let mut state = state();
    let number = state.session(session.get())?;
    state.sessions.remove(&number);
    state.meters.retain(|&(owner, _), _| owner != number);
    session.set(MPI_T_PVAR_SESSION_NULL as Opaque)
}

pub fn t_pvar_handle_alloc(
    session: Opaque,
    index: c_int,
    _object: Opaque,
    handle: Out<Opaque>,
    count: Out<c_int>,
) -> Result<()> {
    let mut state = state();
    let (session, gauge) = (state.session(session)?, nth(GAUGES, index)?);
    let number = state.issue(handle)?;
    state.meters.insert((session, number), Meter { gauge, kept: 0, since: (!gauge.is_counter).then_some(0) });
    count.set(1)
}

pub fn t_pvar_handle_free(session: Opaque, handle: Out<Opaque>) -> Result<()> {
    let mut state = state();
    state.meter(session, handle.get())?;
    state.meters.remove(&(session.addr(), handle.get().addr()));
    handle.set(MPI_T_PVAR_HANDLE_NULL as Opaque)
}

pub fn t_pvar_start(session: Opaque, handle: Opaque) -> Result<()> {
    each(session, handle, MPI_T_ERR_PVAR_NO_STARTSTOP, |meter| meter.replace(None, true))
}

pub fn t_pvar_stop(session: Opaque, handle: Opaque) -> Result<()> {
    each(session, handle, MPI_T_ERR_PVAR_NO_STARTSTOP, |meter| meter.replace(None, false))
}

pub fn t_pvar_reset(session: Opaque, handle: Opaque) -> Result<()> {
    each(session, handle, MPI_T_ERR_PVAR_NO_WRITE, |meter| meter.set(0))
}

pub fn t_pvar_read(session: Opaque, handle: Opaque, room: *mut c_void) -> Result<()> {
    store(room, state().meter(session, handle)?.value())
}

pub fn t_pvar_readreset(session: Opaque, handle: Opaque, room: *mut c_void) -> Result<()> {
    let mut state = state();
    let meter = state.counter(session, handle, MPI_T_ERR_PVAR_NO_WRITE)?;
    // The count must not be lost to a null pointer.
    store(room, 0).and_then(|()| store(room, meter.set(0)))
}

pub fn t_pvar_write(session: Opaque, handle: Opaque, value: *const c_void) -> Result<()> {
    state().counter(session, handle, MPI_T_ERR_PVAR_NO_WRITE)?.set(given(value)?);
    Ok(())
}
