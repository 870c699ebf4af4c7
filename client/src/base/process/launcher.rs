//! A process that lacks the variables of `mpiexec`: whether it is one of several ranks all the same.
//!
//! Such ranks must never each run alone. They make a job if their launcher serves PMIx, as `srun --mpi=pmix` and Open
//! MPI's `mpirun` do, or speaks PMI-1 at `PMI_FD`, as `srun --mpi=pmi2`, Flux and Hydra do. Else they are refused.
//!
//! Launchers start each other, and each passes on the variables of those before it. Only the last one counts.

use std::fs::{self, File};
use std::{env, io, iter};

use outrigger_proto::attach::{DAEMON_VARIABLE, PROC_VARIABLE, RANK_VARIABLE, TaskPlace};
use rustix::io::{read, retry_on_intr};
use rustix::net::{SendFlags, send};

use super::attach::{connect_abstract, env_number};
use super::srun;

/// Where a wrapper has removed `mpiexec`'s variables, the loader leaves the daemon's name and the rank's number here.
const CLEARED: &str = "OUTRIGGER_CLEARED";
const FLUX_SIZE: &str = "FLUX_JOB_SIZE";
const OPEN_MPI_SIZE: &str = "OMPI_COMM_WORLD_SIZE";
const PALS_RANK: &str = "PALS_RANKID";
const PMI_FD: &str = "PMI_FD";
/// Hydra gives it in place of [`PMI_FD`] under `-pmi-port`.
const PMI_ID: &str = "PMI_ID";
const PMI_SIZE: &str = "PMI_SIZE";
const PMIX_JOB: &str = "PMIX_NAMESPACE";
const PMIX_RANK: &str = "PMIX_RANK";
const SLURM_SIZE: &str = "SLURM_STEP_NUM_TASKS";

/// Variables that tell of several ranks, each with the least value that does. Some launchers give only the rank.
const SIGNS: [(&str, u32); 10] = [
    (OPEN_MPI_SIZE, 2),
    (PMI_SIZE, 2),
    (SLURM_SIZE, 2),
    (FLUX_SIZE, 2),
    ("MV2_COMM_WORLD_SIZE", 2),
    ("MPI_LOCALNRANKS", 2),
    ("PALS_LOCAL_SIZE", 2),
    (PMI_ID, 1),
    (PMIX_RANK, 1),
    (PALS_RANK, 1),
];

/// How a launcher lets its tasks find each other.
#[derive(Clone, Copy, PartialEq)]
enum Interface {
    /// At this descriptor.
    Pmi(u32),
    SlurmPmix,
    OtherPmix,
}

impl Interface {
    /// That of the last launcher, if it has one.
    fn find() -> Option<Interface> {
        let pmix = Interface::pmix().filter(|_| !is_set(PMI_ID));
        let Some(descriptor) = env_number(PMI_FD) else { return pmix };
        // Servers of PMIx pass on no descriptor. But a wrapper may have closed that of Hydra, whose proxies are tasks
        // of srun. If the descriptor was Slurm's own, it has come with the name of a step.
        let is_lost = pmix == Some(Interface::SlurmPmix) && !is_set("PMI_JOBID");
        pmix.filter(|_| !srun::has_socket(descriptor) && !is_lost).or(Some(Interface::Pmi(descriptor)))
    }

    fn pmix() -> Option<Interface> {
        let job = env::var(PMIX_JOB).ok().filter(|_| is_set(PMIX_RANK))?;
        let Some(step) = job.strip_prefix("slurm.pmix.") else { return Some(Interface::OtherPmix) };
        // The variables may be those of the step from which this one was started.
        let differs = |(number, variable): (&str, &str)| {
            number.parse::<u32>().ok().zip(env_number(variable)).is_some_and(|(its, ours)| its != ours)
        };
        (!step.split('.').zip(["SLURM_JOB_ID", "SLURM_STEP_ID"]).any(differs)).then_some(Interface::SlurmPmix)
    }

