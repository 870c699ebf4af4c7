//! The command line. Everything after the program's name belongs to the program.

mod launch;
pub mod manuals;
mod mapping;
mod spelling;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{CommandFactory, FromArgMatches, Parser, ValueEnum};

pub use self::launch::{MAX_RANKS, MAX_RANKS_ON_HOST, PartOptions, PlaceOptions, ReachOptions, Setting};
pub use self::mapping::{BindTo, Core, MapBy, Unit};
use crate::fabric::FabricKind;
use crate::timeouts::Timeouts;

/// An MPI runtime whose jobs outlive their dead ranks.
#[derive(Debug, Parser)]
#[command(name = "outrigger", version, propagate_version = true)]
#[expect(clippy::large_enum_variant, reason = "a process has one")]
pub enum Command {
    Run(RunOptions),
    Status(crate::status::Options),
    /// List the fabrics and devices of this host, and tell which one a job would use
    Info {
        /// As for a job
        #[arg(long, env = "OUTRIGGER_FABRIC", default_value = "auto", ignore_case = true)]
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
        standing: crate::node::standing::Options,
    },
    /// Make this host a node of the job that is described on standard input
    #[command(hide = true)]
    Join,
    /// Make the calling task of srun a rank
    #[command(hide = true)]
    Enlist,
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

const ABOUT_RUN: &str = "Run a job; mpiexec and mpirun are other names for this";

#[derive(Debug, Parser)]
#[command(name = "outrigger", version, args_override_self = true, about = ABOUT_RUN)]
pub struct RunOptions {
    #[command(flatten)]
    pub first: PartOptions,

    /// The programs that follow a `:`.
    #[arg(skip)]
    pub more: Vec<PartOptions>,

    /// Of a spawned job: its first process, and the address at which its parents can reach this host.
    #[arg(skip)]
    pub parentage: Option<(outrigger_proto::Proc, std::net::IpAddr)>,

    /// Set a variable for all ranks; also as -genv NAME VALUE
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(Setting::parse))]
    pub genv: Vec<Setting>,

    /// Make programs that were built with another MPI load Outrigger's library with this ABI
    #[arg(long, env = "OUTRIGGER_ABI", ignore_case = true)]
    pub abi: Option<Abi>,

    /// Let the job outlive its dead ranks
    #[arg(long, env = "OUTRIGGER_WITH_FT", value_name = "MODEL")]
    pub with_ft: Option<FaultTolerance>,

    #[command(flatten)]
    pub timeouts: Timeouts,

    /// What carries traffic between nodes
    #[arg(long, env = "OUTRIGGER_FABRIC", default_value = "auto", ignore_case = true)]
    pub fabric: FabricKind,

    /// End the job after so many seconds, with status 124
    #[arg(long, env = "MPIEXEC_TIMEOUT", value_name = "SECONDS")]
    pub timeout: Option<u32>,

    /// MPI_UNIVERSE_SIZE [default: the number of slots]
    #[arg(long, env = "MPIEXEC_UNIVERSE_SIZE", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pub usize: Option<u32>,

    /// Begin each line of output with [1,RANK]<stdout>: or [1,RANK]<stderr>:
    #[arg(long)]
    pub tag_output: bool,

    /// Begin each line of output with [RANK]
    #[arg(short = 'l', long, conflicts_with = "tag_output")]
    pub prepend_rank: bool,

    /// Ignored, with a notice: these are Open MPI's own settings
    #[arg(long, aliases = ["gmca", "prtemca", "pmixmca"], num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub mca: Vec<String>,

    /// No effect: ranks always get the whole environment
    #[arg(long, alias = "envall")]
    genvall: bool,

    /// No effect: more ranks than cores are always allowed
    #[arg(long)]
    oversubscribe: bool,

    /// No effect: hardware threads are used once every core has a rank
    #[arg(long)]
    use_hwthread_cpus: bool,

    /// No effect: root is always allowed
    #[arg(long)]
    allow_run_as_root: bool,

    #[command(flatten)]
    pub place: PlaceOptions,

    #[command(flatten)]
    pub reach: ReachOptions,
}

impl RunOptions {
    /// The job's programs, in the order of their ranks.
    pub fn parts(&self) -> impl Iterator<Item = &PartOptions> {
        [&self.first].into_iter().chain(&self.more)
    }

    /// For a job whose ranks Slurm has started and bound: only the environment has a say.
    pub(crate) fn of_step() -> Result<RunOptions, String> {
        let options = RunOptions::read("srun", &["--bind-to=none".into(), "task".into()]);
        let mut options = options.map_err(|error| {
            let text = error.to_string();
            let cause = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
            format!("a variable that stands for a flag has an {cause}")
        })?;
        options.place.daemon_core = None;
        options.timeouts.check().map(|()| options)
    }

    /// `name` is what the user has called us.
    pub(crate) fn read(name: &str, words: &[OsString]) -> Result<RunOptions, clap::Error> {
        let mut syntax = RunOptions::command().bin_name(name);
        let mut parts =
            spelling::respell(words, &syntax).into_iter().map(|part| [name.into()].into_iter().chain(part));
        let mut matches = syntax.try_get_matches_from_mut(parts.next().into_iter().flatten())?;
        let options = RunOptions::from_arg_matches_mut(&mut matches)?;
        let later = |part| {
            let syntax = PartOptions::command().bin_name(format!("{name} ... :"));
            PartOptions::from_arg_matches_mut(&mut syntax.try_get_matches_from(part)?)
        };
        Ok(RunOptions { more: parts.map(later).collect::<Result<_, _>>()?, ..options })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum FaultTolerance {
    /// User-level failure mitigation: survivors revoke, shrink and go on
    Ulfm,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, serde::Serialize, serde::Deserialize)]
pub enum Abi {
    /// MPICH's: libmpi.so.12 and libmpich.so.12
    Mpich,
    /// MPI 5.0's: libmpi_abi.so.1
    Standard,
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
