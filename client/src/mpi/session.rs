//! Sessions. Each is only a name for the objects derived from it, and their default hints; all share
//! the process's one engine. The world model is session 0.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::open_sessions::{PROCESS_SETS, process_set_group};
use crate::base::errhandler::{Errhandler, Owner};
use crate::base::hints::Builtin;
use crate::base::object::SessionState;
use crate::base::process::is_forked;
use crate::base::send_buffer::SendBuffer;
use crate::{Group, Info, Result, progress};

/// An MPI session. Any number may be open, beside the world model or without it.
///
/// Dropping one ends it without waiting for buffered or abandoned sends; [`Session::finalize`] waits.
/// If the process then exits with an error, it has died, so that no other rank waits for it.
pub struct Session {
    state: Arc<SessionState>,
    owner: Owner,
}

impl Session {
    /// The process sets: the job, this process, and the job's processes on this node.
    pub const PROCESS_SETS: [&str; 3] = PROCESS_SETS;

    pub fn new(info: &Info) -> Result<Session> {
        static SESSIONS: AtomicU32 = AtomicU32::new(1);

        Ok(Session {
            state: SessionState::open(SESSIONS.fetch_add(1, Relaxed), info)?,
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
        let value = |hint: &Builtin| (hint.key, self.state.defaults.get(hint.key).unwrap_or(hint.default));
        Info::of(hints.iter().map(value))
    }

    /// `MPI_Group_from_session_pset`. The name may be in any letter case.
    pub fn group(&self, process_set: &str) -> Result<Group> {
        Ok(process_set_group(self.state.process, process_set)?.in_session(self.state.number))
    }

    /// `MPI_Session_get_pset_info`
    pub fn process_set_info(&self, process_set: &str) -> Result<Info> {
        Ok(Info::of([("mpi_size", self.group(process_set)?.size().to_string().as_str())]))
    }

    /// For the buffered sends of its communicators that have no buffer of their own.
    pub fn send_buffer(&self) -> &Arc<SendBuffer> {
        &self.state.send_buffer
    }

    /// Revokes every communicator, window and file that this process has derived from the session,
    /// those still being built included, as one batch. The session itself stays usable.
    pub fn revoke_all(&self) {
        progress::change(|engine| engine.revoke_session(self.state.number));
    }

    /// Waits until this process's writes to the session's files are on the device, closed or not. It fails
    /// if one has failed and no call has reported that, which in [`Session::finalize`] ends the job.
    pub fn flush_files(&self) -> Result<()> {
        if is_forked() { Ok(()) } else { crate::mpi::file::flush_session(self.state.number) }
    }

    /// Waits until all that this process has sent in the session has left it. It is not collective.
    pub fn finalize(self) {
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
