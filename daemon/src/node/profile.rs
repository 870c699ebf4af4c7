//! The daemon's half of `--profile`: it gives each rank memory for its counts, and sums those once the rank has left.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use outrigger_proto::Placement;
use outrigger_proto::shm::profile::{ProfileMemory, now, ranks_per_block};

use super::rank::Rank;
use crate::job::End;
use crate::job::profile::{
    CallSite, CallUsage, EndedRanks, Extreme, ProfileSums, RankTimes, Volume, Volumes,
};

/// A rank's sums over the MPI programs that it runs in turn.
#[derive(Default)]
struct ProfiledRank {
    number: u32,
    /// The counts of the program that runs, and when that attached.
    memory: Option<(ProfileMemory, u64)>,
    has_attached: bool,
    seconds: f64,
    mpi_seconds: f64,
    calls: BTreeMap<String, CallUsage>,
    is_finalized: bool,
    last_call: Option<CallSite>,
    abort: Option<i32>,
}

pub struct NodeProfile {
    ranks: Vec<ProfiledRank>,
    job_size: u32,
    sums: ProfileSums,
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

impl NodeProfile {
    pub fn new(placement: &Placement, ranks: &[Rank]) -> NodeProfile {
        let new = |rank: &Rank| ProfiledRank { number: rank.number, ..Default::default() };
        let ranks = ranks.iter().map(new).collect();
        NodeProfile { ranks, job_size: placement.procs(), sums: ProfileSums::default() }
    }

    /// The file of the counts of a rank that is attaching.
    pub fn attach(&mut self, local: usize) -> io::Result<OwnedFd> {
        let (memory, file) = ProfileMemory::create()?;
        self.ranks[local].memory = Some((memory, now()));
        Ok(file)
    }

    pub fn note_abort(&mut self, local: usize, code: i32) {
        self.ranks[local].abort = Some(code);
    }

    /// Adds the counts of a rank that has left its program, or is about to be killed.
    pub fn detach(&mut self, local: usize) {
        let (rank, per_block) = (&mut self.ranks[local], ranks_per_block(self.job_size));
        let Some(counts) = rank.memory.take().map(|(memory, began)| memory.read(began)) else { return };
        let in_calls = counts.sites.iter().fold(0_u64, |sum, site| sum.saturating_add(site.time));
        rank.seconds += seconds(counts.elapsed);
        rank.mpi_seconds += seconds(counts.inside.min(in_calls));
        (rank.has_attached, rank.is_finalized, rank.last_call) = (true, counts.is_finalized, None);
        for site in counts.sites {
            let usage = CallUsage {
                calls: site.calls,
                bytes: site.bytes,
                seconds: seconds(site.time),
                waiting_seconds: seconds(site.waiting),
            };
            rank.calls.entry(site.call.clone()).or_default().add(usage);
            let key = CallSite { call: site.call, place: site.place };
            if site.is_running {
                rank.last_call.get_or_insert_with(|| key.clone());
            }
            self.sums.add_site(key, usage);
        }
        for (key, messages, bytes) in counts.traffic {
            let mut volumes = Volumes::default();
            *if key.is_collective { &mut volumes.collectives } else { &mut volumes.program } =
                Volume { messages, bytes };
            self.sums.routes[key.route as usize].add(volumes);
            if let Some(to) = key.block.filter(|&block| block < self.job_size.div_ceil(per_block)) {
                self.sums.pairs.entry((rank.number / per_block, to)).or_default().add(volumes);
            }
        }
        self.sums.uncounted = self.sums.uncounted.saturating_add(counts.uncounted);
    }

    /// The node's sums, as its part in the job ends.
    pub fn finish(mut self, ranks: &[Rank]) -> ProfileSums {
        (0..ranks.len()).for_each(|local| self.detach(local));
        std::mem::take(&mut self.ranks)
            .into_iter()
            .zip(ranks)
            .for_each(|(profiled, rank)| self.add(profiled, rank));
        self.sums
    }

    /// A replacement with this `number` takes a seat, in which there may have been a `former` one.
    pub fn seat(&mut self, local: usize, number: u32, former: Option<&Rank>) {
        let new = ProfiledRank { number, ..Default::default() };
        let Some(former) = former else { return self.ranks.push(new) };
        self.detach(local);
        let profiled = std::mem::replace(&mut self.ranks[local], new);
        self.add(profiled, former);
    }

    fn add(&mut self, profiled: ProfiledRank, rank: &Rank) {
        if !profiled.has_attached {
            return;
        }
        let number = profiled.number;
        if let Some(how) = profiled.ending(rank.end()) {
            let ended = EndedRanks { count: 1, ranks: vec![number] };
            self.sums.add_ending((how, profiled.last_call.clone()), ended);
        }
        self.sums.add_times(number / ranks_per_block(self.job_size), profiled.times());
        for (call, usage) in profiled.calls {
            self.sums.add_call(call, usage, Extreme { rank: number, seconds: usage.seconds });
        }
    }
}

impl ProfiledRank {
    /// `None` if it has ended well.
    fn ending(&self, end: Option<End>) -> Option<String> {
        match (self.abort, end) {
            (Some(code), _) => Some(format!("aborted the job with code {code}")),
            (None, Some(end)) => end.is_death().then(|| end.to_string()),
            (None, None) => (!self.is_finalized).then(|| "was ended with the job".into()),
        }
    }

    /// Threads' calls overlap, so the rank's time in MPI is split in the proportion of theirs.
    fn times(&self) -> RankTimes {
        let mut all = CallUsage::default();
        self.calls.values().for_each(|&usage| all.add(usage));
        let outside = Extreme { rank: self.number, seconds: self.seconds - self.mpi_seconds };
        RankTimes {
            ranks: 1,
            seconds: self.seconds,
            mpi_seconds: self.mpi_seconds,
            waiting_seconds: self.mpi_seconds * (all.waiting_seconds / all.seconds.max(f64::MIN_POSITIVE)),
            most_outside_mpi: outside,
            least_outside_mpi: outside,
        }
    }
}
