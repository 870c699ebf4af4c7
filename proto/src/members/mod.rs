//! Sets of processes, as sorted strides: a million consecutive ones cost one stride, and so does every third of them.

mod stride;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use self::stride::{Builder, Stride, Strides};
use crate::Proc;

/// A set of processes. Equal sets have equal strides, so they compare and hash alike without being expanded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Strides")]
pub struct Members(Strides);

impl Members {
    /// The union of any ranges of process numbers.
    pub fn from_runs(runs: impl IntoIterator<Item = Range<u32>>) -> Members {
        let mut runs: smallvec::SmallVec<[_; 16]> = runs.into_iter().filter(|run| !run.is_empty()).collect();
        runs.sort_unstable_by_key(|run| run.start);
        let mut set = Builder::default();
        runs.into_iter().for_each(|run| set.push_run(run));
        Members(set.finish())
    }

    /// The set of `proc` alone.
    #[inline]
    pub fn one(proc: Proc) -> Members {
        Members(Strides::from_buf([Stride::of(proc.0..proc.0 + 1)]))
    }

    /// So many processes from `first` on, each a `step` of at least 1 after the last.
    #[inline]
    pub fn progression(first: Proc, step: u32, len: u32) -> Members {
        let stride = match (step, len) {
            (_, 0) => return Members::default(),
            (1, _) | (_, 1) => Stride::of(first.0..first.0 + len),
            _ => Stride { start: first.0, width: 1, period: step, count: len },
        };
        Members(Strides::from_buf([stride]))
    }

    /// The first member and the step to each next one, if all steps are the same.
    pub fn as_progression(&self) -> Option<(Proc, u32)> {
        match self.0[..] {
            [Stride { start, count: 1, .. }] => Some((Proc(start), 1)),
            [Stride { start, width: 1, period, .. }] => Some((Proc(start), period)),
            _ => None,
        }
    }

    /// The ranges of consecutive process numbers, in ascending order.
    #[inline]
    pub fn runs(&self) -> impl Iterator<Item = Range<u32>> + Clone + '_ {
        self.0.iter().flat_map(|stride| stride.runs())
    }

    /// The parts of the runs that lie in `range`.
    #[inline]
    pub fn runs_within(&self, range: Range<u32>) -> impl Iterator<Item = Range<u32>> + Clone + '_ {
        self.strides_within(range).flat_map(Stride::runs)
    }

    #[inline]
    fn strides_within(&self, Range { start, end }: Range<u32>) -> impl Iterator<Item = Stride> + Clone + '_ {
        self.0[self.0.partition_point(|stride| stride.end() <= start)..]
            .iter()
            .take_while(move |stride| stride.start < end)
            .flat_map(move |stride| stride.clip(start..end))
            .flatten()
    }

    /// Whether there is no member.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many members there are. It takes a step for each stride.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.iter().map(|stride| (stride.width * stride.count) as usize).sum()
    }

    /// The members, in ascending order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Proc> + '_ {
        Iter::new(&self.0, 0..u32::MAX)
    }

    /// The members whose numbers lie in `range`.
    #[inline]
    pub fn within(&self, range: Range<u32>) -> impl Iterator<Item = Proc> + '_ {
        Iter::new(&self.0[self.0.partition_point(|stride| stride.end() <= range.start)..], range)
    }

    /// Whether `proc` is a member, by a binary search of the strides.
    pub fn contains(&self, proc: Proc) -> bool {
        let stride = self.0.get(self.0.partition_point(|stride| stride.end() <= proc.0));
        stride.is_some_and(|stride| stride.run(stride.first_after(proc.0)).start <= proc.0)
    }

    /// Whether all of `part` are members.
    pub fn includes(&self, part: &Members) -> bool {
        let covers = |part: Stride| {
            let stride = self.0.get(self.0.partition_point(|stride| stride.end() <= part.start));
            stride.is_some_and(|stride| stride.covers(part))
        };
        part.0.iter().all(|&part| covers(part) || part.runs().all(|run| covers(Stride::of(run))))
    }

    /// The smallest range that holds all members.
    #[inline]
    pub fn hull(&self) -> Range<u32> {
        self.0.first().zip(self.0.last()).map_or(0..0, |(first, last)| first.start..last.end())
    }

    /// The processes that are in either set.
    pub fn union(&self, other: &Members) -> Members {
        Members::union_of([self, other])
    }

    /// The processes that are in any of the sets. Only strides that interleave are taken run by run.
    pub fn union_of<'a>(sets: impl IntoIterator<Item = &'a Members>) -> Members {
        let mut left: BinaryHeap<_> = sets.into_iter().flat_map(|set| &set.0).copied().map(Reverse).collect();
        let mut set = Builder::default();
        while let Some(Reverse(stride)) = left.pop() {
            let (before, after) = stride.split_after(left.peek().map_or(u32::MAX, |next| next.0.start));
            set.push(before);
            left.extend(after.map(Reverse));
        }
        Members(set.finish())
    }

    /// The processes that are in both sets.
    pub fn intersection(&self, other: &Members) -> Members {
        let mut set = Builder::default();
        for ours in &self.0 {
            for theirs in other.strides_within(ours.start..ours.end()) {
                for part in ours.clip(theirs.start..theirs.end()).into_iter().flatten() {
                    if theirs.covers(part) {
                        set.push(part);
                        continue;
                    }
                    for piece in theirs.clip(part.start..part.end()).into_iter().flatten() {
                        if part.covers(piece) {
                            set.push(piece);
                        } else {
                            piece.runs().flat_map(|run| part.clip(run)).flatten().for_each(|it| set.push(it));
                        }
                    }
                }
            }
        }
        Members(set.finish())
    }

    /// Adds a process. It rebuilds the set, so collect many at once in place of inserting each.
    pub fn insert(&mut self, proc: Proc) {
        *self = self.union(&Members::one(proc));
    }
}

