//! What the tests share: an installed prefix, and ways to run its programs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use outrigger_fabric::FabricKind;

/// A prefix installed for this test program. Its path holds a space, as a user's may.
pub static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = scratch("the prefix");
    let turn = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("install.lock")).unwrap();
    turn.lock().unwrap();
    let mut make = Command::new("make");
    make.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    // With other back ends than this build's, make would replace the programs that other tests run.
    let fabrics = Vec::from_iter(FabricKind::BUILT_IN.iter().map(|kind| kind.name()));
    make.arg(format!("FABRICS={}", fabrics.join(" ")));
    output(make.args(["install", "PROFILE=dev"]).arg(format!("PREFIX={}", prefix.display())));
    prefix
});

/// An empty folder.
pub fn scratch(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(env!("CARGO_CRATE_NAME")).join(name);
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// A program of the prefix.
#[allow(dead_code)]
pub fn tool(name: &str) -> Command {
    let mut command = Command::new(PREFIX.join("bin").join(name));
    command.env_remove("LD_LIBRARY_PATH");
    command
}

/// What a command prints. It must succeed.
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

/// Compiles a C or C++ program, which must give no warning, and returns its path.
#[allow(dead_code)]
pub fn compile(source: impl AsRef<Path>) -> PathBuf {
    let source = source.as_ref();
    let program = scratch(&source.file_name().unwrap().to_string_lossy()).join("program");
    let wrapper = if source.extension().is_some_and(|it| it == "cc") { "mpicxx" } else { "mpicc" };
    output(
        tool(wrapper).args(["-Wall", "-Wextra", "-Werror", "-pthread"]).arg(source).arg("-o").arg(&program),
    );
    program
}

/// The header to compare with, such as MPICH's `mpi_abi.h`.
#[allow(dead_code)]
pub fn reference() -> Option<PathBuf> {
    let path = std::env::var_os("MPI_ABI_REFERENCE");
    if path.is_none() {
        eprintln!("skipped: set MPI_ABI_REFERENCE to the path of MPICH's mpi_abi.h");
    }
    path.map(PathBuf::from)
}
