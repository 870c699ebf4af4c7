//! The k-nomial tree, of which the binomial one has radix 2. Ranks have *places*, counted round from the root, and each
//! subtree is a run of consecutive places.

use std::ops::Range;

use super::ranks::Ranks;

/// A tree as one rank sees it.
pub(super) struct Tree {
    root: usize,
    size: usize,
    /// The logarithm of the radix.
    bits: u32,
    /// How far this rank is past the root.
    place: usize,
    /// The size of its subtree, if no rank were missing.
    reach: usize,
}

impl Tree {
    /// The radix is a power of two.
    #[inline]
    pub fn new(ranks: Ranks<'_>, root: usize, radix: usize) -> Tree {
        let (size, place) = (ranks.size(), ranks.wrap(ranks.rank() + ranks.size() - root));
        let (bits, mut reach) = (radix.trailing_zeros(), 1);
        while reach < size && place & ((reach << bits) - 1) == 0 {
            reach <<= bits;
        }
        Tree { root, size, bits, place, reach }
    }

    /// The rank at a place.
    #[inline]
    pub fn rank(&self, place: usize) -> usize {
        if place + self.root < self.size { place + self.root } else { place + self.root - self.size }
    }

    #[inline]
    pub fn parent(&self) -> Option<usize> {
        (self.place != 0).then(|| self.rank(self.place & !((self.reach << self.bits) - 1)))
    }

    /// The places of this rank's subtree, from its own.
    #[inline]
    pub fn places(&self) -> Range<usize> {
        self.place..self.size.min(self.place + self.reach)
    }

    /// Each child, with the places of its subtree. The farthest is first.
    #[inline]
    pub fn children(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let (mut end, mut reach) = (self.places().end, self.reach);
        std::iter::from_fn(move || {
            (end > self.place + 1).then(|| {
                while self.place + reach >= end {
                    reach >>= self.bits;
                }
                let child = (end - 1) & !(reach - 1);
                (self.rank(child), child..std::mem::replace(&mut end, child))
            })
        })
    }
}
