//! The commands of `outrigger`: reads the command line, and calls the module that does the work.

mod command;
mod info;
mod manuals;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use self::command::Command;
use crate::{check, head, log, node, remote, srun, standing, status};

/// Runs the command that `args` give, starting with the name that the program was called by.
///
/// It takes over the process's signals and children, and may fork or exit. So it is all that `main` should call.
pub fn run(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let command = command::parse(args).unwrap_or_else(|error| error.exit());
    execute(command).map_or_else(
        |error| {
            log::complain(error);
            ExitCode::FAILURE
        },
        ExitCode::from,
    )
}

/// Returns the exit status.
fn execute(command: Command) -> io::Result<u8> {
    log::start(matches!(command, Command::Daemon { private: false, singleton: false, .. }))?;
    match command {
        Command::Run(options) => head::run(options),
        Command::Status(options) => status::run(&options).map(|()| 0),
        Command::Check(options) => check::run(options),
        Command::Probe => check::probe::run().map(|()| 0),
        Command::Info { fabric } => info::write(fabric, &mut io::stdout()).map(|works| (!works).into()),
        Command::Spawned { flags } => head::run_spawned(&flags),
        Command::Join => remote::join::run(),
        Command::Enlist { pmix } => srun::run(pmix),
        Command::Exec(options) => srun::exec::run(&options),
        Command::Manuals { share } => manuals::write(&share).map(|()| 0),
        Command::Daemon { private: true, .. } => node::serve_head(None).map(|()| 0),
        Command::Daemon { singleton: true, .. } => node::serve_singleton().map(|()| 0),
        Command::Daemon { standing, .. } => standing::serve(&standing).map(|()| 0),
    }
}
