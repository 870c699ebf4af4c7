//! Follows what an object needs through the files, before the dynamic linker loads them.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use crate::elf::{File, Object};
use crate::search::{RunPaths, Search};

/// Visits each library that `root` needs, directly or not, in the dynamic linker's order.
///
/// `is_wanted` gets each name once, and says whether to look for the library. `visit` gets the name, the path and the file, and
/// says whether to follow its needs.
pub fn walk(
    search: &Search<'_>,
    root: (File, RunPaths),
    mut is_wanted: impl FnMut(&[u8]) -> bool,
    mut visit: impl FnMut(&[u8], &[u8], &File) -> bool,
) {
    let (mut queue, mut seen) = (VecDeque::from([root]), Vec::<Vec<u8>>::new());
    while let Some((file, run_paths)) = queue.pop_front() {
        for name in file.needed() {
            if seen.iter().any(|other| other == name) {
                continue;
            }
            seen.push(name.into());
            if is_wanted(name)
                && let Some((path, library)) = search.find(name, &run_paths)
                && visit(name, &path, &library)
            {
                let run_paths = run_paths.then(&library, &path);
                queue.push_back((library, run_paths));
            }
        }
    }
}
