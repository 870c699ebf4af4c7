//! Turns addresses in a program or a library into functions, files and lines.
//!
//! An address is one within its object, as the linker gave it, and not where the object was loaded. A return
//! address may already belong to the next line, so look up the byte before it.

use std::fmt::{self, Display, Formatter};
use std::fs::File;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use object::{Object, ReadCache};
use rustc_hash::FxHashMap;

/// What is known of a place in the code. The names are the user's text, and may hold any character.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceLocation {
    /// Demangled. It comes from the debug information, or else from a symbol table.
    pub function: Option<String>,
    /// The source file's path and the line, if there is debug information.
    pub line: Option<(String, u32)>,
    pub object: PathBuf,
    pub address: u64,
}

/// As in `solve at heat.c:12`, `solve in libheat.so` or `libheat.so+0x1a2b`.
impl Display for SourceLocation {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let name = |path: &Path| path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
        match (&self.function, &self.line) {
            (Some(function), Some((file, line))) => {
                write!(out, "{function} at {}:{line}", name(file.as_ref()))
            }
            (None, Some((file, line))) => write!(out, "{}:{line}", name(file.as_ref())),
            (Some(function), None) => write!(out, "{function} in {}", name(&self.object)),
            (None, None) => write!(out, "{}+{:#x}", name(&self.object), self.address),
        }
    }
}

/// Reads each object once. One that can't be read gives locations with neither function nor line.
#[derive(Default)]
pub struct Symbols {
    objects: FxHashMap<PathBuf, Option<Loader>>,
}

impl Symbols {
    /// The functions at `address`: those that are inlined there, innermost first, and then the one that holds them.
    /// There is at least one.
    pub fn frames(&mut self, object: &Path, address: u64) -> Vec<SourceLocation> {
        let unknown = SourceLocation { function: None, line: None, object: object.into(), address };
        let Some(loader) = self.objects.entry(object.into()).or_insert_with(|| load(object)) else {
            return vec![unknown];
        };
        let mut found = Vec::new();
        if let Ok(mut frames) = loader.find_frames(address) {
            while let Ok(Some(frame)) = frames.next() {
                found.push(SourceLocation {
                    function: frame.function.and_then(|name| Some(name.demangle().ok()?.into_owned())),
                    line: frame.location.and_then(|place| Some((place.file?.into(), place.line?))),
                    ..unknown.clone()
                });
            }
        }
        let mut outermost = found.pop().unwrap_or(unknown);
        let symbol =
            || Some(addr2line::demangle_auto(loader.find_symbol(address)?.into(), None).into_owned());
        outermost.function = outermost.function.or_else(symbol);
        found.push(outermost);
        found
    }

    /// The innermost of the [frames](Symbols::frames) at `address`.
    pub fn locate(&mut self, object: &Path, address: u64) -> SourceLocation {
        self.frames(object, address).swap_remove(0)
    }
}

fn load(object: &Path) -> Option<Loader> {
    // Opening a pipe would block.
    object.is_file().then_some(())?;
    separate_debug_file(object).and_then(|file| Loader::new(file).ok()).or_else(|| Loader::new(object).ok())
}

/// Where gdb would find the debug information that has been stripped from `object`: by its build id, or by its link.
fn separate_debug_file(object: &Path) -> Option<PathBuf> {
    let data = ReadCache::new(File::open(object).ok()?);
    let file = object::File::parse(&data).ok().filter(|file| !file.has_debug_symbols())?;
    let by_id = file.build_id().ok().flatten().and_then(<[u8]>::split_first).map(|(first, rest)| {
        PathBuf::from(format!("/usr/lib/debug/.build-id/{first:02x}/{}.debug", hex::encode(rest)))
    });
    let link = file.gnu_debuglink().ok().flatten().and_then(|(name, _)| str::from_utf8(name).ok());
    let by_link = link
        .into_iter()
        .flat_map(|name| [object.with_file_name(name), object.with_file_name(".debug").join(name)]);
    by_id.into_iter().chain(by_link).find(|path| path.is_file() && path != object)
}

#[cfg(test)]
mod tests {
    use object::ObjectSymbol;

    use super::*;

    #[test]
    fn an_address_gives_its_function_and_line_or_else_itself() {
        let program = std::env::current_exe().unwrap();
        let data = ReadCache::new(File::open(&program).unwrap());
        let is_wanted = |name: &str| name.contains("7symbols19separate_debug_file17h");
        let file = object::File::parse(&data).unwrap();
        let address = file.symbols().find(|symbol| symbol.name().is_ok_and(is_wanted)).unwrap().address();
        let mut symbols = Symbols::default();
        let found = symbols.locate(&program, address).to_string();
        assert!(found.contains("separate_debug_file") && found.contains(" at symbols.rs:"), "{found}");
        assert_eq!(symbols.locate("/no/such/libheat.so".as_ref(), 0x1a2b).to_string(), "libheat.so+0x1a2b");
    }
}
