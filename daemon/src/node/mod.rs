//! The daemon of one node: how it starts, starts its ranks, and cleans up after them.
//!
//! However the job ends, the daemon exits only when all its descendants have gone.

mod abi;
mod attach;
mod carrier;
mod census;
mod daemon;
mod idle;
mod lease;
mod leftovers;
mod memory;
mod program;
mod rank;
mod service;
mod source;
pub mod standing;
mod tasks;
mod traffic;
mod uplink;
mod world;

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::net::Ipv4Addr;

use mio::{Poll, Registry};
use nix::sys::signal::Signal;
use outrigger_proto::{Node, Placement, Proc};
use rustix::stdio::{dup2_stdin, dup2_stdout, stdin, stdout};

use self::attach::Door;
use self::census::Census;
use self::daemon::Daemon;
use self::idle::Strategy;
use self::lease::Lease;
use self::rank::Rank;
use self::source::Source;
use self::standing::Charter;
pub use self::tasks::Tasks;
use self::uplink::Uplink;
use self::world::{Draft, Terms, World};
use crate::Context;
use crate::cli::RunOptions;
use crate::fabric::{Address, JobId};
use crate::job::{Job, Order, Program, Report};
use crate::os::{self, Inherited, Machine, Pulse, children};
use crate::status::desk::Part;
use crate::venue::{self, Venue};

/// Why the daemon gives up, and the job's exit status then.
struct Failure(u8, io::Error);

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure(1, error)
    }
}

/// Serves the head that is connected to standard input. If that is on another host, standard output is the
/// [`Pulse`] to it. Without `tasks`, it starts the ranks.
pub fn serve_head(tasks: Option<Tasks>) -> io::Result<()> {
    const MISUSE: &str = "the daemon is started by mpiexec, and found none on its standard input";
    if stdin().is_terminal() {
        return Err(io::Error::other(MISUSE));
    }
    Inherited::take_over()?;
    os::pass_over_signals()?;
    children::adopt_orphans()?;
    let mut poll = Poll::new()?;
    let registry = poll.registry().try_clone()?;
    let mut uplink = Uplink::open(&registry).context(MISUSE)?;
    let mut job: Job = match uplink.link.receive_blocking() {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
        job => job.context(MISUSE)?,
    };
    job.key = tasks.as_ref().map(|tasks| tasks.key).or_else(crate::remote::inherited_key).unwrap_or(job.key);
    if let Err(Failure(status, error)) = serve_job(&job, tasks, &mut uplink, &mut poll, &registry) {
        uplink.link.send(&Report::Failed { status, cause: crate::explain(&error) });
        uplink.link.flush(&registry)?;
    }
    children::sweep(&[])?;
    uplink.finish(&registry)
}

/// Serves the one rank that is connected to standard input, from a process of its own.
pub fn serve_singleton() -> io::Result<()> {
    rustix::net::sockopt::socket_type(stdin()).context("the daemon found no rank on its standard input")?;
    children::detach()?;
    os::pass_over_signals()?;
    let socket = stdin().try_clone_to_owned()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null).and_then(|()| dup2_stdout(&null))?;
    let mut poll = Poll::new()?;
    let registry = poll.registry().try_clone()?;
    // It has the settings that the variables would give to `mpiexec`.
    let options = RunOptions::read("outrigger", &["program".into()]).map_err(crate::invalid)?;
    let host =
        options.reach.interface.map_or(Ok(Ipv4Addr::LOCALHOST.into()), |interface| interface.address())?;
    let key = os::random()?;
    let placement = Placement::even(1, 1).starting_at(JobId::of(&key).first_proc());
    let (fabric, timeouts) = ((options.fabric, host), options.timeouts);
    let charter = Charter {
        node: Node(0),
        placement: placement.clone(),
        key,
        fabric,
        timeouts,
        strategy: Strategy::Sleep,
    };
    let slots = Machine::here()?.cores.len() as u32;
    let terms = Terms { charter, venue: None, fault_tolerant: false, crowded: false, slots, number: 0 };
    let world = Draft::new(terms, &registry)?.start(&[], &registry)?;
    let census = open_census(&world, String::new(), &Venue::find(None)?, &registry)?;
    let mut daemon = Daemon::new(&registry, None, vec![Rank::new(placement.first(), None)], world, census);
    daemon.door.let_in(socket, &registry)?;
    if daemon.door.has_waiting() { daemon.run(&mut poll) } else { Ok(()) }
}

