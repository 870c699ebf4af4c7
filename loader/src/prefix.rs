//! Where Outrigger's libraries lie. Each replaces the library whose soname is its file's name.

use alloc::vec::Vec;

use crate::bytes::{contains, file_name, folder_of, join};
use crate::elf::{File, Object};
use crate::names;
use crate::sys::{Status, is_same_file};

/// The loader's file, in the first of the [`FOLDERS`].
pub const LOADER: &[u8] = b"liboutrigger-loader.so";

/// They hold nothing but Outrigger's, so they can go on any program's library path. `lib` may be a system's or a
/// Python environment's, so the first has links to the libraries in it.
const FOLDERS: [&[u8]; 3] = [b"lib/outrigger", b"lib/mpich", b"lib/openmpi"];

/// An ABI of MPI.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Mpich,
    OpenMpi,
    Standard,
}

impl Family {
    pub(crate) const ALL: [Family; 3] = [Family::Mpich, Family::OpenMpi, Family::Standard];

    /// The value of `--abi` that asks for it.
    pub(crate) fn word(self) -> &'static [u8] {
        [&b"mpich"[..], b"openmpi", b"standard"][self as usize]
    }

    /// Its C library, within a prefix.
    fn library(self) -> &'static [u8] {
        [&b"lib/mpich/libmpi.so.12"[..], b"lib/openmpi/libmpi.so.40", b"lib/libmpi_abi.so.1"][self as usize]
    }
}

/// The folder that Outrigger is installed in.
pub struct Prefix(pub Vec<u8>);

impl Prefix {
    /// The path of the loader, which need not exist.
    pub fn loader(&self) -> Vec<u8> {
        join(&join(&self.0, FOLDERS[0]), LOADER)
    }

    /// The path of an ABI's C library, which need not exist.
    pub fn library(&self, family: Family) -> Vec<u8> {
        join(&self.0, family.library())
    }

    pub(crate) fn folders(&self) -> [Vec<u8>; 3] {
        FOLDERS.map(|folder| join(&self.0, folder))
    }

    pub(crate) fn has_folder(&self, folder: &[u8]) -> bool {
        let within = folder.strip_prefix(&*self.0).and_then(|rest| rest.strip_prefix(b"/"));
        within.is_some_and(|within| FOLDERS.contains(&within))
    }

    /// The library that replaces one with this name, if the name has a version.
    pub(crate) fn replacement(&self, name: &[u8]) -> Option<Vec<u8>> {
        let name = Some(file_name(name)).filter(|name| contains(name, b"mpi")).map(names::plain)?;
        let folders = if contains(&name, b"_abi.so.") { &[&b"lib"[..]][..] } else { &FOLDERS[1..] };
        let mut paths = folders.iter().map(|folder| join(&join(&self.0, folder), &name));
        paths.find(|path| contains(&name, b".so.") && Status::of(path).is_some())
    }

    /// Whether the library at `path` is this prefix's own.
    pub(crate) fn owns(&self, path: &[u8], soname: &[u8]) -> bool {
        self.has_folder(folder_of(path))
            || self.replacement(soname).is_some_and(|ours| is_same_file(path, &ours))
    }

    /// Adds one of our libraries to a list, behind those of ours that it needs. Left to the dynamic linker, they
    /// might be found by the program's run path.
    pub(crate) fn add_with_needs(&self, path: Vec<u8>, list: &mut Vec<Vec<u8>>) {
        if list.contains(&path) {
            return;
        }
        let place = list.len();
        let file = File::open(&path);
        list.push(path);
        for needed in file.iter().flat_map(File::needed).filter_map(|name| self.replacement(name)) {
            self.add_with_needs(needed, list);
        }
        list[place..].rotate_left(1);
    }
}
