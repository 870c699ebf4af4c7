//! The library with MPICH's ABI agrees with MPICH's `mpi.h`, and runs programs that MPICH has built.

mod common;
#[allow(dead_code)]
#[path = "../generate/mod.rs"]
mod generate;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::{PREFIX, output, reference, scratch};
use generate::types::HANDLES;
use generate::{Abi, calls, constants, header};

fn here(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// Builds a C program with MPICH's header and Outrigger's library, and runs it.
fn run(name: &str, text: &str) {
    let Some(reference) = reference() else { return };
    let (folder, libraries) = (scratch(name), PREFIX.join("lib/mpich"));
    fs::write(folder.join("check.c"), text).unwrap();
    let mut cc = Command::new("cc");
    cc.current_dir(&folder).arg("-I").arg(reference.parent().unwrap()).arg("-L").arg(&libraries);
    output(cc.args(["-std=c11", "-Werror", "check.c", "-lmpi"]));
    output(Command::new(folder.join("a.out")).current_dir(&folder).env("LD_LIBRARY_PATH", libraries));
}

#[test]
fn every_call_is_exported_and_has_the_type_that_mpich_gives_it() {
    let chapters = calls::read(&here("calls"), Abi::Mpich);
    let prototypes: String = chapters.iter().map(header::chapter).collect();
    let calls = chapters.iter().flat_map(|chapter| &chapter.calls);
    let uses: String = calls.map(|call| format!("wrong += {0} != P{0};\n", call.name)).collect();
    // C lets a name be declared again only with the same type. The macro keeps `_c2f` a function.
    let prelude = "#define MPICHCONF_H_INCLUDED\n#include <mpi.h>\n";
    run(
        "calls",
        &format!("{prelude}{prototypes}int main(void) {{\nint wrong = 0;\n{uses}return wrong != 0;\n}}"),
    );
}

#[test]
fn constants_handles_and_the_status_have_the_values_and_layout_that_mpich_gives_them() {
    let mut claims = Vec::new();
    for section in constants::read(&here("constants.txt"), Abi::Mpich) {
        if section.ty != "struct MPI_Status" {
            let ty = section.ty.trim_start_matches("extern ");
            // Only its C++ library has that handler, and it has those classes only with the X.
            let absent = [
                "MPI_ERRORS_THROW_EXCEPTIONS",
                "MPI_ERR_PROC_FAILED",
                "MPI_ERR_PROC_FAILED_PENDING",
                "MPI_ERR_REVOKED",
            ];
            let in_c = section.constants.iter().filter(|(name, _)| !absent.contains(&name.as_str()));
            claims.extend(in_c.map(|(name, value)| format!("{name} == ({ty}){value}")));
            continue;
        }
        let mut offset = 0;
        for (field, ints) in section.constants {
            let field = field.replace("MPI_internal", "count_lo");
            claims.extend(
                ["MPI_Status", "MPI_F08_status"].map(|ty| format!("offsetof({ty}, {field}) == {offset}")),
            );
            offset += 4 * ints.parse::<usize>().unwrap();
        }
        claims.push(format!("sizeof(MPI_Status) == {offset} && sizeof(MPI_F08_status) == {offset}"));
    }
    claims
        .extend(HANDLES.map(|kind| format!("sizeof(MPI_{kind}) == {}", if kind == "File" { 8 } else { 4 })));
    claims.extend(["Aint", "Count", "Offset"].map(|ty| format!("sizeof(MPI_{ty}) == 8")));
    let check = |claim: &String| format!("if (!({claim})) wrong = puts(\"not so: {claim}\");\n");
    let checks: String = claims.iter().map(check).collect();
    let prelude = "#include <mpi.h>\n#include <stddef.h>\n#include <stdio.h>\n";
    run("values", &format!("{prelude}int main(void) {{\nint wrong = 0;\n{checks}return wrong != 0;\n}}"));
}

#[test]
fn the_calls_that_only_this_abi_has_work() {
    run("extras", &format!("{}{}", include_str!("check.h"), include_str!("mpich/extras.c")));
}

#[test]
fn markers_extensions_and_what_mpich_lets_pass_work() {
    run("leftovers", &format!("{}{}", include_str!("check.h"), include_str!("mpich/leftovers.c")));
}
