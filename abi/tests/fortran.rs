//! Fortran programs in all three forms. `OUTRIGGER_FC` names another compiler than gfortran.

mod common;
#[path = "fortran/every_call.rs"]
mod every_call;
#[allow(dead_code)]
#[path = "../generate/mod.rs"]
mod generate;

use std::fs;
use std::path::{Path, PathBuf};

use common::{output, scratch, tool};
use every_call::Form;
use generate::{Abi, calls};

fn here(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn call_all(name: &str, form: Form) {
    let (folder, chapters) = (scratch(name), calls::read(&here("calls"), Abi::Standard));
    fs::write(folder.join("functions.c"), every_call::c_functions(&chapters)).unwrap();
    fs::write(folder.join("program.f90"), every_call::program(&chapters, form)).unwrap();
    output(tool("mpicc").current_dir(&folder).args(["-c", "functions.c"]));
    output(tool("mpifort").current_dir(&folder).args(["program.f90", "functions.o", "-rdynamic", "-ldl"]));
    let said = output(tool("mpiexec").current_dir(&folder).args(["-n", "1", "./a.out"]));
    assert_eq!(said, format!("{} calls\n", every_call::called(&chapters, form).count()));
}

#[test]
fn every_procedure_of_the_header_passes_its_arguments_and_results() {
    call_all("header", Form::Include);
}

#[test]
fn every_procedure_of_the_module_mpi_passes_its_arguments_by_keyword() {
    call_all("mpi", Form::Module);
}

#[test]
fn every_procedure_of_the_module_mpi_f08_passes_its_arguments_by_keyword() {
    call_all("mpi_f08", Form::F08);
}

fn run(source: &str, c_half: Option<&str>) {
    run_with(&[], source, c_half);
}

fn run_with(flags: &[&str], source: &str, c_half: Option<&str>) {
    let (folder, sources) = (scratch(source), here("tests/fortran"));
    let mut mpifort = tool("mpifort");
    if let Some(c_half) = c_half {
        output(tool("mpicc").current_dir(&folder).args(["-c", "-o", "half.o"]).arg(sources.join(c_half)));
        mpifort.arg("half.o");
    }
    output(mpifort.current_dir(&folder).arg("-O1").arg(sources.join(source)));
    for nodes in ["1", "2"] {
        let job = ["-n", "3", "--nodes", nodes, "--timeout", "60", "./a.out"];
        assert_eq!(output(tool("mpiexec").current_dir(&folder).args(flags).args(job)), "passed\n");
    }
}

#[test]
fn a_program_in_fixed_form_runs_with_the_calls_of_mpi_1() {
    run("fixed.f", None);
}

#[test]
fn strings_sentinels_handles_and_attributes_pass_between_the_languages() {
    run("languages.f90", Some("languages.c"));
}

#[test]
fn each_kind_of_callback_runs() {
    run("callbacks.f90", None);
}

#[test]
fn sections_with_strides_serve_as_buffers_in_every_form_of_call() {
    run("sections.f90", None);
}

#[test]
fn a_replacement_loads_the_checkpoint_of_the_dead_rank() {
    run_with(&["--with-ft", "ulfm"], "repair.f90", None);
}