/// The members in a range. It is written out, since each post on a node wakes the members by it.
struct Iter<'a> {
    /// The first of them has the next run, which is its `index`th.
    strides: &'a [Stride],
    index: u32,
    run: Range<u32>,
    range: Range<u32>,
}

impl<'a> Iter<'a> {
    /// The first stride must end after the start of the range.
    #[inline]
    fn new(strides: &'a [Stride], range: Range<u32>) -> Iter<'a> {
        Iter {
            strides,
            index: strides.first().map_or(0, |first| first.first_after(range.start)),
            run: 0..0,
            range,
        }
    }
}

impl Iterator for Iter<'_> {
    type Item = Proc;

    #[inline]
    fn next(&mut self) -> Option<Proc> {
        if self.run.is_empty() {
            let (stride, later) = self.strides.split_first()?;
            let run = stride.run(self.index);
            self.run = run.start.max(self.range.start)..run.end.min(self.range.end);
            self.index += 1;
            if self.index == stride.count {
                (self.strides, self.index) = (later, 0);
            }
        }
        self.run.next().map(Proc)
    }
}

impl FromIterator<Proc> for Members {
    fn from_iter<I: IntoIterator<Item = Proc>>(procs: I) -> Members {
        Members::from_runs(procs.into_iter().map(|proc| proc.0..proc.0 + 1))
    }
}

impl TryFrom<Strides> for Members {
    type Error = &'static str;

    fn try_from(strides: Strides) -> Result<Members, Self::Error> {
        if !strides.iter().all(Stride::is_sound) || !strides.is_sorted_by(|a, b| a.end() < b.start) {
            return Err("the strides of a set of processes are out of order");
        }
        if strides.len() < 2 {
            return Ok(Members(strides));
        }
        let mut set = Builder::default();
        strides.into_iter().for_each(|stride| set.push(stride));
        Ok(Members(set.finish()))
    }
}
