//! The remote shells and the srun that start `outrigger join` on other hosts.

use std::ffi::{OsStr, OsString};
use std::io;
use std::num::NonZeroU32;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use outrigger_proto::Node;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::ticket::Ticket;
use crate::error::{Context, invalid};
use crate::job::subtrees;
use crate::options::ReachOptions;
use crate::os::{Exit, children};

/// How long a starter gets to end by itself, and then after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);

/// What srun would read as options, from a user who meant them for the ranks. A component of a heterogeneous job
/// has its own, which end in `_HET_GROUP_` and its number.
const SRUN_VARIABLES: [&str; 18] = [
    "SLURM_CPUS_PER_GPU",
    "SLURM_CPUS_PER_TASK",
    "SLURM_DISTRIBUTION",
    "SLURM_EXACT",
    "SLURM_GPUS",
    "SLURM_GPUS_PER_SOCKET",
    "SLURM_GPUS_PER_TASK",
    "SLURM_GPU_BIND",
    "SLURM_HOSTFILE",
    "SLURM_MEM_BIND",
    "SLURM_MEM_PER_GPU",
    "SLURM_NTASKS_PER_CORE",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_NTASKS_PER_SOCKET",
    "SLURM_NTASKS_PER_TRES",
    "SLURM_TRES_BIND",
    "SLURM_TRES_PER_TASK",
    "SRUN_CPUS_PER_TASK",
];

/// Nodes, each with its host.
pub type NodeList = Vec<(Node, String)>;

/// The nodes that one starter is to bring up.
#[derive(Serialize, Deserialize)]
pub enum Assignment {
    /// The reader of the ticket is the first member, and starts the rest.
    Tree(NodeList, Shell),
    /// Each reader is the member that Slurm says it is.
    Step(NodeList),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Shell {
    words: Vec<String>,
    /// The path of `outrigger` on the other hosts.
    program: OsString,
    fan_out: NonZeroU32,
}

fn remote_program(options: &ReachOptions) -> io::Result<OsString> {
    let named = options.prefix.as_ref().map(|prefix| std::path::absolute(prefix.join("bin/outrigger")));
    Ok(named.unwrap_or_else(std::env::current_exe)?.into())
}

impl Shell {
    pub fn new(options: &ReachOptions) -> io::Result<Shell> {
        let line = options.remote_shell.as_deref().unwrap_or("ssh");
        let words = shlex::split(line).filter(|words| !words.is_empty());
        let words =
            words.ok_or_else(|| invalid(format_args!("the remote shell '{line}' is not a command")))?;
        Ok(Shell { words, program: remote_program(options)?, fan_out: options.fan_out })
    }

    /// Splits `members` into at most `fan_out` subtrees, each with the command that starts its first node.
    pub fn assignments(&self, members: &[(Node, String)]) -> io::Result<Vec<(Command, Assignment)>> {
        let program = shlex::bytes::try_quote(self.program.as_bytes()).map_err(invalid)?;
        let assignment = |subtree: Range<u32>| {
            let members = &members[subtree.start as usize..subtree.end as usize];
            let mut command = Command::new(&self.words[0]);
            command.args(&self.words[1..]).arg(&members[0].1).arg(OsStr::from_bytes(&program)).arg("join");
            (command, Assignment::Tree(members.to_vec(), self.clone()))
        };
        Ok(subtrees(0..members.len() as u32, self.fan_out).map(assignment).collect())
    }
}

/// One task on each member, with all that the job has there. The step goes on when a task or a node dies.
/// In a heterogeneous job, the members are all of the component `group`.
pub fn step(
    members: NodeList,
    group: Option<u32>,
    options: &ReachOptions,
) -> io::Result<(Command, Assignment)> {
    let hosts: Vec<_> = members.iter().map(|(_, host)| host.as_str()).collect();
    let mut srun = Command::new("srun");
    srun.args(group.map(|group| format!("--het-group={group}")));
    srun.args(["nodes", "ntasks"].map(|option| format!("--{option}={}", hosts.len())));
    srun.arg(format!("--nodelist={}", hosts.join(",")));
    srun.args(["--ntasks-per-node=1", "--overlap", "--cpu-bind=none", "--mpi=none", "--export=ALL"]);
    srun.args(["--no-kill", "--kill-on-bad-exit=0", "--wait=0", "--input=all", "--quiet", "--chdir=/"]);
    srun.arg("--job-name=outrigger").arg(remote_program(options)?).arg("join");
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if name.split("_HET_GROUP_").next().is_some_and(|option| SRUN_VARIABLES.contains(&option)) {
            srun.env_remove(name);
        }
    }
    // From Slurm 23.11 on, this gives the step all the job's GPUs and CPUs. An older srun would refuse the flag.
    srun.env("SLURM_EXTERNAL_LAUNCHER", "1");
    // Ctrl-C is for the head alone.
    srun.process_group(0);
    Ok((srun, Assignment::Step(members)))
}

/// A running remote shell or srun.
pub struct Starter {
    name: String,
    /// The nodes that it starts itself.
    pub nodes: Vec<Node>,
    pub pid: Pid,
}

impl Starter {
    /// Its standard error is ours, so that the user sees why a host can't be reached.
    pub fn spawn((mut command, assignment): (Command, Assignment), ticket: &Ticket) -> io::Result<Starter> {
        let nodes = match &assignment {
            Assignment::Tree(members, _) => vec![members[0].0],
            Assignment::Step(members) => members.iter().map(|(node, _)| *node).collect(),
        };
        let name = Path::new(command.get_program()).display().to_string();
        children::unblock_signals(&mut command);
        let child = command.stdin(ticket.issue(&assignment)?).stdout(Stdio::null()).spawn();
        let pid = Pid::from_child(&child.context(format_args!("can't run '{name}'"))?);
        Ok(Starter { name, nodes, pid })
    }

    /// Waits for its end. Returns how that came, and what to say of it.
    pub fn reap(self) -> io::Result<(Exit, String)> {
        let exit = children::reap(self.pid)?;
        let told = format!("{} {exit}", self.name);
        Ok((exit, told))
    }

    pub fn has_ended(&self) -> bool {
        children::has_ended(self.pid)
    }

    fn ends_by(&self, deadline: Instant) -> bool {
        while !self.has_ended()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            children::await_end(left);
        }
        self.has_ended()
    }
}

/// Ends starters. If they have done their work, they first get time to end by themselves.
pub fn stop_all(mut starters: Vec<Starter>, patiently: bool) {
    for (signal, grace) in
        [(Signal::TERM, if patiently { GRACE } else { Duration::ZERO }), (Signal::KILL, GRACE)]
    {
        let deadline = Instant::now() + grace;
        for starter in starters.iter().filter(|starter| !starter.ends_by(deadline)) {
            // It may have changed its user.
            let _ = kill_process(starter.pid, signal);
        }
    }
    starters.drain(..).for_each(|starter| drop(starter.reap()));
}
