//! Reads ELF objects, from a file or where they are loaded. A file may hold anything, so each read is checked.

use crate::bytes::{number, until_zero};
use crate::sys::Mapping;

const DT_NEEDED: usize = 1;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_STRSZ: usize = 10;
const DT_SONAME: usize = 14;
const DT_RPATH: usize = 15;
const DT_RUNPATH: usize = 29;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;

/// An object with a dynamic section. Only [`Object::entries`] and what rests on it alone holds for one of 32 bits.
pub trait Object {
    /// The tags and values of the dynamic section.
    fn entries(&self) -> impl Iterator<Item = (usize, usize)>;

    /// The bytes at an address that the object's own tables give.
    fn read(&self, address: usize, length: usize) -> Option<&[u8]>;

    fn entry(&self, wanted: usize) -> Option<usize> {
        self.entries().find(|&(tag, _)| tag == wanted).map(|(_, value)| value)
    }

    fn strings(&self) -> Option<&[u8]> {
        self.read(self.entry(DT_STRTAB)?, self.entry(DT_STRSZ)?)
    }

    fn string(&self, offset: usize) -> Option<&[u8]> {
        self.strings()?.get(offset..).map(until_zero)
    }

    fn soname(&self) -> Option<&[u8]> {
        self.string(self.entry(DT_SONAME)?)
    }

    fn needed(&self) -> impl Iterator<Item = &[u8]> {
        self.entries().filter(|&(tag, _)| tag == DT_NEEDED).filter_map(|(_, name)| self.string(name))
    }

    fn rpath(&self) -> Option<&[u8]> {
        self.string(self.entry(DT_RPATH)?)
    }

    fn runpath(&self) -> Option<&[u8]> {
        self.string(self.entry(DT_RUNPATH)?)
    }

    /// The value of the default version of a symbol that it exports.
    fn definition(&self, name: &[u8]) -> Option<usize> {
        let symbols = Symbols::of(self)?;
        let value =
            |index| symbols.defined(index).filter(|&(found, _)| found == name).map(|(_, value)| value);
        match self.entry(DT_GNU_HASH) {
            Some(table) => {
                let hash =
                    name.iter().fold(5381_u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
                symbols.chain(table, hash as usize).find_map(value)
            }
            None => symbols.indices().find_map(value),
        }
    }

    /// Whether it exports a symbol whose name passes the test.
    fn exports(&self, test: impl Fn(&[u8]) -> bool) -> bool {
        Symbols::of(self)
            .is_some_and(|all| all.indices().filter_map(|at| all.defined(at)).any(|(name, _)| test(name)))
    }
}

struct Symbols<'a, O: ?Sized> {
    object: &'a O,
    table: usize,
    strings: &'a [u8],
    versions: Option<usize>,
}

impl<'a, O: Object + ?Sized> Symbols<'a, O> {
    fn of(object: &'a O) -> Option<Self> {
        let (table, versions) = (object.entry(DT_SYMTAB)?, object.entry(DT_VERSYM));
        Some(Symbols { object, table, strings: object.strings()?, versions })
    }

    fn word(&self, table: usize, index: usize) -> Option<usize> {
        number(self.object.read(table.checked_add(4 * index)?, 4)?, 0, 4)
    }

    fn defined(&self, index: usize) -> Option<(&'a [u8], usize)> {
        let symbol = self.object.read(self.table.checked_add(24 * index)?, 24)?;
        let version = self.versions.and_then(|table| self.object.read(table.checked_add(2 * index)?, 2));
        if number(symbol, 6, 2)? == 0 || version.is_some_and(|version| version[1] & 0x80 != 0) {
            return None;
        }
        Some((until_zero(self.strings.get(number(symbol, 0, 4)?..)?), number(symbol, 8, 8)?))
    }

    /// The symbols in the bucket of a GNU hash table into which `hash` falls.
    fn chain(&self, table: usize, hash: usize) -> impl Iterator<Item = usize> {
        let [buckets, first, filter] = [0, 1, 2].map(|index| self.word(table, index).unwrap_or(0));
        let head = hash.checked_rem(buckets).and_then(|bucket| self.word(table, 4 + 2 * filter + bucket));
        core::iter::successors(head.filter(|&index| index != 0 && index >= first), move |index| {
            (self.word(table, 4 + 2 * filter + buckets + index - first)? & 1 == 0).then_some(index + 1)
        })
    }

