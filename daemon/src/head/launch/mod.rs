//! Starts a job's daemons and gives each its part of the job.

mod allocation;
mod binding;
mod display;
mod hosts;
mod layout;
mod rankfile;
mod shares;
mod spares;

use std::ffi::{OsStr, OsString};
use std::io;
use std::net::{IpAddr, Ipv4Addr, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mio::{Registry, Token};
use nix::sys::signal::Signal;
use outrigger_fabric::Key;
use outrigger_proto::attach::{ERRHANDLER_VARIABLE, MEMORY_KINDS_VARIABLE};
use outrigger_proto::{Node, Placement};
use rustix::process::Pid;

pub use self::allocation::by_scheduler;
use self::binding::Binding;
pub use self::layout::{IdleHost, Layout, StartMethod};
use crate::error::{Context, explain, invalid};
use crate::job::{LaunchTree, NodeSpec, Part, Plan, Program};
use crate::lanes::JobId;
use crate::link::Link;
use crate::log::complain;
use crate::options::{PartOptions, RunOptions, Setting};
use crate::os::{self, Cpus, Exit, Inherited, KeepAlive, Machine, children};
use crate::remote::environment::FabricEnvironment;
use crate::remote::join::daemon_command;
use crate::remote::listener::{Arrived, LaunchError, LaunchListener, RemoteNode};
use crate::remote::starter::{NodeList, Shell, Starter};

pub struct DaemonHandle {
    /// `None` on another host.
    pub pid: Option<Pid>,
    /// `None` once the daemon has gone.
    pub link: Option<Link>,
    /// The keep-alive connection to another host, for as long as its daemon may hold a lease.
    pub keep_alive: Option<KeepAlive>,
    /// For each of its originals.
    pub rank_cpus: Arc<[Cpus]>,
}

impl DaemonHandle {
    /// How it has ended, once its link has. Of a daemon on another host we learn no more than that.
    pub fn reap(&self, is_expected: bool) -> io::Result<Exit> {
        self.pid.map_or(Ok(if is_expected { Exit::Code(0) } else { Exit::Gone }), children::reap)
    }
}

/// A job whose nodes on other hosts have all called.
pub struct Launch {
    pub layout: Layout,
    pub key: Key,
    pub arrived: Arrived,
    pub here: Machine,
    /// `MPI_UNIVERSE_SIZE`
    pub slots: u32,
}

/// The exit status of a job that never started, and the reason.
pub type Refusal = (u8, String);

impl Launch {
    /// Lays the job out, and calls up its other hosts by `starters`.
    pub fn prepare(options: &RunOptions, starters: &mut Vec<Starter>) -> Result<Launch, Refusal> {
        let mut layout =
            options.timeouts.check().and_then(|()| Layout::of(options)).map_err(|mistake| (2, mistake))?;
        if layout.spans_hosts() && options.parentage.is_some_and(|(_, address)| address.is_loopback()) {
            return Err((2, "to spawn onto another host, start a job of one host with --interface".into()));
        }
        let (key, mut arrived) = gather(options, &layout, starters)
            .map_err(|failure| describe_failure(failure, &layout, options))?;
        if options.with_ft.is_some() {
            spares::add(options, &mut layout, (key, &mut arrived), starters)
                .map_err(|failure| describe_failure(failure, &layout, options))?;
        }
        Launch::new(options, layout, key, arrived)
    }

    /// Waits for the daemons that the tasks of srun have started.
    pub fn of_step(
        options: &RunOptions,
        placement: Placement,
        listener: LaunchListener,
    ) -> Result<Launch, Refusal> {
        let (key, nodes) = (listener.ticket.key, (0..placement.nodes()).map(Node));
        let hosts = nodes
            .clone()
            .map(|node| (format!("the step's node {}", node.0), StartMethod::Scheduler))
            .collect();
        let mut layout = Layout {
            placement,
            hosts,
            ends: Vec::new(),
            pool: Vec::new(),
            idle: Vec::new(),
            pins: Vec::new(),
        };
        let arrived = listener.wait(nodes, &mut Vec::new(), launch_timeout(options));
        let arrived = arrived.map_err(|failure| describe_failure(failure, &layout, options))?;
        layout.hosts = arrived
            .values()
            .map(|RemoteNode { site, .. }| (site.name.clone(), StartMethod::Scheduler))
            .collect();
        Launch::new(options, layout, key, arrived)
    }

    fn new(options: &RunOptions, mut layout: Layout, key: Key, arrived: Arrived) -> Result<Launch, Refusal> {
        let drawn = || JobId::of(&key).first_proc();
        layout.placement =
            layout.placement.starting_at(options.parentage.map_or_else(drawn, |(first, _)| first));
        let here = Machine::here().map_err(|error| (1, format!("can't find the allowed cores: {error}")))?;
        // A step has no slots but those of its tasks.
        let cores = if layout.ends.is_empty() { 0 } else { here.cores.len() as u32 };
        let slots = layout.slots().unwrap_or(cores).clamp(layout.placement.procs(), i32::MAX as u32);
        Ok(Launch { layout, key, arrived, here, slots: options.usize.unwrap_or(slots) })
    }

    pub fn tree(&self, options: &RunOptions) -> LaunchTree {
        LaunchTree { nodes: self.layout.placement.nodes(), fan_out: options.reach.fan_out }
    }

    pub fn plan(&self, options: &RunOptions, program: Program) -> Plan {
        Plan {
            placement: self.layout.placement.clone(),
            fabric: options.fabric,
            fault_tolerant: options.with_ft.is_some(),
            is_spawned: options.parentage.is_some(),
            lanes: options.lane_policy(),
            is_profiled: options.profile.profile.is_some(),
            checkpoint_memory: options.checkpoints.checkpoint_memory,
            slots: self.slots,
            oversight: options.diagnosis.oversight(),
            program,
        }
    }

    /// The token of each daemon's link is the number of its node.
    pub fn start(self, options: &RunOptions, registry: &Registry) -> io::Result<Vec<DaemonHandle>> {
        let tree = self.tree(options);
        let Launch { layout, key, mut arrived, here, .. } = self;
        let nodes = (0..layout.placement.nodes()).map(Node);
        let start_here = |node: Node| {
            let started = (!arrived.contains_key(&node)).then(|| spawn_here(options, registry, token(node)));
            started.transpose().context("can't start a daemon")
        };
        let started: Vec<_> = nodes.clone().map(start_here).collect::<io::Result<_>>()?;
        let addresses: Vec<_> =
            fabric_addresses(nodes.clone(), options, &arrived).into_iter().collect::<io::Result<_>>()?;
        let site = |node| arrived.get(&node).map(|host| &host.site);
        let machines: Vec<_> =
            nodes.clone().map(|node| site(node).map_or(&here, |site| &site.machine)).collect();
        let bindings = binding::bind(&layout.placement, &machines, &layout.pins, &options.place).map_err(
            |(node, cause)| invalid(format_args!("on {}: {cause}", layout.places()[node.0 as usize])),
        )?;
        display::show(&layout, &bindings, &here, options).context("can't print the layout")?;
        let instruct = |((node, binding), started): ((Node, Binding), Option<(Pid, Link)>)| {
            let (pid, mut link, keep_alive) = match started {
                Some((pid, link)) => (Some(pid), link, None),
                None => {
                    let RemoteNode { socket, keep_alive, .. } = arrived.remove(&node).expect("it has called");
                    (
                        None,
                        Link::over(socket, registry, token(node))?,
                        Some(KeepAlive::start(keep_alive.into())?),
                    )
                }
            };
            link.send(&NodeSpec {
                node,
                tree,
                key: if pid.is_some() { key } else { Key::default() },
                address: addresses[node.0 as usize],
                timeouts: options.timeouts,
                crowding: binding.crowding,
                daemon_cpus: binding.daemon,
                rank_cpus: binding.ranks.clone(),
            });
            link.flush(registry)?;
            Ok(DaemonHandle { pid, link: Some(link), keep_alive, rank_cpus: binding.ranks })
        };
        nodes.zip(bindings).zip(started).map(instruct).collect()
    }

    /// What the ranks are to run.
    pub fn program(
        &self,
        options: &RunOptions,
        inherited: Inherited,
        merged_output: bool,
    ) -> io::Result<Program> {
        let here = self.layout.spans_hosts().then(working_directory).transpose()?.map(OsString::from);
        let part = |(part, &end): (&PartOptions, &u32)| {
            let directory = part.wdir.clone().map(absolute).transpose()?.or(here.clone());
            let moved = part.wdir.as_ref().and(directory.clone()).map(|path| ("PWD".into(), path));
            let settings =
                [&options.first.export, &options.genv, &part.export, &part.env].into_iter().flatten();
            let assignment = |setting: &Setting| Some((setting.name.clone(), setting.value.clone()?));
            let for_library = [
                (
                    ERRHANDLER_VARIABLE,
                    part.mpi_initial_errhandler.as_ref().map(|name| name.to_ascii_lowercase()),
                ),
                (MEMORY_KINDS_VARIABLE, part.mpi_memory_alloc_kinds.clone()),
            ];
            let for_library =
                for_library.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into())));
            Ok(Part {
                end,
                path: part.command[0].clone(),
                folders: part
                    .path
                    .iter()
                    .flat_map(std::env::split_paths)
                    .map(absolute)
                    .collect::<io::Result<_>>()?,
                args: part.command[1..].to_vec(),
                directory,
                settings: moved
                    .into_iter()
                    .chain(settings.filter_map(assignment))
                    .chain(for_library)
                    .collect(),
            })
        };
        let parts: Vec<_> = options.parts().zip(&self.layout.ends).map(part).collect::<io::Result<_>>()?;
        let environment = std::env::vars_os().filter(|_| !parts.is_empty()).collect();
        Ok(Program {
            parts,
            environment,
            abi: options.abi,
            inherited,
            merged_output,
            reader: options.output.stdin,
        })
    }
}

