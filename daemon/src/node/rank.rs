//! The processes behind one rank, and when the rank has ended.
//!
//! We start its *child*. The process that attaches is its *member* of the MPI program's world. Mostly they are
//! the same. Under a wrapper script they are not, and there may be several members in turn, or one that outlives
//! the child. A member's end is then the rank's end in MPI, and the child's exit status is the rank's. A *task*
//! of srun is a member with no child, and tells its status itself.
//!
//! SIGCHLD tells of the child's end, and the closing of its socket of any other member's.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use mio::{Interest, Registry};
use outrigger_proto::attach::{self, ExitMessage, SHORT_LIMIT};
use outrigger_proto::restart::Restart;
use outrigger_proto::stack::Crash;
use outrigger_proto::{Placement, Proc};
use rustix::process::{
    Pid, Signal, kill_process, kill_process_group, test_kill_process, test_kill_process_group,
};

use super::attach::Caller;
use super::source::Source;
use crate::job::{End, Stage};
use crate::os::{self, Exit, children};

/// How long a wrapper gets to exit with the status of its member, which has died.
const WRAPPER_GRACE: Duration = Duration::from_secs(1);

/// How long a member that aborts gets to write its last output. The library gives up sooner.
const ABORT_GRACE: Duration = Duration::from_secs(3);

/// Where a rank is in the present MPI program.
#[derive(Clone, Copy, PartialEq)]
pub enum Attachment {
    Expected,
    Attached,
    /// Its rings are being read for the last time.
    Leaving,
    Left(Stage),
}

pub struct Rank {
    /// As in the job's first MPI program.
    pub proc: Proc,
    /// Its rank in `MPI_COMM_WORLD`.
    pub number: u32,
    /// Of a replacement.
    pub restart: Option<Restart>,
    pub attachment: Attachment,
    /// A process that waits to attach to the next MPI program.
    pub next: Option<Caller>,
    /// What a member has left as it crashed, until that is reported.
    pub crash: Option<Box<Crash>>,
    /// Until it is reaped.
    child: Option<Pid>,
    /// The process group that the child has founded, until it is known to be empty.
    group: Option<Pid>,
    /// Until it ends. A task is one from the start.
    member: Option<Pid>,
    /// The member's, until it hangs up.
    socket: Option<OwnedFd>,
    is_task: bool,
    /// A task has said that it has finalized.
    is_finalized: bool,
    /// Whether the processes that the child leaves behind are waited for.
    is_patient: bool,
    /// The pipe whose closing kills the member. It is there once the rank has attached.
    lifeline: Option<io::PipeWriter>,
    /// The process that has attached last, or else the one that we started.
    pid: Option<Pid>,
    exit: Option<Exit>,
    /// The code of an abort that is yet to be reported, and when to stop waiting for the member's end.
    abort: Option<(i32, Instant)>,
    /// When to kill the rank, of which one process has died.
    deadline: Option<Instant>,
    /// Known once it has been reported.
    end: Option<End>,
}

impl Rank {
    /// `child` is `None` for a rank that we did not start.
    pub fn new(job: &Placement, proc: Proc, child: Option<Pid>) -> Rank {
        Rank {
            proc,
            number: job.rank_of(proc),
            restart: None,
            attachment: Attachment::Expected,
            next: None,
            crash: None,
            child,
            group: child,
            member: None,
            socket: None,
            is_task: false,
            is_finalized: false,
            is_patient: child.is_some(),
            lifeline: None,
            pid: child,
            exit: None,
            abort: None,
            deadline: None,
            end: None,
        }
    }

    pub fn of_task(job: &Placement, proc: Proc, pid: Pid) -> Rank {
        Rank { member: Some(pid), pid: Some(pid), is_task: true, ..Rank::new(job, proc, None) }
    }

    pub fn child(&self) -> Option<Pid> {
        self.child
    }

    pub fn member(&self) -> Option<Pid> {
        self.member
    }

    pub fn group(&self) -> Option<Pid> {
        self.group
    }

    pub fn pid(&self) -> Option<u32> {
        self.pid.map(|pid| pid.as_raw_pid() as u32)
    }

