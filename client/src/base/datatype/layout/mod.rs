//! Where a datatype's bytes lie, in packed order, and a walk over any range of them.
//!
//! A layout is a number of equal items at a constant stride; an item is a run of bytes or a list.
//! Repeats are never unrolled, and neighbours that touch are merged as the layout is built. A walk
//! seeks by one division or binary search at each level, so it keeps no state between calls.
//!
//! Offsets wrap: their sums are known to fit, and the base may be null. Sizes are checked by `map`.

mod list;

use std::sync::Arc;

use self::list::List;

#[derive(Clone)]
pub(super) struct Layout {
    /// Where the first item is.
    offset: isize,
    /// At least 1.
    count: usize,
    stride: isize,
    /// The bytes of data in each item. Only a whole layout may have none, and it is then a run.
    unit: usize,
    item: Item,
}

#[derive(Clone)]
enum Item {
    /// One run of `unit` bytes.
    Run,
    /// Several runs at irregular offsets.
    Runs(Arc<[Run]>),
    /// As `Runs`, for a predefined datatype.
    Fixed(&'static [Run]),
    /// Layouts of any kind, one after the other.
    Parts(Arc<List>),
}

/// A run of bytes in a list. It starts in the packed stream where its predecessor ends.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub offset: isize,
    pub end: usize,
}

struct LayoutPart {
    layout: Layout,
    /// Where it ends in the list's packed stream.
    end: usize,
}

/// Receives the runs of a walk, in packed order. None is empty.
pub(super) trait Visitor {
    /// # Safety
    /// The run must lie in whatever memory the visitor copies.
    unsafe fn run(&mut self, offset: isize, length: usize);

    /// # Safety
    /// As for [`Visitor::run`], for each of the `count` runs.
    #[inline(always)]
    unsafe fn strided(&mut self, offset: isize, length: usize, count: usize, stride: isize) {
        for i in 0..count {
            // SAFETY: the caller's promise.
            unsafe { self.run(nth(offset, i, stride), length) };
        }
    }
}

/// The offset of item `index`, where items are `stride` apart from `first`.
#[inline(always)]
pub(super) fn nth(first: isize, index: usize, stride: isize) -> isize {
    first.wrapping_add(stride.wrapping_mul(index as isize))
}

impl Layout {
    const fn one(unit: usize, item: Item) -> Layout {
        Layout { offset: 0, count: 1, stride: 0, unit, item }
    }

    pub const fn run(length: usize) -> Layout {
        Layout::one(length, Item::Run)
    }

    pub const fn fixed(runs: &'static [Run]) -> Layout {
        Layout::one(runs[runs.len() - 1].end, Item::Fixed(runs))
    }

    /// The simplest layout of runs, at least one, none of which starts where the last one ends.
    pub fn of_runs(runs: &[Run]) -> Layout {
        let (first, size) = (runs[0], runs[runs.len() - 1].end);
        let stride = runs.get(1).map_or(0, |second| second.offset.wrapping_sub(first.offset));
        let is_regular = |pair: &[Run]| {
            pair[1].end - pair[0].end == first.end && pair[1].offset.wrapping_sub(pair[0].offset) == stride
        };
        match runs.windows(2).all(is_regular) {
            true => Layout::run(first.end).shift(first.offset).repeat(runs.len(), stride),
            false => Layout::one(size, Item::Runs(runs.into())),
        }
    }

    pub const fn size(&self) -> usize {
        self.count * self.unit
    }

    pub const fn is_run(&self) -> bool {
        self.count == 1 && matches!(self.item, Item::Run)
    }

    pub fn shift(self, by: isize) -> Layout {
        Layout { offset: self.offset.wrapping_add(by), ..self }
    }

    /// `count` copies, at least one, each `stride` bytes after the last.
    pub fn repeat(&self, count: usize, stride: isize) -> Layout {
        if count == 1 || self.unit == 0 {
            self.clone()
        } else if self.is_run() && stride == self.unit as isize {
            Layout::run(self.unit * count).shift(self.offset)
        } else if let Some(stride) = self.stride_when_repeated(stride) {
            Layout { count: self.count * count, stride, ..self.clone() }
        } else {
            let item = Item::Parts(List::new(vec![LayoutPart { layout: self.clone(), end: self.size() }]));
            Layout { count, stride, ..Layout::one(self.size(), item) }
        }
    }

    /// The stride of all the items in copies that are `apart`, if it is constant.
    fn stride_when_repeated(&self, apart: isize) -> Option<isize> {
        match self.count {
            1 => Some(apart),
            count => (nth(0, count, self.stride) == apart).then_some(self.stride),
        }
    }

    /// Visits `bytes` bytes, at least one, from `position` in the packed stream of copies `extent` apart.
    ///
    /// # Safety
    /// The visitor must be able to take those bytes.
    pub unsafe fn walk(&self, extent: isize, position: usize, bytes: usize, visitor: &mut impl Visitor) {
        if let Some(stride) = self.stride_when_repeated(extent) {
            // SAFETY: the caller's promise.
            return unsafe { self.items(0, stride, position, bytes, visitor) };
        }
        let (mut index, mut skip) = divide(position, self.size());
        let mut left = bytes;
        while left > 0 {
            let take = left.min(self.size() - skip);
            // SAFETY: the caller's promise.
            unsafe { self.items(nth(0, index, extent), self.stride, skip, take, visitor) };
            (index, skip, left) = (index + 1, 0, left - take);
        }
    }