    fn indices(&self) -> impl Iterator<Item = usize> {
        let gnu = self.object.entry(DT_GNU_HASH);
        let plain =
            self.object.entry(DT_HASH).filter(|_| gnu.is_none()).and_then(|table| self.word(table, 1));
        let chains = gnu.into_iter().flat_map(move |table| {
            (0..self.word(table, 0).unwrap_or(0)).flat_map(move |bucket| self.chain(table, bucket))
        });
        chains.chain(0..plain.unwrap_or(0))
    }
}

/// A little-endian ELF file.
pub struct File {
    pub bytes: Mapping,
    /// The bytes in an address: 4 or 8.
    width: usize,
}

struct Segment<'a> {
    kind: usize,
    flags: usize,
    address: usize,
    bytes: &'a [u8],
}

impl File {
    pub fn open(path: &[u8]) -> Option<File> {
        File::new(Mapping::of(path)?)
    }

    pub fn new(bytes: Mapping) -> Option<File> {
        let [0x7f, b'E', b'L', b'F', class @ (1 | 2), 1, ..] = *bytes else { return None };
        Some(File { bytes, width: 4 * usize::from(class) })
    }

    /// Whether it is for this kind of processor, with 64 bits.
    pub fn is_native(&self) -> bool {
        self.width == 8
            && number(&self.bytes, 18, 2) == Some(if cfg!(target_arch = "x86_64") { 62 } else { 183 })
    }

    /// The program headers (0), or the section headers (1).
    fn headers(&self, which: usize) -> impl Iterator<Item = &[u8]> {
        let field = |at, width| number(&self.bytes, at, width).unwrap_or(0);
        let (start, sizes) =
            (field(24 + (1 + which) * self.width, self.width), 30 + 3 * self.width + 4 * which);
        self.bytes.get(start..).unwrap_or(&[]).chunks_exact(field(sizes, 2).max(1)).take(field(sizes + 2, 2))
    }

    fn segments(&self) -> impl Iterator<Item = Segment<'_>> {
        self.headers(0).filter_map(|header| {
            let field = |index| number(header, index * self.width, self.width);
            let flags = number(header, if self.width == 8 { 4 } else { 24 }, 4)?;
            let bytes = self.bytes.get(field(1)?..)?.get(..field(4)?)?;
            Some(Segment { kind: number(header, 0, 4)?, flags, address: field(2)?, bytes })
        })
    }

    /// The dynamic linker that it names. A static program has none.
    pub fn interpreter(&self) -> Option<&[u8]> {
        self.segments().find(|segment| segment.kind == 3).map(|segment| until_zero(segment.bytes))
    }

    /// The segments that may hold constant strings. Those with code do, unless the linker has kept the two apart.
    pub fn constants(&self) -> impl Iterator<Item = &[u8]> {
        let fixed = || self.segments().filter(|segment| segment.kind == 1 && segment.flags & 2 == 0);
        let is_apart = fixed().any(|segment| segment.flags & 1 == 0);
        fixed().filter(move |segment| !is_apart || segment.flags & 1 == 0).map(|segment| segment.bytes)
    }

    /// Whether its full table of symbols, which `strip` removes, defines `name`.
    pub fn has_symbol(&self, name: &[u8]) -> bool {
        let contents = |header| self.bytes.get(number(header, 24, 8)?..)?.get(..number(header, 32, 8)?);
        let search = || {
            let table = self.headers(1).find(|header| self.width == 8 && number(header, 4, 4) == Some(2))?;
            let strings = contents(self.headers(1).nth(number(table, 40, 4)?)?)?;
            let symbols = contents(table).filter(|_| crate::bytes::contains(strings, name))?;
            let is_named = |symbol| Some(until_zero(strings.get(number(symbol, 0, 4)?..)?) == name);
            symbols.chunks_exact(24).find(|symbol| symbol[6..8] != [0, 0] && is_named(symbol) == Some(true))
        };
        search().is_some()
    }
}

impl Object for File {
    fn entries(&self) -> impl Iterator<Item = (usize, usize)> {
        let section =
            self.segments().find(|segment| segment.kind == 2).map_or(&[][..], |segment| segment.bytes);
        let pair = |entry| Some((number(entry, 0, self.width)?, number(entry, self.width, self.width)?));
        section.chunks_exact(2 * self.width).map_while(pair).take_while(|&(tag, _)| tag != 0)
    }

    fn read(&self, address: usize, length: usize) -> Option<&[u8]> {
        let mut loaded = self.segments().filter(|segment| segment.kind == 1);
        loaded.find_map(|segment| segment.bytes.get(address.checked_sub(segment.address)?..)?.get(..length))
    }
}
