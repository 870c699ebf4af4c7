//! The daemon's progress loop: one thread, one poll, and a duty cycle whose steps all have a budget.

mod programs;
mod ranks;
mod signals;

use std::io;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::{Events, Poll, Registry};
use nix::sys::signalfd::SignalFd;
use outrigger_proto::Node;
use rustix::process::Signal;

use self::programs::Next;
use super::attach::Door;
use super::carrier::Request;
use super::census::Census;
use super::lease::Lease;
use super::leftovers::{self, Vigil};
use super::rank::Rank;
use super::source::Source;
use super::traffic::Incident;
use super::uplink::Uplink;
use super::world::World;
use crate::job::{Exit, Order, Report};
use crate::os;
use crate::{Context, complain, invalid};

pub struct Daemon<'a> {
    registry: &'a Registry,
    /// A rank that was started alone has no head.
    uplink: Option<&'a mut Uplink>,
    pub door: Door,
    /// SIGCHLD, and those that end a job.
    pub signals: Option<SignalFd>,
    /// A job of one node has none.
    pub lease: Option<Lease>,
    ranks: Vec<Rank>,
    world: World,
    next: Next,
    census: Census,
    /// The nodes that the head has declared dead, in that order.
    buried: Vec<Node>,
    /// When to look at the ranks' processes.
    next_review: Option<Instant>,
    vigil: Vigil,
    /// The signals to end the job that have gone to the ranks.
    passed_on: Vec<Signal>,
    /// When to leave the job, after a signal to this daemon.
    notice: Option<(Instant, Signal)>,
    attached: bool,
    /// The head knows that our tasks have finalized.
    finalized: bool,
    /// After an abort no one learns of a death, so no rank's reaction can pre-empt the abort's code.
    aborted: bool,
    /// All ranks of the job have ended, and we wait for what ours have left behind.
    finishing: bool,
    stopped: bool,
}

