//! A process of a job, held by its pidfd so that no signal can reach a stranger.

use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, Signal, pidfd_getfd, pidfd_open, pidfd_send_signal};

pub struct Process {
    pub pid: u32,
    pidfd: OwnedFd,
}

impl Process {
    pub fn open(pid: u32) -> io::Result<Process> {
        let pidfd =
            pidfd_open(Pid::from_raw(pid as i32).ok_or(io::ErrorKind::NotFound)?, PidfdFlags::empty())?;
        Ok(Process { pid, pidfd })
    }

    /// Tells a job's process from a stranger that has come to have its id.
    pub fn has_argument(&self, argument: &Path) -> bool {
        let line = fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        line.split(|&byte| byte == 0).any(|word| word == argument.as_os_str().as_encoded_bytes())
    }

    pub fn signal(&self, signal: Signal) {
        // It may have ended.
        let _ = pidfd_send_signal(&self.pidfd, signal);
    }

    pub fn has_ended(&self) -> bool {
        poll(&mut [PollFd::new(&self.pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    /// Shuts down the `choice`th of its lanes to `other`, direct ones too, counting round. False if it has none.
    pub fn break_connection(&self, other: &Process, choice: usize) -> io::Result<bool> {
        let ends = |socket: &TcpStream| Some([socket.local_addr().ok()?, socket.peer_addr().ok()?]);
        let theirs = Vec::from_iter(other.sockets()?.filter_map(|socket| ends(&socket)));
        let leads_there =
            |socket: &TcpStream| ends(socket).is_some_and(|[near, far]| theirs.contains(&[far, near]));
        // A lane is made at a port that stays open. A connection of the launch tree is not, and can be spared.
        let listeners = self.sockets()?.chain(other.sockets()?).filter(|socket| socket.peer_addr().is_err());
        let ports = Vec::from_iter(listeners.filter_map(|listener| listener.local_addr().ok()));
        let is_at_port =
            |socket: &TcpStream| ends(socket).is_some_and(|ends| ends.iter().any(|end| ports.contains(end)));
        let shared = Vec::from_iter(self.sockets()?.filter(leads_there).filter(is_at_port).filter(is_a_lane));
        Ok(!shared.is_empty() && shared[choice % shared.len()].shutdown(Shutdown::Both).is_ok())
    }

    /// Shuts down the `choice`th of a rank's connections of which its `daemon` has no duplicate, if it has any.
    pub fn break_own_connection(&self, daemon: &Process, choice: usize) {
        let ends = |socket: &TcpStream| Some([socket.local_addr().ok()?, socket.peer_addr().ok()?]);
        // Either may have been killed. A lane's socket that is not among the daemon's later ones has been closed.
        let ours = Vec::from_iter(self.sockets().into_iter().flatten().filter(is_a_lane));
        let theirs =
            Vec::from_iter(daemon.sockets().into_iter().flatten().filter_map(|socket| ends(&socket)));
        let own = Vec::from_iter(
            ours.iter().filter(|socket| ends(socket).is_some_and(|ends| !theirs.contains(&ends))),
        );
        own.get(choice % own.len().max(1)).map(|socket| socket.shutdown(Shutdown::Both));
    }

    /// Copies of its sockets.
    fn sockets(&self) -> io::Result<impl Iterator<Item = TcpStream>> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.pid))?.flatten().filter_map(|entry| {
            fs::read_link(entry.path()).ok()?.to_str()?.strip_prefix("socket:")?;
            let number = entry.file_name().to_str()?.parse().ok()?;
            pidfd_getfd(&self.pidfd, number, PidfdGetfdFlags::empty()).ok().map(TcpStream::from)
        }))
    }
}

/// Whether the connection is open and has carried more than a handshake. Before that, its daemon would dial again.
fn is_a_lane(socket: &TcpStream) -> bool {
    const ESTABLISHED: u8 = 1;

    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the structure is plain data, and the kernel fills no more than `len` bytes of it.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &mut len,
        );
        info
    };
    info.tcpi_state == ESTABLISHED && info.tcpi_bytes_received > 500
}
