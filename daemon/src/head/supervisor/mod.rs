//! The head's loop: it takes the daemons' reports, signals and the user's input and output, and gives orders.
//!
//! [`deaths`] handles leases and dead nodes, [`programs`] introduces the daemons to each other, [`diagnosis`] tells why
//! the job is stuck or has crashed, [`debugger`] lists its processes, and [`signals`] winds it down.

mod deaths;
mod debugger;
mod diagnosis;
mod programs;
mod repairs;
mod signals;

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use mio::{Events, Poll, Token, Waker};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use outrigger_proto::restart::Restarts;
use outrigger_proto::{Node, Placement};

use self::debugger::Debugger;
use self::diagnosis::Diagnosis;
use super::exit_codes::ExitCodes;
use super::launch::{DaemonHandle, Launch};
use super::liveness::Liveness;
use super::outcome::Outcome;
use super::profile::JobProfile;
use super::spawned::Spawned;
use super::stdio::input;
use super::stdio::notifier::{Notifier, StdioEvent};
use super::stdio::output::Output;
use crate::error::explain;
use crate::job::{Bulletin, LaunchTree, Order, Report, Timeouts, abort_status};
use crate::lanes::NodeAddress;
use crate::log::complain;
use crate::options::RunOptions;
use crate::os::socket_names::SocketNames;
use crate::os::{self, Inherited};
use crate::status::socket::{StatusAnswer, StatusSocket};

const SIGNALS: Token = Token(usize::MAX);
const STDIO: Token = Token(usize::MAX - 1);
const STATUS: Token = Token(usize::MAX - 2);

/// Once the job is to be killed, how long we wait for a daemon that is stuck, and then for the reader of the
/// output.
const KILL_TIMEOUT: Duration = Duration::from_secs(3);

/// How far the daemons have been told to end the job.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Running,
    Finishing,
    Stopping,
}

/// The job has been asked to end.
struct Grace {
    began: Instant,
    /// `None` once it is over.
    ends: Option<Instant>,
    sent: Vec<Signal>,
}

/// The signals that the head acts on.
fn caught() -> impl Iterator<Item = Signal> {
    let suspension = (!Inherited::ignores(Signal::SIGTSTP)).then_some([Signal::SIGTSTP, Signal::SIGCONT]);
    os::ending_signals()
        .chain(os::USER_SIGNALS)
        .chain([Signal::SIGCHLD])
        .chain(suspension.into_iter().flatten())
}

/// The MPI programs that the job's ranks run one after another.
struct Programs {
    /// How many have run before the present one.
    number: u32,
    /// By node. That of a dead one stays, as a placeholder.
    addresses: Vec<Option<NodeAddress>>,
    /// The nodes that have yet to be ready for the next program, while one is being prepared.
    awaited: Option<BTreeSet<Node>>,
    /// How many have yet to be ready for the first.
    unheard: u32,
}

impl Programs {
    fn new(nodes: u32) -> Programs {
        Programs { number: 0, addresses: vec![None; nodes as usize], awaited: None, unheard: nodes }
    }

    fn has_begun(&self) -> bool {
        self.unheard == 0
    }

    fn peers(&self) -> Bulletin {
        Bulletin::new(Bulletin::PLAN + 1 + self.number, &Vec::from_iter(self.addresses.iter().flatten()))
    }
}

pub struct Head {
    poll: Poll,
    signals: SignalFd,
    notifier: Notifier,
    stdio_events: Receiver<StdioEvent>,
    placement: Placement,
    daemons: Vec<DaemonHandle>,
    /// The nodes whose links have orders to write.
    unsent: BTreeSet<Node>,
    tree: LaunchTree,
    /// The latest, for a daemon that has missed it.
    bulletin: Bulletin,
    programs: Programs,
    input: Option<Sender<()>>,
    /// The node of the rank that gets standard input.
    reader: Node,
    exit_codes: Option<ExitCodes>,
    output: Output,
    pub outcome: Outcome,
    timeouts: Timeouts,
    liveness: Option<Liveness>,
    restarts: Restarts,
    spawned: Spawned,
    diagnosis: Diagnosis,
    debugger: Debugger,
    profile: Option<JobProfile>,
    /// Where `outrigger status` asks about the nodes on other hosts.
    status_socket: StatusSocket,
    /// The user's input or output is incomplete.
    has_lost_data: bool,
    /// Slurm sees to signals, and kills the head with the last rank of its node.
    in_step: bool,
    /// In a step, the live nodes that have tasks which are yet to finalize.
    unfinalized: BTreeSet<Node>,
    is_spawned: bool,
    is_suspended: bool,
    phase: Phase,
    grace: Option<Grace>,
    pub daemons_cleaned_up: bool,
    /// How many output threads have yet to finish.
    unflushed: usize,
    /// When to give up on the daemons or the output, after the grace period.
    deadline: Option<Instant>,
}

