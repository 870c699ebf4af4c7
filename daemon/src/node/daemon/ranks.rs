//! The daemon as the keeper of its ranks: it lets them attach, and reports how they end.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use outrigger_loader::refusal;
use outrigger_proto::Proc;
use outrigger_proto::attach::Files;
use outrigger_proto::protocol::Departure;
use outrigger_proto::shm::LocalRank;
use rustix::process::Pid;

use super::Daemon;
use crate::job::{Report, Stage};
use crate::node::attach::{self, Caller};
use crate::node::rank::{Attachment, Rank};
use crate::node::snapshots;
use crate::os::children;
use crate::relay::RelayRequest;

/// How often to look for a task of srun that has not attached yet.
const TASK_PAUSE: Duration = Duration::from_millis(250);

/// A rank that has attached, and its own files, which it has yet to be sent.
pub struct Admitted {
    local: usize,
    lifeline: io::PipeReader,
    /// For a profile.
    counts: Option<OwnedFd>,
}

impl Daemon<'_> {
    /// Attaches a caller, keeps it for the next MPI program, notes its abort or its obstacle, or refuses it.
    pub(super) fn answer(&mut self, caller: Caller) {
        let proc = Proc(caller.proc.0.wrapping_add(self.world.spec.placement().first().0));
        let seated = self.world.procs.originals.len() + self.world.replacements.len();
        let seat = self.world.procs.seat(proc).map(|seat| seat.0);
        let Some(local) = seat.filter(|&local| local < seated && self.world.proc(local) == proc) else {
            return caller.refuse(format!("rank {} does not run on this node", caller.proc.0));
        };
        self.read_socket(local, caller.abort.is_none() && caller.obstacle.is_none());
        let (number, rank) = (self.ranks[local].number, &mut self.ranks[local]);
        let member = rank.member().filter(|_| rank.attachment == Attachment::Attached);
        if let Some(obstacle) = &caller.obstacle {
            return match member {
                Some(_) => caller.excuse(),
                None => self
                    .report(&Report::Failed { status: refusal::STATUS, cause: refusal::explain(obstacle) }),
            };
        }
        match (caller.abort, member.or(rank.next.as_ref().map(|next| next.pid))) {
            // It is some program that the member has started, whose MPI_Init we have refused.
            (Some(_), Some(member)) if member != caller.pid => {}
            _ if rank.end().is_some() => caller.refuse(format!("rank {number} has ended already")),
            (Some(code), _) => {
                rank.abort(code);
                self.read_socket(local, false);
            }
            (None, Some(member)) if member == caller.pid => caller.refuse(format!(
                "rank {number} has attached before, through the library of another ABI; build all parts of the \
                 program with one MPI, or name the ABI that they share with --abi"
            )),
            (None, Some(member)) => caller.refuse(format!(
                "rank {number} has attached before, as process {member}; it can run only one MPI program at a time"
            )),
            (None, None) if rank.attachment == Attachment::Expected => self.admit(local, caller),
            (None, None) if rank.restart.is_some() => {
                caller.refuse(format!("rank {number} is a replacement, and so runs only one MPI program"))
            }
            (None, None) => {
                rank.next = Some(caller);
                self.next.want();
            }
        }
    }

    pub(super) fn admit(&mut self, local: usize, caller: Caller) {
        let pid = caller.pid;
        let counts = match self.profile.as_mut().map(|profile| profile.attach(local)).transpose() {
            Ok(counts) => counts,
            Err(error) => return caller.refuse_for(&error),
        };
        let Ok(lifeline) = self.ranks[local].attach(caller, self.registry) else { return };
        tracing::debug!(rank = self.ranks[local].number, pid = pid.as_raw_pid(), "attached");
        if self.snapshots.template.program.is_empty() {
            self.snapshots.template.program = snapshots::program_of(pid);
        }
        self.world.relay.request(RelayRequest::Attach(self.world.proc(local)));
        let admitted = Admitted { local, lifeline, counts };
        match &mut self.held {
            Some(held) => held.push(admitted),
            None => self.welcome(admitted),
        }
        if !std::mem::replace(&mut self.attached, true) {
            self.report(&Report::Attached);
            self.stall_watch.iter_mut().for_each(|watch| watch.start(self.registry));
        }
        self.list_processes();
    }

    /// Lets a rank that has attached go on with `MPI_Init`.
    pub(super) fn welcome(&self, Admitted { local, lifeline, counts }: Admitted) {
        let Some(socket) = self.ranks[local].socket() else { return };
        let [segment, pools, waker] = self.world.memory.files();
        let tables = self.world.tables.as_ref().map(AsFd::as_fd);
        let files = Files { segment, pools, waker, lifeline: lifeline.as_fd(), tables };
        attach::welcome(socket, self.world.welcome(self.ranks[local].restart), files, counts);
    }

    /// See [`Rank::read_socket`].
    pub(super) fn read_socket(&mut self, local: usize, is_replaced: bool) {
        let rank = &mut self.ranks[local];
        rank.read_socket(is_replaced);
        if rank.is_aborting() {
            // That makes room for its last output, however slow the user's reader is.
            self.uplink.iter_mut().for_each(|uplink| uplink.drain_rank(rank.proc));
        }
        self.settle(local);
    }

    /// Reaps all children that have ended. `first` is one of them, if it is a child.
    pub(super) fn reap(&mut self, first: Option<Pid>) -> io::Result<()> {
        let mut first = first.filter(|&pid| children::has_ended(pid));
        while let Some(pid) = first.take().or_else(children::any_ended) {
            let exit = children::reap(pid)?;
            let Some(local) = self.ranks.iter().position(|rank| rank.owns(pid)) else { continue };
            let signal = exit.ending_signal();
            let grace = self.grace().or(signal.map(|_| self.world.spec.relay_spec.timeouts.grace));
            self.ranks[local].reaped(pid, exit, grace);
            if let Some(signal) = signal.filter(|signal| !self.passed_on.contains(signal)) {
                self.ranks[local].signal_member(signal);
            }
            self.settle(local);
        }
        if self.next_review.is_some() {
            self.review_soon();
        }
        Ok(())
    }

    /// Acts on all that is known of a rank's processes: detaches the rank once it has left, and reports its
    /// abort and its end.
    fn settle(&mut self, local: usize) {
        if !self.finalized && self.starter.is_none() && self.ranks.iter().all(Rank::is_finished_task) {
            self.finalized = true;
            self.report(&Report::Finalized);
        }
        self.list_processes();
        let lingers = self.lingers(local);
        let (number, rank) = (self.ranks[local].number, &mut self.ranks[local]);
        let proc = rank.proc;
        self.aborted |= rank.is_aborting();
        if let (Some(code), Some(uplink)) = (rank.take_abort(), &mut self.uplink) {
            self.profile.iter_mut().for_each(|profile| profile.note_abort(local, code));
            uplink.report_after_output(proc, &Report::Aborted { proc, code });
        }
        if rank.starts_leaving(lingers) {
            let has_failed = rank.has_failed();
            self.world.relay.request(RelayRequest::Detach { proc: self.world.proc(local), has_failed });
        }
        let end = rank.take_end(lingers);
        let poll = rank.is_unwatched().then(|| Instant::now() + TASK_PAUSE);
        let due = [rank.deadline(), poll, lingers.then(|| self.leftover_wait.next_look()), self.next_review];
        self.next_review = due.into_iter().flatten().min();
        if let Some(end) = end {
            tracing::info!(job = %self.snapshots.template.job, rank = number, "the rank {end}");
            self.report_crash(local);
            match &mut self.uplink {
                Some(uplink) => uplink.report_after_output(proc, &Report::Ended { proc, end }),
                None => self.leave(),
            }
        }
    }

    /// Whether a rank's child has left something behind that may yet start an MPI program.
    fn lingers(&mut self, local: usize) -> bool {
        let rank = &mut self.ranks[local];
        rank.may_linger()
            && (self.uplink.as_ref().is_some_and(|uplink| uplink.is_held(rank.proc)) || rank.has_leftovers())
    }

    /// The relay has read a rank's rings for the last time. Tells the job whether it has died or finished.
    pub(super) fn finish_detaching(&mut self, local: usize, stage: Stage) {
        let (proc, grace) = (self.world.proc(local), self.grace());
        if let Some(crash) = self.world.memory.segment.block(LocalRank(local)).crash_page().read() {
            self.ranks[local].crash = Some(Box::new(crash));
        }
        self.profile.iter_mut().for_each(|profile| profile.detach(local));
        if !self.ranks[local].leave(stage, grace) {
            self.world.relay.request(RelayRequest::Depart(proc, Departure::Finished));
        } else if self.world.spec.fault_tolerant && !self.aborted {
            self.world.relay.request(RelayRequest::Depart(proc, Departure::Died));
        }
        self.settle(local);
    }

    pub(super) fn review_soon(&mut self) {
        self.next_review = Some(Instant::now());
    }

    /// Checks what no event announces: deadlines, and the processes that the ranks have left behind.
    pub(super) fn review(&mut self) {
        let has_leftovers = self.finishing && children::any();
        let is_waiting = has_leftovers || (0..self.ranks.len()).any(|local| self.lingers(local));
        // After a signal, they all have the whole grace period.
        let has_waited = is_waiting
            && self.uplink.as_mut().is_some_and(|uplink| self.leftover_wait.is_over(&self.ranks, uplink))
            && self.grace().is_none();
        if has_waited {
            self.ranks.iter_mut().filter(|rank| rank.may_linger()).for_each(Rank::stop_lingering);
        }
        if self.finishing && (has_waited || !has_leftovers) {
            return self.leave();
        }
        self.next_review = has_leftovers.then(|| self.leftover_wait.next_look());
        for local in 0..self.ranks.len() {
            if self.ranks[local].is_unwatched() {
                self.ranks[local].read_socket(false);
            }
            self.settle(local);
        }
        self.check_shutdown();
    }
}
