//! The table of open sessions, and the process sets that they offer. The world model is session 0.
//!
//! The daemon reads the number of open sessions from shared memory, to tell a process that has finished from
//! one that has died. The progress thread runs while any is open.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use crate::base::hints::{Builtin, RANGES, SCOPES, find_word};
use crate::base::object::SessionState;
use crate::base::process::Process;
use crate::base::threads::lock;
use crate::progress::{Engine, enter};
use crate::runtime::{Reason, progress_thread};
use crate::{Class, Error, Group, Info, Result, progress};

pub(super) const PROCESS_SETS: [&str; 3] = ["mpi://WORLD", "mpi://SELF", "outrigger://NODE"];

static OPEN: Mutex<BTreeMap<u32, Arc<SessionState>>> = Mutex::new(BTreeMap::new());

/// The session from which a group is derived.
pub(super) fn session_of(group: &Group) -> Result<Arc<SessionState>> {
    let state = lock(&OPEN).get(&group.session()).cloned();
    state.ok_or_else(|| Error::new(Class::Group, "the group's session has ended"))
}

/// The open session that was started first.
pub(super) fn oldest_session() -> Result<Arc<SessionState>> {
    let state = lock(&OPEN).values().next().cloned();
    state.ok_or_else(|| Error::new(Class::Other, "MPI is not initialized, or is finalized"))
}

impl SessionState {
    /// Joins the job if this is the first session. The error hints in `info` become the defaults of its
    /// objects.
    pub fn open(number: u32, info: &Info) -> Result<Arc<SessionState>> {
        let process = progress::start()?;
        let mut defaults = Info::new();
        for (hint, words) in [(Builtin::ERROR_RANGE, RANGES), (Builtin::ERROR_SCOPE, SCOPES)] {
            if let Some(word) = info.get(hint.key).and_then(|value| find_word(words, value)) {
                defaults.set(hint.key, word)?;
            }
        }
        let state = Arc::new(SessionState { process, number, defaults, send_buffer: Arc::default() });
        lock(&OPEN).insert(number, state.clone());
        process.block.open().fetch_add(1, SeqCst);
        progress_thread::session_opened::<Engine>(process);
        Ok(state)
    }

    /// Waits until all that was sent in this session has left the process, so that an exit would lose nothing.
    pub fn flush(&self) {
        enter().wait(
            || Reason::Sends("session_finalize"),
            |engine| {
                (engine.is_flushed() && !engine.is_sending_on(|object| object.session.number == self.number))
                    .then_some(())
            },
        );
    }

    pub fn is_open(&self) -> bool {
        lock(&OPEN).contains_key(&self.number)
    }

    /// Takes it off the table. A process that exits with no session open has finished, not died.
    pub fn close(&self) {
        let was_open = lock(&OPEN).remove(&self.number).is_some();
        if was_open {
            if lock(&OPEN).is_empty() {
                progress::close_device();
            }
            self.process.block.open().fetch_sub(1, SeqCst);
            // A neighbour may be waiting for room to send to this process, and can now stop.
            self.process.wake_neighbours();
            progress_thread::session_closed(self.process);
        }
    }
}

/// The group of one of [`PROCESS_SETS`], named in any letter case.
pub(crate) fn process_set_group(process: &Process, name: &str) -> Result<Group> {
    let node = match process.restart {
        None => Group::range(process.neighbours.originals.clone()),
        Some(_) => Group::from_procs(process.world.procs().filter(|&proc| process.neighbours.contains(proc))),
    };
    let sets = [process.world.clone(), Group::from_procs([process.proc]), node];
    let mut named = PROCESS_SETS.iter().zip(sets);
    let found = named.find(|(other, _)| other.eq_ignore_ascii_case(name.trim()));
    found
        .map(|(_, group)| group)
        .ok_or_else(|| Error::new(Class::Arg, format!("there is no process set {name:?}")))
}
