//! The binomial tree. Counted round from the root, each subtree is a run of consecutive ranks.

use std::ops::Range;

use super::ranks::Ranks;

/// A tree as one rank sees it.
pub(super) struct Tree {
    root: usize,
    size: usize,
    /// How far this rank is past the root.
    place: usize,
    /// The size of its subtree, if no rank were missing.
    reach: usize,
}

impl Tree {
    #[inline]
    pub fn new(ranks: Ranks<'_>, root: usize) -> Tree {
        let (size, place) = (ranks.size(), ranks.wrap(ranks.rank() + ranks.size() - root));
        let reach = if place == 0 { size.next_power_of_two() } else { 1 << place.trailing_zeros() };
        Tree { root, size, place, reach }
    }

    /// The rank at a place.
    #[inline]
    pub fn rank(&self, place: usize) -> usize {
        if place + self.root < self.size { place + self.root } else { place + self.root - self.size }
    }

    #[inline]
    pub fn parent(&self) -> Option<usize> {
        (self.place != 0).then(|| self.rank(self.place - self.reach))
    }

    /// The number of ranks in this rank's subtree.
    #[inline]
    pub fn len(&self) -> usize {
        self.reach.min(self.size - self.place)
    }

    /// Each child, with the part of this rank's subtree that is the child's. The farthest is first.
    #[inline]
    pub fn children(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let distances = (0..self.reach.trailing_zeros()).rev().map(|level| 1 << level);
        distances
            .filter(|&distance| distance < self.len())
            .map(|distance| (self.rank(self.place + distance), distance..self.len().min(2 * distance)))
    }
}
