//! The command line. Everything after the program's name belongs to the program.

use std::ffi::OsString;
use std::path::Path;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, ValueEnum, value_parser};

use crate::fabric::FabricKind;

/// The most ranks on one machine.
const MAX_RANKS: i64 = 4096;

/// An MPI runtime whose jobs outlive their dead ranks.
#[derive(Debug, Parser)]
#[command(name = "outrigger", version, propagate_version = true)]
pub enum Command {
    Run(RunOptions),
    /// Serve one node of a job; mpiexec and the library start this themselves
    Daemon {
        /// Serve the one rank that is connected to standard input
        #[arg(long)]
        singleton: bool,
    },
}

/// Run a job; mpiexec and mpirun are other names for this
#[derive(Debug, Parser)]
#[command(name = "outrigger", version, args_override_self = true)]
pub struct RunOptions {
    /// Number of ranks, also spelled -np [default: one on each node]
    #[arg(short = 'n', long = "np", value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_RANKS))]
    pub ranks: Option<u32>,

    /// Split the ranks among K daemons on this machine, which share no memory
    #[arg(long, value_name = "K", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_RANKS))]
    pub nodes: u32,

    /// Let the job outlive its dead ranks
    #[arg(long, value_name = "MODEL")]
    pub with_ft: Option<FaultTolerance>,

    /// What to bind each rank to, when the ranks fit
    #[arg(long, value_name = "UNIT", default_value = "core")]
    pub bind_to: BindTo,

    /// What carries traffic between nodes
    #[arg(long, env = "OUTRIGGER_FABRIC", default_value = "tcp")]
    pub fabric: FabricKind,

    /// No effect: more ranks than cores are always allowed
    #[arg(long)]
    oversubscribe: bool,

    /// No effect: root is always allowed
    #[arg(long)]
    allow_run_as_root: bool,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum FaultTolerance {
    /// User-level failure mitigation: survivors revoke, shrink and go on
    Ulfm,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum BindTo {
    Core,
    None,
}

/// Reads a whole command line, starting with the name that we were called by.
pub fn parse(args: impl IntoIterator<Item = OsString>) -> Result<Command, clap::Error> {
    let mut args: Vec<_> = args.into_iter().collect();
    let name = args.first().and_then(|path| Path::new(path).file_name());
    let command = if name.is_some_and(|name| name == "mpiexec" || name == "mpirun") {
        respell_np(&mut args[1..]);
        Command::Run(RunOptions::try_parse_from(args)?)
    } else {
        if args.get(1).is_some_and(|word| word == "run") {
            respell_np(&mut args[2..]);
        }
        Command::try_parse_from(args)?
    };
    if let Command::Run(RunOptions { ranks: Some(ranks), nodes, .. }) = &command
        && nodes > ranks
    {
        let message = format!("--nodes {nodes} needs at least {nodes} ranks, but -n is {ranks}\n");
        return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
    }
    Ok(command)
}

/// Gives `-np` a second dash, or clap would read it as `-n p`. The program's arguments are left alone.
fn respell_np(args: &mut [OsString]) {
    if !args.iter().any(|arg| arg == "-np") {
        return;
    }
    let syntax = RunOptions::command();
    let takes_value = |flag: &str| {
        syntax.get_arguments().filter(|option| option.get_action().takes_values()).any(|option| {
            option.get_long().is_some_and(|long| flag == format!("--{long}"))
                || option.get_short().is_some_and(|short| flag == format!("-{short}"))
        })
    };
    let mut args = args.iter_mut();
    while let Some(arg) = args.next() {
        if arg == "-np" {
            *arg = "--np".into();
        }
        match arg.to_str().filter(|flag| flag.starts_with('-') && *flag != "--") {
            Some(flag) if takes_value(flag) => drop(args.next()),
            Some(_) => {}
            None => break,
        }
    }
}
