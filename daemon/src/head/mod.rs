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
pub mod spawned;
mod tags;
mod verdict;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use mio::{Events, Poll, Token, Waker};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use outrigger_proto::{Node, Placement, Proc};

use self::deaths::Court;
use self::launch::{Daemon, Launch, Refusal};
use self::output::Output;
use self::spawned::{Fate, Spawned};
use self::tags::Tags;
use self::verdict::Verdict;
use crate::cli::RunOptions;
use crate::fabric::Address;
use crate::job::{Exit, Order, Report, Stream};
use crate::os::{self, Inherited, children};
use crate::remote::gather::Gathering;
use crate::remote::starter;
use crate::status::desk::{Answer, Desk};
use crate::timeouts::Timeouts;
use crate::venue::Venue;

const SIGNALS: Token = Token(usize::MAX);
const NEWS: Token = Token(usize::MAX - 1);
const DESK: Token = Token(usize::MAX - 2);

/// After a signal, how long we wait for a daemon that is stuck, and then for the reader of the output.
const GRACE: Duration = Duration::from_secs(2);

/// Runs a job to its end, and returns its exit status.
pub fn run(options: RunOptions) -> io::Result<u8> {
    run_to_its_fate(options).map(|(status, _)| status)
}

fn run_to_its_fate(options: RunOptions) -> io::Result<(u8, Fate)> {
    let inherited = Inherited::take_over()?;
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
    head.supervise()?;
    head.finish()
}

/// What one of [`os::ending_signals`] makes of the job.
fn ending(signal: Signal) -> Refusal {
    match signal {
        Signal::SIGALRM => (124, "the time limit has passed; ending the job".into()),
        _ => (Exit::Signal(signal as i32).status(), format!("got {signal}; ending the job")),
    }
}

/// From the threads that wait on the user's descriptors.
enum News {
    Input(io::Result<Vec<u8>>),
    Written { proc: Proc, stream: Stream, bytes: usize },
    Unwritable(Stream, io::Error),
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
    addresses: BTreeMap<Node, Address>,
    input: Option<Sender<()>>,
    output: Output,
    verdict: Verdict,
    timeouts: Timeouts,
    court: Option<Court>,
    spawned: Spawned,
    /// Where `outrigger status` asks about the nodes on other hosts.
    desk: Desk,
    /// Why the user's input or output is incomplete.
    lost_data: Option<String>,
    /// Slurm sees to signals, and kills the head with the last rank of its node.
    in_step: bool,
    stopping: bool,
    daemons_cleaned_up: bool,
    unflushed: usize,
    /// Set by a signal.
    deadline: Option<Instant>,
}

impl Head {
    fn start(options: &RunOptions, launch: Launch, inherited: Inherited) -> io::Result<Head> {
        let poll = Poll::new()?;
        let suspension = (!Inherited::ignores(Signal::SIGTSTP)).then_some(Signal::SIGTSTP);
        let signals = os::catch(os::ending_signals().chain(suspension), poll.registry(), SIGNALS)?;
        let (sender, news) = crossbeam_channel::unbounded();
        let bell = Bell(sender, Arc::new(Waker::new(poll.registry(), NEWS)?));
        let placement = launch.layout.placement.clone();
        let output = Output::new(bell.clone(), Tags::of(options, &placement));
        let program = launch.program(options, inherited, output.shares_pipes())?;
        Ok(Head {
            verdict: Verdict::new(placement.clone(), launch.layout.places(), options.with_ft.is_some()),
            desk: Desk::open(&Venue::find(None)?, poll.registry(), DESK)?,
            daemons: launch.start(options, &program, poll.registry())?,
            poll,
            signals,
            bell,
            news,
            placement,
            addresses: BTreeMap::new(),
            input: None,
            output,
            timeouts: options.timeouts,
            court: None,
            spawned: Spawned::new(options, inherited),
            lost_data: None,
            in_step: false,
            stopping: false,
            daemons_cleaned_up: true,
            unflushed: 0,
            deadline: None,
        })
    }

    /// Returns when all daemons have gone, or a signal's grace has run out.
    fn supervise(&mut self) -> io::Result<()> {
        self.run_while(|head| head.daemons.iter().any(|daemon| daemon.link.is_some()))?;
        self.court = None;
        self.run_while(|head| {
            !head.spawned.is_empty() && !head.verdict.is_cut_short() && head.deadline.is_none()
        })?;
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
        self.deadline = self.deadline.map(|_| Instant::now() + GRACE);
        self.run_while(|head| head.unflushed > 0)?;
        self.lost_data.iter().for_each(crate::complain);
        let incomplete = self.lost_data.is_some() || self.unflushed > 0;
        Ok(self.verdict.status().max(incomplete.into()))
    }

