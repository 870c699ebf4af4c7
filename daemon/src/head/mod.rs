//! The head of a job, which the user knows as `mpiexec`.
//!
//! It starts the daemons, carries standard input and output, and alone decides when the job is over.
//! Its loop never blocks on the user's descriptors. It returns only when the job's processes have all
//! gone; if it is killed, the daemons see their links close and end the job themselves.

mod binding;
mod deaths;
mod hosts;
mod input;
mod launch;
mod layout;
mod lines;
mod output;
mod programs;
mod signals;
pub mod spawned;
mod tags;
mod verdict;

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use mio::{Events, Poll, Token, Waker};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use outrigger_proto::{Node, Placement, Proc};

use self::deaths::Court;
use self::launch::{Daemon, Launch};
use self::output::Output;
use self::programs::Programs;
use self::signals::{Grace, PATIENCE, Phase};
use self::spawned::{Fate, Spawned};
use self::tags::Tags;
use self::verdict::Verdict;
use crate::cli::RunOptions;
use crate::job::{Order, Report, Stream};
use crate::os::{self, Inherited, children};
use crate::remote::gather::Gathering;
use crate::remote::starter;
use crate::status::desk::{Answer, Desk};
use crate::timeouts::Timeouts;
use crate::venue::Venue;

const SIGNALS: Token = Token(usize::MAX);
const NEWS: Token = Token(usize::MAX - 1);
const DESK: Token = Token(usize::MAX - 2);

/// Runs a job to its end, and returns its exit status.
pub fn run(options: RunOptions) -> io::Result<u8> {
    run_to_its_fate(options).map(|(status, _)| status)
}

fn run_to_its_fate(options: RunOptions) -> io::Result<(u8, Fate)> {
    let inherited = Inherited::take_over()?;
    // They wait until there are ranks to pass them to.
    SigSet::from_iter(os::USER_SIGNALS).thread_block()?;
    children::adopt_orphans()?;
    // A shell leaves us such children with `> >(tee log)`.
    let strangers = children::list()?;
    if let Some(seconds) = options.timeout {
        nix::unistd::alarm::set(seconds);
    }
    for setting in options.mca.chunks(2) {
        crate::complain(format_args!("ignoring --mca {}", setting.join(" ")));
    }
    let mut starters = Vec::new();
    let launch = match Launch::prepare(&options, &mut starters) {
        Ok(launch) => launch,
        Err((status, reason)) => {
            starter::dismiss(starters, false);
            crate::complain(reason);
            return Ok((status, Fate::Unborn));
        }
    };
    let outcome =
        Head::start(&options, launch, inherited).and_then(|mut head| head.supervise().map(|()| head));
    starter::dismiss(starters, true);
    if !outcome.as_ref().is_ok_and(|head| head.daemons_cleaned_up) {
        children::sweep(&strangers)?;
    }
    let head = outcome?;
    let fate = head.verdict.fate();
    Ok((head.finish()?, fate))
}

/// Is the head of a job whose ranks Slurm has started, until the job is over.
pub(crate) fn preside(options: RunOptions, placement: Placement, gathering: Gathering) -> io::Result<u8> {
    let inherited = Inherited::take_over()?;
    let launch =
        Launch::of_step(&options, placement, gathering).map_err(|(_, reason)| io::Error::other(reason))?;
    let mut head = Head::start(&options, launch, inherited)?;
    head.in_step = true;
    head.unfinalized = (0..head.placement.nodes()).map(Node).collect();
    head.supervise()?;
    head.finish()
}

/// From the threads that wait on the user's descriptors.
enum News {
    Input(io::Result<Vec<u8>>),
    Written {
        proc: Proc,
        stream: Stream,
        bytes: usize,
    },
    /// The stream's reader has gone.
    Unread(Stream),
    /// Some output is lost.
    Unwritten(io::Error),
    Flushed,
}

#[derive(Clone)]
struct Bell(Sender<News>, Arc<Waker>);

impl Bell {
    /// Fails only when the head no longer listens.
    fn ring(&self, news: News) {
        let _ = self.0.send(news);
        let _ = self.1.wake();
    }
}

