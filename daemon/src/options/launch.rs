//! The options that say what runs, and how its hosts are reached.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, Parser, ValueEnum, value_parser};

use crate::os::network::Interface;

/// The most ranks in a job, and on one host.
pub const MAX_RANKS: u32 = 1 << 22;
pub const MAX_RANKS_ON_HOST: u32 = 4096;

/// One program of a job, with the options that may also follow a `:`.
#[derive(Debug, Default, Parser)]
#[command(about = None, args_override_self = true)]
pub struct PartOptions {
    /// Number of ranks, also spelled -np [default: one for each slot]
    #[arg(short = 'n', long = "np", alias = "n", short_alias = 'c', value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_RANKS.into()))]
    pub ranks: Option<u32>,

    /// Hosts to run on, each as NAME or NAME:SLOTS, between commas
    #[arg(short = 'H', long = "host", visible_alias = "hosts", value_name = "HOSTS")]
    pub hosts: Vec<String>,

    /// Set a variable for the ranks; before the first program, for those of all programs
    #[arg(short = 'x', value_name = "NAME[=VALUE]", value_parser = OsStringValueParser::new().try_map(Setting::parse))]
    pub export: Vec<Setting>,

    /// Set a variable for this program's ranks; also as -env NAME VALUE
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(Setting::parse))]
    pub env: Vec<Setting>,

    /// The ranks' working directory [default: this one]
    #[arg(long, alias = "wd", value_name = "DIR")]
    pub wdir: Option<PathBuf>,

    /// Folders to seek the program in before those of the PATH, between colons
    #[arg(long, value_name = "DIRS")]
    pub path: Option<OsString>,

    /// The error handler that MPI starts with
    #[arg(long, alias = "initial-errhandler", value_name = "NAME", ignore_case = true,
        value_parser = ["mpi_errors_are_fatal", "mpi_errors_abort", "mpi_errors_return"])]
    pub mpi_initial_errhandler: Option<String>,

    /// The kinds of memory that the program asks for, between commas
    #[arg(long, alias = "memory-alloc-kinds", value_name = "KINDS")]
    pub mpi_memory_alloc_kinds: Option<String>,

    /// The program and its arguments; a lone : begins another program's options
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Reaching hosts")]
pub struct ReachOptions {
    /// What starts the daemons of other hosts [default: the scheduler's own means, or else ssh]
    #[arg(
        long,
        env = "OUTRIGGER_LAUNCHER",
        visible_alias = "bootstrap",
        ignore_case = true,
        value_name = "NAME"
    )]
    pub launcher: Option<Launcher>,

    /// The scheduler whose allocation to use, or user for none [default: whichever has started this]
    #[arg(long, ignore_case = true, value_name = "NAME")]
    pub rmk: Option<Scheduler>,

    /// What starts a command on a host; it is given the host and the command [default: that of --launcher]
    #[arg(long, env = "OUTRIGGER_REMOTE_SHELL", aliases = ["launcher-exec", "bootstrap-exec"], value_name = "COMMAND")]
    pub remote_shell: Option<String>,

    /// The network between hosts: an interface's name, or a subnet such as 10.1.0.0/16
    #[arg(long, env = "OUTRIGGER_INTERFACE", visible_alias = "iface", value_name = "NAME")]
    pub interface: Option<Interface>,

    /// Where Outrigger is installed on the other hosts [default: where it is here]
    #[arg(long, value_name = "DIR")]
    pub prefix: Option<PathBuf>,

    /// The most remote shells that one host starts; the hosts that it reaches start the rest
    #[arg(long, env = "OUTRIGGER_FAN_OUT", value_name = "N", default_value = "32")]
    pub fan_out: NonZeroU32,

    /// How long the hosts have to answer
    #[arg(long, env = "OUTRIGGER_LAUNCH_TIMEOUT", value_name = "SECONDS", default_value = "60")]
    pub launch_timeout: NonZeroU32,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Scheduler {
    User,
    Slurm,
    Pbs,
    Lsf,
    Sge,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Launcher {
    /// None: every host is a node on this machine
    Fork,
    Ssh,
    Rsh,
    /// srun
    Slurm,
    /// pbsdsh
    #[value(alias = "pbsdsh")]
    Pbs,
    /// blaunch
    #[value(alias = "blaunch")]
    Lsf,
    /// qrsh -inherit
    Sge,
}

impl Launcher {
    pub fn scheduler(self) -> Option<Scheduler> {
        match self {
            Launcher::Fork | Launcher::Ssh | Launcher::Rsh => None,
            Launcher::Slurm => Some(Scheduler::Slurm),
            Launcher::Pbs => Some(Scheduler::Pbs),
            Launcher::Lsf => Some(Scheduler::Lsf),
            Launcher::Sge => Some(Scheduler::Sge),
        }
    }
}

/// An environment variable. One without a value needs no action, as ranks get the whole environment.
#[derive(Clone, Debug)]
pub struct Setting {
    pub name: OsString,
    pub value: Option<OsString>,
}

impl Setting {
    pub(super) fn parse(text: OsString) -> Result<Setting, &'static str> {
        let mut halves = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let name = halves.next().filter(|name| !name.is_empty()).ok_or("the variable has no name")?;
        Ok(Setting { name: name.into(), value: halves.next().map(Into::into) })
    }
}
