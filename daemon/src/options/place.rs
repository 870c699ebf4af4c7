//! The options that say which host and which CPUs each rank gets.

use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::{Args, value_parser};

use super::launch::MAX_RANKS_ON_HOST;
use super::mapping::{BindTo, Core, MapBy, NumberList, RankBy, Unit};

#[derive(Debug, Args)]
#[command(next_help_heading = "Placing ranks")]
pub struct PlaceOptions {
    /// A file that names a host on each line, as NAME, NAME:SLOTS or NAME slots=SLOTS
    #[arg(short = 'f', long, visible_alias = "machinefile", alias = "machine", value_name = "FILE")]
    pub hostfile: Option<PathBuf>,

    /// Split the ranks among K daemons on this machine, which share no memory
    #[arg(long, value_name = "K", value_parser = value_parser!(u32).range(1..=MAX_RANKS_ON_HOST.into()))]
    pub nodes: Option<u32>,

    /// Ranks on each node, in place of its slots
    #[arg(short = 'N', long, visible_alias = "npernode", aliases = ["perhost", "grr"], value_name = "N")]
    pub ppn: Option<NonZeroU32>,

    /// What ranks take turns on: slot, hwthread, core, l2cache, l3cache, numa, socket, node or ppr:N:UNIT; add :PE=N
    /// for N cores each
    #[arg(long, value_name = "UNIT", default_value = "slot")]
    pub map_by: MapBy,

    /// What consecutive ranks take turns on once they are mapped: a unit, fill or span [default: as they are mapped]
    #[arg(long, value_name = "UNIT")]
    pub rank_by: Option<RankBy>,

    /// What to bind each rank to, when the ranks fit: a unit, UNIT:N, user:LIST, rr or none [default: core]
    #[arg(long, value_name = "UNIT")]
    pub bind_to: Option<BindTo>,

    /// Keep this core of each host for the daemon: a number from 0 among the job's cores, or last
    #[arg(long, env = "OUTRIGGER_DAEMON_CORE", value_name = "CORE")]
    pub daemon_core: Option<Core>,

    /// A file that places a rank on each line, as in: rank 0=HOST slot=1:0-3
    #[arg(long, alias = "rf", value_name = "FILE")]
    rankfile: Option<PathBuf>,

    /// Use only these cores of each host, as in 0,4-7
    #[arg(long, alias = "cpu-list", value_name = "LIST")]
    cpu_set: Option<NumberList>,

    /// As --ppn 1
    #[arg(long)]
    pernode: bool,

    /// As --map-by ppr:N:socket --bind-to socket
    #[arg(long, value_name = "N")]
    npersocket: Option<NonZeroU32>,

    /// As --map-by node
    #[arg(long, visible_alias = "rr")]
    bynode: bool,

    /// As --map-by :PE=N
    #[arg(long, alias = "cpus-per-rank", value_name = "N")]
    cpus_per_proc: Option<NonZeroU32>,

    /// As --map-by :HWTCPUS, with which PE=N and lists of cores count hardware threads
    #[arg(long)]
    use_hwthread_cpus: bool,

    /// As --map-by :NOOVERSUBSCRIBE, which refuses more ranks than slots
    #[arg(long)]
    nooversubscribe: bool,

    /// No effect: more ranks than slots are allowed by default
    #[arg(long, conflicts_with = "nooversubscribe")]
    oversubscribe: bool,
}

impl PlaceOptions {
    /// Puts the shorthands into the options that they stand for.
    pub(super) fn settle(&mut self) -> Result<(), &'static str> {
        let map = &mut self.map_by;
        let units = [self.bynode, self.npersocket.is_some(), map.unit != Unit::Slot && !self.bynode];
        if units.into_iter().filter(|&is_given| is_given).count() > 1
            || self.bynode && !matches!(map.unit, Unit::Slot | Unit::Node)
        {
            return Err("--bynode, --npersocket and the unit of --map-by exclude each other");
        }
        if self.bynode {
            map.unit = Unit::Node;
        }
        map.cores = self.cpus_per_proc.or(map.cores);
        if self.npersocket.is_some() {
            (map.unit, map.per_unit) = (Unit::Socket, self.npersocket);
            self.bind_to = self.bind_to.take().or(map.cores.is_none().then_some(BindTo::Unit(Unit::Socket)));
        }
        map.counts_threads |= self.use_hwthread_cpus;
        map.keeps_to_slots |= self.nooversubscribe;
        map.core_list = self.cpu_set.take().or(map.core_list.take());
        map.rankfile = self.rankfile.take().or(map.rankfile.take());
        self.ppn = self.ppn.or(self.pernode.then_some(NonZeroU32::MIN));
        if map.rankfile.is_some() && (map.unit != Unit::Slot || self.ppn.is_some() || self.rank_by.is_some())
        {
            return Err("a rank file places every rank, and does not go with --map-by, --rank-by or --ppn");
        }
        Ok(())
    }
}
