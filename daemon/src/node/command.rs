//! The command that starts a rank: its program, directory and environment.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use outrigger_proto::Proc;
use outrigger_proto::attach::{APPNUM_VARIABLE, DAEMON_VARIABLE, PROC_VARIABLE, RANK_VARIABLE};

use super::abi::Replacer;
use crate::error::Context;
use crate::job::{Job, Part};

/// A daemon that has one of these has been started by a scheduler.
const TASK_VARIABLES: [&str; 4] = ["SLURM_STEP_ID", "PBS_TASKNUM", "LSF_PM_TASKID", "SGE_JOB_SPOOL_DIR"];

/// What schedulers set for each node, so that the values on the host of mpiexec would be wrong on another.
const NODE_VARIABLES: [&str; 11] = [
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "PBS_NODENUM",
    "ROCR_VISIBLE_DEVICES",
    "SGE_BINDING",
    "SLURMD_NODENAME",
    "SLURM_CPUS_ON_NODE",
    "SLURM_GPUS_ON_NODE",
    "SLURM_NODEID",
    "SLURM_TOPOLOGY_ADDR",
    "ZE_AFFINITY_MASK",
];

/// `attach_socket` names the socket at which the rank is to attach. A replacement gets the variables of its original.
pub fn for_rank(job: &Job, proc: Proc, attach_socket: &str, replacer: &mut Replacer) -> io::Result<Command> {
    let (program, original) = (&job.plan.program, job.plan.placement.original_of(proc));
    let neighbours = job.plan.placement.procs_on(job.plan.placement.node_of(original));
    let rank = job.plan.placement.rank_of(proc);
    let number = program.parts.partition_point(|part| part.end <= rank);
    let part = &program.parts[number];
    let is_task = TASK_VARIABLES.iter().any(|name| env::var_os(name).is_some());
    let of_node = NODE_VARIABLES.iter().filter(|_| is_task);
    let of_node: Vec<_> = of_node.filter_map(|name| Some((name.into(), env::var_os(name)?))).collect();
    let environment =
        program.environment.iter().chain(&of_node).chain(&part.settings).map(|(name, value)| (name, value));
    let variable =
        |wanted: &str| environment.clone().rfind(|(name, _)| *name == wanted).map(|(_, value)| &**value);
    let directory = part.directory.as_deref().map(Path::new);
    let mut command = Command::new(locate(part, variable("PATH").unwrap_or_default(), directory));
    if let Some(directory) = directory {
        // A failure to start would not tell the directory from the program.
        directory.join(".").metadata().context(format_args!("can't enter '{}'", directory.display()))?;
        command.current_dir(directory);
    }
    // Python holds back what it prints to a pipe, and would lose that in a crash.
    command.args(&part.args).env_clear().env("PYTHONUNBUFFERED", "1");
    command.envs(environment.clone()).env(DAEMON_VARIABLE, attach_socket);
    let (local_rank, local_size) = (original.0 - neighbours.start, neighbours.len() as u32);
    let numbers = [
        (PROC_VARIABLE, proc.0 - job.plan.placement.first().0),
        (RANK_VARIABLE, rank),
        (APPNUM_VARIABLE, number as u32),
        ("PMI_RANK", rank),
        ("PMI_SIZE", job.plan.placement.procs()),
        ("MPI_LOCALRANKID", local_rank),
        ("MPI_LOCALNRANKS", local_size),
        ("OMPI_COMM_WORLD_RANK", rank),
        ("OMPI_COMM_WORLD_SIZE", job.plan.placement.procs()),
        ("OMPI_COMM_WORLD_LOCAL_RANK", local_rank),
        ("OMPI_COMM_WORLD_NODE_RANK", local_rank),
        ("OMPI_COMM_WORLD_LOCAL_SIZE", local_size),
        ("OMPI_UNIVERSE_SIZE", job.plan.slots),
    ];
    command.envs(numbers.map(|(name, number)| (name, number.to_string())));
    command.env("OUTRIGGER_FABRIC", job.plan.fabric.name());
    replacer.prepare(&mut command, number, variable);
    Ok(command)
}

/// A bare name is sought in the folders of `-path`, on the `PATH`, and then, as other launchers do, in the working
/// directory.
fn locate(part: &Part, search: &OsStr, directory: Option<&Path>) -> PathBuf {
    let (program, directory) = (&part.path, directory.unwrap_or(Path::new(".")));
    if program.as_encoded_bytes().contains(&b'/') {
        return program.into();
    }
    let is_in = |folder: &&Path| directory.join(folder).join(program).is_file();
    let here =
        || Some(Path::new(".")).filter(is_in).filter(|_| !env::split_paths(search).any(|on| is_in(&&*on)));
    let folder = part.folders.iter().map(Path::new).find(is_in).or_else(here);
    folder.unwrap_or(Path::new("")).join(program)
}
