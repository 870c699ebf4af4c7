//! The prefix can be moved, and its compiler wrappers give a program what it needs.

mod common;

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::{fs, thread};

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

#[test]
fn an_option_outranks_our_variable_which_outranks_the_peers() {
    let choices = [
        ("mpicc", "-cc=", "OUTRIGGER_CC OMPI_CC MPICH_CC I_MPI_CC"),
        ("mpicxx", "-cxx=", "OUTRIGGER_CXX OMPI_CXX MPICH_CXX I_MPI_CXX"),
        ("mpifort", "-fc=", "OUTRIGGER_FC OMPI_FC OMPI_F77 MPICH_FC MPICH_F90 I_MPI_FC I_MPI_F90"),
        ("mpif90", "-f90=", "OUTRIGGER_FC MPICH_F90 MPICH_FC I_MPI_F90 I_MPI_FC"),
        ("mpif77", "-f77=", "OUTRIGGER_FC OMPI_F77 OMPI_FC MPICH_F77 I_MPI_F77"),
    ];
    for (wrapper, option, variables) in choices {
        let mut command = tool(wrapper);
        command.arg("-showme:command");
        for variable in variables.rsplit(' ') {
            assert_eq!(output(command.env(variable, variable)).trim(), variable);
        }
        assert_eq!(output(command.arg(format!("{option}mine -m64"))), "mine -m64\n");
    }
    assert!(!output(tool("mpicc").args(["-show", "-fc=other"])).contains("other"));
}

#[test]
fn a_variable_may_name_the_wrapper_itself() {
    let folder = scratch("itself");
    fs::write(folder.join("version.c"), VERSION).unwrap();
    output(tool("mpicc").current_dir(folder).env("MPICH_CC", PREFIX.join("bin/mpicc")).arg("version.c"));
}

#[test]
fn mpichs_queries_print_the_command_or_the_flags() {
    let ask = |flag| output(tool("mpicc").arg(flag));
    for flag in ["-compile_info", "-compile-info"] {
        assert_eq!(ask(flag), format!("cc {}", ask("-show-compile-info")));
    }
    for flag in ["-link_info", "-link-info"] {
        assert_eq!(ask(flag), ask("-show"));
    }
    assert_eq!(ask("-show-link-info"), ask("-showme:link"));
}

#[test]
fn a_missing_compiler_is_named() {
    for (wrapper, variable) in [("mpicc", "OUTRIGGER_CC"), ("mpifort", "OUTRIGGER_FC")] {
        let said = failure(tool(wrapper).env(variable, "absent").arg("a.o"));
        assert!(said.contains("can't find the compiler absent") && said.contains(variable), "{said}");
    }
}

#[test]
fn an_old_fortran_program_compiles_and_no_fortran_flag_reaches_c() {
    let folder = scratch("old");
    let program = ["include 'mpif.h'", "call other(1)", "call other(1.0)", "end"];
    fs::write(folder.join("old.f"), program.map(|line| format!("      {line}\n")).concat()).unwrap();
    fs::write(folder.join("new.f90"), "use mpi_f08\nend\n").unwrap();
    fs::write(folder.join("version.c"), VERSION).unwrap();
    let compile = |words: &[&str]| {
        let mut command = tool("mpif77");
        command.current_dir(&folder).arg("-c").args(words);
        command
    };
    output(&mut compile(&["old.f"]));
    assert!(failure(&mut compile(&["-fno-allow-argument-mismatch", "old.f"])).contains("mismatch"));
    output(&mut compile(&["-std=f2018", "-pedantic", "-Werror", "new.f90"]));
    output(&mut compile(&["-Werror", "version.c"]));
    assert!(!output(tool("mpifort").arg("-showme:compile")).contains(" -f"));
}

/// A prefix whose two modules are built by a script that notes its arguments.
struct Modules {
    folder: PathBuf,
}

