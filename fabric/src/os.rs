//! System calls that several back ends make.

use std::io;

use rustix::rand::{GetRandomFlags, getrandom};

/// Bytes that are fit for a secret.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    const { assert!(N <= 256, "the kernel fills only this much in one piece") };
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
    Ok(bytes)
}

/// Raises an event under `token` whenever a descriptor of a device's library becomes readable.
#[cfg(any(feature = "ofi", feature = "verbs"))]
pub fn watch(
    registry: &mio::Registry,
    file: &impl std::os::fd::AsRawFd,
    token: mio::Token,
) -> io::Result<()> {
    registry.register(&mut mio::unix::SourceFd(&file.as_raw_fd()), token, mio::Interest::READABLE)
}
