//! Runs of equal length at equal distances, and the one way in which a set is cut into such strides.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub(super) type Strides = SmallVec<[Stride; 1]>;

/// `count` runs of `width` numbers, each of which starts a `period` after the last. No run is empty or touches the
/// next, and a single run has a period of 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Stride {
    pub(super) start: u32,
    pub(super) width: u32,
    pub(super) period: u32,
    pub(super) count: u32,
}

impl Stride {
    #[inline]
    pub(super) fn of(run: Range<u32>) -> Stride {
        Stride { start: run.start, width: run.end - run.start, period: 0, count: 1 }
    }

    pub(super) fn is_sound(&self) -> bool {
        let Stride { start, width, period, count } = *self;
        let is_spaced = if count == 1 { period == 0 } else { count > 1 && period > width };
        let end = || period.checked_mul(count - 1)?.checked_add(start)?.checked_add(width);
        width > 0 && is_spaced && end().is_some()
    }

    #[inline]
    pub(super) fn run(&self, index: u32) -> Range<u32> {
        let start = self.start + index * self.period;
        start..start + self.width
    }

    #[inline]
    pub(super) fn runs(self) -> impl Iterator<Item = Range<u32>> + Clone {
        (0..self.count).map(move |index| self.run(index))
    }

    #[inline]
    pub(super) fn end(&self) -> u32 {
        self.run(self.count - 1).end
    }

    /// The index of the first run that ends after `number`, which is below the stride's end.
    #[inline]
    pub(super) fn first_after(&self, number: u32) -> u32 {
        number.checked_sub(self.start + self.width).map_or(0, |beyond| beyond / self.period + 1)
    }

    /// How many runs start at or before `number`.
    fn count_up_to(&self, number: u32) -> u32 {
        let whole = |distance: u32| distance.checked_div(self.period).unwrap_or(0).min(self.count - 1) + 1;
        number.checked_sub(self.start).map_or(0, whole)
    }

    fn slice(&self, Range { start, end }: Range<u32>) -> Option<Stride> {
        let count = end.checked_sub(start).filter(|&count| count > 0)?;
        Some(Stride { period: if count > 1 { self.period } else { 0 }, count, ..Stride::of(self.run(start)) })
    }

    /// The runs that start at or before `number`, of which there must be one, and the others.
    pub(super) fn split_after(&self, number: u32) -> (Stride, Option<Stride>) {
        let before = self.count_up_to(number);
        (self.slice(0..before).expect("the stride starts in time"), self.slice(before..self.count))
    }

    /// What lies in `range`: a first run, whole runs, and a last run.
    pub(super) fn clip(&self, range: Range<u32>) -> [Option<Stride>; 3] {
        if range.is_empty() || self.end() <= range.start {
            return [None; 3];
        }
        let (first, end) = (self.first_after(range.start), self.count_up_to(range.end - 1));
        let cut = |index| {
            let run = self.run(index);
            Stride::of(run.start.max(range.start)..run.end.min(range.end))
        };
        match end.saturating_sub(first) {
            0 => [None; 3],
            1 => [Some(cut(first)), None, None],
            _ => [Some(cut(first)), self.slice(first + 1..end - 1), Some(cut(end - 1))],
        }
    }

    /// Whether `part` lies in one run, or keeps step with the runs. For a single run that is exact. Longer strides may
    /// lie inside in other ways too.
    pub(super) fn covers(&self, part: Stride) -> bool {
        if part.start < self.start || part.end() > self.end() {
            return false;
        }
        let run = self.run(self.first_after(part.start));
        run.start <= part.start
            && (part.end() <= run.end
                || part.run(0).end <= run.end && part.period.is_multiple_of(self.period))
    }
}

/// Takes runs in the order of their starts. It joins those that touch, and adds each to the last stride if it fits there.
#[derive(Default)]
pub(super) struct Builder {
    strides: Strides,
    /// The last run, which may still grow.
    open: Option<Range<u32>>,
}

impl Builder {
    #[inline]
    pub fn push_run(&mut self, run: Range<u32>) {
        match &mut self.open {
            Some(open) if run.start <= open.end => open.end = open.end.max(run.end),
            _ => {
                self.close();
                self.open = Some(run);
            }
        }
    }

    /// As [`Builder::push_run`] for each run, but in a few steps.
    pub fn push(&mut self, stride: Stride) {
        for index in 0..stride.count {
            self.push_run(stride.run(index));
            if let Some(last) = self.strides.last_mut()
                && self.open == Some(stride.run(index))
                && (last.width, last.period) == (stride.width, stride.period)
                && stride.run(index).start - last.run(last.count - 1).start == last.period
            {
                last.count += stride.count - 1 - index;
                self.open = Some(stride.run(stride.count - 1));
                return;
            }
        }
    }

    fn close(&mut self) {
        let Some(run) = self.open.take().map(Stride::of) else { return };
        if let Some(last) = self.strides.last_mut().filter(|last| last.width == run.width) {
            let period = run.start - last.run(last.count - 1).start;
            if last.count == 1 || last.period == period {
                (last.period, last.count) = (period, last.count + 1);
                return;
            }
        }
        self.strides.push(run);
    }

    pub fn finish(mut self) -> Strides {
        self.close();
        self.strides.shrink_to_fit();
        self.strides
    }
}