struct Head {
    poll: Poll,
    signals: SignalFd,
    bell: Bell,
    news: Receiver<News>,
    placement: Placement,
    daemons: Vec<Daemon>,
    programs: Programs,
    input: Option<Sender<()>>,
    output: Output,
    verdict: Verdict,
    timeouts: Timeouts,
    court: Option<Court>,
    spawned: Spawned,
    /// Where `outrigger status` asks about the nodes on other hosts.
    desk: Desk,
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
    daemons_cleaned_up: bool,
    unflushed: usize,
    /// When to give up on the daemons or the output, after the grace period.
    deadline: Option<Instant>,
}

impl Head {
    fn start(options: &RunOptions, launch: Launch, inherited: Inherited) -> io::Result<Head> {
        let poll = Poll::new()?;
        let signals = os::catch(signals::caught(), poll.registry(), SIGNALS)?;
        let (sender, news) = crossbeam_channel::unbounded();
        let bell = Bell(sender, Arc::new(Waker::new(poll.registry(), NEWS)?));
        let placement = launch.layout.placement.clone();
        let output = Output::new(bell.clone(), Tags::of(options, &placement));
        let program = launch.program(options, inherited, output.shares_pipes())?;
        Ok(Head {
            verdict: Verdict::new(placement.clone(), launch.layout.places(), options.with_ft.is_some()),
            programs: Programs::new(placement.nodes()),
            spawned: Spawned::new(options, launch.slots, inherited),
            desk: Desk::open(&Venue::find(None)?, poll.registry(), DESK)?,
            daemons: launch.start(options, &program, poll.registry())?,
            poll,
            signals,
            bell,
            news,
            placement,
            input: None,
            output,
            timeouts: options.timeouts,
            court: None,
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
        })
    }

    /// Before the introductions, a daemon takes any order for the end.
    fn has_started(&self) -> bool {
        self.programs.has_begun() || self.placement.nodes() == 1
    }

    fn has_daemons(&self) -> bool {
        self.daemons.iter().any(|daemon| daemon.link.is_some())
    }

    /// Returns when all daemons have gone, or are past the deadline.
    fn supervise(&mut self) -> io::Result<()> {
        self.run_while(Head::has_daemons)?;
        self.court = None;
        self.run_while(|head| !head.spawned.is_empty() && !head.verdict.is_cut_short())?;
        self.daemons_cleaned_up &= self.spawned.is_empty();
        self.spawned.abandon();
        for daemon in &mut self.daemons {
            self.daemons_cleaned_up &= daemon.link.take().is_none();
        }
        Ok(())
    }

    /// Waits for the last output to be written.
    fn finish(mut self) -> io::Result<u8> {
        self.unflushed = self.output.finish();
        self.deadline = self.deadline.map(|_| Instant::now() + PATIENCE);
        self.run_while(|head| head.unflushed > 0)?;
        let incomplete = self.has_lost_data || self.unflushed > 0;
        Ok(self.verdict.status().max(incomplete.into()))
    }

