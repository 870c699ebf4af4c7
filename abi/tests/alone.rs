//! The C programs in `alone/`, whose calls need no job.

mod common;

use std::fs;
use std::process::Command;

use common::{compile, output, scratch};

macro_rules! programs {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            let program = compile(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/alone/", stringify!($name), ".c"));
            output(Command::new(program).env("OUTRIGGER_INITIAL_ERRHANDLER", "mpi_errors_return"));
        }
    )*};
}

programs!(attributes codes datatypes info operations queries);

#[test]
fn an_error_ends_the_program_with_a_line_that_names_the_call_and_the_cause() {
    let source = scratch("source").join("fatal.c");
    fs::write(&source, "#include <mpi.h>\nint main(void) { MPI_Type_size(MPI_DATATYPE_NULL, 0); }").unwrap();
    let outcome = Command::new(compile(source)).output().unwrap();
    let line = String::from_utf8(outcome.stderr).unwrap();
    assert!(line.contains("MPI_Type_size failed: invalid datatype: MPI_DATATYPE_NULL"), "{line}");
    assert!(outcome.status.code().is_some_and(|code| code != 0));
}

#[test]
fn a_profiler_intercepts_a_call_and_passes_it_on() {
    let source = scratch("profiler").join("profiled.c");
    let text = "#include <mpi.h>\n#include <stdio.h>\n\
        int MPI_Type_size(MPI_Datatype type, int *size) { printf(\"seen \"); return PMPI_Type_size(type, size); }\n\
        int main(void) { int size; MPI_Type_size(MPI_DOUBLE, &size); printf(\"%d\", size); }";
    fs::write(&source, text).unwrap();
    assert_eq!(output(&mut Command::new(compile(source))), "seen 8");
}