impl Head {
    pub fn start(options: &RunOptions, launch: Launch, inherited: Inherited) -> io::Result<Head> {
        let poll = Poll::new()?;
        let signals = os::catch(caught(), poll.registry(), SIGNALS)?;
        let (sender, stdio_events) = crossbeam_channel::unbounded();
        let notifier = Notifier(sender, Arc::new(Waker::new(poll.registry(), STDIO)?));
        let placement = launch.layout.placement.clone();
        let output = Output::new(notifier.clone(), &options.output, &launch.layout)?;
        let program = launch.program(options, inherited, output.shares_pipes())?;
        let plan = launch.plan(options, program);
        let mut head = Head {
            unsent: BTreeSet::new(),
            exit_codes: options.output.print_all_exitcodes.then(|| ExitCodes::new(&launch.layout)),
            tree: launch.tree(options),
            bulletin: Bulletin::new(Bulletin::PLAN, &plan),
            outcome: Outcome::new(placement.clone(), launch.layout.places(), options.with_ft.is_some()),
            programs: Programs::new(placement.nodes()),
            profile: JobProfile::new(options)?,
            restarts: Restarts::new(placement.clone(), options.repair.max_restarts),
            spawned: Spawned::new(options, &launch, inherited),
            diagnosis: Diagnosis::new(&options.diagnosis),
            debugger: Debugger::new(placement.nodes(), plan.oversight.holds_ranks),
            status_socket: StatusSocket::open(&SocketNames::find(None)?, poll.registry(), STATUS)?,
            daemons: launch.start(options, poll.registry())?,
            poll,
            signals,
            notifier,
            stdio_events,
            placement,
            input: None,
            reader: Node(0),
            output,
            timeouts: options.timeouts,
            liveness: None,
            has_lost_data: false,
            in_step: false,
            unfinalized: BTreeSet::new(),
            is_spawned: options.parentage.is_some(),
            is_suspended: false,
            phase: Phase::Running,
            grace: None,
            daemons_cleaned_up: true,
            unflushed: 0,
            deadline: None,
        };
        head.send_bulletin();
        head.flush_links()?;
        Ok(head)
    }

    /// Makes this the head of a step whose tasks Slurm has started.
    pub fn enter_step(&mut self) {
        self.in_step = true;
        self.unfinalized = (0..self.placement.nodes()).map(Node).collect();
    }

    /// Whether the daemons have started their ranks. Until then, a daemon takes any order but a bulletin as the
    /// job's end.
    fn has_started(&self) -> bool {
        self.programs.has_begun() || self.placement.nodes() == 1
    }

    fn has_daemons(&self) -> bool {
        self.daemons.iter().any(|daemon| daemon.link.is_some())
    }

    /// Returns when all daemons have gone, or are past the deadline.
    pub fn supervise(&mut self) -> io::Result<()> {
        self.run_while(Head::has_daemons)?;
        self.liveness = None;
        self.run_while(|head| !head.spawned.is_empty() && !head.outcome.is_cut_short())?;
        self.daemons_cleaned_up &= self.spawned.is_empty();
        self.spawned.abandon();
        for daemon in &mut self.daemons {
            self.daemons_cleaned_up &= daemon.link.take().is_none();
        }
        Ok(())
    }

