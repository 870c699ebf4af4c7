//! A profile as it is saved in JSON, which `docs/profiling.md` describes. A field may be added; any other change takes a
//! new version.

use std::collections::BTreeMap;

use outrigger_proto::Placement;
use outrigger_proto::shm::profile::{CallPlace, ranks_per_block};
use serde::Serialize;

use crate::job::profile::{CallSite, CallUsage, EndedRanks, Extreme, ProfileSums, RankTimes, Volumes};
use crate::symbols::Symbols;

/// How the JSON of every version begins.
pub const OPENING: &str = r#"{"format":"outrigger-profile","#;
const VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Profile {
    format: &'static str,
    version: u32,
    pub release: &'static str,
    pub command: String,
    pub ranks: u32,
    pub nodes: u32,
    pub ranks_per_block: u32,
    pub total: RankTimes,
    pub imbalance: f64,
    pub blocks: Vec<BlockEntry>,
    /// The longest first, as are the sites.
    pub calls: Vec<CallEntry>,
    pub sites: Vec<SiteEntry>,
    pub pairs: Vec<PairEntry>,
    pub routes: RouteEntries,
    pub endings: Vec<EndingEntry>,
    pub uncounted: u64,
}

#[derive(Serialize)]
pub struct BlockEntry {
    pub first_rank: u32,
    #[serde(flatten)]
    pub times: RankTimes,
}

#[derive(Serialize)]
pub struct CallEntry {
    pub call: String,
    #[serde(flatten)]
    pub usage: CallUsage,
    pub slowest: Extreme,
}

/// What is known of a call's place. One with a line has no address, since a line may have several.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct NamedSite {
    pub call: String,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u64>,
    pub object: Option<String>,
    pub address: Option<u64>,
}

#[derive(Serialize)]
pub struct SiteEntry {
    #[serde(flatten)]
    pub site: NamedSite,
    #[serde(flatten)]
    pub usage: CallUsage,
}

#[derive(Serialize)]
pub struct PairEntry {
    pub from: u32,
    pub to: u32,
    #[serde(flatten)]
    pub volumes: Volumes,
}

#[derive(Serialize)]
pub struct RouteEntries {
    pub shared_memory: Volumes,
    pub direct_lanes: Volumes,
    pub daemons: Volumes,
}

#[derive(Serialize)]
pub struct EndingEntry {
    pub how: String,
    pub inside: Option<NamedSite>,
    #[serde(flatten)]
    pub ended: EndedRanks,
}

fn name(CallSite { call, place }: CallSite, symbols: &mut Symbols) -> NamedSite {
    let unknown = NamedSite { call, ..NamedSite::default() };
    match place {
        None => unknown,
        Some(CallPlace::Source(file, line)) => NamedSite { file: Some(file), line: Some(line), ..unknown },
        Some(CallPlace::Code(object, address)) => {
            let found = symbols.locate(object.as_ref(), address.saturating_sub(1));
            let (file, line) = found.line.map(|(file, line)| (file, u64::from(line))).unzip();
            let address = line.is_none().then_some(address);
            NamedSite { function: found.function, file, line, object: Some(object), address, ..unknown }
        }
    }
}

impl Profile {
    /// `None` if no rank has been counted.
    pub fn new(sums: ProfileSums, command: String, placement: &Placement) -> Option<Profile> {
        let total = sums.times.values().copied().reduce(RankTimes::plus)?;
        let (per_block, mut symbols) = (ranks_per_block(placement.procs()), Symbols::default());
        let first_rank = |block: u32| block.saturating_mul(per_block);

        let call = |(call, (usage, slowest))| CallEntry { call, usage, slowest };
        let mut calls = Vec::from_iter(sums.calls.into_iter().map(call));
        calls.sort_by(|one, other| other.usage.seconds.total_cmp(&one.usage.seconds));
        let mut sites = BTreeMap::<_, CallUsage>::new();
        for (site, usage) in sums.sites {
            sites.entry(name(site, &mut symbols)).or_default().add(usage);
        }
        let mut sites = Vec::from_iter(sites.into_iter().map(|(site, usage)| SiteEntry { site, usage }));
        sites.sort_by(|one, other| other.usage.seconds.total_cmp(&one.usage.seconds));
        let mut endings = Vec::from_iter(sums.endings.into_iter().map(|((how, inside), ended)| {
            EndingEntry { how, inside: inside.map(|site| name(site, &mut symbols)), ended }
        }));
        // The odd one out is the likely cause.
        endings.sort_by_key(|ending| (ending.ended.count, ending.ended.ranks.first().copied()));

        let block = |(block, times)| BlockEntry { first_rank: first_rank(block), times };
        let pair = |((from, to), volumes)| PairEntry { from: first_rank(from), to: first_rank(to), volumes };
        let [shared_memory, direct_lanes, daemons] = sums.routes;
        let (most, mean) = (total.most_outside_mpi.seconds, total.mean(total.seconds - total.mpi_seconds));
        Some(Profile {
            format: "outrigger-profile",
            version: VERSION,
            release: env!("CARGO_PKG_VERSION"),
            command,
            ranks: placement.procs(),
            nodes: placement.nodes(),
            ranks_per_block: per_block,
            total,
            imbalance: if most > 0.0 { (1.0 - mean / most).max(0.0) } else { 0.0 },
            blocks: sums.times.into_iter().map(block).collect(),
            calls,
            sites,
            pairs: sums.pairs.into_iter().map(pair).collect(),
            routes: RouteEntries { shared_memory, direct_lanes, daemons },
            endings,
            uncounted: sums.uncounted,
        })
    }

    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("it has no map") + "\n"
    }
}
