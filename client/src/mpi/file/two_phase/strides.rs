//! A member's runs in one domain, in the form in which they travel: like runs at even distances are one stride.

use std::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::base::buffer::Buffer;
use crate::{Datatype, Result, ensure};

/// A datatype for each stride costs more than a list of all runs, unless the strides have so many on average.
const LONG_STRIDE: usize = 8;

/// `count` runs, each `step` bytes after the last. Offsets count from the start of the domain.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub(super) struct EvenRuns {
    start: u32,
    length: u32,
    count: u32,
    step: u32,
}

/// Ascending runs.
#[derive(Default)]
pub(super) struct Strides(pub Vec<EvenRuns>);

impl Strides {
    #[inline]
    pub fn push(&mut self, run: Range<usize>) {
        let (start, length) = (run.start as u32, run.len() as u32);
        match self.0.last_mut().filter(|last| last.length == length) {
            Some(last) if last.count == 1 => (last.count, last.step) = (2, start - last.start),
            Some(last) if last.start + last.count * last.step == start => last.count += 1,
            _ => self.0.push(EvenRuns { start, length, count: 1, step: 0 }),
        }
    }

    pub fn runs(&self) -> impl DoubleEndedIterator<Item = Range<usize>> {
        self.0.iter().flat_map(|&EvenRuns { start, length, count, step }| {
            (0..count)
                .map(move |index| (start + index * step) as usize)
                .map(move |start| start..start + length as usize)
        })
    }

    /// From the start of the first run to the end of the last.
    pub fn hull(&self) -> Option<Range<usize>> {
        Some(self.runs().next()?.start..self.runs().next_back()?.end)
    }

    /// Drops all from the offset `end` on.
    pub fn truncate(&mut self, end: usize) {
        let all = std::mem::take(self);
        all.runs().take_while(|run| run.start < end).for_each(|run| self.push(run.start..run.end.min(end)));
    }

    /// These runs of the `image` of a domain, which is a buffer of bytes.
    pub fn within<'a>(&self, image: &Buffer<'a>) -> Result<Buffer<'a>> {
        let (strides, byte) = (&self.0, Datatype::byte());
        let runs: usize = strides.iter().map(|stride| stride.count as usize).sum();
        let datatype = if runs < LONG_STRIDE * strides.len() {
            let (lengths, starts): (Vec<_>, Vec<_>) =
                self.runs().map(|run| (run.len(), run.start as isize)).unzip();
            Datatype::hindexed(&lengths, &starts, byte)?
        } else {
            let vector = |it: &EvenRuns| {
                Datatype::hvector(it.count as usize, it.length as usize, it.step as isize, byte)
            };
            let starts: Vec<_> = strides.iter().map(|stride| stride.start as isize).collect();
            Datatype::structure(
                &vec![1; starts.len()],
                &starts,
                &strides.iter().map(vector).collect::<Result<Vec<_>>>()?,
            )?
        };
        datatype.commit();
        let fits = (datatype.true_lb() + datatype.true_extent()) as usize <= image.count();
        ensure!(fits && image.datatype() == byte, Intern, "a member's runs lie outside their domain");
        // SAFETY: the item lies within the image, as no offset is negative.
        Ok(unsafe { Buffer::new(image.base(), 1, &datatype) })
    }
}

/// The bytes that any member has among the first `end`, as ascending runs that do not touch.
pub(super) fn union<'a>(members: impl Iterator<Item = &'a Strides>, end: usize) -> Vec<Range<usize>> {
    const BITS: usize = u64::BITS as usize;

    // A last word with a bit that is clear ends the last run.
    let mut words = vec![0u64; end / BITS + 1];
    members.flat_map(Strides::runs).for_each(|run| {
        let (first, last) = (run.start / BITS, run.end / BITS);
        let (from_start, before_end) = (!0 << (run.start % BITS), !(!0 << (run.end % BITS)));
        if first == last {
            words[first] |= from_start & before_end;
        } else {
            words[first] |= from_start;
            words[first + 1..last].fill(!0);
            words[last] |= before_end;
        }
    });
    let (mut runs, mut start, mut carry) = (Vec::new(), None, 0);
    for (index, word) in words.into_iter().enumerate() {
        let mut edges = word ^ (word << 1 | carry);
        carry = word >> (BITS - 1);
        while edges != 0 {
            let edge = index * BITS + edges.trailing_zeros() as usize;
            match start.take() {
                Some(start) => runs.push(start..edge),
                None => start = Some(edge),
            }
            edges &= edges - 1;
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn runs_of(cells: &[bool], scale: usize) -> Vec<Range<usize>> {
        let mut end = 0;
        let runs = cells.chunk_by(|a, b| a == b).filter_map(|like| {
            end += like.len() * scale;
            like[0].then_some(end - like.len() * scale..end)
        });
        runs.collect()
    }

    proptest! {
        #[test]
        fn strides_keep_their_runs_and_a_union_has_just_their_bytes(cells: Vec<[bool; 2]>, scale in 1..70usize) {
            let runs_where = |has: &dyn Fn(&[bool; 2]) -> bool| runs_of(&cells.iter().map(has).collect::<Vec<_>>(), scale);
            let members = [0, 1].map(|member| {
                let (runs, mut strides) = (runs_where(&|cell| cell[member]), Strides::default());
                runs.iter().for_each(|run| strides.push(run.clone()));
                assert_eq!(strides.runs().collect::<Vec<_>>(), runs);
                strides
            });
            assert_eq!(union(members.iter(), cells.len() * scale), runs_where(&|cell| cell[0] || cell[1]));
        }
    }
}
