//! Byte strings: paths, lists of them, and the contents of files.

use alloc::borrow::Cow;
use alloc::string::String;
use alloc::vec::Vec;

pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    [folder, b"/", name].concat()
}

pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

pub fn folder_of(path: &[u8]) -> &[u8] {
    path.iter().rposition(|&byte| byte == b'/').map_or(b".", |slash| &path[..slash])
}

/// The folders in a list such as `PATH`, where an empty entry is the working directory.
pub fn folders(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    let entries = list.split(|&byte| byte == b':').filter(|_| !list.is_empty());
    entries.map(|entry| if entry.is_empty() { b"." } else { entry })
}

pub fn until_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}

/// The little-endian number of `width` bytes at `at`.
pub fn number(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    Some(bytes.get(at..)?.get(..width)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}

/// Where `needle` first occurs. It goes through megabytes, so it sifts blocks in a way that the compiler vectorises.
pub fn find(haystack: &[u8], needle: &[u8]) -> Option<usize> {
    const BLOCK: usize = 64;
    let (first, last, gap) = (*needle.first()?, *needle.last()?, needle.len() - 1);
    let starts = haystack.len().checked_sub(gap)?;
    let may_hold = |at: &usize| match (
        haystack[*at..].first_chunk::<BLOCK>(),
        haystack[at + gap..].first_chunk::<BLOCK>(),
    ) {
        (Some(firsts), Some(lasts)) => {
            (0..BLOCK).fold(false, |any, index| any | (firsts[index] == first) & (lasts[index] == last))
        }
        _ => true,
    };
    let mut places = (0..starts).step_by(BLOCK).filter(may_hold).flat_map(|at| at..starts.min(at + BLOCK));
    places.find(|&at| haystack[at] == first && haystack[at..].starts_with(needle))
}

pub fn contains(haystack: &[u8], needle: &[u8]) -> bool {
    find(haystack, needle).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_needle_is_found_at_every_place_of_every_block() {
        for at in 0..=194 {
            let mut haystack = [b'n'; 200];
            assert_eq!(find(&haystack, b"needle"), None);
            haystack[at..at + 6].copy_from_slice(b"needle");
            assert_eq!(find(&haystack, b"needle"), Some(at));
        }
        assert_eq!(find(b"need", b"needle"), None);
    }
}
