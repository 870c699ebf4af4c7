//! Reads the stacks of ranks: which function and line each frame is in, and which frames are MPI's own.
//!
//! It opens the ranks' files where this process runs. One that has another size here is another file, and is not read.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use outrigger_proto::stack::{CodeAddress, CodeFile};
use rustc_hash::FxHashMap;

use super::words::Plain;
use crate::symbols::{SourceLocation, Symbols};

/// A longer name of a function is cut to so many characters.
const NAME: usize = 120;

/// A thread's stack as its program sees it, innermost first. A call of MPI is one frame, whatever the library does within it.
#[derive(Default)]
pub struct CallStack {
    pub frames: Vec<SourceLocation>,
    call_site: Option<usize>,
}

impl CallStack {
    /// Where the program has made its innermost call of MPI.
    pub fn call_site(&self) -> Option<&SourceLocation> {
        self.frames.get(self.call_site?)
    }
}

/// A place in the code, as text that is safe to print.
pub fn describe(location: &SourceLocation) -> String {
    let cut = |name: &String| match name.char_indices().nth(NAME) {
        Some((end, _)) => format!("{}...", &name[..end]),
        None => name.clone(),
    };
    Plain(&SourceLocation { function: location.function.as_ref().map(cut), ..location.clone() }.to_string())
        .to_string()
}

/// Whose code a frame is in.
#[derive(Clone, Copy, PartialEq)]
enum Author {
    Program,
    Mpi,
    /// Rust's library, or a system header, which both of the others use.
    Language,
}

/// A file's index in [`Sources::files`], and an address within it.
type CodePlace = (usize, u64);

#[derive(Default)]
pub struct Sources {
    /// Whether a call stack is whole. Its call site alone takes fewer files to read.
    is_whole: bool,
    symbols: Symbols,
    /// Each with whether it is the same file here.
    files: Vec<(CodeFile, bool)>,
    stacks: FxHashMap<Vec<CodePlace>, Rc<CallStack>>,
}

impl Sources {
    pub fn new(is_whole: bool) -> Sources {
        Sources { is_whole, ..Sources::default() }
    }

    /// All frames, with the inlined ones.
    pub fn locations(&mut self, code: &[CodeFile], frames: &[CodeAddress]) -> Vec<SourceLocation> {
        self.places(code, frames).into_iter().flat_map(|place| self.read(place)).collect()
    }

    /// `library` is as in a [`Snapshot`](outrigger_proto::snapshot::Snapshot).
    pub fn call_stack(
        &mut self,
        code: &[CodeFile],
        library: CodeAddress,
        frames: &[CodeAddress],
    ) -> Rc<CallStack> {
        let places = self.places(code, frames);
        if let Some(known) = self.stacks.get(&places) {
            return known.clone();
        }
        // A Rust program has the library linked in, so only names and paths tell the two apart.
        let library = self.places(code, &[library])[0];
        let anchor = (!self.is_mpi(library))
            .then(|| self.symbols.locate(path_of(&self.files[library.0].0), library.1).line)
            .flatten();
        let folder = anchor.as_ref().and_then(|(file, _)| Path::new(file).ancestors().nth(3));
        let mut stack = CallStack::default();
        let mut is_in_call = false;
        for (index, &place) in places.iter().enumerate() {
            if stack.call_site.is_some() && !self.is_whole {
                break;
            }
            let is_mpi = self.is_mpi(place);
            if is_mpi && (!self.is_whole || places.get(index + 1).is_some_and(|&next| self.is_mpi(next))) {
                is_in_call |= !self.is_whole;
                continue;
            }
            for location in self.read(place) {
                match if is_mpi { Author::Mpi } else { author_of(&location, folder) } {
                    Author::Mpi => {
                        stack.frames.truncate(stack.frames.len().saturating_sub(is_in_call.into()));
                        is_in_call = true;
                    }
                    Author::Language
                        if is_in_call || stack.frames.is_empty() && !is_mpi && folder.is_some() =>
                    {
                        continue;
                    }
                    Author::Program if std::mem::take(&mut is_in_call) => {
                        stack.call_site.get_or_insert(stack.frames.len());
                    }
                    Author::Language | Author::Program => {}
                }
                stack.frames.push(if is_mpi { as_mpi_call(location) } else { location });
            }
        }
        self.stacks.entry(places).or_insert(Rc::new(stack)).clone()
    }

    fn places(&mut self, code: &[CodeFile], frames: &[CodeAddress]) -> Vec<CodePlace> {
        let nowhere = CodeFile { path: b"?".into(), bytes: None };
        let mut index_of = |file: &CodeFile| {
            self.files.iter().position(|(known, _)| known == file).unwrap_or_else(|| {
                let is_same = path_of(file).metadata().is_ok_and(|facts| Some(facts.len()) == file.bytes);
                self.files.push((file.clone(), is_same));
                self.files.len() - 1
            })
        };
        let file = |frame: &CodeAddress| {
            frame.file.and_then(|index| code.get(usize::from(index))).unwrap_or(&nowhere)
        };
        frames.iter().map(|frame| (index_of(file(frame)), frame.address)).collect()
    }

    fn read(&mut self, (file, address): CodePlace) -> Vec<SourceLocation> {
        match &self.files[file] {
            (file, true) => self.symbols.frames(path_of(file), address),
            (file, false) => {
                vec![SourceLocation { function: None, line: None, object: path_of(file).into(), address }]
            }
        }
    }

    /// The libraries of all ABIs and languages have such names.
    fn is_mpi(&self, (file, _): CodePlace) -> bool {
        let name = path_of(&self.files[file].0).file_name().unwrap_or_default().as_bytes();
        [&b"libmpi."[..], b"libmpi_", b"libmpich", b"libmpifort", b"libmpicxx"]
            .iter()
            .any(|it| name.starts_with(it))
    }
}

fn path_of(file: &CodeFile) -> &Path {
    OsStr::from_bytes(&file.path).as_ref()
}

/// `library` is the folder of the library's sources, if it is linked into the program.
fn author_of(location: &SourceLocation, library: Option<&Path>) -> Author {
    let function = location.function.as_deref().unwrap_or_default().trim_start_matches('<');
    let file = location.line.as_ref().map_or(PathBuf::new(), |(file, _)| file.into());
    let is_named = |starts: &[&str]| starts.iter().any(|start| function.starts_with(start));
    // A profiler's wrappers and C++'s bindings count too.
    if is_named(&["outrigger::", "MPI_", "PMPI_", "MPI::"]) || library.is_some_and(|it| file.starts_with(it))
    {
        Author::Mpi
    } else if is_named(&["std::", "core::", "alloc::"])
        || file.starts_with("/rustc")
        || file.starts_with("/usr/include")
    {
        Author::Language
    } else {
        Author::Program
    }
}

/// By the name that the program has called, and without the line of generated code.
fn as_mpi_call(location: SourceLocation) -> SourceLocation {
    let plain = |name: String| {
        if name.starts_with("PMPI_") || name.starts_with("pmpi_") { name[1..].into() } else { name }
    };
    SourceLocation { function: location.function.map(plain), line: None, ..location }
}