    fn run_while(&mut self, busy: impl Fn(&Head) -> bool) -> io::Result<()> {
        let mut events = Events::with_capacity(64);
        while busy(self) && self.deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let due = self.deadline.or(self.grace.as_ref().and_then(|grace| grace.ends));
            let timeout = due.map(|due| due.saturating_duration_since(Instant::now()));
            let timeout = timeout.into_iter().chain(self.court.as_ref().map(Court::time_left)).min();
            os::poll(&mut self.poll, &mut events, timeout)?;
            for event in &events {
                match event.token() {
                    SIGNALS => self.take_signals()?,
                    NEWS => self.take_news()?,
                    DESK => self.take_visitors(),
                    Token(node) => self.take_reports(Node(node as u32))?,
                }
            }
            self.hold_court()?;
            self.wind_down();
            self.verdict.take_lines().iter().try_for_each(|line| self.say(line))?;
            self.flush_links()?;
        }
        Ok(())
    }

    fn flush_links(&mut self) -> io::Result<()> {
        let mut links = self.daemons.iter_mut().filter_map(|daemon| daemon.link.as_mut());
        links.try_for_each(|link| link.flush(self.poll.registry()))
    }

    fn say(&mut self, line: &str) -> io::Result<()> {
        if self.in_step {
            crate::complain(line);
            return Ok(());
        }
        self.output.say(line)
    }

    fn take_news(&mut self) -> io::Result<()> {
        while let Ok(news) = self.news.try_recv() {
            match news {
                News::Input(chunk) => {
                    if let Err(error) = &chunk {
                        self.has_lost_data = true;
                        self.say(&format!("can't read standard input: {error}"))?;
                    }
                    self.order(self.placement.first(), &Order::Input(chunk.unwrap_or_default()));
                }
                News::Written { proc, stream, bytes } => {
                    self.order(proc, &Order::Written { proc, stream, bytes })
                }
                News::Unread(stream) => {
                    self.output.carried_by(stream).for_each(|stream| self.order_all(&Order::Close(stream)))
                }
                News::Unwritten(error) => {
                    self.has_lost_data = true;
                    self.say(&format!(
                        "can't write the job's output: {error}; what can't be written is dropped"
                    ))?;
                }
                News::Flushed => self.unflushed -= 1,
            }
        }
        Ok(())
    }

    fn take_visitors(&mut self) {
        let is_afar = |daemon: &Daemon| self.has_started() && daemon.pid.is_none() && daemon.link.is_some();
        let afar = (0..).map(Node).zip(&self.daemons).filter(|(_, daemon)| is_afar(daemon));
        let nodes: Vec<_> = afar.map(|(node, _)| node).collect();
        if self.desk.attend(&nodes, self.poll.registry()) {
            nodes.into_iter().for_each(|node| self.order_node(node, &Order::Census));
        }
    }

    fn take_reports(&mut self, node: Node) -> io::Result<()> {
        while let Some(link) = &mut self.daemons[node.0 as usize].link {
            match link.receive() {
                Ok(Some(report)) => self.take_report(node, report)?,
                Ok(None) => break,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.bury(node)?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn take_report(&mut self, from: Node, report: Report) -> io::Result<()> {
        match report {
            Report::Listening(address) => self.listening(from, address),
            Report::NextProgram => self.prepare_next_program(),
            Report::Vacant(address) => self.vacant(from, address),
            Report::Signalled(signal) => self.verdict.node_signalled(from, Signal::try_from(signal)?),
            Report::Leftovers(names) => self.say(&format!(
                "killing what the ranks left running on {}: {names}",
                self.verdict.place(from)
            ))?,
            Report::Awaiting(names) => self.say(&format!(
                "waiting for what the ranks left running on {}: {names}",
                self.verdict.place(from)
            ))?,
            Report::Finalized => self.finalized(from),
            Report::InputWanted => {
                let input = self.input.take().map_or_else(|| input::start(self.bell.clone()), Ok)?;
                self.input.insert(input).send(()).map_err(io::Error::other)?;
            }
            Report::Output { proc, stream, bytes } => self.output.write(proc, stream, bytes)?,
            Report::Attached => self.verdict.attached(),
            Report::Aborted { proc, code } => self.verdict.aborted(proc, code),
            Report::Ended { proc, end } => self.verdict.ended(proc, end),
            Report::Spawn(request) => {
                if let Err(error) = self.spawned.start(&request) {
                    self.say(&format!("can't spawn a job: {}", crate::explain(&error)))?;
                }
            }
            Report::Renewal(renewal) => self.renew(from, &renewal),
            Report::LeaseLost => self.court.iter_mut().for_each(|court| court.lease_lost(from)),
            Report::Leaving(cause) => match &mut self.court {
                Some(court) => court.leaving(from, cause),
                None => self.verdict.node_died(from, &cause, false),
            },
            Report::Unreachable { node, cause, program } => {
                if let Some(court) = self.court.as_mut().filter(|_| program == self.programs.number) {
                    court.lane_broke(from, node, cause);
                }
            }
            Report::Census(part) => self.desk.tell(from, &Answer::Part(part), self.poll.registry()),
            Report::Failed { status, cause } => {
                self.verdict.end(status, Some(format!("on {}: {cause}", self.verdict.place(from))));
            }
        }
        Ok(())
    }

    /// The node's tasks have finalized, or it is dead.
    fn finalized(&mut self, node: Node) {
        if self.unfinalized.remove(&node) && self.unfinalized.is_empty() {
            self.verdict.release();
            self.order_all(&Order::Release);
        }
    }

    /// To the daemon of `proc`.
    fn order(&mut self, proc: Proc, order: &Order) {
        self.order_node(self.placement.node_of(proc), order);
    }

    fn order_node(&mut self, node: Node, order: &Order) {
        if let Some(link) = &mut self.daemons[node.0 as usize].link {
            link.send(order);
        }
    }

    fn order_all(&mut self, order: &Order) {
        self.daemons.iter_mut().filter_map(|daemon| daemon.link.as_mut()).for_each(|link| link.send(order));
    }
}
