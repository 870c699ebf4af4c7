//! The files that users type for `mpiexec`: hostfiles, rank files and files of programs.

use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_BYTES: u64 = 16 << 20;

pub fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? as u64 > MAX_BYTES {
        return Err(format!("it is larger than {} MiB", MAX_BYTES >> 20));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Each line with its number, without the spaces at its ends.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    (1..).zip(lines.map(str::trim))
}

/// Passes each line that has more than a comment to `take`, and adds its number to an error.
pub fn for_each_entry(text: &str, mut take: impl FnMut(&str) -> Result<(), String>) -> Result<(), String> {
    let entries =
        lines(text).map(|(number, line)| (number, line.split('#').next().unwrap_or_default().trim()));
    entries
        .filter(|(_, entry)| !entry.is_empty())
        .try_for_each(|(number, entry)| take(entry).map_err(|cause| format!("line {number}: {cause}")))
}

/// Removes the spaces around each of `signs`.
pub fn close_up(entry: &str, signs: &[&str]) -> String {
    signs
        .iter()
        .fold(entry.to_owned(), |entry, sign| entry.split(sign).map(str::trim).collect::<Vec<_>>().join(sign))
}

/// A user's text, for a message.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.chars().take(80).flat_map(char::escape_debug).collect::<String>())
}
