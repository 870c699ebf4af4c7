//! The command that starts a rank: its program, directory and environment.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use outrigger_proto::Proc;
use outrigger_proto::attach::{APPNUM_VARIABLE, DAEMON_VARIABLE, PROC_VARIABLE, RANK_VARIABLE};

use super::abi::Replacer;
use crate::error::Context;
use crate::job::Job;

/// What Slurm sets for each node, so that the values on the host of mpiexec would be wrong on another.
const SLURM_NODE_VARIABLES: [&str; 9] = [
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ROCR_VISIBLE_DEVICES",
    "SLURMD_NODENAME",
    "SLURM_CPUS_ON_NODE",
    "SLURM_GPUS_ON_NODE",
    "SLURM_NODEID",
    "SLURM_TOPOLOGY_ADDR",
    "ZE_AFFINITY_MASK",
];

/// `attach_socket` names the socket at which the rank is to attach.
pub fn for_rank(job: &Job, proc: Proc, attach_socket: &str, replacer: &mut Replacer) -> io::Result<Command> {
    let (program, neighbours) = (&job.plan.program, job.plan.placement.procs_on(job.own.node));
    let rank = job.plan.placement.rank_of(proc);
    let number = program.parts.partition_point(|part| part.end <= rank);
    let part = &program.parts[number];
    let in_step = env::var_os("SLURM_STEP_ID").is_some();
    let of_node = SLURM_NODE_VARIABLES.iter().filter(|_| in_step);
    let of_node: Vec<_> = of_node.filter_map(|name| Some((name.into(), env::var_os(name)?))).collect();
    let environment =
        program.environment.iter().chain(&of_node).chain(&part.settings).map(|(name, value)| (name, value));
    let variable =
        |wanted: &str| environment.clone().rfind(|(name, _)| *name == wanted).map(|(_, value)| &**value);
    let directory = part.directory.as_deref().map(Path::new);
    let mut command = Command::new(locate(&part.path, variable("PATH").unwrap_or_default(), directory));
    if let Some(directory) = directory {
        // A failure to start would not tell the directory from the program.
        directory.join(".").metadata().context(format_args!("can't enter '{}'", directory.display()))?;
        command.current_dir(directory);
    }
    // Python holds back what it prints to a pipe, and would lose that in a crash.
    command.args(&part.args).env_clear().env("PYTHONUNBUFFERED", "1");
    command.envs(environment.clone()).env(DAEMON_VARIABLE, attach_socket);
    let numbers = [
        (PROC_VARIABLE, proc.0 - job.plan.placement.first().0),
        (RANK_VARIABLE, rank),
        (APPNUM_VARIABLE, number as u32),
        ("PMI_RANK", rank),
        ("PMI_SIZE", job.plan.placement.procs()),
        ("MPI_LOCALRANKID", proc.0 - neighbours.start),
        ("MPI_LOCALNRANKS", neighbours.len() as u32),
    ];
    command.envs(numbers.map(|(name, number)| (name, number.to_string())));
    command.env("OUTRIGGER_FABRIC", job.plan.fabric.name());
    replacer.prepare(&mut command, number, variable);
    Ok(command)
}

/// As other launchers do, takes a bare name that is not on the `PATH` from the working directory.
fn locate(program: &OsStr, search: &OsStr, directory: Option<&Path>) -> PathBuf {
    let directory = directory.unwrap_or(Path::new("."));
    let is_in = |folder: &Path| directory.join(folder).join(program).is_file();
    let here = !program.as_encoded_bytes().contains(&b'/')
        && is_in(Path::new("."))
        && !env::split_paths(search).any(|folder| is_in(&folder));
    if here { Path::new(".").join(program) } else { program.into() }
}
