//! The daemon's progress loop: one thread, one poll, and a duty cycle whose steps all have a budget.

use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::{Events, Poll, Registry};
use nix::sys::signalfd::SignalFd;
use outrigger_proto::Proc;
use outrigger_proto::attach::{Files, Welcome};
use outrigger_proto::protocol::Departure;

use super::attach::{Caller, Door};
use super::carrier::Request;
use super::census::{self, Census};
use super::memory::Memory;
use super::rank::Rank;
use super::service::Service;
use super::source::Source;
use super::traffic::Incident;
use super::uplink::Uplink;
use crate::job::{End, Exit, Order, Report, Stage};
use crate::os::{self, children};
use crate::timeouts::Ticker;
use crate::{Context, complain, invalid};

pub struct Daemon<'a> {
    registry: &'a Registry,
    /// A rank that was started alone has no head.
    uplink: Option<&'a mut Uplink>,
    pub door: Door,
    /// Tells of the processes that ranks have left behind, which are ours to reap.
    pub orphans: Option<SignalFd>,
    welcome: Welcome,
    first: u32,
    ranks: Vec<Rank>,
    /// Ranks whose wrappers we are waiting for.
    overdue: Vec<Proc>,
    memory: Rc<Memory>,
    service: Service,
    census: Census,
    /// A job of one node has no heartbeat.
    pub ticker: Option<Ticker>,
    suspended: bool,
    attached: bool,
    /// After an abort no one learns of a death, so no rank's reaction can pre-empt the abort's code.
    aborted: bool,
    stopped: bool,
}

