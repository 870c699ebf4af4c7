//! Sessions. Each is only a name for the objects derived from it, and their default hints; all share
//! the process's one engine. The world model is session 0.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};

use crate::base::errhandler::{Errhandler, Owner};
use crate::base::hints::{Builtin, RANGES, SCOPES, find_word};
use crate::base::process::{Process, is_forked};
use crate::base::threads::lock;
use crate::mpi::comm::SendBuffer;
use crate::progress::{self, Reason, enter};
use crate::{Class, Error, Group, Info, Result};

/// What an object knows of its session.
pub(crate) struct Home {
    pub process: &'static Process,
    pub number: u32,
    /// Hints that every object starts with.
    pub defaults: Info,
    pub send_buffer: Arc<SendBuffer>,
}

static OPEN: Mutex<BTreeMap<u32, Arc<Home>>> = Mutex::new(BTreeMap::new());

impl Home {
    pub fn open(number: u32, info: &Info) -> Result<Arc<Home>> {
        let process = Process::start()?;
        let mut defaults = Info::new();
        for (hint, words) in [(Builtin::ERROR_RANGE, RANGES), (Builtin::ERROR_SCOPE, SCOPES)] {
            if let Some(word) = info.get(hint.key).and_then(|value| find_word(words, value)) {
                defaults.set(hint.key, word)?;
            }
        }
        let home = Arc::new(Home { process, number, defaults, send_buffer: Arc::default() });
        lock(&OPEN).insert(number, home.clone());
        process.block.open().fetch_add(1, SeqCst);
        progress::session_opened(process);
        Ok(home)
    }

    pub fn of(group: &Group) -> Result<Arc<Home>> {
        let home = lock(&OPEN).get(&group.session()).cloned();
        home.ok_or_else(|| Error::new(Class::Group, "the group's session has ended"))
    }

    /// Waits until the process could exit without taking anything of this session's with it.
    pub fn flush(&self) {
        enter().wait(
            || Reason::Sends("session_finalize"),
            |cx| {
                let engine = cx.engine();
                (engine.is_flushed() && !engine.is_sending_on(|object| object.home.number == self.number))
                    .then_some(())
            },
        );
    }

    /// A process that exits with no session open has finished, not died.
    pub fn close(&self) {
        if lock(&OPEN).remove(&self.number).is_some() {
            self.process.block.open().fetch_sub(1, SeqCst);
            // One may be waiting to hand this process an answer.
            self.process.wake_neighbours();
            progress::session_closed(self.process);
        }
    }
}

/// An MPI session. Any number may be open, beside the world model or without it.
///
/// Dropping one ends it without waiting for buffered or abandoned sends; [`Session::finalize`] waits.
/// If the process then exits with an error, it has died, so that no other rank waits for it.
pub struct Session {
    home: Arc<Home>,
    owner: Owner,
}

impl Session {
    /// The process sets: the job, this process, and the job's processes on this node.
    pub const PROCESS_SETS: [&str; 3] = ["mpi://WORLD", "mpi://SELF", "outrigger://NODE"];

    pub fn new(info: &Info) -> Result<Session> {
        static SESSIONS: AtomicU32 = AtomicU32::new(1);

        Ok(Session {
            home: Home::open(SESSIONS.fetch_add(1, Relaxed), info)?,
            owner: Owner::new(Errhandler::Return),
        })
    }

    /// The holder of the error handler.
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    /// The hints in effect.
    pub fn info(&self) -> Info {
        let hints = [
            Builtin::fixed("thread_level", "MPI_THREAD_MULTIPLE"),
            Builtin::MEMORY_KINDS,
            Builtin::ERROR_RANGE,
            Builtin::ERROR_SCOPE,
        ];
        let value = |hint: &Builtin| (hint.key, self.home.defaults.get(hint.key).unwrap_or(hint.default));
        Info::of(hints.iter().map(value))
    }

    /// `MPI_Group_from_session_pset`. The name may be in any letter case.
    pub fn group(&self, process_set: &str) -> Result<Group> {
        Ok(process_set_group(self.home.process, process_set)?.in_session(self.home.number))
    }

    /// `MPI_Session_get_pset_info`
    pub fn process_set_info(&self, process_set: &str) -> Result<Info> {
        Ok(Info::of([("mpi_size", self.group(process_set)?.size().to_string().as_str())]))
    }

    /// For the buffered sends of its communicators that have no buffer of their own.
    pub fn send_buffer(&self) -> &Arc<SendBuffer> {
        &self.home.send_buffer
    }

    /// Revokes every communicator, window and file that this process has derived from the session,
    /// those still being built included, as one batch. The session itself stays usable.
    pub fn revoke_all(&self) {
        progress::change(|engine| engine.revoke_session(self.home.number));
    }

    /// Waits until this process's writes to the session's files are on the device, closed or not. It fails
    /// if one has failed and no call has reported that, which in [`Session::finalize`] ends the job.
    pub fn flush_files(&self) -> Result<()> {
        if is_forked() { Ok(()) } else { crate::mpi::file::flush_session(self.home.number) }
    }

    /// Waits until all that this process has sent in the session has left it. It is not collective.
    pub fn finalize(self) {
        if let Err(error) = self.flush_files() {
            crate::base::process::fail(format_args!("{error}"), 1)
        }
        if !is_forked() {
            self.home.flush();
            self.home.close();
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !is_forked() && lock(&OPEN).contains_key(&self.home.number) {
            self.home.process.block.dropped().fetch_add(1, SeqCst);
            self.home.close();
        }
    }
}

pub(crate) fn process_set_group(process: &Process, name: &str) -> Result<Group> {
    let sets =
        [process.world.clone(), Group::from_procs([process.proc]), Group::range(process.neighbours.clone())];
    let mut named = Session::PROCESS_SETS.iter().zip(sets);
    let found = named.find(|(other, _)| other.eq_ignore_ascii_case(name.trim()));
    found
        .map(|(_, group)| group)
        .ok_or_else(|| Error::new(Class::Arg, format!("there is no process set {name:?}")))
}
