//! The generator that `build.rs` runs. A mistake in a table stops the build with a panic that names it.

pub mod calls;
pub mod constants;
pub mod entries;
pub mod header;
pub mod page;
pub mod types;

use std::fs;
use std::path::Path;

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

/// The C name of something that a table names.
fn prefixed(name: &str) -> String {
    if name.starts_with("MPIX_") { name.to_owned() } else { format!("MPI_{name}") }
}