fn gather(
    options: &RunOptions,
    layout: &Layout,
    starters: &mut Vec<Starter>,
) -> Result<(Key, Arrived), LaunchError> {
    if !layout.spans_hosts() {
        return Ok((os::random()?, Arrived::new()));
    }
    let members = |wanted| -> NodeList {
        let hosts = (0..).map(Node).zip(&layout.hosts).filter(|(_, (_, method))| *method == wanted);
        hosts.map(|(node, (host, _))| (node, host.clone())).collect()
    };
    let (by_shell, scheduled, reach) =
        (members(StartMethod::Shell), members(StartMethod::Scheduler), &options.reach);
    let listener = listen(options)?;
    let mut assignments = Shell::new(reach)?.assignments(&by_shell)?;
    if !scheduled.is_empty() {
        assignments.extend(by_scheduler(scheduled.clone(), reach)?);
    }
    for assignment in assignments {
        if options.output.verbose {
            let words = [assignment.0.get_program()].into_iter().chain(assignment.0.get_args());
            complain(format_args!("running {}", Vec::from_iter(words.map(OsStr::to_string_lossy)).join(" ")));
        }
        starters.push(Starter::spawn(assignment, &listener.ticket)?);
    }
    let (key, nodes) = (listener.ticket.key, by_shell.iter().chain(&scheduled).map(|(node, _)| *node));
    Ok((key, listener.wait(nodes, starters, launch_timeout(options))?))
}

