//! The generator that `build.rs` runs. A mistake in a table stops the build with a panic that names it.

pub mod calls;
pub mod constants;
pub mod entries;
pub mod header;
pub mod types;

use std::fs;
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub enum Abi {
    Standard,
    Mpich,
}

impl Abi {
    /// Whether it has what the tables label so. Only the name of the other ABI rules that out.
    fn has(self, label: &str) -> bool {
        label != if self == Abi::Standard { "mpich" } else { "standard" }
    }
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

/// The C name of something that a table names.
fn prefixed(name: &str) -> String {
    if name.starts_with("MPIX_") { name.to_owned() } else { format!("MPI_{name}") }
}
