//! The sums of a profile. Each daemon sends those of its ranks to the head, which adds them up.
//!
//! Their size has a bound that does not depend on the job's: ranks are summed by blocks, and each table that names from the
//! program could swell has an entry for what does not fit. Times are in seconds.

use std::collections::BTreeMap;

use outrigger_proto::shm::profile::CallPlace;
use serde::{Deserialize, Serialize};

const MOST_CALLS: usize = 1024;
const MOST_SITES: usize = 4096;
const MOST_ENDINGS: usize = 64;
/// So many ranks are named for each ending.
const NAMED_RANKS: usize = 64;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CallUsage {
    pub calls: u64,
    pub bytes: u64,
    pub seconds: f64,
    pub waiting_seconds: f64,
}

impl CallUsage {
    pub fn add(&mut self, other: CallUsage) {
        self.calls = self.calls.saturating_add(other.calls);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.seconds += other.seconds;
        self.waiting_seconds += other.waiting_seconds;
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Volume {
    pub messages: u64,
    pub bytes: u64,
}

/// What the program has sent itself, and what its collectives have.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Volumes {
    pub program: Volume,
    pub collectives: Volume,
}

impl Volumes {
    pub fn add(&mut self, other: Volumes) {
        for (own, other) in [(&mut self.program, other.program), (&mut self.collectives, other.collectives)] {
            own.messages = own.messages.saturating_add(other.messages);
            own.bytes = own.bytes.saturating_add(other.bytes);
        }
    }

    pub fn total(self) -> Volume {
        let mut sum = self;
        sum.add(Volumes { program: self.collectives, ..Volumes::default() });
        sum.program
    }
}

/// The rank that has the most or the least of some time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extreme {
    pub rank: u32,
    pub seconds: f64,
}

impl Extreme {
    fn max(self, other: Extreme) -> Extreme {
        if other.seconds > self.seconds { other } else { self }
    }

    fn min(self, other: Extreme) -> Extreme {
        if other.seconds < self.seconds { other } else { self }
    }
}

/// The times of some ranks, summed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RankTimes {
    pub ranks: u32,
    pub seconds: f64,
    pub mpi_seconds: f64,
    pub waiting_seconds: f64,
    pub most_outside_mpi: Extreme,
    pub least_outside_mpi: Extreme,
}

impl RankTimes {
    /// Of a time that is summed over these ranks.
    pub fn mean(&self, seconds: f64) -> f64 {
        seconds / f64::from(self.ranks.max(1))
    }

    pub fn plus(self, other: RankTimes) -> RankTimes {
        RankTimes {
            ranks: self.ranks.saturating_add(other.ranks),
            seconds: self.seconds + other.seconds,
            mpi_seconds: self.mpi_seconds + other.mpi_seconds,
            waiting_seconds: self.waiting_seconds + other.waiting_seconds,
            most_outside_mpi: self.most_outside_mpi.max(other.most_outside_mpi),
            least_outside_mpi: self.least_outside_mpi.min(other.least_outside_mpi),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallSite {
    pub call: String,
    pub place: Option<CallPlace>,
}

/// How many ranks have ended alike, and the lowest of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EndedRanks {
    pub count: u32,
    pub ranks: Vec<u32>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ProfileSums {
    /// By block.
    pub times: BTreeMap<u32, RankTimes>,
    /// Each with the rank that has spent the longest in it.
    pub calls: BTreeMap<String, (CallUsage, Extreme)>,
    pub sites: BTreeMap<CallSite, CallUsage>,
    /// By the blocks of the sender and of the receiver.
    pub pairs: BTreeMap<(u32, u32), Volumes>,
    /// By [`DataRoute`](outrigger_proto::shm::profile::DataRoute).
    pub routes: [Volumes; 3],
    /// The ranks that have not ended well: by how they have, and by the call that they were in.
    pub endings: BTreeMap<(String, Option<CallSite>), EndedRanks>,
    pub uncounted: u64,
}

/// The key itself if the table has room for it, and else `other`.
fn fitted<K: Ord, V>(table: &BTreeMap<K, V>, most: usize, key: K, other: impl FnOnce(K) -> K) -> K {
    if table.len() < most || table.contains_key(&key) { key } else { other(key) }
}

impl ProfileSums {
    pub fn add_times(&mut self, block: u32, times: RankTimes) {
        self.times.entry(block).and_modify(|sum| *sum = sum.plus(times)).or_insert(times);
    }

    pub fn add_call(&mut self, call: String, usage: CallUsage, slowest: Extreme) {
        let call = fitted(&self.calls, MOST_CALLS, call, |_| "other calls".into());
        let sums = self.calls.entry(call).or_insert((CallUsage::default(), slowest));
        sums.0.add(usage);
        sums.1 = sums.1.max(slowest);
    }

    pub fn add_site(&mut self, site: CallSite, usage: CallUsage) {
        let site = fitted(&self.sites, MOST_SITES, site, |site| CallSite { place: None, ..site });
        let other = |_| CallSite { call: "other calls".into(), place: None };
        let site = fitted(&self.sites, MOST_SITES + MOST_CALLS, site, other);
        self.sites.entry(site).or_default().add(usage);
    }

    pub fn add_ending(&mut self, ending: (String, Option<CallSite>), ended: EndedRanks) {
        let ending = fitted(&self.endings, MOST_ENDINGS, ending, |_| ("ended in another way".into(), None));
        let all = self.endings.entry(ending).or_default();
        all.count = all.count.saturating_add(ended.count);
        all.ranks.extend(ended.ranks);
        all.ranks.sort_unstable();
        all.ranks.truncate(NAMED_RANKS);
    }

    pub fn add(&mut self, other: ProfileSums) {
        other.times.into_iter().for_each(|(block, times)| self.add_times(block, times));
        other.calls.into_iter().for_each(|(call, (usage, slowest))| self.add_call(call, usage, slowest));
        other.sites.into_iter().for_each(|(site, usage)| self.add_site(site, usage));
        other.pairs.into_iter().for_each(|(pair, volumes)| self.pairs.entry(pair).or_default().add(volumes));
        self.routes.iter_mut().zip(other.routes).for_each(|(own, other)| own.add(other));
        other.endings.into_iter().for_each(|(ending, ended)| self.add_ending(ending, ended));
        self.uncounted = self.uncounted.saturating_add(other.uncounted);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_stop_growing_and_lose_no_call_or_rank() {
        let (mut sums, once) = (ProfileSums::default(), CallUsage { calls: 1, ..CallUsage::default() });
        for rank in 0..10_000 {
            let (call, mut node) = (format!("call {rank}"), ProfileSums::default());
            node.add_call(call.clone(), once, Extreme { rank, seconds: 0.0 });
            node.add_site(CallSite { call: call.clone(), place: Some(CallPlace::Code("a".into(), 0)) }, once);
            node.add_ending((call, None), EndedRanks { count: 1, ranks: vec![rank] });
            sums.add(node);
        }
        let lengths = [sums.calls.len(), sums.sites.len(), sums.endings.len()];
        assert_eq!(lengths, [MOST_CALLS + 1, MOST_SITES + MOST_CALLS + 1, MOST_ENDINGS + 1]);
        assert_eq!(sums.calls.values().map(|(usage, _)| usage.calls).sum::<u64>(), 10_000);
        assert_eq!(sums.sites.values().map(|usage| usage.calls).sum::<u64>(), 10_000);
        assert_eq!(sums.endings.values().map(|ended| ended.count).sum::<u32>(), 10_000);
        assert!(sums.endings.values().all(|ended| ended.ranks.len() <= NAMED_RANKS));
    }
}
