//! The libraries with Open MPI's ABI agree with its headers and libraries, and run programs that it has built.
//!
//! `OPENMPI_REFERENCES` lists prefixes of Open MPI, with `:` between them. Each has `include/` and `lib/`.

mod common;
#[allow(dead_code)]
#[path = "../generate/mod.rs"]
mod generate;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use common::{PREFIX, output, scratch, tool};
use generate::{Abi, calls, constants, header};

const FORTRAN_LIBRARIES: [&str; 3] = ["mpi_usempif08", "mpi_usempi_ignore_tkr", "mpi_mpifh"];

fn here(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn references() -> Vec<PathBuf> {
    let Some(list) = env::var_os("OPENMPI_REFERENCES") else {
        eprintln!("skipped: set OPENMPI_REFERENCES to a prefix of Open MPI");
        return Vec::new();
    };
    env::split_paths(&list).collect()
}

/// Builds a program with Open MPI's headers and libraries, and runs it on Outrigger's.
fn run(reference: &Path, compiler: &str, sources: &[PathBuf], libraries: &[&str]) {
    let name = sources[0].file_stem().unwrap().to_string_lossy();
    // An executable that is not position-independent has its own addresses for functions too.
    for (nodes, flags) in [("1", ["-fPIE", "-pie"]), ("2", ["-fno-PIE", "-no-pie"])] {
        let (folder, lib) = (scratch(&format!("{name}-job")), reference.join("lib"));
        let mut build = Command::new(compiler);
        build.current_dir(&folder).args(flags).arg("-I").arg(reference.join("include")).args(sources);
        build
            .arg("-I")
            .arg(&lib)
            .arg("-L")
            .arg(&lib)
            .arg(format!("-Wl,--allow-shlib-undefined,-rpath,{}", lib.display()));
        output(build.args(libraries.iter().map(|name| format!("-l:lib{name}.so.40"))).arg("-l:libmpi.so.40"));
        let mut job = tool("mpiexec");
        job.current_dir(&folder).args(["-n", "3", "--nodes", nodes, "--timeout", "60", "./a.out"]);
        assert_eq!(output(&mut job), "passed\n", "{}", reference.display());
    }
}

fn run_text(reference: &Path, name: &str, text: String) {
    let source = scratch(name).join(name);
    fs::write(&source, text).unwrap();
    run(reference, "cc", &[source], &[]);
}

fn preprocessed(reference: &Path) -> String {
    let mut cc = Command::new("cc");
    output(
        cc.args(["-E", "-P", "-dD", "-include", "mpi.h", "-I"])
            .arg(reference.join("include"))
            .arg(reference.join("include/mpi-ext.h")),
    )
}

fn words(text: &str) -> std::collections::BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect()
}

/// A library's exports, each with its size if it is an object.
fn exports(library: PathBuf) -> BTreeMap<String, Option<String>> {
    let listing = output(Command::new("nm").args(["-D", "--defined-only", "-P"]).arg(library));
    let export = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [name, "B" | "D" | "R", _, size] => (name.to_owned(), Some(size.to_owned())),
        ref words => (words[0].to_owned(), None),
    };
    listing.lines().map(export).collect()
}

#[test]
fn calls_constants_and_the_status_have_the_types_values_and_layout_that_open_mpi_gives_them() {
    for reference in references() {
        let code = preprocessed(&reference);
        let (known, mut claims) = (words(&code), Vec::new());
        for section in constants::read(&here("constants.txt"), Abi::OpenMpi) {
            for (place, (name, value)) in
                section.constants.iter().enumerate().filter(|(_, it)| known.contains(&*it.0))
            {
                claims.push(match section.objects.get(place) {
                    _ if name.ends_with("VERSION") || section.ty.starts_with("struct") => continue,
                    // Its header turns a removed name into an error.
                    _ if code.contains(&format!("#define {name} THIS_")) => continue,
                    Some(object) => format!("{name} == (void *)&{object}"),
                    None => format!("{name} == ({}){value}", section.ty),
                });
            }
        }
        assert!(claims.len() > 300, "{} has only {} constants", reference.display(), claims.len());
        claims.push("sizeof(MPI_Status) == 24 && sizeof(MPI_Aint) == 8 && sizeof(MPI_Count) == 8".to_owned());
        let fields = ["SOURCE", "TAG", "ERROR"].into_iter().enumerate();
        claims
            .extend(fields.map(|(place, field)| format!("offsetof(MPI_Status, MPI_{field}) == 4 * {place}")));
        let checks: String =
            claims.iter().map(|claim| format!("if (!({claim})) puts(\"not so: {claim}\");\n")).collect();

        // C lets a name be declared again only with the same type. Open MPI leaves out some `const`, and has a
        // call or two as macros.
        let mut chapters = calls::read(&here("calls"), Abi::OpenMpi);
        for chapter in &mut chapters {
            chapter.calls.retain(|call| {
                code.contains(&format!(" P{}(", call.name))
                    && !code.contains(&format!("#define {}(", call.name))
            });
        }
        let prototypes: String = chapters.iter().map(header::chapter).collect();
        let text = format!(
            "#include <stddef.h>\n#include <stdio.h>\n#define const\n#include <mpi.h>\n#include <mpi-ext.h>\n{prototypes}\
             int main(void) {{\nint rank;\nMPI_Init(0, 0);\n{checks}MPI_Comm_rank(MPI_COMM_WORLD, &rank);\n\
             if (rank == 0) puts(\"passed\");\nreturn MPI_Finalize();\n}}"
        );
        run_text(&reference, "values.c", text);
    }
}

