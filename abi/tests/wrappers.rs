//! The prefix can be moved, and its compiler wrappers give a program what it needs.

mod common;

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use common::{PREFIX, output, scratch, tool};

const VERSION: &str = "#include <mpi.h>\n#include <stdio.h>\n\
    int main(void) { int major, minor; MPI_Get_version(&major, &minor); printf(\"%d.%d\", major, minor); }\n";

#[test]
fn a_copied_prefix_reached_through_a_symlink_makes_programs_that_find_its_library() {
    let folder = scratch("moved");
    let copy = folder.join("a b,c");
    output(Command::new("cp").arg("-a").arg(&*PREFIX).arg(&copy));
    for (wrapper, source) in [("mpicc", "version.c"), ("mpicxx", "version.cc")] {
        symlink(copy.join("bin").join(wrapper), folder.join(wrapper)).unwrap();
        fs::write(folder.join(source), VERSION).unwrap();
        output(Command::new(folder.join(wrapper)).current_dir(&folder).args([source, "-o", "version"]));
        let program = folder.join("version");
        assert_eq!(output(Command::new(&program).env_remove("LD_LIBRARY_PATH")), "5.0");
        let libraries = output(Command::new("ldd").arg(&program).env_remove("LD_LIBRARY_PATH"));
        assert!(libraries.contains("a b,c/lib/libmpi_abi.so.1"), "{libraries}");
    }
}

#[test]
fn show_prints_a_command_that_a_shell_can_run() {
    let folder = scratch("show");
    fs::write(folder.join("the $source.c"), VERSION).unwrap();
    let command = output(tool("mpicc").args(["the $source.c", "-show", "-o", "version"]));
    assert_eq!(output(Command::new("sh").current_dir(&folder).arg("-c").arg(command + "./version")), "5.0");
}

#[test]
fn link_flags_are_added_only_when_linking() {
    for flag in ["-c", "-E", "-S"] {
        assert!(!output(tool("mpicc").args(["-show", flag, "a.c"])).contains("-lmpi_abi"));
    }
    assert!(output(tool("mpicc").arg("-show")).contains("-lmpi_abi"));
    assert!(!output(tool("mpicc").env("OUTRIGGER_CC", "echo").arg("-v")).contains("-lmpi_abi"));
}

#[test]
fn showme_prints_each_part_alone() {
    let prefix = PREFIX.canonicalize().unwrap();
    let showme = |flag| output(tool("mpicc").arg(flag));
    assert_eq!(showme("-showme:compile"), format!("-I\"{}/include\"\n", prefix.display()));
    assert_eq!(showme("--showme:libs"), "mpi_abi\n");
    assert!(showme("-showme:link").starts_with(&format!("-L\"{}/lib\" ", prefix.display())));
    assert_eq!(tool("mpicc").arg("-showme:nonsense").output().unwrap().status.code(), Some(2));
}

#[test]
fn the_environment_names_the_compilers() {
    for (wrapper, variable) in [("mpicc", "OUTRIGGER_CC"), ("mpicxx", "OUTRIGGER_CXX")] {
        assert!(output(tool(wrapper).env(variable, "echo chosen").arg("a.c")).starts_with("chosen -I"));
    }
}
