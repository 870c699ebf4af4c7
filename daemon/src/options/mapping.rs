//! The values of the flags that place ranks, in Open MPI's and Hydra's spellings.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use clap::ValueEnum;

use super::text_file::quoted;

const UNITS: &str = "hwthread, core, l1cache, l2cache, l3cache, numa, socket";

/// A part of the hardware.
#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Unit {
    #[default]
    Slot,
    Hwthread,
    #[value(aliases = ["l1cache", "l1dcache"])]
    Core,
    #[value(aliases = ["l2dcache", "l2ucache"])]
    L2cache,
    #[value(aliases = ["l3dcache", "l3ucache", "cache"])]
    L3cache,
    Numa,
    #[value(alias = "package")]
    Socket,
    Node,
}

impl Unit {
    /// One that is smaller than a host.
    fn within_host(word: &str) -> Option<Unit> {
        Unit::from_str(word, true).ok().filter(|unit| !matches!(unit, Unit::Slot | Unit::Node))
    }
}

fn count(word: &str) -> Result<NonZeroU32, String> {
    word.parse().map_err(|_| format!("{} is not a count of at least 1", quoted(word)))
}

/// Numbers and ranges between commas, as in `0,4-7`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NumberList(Vec<RangeInclusive<usize>>);

impl NumberList {
    pub fn numbers(&self) -> impl Iterator<Item = usize> {
        self.0.iter().cloned().flatten()
    }
}

impl FromStr for NumberList {
    type Err = String;

