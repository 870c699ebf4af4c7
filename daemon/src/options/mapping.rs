//! The values of `--map-by`, `--bind-to` and `--daemon-core`, in Open MPI's and Hydra's spellings.

use std::num::NonZeroU32;
use std::str::FromStr;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum BindTo {
    Core,
    Hwthread,
    #[value(alias = "package")]
    Socket,
    Numa,
    None,
}

impl BindTo {
    /// Open MPI's qualifiers ask for what is always so.
    pub(super) fn parse(text: &str) -> Result<BindTo, &'static str> {
        let text = text.to_ascii_lowercase();
        let mut words = text.split([':', ',']);
        let unit = BindTo::from_str(words.next().unwrap_or_default(), false);
        if !words.all(|word| ["overload-allowed", "if-supported"].contains(&word)) {
            return Err("the qualifiers are overload-allowed and if-supported");
        }
        unit.map_err(|_| "the unit must be core, hwthread, socket, numa or none")
    }
}

/// What consecutive ranks take turns on.
#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Unit {
    #[default]
    Slot,
    Hwthread,
    Core,
    #[value(alias = "package")]
    Socket,
    Numa,
    Node,
}

/// `UNIT` or `ppr:N:UNIT`, and then modifiers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MapBy {
    pub unit: Unit,
    /// `ppr:N`: so many consecutive ranks go to each unit.
    pub per_unit: Option<NonZeroU32>,
    /// `PE=N`: the cores of each rank.
    pub cores: Option<NonZeroU32>,
}

impl FromStr for MapBy {
    type Err = String;

    fn from_str(text: &str) -> Result<MapBy, String> {
        let count = |word: &str| word.parse().map_err(|_| format!("'{word}' is not a count of at least 1"));
        let text = text.to_ascii_lowercase();
        let mut words = text.split([':', ',']).peekable();
        let mut map = MapBy::default();
        if words.next_if_eq(&"ppr").is_some() {
            map.per_unit = Some(count(words.next().unwrap_or_default())?);
        }
        if let Some(unit) = words.next().filter(|unit| !unit.is_empty()) {
            map.unit = Unit::from_str(unit, false)
                .map_err(|_| "the unit must be slot, hwthread, core, socket, numa or node")?;
        } else if map.per_unit.is_some() {
            return Err("ppr needs a unit, as in ppr:4:node".into());
        }
        for modifier in words.filter(|&modifier| modifier != "oversubscribe") {
            let cores = modifier.strip_prefix("pe=").ok_or("the modifiers are PE=N and OVERSUBSCRIBE")?;
            map.cores = Some(count(cores)?);
        }
        Ok(map)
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
