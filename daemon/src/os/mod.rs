//! What the head and the daemons need from Linux. All of their `unsafe` code is in this folder.

pub mod children;
mod date;
pub mod descendants;
mod events;
mod exit;
mod inherited;
mod keep_alive;
mod machine;
pub mod network;
pub mod pmix;
mod signals;
pub mod socket_names;

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

pub use self::date::date;
pub use self::events::{poll, unwatch, wait_for, watch};
pub use self::exit::Exit;
pub use self::inherited::Inherited;
pub use self::keep_alive::KeepAlive;
pub use self::machine::{Cpus, Machine, cpu_set, host_name};
pub use self::signals::{
    ENDING_SIGNALS, USER_SIGNALS, catch, ending_signals, is_ending, pass_over_signals, queue_signal,
    signal_name,
};
use nix::sys::socket::{getsockopt, sockopt};

pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    const { assert!(N <= 256, "the kernel fills only this much in one piece") };
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()))?;
    Ok(bytes)
}

/// The process at the other end of a Unix socket, which must be of our own user.
pub fn own_peer(socket: &impl AsFd) -> io::Result<u32> {
    let peer = getsockopt(socket, sockopt::PeerCredentials)?;
    if peer.uid() != rustix::process::geteuid().as_raw() {
        let cause = format!("process {} belongs to another user (uid {})", peer.pid(), peer.uid());
        return Err(io::Error::new(ErrorKind::PermissionDenied, cause));
    }
    Ok(peer.pid() as u32)
}
