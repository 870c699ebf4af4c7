//! The commands of `outrigger`. Under the name `mpiexec` or `mpirun`, it has only `run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::Parser;
use outrigger_fabric::FabricKind;

use crate::check::CheckOptions;
use crate::options::{RunOptions, fabric_parser};
use crate::srun::exec::ExecOptions;
use crate::standing::StandingOptions;
use crate::status::StatusOptions;

/// An MPI runtime whose jobs outlive their dead ranks.
#[derive(Debug, Parser)]
#[command(name = "outrigger", version, propagate_version = true)]
#[expect(clippy::large_enum_variant, reason = "a process has one")]
pub enum Command {
    Run(RunOptions),
    Status(StatusOptions),
    Check(CheckOptions),
    Exec(ExecOptions),
    /// List the fabrics and devices of this host, and tell which one a job would use
    Info {
        /// As for a job
        #[arg(long, env = "OUTRIGGER_FABRIC", default_value = "auto", ignore_case = true, value_parser = fabric_parser())]
        fabric: FabricKind,
    },
    /// Stand on this machine, and carry the traffic of all your jobs here
    Daemon {
        /// Serve one node for the mpiexec that is connected to standard input
        #[arg(long, hide = true, exclusive = true)]
        private: bool,
        /// Serve the one rank that is connected to standard input
        #[arg(long, hide = true, exclusive = true)]
        singleton: bool,
        #[command(flatten)]
        standing: StandingOptions,
    },
    /// Make this host a node of the job that is described on standard input
    #[command(hide = true)]
    Join,
    /// Try this host for the `outrigger check` that is connected to standard input
    #[command(hide = true)]
    Probe,
    /// Make the calling task of srun or of another launcher a rank
    #[command(hide = true)]
    Enlist {
        /// By PMIx, and not by the PMI socket that is standard input
        #[arg(long)]
        pmix: bool,
    },
    /// Run the job that a rank spawns, which standard input describes
    #[command(hide = true)]
    Spawned {
        #[arg(allow_hyphen_values = true)]
        flags: Vec<OsString>,
    },
    /// Write man pages and shell completions
    Manuals {
        /// A folder such as /usr/local/share
        share: PathBuf,
    },
}

/// Reads a whole command line, starting with the name that we were called by.
pub fn parse(args: impl IntoIterator<Item = OsString>) -> Result<Command, clap::Error> {
    let args: Vec<_> = args.into_iter().collect();
    match args.first().and_then(|path| Path::new(path).file_name()?.to_str()) {
        Some(name) if name.starts_with("mpiexec") || name.starts_with("mpirun") => {
            RunOptions::read(name, &args[1..]).map(Command::Run)
        }
        _ if args.get(1).is_some_and(|word| word == "run") => {
            RunOptions::read("outrigger run", &args[2..]).map(Command::Run)
        }
        _ => Command::try_parse_from(args),
    }
}
