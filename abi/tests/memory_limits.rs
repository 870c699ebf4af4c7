//! Jobs that use windows and `MPI_Alloc_mem` under `ulimit -f` and `ulimit -v`.

mod common;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use common::{PREFIX, compile, output};

static PROGRAM: LazyLock<PathBuf> =
    LazyLock::new(|| compile(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/memory_limits/windows.c")));

/// Each rank has `mebibytes` of data.
fn run_under(limits: &str, mebibytes: u32) {
    for layout in ["-n 1", "-n 4 --nodes 2", "-n 12"] {
        let script = format!("{limits} && exec \"$0\" {layout} \"$1\" {mebibytes}");
        output(Command::new("bash").args(["-c", &script]).arg(PREFIX.join("bin/mpiexec")).arg(&*PROGRAM));
    }
}

#[test]
fn shared_memory_needs_no_room_in_files() {
    run_under("ulimit -f 0", 20);
    // The rings fit in this, and the pools do not.
    run_under("ulimit -f 1000000", 100);
}

#[test]
fn each_process_needs_addresses_for_little_more_than_its_own_data() {
    run_under("ulimit -v 400000", 280);
    run_under("ulimit -v 1000000 -f 1000", 700);
}
