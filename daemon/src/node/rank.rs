//! The processes behind one rank, and when the rank has ended.
//!
//! Mostly there is one: our *child*, which attaches. Under a wrapper script another process attaches,
//! the *guest*. The guest's end is then the rank's end in MPI, and the child's exit status is the rank's.
//! A *task* of srun is a guest with no child, and tells its status itself.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use mio::{Interest, Registry};
use outrigger_proto::Proc;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open, pidfd_send_signal};

use super::attach::Caller;
use super::source::Source;
use crate::job::{End, Exit, Stage};
use crate::os::{self, children};

/// How long a wrapper gets to exit with the status of its guest, which has died.
const WRAPPER_GRACE: Duration = Duration::from_secs(1);

pub struct Rank {
    proc: Proc,
    /// Until it is reaped.
    child: Option<(Pid, OwnedFd)>,
    /// Until it ends.
    guest: Option<OwnedFd>,
    is_task: bool,
    /// Where a task that has attached tells its status, before it waits for the job's end.
    farewell: Option<OwnedFd>,
    /// There once the rank has attached.
    lifeline: Option<PipeWriter>,
    /// The process that has attached, or else the one that we started.
    pid: Option<Pid>,
    exit: Option<Exit>,
    /// Its rings are being read for the last time, or have been.
    is_leaving: bool,
    /// Known once the rank has left MPI.
    stage: Option<Stage>,
    deadline: Option<Instant>,
    reported: bool,
}

fn watch(pid: Pid, source: Source, registry: &Registry) -> io::Result<OwnedFd> {
    let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
    os::watch(registry, &pidfd, source.into(), Interest::READABLE)?;
    Ok(pidfd)
}

impl Rank {
    /// `child` is `None` for a rank that we did not start.
    pub fn new(proc: Proc, child: Option<Pid>, registry: &Registry) -> io::Result<Rank> {
        let child = child
            .map(|pid| watch(pid, Source::Child(proc), registry).map(|pidfd| (pid, pidfd)))
            .transpose()?;
        Ok(Rank {
            proc,
            pid: child.as_ref().map(|(pid, _)| *pid),
            child,
            is_leaving: false,
            guest: None,
            is_task: false,
            farewell: None,
            lifeline: None,
            exit: None,
            stage: None,
            deadline: None,
            reported: false,
        })
    }

    pub fn of_task(proc: Proc, pid: Pid, registry: &Registry) -> io::Result<Rank> {
        let guest = Some(watch(pid, Source::Guest(proc), registry)?);
        Ok(Rank { guest, pid: Some(pid), is_task: true, ..Rank::new(proc, None, registry)? })
    }

    pub fn child(&self) -> Option<Pid> {
        self.child.as_ref().map(|(pid, _)| *pid)
    }

    pub fn pid(&self) -> Option<u32> {
        self.pid.map(|pid| pid.as_raw_pid() as u32)
    }

    pub fn has_attached(&self) -> bool {
        self.lifeline.is_some()
    }

    /// Takes the caller as the rank's process in MPI, and returns its end of the lifeline.
    pub fn attach(&mut self, caller: &Caller, rank: u32, registry: &Registry) -> Result<PipeReader, String> {
        let pid = caller.pid;
        if self.lifeline.is_some() {
            return Err(format!("rank {rank} has attached before; a rank can run only one MPI program"));
        }
        if self.is_leaving {
            return Err(format!("rank {rank} has ended already"));
        }
        let failed = |error| format!("the daemon can't watch rank {rank}: {}", crate::explain(&error));
        let (theirs, ours) = io::pipe().map_err(failed)?;
        if self.is_task {
            let socket = self.farewell.insert(caller.socket.try_clone().map_err(failed)?);
            os::watch(registry, socket, Source::Guest(self.proc).into(), Interest::READABLE)
                .map_err(failed)?;
        } else if self.child() != Some(pid) {
            self.guest = Some(watch(pid, Source::Guest(self.proc), registry).map_err(failed)?);
        }
        (self.lifeline, self.pid) = (Some(ours), Some(pid));
        Ok(theirs)
    }

    /// Reaps the child. True if the rank has thereby left MPI.
    pub fn child_ended(&mut self) -> io::Result<bool> {
        let Some((pid, _)) = self.child.take() else { return Ok(false) };
        if *self.exit.get_or_insert(children::reap(pid)?) != Exit::Code(0) {
            self.kill();
        }
        Ok(self.guest.is_none() && !std::mem::replace(&mut self.is_leaving, true))
    }

    /// True if the rank has thereby left MPI.
    pub fn guest_ended(&mut self) -> bool {
        let mut status = [0];
        if self.farewell.take().is_some_and(|socket| rustix::io::read(socket, &mut status) == Ok(1)) {
            self.exit.get_or_insert(Exit::Code(status[0]));
        }
        self.guest.take().is_some() && !std::mem::replace(&mut self.is_leaving, true)
    }

    pub fn has_failed(&self) -> bool {
        self.exit.as_ref().is_some_and(|exit| *exit != Exit::Code(0))
    }

    /// Notes how far the rank had come. True if the other ranks must take it for dead.
    pub fn leave(&mut self, stage: Stage) -> bool {
        self.stage = Some(stage);
        if stage == Stage::Open && self.child.is_some() {
            self.deadline = Some(Instant::now() + WRAPPER_GRACE);
        }
        stage != Stage::Finalized || !matches!(self.exit, None | Some(Exit::Code(_)))
    }

    /// When [`Rank::take_end`] will stop waiting for a wrapper.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// How the rank has ended: once, as soon as that is known.
    pub fn take_end(&mut self) -> Option<End> {
        self.stage.filter(|_| !self.reported)?;
        if self.child.is_some() && self.deadline.is_none_or(|deadline| Instant::now() < deadline) {
            return None;
        }
        self.kill();
        (self.reported, self.deadline) = (true, None);
        self.end()
    }

    /// How the rank has ended, once that has been taken.
    pub fn end(&self) -> Option<End> {
        let stage = self.stage.filter(|_| self.reported)?;
        let unknown = match (self.is_task, stage) {
            (false, _) => Exit::Unknown,
            // Only Slurm knows better, and it tells the user.
            (true, Stage::Finalized) => Exit::Code(0),
            (true, _) => Exit::Gone,
        };
        Some(End { exit: self.exit.clone().unwrap_or(unknown), stage })
    }

    /// Kills the rank for what it wrote to shared memory.
    pub fn condemn(&mut self, how: String) {
        self.exit = Some(Exit::Corrupt(how));
        self.kill();
    }

    /// Stops the rank's processes, or continues them.
    pub fn suspend(&self, suspended: bool) {
        // They may have ended already.
        let _ = self
            .child()
            .map(|child| kill_process_group(child, if suspended { Signal::STOP } else { Signal::CONT }));
    }

    pub fn kill(&self) {
        self.child().into_iter().for_each(children::kill);
        if let Some(guest) = &self.guest {
            // It may be dead already.
            let _ = pidfd_send_signal(guest, Signal::KILL);
        }
    }
}
