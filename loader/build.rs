//! Compiles this package a second time, as the library that ranks preload. Cargo can't: a library without `std`
//! must abort on a panic, which is a setting of the whole workspace.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-check-cfg=cfg(preload)");
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["src/lib.rs", "--crate-name=outrigger_loader", "--crate-type=cdylib", "--edition=2024"]);
    rustc.args(["--cfg=preload", "-Cpanic=abort", "-Copt-level=2", "-Clto", "-Ccodegen-units=1"]);
    rustc.args([
        "-Cstrip=debuginfo",
        "-Clink-arg=-nostdlib",
        "-Clink-arg=-Wl,-z,initfirst,-z,defs,-Bsymbolic",
    ]);
    rustc.arg("--target").arg(variable("TARGET"));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg("-o").arg(PathBuf::from(variable("OUT_DIR")).join("loader.so"));
    assert!(rustc.status().expect("cargo has found rustc").success(), "can't compile the loader");
}
