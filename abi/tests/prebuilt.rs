//! `mpiexec --abi` wins over the library that a program's own run path leads to.

mod common;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use common::{PREFIX, output, scratch, tool};

const OTHER_MPI: &str = "int MPI_Get_version(int *major, int *minor) { return *major = *minor = 0; }";
const PROGRAM: &str = "#include <stdio.h>\nint MPI_Get_version(int *, int *);\n\
    int main(void) { int major, minor; MPI_Get_version(&major, &minor); printf(\"%d\\n\", major); }";

/// A program that prints the version of MPI, which is 0 in the library beside it.
fn built_with(soname: &str) -> PathBuf {
    let folder = scratch(soname);
    fs::write(folder.join("library.c"), OTHER_MPI).unwrap();
    fs::write(folder.join("program.c"), PROGRAM).unwrap();
    let cc = |args: &[&str]| output(Command::new("cc").current_dir(&folder).args(args));
    cc(&["-shared", "-fPIC", "library.c", "-o", soname, &format!("-Wl,-soname,{soname}")]);
    cc(&["program.c", soname, "-Wl,--disable-new-dtags,-rpath,$ORIGIN"]);
    folder.join("a.out")
}

#[test]
fn each_soname_is_replaced_on_every_node() {
    for (abi, soname) in
        [("mpich", "libmpi.so.12"), ("MPICH", "libmpich.so.12"), ("standard", "libmpi_abi.so.1")]
    {
        let program = built_with(soname);
        assert_eq!(output(tool("mpiexec").arg("-n1").arg(&program)), "0\n");
        assert_eq!(output(tool("mpiexec").args(["--abi", abi, "--nodes", "2"]).arg(&program)), "5\n5\n");
    }
}

#[test]
fn a_linked_profiler_comes_before_the_library() {
    let profiler = "int PMPI_Get_version(int *, int *);\n\
        int MPI_Get_version(int *major, int *minor) { return PMPI_Get_version(major, minor), *major += 100, 0; }";
    for (abi, library) in [("mpich", "lib/mpich/libmpi.so.12"), ("standard", "lib/libmpi_abi.so.1")] {
        let folder = scratch(abi);
        fs::write(folder.join("profiler.c"), profiler).unwrap();
        fs::write(folder.join("program.c"), PROGRAM).unwrap();
        let cc = |args: &[&str]| {
            output(Command::new("cc").current_dir(&folder).args(args).arg(PREFIX.join(library)))
        };
        cc(&["-shared", "-fPIC", "profiler.c", "-o", "libprofiler.so"]);
        cc(&["program.c", "-L.", "-lprofiler", "-Wl,--no-as-needed,-rpath,$ORIGIN"]);
        assert_eq!(output(tool("mpiexec").args(["--abi", abi, "-n1"]).arg(folder.join("a.out"))), "105\n");
    }
}

#[test]
fn the_users_preloads_stay_in_front_and_folders_behind() {
    let mut job = tool("mpiexec");
    job.env("OUTRIGGER_ABI", "standard").args([
        "-n1",
        "-x",
        "LD_PRELOAD=libm.so.6",
        "-x",
        "LD_LIBRARY_PATH=/mine",
    ]);
    assert_eq!(
        output(job.args(["printenv", "LD_PRELOAD", "LD_LIBRARY_PATH"])),
        format!(
            "libm.so.6:liboutrigger-mpi_abi.so\n{}/lib:/mine\n",
            PREFIX.canonicalize().unwrap().display()
        )
    );
}

#[test]
fn a_prefix_without_the_library_is_refused() {
    let mpiexec = scratch("bare/bin").join("mpiexec");
    fs::hard_link(PREFIX.join("bin/outrigger"), &mpiexec).unwrap();
    let ended = Command::new(mpiexec).args(["--abi", "mpich", "-n1", "true"]).output().unwrap();
    let said = String::from_utf8_lossy(&ended.stderr);
    assert!(
        !ended.status.success() && said.contains("--abi needs") && said.contains("bare/lib/mpich"),
        "{said}"
    );
}
