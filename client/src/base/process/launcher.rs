//! A process that lacks the variables of `mpiexec`: whether it is one of several ranks all the same.
//!
//! Such ranks must never each run alone. They make a job if their launcher speaks PMI-1 at `PMI_FD`, as
//! `srun --mpi=pmi2` and Hydra do, and are refused if not.

use std::fs::{self, File};
use std::{env, io, iter};

use outrigger_proto::Proc;
use outrigger_proto::attach::{DAEMON_VARIABLE, PROC_VARIABLE};
use rustix::io::{read, retry_on_intr};
use rustix::net::{SendFlags, send};

use super::attach::{connect_abstract, env_number};
use super::srun;

/// Where a wrapper has removed `mpiexec`'s variables, the loader leaves the daemon's name and the rank's number here.
const CLEARED: &str = "OUTRIGGER_CLEARED";
const OPEN_MPI_SIZE: &str = "OMPI_COMM_WORLD_SIZE";
const PMI_SIZE: &str = "PMI_SIZE";
const SLURM_SIZE: &str = "SLURM_STEP_NUM_TASKS";

/// Variables that tell of several ranks, each with the least value that does. Some launchers give only the rank.
const SIGNS: [(&str, u32); 8] = [
    (OPEN_MPI_SIZE, 2),
    (PMI_SIZE, 2),
    (SLURM_SIZE, 2),
    ("MV2_COMM_WORLD_SIZE", 2),
    ("MPI_LOCALNRANKS", 2),
    ("PMI_ID", 1),
    ("PMIX_RANK", 1),
    ("PALS_RANKID", 1),
];

/// The rank's number and the name of its daemon's socket, or `None` if it is to run alone.
pub(super) fn find_daemon() -> io::Result<Option<(Proc, String)>> {
    if let Ok(rank) = env::var(CLEARED) {
        return ask_to_run_alone(&rank).map(|()| None);
    }
    let has = |&(variable, least): &(&str, u32)| env_number(variable) >= Some(least);
    let Some((sign, _)) = SIGNS.into_iter().find(has) else { return Ok(None) };
    if sign != OPEN_MPI_SIZE && is_in_slurm_shell() || is_child_of_mpi_program(sign) {
        return Ok(None);
    }
    let advice = match (sign, env_number("PMI_FD")) {
        (PMI_SIZE, Some(pmi)) => return srun::enlist(pmi).map(Some),
        (PMI_SIZE | SLURM_SIZE, _) if has(&(SLURM_SIZE, 2)) => {
            "start the tasks with `srun --mpi=pmi2`, or the job with `mpiexec`".into()
        }
        _ => {
            let launcher = if sign == OPEN_MPI_SIZE { "Open MPI's mpirun" } else { "another launcher" };
            format!(
                "{launcher} has started several ranks of a program that uses Outrigger; use Outrigger's `mpiexec`"
            )
        }
    };
    let signs: Vec<_> = SIGNS.into_iter().filter(has).map(|(variable, _)| variable).collect();
    Err(io::Error::other(format!("{advice}; for tasks that are to run apart, unset {}", signs.join(" "))))
}

/// The daemon allows that to a child of a rank's MPI program, and else ends the job. See `loader/src/refusal.rs`.
fn ask_to_run_alone(rank: &str) -> io::Result<()> {
    let (daemon, proc) = rank.split_once(' ').unwrap_or_default();
    // The variable may have outlived its job.
    let Ok(socket) = connect_abstract(daemon.as_bytes()) else { return Ok(()) };
    let refusal = format!(
        "\0{proc} a wrapper has removed {DAEMON_VARIABLE} or {PROC_VARIABLE} from a rank's environment"
    );
    retry_on_intr(|| send(&socket, refusal.as_bytes(), SendFlags::NOSIGNAL))?;
    match retry_on_intr(|| read(&socket, &mut [0; 1]))? {
        0 => Err(io::Error::other("a wrapper has cleared the environment")),
        _ => Ok(()),
    }
}

/// A program that is run from the shell of `srun --pty` has a task's variables, but runs alone. The tasks of an
/// srun that is run from there inherit this variable too, but not the terminal.
fn is_in_slurm_shell() -> bool {
    env::var_os("SLURM_PTY_PORT").is_some() && File::open("/dev/tty").is_ok()
}

/// Whether this process has inherited `variable` from one that runs MPI, and so is the launcher's rank itself.
fn is_child_of_mpi_program(variable: &str) -> bool {
    let read = |pid: u32, name: &str| {
        fs::read(format!("/proc/{pid}/{name}")).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).ok()
    };
    let parent = |&pid: &u32| {
        read(pid, "status")?.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    let has_variable = |&pid: &u32| {
        let is_it = |entry: &str| entry.split_once('=').is_some_and(|(name, _)| name == variable);
        read(pid, "environ").is_some_and(|entries| entries.split('\0').any(is_it))
    };
    // A wrapper may have a library of MPI loaded too, but shares no memory, as all do once they have started.
    let runs_mpi = |maps: String| {
        maps.contains("memfd:outrigger") || maps.contains("/libmpi") && maps.contains(" rw-s ")
    };
    // Hydra's ranks have variables of their own, even if an MPI program has started it.
    let is_no_launcher = |&pid: &u32| read(pid, "comm").is_none_or(|name| name != "hydra_pmi_proxy\n");
    let ancestors = iter::successors(Some(std::os::unix::process::parent_id()), parent);
    ancestors
        .take_while(has_variable)
        .take_while(is_no_launcher)
        .filter_map(|pid| read(pid, "maps"))
        .any(runs_mpi)
}
