//! The daemon's progress loop: one thread, one poll, and a duty cycle whose steps all have a budget.

mod debugging;
mod programs;
mod ranks;
mod replacements;
mod signals;

use std::io;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::{Events, Poll, Registry};
use nix::sys::signalfd::SignalFd;
use outrigger_proto::Node;
use rustix::process::Signal;

use self::replacements::Replacements;
use super::attach::AttachSocket;
use super::lease::Lease;
use super::leftovers::{self, LeftoverWait};
use super::next_world::NextWorld;
use super::profile::NodeProfile;
use super::rank::Rank;
use super::snapshots::SnapshotCollector;
use super::source::Source;
use super::stall::StallWatch;
use super::starter::RankStarter;
use super::tasks;
use super::uplink::Uplink;
use super::world::World;
use crate::error::{Context, invalid};
use crate::job::{Order, Report};
use crate::log::complain;
use crate::os::{self, Exit};
use crate::relay::{RelayEvent, RelayRequest};

pub struct Daemon<'a> {
    registry: &'a Registry,
    /// A rank that was started alone has no head.
    uplink: Option<&'a mut Uplink>,
    pub attach_socket: AttachSocket,
    /// SIGCHLD, and those that end a job.
    pub signals: Option<SignalFd>,
    /// A job of one node has none.
    pub lease: Option<Lease>,
    pub stall_watch: Option<StallWatch>,
    /// While a debugger holds the job: the ranks that wait in `MPI_Init`.
    pub held: Option<Vec<ranks::Admitted>>,
    /// The number of the last MPI program whose processes the head has been told.
    listed: Option<u32>,
    pub profile: Option<NodeProfile>,
    /// By seat.
    ranks: Vec<Rank>,
    /// `None` if another launcher has started the ranks.
    pub starter: Option<RankStarter<'a>>,
    replacements: Replacements,
    world: World,
    next: NextWorld,
    snapshots: SnapshotCollector,
    /// The nodes that the head has declared dead, in that order.
    dead_nodes: Vec<Node>,
    /// When to check on the ranks' processes, if no event comes first.
    next_review: Option<Instant>,
    leftover_wait: LeftoverWait,
    /// The signals to end the job that have gone to the ranks.
    passed_on: Vec<Signal>,
    /// After a signal to this daemon: when it leaves the job, and the signal.
    shutdown: Option<(Instant, Signal)>,
    /// The head knows that a rank has attached.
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
        snapshots: SnapshotCollector,
    ) -> Daemon<'a> {
        Daemon {
            registry,
            uplink,
            attach_socket: AttachSocket::default(),
            signals: None,
            lease: None,
            starter: None,
            replacements: Replacements::default(),
            stall_watch: None,
            held: None,
            listed: None,
            profile: None,
            ranks,
            leftover_wait: LeftoverWait::new(world.spec.relay_spec.timeouts.linger),
            world,
            next: NextWorld::default(),
            snapshots,
            dead_nodes: Vec::new(),
            next_review: Some(Instant::now()),
            passed_on: Vec::new(),
            shutdown: None,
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
            if self.upstream_time_left() == Some(Duration::ZERO) {
                self.take_orders()?;
            }
            self.advance_programs()?;
            self.world.relay.cycle();
            self.keep_lease();
            self.take_relay_events();
            while self.next_review.take_if(|due| *due <= Instant::now()).is_some() {
                self.review();
                self.take_relay_events();
            }
            if self.replacements.deadline().is_some() {
                self.start_replacements();
                self.take_relay_events();
            }
            if let Some(part) = self.snapshots.poll(&self.ranks, self.registry) {
                self.report(&Report::Snapshot(Box::new(part.abridged())));
            }
            if let Some(uplink) = &mut self.uplink {
                uplink.upstream.link.flush(self.registry)?;
            }
            os::poll(poll, &mut events, self.timeout()?)?;
            events.iter().try_for_each(|event| self.dispatch(event))?;
        }
        Ok(())
    }

    /// Kills and reaps the ranks that are left, and all that they have started. They are not reported.
    pub fn end_ranks(&mut self) -> io::Result<()> {
        if let Some(profile) = self.profile.take() {
            self.report(&Report::Profile(Box::new(profile.finish(&self.ranks))));
        }
        let Some(uplink) = &mut self.uplink else { return Ok(()) };
        if self.finishing && os::children::any() {
            return leftovers::kill(uplink);
        }
        leftovers::cut_short(&mut self.ranks, uplink)
    }

    fn timeout(&mut self) -> io::Result<Option<Duration>> {
        let idle = self.world.relay.rest(self.registry)?;
        if self.stopped || idle == Some(Duration::ZERO) || self.next.is_due(&self.ranks) {
            return Ok(Some(Duration::ZERO));
        }
        let due = self.next_review.into_iter().chain(self.replacements.deadline()).min();
        let review = due.map(|due| due.saturating_duration_since(Instant::now()));
        let tick = self.lease.as_ref().map(|lease| lease.ticker.time_left());
        Ok([idle, review, tick, self.snapshots.time_left(), self.upstream_time_left()]
            .into_iter()
            .flatten()
            .min())
    }

    fn upstream_time_left(&self) -> Option<Duration> {
        self.uplink.as_ref()?.upstream.time_left()
    }

    fn dispatch(&mut self, event: &Event) -> io::Result<()> {
        match (Source::of(event.token()), &mut self.uplink) {
            (None, _) if self.next.notify(event) => {}
            (None, _) => self.world.relay.notify(event),
            (Some(Source::StatusSocket), _) => self.snapshots.accept(self.registry),
            (Some(Source::StallTimer), _) => self.look_for_stall(),
            (Some(Source::Head), _) => self.take_orders()?,
            (Some(Source::Input), Some(uplink)) => uplink.feed_input(),
            (Some(Source::Output(proc, stream)), Some(uplink)) => {
                uplink.forward(proc, stream);
                if event.is_read_closed() && self.next_review.is_some() {
                    self.review_soon();
                }
            }
            (Some(Source::Waker | Source::Standing | Source::Input | Source::Output(..)), _) => {}
            (Some(Source::Listener), _) => {
                self.attach_socket.accept(self.registry).context("can't accept a rank")?
            }
            (Some(Source::Caller(number)), _) => {
                self.attach_socket
                    .read_socket(number, self.registry)
                    .into_iter()
                    .for_each(|caller| self.answer(caller));
                if self.uplink.is_none() && !self.attached && !self.attach_socket.has_waiting() {
                    self.stopped = true;
                }
            }
            (Some(Source::Member(proc)), _) => {
                if let Some(local) = self.ranks.iter().position(|rank| rank.proc == proc) {
                    self.read_socket(local, false)
                }
            }
            (Some(Source::Signals), _) => self.take_signals()?,
        }
        Ok(())
    }

    /// Those behind the addresses of the next program wait until it has started.
    fn take_orders(&mut self) -> io::Result<()> {
        while !self.stopped
            && !matches!(self.next, NextWorld::Prepared(_, Some(_)))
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
                Order::NodeDead(node) => {
                    self.dead_nodes.push(node);
                    self.world.relay.request(RelayRequest::NodeDead(node));
                }
                Order::Snapshot => self.snapshots.start(true),
                Order::Inquire { wants_stacks } => self.snapshots.inquire(wants_stacks),
                Order::Proceed => self.release_held(),
                Order::Signal(number) => {
                    Signal::from_named_raw(number).into_iter().for_each(|signal| self.pass_on(signal))
                }
                Order::Suspend(suspended) => {
                    let signal = if suspended { Signal::STOP } else { Signal::CONT };
                    self.ranks.iter().for_each(|rank| rank.signal(signal));
                }
                Order::Release => self.ranks.iter().for_each(Rank::release),
                Order::Quit(status) => tasks::quit(&self.ranks, status),
                Order::Replace(restart, cpus) => self.replace(restart, cpus),
                Order::Verdict(verdict) => self.take_verdict(verdict),
                Order::PrepareNext => self.next.prepare(),
                Order::Bulletin(addresses) => self.next.introduce(addresses.read()?),
                _ => return Err(invalid("the head has given an order out of turn")),
            }
        }
        Ok(())
    }

    /// The whole job is over.
    fn leave(&mut self) {
        self.stopped = true;
        self.announce_end();
    }

    /// Tells other jobs that the present program is over.
    fn announce_end(&mut self) {
        self.world.relay.request(RelayRequest::Leave);
        // If the standing daemon can't be told, the other jobs see this one die.
        let _ = self.world.relay.rest(self.registry);
    }

    fn keep_lease(&mut self) {
        let Some(lease) = &mut self.lease else { return };
        match lease.ticker.take_tick().then(|| lease.tick()) {
            Some(true) => self.world.relay.request(RelayRequest::Tick { lease: lease.ticker.lease }),
            Some(false) => self.lose_lease(),
            None => {}
        }
    }

    fn lose_lease(&mut self) {
        self.report(&Report::LeaseLost);
        self.uplink.iter_mut().for_each(|uplink| uplink.is_cut_off = true);
        self.stopped = true;
    }

    fn take_relay_events(&mut self) {
        while let Some(event) = self.world.relay.take_event().unwrap_or_else(|error| self.give_up(&error)) {
            match event {
                RelayEvent::Detached { proc, stage } => self.finish_detaching(self.world.local(proc), stage),
                RelayEvent::Ticked(Some(renewal)) => {
                    // Granted at once, so that the relay's own lease runs out only if the relay stops
                    // answering.
                    self.world.relay.request(RelayRequest::Grant(renewal.grant()));
                    if let Some((lease, uplink)) = self.lease.as_mut().zip(self.uplink.as_mut())
                        && let Some(renewal) = lease.renewal(renewal)
                    {
                        uplink.upstream.renew(renewal, lease.reaches_head);
                    }
                }
                RelayEvent::Ticked(None) => self.lose_lease(),
                RelayEvent::Lane { rank, peer, is_open } => self.snapshots.note_lane(rank, peer, is_open),
                RelayEvent::Spawn(request) => self.report(&Report::Spawn(request)),
                RelayEvent::Repair(request) => self.request_repair(request),
                RelayEvent::Seated(proc) => self.report_seated(proc),
                RelayEvent::Vacated(dead) => self.replacements.note_vacancy(dead),
                RelayEvent::Corrupt { proc, how } => {
                    if self.uplink.is_none() {
                        complain(format_args!("the program {}", Exit::Corrupt(how.clone())));
                    }
                    self.ranks[self.world.local(proc)].kill_as_corrupt(how);
                }
                RelayEvent::Unreachable { node, cause } => {
                    tracing::debug!(node = node.0, "a lane has broken: {cause}");
                    self.report(&Report::Unreachable { node, cause, program: self.world.spec.number });
                }
            }
        }
    }

    /// The standing daemon is lost, so this node dies.
    fn give_up(&mut self, cause: &io::Error) -> Option<RelayEvent> {
        if let Some(uplink) = self.uplink.as_mut().filter(|_| !self.stopped) {
            uplink.upstream.link.send(&Report::Leaving(cause.to_string()));
            uplink.is_cut_off = cause.kind() == io::ErrorKind::TimedOut;
        }
        self.stopped = true;
        None
    }

    fn report(&mut self, report: &Report) {
        if let Some(uplink) = &mut self.uplink {
            uplink.upstream.link.send(report);
        }
    }
}
