//! The options that say what runs where, and how it is reached.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, Parser, value_parser};

use super::mapping::{BindTo, Core, MapBy};
use crate::os::network::Interface;

/// The most ranks in a job, and on one host.
pub const MAX_RANKS: u32 = 1 << 22;
pub const MAX_RANKS_ON_HOST: u32 = 4096;

/// One program of a job, with the options that may also follow a `:`.
#[derive(Debug, Parser)]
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

    /// The program and its arguments; a lone : begins another program's options
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Placing ranks")]
pub struct PlaceOptions {
    /// A file that names a host on each line, as NAME, NAME:SLOTS or NAME slots=SLOTS
    #[arg(short = 'f', long, visible_alias = "machinefile", value_name = "FILE")]
    pub hostfile: Option<PathBuf>,

    /// Split the ranks among K daemons on this machine, which share no memory
    #[arg(long, value_name = "K", value_parser = value_parser!(u32).range(1..=MAX_RANKS_ON_HOST.into()))]
    pub nodes: Option<u32>,

    /// Ranks on each node, in place of its slots
    #[arg(short = 'N', long, visible_alias = "npernode", alias = "perhost", value_name = "N")]
    pub ppn: Option<NonZeroU32>,

    /// What ranks take turns on: slot, hwthread, core, socket, numa, node or ppr:N:UNIT; add :PE=N for N cores each
    #[arg(long, value_name = "UNIT", default_value = "slot")]
    pub map_by: MapBy,

    /// What to bind each rank to, when the ranks fit: core, hwthread, socket, numa or none
    #[arg(long, value_name = "UNIT", default_value = "core", value_parser = BindTo::parse)]
    pub bind_to: BindTo,

    /// Keep this core of each host for the daemon: a number from 0 among the job's cores, or last
    #[arg(long, env = "OUTRIGGER_DAEMON_CORE", value_name = "CORE")]
    pub daemon_core: Option<Core>,

    /// Print the CPUs of each rank and daemon
    #[arg(long)]
    pub report_bindings: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Reaching hosts")]
pub struct ReachOptions {
    /// What starts a command on a host; it is given the host and the command [default: ssh; in a Slurm allocation, srun]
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