fn serve_job(
    job: &Job,
    tasks: Option<Tasks>,
    uplink: &mut Uplink,
    poll: &mut Poll,
    registry: &Registry,
) -> Result<(), Failure> {
    let setting = job.program.environment.iter().find(|(name, _)| name == venue::VARIABLE);
    let venue = Venue::find(setting.map(|(_, value)| value.as_os_str()))?;
    let charter = Charter {
        node: job.node,
        placement: job.placement.clone(),
        key: job.key,
        fabric: (job.fabric, job.address),
        timeouts: job.timeouts,
        strategy: Strategy::of(job),
    };
    let terms = Terms {
        charter,
        venue: (!job.is_spawned).then(|| venue.clone()),
        fault_tolerant: job.fault_tolerant,
        crowded: job.crowded,
        slots: job.slots,
        number: 0,
    };
    let pulse = stdout().try_clone_to_owned().map(|socket| Pulse::start(socket).ok())?;
    let draft = Draft::new(terms, registry)?;
    let addresses = match draft.address.clone() {
        Some(ours) if job.placement.nodes() > 1 => trade(ours, uplink, registry)?,
        ours => Some(Vec::from_iter(ours)),
    };
    let Some(addresses) = addresses else { return Ok(()) };
    let world = draft.start(&addresses, registry)?;
    let mut door = Door::default();
    // Slurm signals its tasks itself. `nohup` holds for the whole job.
    let is_heeded = |&signal: &Signal| {
        tasks.is_none() && (signal != Signal::SIGHUP || !job.program.inherited.had_ignored(signal))
    };
    let heeded = os::ENDING_SIGNALS.into_iter().filter(is_heeded).chain([Signal::SIGCHLD]);
    let signals = os::catch(heeded, registry, Source::Signals.into())?;
    let ranks = match tasks {
        Some(tasks) => tasks.adopt(job, &mut door, registry)?,
        None => {
            start_ranks(job, &door.listen(registry).context("can't listen for ranks")?, uplink, registry)?
        }
    };
    if let Some(cpus) = os::cpu_set(&job.daemon_cpus) {
        rustix::thread::sched_setaffinity(None, &cpus).context("can't bind the daemon")?;
    }
    let paths: Vec<_> = job.program.parts.iter().map(|part| part.path.to_string_lossy()).collect();
    let census = open_census(&world, paths.join(" : "), &venue, registry)?;
    tracing::info!(job = %census.blank.job, node = job.node.0, ranks = ranks.len(), "started the ranks");
    let mut daemon = Daemon::new(registry, Some(uplink), ranks, world, census);
    (daemon.door, daemon.signals) = (door, Some(signals));
    daemon.lease = (job.placement.nodes() > 1).then(|| Lease::new(job.timeouts, pulse));
    let outcome = daemon.run(poll);
    Ok(outcome.and(daemon.end_ranks())?)
}

fn open_census(world: &World, program: String, venue: &Venue, registry: &Registry) -> io::Result<Census> {
    let charter = &world.terms.charter;
    let blank = Part::new(charter.job(), charter.node, &world.terms.welcome(), program);
    Census::new(
        Part { standing: world.service.standing_pid(), ..blank },
        world.memory.clone(),
        venue,
        registry,
    )
}

/// Trades addresses through the head. `None` if the job is stopped meanwhile.
fn trade(ours: Address, uplink: &mut Uplink, registry: &Registry) -> io::Result<Option<Vec<Address>>> {
    uplink.link.send(&Report::Listening(ours));
    uplink.link.flush_blocking(registry)?;
    let Order::Peers(addresses) = uplink.link.receive_blocking()? else { return Ok(None) };
    Ok(Some(addresses))
}

fn start_ranks(
    job: &Job,
    socket: &str,
    uplink: &mut Uplink,
    registry: &Registry,
) -> Result<Vec<Rank>, Failure> {
    let Program { inherited, merged_output, .. } = &job.program;
    let start = |(proc, cpus): (u32, &Vec<usize>)| {
        let mut command = program::command(job, Proc(proc), socket)?;
        let (path, rank) = (command.get_program().to_owned(), job.placement.rank_of(Proc(proc)));
        let doing = format_args!("can't start rank {rank}");
        uplink.connect(Proc(proc), &mut command, [*merged_output, rank == 0], registry).context(doing)?;
        let pid = children::spawn_rank(command, *inherited, os::cpu_set(cpus))
            .context(format_args!("can't run '{}'", path.display()))
            .map_err(|error| Failure(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }, error))?;
        Ok(Rank::new(Proc(proc), Some(pid)))
    };
    job.placement.procs_on(job.node).zip(&job.rank_cpus).map(start).collect()
}
