//! `outrigger join`: makes this host a node of a job, and stays to clean up after its daemon.

use std::io::{self, IsTerminal, Read};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use outrigger_proto::Node;
use rustix::process::Pid;

use super::starter::{self, Starter, Team};
use super::{Arrival, KEY_VARIABLE, Site, Ticket, handshake, network};
use crate::fabric::Key;
use crate::job::Exit;
use crate::os::{self, Inherited, Machine, children};
use crate::{Context, invalid, link};

/// How long one of the head's addresses is tried before the next is tried too, and how long at all.
const HEAD_START: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(20);

const MAX_TICKET: u64 = 32 << 20;

/// Returns the daemon's exit status.
pub fn run() -> io::Result<u8> {
    join().context(format_args!("on {}", os::host_name()))
}

fn join() -> io::Result<u8> {
    let mut bytes = Vec::new();
    if !io::stdin().is_terminal() {
        io::stdin().take(MAX_TICKET).read_to_end(&mut bytes)?;
    }
    let (mut ticket, team) = Ticket::read(&bytes)?;
    let (node, teams) = match team {
        Team::Tree(members, shell) => {
            let ((node, _), rest) =
                members.split_first().ok_or_else(|| invalid("the ticket names no host"))?;
            (*node, shell.teams(rest)?)
        }
        Team::Step(members) => {
            let name = std::env::var("SLURMD_NODENAME").unwrap_or_default();
            let found = members.iter().find(|(_, host)| host.eq_ignore_ascii_case(&name));
            (found.ok_or_else(|| invalid(format_args!("'{name}' is not a node of the job")))?.0, Vec::new())
        }
    };
    Inherited::take_over()?;
    os::pass_over_signals()?;
    let Some((link, pulse)) = enter(&mut ticket, node)? else { return Ok(1) };
    let mut starters = Vec::new();
    for (command, team) in teams {
        let Team::Tree(members, _) = &team else { continue };
        let first = members[0].0;
        match Starter::spawn((command, team), &ticket) {
            Ok(starter) => starters.push(starter),
            Err(error) => excuse(&ticket, first, error.to_string()),
        }
    }
    keep(daemon_command(), link, pulse, &ticket, starters)
}

pub(crate) fn daemon_command() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap_or("/proc/self/exe".into()));
    // With a process group of its own, it outlives a signal to ours, and cleans up.
    command.arg0("outrigger").args(["daemon", "--private"]).process_group(0);
    command
}

/// Calls the head, and returns the node's link and its pulse. `None` if the head has been told why there is none.
pub(crate) fn enter(ticket: &mut Ticket, node: Node) -> io::Result<Option<(TcpStream, TcpStream)>> {
    network::rank(&mut ticket.addresses)?;
    let socket = dial(ticket)?;
    ticket.addresses.sort_by_key(|&address| socket.peer_addr().ok() != Some(address));
    let site = || -> io::Result<Site> {
        let address = match &ticket.interface {
            Some(interface) => interface.address()?,
            None => socket.local_addr()?.ip(),
        };
        Ok(Site { name: os::host_name(), machine: Machine::here()?, address })
    };
    let arrival = match site() {
        Ok(site) => Arrival::Here { node, site },
        Err(error) => Arrival::Failed { node, cause: error.to_string() },
    };
    link::write_frame(&socket, &arrival)?;
    if !matches!(arrival, Arrival::Here { .. }) {
        return Ok(None);
    }
    let pulse = call(ticket.addresses[0], &ticket.key).context("can't call mpiexec a second time")?;
    link::write_frame(&pulse, &Arrival::Pulse { node })?;
    Ok(Some((socket, pulse)))
}

/// Runs the daemon, and returns its exit status once all that it started has gone.
pub(crate) fn keep(
    mut command: Command,
    link: TcpStream,
    pulse: TcpStream,
    ticket: &Ticket,
    mut starters: Vec<Starter>,
) -> io::Result<u8> {
    children::adopt_orphans()?;
    command.env(KEY_VARIABLE, blake3::Hash::from(ticket.key).to_hex().as_str());
    command.stdin(OwnedFd::from(link.try_clone()?)).stdout(OwnedFd::from(pulse));
    let daemon = Pid::from_child(&command.spawn().context("can't start the daemon")?);
    drop(command);
    while let Some(ended) = wait(daemon, &starters) {
        let starter = starters.swap_remove(ended);
        let node = starter.nodes[0];
        if let (Exit::Code(1..) | Exit::Signal(_), cause) = starter.reap()? {
            let ticket = ticket.clone();
            std::thread::Builder::new().spawn(move || excuse(&ticket, node, cause))?;
        }
    }
    let exit = children::reap(daemon)?;
    // The head takes this for the node's death. It fails if the head has gone first.
    let _ = link.shutdown(Shutdown::Write);
    children::sweep(&Vec::from_iter(starters.iter().map(|starter| starter.pid)))?;
    // Closing with something unread would reset the connection, and lose the ranks' last output.
    link.set_nonblocking(false)?;
    link.set_read_timeout(Some(PATIENCE))?;
    let _ = io::copy(&mut &link, &mut io::sink());
    // After a death the job may go on, and a host may end a user's processes with the user's last session.
    if exit == Exit::Code(0) {
        starter::dismiss(starters, true);
    }
    Ok(exit.status())
}

/// Waits for the end of a starter, whose place it returns, or of the daemon.
fn wait(daemon: Pid, starters: &[Starter]) -> Option<usize> {
    loop {
        let ended = starters.iter().position(Starter::has_ended);
        if ended.is_some() || children::has_ended(daemon) {
            return ended;
        }
        children::await_end(Duration::from_secs(u32::MAX.into()));
    }
}

/// Tells the head that a node will not come. If the launch is over, no one listens and nothing is amiss.
fn excuse(ticket: &Ticket, node: Node, cause: String) {
    let cause = format!("{cause} on {}", os::host_name());
    let _ = call(ticket.addresses[0], &ticket.key)
        .and_then(|socket| link::write_frame(&socket, &Arrival::Failed { node, cause }));
}

/// The first connection on which the head proves itself.
fn dial(ticket: &Ticket) -> io::Result<TcpStream> {
    let (sender, outcomes) = crossbeam_channel::unbounded();
    let mut failures = Vec::new();
    let mut judge = |(address, outcome): (SocketAddr, io::Result<TcpStream>)| {
        outcome.map_err(|error| failures.push(format!("{address}: {error}"))).ok()
    };
    for &address in &ticket.addresses {
        let (sender, key) = (sender.clone(), ticket.key);
        std::thread::Builder::new().spawn(move || sender.send((address, call(address, &key))).is_ok())?;
        if let Some(socket) = outcomes.recv_timeout(HEAD_START).ok().and_then(&mut judge) {
            return Ok(socket);
        }
    }
    drop(sender);
    let socket = outcomes.iter().find_map(judge);
    socket.ok_or_else(|| io::Error::other(format!("can't call mpiexec back at {}", failures.join("; "))))
}

fn call(address: SocketAddr, key: &Key) -> io::Result<TcpStream> {
    let socket = TcpStream::connect_timeout(&address, PATIENCE)?;
    socket.set_nodelay(true)?;
    rustix::net::sockopt::set_socket_keepalive(&socket, true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    handshake::call(&socket, key)?;
    Ok(socket)
}
