//! The options of a whole job, and how a command line becomes them.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, ValueEnum};
use outrigger_fabric::FabricKind;
use outrigger_proto::attach::{DirectMode, LanePolicy};

use super::launch::{PartOptions, ReachOptions, Setting};
use super::output::OutputOptions;
use super::place::PlaceOptions;
use super::profile::ProfileOptions;
use super::repair::RepairOptions;
use super::spelling::{self, Spelled};
use super::text_file::quoted;
use crate::job::{Abi, Timeouts};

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

    #[arg(skip)]
    notice: Option<String>,

    /// A file with the flags and the command of one program on each line
    #[arg(long, visible_alias = "configfile", value_name = "FILE")]
    app: Option<PathBuf>,

    /// Set a variable for all ranks; also as -genv NAME VALUE
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(Setting::parse))]
    pub genv: Vec<Setting>,

    /// The ABI to serve where a program's libraries do not tell [default: auto]
    #[arg(long, env = "OUTRIGGER_ABI", ignore_case = true)]
    pub abi: Option<Abi>,

    /// Let the job outlive its dead ranks
    #[arg(long, env = "OUTRIGGER_WITH_FT", ignore_case = true, value_name = "MODEL")]
    pub with_ft: Option<FaultTolerance>,

    /// As --with-ft ulfm
    #[arg(long, alias = "enable-recovery")]
    disable_auto_cleanup: bool,

    #[command(flatten)]
    pub timeouts: Timeouts,

    /// What carries traffic between nodes
    #[arg(long, env = "OUTRIGGER_FABRIC", default_value = "auto", ignore_case = true, value_parser = fabric_parser())]
    pub fabric: FabricKind,

    /// When two ranks of different nodes get a connection of their own
    #[arg(long, env = "OUTRIGGER_DIRECT", default_value = "auto", ignore_case = true, value_name = "WHEN")]
    direct: Direct,

    /// The most direct lanes that one rank has at once
    #[arg(long, env = "OUTRIGGER_MAX_LANES", default_value = "32", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    max_lanes: u32,

    #[command(flatten)]
    pub checkpoints: super::checkpoint::CheckpointOptions,

    /// End the job after so many seconds, with status 124; 0 for never
    #[arg(long, env = "MPIEXEC_TIMEOUT", value_name = "SECONDS")]
    pub timeout: Option<u32>,

    #[command(flatten)]
    pub diagnosis: super::diagnosis::DiagnosisOptions,

    #[command(flatten)]
    pub profile: ProfileOptions,

    /// MPI_UNIVERSE_SIZE [default: the number of slots]
    #[arg(long, env = "MPIEXEC_UNIVERSE_SIZE", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pub usize: Option<u32>,

    /// Ignored, with a notice: these are Open MPI's own settings
    #[arg(long, aliases = ["gmca", "prtemca", "pmixmca"], num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    mca: Vec<String>,

    /// Ignored, with a notice: ranks always get the whole environment
    #[arg(long, alias = "envlist", value_name = "NAMES", action = clap::ArgAction::Append)]
    genvlist: Option<Vec<String>>,

    /// Ignored likewise
    #[arg(long, alias = "envnone")]
    genvnone: bool,

    /// No effect: ranks always get the whole environment
    #[arg(long, alias = "envall")]
    genvall: bool,

    /// Give no notice of flags that are ignored
    #[arg(short, long)]
    quiet: bool,

    /// No effect: lines of different ranks never mix
    #[arg(long)]
    ordered_output: bool,

    /// No effect: root is always allowed
    #[arg(long)]
    allow_run_as_root: bool,

    #[command(flatten)]
    pub place: PlaceOptions,

    #[command(flatten)]
    pub output: OutputOptions,

    #[command(flatten)]
    pub repair: RepairOptions,

    #[command(flatten)]
    pub reach: ReachOptions,
}

impl RunOptions {
    /// The job's programs, in the order of their ranks.
    pub fn parts(&self) -> impl Iterator<Item = &PartOptions> {
        [&self.first].into_iter().chain(&self.more)
    }

