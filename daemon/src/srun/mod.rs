//! `outrigger enlist`: makes a job of the tasks that `srun --mpi=pmi2` has started.
//!
//! The library runs this command in each task, with the task's PMI socket as standard input, and reads from
//! its standard output where to attach. The command of each node's first task stays on as the node's daemon,
//! and that of rank 0 also forks the head. The daemons get the ticket by PMI, and call the head as those of
//! any launch do. From then on the job is like any other, except that Slurm carries the ranks' output and
//! collects their statuses.

mod pmi;

use std::env;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

use outrigger_proto::attach::{self, TaskAssignment};
use outrigger_proto::{Node, Placement, Proc};
use rustix::process::{Pid, getppid};
use rustix::stdio::{dup2_stdin, dup2_stdout, stdin, stdout};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use self::pmi::Pmi;
use crate::error::{Context, explain, invalid};
use crate::head;
use crate::node::{self, Tasks};
use crate::options::{MAX_RANKS, RunOptions};
use crate::os::{self, children};
use crate::remote::join;
use crate::remote::listener::LaunchListener;
use crate::remote::ticket::Ticket;

/// How long the tasks have to start MPI, unless `OUTRIGGER_LAUNCH_TIMEOUT` is set. Their programs may take
/// long to load.
const START_TIMEOUT: Duration = Duration::from_secs(600);

/// What is left to do once the task has its answer.
enum Role {
    Task,
    /// With its link and its keep-alive connection.
    Daemon(TcpStream, TcpStream, Tasks),
    Head(Box<(RunOptions, Placement, LaunchListener)>),
}

pub fn run() -> io::Result<u8> {
    rustix::net::sockopt::socket_type(stdout()).context("this command is for the library alone")?;
    let task = getppid().ok_or_else(|| invalid("the task is out of sight"))?;
    children::detach()?;
    os::pass_over_signals()?;
    let (answer, role): (TaskAssignment, _) = match enlist(task) {
        Ok((_, Role::Head(job))) => {
            let null = std::fs::File::open("/dev/null")?;
            dup2_stdin(&null).and_then(|()| dup2_stdout(&null))?;
            return head::run_step(job.0, job.1, job.2);
        }
        Ok((place, role)) => (Ok(place), role),
        Err(error) => (Err(explain(&error)), Role::Task),
    };
    // If the task has died, its daemon will say so.
    let _ = attach::send(stdout(), &answer, None);
    if let Role::Daemon(link, keep_alive, tasks) = role {
        dup2_stdin(&link).and_then(|()| dup2_stdout(&keep_alive))?;
        node::serve_head(Some(tasks))?;
    }
    Ok(0)
}

/// Returns the task's number and the name of its daemon's socket. For rank 0 it returns twice, in two
/// processes.
fn enlist(task: Pid) -> io::Result<((Proc, String), Role)> {
    let options = RunOptions::of_step().map_err(invalid)?;
    let (rank, size) = (number("PMI_RANK", MAX_RANKS - 1)?, number("PMI_SIZE", MAX_RANKS)?);
    let patience = env::var_os("OUTRIGGER_LAUNCH_TIMEOUT")
        .map_or(START_TIMEOUT, |_| Duration::from_secs(options.reach.launch_timeout.get().into()));
    let mut pmi = Pmi::open(stdin().try_clone_to_owned()?.into(), patience)
        .context("srun does not answer at PMI_FD; a task can run only one MPI program")?;
    let placement = Placement::of_ranks(&pmi.nodes(size)?);
    let proc = placement.by_rank().nth(rank as usize).ok_or_else(|| invalid("PMI_RANK exceeds PMI_SIZE"))?;
    let node = placement.node_of(proc);
    let neighbours = placement.procs_on(node);

    let attach_socket = (proc.0 == neighbours.start).then(Tasks::open_socket).transpose()?;
    if let Some((_, name)) = &attach_socket {
        pmi.put(&format!("socket-{}", node.0), name)?;
    }
    let launch_listener = (rank == 0).then(|| listen(&options, &placement));
    if let Some(launch_listener) = &launch_listener {
        pmi.put("ticket", &launch_listener.as_ref().map(|open| &open.ticket).map_err(explain))?;
    }
    pmi.put(&format!("pid-{}", proc.0), &task.as_raw_nonzero().get())?;
    pmi.barrier().map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => invalid(format_args!(
            "not all tasks have started MPI after {patience:?}; OUTRIGGER_LAUNCH_TIMEOUT sets that time"
        )),
        _ => error,
    })?;

    let place = (proc, pmi.get(&format!("socket-{}", node.0))?);
    let ticket = pmi.get::<Result<Ticket, String>>("ticket")?.map_err(invalid)?;
    let Some((listener, _)) = attach_socket else { return pmi.close().map(|()| (place, Role::Task)) };
    let pid =
        |proc| Pid::from_raw(pmi.get(&format!("pid-{proc}"))?).ok_or_else(|| invalid("a task has no id"));
    let pids: Vec<_> = neighbours.map(pid).collect::<io::Result<_>>()?;
    pmi.close()?;
    spread_over(&pids)?;
    if let Some(launch_listener) = launch_listener.transpose()?
        && children::fork()?
    {
        return Ok((place, Role::Head(Box::new((options, placement, launch_listener)))));
    }
    Ok((place, call_head(ticket, node, listener, pids)?))
}

fn number(variable: &str, most: u32) -> io::Result<u32> {
    let number = env::var(variable).ok().and_then(|text| text.parse().ok()).filter(|&number| number <= most);
    number.ok_or_else(|| invalid(format_args!("{variable} does not hold a number up to {most}")))
}

fn listen(options: &RunOptions, placement: &Placement) -> io::Result<LaunchListener> {
    match placement.nodes() {
        1 => LaunchListener::on(&[Ipv4Addr::LOCALHOST.into()], None),
        _ => LaunchListener::open(options.reach.interface.clone()),
    }
}

/// Moves this process from its task's CPUs to those of all the node's tasks.
fn spread_over(tasks: &[Pid]) -> io::Result<()> {
    let masks = tasks.iter().filter_map(|&task| sched_getaffinity(Some(task)).ok());
    let cpus = masks.flat_map(|mask| (0..CpuSet::MAX_CPU).filter(move |&cpu| mask.is_set(cpu)));
    os::cpu_set(&cpus.collect::<Vec<_>>()).map_or(Ok(()), |cpus| Ok(sched_setaffinity(None, &cpus)?))
}

fn call_head(mut ticket: Ticket, node: Node, listener: OwnedFd, pids: Vec<Pid>) -> io::Result<Role> {
    let (link, keep_alive) =
        join::enter(&mut ticket, node)?.ok_or_else(|| invalid("this node can't start its daemon"))?;
    Ok(Role::Daemon(link, keep_alive, Tasks { key: ticket.key, listener, pids }))
}
