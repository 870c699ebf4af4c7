//! `outrigger join`: makes this host a node of a job, and stays to clean up after its daemon.

use std::io::{self, IsTerminal, Read};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use outrigger_fabric::Key;
use outrigger_proto::Node;
use rustix::process::Pid;

use super::handshake;
use super::starter::{self, Assignment, Starter};
use super::ticket::{Arrival, HostInfo, KEY_VARIABLE, Ticket};
use crate::error::{Context, invalid};
use crate::link;
use crate::os::{self, Exit, Inherited, Machine, children, network};

/// How long one of the head's addresses is tried before the next is tried too, and how long at all.
const HEAD_START: Duration = Duration::from_millis(250);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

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
    let (mut ticket, assignment) = Ticket::read(&bytes)?;
    let (node, assignments) = match assignment {
        Assignment::Tree(members, shell) => {
            let ((node, _), rest) =
                members.split_first().ok_or_else(|| invalid("the ticket names no host"))?;
            (*node, shell.assignments(rest)?)
        }
        Assignment::Step(members) => {
            let name = std::env::var("SLURMD_NODENAME").unwrap_or_default();
            let found = members.iter().find(|(_, host)| host.eq_ignore_ascii_case(&name));
            (found.ok_or_else(|| invalid(format_args!("'{name}' is not a node of the job")))?.0, Vec::new())
        }
        Assignment::One(node) | Assignment::ByFile(node) => (node, Vec::new()),
    };
    Inherited::take_over()?;
    os::pass_over_signals()?;
    let Some((link, keep_alive)) = enter(&mut ticket, node)? else { return Ok(1) };
    let mut starters = Vec::new();
    for (command, assignment) in assignments {
        let Assignment::Tree(members, _) = &assignment else { continue };
        let first = members[0].0;
        match Starter::spawn((command, assignment), &ticket) {
            Ok(starter) => starters.push(starter),
            Err(error) => report_failure(&ticket, first, error.to_string()),
        }
    }
    let command = if ticket.is_check { probe_command() } else { daemon_command() };
    keep(command, link, keep_alive, &ticket, starters)
}

pub fn daemon_command() -> Command {
    own_command(&["daemon", "--private"])
}

pub fn probe_command() -> Command {
    own_command(&["probe"])
}

fn own_command(words: &[&str]) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap_or("/proc/self/exe".into()));
    // With a process group of its own, it outlives a signal to ours, and cleans up.
    command.arg0("outrigger").args(words).process_group(0);
    command
}

/// Calls the head, and returns the node's link and its keep-alive connection. `None` if the head has been told why there is none.
pub fn enter(ticket: &mut Ticket, node: Node) -> io::Result<Option<(TcpStream, TcpStream)>> {
    network::rank(&mut ticket.addresses)?;
    let socket = dial(ticket)?;
    ticket.addresses.sort_by_key(|&address| socket.peer_addr().ok() != Some(address));
    let site = || -> io::Result<HostInfo> {
        let address = match &ticket.interface {
            Some(interface) => interface.address()?,
            None => socket.local_addr()?.ip(),
        };
        Ok(HostInfo { name: os::host_name(), machine: Machine::here()?, address })
    };
    let arrival = match site() {
        Ok(site) => Arrival::Here { node, site },
        Err(error) => Arrival::Failed { node, cause: error.to_string() },
    };
    link::write_frame(&socket, &arrival)?;
    if !matches!(arrival, Arrival::Here { .. }) {
        return Ok(None);
    }
    let keep_alive = call(ticket.addresses[0], &ticket.key, CONNECT_TIMEOUT)
        .context("can't call mpiexec a second time")?;
    link::write_frame(&keep_alive, &Arrival::KeepAlive { node })?;
    Ok(Some((socket, keep_alive)))
}

/// Runs the daemon, and returns its exit status once all that it started has gone.
fn keep(
    mut command: Command,
    link: TcpStream,
    keep_alive: TcpStream,
    ticket: &Ticket,
    mut starters: Vec<Starter>,
) -> io::Result<u8> {
    children::adopt_orphans()?;
    ticket.environment.apply(&mut command);
    command.env(KEY_VARIABLE, blake3::Hash::from(ticket.key).to_hex().as_str());
    command.stdin(OwnedFd::from(link.try_clone()?)).stdout(OwnedFd::from(keep_alive));
    let daemon = Pid::from_child(&command.spawn().context("can't start the daemon")?);
    drop(command);
    while let Some(ended) = wait(daemon, &starters) {
        let starter = starters.swap_remove(ended);
        let node = starter.nodes[0];
        if let (Exit::Code(1..) | Exit::Signal(_), cause) = starter.reap()? {
            let ticket = ticket.clone();
            std::thread::Builder::new().spawn(move || report_failure(&ticket, node, cause))?;
        }
    }
    let exit = children::reap(daemon)?;
    // The head takes this for the node's death. It fails if the head has gone first.
    let _ = link.shutdown(Shutdown::Write);
    children::sweep(&Vec::from_iter(starters.iter().map(|starter| starter.pid)))?;
    // Closing with something unread would reset the connection, and lose the ranks' last output.
    link.set_nonblocking(false)?;
    link.set_read_timeout(Some(CONNECT_TIMEOUT))?;
    let _ = io::copy(&mut &link, &mut io::sink());
    // After a death the job may go on, and a host may end a user's processes with the user's last session.
    if exit == Exit::Code(0) {
        starter::stop_all(starters, true);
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
fn report_failure(ticket: &Ticket, node: Node, cause: String) {
    let cause = format!("{cause} on {}", os::host_name());
    let _ = call(ticket.addresses[0], &ticket.key, CONNECT_TIMEOUT)
        .and_then(|socket| link::write_frame(&socket, &Arrival::Failed { node, cause }));
}

/// The first connection on which the head proves itself.
fn dial(ticket: &Ticket) -> io::Result<TcpStream> {
    let (sender, outcomes) = crossbeam_channel::unbounded();
    let mut failures = Vec::new();
    let mut note = |(address, outcome): (SocketAddr, io::Result<TcpStream>)| {
        outcome.map_err(|error| failures.push(format!("{address}: {error}"))).ok()
    };
    for &address in &ticket.addresses {
        let (sender, key) = (sender.clone(), ticket.key);
        std::thread::Builder::new()
            .spawn(move || sender.send((address, call(address, &key, CONNECT_TIMEOUT))).is_ok())?;
        if let Some(socket) = outcomes.recv_timeout(HEAD_START).ok().and_then(&mut note) {
            return Ok(socket);
        }
    }
    drop(sender);
    let socket = outcomes.iter().find_map(note);
    socket.ok_or_else(|| io::Error::other(format!("can't call mpiexec back at {}", failures.join("; "))))
}

/// A connection whose other end holds the key.
pub fn call(address: SocketAddr, key: &Key, timeout: Duration) -> io::Result<TcpStream> {
    let socket = TcpStream::connect_timeout(&address, timeout)?;
    socket.set_nodelay(true)?;
    rustix::net::sockopt::set_socket_keepalive(&socket, true)?;
    socket.set_read_timeout(Some(timeout))?;
    handshake::call(&socket, key)?;
    Ok(socket)
}
