//! Finds a library by its name where the dynamic linker would, but for its subfolders for kinds of processors.

use alloc::vec::Vec;
use core::cell::OnceCell;

use crate::bytes::{find, folder_of, folders, join, number, until_zero};
use crate::elf::{File, Object};
use crate::sys::Mapping;

/// The run paths that hold for what one object asks for.
#[derive(Clone, Default)]
pub struct RunPaths {
    /// `DT_RPATH`: its own, and those of the objects that have led to it.
    inherited: Vec<Vec<u8>>,
    /// `DT_RUNPATH`, which puts the others out of use.
    own: Option<Vec<Vec<u8>>>,
}

impl RunPaths {
    /// Those of an object that has been loaded by these.
    pub fn then(&self, object: &impl Object, path: &[u8]) -> RunPaths {
        let expanded = |list| folders(list).map(|folder| expand(folder, path));
        let rpath = object.rpath().filter(|_| object.runpath().is_none()).into_iter().flat_map(expanded);
        RunPaths {
            inherited: rpath.chain(self.inherited.iter().cloned()).collect(),
            own: object.runpath().map(|list| expanded(list).collect()),
        }
    }
}

/// Puts the folder of the object at `path` in the place of `$ORIGIN`.
pub fn expand(name: &[u8], path: &[u8]) -> Vec<u8> {
    let rest = name.strip_prefix(b"$ORIGIN").or_else(|| name.strip_prefix(b"${ORIGIN}"));
    rest.map_or_else(|| name.into(), |rest| [folder_of(path), rest].concat())
}

pub struct Search<'a> {
    library_path: Vec<&'a [u8]>,
    cache: OnceCell<Option<Mapping>>,
}

impl<'a> Search<'a> {
    pub fn new(library_path: Vec<&'a [u8]>) -> Search<'a> {
        Search { library_path, cache: OnceCell::new() }
    }

    /// The library's path and contents.
    pub fn find(&self, name: &[u8], run_paths: &RunPaths) -> Option<(Vec<u8>, File)> {
        let open = |path: Vec<u8>| File::open(&path).filter(File::is_native).map(|file| (path, file));
        if name.contains(&b'/') {
            return open(name.into());
        }
        let before = run_paths.inherited.iter().filter(|_| run_paths.own.is_none()).map(Vec::as_slice);
        let after = run_paths.own.iter().flatten().map(Vec::as_slice);
        let mut listed = before.chain(self.library_path.iter().copied()).chain(after);
        listed
            .find_map(|folder| open(join(folder, name)))
            .or_else(|| self.cached(name)?.find_map(|path| open(path.into())))
            .or_else(|| SYSTEM.iter().find_map(|folder| open(join(folder, name))))
    }

    /// The paths that `ldconfig` has recorded for a name.
    fn cached(&self, name: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
        let file = self.cache.get_or_init(|| Mapping::of(b"/etc/ld.so.cache")).as_ref()?;
        // Before glibc 2.32, a table in an older format comes first.
        let cache = &file[find(file, b"glibc-ld.so.cache1.1")?..];
        let string = move |entry, at| cache.get(number(entry, at, 4)?..);
        let is_named = move |entry: &&[u8]| {
            let rest = number(entry, 4, 4).and_then(|key| cache.get(key..)?.strip_prefix(name));
            rest.is_some_and(|rest| rest.first() == Some(&0))
        };
        let entries = cache.get(48..)?.chunks_exact(24).take(number(cache, 20, 4)?);
        Some(entries.filter(is_named).filter_map(move |entry| string(entry, 8).map(until_zero)))
    }
}

const SYSTEM: [&[u8]; 3] = [
    if cfg!(target_arch = "x86_64") { b"/usr/lib/x86_64-linux-gnu" } else { b"/usr/lib/aarch64-linux-gnu" },
    b"/usr/lib64",
    b"/usr/lib",
];
