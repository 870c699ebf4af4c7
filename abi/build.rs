//! Turns `calls/` and `constants.txt` into the entry points, the headers and the Fortran modules. The packages
//! in `mpich/` and `openmpi/` run it too.

#[allow(dead_code)]
mod generate;

use std::path::Path;

use generate::{Abi, Build, entries, fortran, header, objects};

fn main() {
    let (abi, root, soname) = match env!("CARGO_PKG_NAME") {
        "outrigger-abi-mpich" => (Abi::Mpich, "..", "libmpi.so.12"),
        "outrigger-abi-openmpi" => (Abi::OpenMpi, "..", "libmpi.so.40"),
        _ => (Abi::Standard, ".", "libmpi_abi.so.1"),
    };
    let build = Build::start(abi, Path::new(root), soname);
    let Build { chapters, constants, .. } = &build;
    build.write("entries.rs", entries::rust(chapters, abi));
    build.link_with("aliases.ld", entries::aliases(chapters));
    build.write("objects.rs", objects::rust(constants, true));
    if abi == Abi::Standard {
        for name in ["mpi.h", "mpi-ext.h"] {
            build.write(name, header::fill(&build.input(&format!("include/{name}.in")), chapters, constants));
        }
        for name in ["mpif.h", "1_mpi_types.F90", "2_mpi.F90", "3_mpi_f08.F90"] {
            let template = build.input(&format!("include/{name}.in"));
            build.write(name, fortran::sources::fill(&template, chapters, constants));
        }
    }
    // In a profile, an entry point calls itself. The loader would else look up each of those when a rank starts.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic-functions");
    // The library's threads may outlive a dlclose.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
