//! Tells whether another host can be reached, whatever the process over there is doing.
//!
//! It uses a TCP connection that carries nothing but the kernels' keep-alive probes. They are answered while
//! a process is stopped, and go out once a second however many are lost. A connection that has data to
//! deliver would not do: it backs off, and falls silent when its receiver's buffer is full.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;
use std::{io, mem};

use rustix::net::sockopt;

const PERIOD: Duration = Duration::from_secs(1);

/// `tcpi_state` of an open connection.
const ESTABLISHED: u8 = 1;

pub struct KeepAlive(OwnedFd);

impl KeepAlive {
    /// The longest silence of a host that can be reached: a period, a round trip, and the timer's slack.
    pub const LAG: Duration = Duration::from_millis(1250);

    /// Fails unless the socket is one of TCP.
    pub fn start(socket: OwnedFd) -> io::Result<KeepAlive> {
        sockopt::set_tcp_keepidle(&socket, PERIOD)?;
        sockopt::set_tcp_keepintvl(&socket, PERIOD)?;
        // The lease decides when to give up, and not the kernel.
        sockopt::set_tcp_user_timeout(&socket, i32::MAX as u32)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        Ok(KeepAlive(socket))
    }

    /// The time since a probe was last answered. `None` once the other end has hung up.
    pub fn silence(&self) -> Option<Duration> {
        let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: the structure is plain data, and the kernel fills no more than `length` bytes of it.
        let info = unsafe {
            let mut info: libc::tcp_info = mem::zeroed();
            let room = (&raw mut info).cast();
            libc::getsockopt(self.0.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, room, &mut length);
            info
        };
        (info.tcpi_state == ESTABLISHED).then(|| Duration::from_millis(info.tcpi_last_ack_recv.into()))
    }
}
