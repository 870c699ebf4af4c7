//! Looks at a program before it starts, for what the loader could not see or do from inside it.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::bytes::{contains, folders, join, text};
use crate::elf::{File, Object};
use crate::search::{RunPaths, Search};
use crate::sys::{self, Mapping};
use crate::variables::{DAEMON, with_folders};
use crate::{Prefix, Preloads, names, needs};

/// What is known of a program.
#[derive(Clone, Default)]
pub struct Verdict {
    /// Why the MPI that it uses can't be replaced.
    pub obstacle: Option<String>,
    /// Its dynamic linker would complain of the loader, as that of a 32-bit program does.
    pub rejects_loader: bool,
    /// Its default options for AddressSanitizer hide the loader's.
    pub has_sanitizer_options: bool,
    /// It starts a job of its own, which is to get neither the loader nor the variables of this rank.
    pub is_launcher: bool,
    /// What it needs besides the loader.
    pub preloads: Option<Preloads>,
}

/// The file that `execvp` would run.
pub fn locate(name: &[u8], search_path: Option<&[u8]>) -> Option<Vec<u8>> {
    if name.contains(&b'/') {
        return Some(name.into());
    }
    let mut paths = folders(search_path.unwrap_or(b"/bin:/usr/bin")).map(|folder| join(folder, name));
    paths.find(|path| sys::is_executable(path))
}

/// Examines a program, or the interpreter of a script. `prefix` is given if it has a loader to preload.
pub fn examine(path: &[u8], prefix: Option<&Prefix>, library_path: &[u8]) -> Verdict {
    let Some((path, file)) = executable(path) else { return Verdict::default() };
    let real_path = sys::real_path(&path);
    if real_path.as_deref().is_some_and(names::is_launcher) && !file.needed().any(names::is_mpi) {
        return Verdict { is_launcher: true, ..Verdict::default() };
    }
    let is_dynamic = file.interpreter().is_some();
    let because = |reason: &str| format!("'{}' {reason}", text(&path));
    let hindrance = match () {
        () if !is_dynamic => None,
        () if !file.is_native() => Some("is built for 32 bits or another processor"),
        () if sys::is_privileged(&path) => {
            Some("is set-user-id or has other privileges, so it ignores LD_PRELOAD")
        }
        () if prefix.is_none() => Some("can't reach Outrigger's lib/outrigger/liboutrigger-loader.so"),
        () => None,
    };
    let obstacle = match (holds_mpi(&file), hindrance) {
        (true, _) => Some(because("is statically linked with another MPI")),
        (false, Some(hindrance)) => {
            let library_path = if sys::is_privileged(&path) { b"" } else { library_path };
            other_mpi(&path, library_path).map(|name| because(&format!("needs {name}, but {hindrance}")))
        }
        (false, None) => None,
    };
    let has_sanitizer_options = file.is_native() && file.definition(b"__asan_default_options").is_some();
    let rejects_loader = is_dynamic && !file.is_native();
    let preloads = prefix.filter(|_| is_dynamic && hindrance.is_none());
    let preloads = preloads
        .and_then(|prefix| Preloads::plan(real_path?, file, prefix, &with_folders(library_path, prefix)));
    Verdict { obstacle, rejects_loader, has_sanitizer_options, is_launcher: false, preloads }
}

fn executable(path: &[u8]) -> Option<(Vec<u8>, File)> {
    let contents = Mapping::of(path)?;
    let Some(line) = contents.strip_prefix(b"#!") else { return Some((path.into(), File::new(contents)?)) };
    let interpreter = line.split(u8::is_ascii_whitespace).find(|word| !word.is_empty())?;
    Some((interpreter.into(), File::open(interpreter)?))
}

fn is_outriggers(file: &File) -> bool {
    file.constants().any(|constants| contains(constants, DAEMON))
}

/// Whether another MPI is a part of the file itself.
fn holds_mpi(file: &File) -> bool {
    if file.needed().any(names::is_mpi) {
        return false;
    }
    // Most programs are spared the search of their constants: every MPI makes this call.
    let may_hold =
        file.interpreter().is_none() || file.strings().is_some_and(|names| contains(names, b"gethostname\0"));
    // What they call their own start in messages, which `strip` leaves.
    let marks: [&[u8]; 3] = [b"MPIR_Init_thread", b"MPII_Init_thread", b"ompi_mpi_init:"];
    let is_marked = |constants| marks.iter().any(|mark| contains(constants, mark));
    (file.has_symbol(b"PMPI_Init") || may_hold && file.constants().any(is_marked)) && !is_outriggers(file)
}

/// The name of an MPI library, not Outrigger's, that a program loads if nothing is preloaded.
fn other_mpi(path: &[u8], library_path: &[u8]) -> Option<String> {
    let (file, search) = (File::open(path)?, Search::new(folders(library_path).collect()));
    let run_paths = RunPaths::default().then(&file, &sys::real_path(path).unwrap_or_else(|| path.into()));
    // Of a library that is not found, only one of the standard ABI is likely to be ours.
    let is_other = |name: &&[u8]| names::is_mpi(name) && !contains(name, b"_abi.");
    let is_lost = |name: &&[u8]| !file.is_native() || search.find(name, &run_paths).is_none();
    let mut found = file.needed().filter(is_other).find(is_lost).map(|name| text(name).into());
    if found.is_none() && file.is_native() {
        let visit = |name: &[u8], _: &[u8], library: &File| {
            let leads_on = library.needed().any(names::is_mpi);
            let is_mpi = names::is_mpi(name) && !leads_on || names::implements_mpi(library);
            if is_mpi && !is_outriggers(library) {
                found.get_or_insert_with(|| text(name).into());
            }
            !is_mpi
        };
        needs::walk(&search, (file, run_paths), |_| true, visit);
    }
    found
}