    /// To any of its programs.
    pub fn has_attached(&self) -> bool {
        self.lifeline.is_some()
    }

    /// Whether its lifeline alone decides if it ends with the daemon.
    pub fn is_attached_task(&self) -> bool {
        self.is_task && self.has_attached()
    }

    /// Whether it is a task that has finalized or ended.
    pub fn is_finished_task(&self) -> bool {
        self.is_task && (self.is_finalized || self.member.is_none())
    }

    /// The process of a task that is neither finalizing nor aborting, whether or not it has attached yet.
    pub fn working_task(&self) -> Option<Pid> {
        self.member.filter(|_| self.is_task && !self.is_finalized && !self.is_aborting())
    }

    /// Lets a task return from `MPI_Finalize`.
    pub fn release(&self) {
        // It may have died meanwhile.
        let _ = self.socket.as_ref().map(|socket| attach::send_short(socket, &true));
    }

    /// Takes the caller as the member. Returns its end of the lifeline.
    pub fn attach(&mut self, caller: Caller, registry: &Registry) -> io::Result<io::PipeReader> {
        let (theirs, ours) = io::pipe().inspect_err(|error| caller.refuse_for(error))?;
        os::watch(registry, &caller.socket, Source::Member(self.proc).into(), Interest::READABLE)?;
        (self.attachment, self.lifeline) = (Attachment::Attached, Some(ours));
        (self.member, self.pid, self.socket) = (Some(caller.pid), Some(caller.pid), Some(caller.socket));
        Ok(theirs)
    }

    /// The member's, until it hangs up.
    pub fn socket(&self) -> Option<&OwnedFd> {
        self.socket.as_ref()
    }

