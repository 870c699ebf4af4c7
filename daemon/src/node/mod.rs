//! The daemon of one node: how it starts, starts its ranks, and cleans up after them.
//!
//! However the job ends, the daemon exits only when all its descendants have gone.

mod abi;
mod attach;
mod command;
mod daemon;
mod lease;
mod leftovers;
mod next_world;
mod profile;
mod rank;
mod relay_handle;
mod snapshots;
mod source;
mod stall;
mod starter;
mod tasks;
mod uplink;
mod world;

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::net::Ipv4Addr;

use mio::{Poll, Registry};
use nix::sys::signal::Signal;
use outrigger_proto::attach::LanePolicy;
use outrigger_proto::{Node, Placement};
use rustix::stdio::{dup2_stdin, dup2_stdout, stdin, stdout};

pub use self::abi::Replacer;
use self::attach::AttachSocket;
use self::daemon::Daemon;
use self::lease::Lease;
use self::profile::NodeProfile;
use self::rank::Rank;
use self::snapshots::SnapshotCollector;
use self::source::Source;
use self::stall::StallWatch;
use self::starter::RankStarter;
pub use self::tasks::Tasks;
use self::uplink::Uplink;
use self::world::{PendingWorld, World, WorldSpec};
use crate::error::{Context, explain, invalid};
use crate::job::{Credit, Job, NodeSnapshot, NodeSpec, Report};
use crate::lanes::JobId;
use crate::options::RunOptions;
use crate::os::socket_names::{self, SocketNames};
use crate::os::{self, Inherited, KeepAlive, Machine, children};
use crate::relay::{RelaySpec, Strategy};
use crate::remote::ticket::inherited_key;

/// Why the daemon gives up, and the job's exit status then.
struct Failure(u8, io::Error);

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure(1, error)
    }
}

/// Serves the head that is connected to standard input. If that is on another host, standard output is the
/// [`KeepAlive`] connection to it. Without `tasks`, it starts the ranks.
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
    let mut uplink =
        stdin().try_clone_to_owned().and_then(|socket| Uplink::over(socket, &registry)).context(MISUSE)?;
    let mut own: NodeSpec = match uplink.upstream.link.receive_blocking() {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
        own => own.context(MISUSE)?,
    };
    own.key = tasks.as_ref().map(|tasks| tasks.key).or_else(inherited_key).unwrap_or(own.key);
    if let Err(Failure(status, error)) = serve_job(own, tasks, &mut uplink, &mut poll, &registry) {
        uplink.upstream.link.send(&Report::Failed { status, cause: explain(&error) });
        uplink.upstream.link.flush(&registry)?;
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
    let options = RunOptions::read("outrigger", &["program".into()]).map_err(invalid)?;
    let host =
        options.reach.interface.map_or(Ok(Ipv4Addr::LOCALHOST.into()), |interface| interface.address())?;
    let key = os::random()?;
    let placement = Placement::even(1, 1).starting_at(JobId::of(&key).first_proc());
    let (fabric, timeouts) = ((options.fabric, host), options.timeouts);
    let relay_spec = RelaySpec {
        node: Node(0),
        placement: placement.clone(),
        key,
        fabric,
        timeouts,
        strategy: Strategy::Sleep,
        lanes: LanePolicy::OFF,
        checkpoint_memory: RelaySpec::checkpoint_limit(options.checkpoints.checkpoint_memory),
    };
    let slots = Machine::here()?.cores.len() as u32;
    let spec = WorldSpec {
        relay_spec,
        socket_names: None,
        fault_tolerant: false,
        crowding: Default::default(),
        slots,
        number: 0,
    };
    let world = PendingWorld::new(spec, &registry)?.start(&[], &registry)?;
    let snapshots = open_snapshots(&world, String::new(), &SocketNames::find(None)?, &registry)?;
    let mut daemon =
        Daemon::new(&registry, None, vec![Rank::new(&placement, placement.first(), None)], world, snapshots);
    daemon.attach_socket.add_connection(socket, &registry)?;
    if daemon.attach_socket.has_waiting() { daemon.run(&mut poll) } else { Ok(()) }
}