impl Modules {
    fn new(name: &str, banner: &str) -> Self {
        let folder = scratch(name);
        output(Command::new("sh").current_dir(&folder).arg("-ec").arg(
            r#"mkdir -p bin share/outrigger/fortran; cp -a "$0/bin/mpicc" "$0/bin/mpifort" bin; cp -a "$0/libexec" ."#,
        ).arg(&*PREFIX));
        let modules = Self { folder };
        modules.write("1.f90", "module first\nend module\n");
        modules.write("2.f90", "module second\nuse first\nend module\n");
        fs::write(modules.folder.join("user.f90"), "use first\nend\n").unwrap();
        // Written by a child, since a file that this process has open can't be run while another thread forks.
        let script = format!(
            "#!/bin/sh\n[ \"$1\" != --version ] || exec echo '{banner}'\necho \"$*\" >>\"$0.log\"\nexec gfortran \"$@\"\n"
        );
        let write = ["-ec", r#"printf %s "$0" >'my fc'; chmod +x 'my fc'"#, &script];
        output(Command::new("sh").current_dir(&modules.folder).args(write));
        modules
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.join("share/outrigger/fortran").join(name), text).unwrap();
    }

    fn mpifort(&self, words: &[&str]) -> Command {
        let mut command = Command::new(self.folder.join("bin/mpifort"));
        command.current_dir(&self.folder).arg("-fc=./my fc").args(words);
        command
    }

    fn builds(&self) -> usize {
        fs::read_to_string(self.folder.join("my fc.log")).unwrap().matches("1.f90").count()
    }
}

#[test]
fn each_compiler_has_its_own_modules() {
    let banners = [
        ("GNU Fortran (GCC) 8.5.0 20210514 (Red Hat 8.5.0-20)", "gfortran-8"),
        ("GNU Fortran (conda-forge gcc 15.1.0-3) 15.1.0", "gfortran-15"),
        ("Debian flang-new version 19.1.7 (3~deb12u1)", "flang-19.1.7"),
        ("ifx (IFX) 2025.0.4 20241205", "ifx-2025.0.4"),
        ("ifort (IFORT) 2021.10.0 20230609", "ifort-2021.10.0"),
        ("\nnvfortran 24.3-0 64-bit target on x86-64 Linux -tp znver3", "nvfortran-24.3"),
    ];
    for (banner, id) in banners {
        let modules = Modules::new("compilers", banner);
        let command = output(&mut modules.mpifort(&["-show"]));
        assert!(command.contains(&format!("/lib/fortran/{id}")), "{command}");
        assert_eq!(command.contains("-fallow-argument-mismatch"), id == "gfortran-15");
        assert!(modules.folder.join("lib/fortran").join(id).join("second.mod").exists());
    }
}

#[test]
fn modules_are_built_once_for_many_first_uses_and_again_when_their_sources_change() {
    let modules = Modules::new("at once", "an unknown compiler");
    let compile = || output(&mut modules.mpifort(&["-fsyntax-only", "user.f90"]));
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(compile))));
    assert_eq!(modules.builds(), 1);
    modules.write("3.f90", "module third\nend module\n");
    compile();
    assert_eq!(modules.builds(), 2);
}

#[test]
fn the_wrapper_can_be_the_compiler_that_builds_its_modules() {
    let modules = Modules::new("own compiler", "unused");
    output(&mut modules.mpifort(&["-fc=bin/mpifort", "-c", "user.f90"]));
}

#[test]
fn build_modules_fills_a_given_folder() {
    let modules = Modules::new("given", "an unknown compiler");
    let folder = output(&mut modules.mpifort(&["--build-modules", "my modules"]));
    assert!(folder.ends_with("/given/my modules\n"), "{folder}");
    assert!(modules.folder.join("my modules/second.mod").exists());
    assert!(failure(&mut modules.mpifort(&["--build-modules", "user.f90/below"])).contains("can't write to"));
}

#[test]
fn a_module_that_does_not_compile_stops_only_those_who_use_it() {
    let modules = Modules::new("broken", "an unknown compiler");
    modules.write("2.f90", "module second\nnonsense\nend module\n");
    output(&mut modules.mpifort(&["-c", "user.f90"]));
    fs::write(modules.folder.join("user.f90"), "use second\nend\n").unwrap();
    assert!(failure(&mut modules.mpifort(&["-c", "user.f90"])).contains("/errors says why"));
    assert_eq!(modules.builds(), 1);
    assert!(failure(&mut modules.mpifort(&["--build-modules"])).contains("nonsense"));
    assert_eq!(modules.builds(), 2);
}

/// What a command that must fail says.
fn failure(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(!output.status.success(), "{command:?} has succeeded");
    String::from_utf8_lossy(&output.stderr).into_owned()
}
