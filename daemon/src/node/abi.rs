//! Makes a prebuilt program load Outrigger's library in place of the one that it was built with.
//!
//! A program's run path outranks `LD_LIBRARY_PATH`, so the library is preloaded: the loader then takes it for
//! any later request with its soname. `LD_LIBRARY_PATH` is for programs that `dlopen` another of its names.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;

use crate::error::{Context, invalid};
use crate::job::Abi;

/// The loader's variables for a rank, given those that it would have had. The user's preloads stay in front,
/// so that a profiler among them sees the calls.
pub fn variables<'a>(
    abi: Abi,
    inherited: impl Fn(&str) -> Option<&'a OsStr>,
) -> io::Result<[(&'static str, OsString); 2]> {
    let (folder, libraries): (_, &[_]) = match abi {
        Abi::Standard => ("lib", &["liboutrigger-mpi_abi.so"]),
        Abi::Mpich => ("lib/mpich", &["liboutrigger-mpi.so", "liboutrigger-mpich.so"]),
    };
    let program = std::env::current_exe().context("can't find Outrigger's prefix")?;
    let folder = program.ancestors().nth(2).unwrap_or(Path::new("/")).join(folder);
    let has = |marks: &[u8]| folder.as_os_str().as_encoded_bytes().iter().any(|byte| marks.contains(byte));
    if has(b":;") {
        return Err(invalid(format_args!("--abi: the loader takes no : or ; as in '{}'", folder.display())));
    }
    for path in libraries.iter().map(|name| folder.join(name)) {
        path.metadata().context(format_args!("--abi needs '{}'", path.display()))?;
    }
    // LD_PRELOAD can't hold a space. The bare names are then found by LD_LIBRARY_PATH, as no run path has them.
    let preloads =
        libraries.iter().map(|name| if has(b" ") { name.into() } else { folder.join(name).into() });
    // An empty entry would stand for the working directory.
    let given = |name| inherited(name).filter(|value| !value.is_empty()).map(OsString::from).into_iter();
    let preloads = list(given("LD_PRELOAD").chain(preloads));
    let folders = list([folder.into()].into_iter().chain(given("LD_LIBRARY_PATH")));
    Ok([("LD_PRELOAD", preloads), ("LD_LIBRARY_PATH", folders)])
}

fn list(entries: impl Iterator<Item = OsString>) -> OsString {
    entries.collect::<Vec<_>>().join(OsStr::new(":"))
}
