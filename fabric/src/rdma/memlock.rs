//! The limit on the memory that a device may pin. Half of it is for transfers, a quarter for packets, and the
//! rest for the device's own queues.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

const LEAST: u64 = 64 << 20;
/// However high the limit, it counts for no more than this.
pub const AMPLE: usize = 8 << 30;

const ADVICE: &str =
    "raise the hard limit of `ulimit -l` (memlock in limits.conf, LimitMEMLOCK under systemd)";

/// Takes all that the hard limit allows, and returns how much that is.
pub fn claim() -> io::Result<usize> {
    let maximum = getrlimit(Resource::Memlock).maximum;
    setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum })?;
    let is_exempt = capabilities(None)?.effective.contains(CapabilitySet::IPC_LOCK);
    match maximum.filter(|_| !is_exempt) {
        None => Ok(AMPLE),
        Some(limit @ LEAST..) => Ok(AMPLE.min(limit as usize)),
        Some(limit) => Err(io::Error::other(format!(
            "only {} KiB of memory may be locked, and RDMA needs at least {} KiB; {ADVICE}",
            limit >> 10,
            LEAST >> 10
        ))),
    }
}

pub fn for_transfers(lockable: usize) -> usize {
    lockable / 2
}

pub fn for_packets(lockable: usize) -> usize {
    lockable / 4
}

/// The error of a call that pins memory.
pub fn explain(doing: &str, error: io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(libc::ENOMEM | libc::EPERM) => io::Error::other(format!("{doing}: {error}; {ADVICE}")),
        _ => io::Error::other(format!("{doing}: {error}")),
    }
}