    fn run_while(&mut self, busy: impl Fn(&Head) -> bool) -> io::Result<()> {
        let mut events = Events::with_capacity(64);
        while busy(self) && self.deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let timeout = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let timeout = timeout.into_iter().chain(self.court.as_ref().map(Court::time_left)).min();
            os::poll(&mut self.poll, &mut events, timeout)?;
            for event in &events {
                match event.token() {
                    SIGNALS => self.take_signals()?,
                    NEWS => self.take_news(),
                    DESK => self.take_visitors(),
                    Token(token @ spawned::FIRST_TOKEN..) => {
                        if let Some((status, fate)) = self.spawned.reap(token)? {
                            self.verdict.spawned_ended(status, fate);
                        }
                    }
                    Token(node) => self.take_reports(Node(node as u32))?,
                }
            }
            self.hold_court()?;
            if self.verdict.is_over() && !std::mem::replace(&mut self.stopping, true) {
                self.order_all(&Order::Stop);
            }
            match self.verdict.take_lines() {
                lines if self.in_step => lines.iter().for_each(crate::complain),
                lines => lines.iter().try_for_each(|line| self.output.say(line))?,
            }
            self.flush_links()?;
        }
        Ok(())
    }

    fn flush_links(&mut self) -> io::Result<()> {
        let mut links = self.daemons.iter_mut().filter_map(|daemon| daemon.link.as_mut());
        links.try_for_each(|link| link.flush(self.poll.registry()))
    }

    fn take_signals(&mut self) -> io::Result<()> {
        while let Some(caught) = self.signals.read_signal()? {
            let signal = Signal::try_from(caught.ssi_signo as i32)?;
            if self.in_step {
                continue;
            }
            if signal == Signal::SIGTSTP {
                self.suspend()?;
                continue;
            }
            let (status, line) = ending(signal);
            self.verdict.end(status, Some(line));
            if !self.spawned.is_empty() {
                self.verdict.spawned_interrupted(status);
            }
            self.deadline.get_or_insert_with(|| Instant::now() + GRACE);
        }
        Ok(())
    }

    fn take_news(&mut self) {
        while let Ok(news) = self.news.try_recv() {
            match news {
                News::Input(chunk) => {
                    if let Err(error) = &chunk {
                        self.lost_data = Some(format!("can't read standard input: {error}"));
                    }
                    self.order(self.placement.first(), &Order::Input(chunk.unwrap_or_default()));
                }
                News::Written { proc, stream, bytes } => {
                    self.order(proc, &Order::Written { proc, stream, bytes })
                }
                News::Unwritable(stream, error) => {
                    if error.kind() != ErrorKind::BrokenPipe {
                        self.lost_data = Some(format!("can't write the job's output: {error}"));
                    }
                    self.output.carried_by(stream).for_each(|stream| self.order_all(&Order::Close(stream)));
                }
                News::Flushed => self.unflushed -= 1,
            }
        }
    }

    fn take_visitors(&mut self) {
        // Before the introductions, a daemon takes any other order for the end.
        let has_started = self.court.is_some() || self.placement.nodes() == 1;
        let is_afar = |daemon: &Daemon| has_started && daemon.pid.is_none() && daemon.link.is_some();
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
            Report::Listening(address) => {
                self.addresses.insert(from, address);
                if self.addresses.len() == self.daemons.len() {
                    self.order_all(&Order::Peers(self.addresses.values().cloned().collect()));
                    self.court = Some(Court::new(self.placement.nodes(), self.timeouts));
                }
            }
            Report::InputWanted => {
                let input = self.input.take().map_or_else(|| input::start(self.bell.clone()), Ok)?;
                self.input.insert(input).send(()).map_err(io::Error::other)?;
            }
            Report::Output { proc, stream, bytes } => self.output.write(proc, stream, bytes)?,
            Report::Attached => self.verdict.attached(),
            Report::Aborted { proc, code } => self.verdict.aborted(proc, code),
            Report::Ended { proc, end } => self.verdict.ended(proc, end),
            Report::Spawn(request) => {
                if let Err(error) = self.spawned.start(&request, self.poll.registry()) {
                    self.output.say(&format!("can't spawn a job: {}", crate::explain(&error)))?;
                }
            }
            Report::Renewal(renewal) => self.renew(from, &renewal),
            Report::LeaseLost => self.court.iter_mut().for_each(|court| court.lease_lost(from)),
            Report::Leaving(cause) => match &mut self.court {
                Some(court) => court.leaving(from, cause),
                None => self.verdict.node_died(from, &cause, false),
            },
            Report::Unreachable { node, cause } => {
                if let Some(court) = &mut self.court {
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
