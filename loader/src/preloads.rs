//! Beats a run path that leads to a program's own MPI, by preloading our libraries for that one program. The dynamic
//! linker then takes them for their sonames.
//!
//! That is planned from the files before a program starts, where it is likely to be needed. Else the loader finds it
//! out in the process, and starts that again.

use alloc::vec::Vec;

use crate::bytes::folders;
use crate::elf::{File, Object};
use crate::search::{RunPaths, Search};
use crate::variables::{PRELOAD, entries};
use crate::{Prefix, names, needs};

/// In `LD_PRELOAD`, what follows these separators is only for one program.
pub(crate) const MARK: &[u8] = b" : : ";
/// Holds the path of that program's executable.
pub(crate) const PRELOADED_FOR: &str = "OUTRIGGER_PRELOADED_FOR";

/// What to preload for one program.
#[derive(Clone)]
pub struct Preloads {
    pub(crate) program: Vec<u8>,
    /// The profilers that came before the program's MPI, and then our libraries.
    pub(crate) libraries: Vec<Vec<u8>>,
}

/// Whether `LD_PRELOAD` can hold the path.
pub(crate) fn is_listable(path: &[u8]) -> bool {
    !path.iter().any(|byte| b": ".contains(byte))
}

impl Preloads {
    /// `None` if none are needed, or if that is left to the process. The program's path has no links in it.
    pub(crate) fn plan(
        program: Vec<u8>,
        file: File,
        prefix: &Prefix,
        library_path: &[u8],
    ) -> Option<Preloads> {
        if file.rpath().is_none() && !file.needed().any(names::is_mpi) {
            return None;
        }
        let run_paths = RunPaths::default().then(&file, &program);
        let (mut others, mut before, mut ours, mut has_unknown) = (Vec::new(), 0, Vec::new(), false);
        let visit = |name: &[u8], path: &[u8], _: &File| {
            match prefix.replacement(name) {
                Some(_) if prefix.owns(path, name) => {}
                Some(replacement) => prefix.add_with_needs(replacement, &mut ours),
                None if names::is_mpi(name) => has_unknown = true,
                None => {
                    others.push(path.to_vec());
                    return true;
                }
            }
            before = others.len();
            false
        };
        needs::walk(&Search::new(folders(library_path).collect()), (file, run_paths), |_| true, visit);
        if ours.is_empty() || has_unknown {
            return None;
        }
        let is_profiler = |path: &Vec<u8>| File::open(path).is_some_and(|file| names::wraps_mpi(&file));
        let profilers = others.into_iter().take(before).filter(is_profiler);
        let libraries: Vec<_> = profilers.chain(ours.into_iter().rev()).collect();
        let are_listable = libraries.iter().all(|path| path.starts_with(b"/") && is_listable(path));
        are_listable.then_some(Preloads { program, libraries })
    }

    /// The program's variables, given the `LD_PRELOAD` that it would have had. An MPI in that would come before ours.
    pub fn variables(&self, given: &[u8]) -> [(&'static str, Vec<u8>); 2] {
        let kept = entries(given).filter(|entry| !names::is_mpi(entry)).collect::<Vec<_>>().join(&b':');
        [
            (PRELOAD, [&kept, MARK, &self.libraries.join(&b':')].concat()),
            (PRELOADED_FOR, self.program.clone()),
        ]
    }
}
