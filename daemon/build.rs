//! Puts the symbols of MPIR into the program's dynamic symbol table, where a debugger finds them once it is stripped.

fn main() {
    println!("cargo::rerun-if-changed=mpir.list");
    let folder = std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets it");
    for word in ["-Xlinker", &format!("--dynamic-list={folder}/mpir.list")] {
        println!("cargo::rustc-link-arg-bins={word}");
    }
}