#[test]
fn predefined_handles_have_open_mpis_numbers_in_fortran() {
    for reference in references() {
        let files = ["handles", "io-handles"].map(|name| reference.join(format!("include/mpif-{name}.h")));
        let theirs = files.map(|file| fs::read_to_string(file).unwrap()).concat();
        let sections = constants::read(&here("constants.txt"), Abi::OpenMpi);
        let ours: BTreeMap<_, _> = sections.into_iter().flat_map(|section| section.constants).collect();
        let pairs = theirs
            .lines()
            .filter_map(|line| line.trim().strip_prefix("parameter (")?.strip_suffix(')')?.split_once('='));
        assert!(pairs.inspect(|(name, value)| assert_eq!(ours[*name], *value, "{name}")).count() > 60);
    }
}

#[test]
fn all_that_programs_can_import_is_exported_and_each_object_has_its_size() {
    /// Objects that no constant names, and calls that no standard has.
    const LEFT_OUT: [&str; 6] = [
        "ompi_mpi_ldblcplex",
        "ompi_mpi_c_complex",
        "OMPI_Affinity_str",
        "OMPI_Comm_",
        "MPI_Session_set_info",
        "ineighbor_alltoallv_init",
    ];

    let mut ours = exports(PREFIX.join("lib/openmpi/libmpi.so.40"));
    ours.extend(exports(PREFIX.join("lib/openmpi/libmpi_mpifh.so.40")));
    for reference in references() {
        let (code, library) =
            (preprocessed(&reference), |name| reference.join(format!("lib/lib{name}.so.40")));
        let (declared, mut theirs) = (words(&code), exports(library("mpi")));
        theirs.retain(|name, _| declared.contains(&**name));
        for fortran in FORTRAN_LIBRARIES {
            let is_public =
                |name: &str| name.contains("_MOD_") || name.starts_with("ompi_f08_") || name.ends_with('_');
            theirs.extend(exports(library(fortran)).into_iter().filter(|(name, _)| is_public(name)));
        }
        theirs.retain(|name, _| !LEFT_OUT.iter().any(|part| name.contains(part)));
        // gfortran's tables have grown, and the common blocks are only ever compared by their addresses.
        let differs = |(name, size): &(&String, &Option<String>)| {
            ours.get(*name).is_none_or(|own| own != *size && name.starts_with("ompi_"))
        };
        assert_eq!(Vec::from_iter(theirs.iter().filter(differs)), [], "{}", reference.display());
    }
}

#[test]
fn a_c_program_runs_with_callbacks_removed_calls_and_short_strings() {
    for reference in references() {
        run(&reference, "cc", &[here("tests/openmpi/extras.c")], &[]);
    }
}

#[test]
fn fortran_programs_run_in_all_three_forms() {
    let source = |name| here("tests/fortran").join(name);
    for reference in references() {
        run(
            &reference,
            "gfortran",
            &[source("fixed.f"), "-fallow-argument-mismatch".into()],
            &FORTRAN_LIBRARIES,
        );
        // The modules of Open MPI 3.1 are for a gfortran of that time.
        if preprocessed(&reference).contains("#define OMPI_MAJOR_VERSION 3") {
            continue;
        }
        run(&reference, "gfortran", &[source("languages.f90"), source("languages.c")], &FORTRAN_LIBRARIES);
        run(&reference, "gfortran", &[source("callbacks.f90")], &FORTRAN_LIBRARIES);
    }
}

#[test]
fn a_program_with_the_cxx_bindings_runs_where_open_mpi_has_those() {
    for reference in references().iter().filter(|it| it.join("lib/libmpi_cxx.so.40").exists()) {
        run(reference, "c++", &[here("../tests/prebuilt/classes.cc")], &["mpi_cxx"]);
    }
}
