//! Lists of layouts, which a program may nest to any depth.
//!
//! A shallow list is walked and dropped by recursion. A deep one uses a stack on the heap. Its first walk also
//! flattens the heavy path: the largest part is replaced by its own parts, and so on down. Each nested list
//! that is left then has at most half the bytes of the one above, so a seek takes logarithmic time.

use std::mem;
use std::sync::{Arc, OnceLock};

use super::{Builder, Item, Layout, LayoutPart, Visitor, divide, nth};

/// The deepest nesting that is handled by recursion.
const SHALLOW: usize = 3;

pub(super) struct List {
    pub parts: Box<[LayoutPart]>,
    /// 1 if no part has a list.
    depth: usize,
    /// For a deep list, `parts` with the heavy path flattened.
    flattened: OnceLock<Box<[LayoutPart]>>,
}

/// What is left to visit at one level: `bytes` bytes of `parts`, from `skip` bytes into the first.
struct Remaining<'a> {
    parts: &'a [LayoutPart],
    at: isize,
    skip: usize,
    bytes: usize,
}

impl List {
    pub fn new(parts: Vec<LayoutPart>) -> Arc<List> {
        let below = parts.iter().filter_map(|part| part.layout.list()).map(|list| list.depth).max();
        Arc::new(List { parts: parts.into(), depth: 1 + below.unwrap_or(0), flattened: OnceLock::new() })
    }

    fn flatten(&self) -> Box<[LayoutPart]> {
        let (mut whole, mut tails) = (Builder::default(), Vec::new());
        let mut append = |parts: &[LayoutPart], shift| {
            parts.iter().for_each(|part| whole.push(part.layout.clone().shift(shift)));
        };
        let (mut parts, mut shift) = (&*self.parts, 0_isize);
        while let Some(index) = (0..parts.len()).max_by_key(|&index| parts[index].layout.size())
            && let largest @ Layout { count: 1, .. } = &parts[index].layout
            && let Some(inner) = largest.list()
        {
            append(&parts[..index], shift);
            tails.push((&parts[index + 1..], shift));
            (parts, shift) = (&inner.parts, shift.wrapping_add(largest.offset));
        }
        append(parts, shift);
        tails.into_iter().rev().for_each(|(parts, shift)| append(parts, shift));
        whole.0.into()
    }

    fn seek(&self, at: isize, position: usize, bytes: usize) -> Remaining<'_> {
        let parts = self.flattened.get_or_init(|| self.flatten());
        let (before, parts) = parts.split_at(parts.partition_point(|part| part.end <= position));
        Remaining { parts, at, skip: position - before.last().map_or(0, |part| part.end), bytes }
    }

    /// As [`Item::visit_range`].
    #[inline(never)]
    pub unsafe fn visit_range(&self, at: isize, position: usize, bytes: usize, to: &mut impl Visitor) {
        let (mut rest, mut above) = (self.seek(at, position, bytes), Vec::new());
        loop {
            if rest.bytes == 0 {
                let Some(outer) = above.pop() else { return };
                rest = outer;
                continue;
            }
            let layout = &rest.parts[0].layout;
            let mut take = rest.bytes.min(layout.size() - rest.skip);
            let inner = if let Some(list) = layout.deep_list() {
                let (index, skip) = divide(rest.skip, layout.unit);
                take = take.min(layout.unit - skip);
                Some(list.seek(nth(rest.at.wrapping_add(layout.offset), index, layout.stride), skip, take))
            } else {
                // SAFETY: this lies in the range that the caller vouches for.
                unsafe {
                    if layout.is_run() {
                        to.run(rest.at.wrapping_add(layout.offset).wrapping_add_unsigned(rest.skip), take);
                    } else {
                        layout.items(rest.at, layout.stride, rest.skip, take, to);
                    }
                }
                None
            };
            (rest.skip, rest.bytes) = (rest.skip + take, rest.bytes - take);
            if rest.skip == layout.size() {
                (rest.parts, rest.skip) = (&rest.parts[1..], 0);
            }
            above.extend(inner.map(|inner| mem::replace(&mut rest, inner)));
        }
    }

    #[inline(always)]
    pub fn is_deep(&self) -> bool {
        self.depth > SHALLOW
    }

    fn take_parts(&mut self) -> impl Iterator<Item = LayoutPart> {
        mem::take(&mut self.parts).into_iter().chain(self.flattened.take().into_iter().flatten())
    }
}

impl Drop for List {
    fn drop(&mut self) {
        if !self.is_deep() {
            return;
        }
        let mut parts: Vec<_> = self.take_parts().collect();
        while let Some(part) = parts.pop() {
            if let Item::Parts(list) = part.layout.item
                && let Some(mut list) = Arc::into_inner(list)
            {
                parts.extend(list.take_parts());
            }
        }
    }
}

impl Layout {
    fn list(&self) -> Option<&List> {
        if let Item::Parts(list) = &self.item { Some(list) } else { None }
    }

    fn deep_list(&self) -> Option<&List> {
        self.list().filter(|list| list.is_deep())
    }
}