    fn from_str(text: &str) -> Result<NumberList, String> {
        let range = |word: &str| {
            let (low, high) = word.split_once('-').unwrap_or((word, word));
            let range = low.trim().parse::<u16>().ok()?.into()..=high.trim().parse::<u16>().ok()?.into();
            (!range.is_empty()).then_some(range)
        };
        let ranges = text.split(',').map(range).collect::<Option<_>>();
        ranges.map(NumberList).ok_or_else(|| format!("{} is not a list such as 0,4-7", quoted(text)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum BindTo {
    None,
    /// A rank's share of the host is narrowed or widened to this.
    Unit(Unit),
    /// Hydra's `UNIT:N`: just so many.
    Count(Unit, NonZeroU32),
    /// Hydra's `user:0+2,1+3`: the CPUs of each of a host's ranks in turn, by the kernel's numbers.
    User(Vec<NumberList>),
    /// Hydra's `rr`: a CPU each, in the kernel's order.
    InTurn,
}

impl FromStr for BindTo {
    type Err = String;

    fn from_str(text: &str) -> Result<BindTo, String> {
        let text = text.to_ascii_lowercase();
        if let Some(ranks) = text.strip_prefix("user:") {
            return ranks
                .split(',')
                .map(|cpus| cpus.replace('+', ",").parse())
                .collect::<Result<_, _>>()
                .map(BindTo::User);
        }
        // Open MPI's qualifiers ask for what is always so.
        let mut words =
            text.split([':', ',']).filter(|word| !["overload-allowed", "if-supported"].contains(word));
        let first = words.next().unwrap_or_default();
        match (first, Unit::within_host(first), words.next(), words.next()) {
            ("none" | "machine" | "board", _, None, _) => Ok(BindTo::None),
            ("rr", _, None, _) => Ok(BindTo::InTurn),
            (_, Some(unit), None, _) => Ok(BindTo::Unit(unit)),
            (_, Some(unit), Some(word), None) if word.starts_with(|sign: char| sign.is_ascii_digit()) => {
                Ok(BindTo::Count(unit, count(word)?))
            }
            (_, Some(_), ..) => {
                Err("the unit may be followed by a count, overload-allowed and if-supported".into())
            }
            _ => Err(format!("the unit must be {UNITS}, rr, user:LIST or none")),
        }
    }
}

/// `UNIT` or `ppr:N:UNIT`, and then modifiers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MapBy {
    /// What consecutive ranks take turns on.
    pub unit: Unit,
    /// `ppr:N`: so many consecutive ranks go to each unit.
    pub per_unit: Option<NonZeroU32>,
    /// `PE=N`: the cores of each rank.
    pub cores: Option<NonZeroU32>,
    /// `SPAN`: the turns go through the units of all hosts.
    pub spans_hosts: bool,
    /// `HWTCPUS`: hardware threads are counted in place of cores.
    pub counts_threads: bool,
    /// `NOOVERSUBSCRIBE`
    pub keeps_to_slots: bool,
    /// `PE-LIST=LIST`: the cores that the job may use on each host.
    pub core_list: Option<NumberList>,
    /// `rankfile:FILE=PATH`
    pub rankfile: Option<PathBuf>,
}

impl FromStr for MapBy {
    type Err = String;

    fn from_str(text: &str) -> Result<MapBy, String> {
        let (lowered, mut map) = (text.to_ascii_lowercase(), MapBy::default());
        if lowered.starts_with("rankfile:") {
            let is_file = |field: &&str| field.to_ascii_lowercase().starts_with("file=");
            let (files, modifiers): (Vec<_>, Vec<_>) = text.split(':').skip(1).partition(is_file);
            let [file] = files[..] else { return Err("rankfile needs one FILE=PATH".into()) };
            let rankfile = Some(file["file=".len()..].into());
            return Ok(MapBy { rankfile, ..format!(":{}", modifiers.join(":")).parse()? });
        }
        // The commas of a list do not separate modifiers.
        let mut fields: Vec<_> = lowered.split(':').collect();
        if let Some(list) = fields.iter_mut().find(|field| field.starts_with("pe-list=")) {
            map.core_list = Some(std::mem::take(list)["pe-list=".len()..].parse()?);
        }
        let mut words = fields.into_iter().flat_map(|field| field.split(',')).peekable();
        if words.next_if_eq(&"ppr").is_some() {
            map.per_unit = Some(count(words.next().unwrap_or_default())?);
        }
        if let Some(unit) = words.next().filter(|unit| !unit.is_empty()) {
            map.unit =
                Unit::from_str(unit, false).map_err(|_| format!("the unit must be slot, {UNITS} or node"))?;
        } else if map.per_unit.is_some() {
            return Err("ppr needs a unit, as in ppr:4:node".into());
        }
        for modifier in words {
            match (modifier, modifier.strip_prefix("pe=")) {
                (_, Some(cores)) => map.cores = Some(count(cores)?),
                ("span", _) => map.spans_hosts = true,
                ("hwtcpus" | "corecpus", _) => map.counts_threads = modifier == "hwtcpus",
                ("oversubscribe" | "nooversubscribe", _) => map.keeps_to_slots = modifier != "oversubscribe",
                ("" | "1" | "ordered", _) => {}
                // Hydra's way to say PE=N.
                _ if matches!(map.unit, Unit::Core | Unit::Hwthread) && count(modifier).is_ok() => {
                    map.cores = count(modifier).ok()
                }
                _ => {
                    return Err(format!(
                        "{} is none of PE=N, PE-LIST=LIST, SPAN, HWTCPUS, CORECPUS, OVERSUBSCRIBE and NOOVERSUBSCRIBE",
                        quoted(modifier)
                    ));
                }
            }
        }
        Ok(map)
    }
}

/// How the places that ranks are mapped to are numbered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RankBy {
    /// Consecutive ranks take turns on this.
    Unit(Unit),
    /// They take turns on the units of `--map-by`, on all hosts.
    Span,
}

impl FromStr for RankBy {
    type Err = String;

    fn from_str(text: &str) -> Result<RankBy, String> {
        match text.to_ascii_lowercase().as_str() {
            "span" => Ok(RankBy::Span),
            "fill" => Ok(RankBy::Unit(Unit::Core)),
            word => Unit::from_str(word, false)
                .map(RankBy::Unit)
                .map_err(|_| format!("it must be slot, {UNITS}, node, fill or span")),
        }
    }
}

/// One of the cores that a job may use on a host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Core {
    Nth(usize),
    Last,
}

impl FromStr for Core {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Core, Self::Err> {
        match text {
            "last" => Ok(Core::Last),
            _ => text.parse().map(Core::Nth).map_err(|_| "it must be a number from 0, or 'last'"),
        }
    }
}
