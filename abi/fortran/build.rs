//! Turns the tables of calls and constants into the Fortran library's procedures. The package in `openmpi/` runs it too.

#[allow(dead_code)]
#[path = "../generate/mod.rs"]
mod generate;

use std::env;
use std::path::Path;
use std::process::Command;

use generate::fortran::{entries, exports};
use generate::{Abi, Build, objects};

fn main() {
    let (abi, root, soname, c_library) = match env!("CARGO_PKG_NAME") {
        "outrigger-fortran-openmpi" => (Abi::OpenMpi, "../..", "libmpi_mpifh.so.40", "libmpi.so.40"),
        _ => (Abi::Standard, "..", "libmpifort_abi.so.1", "libmpi_abi.so.1"),
    };
    let build = Build::start(abi, Path::new(root), soname);
    let Build { chapters, constants, .. } = &build;
    let aliases = exports::aliases(chapters, abi);
    build.write("imports.rs", entries::imports(chapters));
    build.write("objects.rs", objects::rust(constants, false));
    build.write("entries.rs", entries::rust_procedures(chapters, abi) + &exports::placeholders(&aliases));
    build.write("module_data.rs", exports::module_data(constants, abi));
    build.link_with("aliases.ld", exports::linker_script(&aliases));

    // Cargo can't link one shared library with another. The linker records only a soname, so an empty library does.
    let stand_in = build.out.join(c_library);
    let mut cc = Command::new(env::var_os("RUSTC_LINKER").unwrap_or("cc".into()));
    cc.args(["-shared", "-nostdlib", "-x", "c", "/dev/null", &format!("-Wl,-soname,{c_library}"), "-o"]);
    assert!(cc.arg(&stand_in).status().is_ok_and(|status| status.success()), "{cc:?} has failed");
    println!("cargo::rustc-link-arg-cdylib=-Wl,--no-as-needed,-rpath,$ORIGIN");
    println!("cargo::rustc-link-arg-cdylib={}", stand_in.display());
    // Pending requests keep its functions.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
