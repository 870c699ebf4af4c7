//! Sets of processes, as sorted runs: a million consecutive ones cost one run.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::Proc;

type Runs = SmallVec<[Range<u32>; 2]>;

/// A set of processes. Its runs ascend, and none is empty or touches the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Runs")]
pub struct Members(Runs);

impl Members {
    /// The union of any ranges of process numbers.
    pub fn from_runs(runs: impl IntoIterator<Item = Range<u32>>) -> Members {
        let mut runs: Runs = runs.into_iter().filter(|run| !run.is_empty()).collect();
        runs.sort_unstable_by_key(|run| run.start);
        runs.dedup_by(|next, run| {
            let touches = next.start <= run.end;
            if touches {
                run.end = run.end.max(next.end);
            }
            touches
        });
        runs.shrink_to_fit();
        Members(runs)
    }

    /// The set of `proc` alone.
    #[inline]
    pub fn one(proc: Proc) -> Members {
        Members(Runs::from_buf_and_len([proc.0..proc.0 + 1, 0..0], 1))
    }

    /// The ranges of consecutive process numbers, in ascending order.
    pub fn runs(&self) -> &[Range<u32>] {
        &self.0
    }

    /// Whether there is no member.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many members there are. It takes a step for each run.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.iter().map(Range::len).sum()
    }

    /// The members, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = Proc> + '_ {
        self.0.iter().flat_map(Range::clone).map(Proc)
    }

    /// The members whose numbers lie in `range`.
    pub fn within(&self, range: Range<u32>) -> impl Iterator<Item = Proc> + '_ {
        let from = self.0.partition_point(|run| run.end <= range.start);
        self.0[from..]
            .iter()
            .take_while(move |run| run.start < range.end)
            .flat_map(move |run| run.start.max(range.start)..run.end.min(range.end))
            .map(Proc)
    }

    /// Whether `proc` is a member, by a binary search of the runs.
    pub fn contains(&self, proc: Proc) -> bool {
        self.0.get(self.0.partition_point(|run| run.end <= proc.0)).is_some_and(|run| run.start <= proc.0)
    }

    /// The smallest range that holds all members.
    pub fn hull(&self) -> Range<u32> {
        self.0.first().zip(self.0.last()).map_or(0..0, |(first, last)| first.start..last.end)
    }

    /// The processes that are in either set.
    pub fn union(&self, other: &Members) -> Members {
        Members::from_runs(self.0.iter().chain(&other.0).cloned())
    }

    /// Adds a process. It rebuilds the set, so collect many at once in place of inserting each.
    pub fn insert(&mut self, proc: Proc) {
        *self = self.union(&Members::one(proc));
    }
}

impl FromIterator<Proc> for Members {
    fn from_iter<I: IntoIterator<Item = Proc>>(procs: I) -> Members {
        Members::from_runs(procs.into_iter().map(|proc| proc.0..proc.0 + 1))
    }
}

impl TryFrom<Runs> for Members {
    type Error = &'static str;

    fn try_from(runs: Runs) -> Result<Members, Self::Error> {
        let sound = runs.iter().all(|run| !run.is_empty()) && runs.is_sorted_by(|a, b| a.end < b.start);
        sound.then_some(Members(runs)).ok_or("the runs of a set of processes are out of order")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn behaves_as_a_set(procs in prop::collection::vec(0..40u32, 0..30), from in 0..45u32, to in 0..45u32) {
            let model: BTreeSet<_> = procs.iter().copied().map(Proc).collect();
            let members: Members = procs.into_iter().map(Proc).collect();
            prop_assert!(members.iter().eq(model.iter().copied()));
            prop_assert_eq!(members.contains(Proc(from)), model.contains(&Proc(from)));
            let inside = model.iter().copied().filter(|proc| (from..to).contains(&proc.0));
            prop_assert!(members.within(from..to).eq(inside));
            let wire = postcard::to_stdvec(&members).unwrap();
            prop_assert_eq!(postcard::from_bytes::<Members>(&wire).unwrap(), members);
        }
    }
}
