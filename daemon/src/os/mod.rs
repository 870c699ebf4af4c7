//! What the head and the daemon need from Linux. All their `unsafe` process handling is below here.

pub mod children;
pub mod family;
mod inherited;
mod machine;
mod pulse;

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

pub use inherited::Inherited;
pub use machine::Machine;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{getsockopt, sockopt};
pub use pulse::Pulse;
use rustix::event::{PollFd, PollFlags};
use rustix::thread::CpuSet;

pub fn watch(registry: &Registry, file: &impl AsFd, token: Token, interest: Interest) -> io::Result<()> {
    registry.register(&mut SourceFd(&file.as_fd().as_raw_fd()), token, interest)
}

/// Polls once. Being stopped and continued just yields no events.
pub fn poll(poll: &mut Poll, events: &mut Events, timeout: Option<Duration>) -> io::Result<()> {
    match poll.poll(events, timeout) {
        Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
        outcome => outcome,
    }
}

/// Blocks until `file` is ready, or in error.
pub fn wait_for(file: &impl AsFd, readiness: PollFlags) -> io::Result<()> {
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut [PollFd::new(file, readiness)], None))?;
    Ok(())
}

/// Turns signals into events for `token`, in this thread and in those that it starts.
pub fn catch(
    signals: impl IntoIterator<Item = Signal>,
    registry: &Registry,
    token: Token,
) -> io::Result<SignalFd> {
    let signals = SigSet::from_iter(signals);
    signals.thread_block()?;
    let caught = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    watch(registry, &caught, token, Interest::READABLE)?;
    Ok(caught)
}

/// Those that ask a job to end, and give it the grace period to do so.
pub const ENDING_SIGNALS: [Signal; 3] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM];

/// Those that mean something only to the ranks.
pub const USER_SIGNALS: [Signal; 2] = [Signal::SIGUSR1, Signal::SIGUSR2];

pub fn is_ending(signal: i32) -> bool {
    ENDING_SIGNALS.iter().any(|&ending| ending as i32 == signal)
}

pub fn signal_name(signal: i32) -> &'static str {
    Signal::try_from(signal).map_or("a signal", Signal::as_str)
}

/// The signals on which the head ends its job. SIGALRM comes from `--timeout`.
pub fn ending_signals() -> impl Iterator<Item = Signal> {
    let hangup = (!Inherited::ignores(Signal::SIGHUP)).then_some(Signal::SIGHUP);
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGALRM].into_iter().chain(hangup)
}

/// Blocks the signals that a batch system sends to every process of a job, for the ranks' sake.
pub fn pass_over_signals() -> io::Result<()> {
    Ok(SigSet::from_iter(ENDING_SIGNALS.into_iter().chain(USER_SIGNALS)).thread_block()?)
}

/// `None` for no CPUs, which stands for no binding.
pub fn cpu_set(cpus: &[usize]) -> Option<CpuSet> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    (!cpus.is_empty()).then_some(set)
}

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

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
