//! Which signals mean what to a job, and how a process catches or blocks them.

use std::io;

use mio::{Interest, Registry, Token};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::process::Pid;

use super::events::watch;
use super::inherited::Inherited;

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

/// The signals that ask a job to end, and give it the grace period to do so.
pub const ENDING_SIGNALS: [Signal; 3] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM];

/// The signals that mean something only to the ranks.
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

/// Blocks the signals that a batch system sends to every process of a job, but means for the ranks.
pub fn pass_over_signals() -> io::Result<()> {
    Ok(SigSet::from_iter(ENDING_SIGNALS.into_iter().chain(USER_SIGNALS)).thread_block()?)
}

/// Sends a signal that carries a number.
pub fn queue_signal(pid: Pid, signal: i32, number: usize) -> io::Result<()> {
    let value = libc::sigval { sival_ptr: std::ptr::without_provenance_mut(number) };
    // SAFETY: the kernel only passes the value on.
    Ok(nix::Error::result(unsafe { libc::sigqueue(pid.as_raw_pid(), signal, value) }).map(drop)?)
}
