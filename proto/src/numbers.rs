//! Tables of numbers that never change, of which a node can hold one copy for all its ranks.

use std::ops::{Deref, Range};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::{fmt, io, slice};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::map::{self, Map};

/// A table on this process's heap, or in a [`NumbersFile`]. Clones share it.
#[derive(Clone)]
pub struct Numbers(Storage);

#[derive(Clone)]
enum Storage {
    Own(Arc<[u32]>),
    Mapped(Arc<Map>, Range<usize>),
}

/// Shared memory with some tables, one after another.
pub struct NumbersFile {
    file: OwnedFd,
    /// A System V segment ends with its last mapping.
    _map: Map,
}

impl NumbersFile {
    /// Copies the tables, of which one at least is not empty.
    pub fn create(tables: &[&[u32]]) -> io::Result<NumbersFile> {
        let numbers = tables.concat();
        let bytes = size_of_val(numbers.as_slice());
        let (file, map) = map::create("outrigger-placement", bytes as u64, bytes)?;
        // SAFETY: the mapping is new, and has these bytes.
        unsafe { map.address(0).copy_from_nonoverlapping(numbers.as_ptr().cast(), bytes) };
        Ok(NumbersFile { file, _map: map })
    }

    /// Maps the tables of another process's file, which have these lengths.
    pub fn open<const N: usize>(file: impl AsFd, lengths: [u32; N]) -> io::Result<[Numbers; N]> {
        let map = map::open(file, lengths.iter().map(|&length| length as usize * size_of::<u32>()).sum())?;
        map.forbid_writes()?;
        let (map, mut end) = (Arc::new(map), 0);
        Ok(lengths.map(|length| {
            end += length as usize;
            Numbers(Storage::Mapped(map.clone(), end - length as usize..end))
        }))
    }
}

impl AsFd for NumbersFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Deref for Numbers {
    type Target = [u32];

    #[inline]
    fn deref(&self) -> &[u32] {
        match &self.0 {
            Storage::Own(numbers) => numbers,
            // SAFETY: the range lies in the mapping, which starts at a page. Its maker wrote it before it passed the file
            // on, and all others map it for reading.
            Storage::Mapped(map, range) => unsafe {
                slice::from_raw_parts(map.address(range.start * size_of::<u32>()).cast(), range.len())
            },
        }
    }
}

impl FromIterator<u32> for Numbers {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Numbers {
        Numbers(Storage::Own(numbers.into_iter().collect()))
    }
}

impl PartialEq for Numbers {
    fn eq(&self, other: &Numbers) -> bool {
        **self == **other
    }
}

impl Eq for Numbers {}

impl fmt::Debug for Numbers {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(out)
    }
}

impl Serialize for Numbers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (**self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Numbers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Numbers, D::Error> {
        Arc::deserialize(deserializer).map(Storage::Own).map(Numbers)
    }
}
