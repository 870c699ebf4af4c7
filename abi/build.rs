//! Turns `calls/` and `constants.txt` into the entry points, the headers and the page of calls. The
//! package in `mpich/` runs it too.

mod generate;

use std::path::{Path, PathBuf};
use std::{env, fs};

use generate::{Abi, calls, constants, entries, header};

fn main() {
    let (abi, root, soname) = match env!("CARGO_PKG_NAME") {
        "outrigger-abi-mpich" => (Abi::Mpich, Path::new(".."), "libmpi.so.12"),
        _ => (Abi::Standard, Path::new("."), "libmpi_abi.so.1"),
    };
    let input = |name: &str| {
        println!("cargo::rerun-if-changed={}", root.join(name).display());
        root.join(name)
    };
    let chapters = calls::read(&input("calls"), abi);
    let constants = constants::read(&input("constants.txt"), abi);

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let write = |name: &str, text: String| {
        fs::write(out.join(name), text).unwrap_or_else(|error| panic!("cannot write {name}: {error}"));
    };
    write("entries.rs", entries::rust(&chapters));
    write("aliases.ld", entries::aliases(&chapters));
    write("constants.rs", constants::rust(&constants));
    println!("cargo::rustc-check-cfg=cfg(mpich)");
    match abi {
        Abi::Mpich => println!("cargo::rustc-cfg=mpich"),
        Abi::Standard => {
            for name in ["mpi.h", "mpi-ext.h"] {
                write(name, header::fill(&input(&format!("include/{name}.in")), &chapters, &constants));
            }
        }
    }

    println!("cargo::rustc-link-arg-cdylib={}", out.join("aliases.ld").display());
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,{soname}");
    // The library's threads may outlive a dlclose.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
