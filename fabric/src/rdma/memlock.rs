//! The limit on the memory that a device may pin.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

const LEAST: u64 = 64 << 20;
/// However high the limit, no more than this stays registered for transfers.
pub const AMPLE: usize = 4 << 30;

const ADVICE: &str =
    "raise the hard limit of `ulimit -l` (memlock in limits.conf, LimitMEMLOCK under systemd)";

/// Takes all that the hard limit allows. Returns the half that is for transfers; packets need the other.
pub fn claim() -> io::Result<usize> {
    let maximum = getrlimit(Resource::Memlock).maximum;
    setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum })?;
    let is_exempt = capabilities(None)?.effective.contains(CapabilitySet::IPC_LOCK);
    match maximum.filter(|_| !is_exempt) {
        None => Ok(AMPLE),
        Some(limit @ LEAST..) => Ok(AMPLE.min(limit as usize / 2)),
        Some(limit) => Err(io::Error::other(format!(
            "only {} KiB of memory may be locked, and RDMA needs at least {} KiB; {ADVICE}",
            limit >> 10,
            LEAST >> 10
        ))),
    }
}

/// The error of a call that pins memory.
pub fn explain(doing: &str, error: io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(libc::ENOMEM | libc::EPERM) => io::Error::other(format!("{doing}: {error}; {ADVICE}")),
        _ => io::Error::other(format!("{doing}: {error}")),
    }
}
