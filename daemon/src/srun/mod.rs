//! `outrigger enlist`: makes a job of the tasks that `srun` or another launcher has started.
//!
//! The library runs this command in each task, and reads from its standard output where to attach. The commands
//! meet in the launcher's [`table`], by [`pmi`] or by [`pmix`], and are done with that before they answer. The
//! command of each node's first task stays on as the node's daemon, and that of rank 0 also forks the head. The
//! daemons get the ticket from the table, and call the head as those of any launch do. From then on the job is like
//! any other, except that the launcher carries the ranks' output and collects their statuses.

pub mod exec;
mod nodes;
mod pmi;
mod pmix;
mod table;

use std::env;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use outrigger_proto::attach::{self, TaskAssignment, TaskPlace};
use outrigger_proto::{Node, Placement, Proc};
use rustix::process::{Pid, getppid};
use rustix::stdio::{dup2_stdin, dup2_stdout, stdin, stdout};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use self::pmi::Pmi;
use self::pmix::Pmix;
use self::table::{Identity, Table};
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

/// Without `by_pmix`, standard input is the task's PMI socket.
pub fn run(by_pmix: bool) -> io::Result<u8> {
    rustix::net::sockopt::socket_type(stdout()).context("this command is for the library alone")?;
    let task = getppid().ok_or_else(|| invalid("the task is out of sight"))?;
    children::detach()?;
    os::pass_over_signals()?;
    let (answer, role): (TaskAssignment, _) = match enlist(task, by_pmix) {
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

/// For rank 0 it returns twice, in two processes.
fn enlist(task: Pid, by_pmix: bool) -> io::Result<(TaskPlace, Role)> {
    let options = RunOptions::of_step().map_err(invalid)?;
    let patience = env::var_os("OUTRIGGER_LAUNCH_TIMEOUT")
        .map_or(START_TIMEOUT, |_| Duration::from_secs(options.reach.launch_timeout.get().into()));
    let mut table: Box<dyn Table> = match by_pmix {
        true => Box::new(Pmix::open(task, patience)?),
        false => Box::new(Pmi::open(stdin().try_clone_to_owned()?.into(), patience)?),
    };
    let (place, duty) = meet(&mut *table, task, &options).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => invalid(format_args!(
            "not all tasks have started MPI after {patience:?}; OUTRIGGER_LAUNCH_TIMEOUT sets that time"
        )),
        ErrorKind::TimedOut => invalid(
            "not all tasks have started MPI within the launcher's time limit; SLURM_PMIX_TIMEOUT sets Slurm's",
        ),
        _ => error,
    })?;
    table.close()?;
    let Some(Duty { placement, tasks, ticket, launch_listener }) = duty else {
        return Ok((place, Role::Task));
    };
    spread_over(&tasks.pids)?;
    if let Some(launch_listener) = launch_listener
        && children::fork()?
    {
        return Ok((place, Role::Head(Box::new((options, placement, launch_listener)))));
    }
    let node = placement.node_of(place.proc);
    Ok((place, call_head(ticket, node, tasks)?))
}

/// What a node's first task needs to become its daemon.
struct Duty {
    placement: Placement,
    tasks: Tasks,
    ticket: Ticket,
    /// Only rank 0 has it, for the head.
    launch_listener: Option<LaunchListener>,
}

/// Tells the other tasks what they need of this one, and learns the same of them.
fn meet(
    table: &mut (dyn Table + 'static),
    task: Pid,
    options: &RunOptions,
) -> io::Result<(TaskPlace, Option<Duty>)> {
    let Identity { rank, tasks, program } = table.identity();
    let no_place = || {
        invalid(format_args!(
            "the launcher tells of rank {rank} among {tasks}; a job has up to {MAX_RANKS} ranks"
        ))
    };
    if rank >= tasks || tasks > MAX_RANKS {
        return Err(no_place());
    }
    let placement = Placement::of_ranks(&nodes::of_tasks(table)?);
    let proc = placement.by_rank().nth(rank as usize).ok_or_else(no_place)?;
    let neighbours = placement.procs_on(placement.node_of(proc));

    let attach_socket = (proc.0 == neighbours.start).then(Tasks::open_socket).transpose()?;
    if let Some((_, name)) = &attach_socket {
        table.put("socket", name)?;
    }
    let launch_listener = (rank == 0).then(|| listen(options, &placement));
    if let Some(launch_listener) = &launch_listener {
        table.put("ticket", &launch_listener.as_ref().map(|open| &open.ticket).map_err(explain))?;
    }
    table.put("pid", &task.as_raw_pid())?;
    table.barrier()?;

    let daemon = table.get(placement.rank_of(Proc(neighbours.start)), "socket")?;
    let place = TaskPlace { proc, program, daemon };
    let ticket = table.get::<Result<Ticket, String>>(0, "ticket")?.map_err(invalid)?;
    let Some((listener, _)) = attach_socket else { return Ok((place, None)) };
    let pid = |proc| {
        let number = table.get(placement.rank_of(Proc(proc)), "pid")?;
        Pid::from_raw(number).ok_or_else(|| invalid("a task has no id"))
    };
    let tasks = Tasks { key: ticket.key, listener, pids: neighbours.map(pid).collect::<io::Result<_>>()? };
    Ok((place, Some(Duty { placement, tasks, ticket, launch_listener: launch_listener.transpose()? })))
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

fn call_head(mut ticket: Ticket, node: Node, tasks: Tasks) -> io::Result<Role> {
    let (link, keep_alive) =
        join::enter(&mut ticket, node)?.ok_or_else(|| invalid("this node can't start its daemon"))?;
    Ok(Role::Daemon(link, keep_alive, tasks))
}
