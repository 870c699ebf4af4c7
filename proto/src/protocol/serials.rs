//! Sets of serials within one family. Nearly all are a single run, and those allocate nothing.

use std::ops::Range;

use rangemap::RangeSet;

use crate::{Id, Span};

#[derive(Clone, Debug)]
pub(super) enum Serials {
    /// Perhaps empty.
    Run(Range<u64>),
    Runs(RangeSet<u64>),
}

impl Default for Serials {
    fn default() -> Serials {
        Serials::Run(0..0)
    }
}

impl Serials {
    pub const ALL: Serials = Serials::Run(0..1 << u32::BITS);

    pub fn of(ids: Span) -> Serials {
        let first = u64::from(ids.first().serial());
        Serials::Run(first..first + ids.count())
    }

    pub fn spans(&self, family: Id) -> impl Iterator<Item = Span> + '_ {
        let bits = move |serial| family.bits() + u128::from(serial);
        self.runs().flat_map(move |run| Span::covering(bits(run.start)..bits(run.end)))
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Serials::Run(run) => run.is_empty(),
            Serials::Runs(runs) => runs.is_empty(),
        }
    }

    pub fn contains(&self, serial: u32) -> bool {
        self.within(serial.into()..u64::from(serial) + 1).next().is_some()
    }

    pub fn add(&mut self, other: &Serials) {
        other.runs().for_each(|run| self.insert(run));
    }

    pub fn subtract(&mut self, other: &Serials) {
        other.runs().for_each(|run| self.remove(run));
    }

    /// Visits all runs of `self`, but only those of `other` that they meet.
    pub fn intersection(&self, other: &Serials) -> Serials {
        if let (Serials::Run(a), Serials::Run(b)) = (self, other) {
            return Serials::Run(overlap(a, b));
        }
        let mut common = Serials::default();
        self.runs().flat_map(|run| other.within(run)).for_each(|run| common.insert(run));
        common
    }

    fn runs(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.within(0..u64::MAX)
    }

    fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> + '_ {
        let (one, many) = match self {
            Serials::Run(run) => (Some(run), None),
            Serials::Runs(runs) => (None, Some(runs.overlapping(range.clone()))),
        };
        let runs = one.into_iter().chain(many.into_iter().flatten());
        runs.map(move |run| overlap(run, &range)).filter(|run| !run.is_empty())
    }

    fn insert(&mut self, new: Range<u64>) {
        match self {
            Serials::Run(run) if run.is_empty() => *run = new,
            Serials::Run(run) if new.start <= run.end && run.start <= new.end => {
                *run = run.start.min(new.start)..run.end.max(new.end);
            }
            Serials::Run(run) => *self = Serials::Runs([run.clone(), new].into()),
            Serials::Runs(runs) => runs.insert(new),
        }
    }

    fn remove(&mut self, old: Range<u64>) {
        match self {
            Serials::Run(run) if old.start <= run.start => run.start = run.start.max(old.end),
            Serials::Run(run) if run.end <= old.end => run.end = run.end.min(old.start),
            Serials::Run(run) => *self = Serials::Runs([run.start..old.start, old.end..run.end].into()),
            Serials::Runs(runs) => runs.remove(old),
        }
    }
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn build(edits: &[(bool, u64, u64)]) -> (Serials, BTreeSet<u64>) {
        let (mut serials, mut model) = (Serials::default(), BTreeSet::new());
        for &(add, start, length) in edits {
            let run = start..start + length;
            if add {
                serials.add(&Serials::Run(run.clone()));
                model.extend(run);
            } else {
                serials.subtract(&Serials::Run(run.clone()));
                model.retain(|serial| !run.contains(serial));
            }
        }
        (serials, model)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn behaves_as_a_set(edits in prop::array::uniform2(prop::collection::vec((any::<bool>(), 0..16u64, 0..9u64), 0..7))) {
            let [(a, model_a), (b, model_b)] = edits.map(|edits| build(&edits));
            prop_assert!(a.runs().flatten().eq(model_a.iter().copied()));
            prop_assert_eq!(a.is_empty(), model_a.is_empty());
            prop_assert_eq!(a.contains(8), model_a.contains(&8));
            prop_assert!(a.intersection(&b).runs().flatten().eq(model_a.intersection(&model_b).copied()));
        }
    }
}
