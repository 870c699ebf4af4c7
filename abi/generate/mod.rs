//! The generator that `build.rs` runs. A mistake in a table stops the build with a panic that names it.

pub mod calls;
pub mod constants;
pub mod entries;
pub mod fortran;
pub mod header;
pub mod objects;
pub mod types;

use std::path::{Path, PathBuf};
use std::{env, fs};

#[derive(Clone, Copy, PartialEq)]
pub enum Abi {
    Standard,
    Mpich,
    OpenMpi,
}

impl Abi {
    /// Its place among the ABIs that a heading's `labels` name, if it is one. No label means all.
    fn place_in(self, labels: &str) -> Option<usize> {
        let own: &[_] = match self {
            Abi::Standard => &["standard", "fortran"],
            Abi::Mpich => &["mpich"],
            Abi::OpenMpi => &["openmpi"],
        };
        let labels = if labels.is_empty() { "standard mpich openmpi" } else { labels };
        labels.split(' ').position(|label| own.contains(&label))
    }
}

/// The run of a build script.
pub struct Build {
    pub chapters: Vec<calls::Chapter>,
    pub constants: Vec<constants::Section>,
    pub out: PathBuf,
    root: PathBuf,
}

impl Build {
    /// Reads the tables in `root`, and does what every library needs.
    pub fn start(abi: Abi, root: &Path, soname: &str) -> Build {
        let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
        let mut build = Build { chapters: Vec::new(), constants: Vec::new(), out, root: root.to_owned() };
        build.chapters = calls::read(&build.input("calls"), abi);
        build.constants = constants::read(&build.input("constants.txt"), abi);
        build.write("constants.rs", constants::rust(&build.constants));
        println!("cargo::rustc-check-cfg=cfg(mpich, openmpi)");
        match abi {
            Abi::Standard => {}
            Abi::Mpich => println!("cargo::rustc-cfg=mpich"),
            Abi::OpenMpi => println!("cargo::rustc-cfg=openmpi"),
        }
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,{soname}");
        build
    }

    pub fn input(&self, name: &str) -> PathBuf {
        println!("cargo::rerun-if-changed={}", self.root.join(name).display());
        self.root.join(name)
    }

    pub fn write(&self, name: &str, text: String) {
        fs::write(self.out.join(name), text).unwrap_or_else(|error| panic!("cannot write {name}: {error}"));
    }

    /// Writes a linker script, and has the library linked with it.
    pub fn link_with(&self, name: &str, script: String) {
        self.write(name, script);
        println!("cargo::rustc-link-arg-cdylib={}", self.out.join(name).display());
    }
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

/// The C name of something that a table names.
fn prefixed(name: &str) -> String {
    if name.starts_with("MPIX_") || name.starts_with("OMPI_") {
        name.to_owned()
    } else {
        format!("MPI_{name}")
    }
}