fn listen(options: &RunOptions) -> io::Result<LaunchListener> {
    let mut listener = LaunchListener::open(options.reach.interface.clone())?;
    listener.ticket.environment = FabricEnvironment::of(options);
    Ok(listener)
}

fn launch_timeout(options: &RunOptions) -> Duration {
    Duration::from_secs(options.reach.launch_timeout.get().into())
}

fn describe_failure(failure: LaunchError, layout: &Layout, options: &RunOptions) -> Refusal {
    let names = |nodes: &[Node]| {
        let named: Vec<_> =
            nodes.iter().take(8).map(|node| layout.hosts[node.0 as usize].0.as_str()).collect();
        match nodes.len() - named.len() {
            0 => named.join(", "),
            more => format!("{} and {more} more", named.join(", ")),
        }
    };
    match failure {
        LaunchError::Failed(nodes, cause) => {
            (1, format!("can't start a daemon on {}: {cause}", names(&nodes)))
        }
        LaunchError::Late(nodes) => {
            let limit = options.reach.launch_timeout;
            (1, format!("no answer from {} after {limit} s; --launch-timeout sets that time", names(&nodes)))
        }
        LaunchError::Signal(signal) => ending_for_signal(signal),
        LaunchError::Broken(error) => (1, explain(&error)),
    }
}