fn serve_job(
    own: NodeSpec,
    tasks: Option<Tasks>,
    uplink: &mut Uplink,
    poll: &mut Poll,
    registry: &Registry,
) -> Result<(), Failure> {
    uplink.credit = Credit::among(own.tree.nodes);
    uplink.upstream.join_tree(&own, registry)?;
    let Some(plan) = uplink.upstream.await_bulletin(registry)? else { return Ok(()) };
    let job = &Job { own, plan };
    let setting = job.plan.program.environment.iter().find(|(name, _)| name == socket_names::VARIABLE);
    let socket_names = SocketNames::find(setting.map(|(_, value)| value.as_os_str()))?;
    let relay_spec = RelaySpec {
        node: job.own.node,
        placement: job.plan.placement.clone(),
        key: job.own.key,
        fabric: (job.plan.fabric, job.own.address),
        timeouts: job.own.timeouts,
        strategy: Strategy::of(job),
        lanes: job.plan.lanes,
        checkpoint_memory: RelaySpec::checkpoint_limit(job.plan.checkpoint_memory),
    };
    let spec = WorldSpec {
        relay_spec,
        socket_names: (!job.plan.is_spawned).then(|| socket_names.clone()),
        fault_tolerant: job.plan.fault_tolerant,
        crowding: job.own.crowding,
        slots: job.plan.slots,
        number: 0,
    };
    let keep_alive = stdout().try_clone_to_owned().map(|socket| KeepAlive::start(socket).ok())?;
    let pending = PendingWorld::new(spec, registry)?;
    let addresses = match pending.address.clone() {
        Some(ours) if job.plan.placement.nodes() > 1 => {
            uplink.upstream.link.send(&Report::Listening(ours));
            uplink.upstream.await_bulletin(registry)?
        }
        ours => Some(Vec::from_iter(ours)),
    };
    let Some(addresses) = addresses else { return Ok(()) };
    let world = pending.start(&addresses, registry)?;
    drop(addresses);
    let mut attach_socket = AttachSocket::default();
    // Slurm signals its tasks itself. `nohup` holds for the whole job.
    let is_caught = |&signal: &Signal| {
        tasks.is_none() && (signal != Signal::SIGHUP || !job.plan.program.inherited.had_ignored(signal))
    };
    let caught = os::ENDING_SIGNALS.into_iter().filter(is_caught).chain([Signal::SIGCHLD]);
    let signals = os::catch(caught, registry, Source::Signals.into())?;
    let mut starter = None;
    let ranks = match tasks {
        Some(tasks) => tasks.adopt(job, &mut attach_socket, registry)?,
        None => {
            let socket = attach_socket.listen(registry).context("can't listen for ranks")?;
            starter.insert(RankStarter::new(job, socket)?).start_originals(uplink, registry)?
        }
    };
    if let Some(cpus) = os::cpu_set(&job.own.daemon_cpus) {
        rustix::thread::sched_setaffinity(None, &cpus).context("can't bind the daemon")?;
    }
    let paths: Vec<_> = job.plan.program.parts.iter().map(|part| part.path.to_string_lossy()).collect();
    let snapshots = open_snapshots(&world, paths.join(" : "), &socket_names, registry)?;
    tracing::info!(job = %snapshots.template.job, node = job.own.node.0, ranks = ranks.len(), "started the ranks");
    let profile = job.plan.is_profiled.then(|| NodeProfile::new(&job.plan.placement, &ranks));
    let mut daemon = Daemon::new(registry, Some(uplink), ranks, world, snapshots);
    (daemon.profile, daemon.starter) = (profile, starter);
    (daemon.attach_socket, daemon.signals) = (attach_socket, Some(signals));
    daemon.lease =
        (job.plan.placement.nodes() > 1).then(|| Lease::new(job.own.timeouts, job.own.tree, keep_alive));
    daemon.held = job.plan.oversight.holds_ranks.then(Vec::new);
    daemon.stall_watch = job.plan.oversight.stall.map(StallWatch::new);
    let outcome = daemon.run(poll);
    Ok(outcome.and(daemon.end_ranks())?)
}

fn open_snapshots(
    world: &World,
    program: String,
    socket_names: &SocketNames,
    registry: &Registry,
) -> io::Result<SnapshotCollector> {
    let relay_spec = &world.spec.relay_spec;
    let (placement, fault_tolerant) = (relay_spec.placement.clone(), world.spec.fault_tolerant);
    let template = NodeSnapshot::new(relay_spec.job(), relay_spec.node, placement, fault_tolerant, program);
    SnapshotCollector::new(
        NodeSnapshot { standing: world.relay.standing_pid(), ..template },
        world.memory.clone(),
        socket_names,
        registry,
    )
}
