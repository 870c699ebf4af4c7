//! A summary of a type map, and the four ways to make one from others.
//!
//! Every constructor is some repeats, shifts, concatenations and resizes, so MPI's rules for bounds
//! are stated only here. Each operation yields `None` when a size or an offset would overflow.

use super::Named;
use super::layout::{Builder, Layout, Run};

/// A range of offsets.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    pub low: isize,
    pub high: isize,
}

impl Reach {
    fn moved(reach: Option<Reach>, low_by: isize, high_by: isize) -> Option<Option<Reach>> {
        let Some(Reach { low, high }) = reach else { return Some(None) };
        Some(Some(Reach { low: low.checked_add(low_by)?, high: high.checked_add(high_by)? }))
    }

    fn hull(a: Option<Reach>, b: Option<Reach>) -> Option<Reach> {
        a.into_iter().chain(b).reduce(|a, b| Reach { low: a.low.min(b.low), high: a.high.max(b.high) })
    }
}

/// The outermost bounds that resizing, `MPI_LB` or `MPI_UB` has set. They pass to all that is built from the
/// datatype, and replace the data's own bound on their side. `high` may be below `low`.
#[derive(Clone, Copy)]
pub(super) struct Markers {
    pub low: Option<isize>,
    pub high: Option<isize>,
}

impl Markers {
    pub const NONE: Markers = Markers { low: None, high: None };

    fn moved(self, low_by: isize, high_by: isize) -> Option<Markers> {
        let moved = |marker: Option<isize>, by| marker.map_or(Some(None), |at| at.checked_add(by).map(Some));
        Some(Markers { low: moved(self.low, low_by)?, high: moved(self.high, high_by)? })
    }

    fn hull(self, other: Markers) -> Markers {
        Markers { low: self.low.into_iter().chain(other.low).min(), high: self.high.max(other.high) }
    }
}

/// All that queries and copies need of a type map, without listing its entries.
#[derive(Clone)]
pub(super) struct Map {
    pub layout: Layout,
    /// From the lowest byte of data to the end of the highest.
    pub data: Option<Reach>,
    /// The same, with the padding of the items that it is built from. An extent covers that too, as in other
    /// MPIs: mpi4py relies on it. It matters only where an item is not aligned.
    pub padded: Option<Reach>,
    pub markers: Markers,
    /// The strictest alignment of a basic type in it.
    pub align: usize,
    /// How many basic elements it has.
    pub elements: usize,
    /// Its size in external32.
    pub external_size: usize,
    /// The predefined type from which all of it is built.
    pub basic: Option<Named>,
}

/// The answers to a datatype's queries.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub size: usize,
    /// Up to this many items are one run of bytes.
    pub contiguous_items: usize,
    pub lb: isize,
    pub extent: isize,
    pub true_lb: isize,
    pub true_extent: isize,
}

impl Map {
    pub const EMPTY: Map = Map {
        layout: Layout::run(0),
        data: None,
        padded: None,
        markers: Markers::NONE,
        align: 1,
        elements: 0,
        external_size: 0,
        basic: None,
    };

    /// `count` copies, each `stride` bytes after the last.
    pub fn repeat(&self, count: usize, stride: isize) -> Option<Map> {
        if count == 0 {
            return Some(Map { basic: self.basic, ..Map::EMPTY });
        }
        let last = isize::try_from(count - 1).ok()?.checked_mul(stride)?;
        isize::try_from(self.layout.size().checked_mul(count)?).ok()?;
        Some(Map {
            layout: self.layout.repeat(count, stride),
            data: Reach::moved(self.data, last.min(0), last.max(0))?,
            padded: Reach::moved(self.padded, last.min(0), last.max(0))?,
            markers: self.markers.moved(last.min(0), last.max(0))?,
            // Neither of these is larger than the size.
            elements: self.elements * count,
            external_size: self.external_size * count,
            ..*self
        })
    }

    /// `count` consecutive items of a datatype with this map and this extent.
    pub fn items(&self, count: usize, extent: isize) -> Option<Map> {
        let mut items = self.repeat(count, extent)?;
        if let (Some(Reach { low, .. }), None) = (items.data, items.markers.high) {
            let low = items.markers.low.unwrap_or(low);
            items.padded = Some(Reach { low, high: low.checked_add(extent.checked_mul(count as isize)?)? });
        }
        Some(items)
    }

