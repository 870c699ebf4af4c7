//! The variables that bring the loader into a process.

use alloc::vec::Vec;
use core::ffi::CStr;

use crate::Prefix;
use crate::bytes::{contains, file_name, find};
use crate::prefix::LOADER;

/// The value of `--abi`, where that is given.
pub const ABI: &str = "OUTRIGGER_ABI";
/// Set by the loader where a wrapper has removed the job's variables. It holds those that name the daemon and the rank.
pub const CLEARED: &str = "OUTRIGGER_CLEARED";
/// The dynamic linker's list of libraries to load first.
pub const PRELOAD: &str = "LD_PRELOAD";
/// The dynamic linker's list of folders.
pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
/// AddressSanitizer's options.
pub const SANITIZER: &str = "ASAN_OPTIONS";

/// What makes a process a part of a rank, to Outrigger or to another MPI.
pub const OF_RANK: [&str; 12] = [
    "OUTRIGGER_DAEMON",
    "OUTRIGGER_PROC",
    CLEARED,
    "PMI_RANK",
    "PMI_SIZE",
    "MPI_LOCALRANKID",
    "MPI_LOCALNRANKS",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "OMPI_COMM_WORLD_NODE_RANK",
];

/// AddressSanitizer wants to be the first library, lest another hide its `malloc`. None of ours has one.
pub(crate) const ANY_ORDER: &CStr = c"verify_asan_link_order=0";
pub(crate) const DAEMON: &[u8] = b"OUTRIGGER_DAEMON";
pub(crate) const PROC: &[u8] = b"OUTRIGGER_PROC";
pub(crate) const SIZE: &[u8] = b"PMI_SIZE";

/// [`PRELOAD`] without the loader of any prefix.
pub fn without_loader(preloads: &[u8]) -> Vec<u8> {
    if !contains(preloads, LOADER) {
        return preloads.into();
    }
    entries(preloads).filter(|entry| file_name(entry) != LOADER).collect::<Vec<_>>().join(&b':')
}

pub(crate) fn entries(preloads: &[u8]) -> impl Iterator<Item = &[u8]> {
    preloads.split(|byte| b": ".contains(byte)).filter(|entry| !entry.is_empty())
}

/// [`PRELOAD`] with the loader at its end, so that the user's profiler or sanitizer stays in front.
pub fn with_loader(preloads: &[u8], prefix: &Prefix) -> Vec<u8> {
    // The list can't hold a space. The bare name is then found by the library path.
    let loader = if prefix.0.contains(&b' ') { LOADER.into() } else { prefix.loader() };
    list(&without_loader(preloads), &loader)
}

/// [`LIBRARY_PATH`] with the prefix's folders in front, unless it has them. So a program starts though its own MPI is
/// not installed, and most need no more help than that.
pub fn with_folders(library_path: &[u8], prefix: &Prefix) -> Vec<u8> {
    let ours = prefix.folders().join(&b':');
    if contains(library_path, &ours) { library_path.into() } else { list(&ours, library_path) }
}

/// [`LIBRARY_PATH`] without what [`with_folders`] has added.
pub fn without_folders(library_path: &[u8], prefix: &Prefix) -> Vec<u8> {
    let ours = prefix.folders().join(&b':');
    let Some(at) = find(library_path, &ours) else { return library_path.into() };
    let (before, after) = (&library_path[..at], &library_path[at + ours.len()..]);
    list(before.strip_suffix(b":").unwrap_or(before), after.strip_prefix(b":").unwrap_or(after))
}

/// [`SANITIZER`] with the option that lets the loader come first.
pub fn with_any_order(options: &[u8]) -> Vec<u8> {
    if contains(options, ANY_ORDER.to_bytes()) { options.into() } else { list(ANY_ORDER.to_bytes(), options) }
}

/// An empty entry would stand for the working directory.
fn list(first: &[u8], second: &[u8]) -> Vec<u8> {
    [first, if first.is_empty() || second.is_empty() { b"" } else { b":" }, second].concat()
}
