//! `mpi.h` is clean C and C++, matches the library, and agrees with another header of the standard ABI.

mod common;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::{PREFIX, output, reference, scratch, tool};

/// The variables that the standard ABI leaves out.
const FORTRANS: [&str; 4] =
    ["MPI_F08_STATUSES_IGNORE", "MPI_F08_STATUS_IGNORE", "MPI_F_STATUSES_IGNORE", "MPI_F_STATUS_IGNORE"];

/// Whether the name has come into the standard after the ABI's first version.
fn is_of_faults(name: &str) -> bool {
    ["_Comm_revoke", "_Comm_get_failed", "_Comm_ack_failed", "_ERR_PROC_FAILED", "_ERR_REVOKED"]
        .iter()
        .any(|part| name.contains(part))
}

fn ours() -> PathBuf {
    PREFIX.join("include/mpi.h")
}

/// A header's code and macro definitions, without comments.
fn preprocessed(header: &Path) -> String {
    output(Command::new("cc").args(["-E", "-P", "-dD", "-x", "c"]).arg(header))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The line that declares each function.
fn prototypes(header: &Path) -> BTreeMap<String, String> {
    let named = |line: &str| {
        let name = words(line.split_once('(')?.0).nth(1)?;
        let declares = line.ends_with(");") && !line.starts_with("typedef") && name.contains("MPI");
        declares.then(|| (name.to_owned(), line.to_owned()))
    };
    preprocessed(header).lines().filter_map(named).collect()
}

/// The standard's constants: its names in capitals, less a status's fields and include guards.
fn constants(header: &Path) -> BTreeSet<String> {
    let is_constant = |word: &&str| {
        let others = ["MPI_SOURCE", "MPI_TAG", "MPI_ERROR", "MPI_H_ABI"];
        word.starts_with("MPI_")
            && !FORTRANS.contains(word)
            && *word == word.to_uppercase()
            && !others.contains(word)
    };
    words(&preprocessed(header)).filter(is_constant).map(str::to_owned).collect()
}

#[test]
fn the_headers_compile_without_a_warning_in_every_dialect() {
    let folder = scratch("dialects");
    let uses: String = constants(&ours()).iter().map(|name| format!("(void){name};\n")).collect();
    let text = format!(
        "#include <mpi-ext.h>\n#include <mpi.h>\n\
         #if MPI_VERSION != 5 || !defined MPIX_ERR_REVOKED\n#error\n#endif\n\
         int main(void) {{\nMPI_Fint world = MPI_Comm_c2f(MPI_COMM_WORLD);\n{uses}\
         return MPI_Comm_f2c(world) != MPI_COMM_WORLD;\n}}\n"
    );
    let dialects = [
        ("mpicc", "all.c", ["c89", "c99", "c11", "c2x"], "-Wstrict-prototypes"),
        ("mpicxx", "all.cc", ["c++98", "c++11", "c++17", "c++20"], "-Wshadow"),
    ];
    for (compiler, file, standards, warning) in dialects {
        fs::write(folder.join(file), &text).unwrap();
        for standard in standards {
            let flags = ["-Wall", "-Wextra", "-pedantic", warning, "-Werror", "-fsyntax-only"];
            output(tool(compiler).args(flags).arg(format!("-std={standard}")).arg(folder.join(file)));
        }
    }
}

#[test]
fn the_library_exports_just_the_declared_names_and_both_names_of_a_call_share_an_address() {
    let listing =
        output(Command::new("nm").args(["-D", "--defined-only"]).arg(PREFIX.join("lib/libmpi_abi.so.1")));
    let exports: BTreeMap<_, _> = listing
        .lines()
        .map(|line| (line.rsplit(' ').next().unwrap(), line.split(' ').next().unwrap()))
        .filter(|(name, _)| {
            !name.starts_with("outrigger_fortran_")
                && !name.starts_with("mpi_fortran_")
                && !FORTRANS.contains(name)
        })
        .collect();
    assert_eq!(Vec::from_iter(exports.keys()), Vec::from_iter(prototypes(&ours()).keys()));
    for (name, address) in exports.iter().filter(|(name, _)| name.starts_with("MPI")) {
        assert_eq!(exports[&*format!("P{name}")], *address, "{name}");
    }
}

#[test]
fn the_library_has_its_soname_and_calls_none_of_its_exports() {
    let dump = output(Command::new("readelf").args(["-d", "-r", "-W"]).arg(PREFIX.join("lib/libmpi_abi.so")));
    assert!(dump.lines().any(|line| line.contains("(SONAME)") && line.contains("[libmpi_abi.so.1]")));
    assert_eq!(words(&dump).find(|word| word.trim_start_matches('P').starts_with("MPI")), None);
}

#[test]
fn calls_and_callbacks_have_the_types_of_the_reference() {
    let Some(reference) = reference() else { return };
    let standard = |header| {
        let mut prototypes = prototypes(header);
        prototypes.retain(|name, _| {
            !name.contains("MPIX_") && !name.contains("2f") && !name.ends_with("2c") && !is_of_faults(name)
        });
        prototypes
    };
    let header = ours();
    let declared = standard(&header);
    assert_eq!(Vec::from_iter(declared.keys()), Vec::from_iter(standard(&reference).keys()));

    // C lets a name be declared again only with the same type.
    let code = preprocessed(&header);
    let typedefs = code
        .lines()
        .filter(|line| line.starts_with("typedef") && line.contains("MPI_") && line.ends_with(';'));
    let lines: Vec<_> = typedefs.chain(declared.values().map(String::as_str)).collect();
    let source = scratch("types").join("again.c");
    fs::write(&source, lines.join("\n")).unwrap();
    output(Command::new("cc").args(["-std=c11", "-fsyntax-only", "-include"]).arg(reference).arg(source));
}

#[test]
fn constants_and_the_status_have_the_values_and_layout_of_the_reference() {
    let Some(reference) = reference() else { return };
    let mut names = constants(&ours());
    names.retain(|name| !is_of_faults(name));
    assert_eq!(names, constants(&reference));

    let fields =
        ["SOURCE", "TAG", "ERROR", "internal"].map(|field| format!("offsetof(MPI_Status, MPI_{field})"));
    let layout = ["sizeof(MPI_Status)", "alignof(MPI_Status)"].map(str::to_owned);
    let shown: String =
        names.into_iter().chain(fields).chain(layout).map(|name| format!("SHOW({name});\n")).collect();
    let folder = scratch("values");
    let (source, program) = (folder.join("show.cc"), folder.join("show"));
    let prelude = "#include <cstddef>\n#include <cstdio>\n#include <typeinfo>\n\
                   #define SHOW(x) printf(\"%s %lld %s\\n\", #x, (long long)(x), typeid(+(x)).name())\n";
    fs::write(&source, format!("{prelude}int main() {{\n{shown}}}\n")).unwrap();
    let [ours, theirs] = [ours(), reference].map(|header| {
        output(Command::new("c++").arg("-include").arg(header).arg(&source).arg("-o").arg(&program));
        output(&mut Command::new(&program))
    });
    for (ours, theirs) in ours.lines().zip(theirs.lines()) {
        assert_eq!(ours, theirs);
    }
}
