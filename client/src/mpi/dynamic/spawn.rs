//! Spawning. The new ranks are a job of their own, which connects to a port of the root.
//!
//! This job's `mpiexec` starts that job's, so that it outlives the root, and waits for it.

use std::ffi::OsString;
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, io, iter};

use outrigger_proto::control::Submission;
use outrigger_proto::spawn::{self, LIFELINE, PARENT_VARIABLE, Spawn};
use rustix::net::{SendFlags, send};

use super::Port;
use super::handshake::{RemoteSide, describe_node, handshake, random};
use super::socket::{WaitError, WaitLimits};
use crate::base::process::{Process, daemon_program};
use crate::base::profile;
use crate::{Class, Comm, Error, Info, Result, ensure, progress};

/// The new job may be fault-tolerant, and then has more numbers than ranks.
const ROOM_FOR_SPARES: u32 = 1 << 16;
const MAX_RANKS: usize = 1 << 22;

/// How long it may take to start `mpiexec`, whose parent may be stopped. The ranks may take any time.
const START_TIMEOUT: Duration = Duration::from_secs(600);

/// One program of a job that is to be spawned.
#[derive(Clone)]
pub struct Program {
    /// The executable. One with no folder is sought in the key `path`, and then in the `PATH`.
    pub path: PathBuf,
    /// Its arguments, without its own name.
    pub args: Vec<OsString>,
    /// How many processes run it.
    pub ranks: usize,
    /// The keys `host`, `hostfile`, `path` and `wdir` are honoured.
    pub info: Info,
}

impl Program {
    /// A program with no arguments and no hints.
    pub fn new(path: impl Into<PathBuf>, ranks: usize) -> Program {
        Program { path: path.into(), args: Vec::new(), ranks, info: Info::new() }
    }

    /// Paths are taken from the root's working directory, `here`.
    fn describe(&self, here: &std::path::Path) -> spawn::Program {
        let folders = self.info.get("path").into_iter().flat_map(env::split_paths);
        let has_folder = self.path.parent().is_some_and(|folder| !folder.as_os_str().is_empty());
        let mut places =
            folders.chain(has_folder.then(PathBuf::new)).map(|folder| here.join(folder).join(&self.path));
        let path = places.find(|path| path.is_file()).unwrap_or_else(|| self.path.clone());
        spawn::Program {
            command: iter::once(path.into()).chain(self.args.iter().cloned()).collect(),
            ranks: self.ranks as u32,
            hosts: self.info.get("host").map(Into::into),
            directory: self.info.get("wdir").map_or(here.into(), |wanted| here.join(wanted)).into(),
        }
    }
}

fn spawn_error(cause: impl std::fmt::Display) -> Error {
    Error::new(Class::Spawn, cause.to_string())
}

fn request(programs: &[Program], port: &Port) -> Result<Spawn> {
    let ranks = programs.iter().map(|program| program.ranks).fold(0, usize::saturating_add);
    ensure!((1..=MAX_RANKS).contains(&ranks), Arg, "a job has from 1 to {MAX_RANKS} ranks, not {ranks}");
    let here =
        env::current_dir().map_err(|cause| spawn_error(format_args!("no working directory: {cause}")))?;
    let first = describe_node()?
        .1
        .vacancy(ranks as u32 + ROOM_FOR_SPARES, iter::repeat_with(|| random() as u32).take(1000));
    let hostfile = programs.iter().find_map(|program| program.info.get("hostfile"));
    Ok(Spawn {
        first: first.ok_or_else(|| spawn_error("the numbers for processes have run out"))?,
        parent: port.name,
        programs: programs
            .iter()
            .filter(|program| program.ranks > 0)
            .map(|program| program.describe(&here))
            .collect(),
        hostfile: hostfile.map(|file| here.join(file).into()),
        environment: env::vars_os().collect(),
    })
}

fn start(process: &Process, request: Spawn) -> io::Result<()> {
    if !process.is_alone {
        progress::change(|engine| engine.daemon.submit(&Submission::Spawn(Box::new(request)), true));
        return Ok(());
    }
    let mut head = request.command(&daemon_program())?.0.spawn()?;
    crate::base::threads::spawn_without_signals("outrigger-spawn", move || drop(head.wait()))
}

fn await_children(
    comm: &Comm,
    port: &Port,
    lifeline: &mut Option<TcpStream>,
    limits: WaitLimits<'_>,
) -> Result<RemoteSide, WaitError> {
    loop {
        let limits = if lifeline.is_none() { limits.at_most(START_TIMEOUT) } else { limits };
        match port.next_caller(limits, lifeline.as_ref())? {
            Some((head, LIFELINE)) => *lifeline = Some(head),
            Some((root, _)) => return handshake(comm, root.as_fd(), limits),
            None => return Err(WaitError::Fault(spawn_error("the job ended before it had initialized MPI"))),
        }
    }
}

impl Comm {
    /// `MPI_Comm_spawn_multiple`: starts a job, and gives an intercommunicator to its world. Only the root
    /// needs the `programs`. Either all their ranks start, or none.
    #[track_caller]
    pub fn spawn(&self, programs: &[Program], root: usize) -> Result<Comm> {
        let _call = profile::call("Comm::spawn");
        let mut lifeline = None;
        let children = self.connect_at_root("comm_spawn", root, |limits| {
            let port = Port::open()?;
            let started = start(self.session.process, request(programs, &port)?);
            started.map_err(|cause| spawn_error(format_args!("can't start mpiexec: {cause}")))?;
            let children = await_children(self, &port, &mut lifeline, limits);
            children.map_err(|cause| cause.into_error(Class::Spawn, "the job has not called back"))
        })?;
        // This tells the new `mpiexec` that the spawn has succeeded. If its job has ended, the ranks are simply dead.
        lifeline.map(|head| send(head, &[0], SendFlags::NOSIGNAL));
        Ok(children)
    }

    /// Connects the world of a spawned job. The variable starts with that job's first process, since a job that one of
    /// its ranks runs by itself inherits the variable too.
    pub(crate) fn connect_to_parents(&self) -> Result<Option<Comm>> {
        let variable = env::var(PARENT_VARIABLE).unwrap_or_default();
        let port = variable.strip_prefix(&format!("{} ", self.session.process.placement.first().0));
        // The parents must not connect to a job of which some rank will never start.
        let parents = port.map(|port| self.barrier().and_then(|()| self.connect(port, 0))).transpose()?;
        Ok(parents.inspect(|parents| parents.set_name("MPI_COMM_PARENT")))
    }
}