impl<'a> Daemon<'a> {
    /// `ranks` are those of this node, in order.
    pub fn new(
        registry: &'a Registry,
        uplink: Option<&'a mut Uplink>,
        welcome: Welcome,
        ranks: Vec<Rank>,
        memory: Rc<Memory>,
        service: Service,
        census: Census,
    ) -> Daemon<'a> {
        Daemon {
            registry,
            uplink,
            door: Door::default(),
            orphans: None,
            first: welcome.placement.procs_on(census.blank.node).start,
            welcome,
            ranks,
            overdue: Vec::new(),
            memory,
            service,
            census,
            ticker: None,
            suspended: false,
            attached: false,
            aborted: false,
            stopped: false,
        }
    }

    /// Serves the job until the head stops it or goes; without a head, until the rank ends.
    pub fn run(&mut self, poll: &mut Poll) -> io::Result<()> {
        let mut events = Events::with_capacity(256);
        while !self.stopped {
            self.service.cycle();
            self.keep_lease();
            self.take_incidents();
            self.check_overdue();
            if let Some(part) = self.census.conclude(&self.ranks, self.registry) {
                self.report(&Report::Census(Box::new(part)));
            }
            if let Some(uplink) = &mut self.uplink {
                uplink.link.flush(self.registry)?;
            }
            os::poll(poll, &mut events, self.timeout()?)?;
            events.iter().try_for_each(|event| self.dispatch(event))?;
        }
        Ok(())
    }

    /// Kills and reaps the ranks that are left. They are not reported.
    pub fn end_ranks(&mut self) -> io::Result<()> {
        self.ranks.iter().for_each(Rank::kill);
        self.ranks.iter_mut().try_for_each(|rank| rank.child_ended().map(drop))
    }

    fn timeout(&mut self) -> io::Result<Option<Duration>> {
        let idle = self.service.rest(self.registry)?;
        if self.stopped || idle == Some(Duration::ZERO) {
            return Ok(Some(Duration::ZERO));
        }
        let wrapper = self.overdue.first().copied().and_then(|proc| self.rank(proc).deadline());
        let wrapper = wrapper.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let tick = self.ticker.as_ref().filter(|_| !self.suspended).map(Ticker::time_left);
        Ok([idle, wrapper, tick, self.census.time_left()].into_iter().flatten().min())
    }

    fn dispatch(&mut self, event: &Event) -> io::Result<()> {
        match (Source::of(event.token()), &mut self.uplink) {
            (None, _) => self.service.notify(event),
            (Some(Source::Desk), _) => self.census.attend(self.registry),
            (Some(Source::Head), _) => self.take_orders()?,
            (Some(Source::Input), Some(uplink)) => uplink.feed_input(),
            (Some(Source::Output(proc, stream)), Some(uplink)) => uplink.forward(proc, stream),
            (Some(Source::Waker | Source::Standing | Source::Input | Source::Output(..)), _) => {}
            (Some(Source::Listener), _) => self.door.accept(self.registry).context("can't accept a rank")?,
            (Some(Source::Caller(number)), _) => {
                self.door.hear(number).into_iter().for_each(|caller| self.answer(caller));
                if self.uplink.is_none() && !self.attached && !self.door.has_waiting() {
                    self.stopped = true;
                }
            }
            (Some(Source::Child(proc)), _) => {
                let left = self.rank(proc).child_ended()?;
                self.judge(proc, left);
                self.reap_orphans()?;
            }
            (Some(Source::Guest(proc)), _) => {
                let left = self.rank(proc).guest_ended();
                self.judge(proc, left);
            }
            (Some(Source::Orphans), _) => {
                while self
                    .orphans
                    .as_ref()
                    .is_some_and(|signals| matches!(signals.read_signal(), Ok(Some(_))))
                {}
                self.reap_orphans()?;
            }
        }
        Ok(())
    }

    fn take_orders(&mut self) -> io::Result<()> {
        while !self.stopped
            && let Some(order) = self.uplink.as_mut().map_or(Ok(None), |uplink| uplink.take_order())?
        {
            match order {
                Order::Stop => self.leave()?,
                Order::Evict => self.stopped = true,
                Order::Grant(grant) => self.service.request(Request::Grant(grant)),
                Order::Bury(node) => self.service.request(Request::Bury(node)),
                Order::Census => self.census.start(true),
                Order::Suspend(suspended) => {
                    self.suspended = suspended;
                    self.ranks.iter().for_each(|rank| rank.suspend(suspended));
                }
                _ => return Err(invalid("the head has given an order out of turn")),
            }
        }
        Ok(())
    }

    /// The whole job is over.
    fn leave(&mut self) -> io::Result<()> {
        self.stopped = true;
        self.service.request(Request::Leave);
        self.service.rest(self.registry).map(drop)
    }

    fn keep_lease(&mut self) {
        if let Some(ticker) = self.ticker.as_mut().filter(|_| !self.suspended)
            && ticker.take_tick()
        {
            self.service.request(Request::Tick { lease: ticker.lease });
        }
    }

    fn answer(&mut self, caller: Caller) {
        let (place, proc) =
            (caller.proc.0, Proc(caller.proc.0.wrapping_add(self.welcome.placement.first().0)));
        let Some(rank) = self.ranks.get_mut(proc.0.wrapping_sub(self.first) as usize) else {
            return caller.refuse(format!("rank {place} does not run on this node"));
        };
        let lifeline = match rank.attach(&caller, self.welcome.placement.rank_of(proc), self.registry) {
            Ok(lifeline) => lifeline,
            Err(reason) => return caller.refuse(reason),
        };
        tracing::debug!(
            rank = self.welcome.placement.rank_of(proc),
            pid = caller.pid.as_raw_pid(),
            "attached"
        );
        if self.census.blank.program.is_empty() {
            self.census.blank.program = census::program_of(caller.pid);
        }
        self.service.request(Request::Attach(proc));
        let [segment, pools, waker] = self.memory.files();
        caller.welcome(&self.welcome, Files { segment, pools, waker, lifeline: lifeline.as_fd() });
        if !std::mem::replace(&mut self.attached, true) {
            self.report(&Report::Attached);
        }
    }

    /// One of a rank's processes has ended, and the rank has perhaps `left` MPI with it.
    fn judge(&mut self, proc: Proc, left: bool) {
        if left {
            let has_failed = self.rank(proc).has_failed();
            self.service.request(Request::Detach { proc, has_failed });
            self.take_incidents();
        }
        self.settle(proc);
    }

    /// All that the rank had left in its rings has been acted on.
    fn see_off(&mut self, proc: Proc, stage: Stage) {
        let died = self.rank(proc).leave(stage);
        if !died {
            self.service.request(Request::Depart(proc, Departure::Finished));
        } else if self.welcome.fault_tolerant && !self.aborted {
            self.service.request(Request::Depart(proc, Departure::Died));
        }
        if self.rank(proc).deadline().is_some() {
            self.overdue.push(proc);
        }
        self.settle(proc);
    }

    /// Reports the rank's end, if that is known by now.
    fn settle(&mut self, proc: Proc) {
        if let Some(end) = self.rank(proc).take_end() {
            self.overdue.retain(|other| *other != proc);
            self.report_end(proc, end);
        }
    }

    fn check_overdue(&mut self) {
        if let Some(&proc) = self.overdue.first() {
            self.settle(proc);
        }
    }

    fn report_end(&mut self, proc: Proc, end: End) {
        tracing::info!(job = %self.census.blank.job, rank = self.welcome.placement.rank_of(proc), "the rank {end}");
        match &mut self.uplink {
            Some(uplink) => uplink.report_after_output(proc, &Report::Ended { proc, end }),
            None => drop(self.leave()),
        }
    }

    fn take_incidents(&mut self) {
        while let Some(incident) = self.service.take_incident().unwrap_or_else(|error| self.give_up(&error)) {
            match incident {
                Incident::Detached { proc, stage } => self.see_off(proc, stage),
                Incident::Ticked(Some(renewal)) => self.report(&Report::Renewal(renewal)),
                Incident::Ticked(None) => {
                    self.report(&Report::LeaseLost);
                    self.uplink.iter_mut().for_each(|uplink| uplink.is_cut_off = true);
                    self.stopped = true;
                }
                Incident::Abort { proc, code } => {
                    self.aborted = true;
                    if let Some(uplink) = &mut self.uplink {
                        uplink.report_after_output(proc, &Report::Aborted { proc, code });
                    }
                }
                Incident::Spawn(request) => self.report(&Report::Spawn(request)),
                Incident::Corrupt { proc, how } => {
                    if self.uplink.is_none() {
                        complain(format_args!("the program {}", Exit::Corrupt(how.clone())));
                    }
                    self.rank(proc).condemn(how);
                }
                Incident::Unreachable { node, cause } => {
                    tracing::debug!(node = node.0, "a lane has broken: {cause}");
                    self.report(&Report::Unreachable { node, cause });
                }
            }
        }
    }

    /// This node dies, as nothing carries its traffic any more.
    fn give_up(&mut self, cause: &io::Error) -> Option<Incident> {
        if let Some(uplink) = self.uplink.as_mut().filter(|_| !self.stopped) {
            uplink.link.send(&Report::Leaving(cause.to_string()));
            uplink.is_cut_off = cause.kind() == io::ErrorKind::TimedOut;
        }
        self.stopped = true;
        None
    }

    /// A rank's own child is left to its pidfd, whose events come in the order of the deaths.
    fn reap_orphans(&mut self) -> io::Result<()> {
        let is_orphan = |pid: &_| self.ranks.iter().all(|rank| rank.child() != Some(*pid));
        while let Some(orphan) = children::any_ended().filter(is_orphan) {
            children::reap(orphan)?;
        }
        Ok(())
    }

    fn report(&mut self, report: &Report) {
        if let Some(uplink) = &mut self.uplink {
            uplink.link.send(report);
        }
    }

    fn rank(&mut self, proc: Proc) -> &mut Rank {
        &mut self.ranks[(proc.0 - self.first) as usize]
    }
}