    /// Visits a range of the packed stream of this layout's item, repeated without end at `stride`: the end of
    /// one item, some whole ones, and the start of another.
    unsafe fn items(
        &self,
        base: isize,
        stride: isize,
        position: usize,
        mut bytes: usize,
        to: &mut impl Visitor,
    ) {
        let (index, skip) = divide(position, self.unit);
        let mut at = nth(base.wrapping_add(self.offset), index, stride);
        // SAFETY: the three pieces are the range that the caller vouches for.
        unsafe {
            if skip > 0 {
                let take = bytes.min(self.unit - skip);
                self.item.visit_range(at, skip, take, to);
                (at, bytes) = (at.wrapping_add(stride), bytes - take);
            }
            let (whole, rest) = if bytes == self.size() { (self.count, 0) } else { divide(bytes, self.unit) };
            self.whole_items(at, whole, stride, to);
            if rest > 0 {
                self.item.visit_range(nth(at, whole, stride), 0, rest, to);
            }
        }
    }

    unsafe fn whole_items(&self, first: isize, count: usize, stride: isize, to: &mut impl Visitor) {
        let items = (0..count).map(|index| nth(first, index, stride));
        let runs = match &self.item {
            // SAFETY: the caller vouches for the items.
            Item::Run => return unsafe { to.strided(first, self.unit, count, stride) },
            Item::Runs(runs) => &**runs,
            Item::Fixed(runs) => runs,
            Item::Parts(list) if list.is_deep() => {
                // SAFETY: the caller vouches for the items.
                return items.for_each(|at| unsafe { list.visit_range(at, 0, self.unit, to) });
            }
            Item::Parts(list) => {
                for at in items {
                    for LayoutPart { layout, .. } in &list.parts {
                        let at = at.wrapping_add(layout.offset);
                        // SAFETY: the caller vouches for the items, and so for their parts.
                        unsafe {
                            if layout.is_run() {
                                to.run(at, layout.unit);
                            } else {
                                layout.whole_items(at, layout.count, layout.stride, to);
                            }
                        }
                    }
                }
                return;
            }
        };
        for at in items {
            let mut start = 0;
            for run in runs {
                // SAFETY: the caller vouches for the items, and so for their runs.
                unsafe { to.run(at.wrapping_add(run.offset), run.end - start) };
                start = run.end;
            }
        }
    }
}

impl Item {
    /// Visits `bytes` bytes of the item at `at`, from `position` in its packed stream.
    unsafe fn visit_range<V: Visitor>(&self, at: isize, position: usize, bytes: usize, to: &mut V) {
        let runs = match self {
            // SAFETY: the caller vouches for the range.
            Item::Run => return unsafe { to.run(at.wrapping_add_unsigned(position), bytes) },
            Item::Runs(runs) => &**runs,
            Item::Fixed(runs) => runs,
            Item::Parts(list) if list.is_deep() => {
                // SAFETY: the caller vouches for the range.
                return unsafe { list.visit_range(at, position, bytes, to) };
            }
            Item::Parts(list) => {
                let visit = |LayoutPart { layout, .. }: &LayoutPart, skip, take| {
                    // SAFETY: this lies in the range.
                    unsafe { layout.items(at, layout.stride, skip, take, to) }
                };
                return overlaps(&list.parts, |part| part.end, position, bytes, visit);
            }
        };
        let visit = |run: &Run, skip, take| {
            // SAFETY: this lies in the range.
            unsafe { to.run(at.wrapping_add(run.offset).wrapping_add_unsigned(skip), take) }
        };
        overlaps(runs, |run| run.end, position, bytes, visit);
    }
}

/// Calls `visit(entry, skip, take)` on each entry of a list that a range of its packed stream overlaps.
#[inline(always)]
fn overlaps<T>(
    list: &[T],
    end: impl Fn(&T) -> usize,
    mut position: usize,
    bytes: usize,
    mut visit: impl FnMut(&T, usize, usize),
) {
    let (before, from) = list.split_at(list.partition_point(|entry| end(entry) <= position));
    let mut skip = position - before.last().map_or(0, &end);
    let stop = position + bytes;
    for entry in from {
        visit(entry, skip, end(entry).min(stop) - position);
        (position, skip) = (end(entry), 0);
        if position >= stop {
            break;
        }
    }
}

/// The quotient and the remainder, with no division in the commonest case.
#[inline(always)]
fn divide(bytes: usize, unit: usize) -> (usize, usize) {
    if bytes < unit { (0, bytes) } else { (bytes / unit, bytes % unit) }
}

/// Joins layouts, one after another, into the simplest that describes them.
#[derive(Default)]
pub(super) struct Builder(Vec<LayoutPart>);

impl Builder {
    pub fn size(&self) -> usize {
        self.0.last().map_or(0, |part| part.end)
    }

    pub fn push(&mut self, next: Layout) {
        let end = self.size() + next.size();
        match self.0.last_mut() {
            _ if next.unit == 0 => {}
            Some(LayoutPart { layout: last, end: last_end })
                if last.is_run()
                    && next.is_run()
                    && last.offset.wrapping_add_unsigned(last.unit) == next.offset =>
            {
                last.unit += next.unit;
                *last_end = end;
            }
            _ => self.0.push(LayoutPart { layout: next, end }),
        }
    }

    pub fn finish(self) -> Layout {
        let size = self.size();
        match self.0.as_slice() {
            [] => Layout::run(0),
            [only] => only.layout.clone(),
            parts if parts.iter().all(|part| part.layout.is_run()) => Layout::of_runs(&Vec::from_iter(
                parts.iter().map(|part| Run { offset: part.layout.offset, end: part.end }),
            )),
            _ => Layout::one(size, Item::Parts(List::new(self.0))),
        }
    }
}
