//! Sessions. A session holds little: a number that marks the objects derived from it, their default hints, and
//! a send buffer. All sessions share the process's one engine. The world model is session 0.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::open_sessions::{PROCESS_SETS, process_set_group};
use crate::base::errhandler::{Errhandler, Owner};
use crate::base::hints::Builtin;
use crate::base::object::SessionState;
use crate::base::process::is_forked;
use crate::base::profile;
use crate::base::send_buffer::SendBuffer;
use crate::{Group, Info, Result, progress};

/// An MPI session. Any number may be open, beside the world model or without it, so a library can use MPI
/// without the program's help.
///
/// Dropping one ends it without waiting for buffered or abandoned sends; [`Session::finalize`] waits. A process
/// that drops a session and then exits with an error counts as dead, so that no other rank waits for it.
///
/// ```no_run
/// use outrigger::{Comm, Info, Session};
///
/// let session = Session::new(&Info::new())?;
/// let group = session.group("mpi://WORLD")?;
/// let comm = Comm::from_group(&group, "org.example.solver", &Info::new())?.expect("the group has members");
/// println!("rank {} of {}", comm.rank(), comm.size());
/// comm.free()?;
/// session.finalize();
/// # Ok::<(), outrigger::Error>(())
/// ```
pub struct Session {
    state: Arc<SessionState>,
    owner: Owner,
}

impl Session {
    /// The process sets: the job, this process, and the job's processes on this node.
    pub const PROCESS_SETS: [&str; 3] = PROCESS_SETS;

    /// `MPI_Session_init`. The hints `mpi_error_range` and `mpi_error_scope` in `info` become the defaults of
    /// all objects derived from it. It fails if the process can't join its job.
    pub fn new(info: &Info) -> Result<Session> {
        static SESSIONS: AtomicU32 = AtomicU32::new(1);

        Ok(Session {
            state: SessionState::open(SESSIONS.fetch_add(1, Relaxed), info)?,
            owner: Owner::new(Errhandler::Return),
        })
    }

    /// [`World::take_repaired`](crate::World::take_repaired), for a program that has only sessions. The communicator is
    /// derived from this one.
    pub fn take_repaired(&self) -> Result<Option<crate::Comm>> {
        crate::Comm::join_repair(&self.state)
    }

    /// The holder of the error handler.
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    /// `MPI_Session_get_info`: the hints in effect.
    pub fn info(&self) -> Info {
        let hints = [
            Builtin::fixed("thread_level", "MPI_THREAD_MULTIPLE"),
            Builtin::MEMORY_KINDS,
            Builtin::ERROR_RANGE,
            Builtin::ERROR_SCOPE,
        ];
        let value = |hint: &Builtin| (hint.key, self.state.defaults.get(hint.key).unwrap_or(hint.default));
        Info::of(hints.iter().map(value))
    }

    /// `MPI_Group_from_session_pset`: the group of one of [`Session::PROCESS_SETS`], named in any letter case.
    /// Any other name gives [`Class::Arg`](crate::Class).
    pub fn group(&self, process_set: &str) -> Result<Group> {
        Ok(process_set_group(self.state.process, process_set)?.in_session(self.state.number))
    }

    /// `MPI_Session_get_pset_info`: its one key, `mpi_size`, is the number of processes in the set.
    pub fn process_set_info(&self, process_set: &str) -> Result<Info> {
        Ok(Info::of([("mpi_size", self.group(process_set)?.size().to_string().as_str())]))
    }

    /// The buffer for the buffered sends of its communicators that have none attached.
    pub fn send_buffer(&self) -> &Arc<SendBuffer> {
        &self.state.send_buffer
    }

    /// `MPIX_Session_revoke_all`: revokes every communicator, window and file that this process has derived
    /// from the session, those still being built included, as one batch. The session itself stays usable.
    pub fn revoke_all(&self) {
        progress::change(|engine| engine.revoke_session(self.state.number));
    }

    /// Waits until this process's writes to the session's files, closed or not, are on the device. It returns
    /// the error of any write that has failed without a call reporting it.
    pub fn flush_files(&self) -> Result<()> {
        if is_forked() { Ok(()) } else { crate::mpi::file::flush_session(self.state.number) }
    }

    /// `MPI_Session_finalize`: waits until all that this process has sent in the session has left it. It is not
    /// collective. It calls [`Session::flush_files`] first, and an error from that ends the job.
    #[track_caller]
    pub fn finalize(self) {
        let _call = profile::call("Session::finalize");
        if let Err(error) = self.flush_files() {
            crate::base::process::fail(format_args!("{error}"), 1)
        }
        if !is_forked() {
            self.state.flush();
            self.state.close();
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !is_forked() && self.state.is_open() {
            self.state.process.block.dropped().fetch_add(1, SeqCst);
            self.state.close();
        }
    }
}
