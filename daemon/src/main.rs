//! The program `outrigger`, which also answers to `mpiexec` and `mpirun`.

use std::process::ExitCode;

use outrigger_daemon::cli::{self, Command};
use outrigger_daemon::{head, node, remote};

fn main() -> ExitCode {
    let outcome = match cli::parse(std::env::args_os()).unwrap_or_else(|error| error.exit()) {
        Command::Run(options) => head::run(options),
        Command::Join => remote::join::run(),
        Command::Daemon { singleton: false } => node::serve_head().map(|()| 0),
        Command::Daemon { singleton: true } => node::serve_singleton().map(|()| 0),
    };
    outcome.map_or_else(
        |error| {
            outrigger_daemon::complain(error);
            ExitCode::FAILURE
        },
        ExitCode::from,
    )
}