    /// The number of tasks, if a variable tells it.
    fn size(self) -> Option<u32> {
        match self {
            Interface::Pmi(_) => env_number(PMI_SIZE),
            Interface::SlurmPmix => env_number(SLURM_SIZE),
            // Our own `mpiexec` gives its ranks the first of these too.
            Interface::OtherPmix => env_number(OPEN_MPI_SIZE).filter(|_| is_set("OMPI_NUM_APP_CTX")),
        }
    }
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some()
}

/// The number of ranks that the job will have, if that is known before this process has joined it.
pub(crate) fn announced_size() -> Option<u32> {
    match is_set(DAEMON_VARIABLE) {
        true => env_number(PMI_SIZE),
        false => Interface::find().map_or(Some(1), Interface::size),
    }
}

/// The task's place in its job, or `None` if it is to run alone.
pub(super) fn find_daemon() -> io::Result<Option<TaskPlace>> {
    if let Ok(rank) = env::var(CLEARED) {
        return ask_to_run_alone(&rank).map(|()| None);
    }
    match Interface::find() {
        Some(pmi @ Interface::Pmi(descriptor)) if pmi.size() > Some(1) => {
            let is_task = !is_in_slurm_shell() && !is_child_of_mpi_program(PMI_SIZE);
            is_task.then(|| srun::enlist_by_pmi(descriptor)).transpose()
        }
        Some(pmix @ (Interface::SlurmPmix | Interface::OtherPmix)) => {
            let is_in_shell = pmix == Interface::SlurmPmix && is_in_slurm_shell();
            let is_task = pmix.size() != Some(1) && !is_in_shell && !is_child_of_mpi_program(PMIX_JOB);
            is_task.then(srun::enlist_by_pmix).transpose()
        }
        Some(Interface::Pmi(_)) | None => refuse_several().map(|()| None),
    }
}

/// Fails if this process is one of several that have no way to find each other.
fn refuse_several() -> io::Result<()> {
    let has = |&(variable, least): &(&str, u32)| env_number(variable) >= Some(least);
    let signs: Vec<_> = SIGNS.into_iter().filter(has).map(|(variable, _)| variable).collect();
    // Our own `mpiexec` sets Open MPI's variables too, for the sake of wrappers.
    let is_telling = |&&sign: &&&str| sign != OPEN_MPI_SIZE || !is_set(RANK_VARIABLE);
    let Some(&sign) = signs.iter().find(is_telling) else { return Ok(()) };
    if sign != OPEN_MPI_SIZE && is_in_slurm_shell() || is_child_of_mpi_program(sign) {
        return Ok(());
    }
    let use_ours = |launcher: &str| {
        format!(
            "{launcher} has started several ranks of a program that uses Outrigger; use Outrigger's `mpiexec`"
        )
    };
    let advice = match sign {
        OPEN_MPI_SIZE => use_ours("Open MPI's mpirun"),
        _ if signs.contains(&FLUX_SIZE) => "start the tasks with `flux run -o pmi=simple`".into(),
        _ if is_set(PALS_RANK) => "start the tasks with `--pmi=pmix`, if the launcher is that of PALS".into(),
        PMI_SIZE | SLURM_SIZE if signs.contains(&SLURM_SIZE) => {
            "start the tasks with `srun --mpi=pmi2` or `--mpi=pmix`, or the job with `mpiexec`".into()
        }
        _ => use_ours("another launcher"),
    };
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
    is_set("SLURM_PTY_PORT") && File::open("/dev/tty").is_ok()
}

/// Whether this process has inherited `variable` from one that runs MPI, and so is the launcher's rank itself.
fn is_child_of_mpi_program(variable: &str) -> bool {
    let read = |pid: u32, name: &str| {
        fs::read(format!("/proc/{pid}/{name}")).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).ok()
    };
    let parent = |&pid: &u32| {
        read(pid, "status")?.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    // Another name of a job in PMIx is that of another launcher.
    let is_ours = |(name, value): (&str, &str)| {
        name == variable && (name != PMIX_JOB || env::var(name).is_ok_and(|ours| ours == value))
    };
    let has_variable = |&pid: &u32| {
        let entries = read(pid, "environ").unwrap_or_default();
        entries.split('\0').filter_map(|entry| entry.split_once('=')).any(is_ours)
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
