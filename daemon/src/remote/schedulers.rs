//! The commands by which batch schedulers start `outrigger join` on the hosts of an allocation.
//!
//! The scheduler then counts what the job uses on each host, and ends it there. Only the job's first host is sure to be
//! allowed such a command, so the head runs them all.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use outrigger_proto::Node;

use super::starter::{Assignment, NodeList, join_words, remote_program};
use crate::options::ReachOptions;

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

/// Ctrl-C, and a scheduler's warning to the job's process group, are for the head alone.
fn own_group(program: &OsStr) -> Command {
    let mut command = Command::new(program);
    command.process_group(0);
    command
}

/// One task on each member, with all that the job has there. The step goes on when a task or a node dies.
/// In a heterogeneous job, the members are all of the component `group`.
pub fn srun(
    program: &OsStr,
    members: NodeList,
    group: Option<u32>,
    options: &ReachOptions,
) -> io::Result<(Command, Assignment)> {
    let hosts: Vec<_> = members.iter().map(|(_, host)| host.as_str()).collect();
    let mut srun = own_group(program);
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
    Ok((srun, Assignment::Step(members)))
}

/// LSF's `blaunch` and Grid Engine's `qrsh` take a host and a line for its shell, and pass standard input on.
pub fn like_ssh(
    program: &OsStr,
    flags: &[&str],
    (node, host): (Node, String),
    options: &ReachOptions,
) -> io::Result<(Command, Assignment)> {
    let mut command = own_group(program);
    command.args(flags).arg(host).args(join_words(&remote_program(options)?)?);
    Ok((command, Assignment::One(node)))
}

/// A task of PBS gets no standard input, and its arguments are for all to see. So the ticket is in a file, whose name
/// the [`Starter`](super::starter::Starter) adds.
pub fn pbsdsh(
    program: &OsStr,
    slot: usize,
    node: Node,
    options: &ReachOptions,
) -> io::Result<(Command, Assignment)> {
    let mut command = own_group(program);
    command.args([
        "-n",
        &slot.to_string(),
        "--",
        "/bin/sh",
        "-c",
        r#"exec <"$1"; rm -f "$1"; exec "$0" join"#,
    ]);
    command.arg(remote_program(options)?);
    Ok((command, Assignment::ByFile(node)))
}
