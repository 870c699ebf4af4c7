//! Turns `calls/` and `constants.txt` into the entry points, the headers and the page of calls.

mod generate;

use std::path::{Path, PathBuf};
use std::{env, fs};

use generate::{calls, constants, entries, header, page};

fn main() {
    for input in ["calls", "constants.txt", "include"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let chapters = calls::read(Path::new("calls"));
    let constants = constants::read(Path::new("constants.txt"));

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let write = |name: &str, text: String| {
        fs::write(out.join(name), text).unwrap_or_else(|error| panic!("cannot write {name}: {error}"));
    };
    write("entries.rs", entries::rust(&chapters));
    write("aliases.ld", entries::aliases(&chapters));
    write("constants.rs", constants::rust(&constants));
    write("mpi.h", header::fill(Path::new("include/mpi.h.in"), &chapters, &constants));
    write("mpi-ext.h", header::fill(Path::new("include/mpi-ext.h.in"), &chapters, &constants));
    write("calls.md", page::markdown(&chapters));

    println!("cargo::rustc-link-arg-cdylib={}", out.join("aliases.ld").display());
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libmpi_abi.so.1");
    // The library's threads may outlive a dlclose.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