    pub fn shift(self, by: isize) -> Option<Map> {
        Some(Map {
            data: Reach::moved(self.data, by, by)?,
            padded: Reach::moved(self.padded, by, by)?,
            markers: self.markers.moved(by, by)?,
            layout: self.layout.shift(by),
            ..self
        })
    }

    pub fn resize(self, lb: isize, extent: isize) -> Option<Map> {
        Some(Map { markers: Markers { low: Some(lb), high: Some(lb.checked_add(extent)?) }, ..self })
    }

    pub fn concat(parts: impl IntoIterator<Item = Option<Map>>) -> Option<Map> {
        let mut whole = Map::EMPTY;
        let mut layout = Builder::default();
        for part in parts {
            let part = part?;
            isize::try_from(layout.size() + part.layout.size()).ok()?;
            if whole.data.is_none() {
                whole.basic = part.basic;
            } else if part.data.is_some() && part.basic != whole.basic {
                whole.basic = None;
            }
            whole.data = Reach::hull(whole.data, part.data);
            whole.padded = Reach::hull(whole.padded, part.padded);
            whole.markers = whole.markers.hull(part.markers);
            whole.align = whole.align.max(part.align);
            whole.elements += part.elements;
            whole.external_size += part.external_size;
            layout.push(part.layout);
        }
        Some(Map { layout: layout.finish(), ..whole })
    }

    pub fn is_unmarked(&self) -> bool {
        self.markers.low.is_none() && self.markers.high.is_none()
    }

    /// What [`Map::concat`] makes of blocks of an unmarked map whose items lie with no gap, but sooner. Each block is a shift
    /// and a count of items, at least one. There are at most `capacity` blocks, and at least one.
    pub fn runs(&self, blocks: impl Iterator<Item = Option<(isize, usize)>>, capacity: usize) -> Option<Map> {
        let (first, unit) = (self.data?.low, self.layout.size());
        let (mut runs, mut size) = (Vec::<Run>::with_capacity(capacity), 0_isize);
        let (mut reach, mut last_end) = (Reach { low: isize::MAX, high: isize::MIN }, None);
        for block in blocks {
            let (shift, count) = block?;
            let (offset, bytes) =
                (first.checked_add(shift)?, isize::try_from(count.checked_mul(unit)?).ok()?);
            let end = offset.checked_add(bytes)?;
            (size, reach) =
                (size.checked_add(bytes)?, Reach { low: reach.low.min(offset), high: reach.high.max(end) });
            match (last_end.replace(end) == Some(offset), runs.last_mut()) {
                (true, Some(last)) => last.end = size as usize,
                _ => runs.push(Run { offset, end: size as usize }),
            }
        }
        let items = size as usize / unit;
        Some(Map {
            layout: Layout::of_runs(&runs),
            data: Some(reach),
            padded: Some(reach),
            elements: self.elements * items,
            external_size: self.external_size * items,
            ..*self
        })
    }

    pub const fn bounds(&self) -> Option<Bounds> {
        let data = if let Some(data) = self.data { data } else { Reach { low: 0, high: 0 } };
        let Some(true_extent) = data.high.checked_sub(data.low) else { return None };
        let high = if let Some(padded) = self.padded { padded.high } else { data.high };
        let lb = if let Some(lb) = self.markers.low { lb } else { data.low };
        let ub = match self.markers.high {
            // Padded, as a C struct is, so that the next item is aligned as this one.
            None => high.checked_add(data.low.wrapping_sub(high) & (self.align as isize - 1)),
            marker => marker,
        };
        let Some(ub) = ub else { return None };
        let Some(extent) = ub.checked_sub(lb) else { return None };
        let size = self.layout.size();
        let contiguous_items = match self.layout.is_run() {
            true if size == 0 || extent == size as isize => usize::MAX,
            true => 1,
            false => 0,
        };
        Some(Bounds { size, contiguous_items, lb, extent, true_lb: data.low, true_extent })
    }
}