    /// Waits for the last output to be written.
    pub fn finish(mut self) -> io::Result<u8> {
        if let Some(codes) = &self.exit_codes {
            self.output.print(codes.line())?;
        }
        if let Some((table, is_lost)) = self.profile.take().map(|profile| profile.finish(&self.placement)) {
            self.has_lost_data |= is_lost;
            self.say(&table)?;
        }
        self.unflushed = self.output.finish();
        self.deadline = self.deadline.map(|_| Instant::now() + KILL_TIMEOUT);
        self.run_while(|head| head.unflushed > 0)?;
        let incomplete = self.has_lost_data || self.unflushed > 0;
        Ok(self.outcome.status().max(incomplete.into()))
    }

    fn run_while(&mut self, busy: impl Fn(&Head) -> bool) -> io::Result<()> {
        let mut events = Events::with_capacity(64);
        while busy(self) && self.deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let due = self.deadline.or(self.grace.as_ref().and_then(|grace| grace.ends));
            let due = due.into_iter().chain(self.diagnosis.due()).min();
            let timeout = due.map(|due| due.saturating_duration_since(Instant::now()));
            let timeout = timeout.into_iter().chain(self.liveness.as_ref().map(Liveness::time_left)).min();
            os::poll(&mut self.poll, &mut events, timeout)?;
            for event in &events {
                match event.token() {
                    SIGNALS => self.take_signals()?,
                    STDIO => self.take_stdio_events()?,
                    STATUS => self.accept_status_clients(),
                    Token(node) => {
                        self.unsent.extend(event.is_writable().then_some(Node(node as u32)));
                        self.take_reports(Node(node as u32))?
                    }
                }
            }
            self.check_liveness()?;
            self.diagnose()?;
            self.advance_repairs()?;
            self.wind_down();
            self.outcome.take_lines().iter().try_for_each(|line| self.say(line))?;
            self.flush_links()?;
        }
        Ok(())
    }

    fn flush_links(&mut self) -> io::Result<()> {
        // Slurm kills the head of a step with the last task of node 0, so that node is the last to be told to stop.
        while let Some(node) = if self.in_step { self.unsent.pop_last() } else { self.unsent.pop_first() } {
            if let Some(link) = &mut self.daemons[node.0 as usize].link {
                link.flush(self.poll.registry())?;
            }
        }
        Ok(())
    }

    fn say(&mut self, line: &str) -> io::Result<()> {
        if self.in_step {
            complain(line);
            return Ok(());
        }
        self.output.say(line)
    }

    fn take_stdio_events(&mut self) -> io::Result<()> {
        while let Ok(event) = self.stdio_events.try_recv() {
            match event {
                StdioEvent::Input(chunk) => {
                    if let Err(error) = &chunk {
                        self.has_lost_data = true;
                        self.say(&format!("can't read standard input: {error}"))?;
                    }
                    self.order_node(self.reader, &Order::Input(chunk.unwrap_or_default()));
                }
                StdioEvent::Written(node, pieces) => self.order_node(node, &Order::Written(pieces)),
                StdioEvent::Unread(stream) => {
                    self.output.carried_by(stream).for_each(|stream| self.order_all(&Order::Close(stream)))
                }
                StdioEvent::Unwritten(error) => {
                    self.has_lost_data = true;
                    self.say(&format!(
                        "can't write the job's output: {error}; what can't be written is dropped"
                    ))?;
                }
                StdioEvent::Flushed => self.unflushed -= 1,
            }
        }
        Ok(())
    }

    fn accept_status_clients(&mut self) {
        let is_remote =
            |daemon: &DaemonHandle| self.has_started() && daemon.pid.is_none() && daemon.link.is_some();
        let remote = (0..).map(Node).zip(&self.daemons).filter(|(_, daemon)| is_remote(daemon));
        let nodes: Vec<_> = remote.map(|(node, _)| node).collect();
        if self.status_socket.accept(&nodes, self.poll.registry()) {
            nodes.into_iter().for_each(|node| self.order_node(node, &Order::Snapshot));
        }
    }

    fn take_reports(&mut self, node: Node) -> io::Result<()> {
        while let Some(link) = &mut self.daemons[node.0 as usize].link {
            match link.receive_ahead() {
                Ok(Some(report)) => self.take_report(node, report)?,
                Ok(None) => break,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.declare_dead(node)?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn take_report(&mut self, from: Node, report: Report) -> io::Result<()> {
        match report {
            Report::Branching(address) => self.branching(from, address),
            Report::Missed(number) => self.resend_bulletin(from, number),
            Report::Listening(address) => self.listening(from, address)?,
            Report::NextProgram => self.prepare_next_program(),
            Report::ReadyForNext(address) => self.ready_for_next(from, address),
            Report::Signalled(signal) => self.outcome.node_signalled(from, Signal::try_from(signal)?),
            Report::Leftovers(names) => self.say(&format!(
                "killing what the ranks left running on {}: {names}",
                self.outcome.place(from)
            ))?,
            Report::Awaiting(names) => self.say(&format!(
                "waiting for what the ranks left running on {}: {names}",
                self.outcome.place(from)
            ))?,
            Report::Finalized => self.finalized(from),
            Report::InputWanted => {
                self.reader = from;
                let input = self.input.take().map_or_else(|| input::start(self.notifier.clone()), Ok)?;
                self.input.insert(input).send(()).map_err(io::Error::other)?;
            }
            Report::Output { proc, stream, bytes } => self.output.write(proc, stream, bytes)?,
            Report::Attached => self.outcome.attached(),
            Report::Processes(processes) => self.list_processes(from, Some(processes)),
            Report::Blocked(is_blocked) => self.diagnosis.note_blocked(from, is_blocked),
            Report::Crashed { proc, crash } => self.tell_of_crash(proc, &crash)?,
            Report::Aborted { proc, code } => {
                let original = self.placement.original_of(proc);
                self.exit_codes.iter_mut().for_each(|codes| codes.ended(original, abort_status(code)));
                self.outcome.aborted(proc, code)
            }
            Report::Ended { proc, end } => self.rank_ended(proc, end),
            Report::Repair(request) => self.request_repair(*request),
            Report::Replaced(restart, proc) => self.replaced(restart, proc),
            Report::NotReplaced(restart, cause) => self.not_replaced(from, restart, &cause),
            Report::Spawn(request) => {
                if let Err(error) = self.spawned.start(*request) {
                    self.say(&format!("can't spawn a job: {}", explain(&error)))?;
                }
            }
            Report::Renewal(renewal) => self.renew(from, &renewal),
            Report::Alive(nodes) => self.vouched(from, nodes),
            Report::LeaseLost => self.liveness.iter_mut().for_each(|liveness| liveness.lease_lost(from)),
            Report::Leaving(cause) => match &mut self.liveness {
                Some(liveness) => liveness.leaving(from, cause),
                None => self.outcome.node_died(from, &cause, false),
            },
            Report::Unreachable { node, cause, program } => {
                if let Some(liveness) = self.liveness.as_mut().filter(|_| program == self.programs.number) {
                    liveness.lane_broke(from, node, cause);
                }
            }
            Report::Snapshot(part) => {
                self.diagnosis.take_answer(from, &part);
                self.status_socket.answer(from, &StatusAnswer::Node(part), self.poll.registry())
            }
            Report::Profile(sums) => self.profile.as_mut().map_or((), |profile| profile.sums.add(*sums)),
            Report::Failed { status, cause } => {
                self.outcome.end(status, Some(format!("on {}: {cause}", self.outcome.place(from))));
            }
        }
        Ok(())
    }

    /// The node's tasks have finalized, or it is dead.
    fn finalized(&mut self, node: Node) {
        if self.unfinalized.remove(&node) && self.unfinalized.is_empty() {
            self.outcome.release();
            self.order_all(&Order::Release);
        }
    }

    fn order_node(&mut self, node: Node, order: &Order) {
        if let Some(link) = &mut self.daemons[node.0 as usize].link {
            link.send(order);
            self.unsent.insert(node);
        }
    }

    fn order_all(&mut self, order: &Order) {
        (0..self.tree.nodes).for_each(|node| self.order_node(Node(node), order));
    }
}