    pub fn lane_policy(&self) -> LanePolicy {
        let mode = match self.direct {
            Direct::Off => DirectMode::Off,
            Direct::Auto => DirectMode::Auto,
            Direct::Always => DirectMode::Always,
        };
        LanePolicy { mode, limit: self.max_lanes }
    }

    /// The options of a job whose ranks Slurm has started and bound. They come from the environment alone.
    pub fn of_step() -> Result<RunOptions, String> {
        let options = RunOptions::read("srun", &["--bind-to=none".into(), "task".into()]);
        let mut options = options.map_err(|error| {
            let text = error.to_string();
            let cause = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
            format!("a variable that stands for a flag has an {cause}")
        })?;
        options.place.daemon_core = None;
        options.timeouts.check().map(|()| options)
    }

    /// Parses the words after the command, whose `name` appears in error messages.
    pub fn read(name: &str, words: &[OsString]) -> Result<RunOptions, clap::Error> {
        let mut syntax = RunOptions::command().bin_name(name);
        syntax.build();
        let refusal = |cause: &str| clap::Error::raw(ErrorKind::InvalidValue, format!("{cause}\n"));
        let Spelled { parts, notice } =
            spelling::respell(words, &syntax, &PartOptions::command()).map_err(|cause| refusal(&cause))?;
        let mut parts = parts.into_iter().map(|part| [name.into()].into_iter().chain(part));
        let mut matches = syntax.try_get_matches_from_mut(parts.next().into_iter().flatten())?;
        let options = RunOptions::from_arg_matches_mut(&mut matches)?;
        let later = |part| {
            let syntax = PartOptions::command().bin_name(format!("{name} ... :"));
            PartOptions::from_arg_matches_mut(&mut syntax.try_get_matches_from(part)?)
        };
        let mut options = RunOptions { more: parts.map(later).collect::<Result<_, _>>()?, notice, ..options };
        options.place.settle().map_err(refusal)?;
        options.output.settle();
        options.with_ft = options.with_ft.or(options.disable_auto_cleanup.then_some(FaultTolerance::Ulfm));
        if options.with_ft.is_none() && options.repair.spare_nodes > Some(0) {
            return Err(refusal("--spare-nodes needs --with-ft ulfm"));
        }
        Ok(options)
    }

    /// What the user is to be told of flags that have no meaning here.
    pub fn notices(&self) -> Vec<String> {
        if self.quiet {
            return Vec::new();
        }
        let mut notices = Vec::from_iter(self.notice.clone());
        notices.extend(self.mca.chunks(2).map(|setting| format!("ignoring --mca {}", setting.join(" "))));
        if self.genvlist.is_some() || self.genvnone {
            notices.push("ignoring -genvlist and -genvnone: ranks get the whole environment".into());
        }
        let kinds = self.parts().filter_map(|part| part.mpi_memory_alloc_kinds.as_ref());
        let is_served = |kind: &str| matches!(kind.split(':').next(), Some("mpi" | "system" | ""));
        let unserved = kinds.flat_map(|kinds| kinds.split(',')).filter(|kind| !is_served(kind));
        notices.extend(unserved.map(|kind| format!("memory of the kind {} is not supported", quoted(kind))));
        notices
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum FaultTolerance {
    /// User-level failure mitigation: survivors revoke, shrink and go on
    #[value(alias = "mpi")]
    Ulfm,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Direct {
    /// Never: all their messages go through the daemons
    Off,
    /// Once they are busy
    Auto,
    /// From their first message on
    Always,
}

/// Reads the value of `--fabric`, and lists the choices in the help.
pub fn fabric_parser() -> impl TypedValueParser<Value = FabricKind> {
    let choice = |kind: FabricKind| {
        let value = PossibleValue::new(kind.name());
        match kind {
            FabricKind::Auto => {
                value.help("An RDMA card between the nodes that have one of the same kind, and else TCP")
            }
            FabricKind::Tcp => value,
            FabricKind::Ofi => value.help("libfabric; FI_PROVIDER picks the provider"),
            FabricKind::Verbs => value.help("InfiniBand or RoCE"),
        }
    };
    PossibleValuesParser::new(FabricKind::ALL.map(choice)).try_map(|name| name.parse::<FabricKind>())
}
