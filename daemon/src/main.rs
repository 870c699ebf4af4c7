//! The program `outrigger`, which also answers to `mpiexec` and `mpirun`.

use std::process::ExitCode;

use outrigger_daemon::cli::{self, Command};
use outrigger_daemon::{fabric, head, log, node, remote, status};

fn main() -> ExitCode {
    let command = cli::parse(std::env::args_os()).unwrap_or_else(|error| error.exit());
    let is_standing = matches!(command, Command::Daemon { private: false, singleton: false, .. });
    let outcome = log::start(is_standing).and_then(|()| match command {
        Command::Run(options) => head::run(options),
        Command::Status(options) => status::run(&options).map(|()| 0),
        Command::Info { fabric } => {
            fabric::describe(fabric, &mut std::io::stdout()).map(|works| (!works).into())
        }
        Command::Spawned { flags } => head::spawned::run(&flags),
        Command::Join => remote::join::run(),
        Command::Enlist => remote::enlist::run(),
        Command::Manuals { share } => cli::manuals::write(&share).map(|()| 0),
        Command::Daemon { private: true, .. } => node::serve_head(None).map(|()| 0),
        Command::Daemon { singleton: true, .. } => node::serve_singleton().map(|()| 0),
        Command::Daemon { standing, .. } => node::standing::serve(&standing).map(|()| 0),
    });
    outcome.map_or_else(
        |error| {
            outrigger_daemon::complain(error);
            ExitCode::FAILURE
        },
        ExitCode::from,
    )
}