    /// Reads what the member has sent, and notes if it has ended. A member that is our child ends only when
    /// it is reaped, not by hanging up, unless it `is_replaced` by a new program.
    pub fn read_socket(&mut self, is_replaced: bool) {
        while let Some(socket) = &self.socket {
            match attach::receive_with(socket, SHORT_LIMIT) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Ok((ExitMessage::Abort(code), _)) => self.abort(code),
                Ok((ExitMessage::Exit(status), _)) => {
                    (self.exit, self.socket) = (Some(Exit::Code(status)), None)
                }
                Ok((ExitMessage::Finalized, _)) => self.is_finalized = true,
                Err(_) => self.socket = None,
            }
        }
        let has_ended = match self.member {
            Some(task) if self.attachment == Attachment::Expected => test_kill_process(task).is_err(),
            member => member != self.child || is_replaced,
        };
        self.member.take_if(|_| has_ended);
    }

    /// Whether only polling can tell of its end.
    pub fn is_unwatched(&self) -> bool {
        self.attachment == Attachment::Expected && self.member.is_some()
    }

    pub fn abort(&mut self, code: i32) {
        self.abort.get_or_insert((code, Instant::now() + ABORT_GRACE));
    }

    pub fn is_aborting(&self) -> bool {
        self.abort.is_some()
    }

    /// The code of its abort: once, when the member has written all that it will.
    pub fn take_abort(&mut self) -> Option<i32> {
        let is_due =
            |(_, deadline): &mut (i32, Instant)| self.member.is_none() || *deadline <= Instant::now();
        self.abort.take_if(is_due).map(|(code, _)| code)
    }

    /// Whether this child of ours is one of the rank's processes.
    pub fn owns(&self, pid: Pid) -> bool {
        self.child.or(self.pid.filter(|_| self.end.is_none())) == Some(pid)
    }

    /// We have reaped the child, or a member that it had left in the background. If the rank has been asked to
    /// end, its member gets `grace` to follow a child that has failed.
    pub fn reaped(&mut self, pid: Pid, exit: Exit, grace: Option<Duration>) {
        self.read_socket(false);
        if self.member == Some(pid) {
            (self.member, self.socket) = (None, None);
        }
        self.child.take_if(|child| *child == pid);
        self.has_leftovers();
        if exit != Exit::Code(0) && self.member.is_some() && !self.is_aborting() {
            self.deadline = Some(Instant::now() + grace.unwrap_or_default());
        }
        self.exit = self.exit.take().filter(|first| *first != Exit::Code(0)).or(Some(exit));
    }

    /// Whether the child has exited with 0 and no member runs, so that only what it has left behind could still
    /// start an MPI program.
    pub fn may_linger(&self) -> bool {
        self.end.is_none() && self.child.or(self.member).is_none() && self.is_patient && !self.has_failed()
    }

    pub fn stop_lingering(&mut self) {
        self.is_patient = false;
    }

    pub fn has_leftovers(&mut self) -> bool {
        self.group.take_if(|group| test_kill_process_group(*group).is_err());
        self.group.is_some()
    }

    /// True once, when the rank has left the present program or can no longer come to it.
    pub fn starts_leaving(&mut self, lingers: bool) -> bool {
        let has_left = match self.attachment {
            Attachment::Expected => self.child.or(self.member).is_none() && self.pid.is_some() && !lingers,
            Attachment::Attached => self.member.is_none(),
            Attachment::Leaving | Attachment::Left(_) => false,
        };
        if has_left {
            self.attachment = Attachment::Leaving;
        }
        has_left
    }

    pub fn has_failed(&self) -> bool {
        self.exit.as_ref().is_some_and(|exit| *exit != Exit::Code(0))
    }

    pub fn has_died(&self) -> bool {
        self.end.as_ref().is_some_and(End::is_death)
    }

    /// Notes how far the rank had come with MPI. Returns true if the other ranks must take it for dead.
    /// `grace` is as for [`Rank::reaped`].
    pub fn leave(&mut self, stage: Stage, grace: Option<Duration>) -> bool {
        self.attachment = Attachment::Left(stage);
        self.deadline = (stage == Stage::Open).then(|| Instant::now() + grace.unwrap_or(WRAPPER_GRACE));
        stage != Stage::Finalized || !matches!(self.exit, None | Some(Exit::Code(_)))
    }

    /// When the rank must be looked at, though nothing happens.
    pub fn deadline(&self) -> Option<Instant> {
        let abort = self.abort.map(|(_, deadline)| deadline);
        self.deadline.filter(|_| self.end.is_none()).into_iter().chain(abort).min()
    }

    /// How the rank has ended: once, as soon as that is known. If it `lingers`, more may yet come of it.
    pub fn take_end(&mut self, lingers: bool) -> Option<End> {
        let is_overdue = self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some();
        if is_overdue {
            self.kill();
        }
        let (Attachment::Left(stage), None) = (self.attachment, &self.end) else { return None };
        let goes_on = self.child.is_some() || lingers || self.next.is_some() && !self.has_failed();
        if goes_on && !is_overdue {
            return None;
        }
        let unknown = match (self.is_task, stage) {
            (false, _) => Exit::Unknown,
            // Only Slurm knows better, and it tells the user.
            (true, Stage::Finalized) => Exit::Code(0),
            (true, _) => Exit::Gone,
        };
        self.next = None;
        self.end = Some(End { exit: self.exit.clone().unwrap_or(unknown), stage });
        self.end()
    }

    /// How the rank has ended, once that has been taken.
    pub fn end(&self) -> Option<End> {
        self.end.clone()
    }

    /// Kills the rank for what it wrote to shared memory.
    pub fn kill_as_corrupt(&mut self, how: String) {
        self.exit = Some(Exit::Corrupt(how));
        self.kill();
    }

    /// Signals the child's process group, and a member that has left that.
    pub fn signal(&self, signal: Signal) {
        // They may have ended already.
        let _ = self.group.filter(|_| self.end.is_none()).map(|group| kill_process_group(group, signal));
        if self.member.is_some_and(|member| rustix::process::getpgid(Some(member)).ok() != self.group) {
            self.signal_member(signal);
        }
    }

    pub fn signal_member(&self, signal: Signal) {
        // It may have ended just now.
        let _ = self.member.map(|member| kill_process(member, signal));
    }

    /// Kills the child with its process group, and the member.
    pub fn kill(&self) {
        self.child.into_iter().for_each(children::kill);
        self.signal_member(Signal::KILL);
    }
}
