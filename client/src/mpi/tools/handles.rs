//! The state of `MPI_T`: how often it has been initialized, and its sessions and handles.
//!
//! A session or handle is a number from 1 on that is never used again, so one that has been freed is recognised.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use super::Gauge;
use crate::base::settings::Setting;
use crate::base::threads::lock;

/// Why a call on a session or handle has failed. `MPI_T` has codes of its own, and no error handlers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ToolError {
    /// `MPI_T_ERR_NOT_INITIALIZED`
    #[error("the tool interface is not initialized")]
    NotInitialized,
    /// `MPI_T_ERR_INVALID_SESSION`
    #[error("the session has been freed, or never was one")]
    InvalidSession,
    /// `MPI_T_ERR_INVALID_HANDLE`
    #[error("the handle has been freed, is another session's, or never was one")]
    InvalidHandle,
    /// `MPI_T_ERR_PVAR_NO_STARTSTOP`
    #[error("a level can't be started or stopped")]
    Continuous,
    /// `MPI_T_ERR_PVAR_NO_WRITE`
    #[error("a level can't be written or reset")]
    ReadOnly,
}

struct ToolState {
    /// Calls of [`init`] that no [`finalize`] has matched.
    users: usize,
    last_number: usize,
    settings: BTreeMap<usize, &'static Setting>,
    /// The meters of each session, by their handles.
    sessions: BTreeMap<usize, BTreeMap<usize, Meter>>,
}

static STATE: Mutex<ToolState> =
    Mutex::new(ToolState { users: 0, last_number: 0, settings: BTreeMap::new(), sessions: BTreeMap::new() });

fn state() -> Result<MutexGuard<'static, ToolState>, ToolError> {
    Some(lock(&STATE)).filter(|state| state.users > 0).ok_or(ToolError::NotInitialized)
}

impl ToolState {
    fn next_number(&mut self) -> usize {
        self.last_number += 1;
        self.last_number
    }

    fn meters(&mut self, session: GaugeSession) -> Result<&mut BTreeMap<usize, Meter>, ToolError> {
        self.sessions.get_mut(&session.0).ok_or(ToolError::InvalidSession)
    }

    fn meter(&mut self, session: GaugeSession, handle: GaugeHandle) -> Result<&mut Meter, ToolError> {
        self.meters(session)?.get_mut(&handle.0).ok_or(ToolError::InvalidHandle)
    }

    /// The meter of a counter. That of a level gives the `refusal`.
    fn counter(
        &mut self,
        session: GaugeSession,
        handle: GaugeHandle,
        refusal: ToolError,
    ) -> Result<&mut Meter, ToolError> {
        Some(self.meter(session, handle)?).filter(|meter| meter.gauge.is_counter).ok_or(refusal)
    }
}

/// `MPI_T_init_thread`. Calls nest, and are independent of MPI's sessions and world model.
pub fn init() {
    // A bad value is for the first session to report.
    let _ = crate::base::settings::read_environment();
    lock(&STATE).users += 1;
}

/// `MPI_T_finalize`. The call that matches the first [`init`] frees all sessions and handles.
pub fn finalize() -> Result<(), ToolError> {
    let mut state = state()?;
    state.users -= 1;
    if state.users == 0 {
        state.settings.clear();
        state.sessions.clear();
    }
    Ok(())
}

/// Whether [`init`] has been called more often than [`finalize`].
pub fn is_initialized() -> bool {
    state().is_ok()
}

/// `MPI_T_cvar_handle`: a number that stands for a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SettingHandle(pub usize);

impl SettingHandle {
    /// `MPI_T_cvar_handle_alloc`
    pub fn new(setting: &'static Setting) -> Result<SettingHandle, ToolError> {
        let mut state = state()?;
        let number = state.next_number();
        state.settings.insert(number, setting);
        Ok(SettingHandle(number))
    }

    /// What `MPI_T_cvar_read` and `MPI_T_cvar_write` act on.
    pub fn setting(self) -> Result<&'static Setting, ToolError> {
        state()?.settings.get(&self.0).copied().ok_or(ToolError::InvalidHandle)
    }

    /// `MPI_T_cvar_handle_free`. The setting keeps its value.
    pub fn free(self) -> Result<(), ToolError> {
        state()?.settings.remove(&self.0).map(drop).ok_or(ToolError::InvalidHandle)
    }
}

/// One handle's view of a gauge.
struct Meter {
    gauge: &'static Gauge,
    /// Its value when it was last started, stopped or set.
    kept: usize,
    /// While it runs, the gauge's value at that time.
    since: Option<usize>,
}