/// Where the fabric of each of `nodes` listens.
pub fn fabric_addresses(
    nodes: impl Iterator<Item = Node>,
    options: &RunOptions,
    arrived: &Arrived,
) -> Vec<io::Result<IpAddr>> {
    let mut own = None;
    let address = |node| match (arrived.get(&node), own) {
        (Some(RemoteNode { socket, site, .. }), _) if !is_from_here(socket) => Ok(site.address),
        (_, Some(own)) => Ok(own),
        (_, None) => own_address(options, arrived).map(|found| *own.insert(found)),
    };
    nodes.map(address).collect()
}

/// Where a node on this host listens: on loopback alone, unless the job spans hosts, has been given an
/// interface, or has parents elsewhere.
fn own_address(options: &RunOptions, arrived: &Arrived) -> io::Result<IpAddr> {
    match (arrived.values().find(|host| !is_from_here(&host.socket)), &options.reach.interface) {
        (_, Some(interface)) => interface.address().context(format_args!("on {}", os::host_name())),
        (None, None) => Ok(options.parentage.map_or(Ipv4Addr::LOCALHOST.into(), |(_, address)| address)),
        (Some(host), None) => Ok(host.socket.local_addr()?.ip()),
    }
}

/// A caller on this host may have used any of its addresses, such as that of a bridge that leads nowhere.
fn is_from_here(socket: &TcpStream) -> bool {
    let ends = socket.peer_addr().ok().zip(socket.local_addr().ok());
    ends.is_some_and(|(theirs, ours)| theirs.ip() == ours.ip() || theirs.ip().is_loopback())
}

/// By the name that the user's shell has for it, as what a link or an automount leads to may differ by host.
fn working_directory() -> io::Result<PathBuf> {
    let real = std::env::current_dir().context("can't find the working directory")?;
    let leads_here =
        |path: &PathBuf| path.is_absolute() && Path::canonicalize(path).is_ok_and(|path| path == real);
    Ok(std::env::var_os("PWD").map(PathBuf::from).filter(leads_here).unwrap_or(real))
}

fn absolute(path: PathBuf) -> io::Result<OsString> {
    Ok(if path.is_absolute() { path } else { working_directory()?.join(path) }.into())
}

fn token(node: Node) -> Token {
    Token(node.0 as usize)
}

fn spawn_here(options: &RunOptions, registry: &Registry, token: Token) -> io::Result<(Pid, Link)> {
    let (ours, theirs) = UnixStream::pair()?;
    let (link, theirs) = (Link::over(ours, registry, token)?, OwnedFd::from(theirs));
    let mut command = daemon_command();
    FabricEnvironment::of(options).apply(&mut command);
    let child = command.stdin(theirs.try_clone()?).stdout(theirs).spawn()?;
    Ok((Pid::from_child(&child), link))
}

/// The exit status and the message of a job that is ended by one of [`os::ending_signals`].
pub fn ending_for_signal(signal: Signal) -> Refusal {
    match signal {
        Signal::SIGALRM => (124, "the time limit has passed; ending the job".into()),
        _ => (Exit::Signal(signal as i32).status(), format!("got {signal}; ending the job")),
    }
}