impl<'a> Daemon<'a> {
    /// `ranks` are those of this node, in order.
    pub fn new(
        registry: &'a Registry,
        uplink: Option<&'a mut Uplink>,
        ranks: Vec<Rank>,
        world: World,
        census: Census,
    ) -> Daemon<'a> {
        Daemon {
            registry,
            uplink,
            door: Door::default(),
            signals: None,
            lease: None,
            ranks,
            vigil: Vigil::new(world.terms.charter.timeouts.linger),
            world,
            next: Next::default(),
            census,
            buried: Vec::new(),
            next_review: Some(Instant::now()),
            passed_on: Vec::new(),
            notice: None,
            attached: false,
            finalized: false,
            aborted: false,
            finishing: false,
            stopped: false,
        }
    }

    /// Serves the job until the head stops it or goes; without a head, until the rank ends.
    pub fn run(&mut self, poll: &mut Poll) -> io::Result<()> {
        let mut events = Events::with_capacity(256);
        while !self.stopped {
            self.advance_programs()?;
            self.world.service.cycle();
            self.keep_lease();
            self.take_incidents();
            while self.next_review.take_if(|due| *due <= Instant::now()).is_some() {
                self.review();
                self.take_incidents();
            }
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

    /// Kills and reaps the ranks that are left, and all that they have started. They are not reported.
    pub fn end_ranks(&mut self) -> io::Result<()> {
        let Some(uplink) = &mut self.uplink else { return Ok(()) };
        if self.finishing && os::children::any() {
            return leftovers::kill(uplink);
        }
        leftovers::cut_short(&mut self.ranks, uplink)
    }

    fn timeout(&mut self) -> io::Result<Option<Duration>> {
        let idle = self.world.service.rest(self.registry)?;
        if self.stopped || idle == Some(Duration::ZERO) || self.next.is_due(&self.ranks) {
            return Ok(Some(Duration::ZERO));
        }
        let review = self.next_review.map(|due| due.saturating_duration_since(Instant::now()));
        let tick = self.lease.as_ref().map(|lease| lease.ticker.time_left());
        Ok([idle, review, tick, self.census.time_left()].into_iter().flatten().min())
    }

    fn dispatch(&mut self, event: &Event) -> io::Result<()> {
        match (Source::of(event.token()), &mut self.uplink) {
            (None, _) if self.next.notify(event) => {}
            (None, _) => self.world.service.notify(event),
            (Some(Source::Desk), _) => self.census.attend(self.registry),
            (Some(Source::Head), _) => self.take_orders()?,
            (Some(Source::Input), Some(uplink)) => uplink.feed_input(),
            (Some(Source::Output(proc, stream)), Some(uplink)) => {
                uplink.forward(proc, stream);
                if event.is_read_closed() && self.next_review.is_some() {
                    self.review_soon();
                }
            }
            (Some(Source::Waker | Source::Standing | Source::Input | Source::Output(..)), _) => {}
            (Some(Source::Listener), _) => self.door.accept(self.registry).context("can't accept a rank")?,
            (Some(Source::Caller(number)), _) => {
                self.door.hear(number, self.registry).into_iter().for_each(|caller| self.answer(caller));
                if self.uplink.is_none() && !self.attached && !self.door.has_waiting() {
                    self.stopped = true;
                }
            }
            (Some(Source::Member(proc)), _) => self.hear((proc.0 - self.ranks[0].proc.0) as usize, false),
            (Some(Source::Signals), _) => self.take_signals()?,
        }
        Ok(())
    }

    fn take_orders(&mut self) -> io::Result<()> {
        while !self.stopped
            && let Some(order) = self.uplink.as_mut().map_or(Ok(None), |uplink| uplink.take_order())?
        {
            match order {
                Order::Finish => {
                    self.finishing = true;
                    self.review_soon();
                }
                Order::Stop => self.leave(),
                Order::Evict => self.stopped = true,
                Order::Grant(grant) => self.lease.iter_mut().for_each(|lease| lease.granted(grant)),
                Order::Bury(node) => {
                    self.buried.push(node);
                    self.world.service.request(Request::Bury(node));
                }
                Order::Census => self.census.start(true),
                Order::Signal(number) => {
                    Signal::from_named_raw(number).into_iter().for_each(|signal| self.pass_on(signal))
                }
                Order::Suspend(suspended) => {
                    let signal = if suspended { Signal::STOP } else { Signal::CONT };
                    self.ranks.iter().for_each(|rank| rank.signal(signal));
                }
                Order::Release => self.ranks.iter().for_each(Rank::release),
                Order::Vacate => self.next.vacate(),
                Order::Peers(addresses) => self.next.introduce(addresses),
                _ => return Err(invalid("the head has given an order out of turn")),
            }
        }
        Ok(())
    }

    /// The whole job is over.
    fn leave(&mut self) {
        self.stopped = true;
        self.take_leave();
    }

    /// Tells other jobs that the present program is over.
    fn take_leave(&mut self) {
        self.world.service.request(Request::Leave);
        // If the standing daemon can't be told, the other jobs see this one die.
        let _ = self.world.service.rest(self.registry);
    }

    fn keep_lease(&mut self) {
        let Some(lease) = &mut self.lease else { return };
        match lease.ticker.take_tick().then(|| lease.tick()) {
            Some(true) => self.world.service.request(Request::Tick { lease: lease.ticker.lease }),
            Some(false) => self.lose_lease(),
            None => {}
        }
    }

    fn lose_lease(&mut self) {
        self.report(&Report::LeaseLost);
        self.uplink.iter_mut().for_each(|uplink| uplink.is_cut_off = true);
        self.stopped = true;
    }

    fn take_incidents(&mut self) {
        while let Some(incident) =
            self.world.service.take_incident().unwrap_or_else(|error| self.give_up(&error))
        {
            match incident {
                Incident::Detached { proc, stage } => self.see_off(self.world.local(proc), stage),
                Incident::Ticked(Some(renewal)) => {
                    // The service's own lease thus runs out only if it stops answering.
                    self.world.service.request(Request::Grant(renewal.grant()));
                    let renewal = self.lease.as_mut().and_then(|lease| lease.renewal(renewal));
                    renewal.into_iter().for_each(|renewal| self.report(&Report::Renewal(renewal)));
                }
                Incident::Ticked(None) => self.lose_lease(),
                Incident::Spawn(request) => self.report(&Report::Spawn(request)),
                Incident::Corrupt { proc, how } => {
                    if self.uplink.is_none() {
                        complain(format_args!("the program {}", Exit::Corrupt(how.clone())));
                    }
                    self.ranks[self.world.local(proc)].condemn(how);
                }
                Incident::Unreachable { node, cause } => {
                    tracing::debug!(node = node.0, "a lane has broken: {cause}");
                    self.report(&Report::Unreachable { node, cause, program: self.world.terms.number });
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

    fn report(&mut self, report: &Report) {
        if let Some(uplink) = &mut self.uplink {
            uplink.link.send(report);
        }
    }
}