impl Meter {
    fn value_at(&self, now: usize) -> usize {
        self.kept.wrapping_add(self.since.map_or(0, |since| now.saturating_sub(since)))
    }

    /// Returns the value that it had.
    fn change(&mut self, value: Option<usize>, is_running: bool) -> usize {
        let now = self.gauge.read();
        let old = self.value_at(now);
        (self.kept, self.since) = (value.unwrap_or(old), is_running.then_some(now));
        old
    }

    fn replace(&mut self, value: usize) -> usize {
        self.change(Some(value), self.since.is_some())
    }
}

/// `MPI_T_pvar_session`: a number that stands for one tool's handles of gauges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GaugeSession(pub usize);

/// `MPI_T_pvar_handle`: a number that stands for a gauge in one session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GaugeHandle(pub usize);

impl GaugeSession {
    /// `MPI_T_pvar_session_create`
    pub fn new() -> Result<GaugeSession, ToolError> {
        let mut state = state()?;
        let number = state.next_number();
        state.sessions.insert(number, BTreeMap::new());
        Ok(GaugeSession(number))
    }

    /// `MPI_T_pvar_session_free`, which frees its handles too.
    pub fn free(self) -> Result<(), ToolError> {
        state()?.sessions.remove(&self.0).map(drop).ok_or(ToolError::InvalidSession)
    }

    /// Fails unless the session exists.
    pub fn check(self) -> Result<(), ToolError> {
        state()?.meters(self).map(drop)
    }

    /// `MPI_T_pvar_handle_alloc`. The handle of a counter is stopped, at 0. That of a level always follows it.
    pub fn insert(self, gauge: &'static Gauge) -> Result<GaugeHandle, ToolError> {
        let mut state = state()?;
        let number = state.next_number();
        state.meters(self)?.insert(number, Meter { gauge, kept: 0, since: (!gauge.is_counter).then_some(0) });
        Ok(GaugeHandle(number))
    }

    /// `MPI_T_pvar_handle_free`
    pub fn remove(self, handle: GaugeHandle) -> Result<(), ToolError> {
        state()?.meters(self)?.remove(&handle.0).map(drop).ok_or(ToolError::InvalidHandle)
    }

    /// `MPI_T_pvar_start`: has a counter's handle count on. `None` stands for all of the session's counters.
    pub fn start(self, handle: Option<GaugeHandle>) -> Result<(), ToolError> {
        self.change(handle, ToolError::Continuous, |meter| meter.change(None, true))
    }

    /// `MPI_T_pvar_stop`: has a counter's handle keep its value. `None` stands for all of the session's counters.
    pub fn stop(self, handle: Option<GaugeHandle>) -> Result<(), ToolError> {
        self.change(handle, ToolError::Continuous, |meter| meter.change(None, false))
    }

    /// `MPI_T_pvar_reset`: sets a counter's handle to 0. `None` stands for all of the session's counters.
    pub fn reset(self, handle: Option<GaugeHandle>) -> Result<(), ToolError> {
        self.change(handle, ToolError::ReadOnly, |meter| meter.replace(0))
    }

    /// `MPI_T_pvar_read`: the level, or what the counter's handle has counted.
    pub fn read(self, handle: GaugeHandle) -> Result<usize, ToolError> {
        state()?.meter(self, handle).map(|meter| meter.value_at(meter.gauge.read()))
    }

    /// `MPI_T_pvar_write`, and with 0 `MPI_T_pvar_readreset`: sets a counter's handle, and returns its former value.
    pub fn replace(self, handle: GaugeHandle, value: usize) -> Result<usize, ToolError> {
        Ok(state()?.counter(self, handle, ToolError::ReadOnly)?.replace(value))
    }

    /// Fails if [`GaugeSession::replace`] would.
    pub fn check_writable(self, handle: GaugeHandle) -> Result<(), ToolError> {
        state()?.counter(self, handle, ToolError::ReadOnly).map(drop)
    }

    fn change(
        self,
        handle: Option<GaugeHandle>,
        refusal: ToolError,
        change: fn(&mut Meter) -> usize,
    ) -> Result<(), ToolError> {
        let mut state = state()?;
        if let Some(handle) = handle {
            return state.counter(self, handle, refusal).map(change).map(drop);
        }
        state.meters(self)?.values_mut().filter(|meter| meter.gauge.is_counter).map(change).for_each(drop);
        Ok(())
    }
}
