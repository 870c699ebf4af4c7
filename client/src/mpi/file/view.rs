//! Views: which bytes of a file a rank sees, and how data is represented there.
//!
//! The bytes that a view shows, in order, are its *stream*. The filetype, as it lies in the file, is the
//! *tile*, so finding a range of the stream is a walk over a datatype.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::allgather::allgather;
use super::{Cursor, File, Mode, Representation};
use crate::base::threads::lock;
use crate::mpi::request::{Blocking, Form};
use crate::{Class, Datatype, Error, Info, Result, ensure};

/// No offset or position is larger.
pub(super) const LIMIT: u64 = i64::MAX as u64;

fn beyond_limit() -> Error {
    Error::new(Class::Arg, "the offset is beyond the largest that a file can have")
}

pub(super) fn advanced(position: u64, by: u64) -> Result<u64> {
    position.checked_add(by).filter(|&sum| sum <= LIMIT).ok_or_else(beyond_limit)
}

/// What a rank sees of a file.
pub struct View {
    /// `MPI_DISPLACEMENT_CURRENT` is known only once all members have set the view.
    displacement: OnceLock<u64>,
    etype: Datatype,
    filetype: Datatype,
    representation: Representation,
    unit: u64,
    tile: Datatype,
    /// The mean length of the runs between its holes, if it has any.
    mean_run: u64,
    /// Whether each byte of the stream lies after the last in the file. Tiles may interleave, and runs that are only
    /// read may overlap.
    ascends: bool,
}

impl View {
    /// All of the file, as bytes.
    pub(super) fn whole() -> View {
        let [etype, filetype, tile] = std::array::from_fn(|_| Datatype::byte().clone());
        View {
            displacement: 0.into(),
            etype,
            filetype,
            representation: Representation::Native,
            unit: 1,
            tile,
            mean_run: u64::MAX,
            ascends: true,
        }
    }

    fn new(
        mode: Mode,
        displacement: Option<u64>,
        [etype, filetype]: [&Datatype; 2],
        representation: Representation,
    ) -> Result<View> {
        ensure!(
            displacement.is_none() == mode.has(Mode::SEQUENTIAL),
            Arg,
            "a sequential file, and no other, takes the current displacement"
        );
        for datatype in [etype, filetype] {
            ensure!(datatype.is_committed(), Type, "{datatype:?} is not committed");
        }
        let (unit, tile) = (representation.lay_out(etype)?.size(), representation.lay_out(filetype)?);
        ensure!(unit > 0, Type, "the etype is empty");
        ensure!(tile.size().is_multiple_of(unit), Type, "the filetype is not made of whole etypes");

        let (mut last, mut is_ordered, mut overlaps, mut runs) = (0..0, true, false, 0);
        tile.runs(1, 0, tile.size(), |offset, length| {
            is_ordered &= offset >= last.start;
            overlaps |= offset < last.end;
            runs += 1;
            last = offset..offset + length as isize;
        });
        is_ordered &= !overlaps || mode.has(Mode::RDONLY);
        ensure!(is_ordered, Type, "the filetype has displacements that are negative, decrease or overlap");
        let has_holes = runs > 0 && tile.contiguous_offset(usize::MAX).is_none();
        let mean_run = if has_holes { tile.size() as u64 / runs } else { u64::MAX };
        let ascends = !overlaps && tile.extent() >= tile.true_extent();
        let displacement = displacement.map_or_else(OnceLock::new, OnceLock::from);
        let (etype, filetype) = (etype.clone(), filetype.clone());
        Ok(View { displacement, etype, filetype, representation, unit: unit as u64, tile, mean_run, ascends })
    }

    /// The byte at which the first filetype lies.
    pub fn displacement(&self) -> Result<u64> {
        self.displacement
            .get()
            .copied()
            .ok_or_else(|| Error::new(Class::File, "the view has not been set yet"))
    }

    /// The unit that offsets and pointers count.
    pub fn etype(&self) -> &Datatype {
        &self.etype
    }

    /// The pattern of etypes and holes that repeats from the displacement on.
    pub fn filetype(&self) -> &Datatype {
        &self.filetype
    }

    /// How elements are stored in the file.
    pub fn representation(&self) -> Representation {
        self.representation
    }

    /// `MPI_File_get_type_extent`: the extent that a datatype has in the view's representation.
    pub fn extent_of(&self, datatype: &Datatype) -> Result<isize> {
        Ok(self.representation.lay_out(datatype)?.extent())
    }

    /// `MPI_File_get_byte_offset`: where in the file the etype at `position` starts.
    pub fn byte_offset(&self, position: u64) -> Result<u64> {
        self.offset_of(self.start_of(position)?)
    }

    /// Where in the file a byte of the stream is.
    fn offset_of(&self, byte: u64) -> Result<u64> {
        if self.is_empty() { self.displacement() } else { Ok(self.range(byte, 1)?.offset_of(0)) }
    }

    /// Where in the stream the etype at `position` starts.
    pub(super) fn start_of(&self, position: u64) -> Result<u64> {
        position.checked_mul(self.unit).filter(|&start| start <= LIMIT).ok_or_else(beyond_limit)
    }

    /// The size of an etype in the file.
    pub(super) fn unit(&self) -> u64 {
        self.unit
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tile.size() == 0
    }

    pub(super) fn has_holes(&self) -> bool {
        self.tile.contiguous_offset(usize::MAX).is_none()
    }

    /// Where in the stream the first etype starts that is at or after `offset` in the file.
    pub(super) fn start_at(&self, offset: u64) -> Result<u64> {
        // Where tiles do not advance, only the first is in order.
        let is_endless = !self.is_empty() && self.tile.extent() > 0;
        let count = if is_endless { LIMIT } else { self.tile.size() as u64 / self.unit };
        self.start_of(partition_point(count, |position| {
            self.byte_offset(position).is_ok_and(|start| start < offset)
        }))
    }

    /// So many bytes of the stream, from its byte `start`. The view is not empty.
    pub(super) fn range(&self, start: u64, bytes: usize) -> Result<StreamRange> {
        let (tile, origin) = (self.tile.clone(), self.displacement()?);
        let tiles = advanced(start, bytes as u64)?.div_ceil(tile.size() as u64);
        let (lowest, length) = tile.span(tiles as usize).ok_or_else(beyond_limit)?;
        advanced(advanced(origin, lowest as u64)?, length as u64)?;
        Ok(StreamRange {
            tile,
            origin,
            start: start as usize,
            bytes,
            mean_run: self.mean_run,
            ascends: self.ascends,
        })
    }
}

/// The first of `0..count` of which `is_before` does not hold, if it holds of a prefix.
fn partition_point(count: u64, is_before: impl Fn(u64) -> bool) -> u64 {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if is_before(middle) { (middle + 1, high) } else { (low, middle) };
    }
    low
}

/// Part of a stream. All its offsets in the file are within the limit.
pub(super) struct StreamRange {
    tile: Datatype,
    origin: u64,
    start: usize,
    pub bytes: usize,
    /// As in the view.
    pub mean_run: u64,
    pub ascends: bool,
}

impl StreamRange {
    /// Calls `visit(offset, length)` on the runs of the file that hold some of its bytes, until one fails.
    pub fn runs(&self, part: Range<usize>, mut visit: impl FnMut(u64, usize) -> Result<()>) -> Result<()> {
        let mut result = Ok(());
        self.tile.runs(usize::MAX, self.start + part.start, part.len(), |offset, length| {
            if result.is_ok() {
                result = visit(self.origin + offset as u64, length);
            }
        });
        result
    }

    /// Fills `room` with its bytes from the `first` on, out of a `block` of the file that starts with that one.
    pub fn extract(&self, first: usize, block: &[u8], room: &mut [u8]) {
        let Some(last) = room.len().checked_sub(1) else { return };
        let start = self.offset_of(first);
        assert!(
            self.ascends
                && first + last < self.bytes
                && self.offset_of(first + last) - start < block.len() as u64
        );
        let base = block.as_ptr().wrapping_sub((start - self.origin) as usize);
        // SAFETY: only those bytes are read. They ascend from the start of the block, and the last lies in it too.
        unsafe { self.tile.pack(base, usize::MAX, self.start + first, room) }
    }

    /// Where one of its bytes is in the file.
    pub fn offset_of(&self, byte: usize) -> u64 {
        let mut found = 0;
        self.tile.runs(usize::MAX, self.start + byte, 1, |offset, _| found = offset);
        self.origin + found as u64
    }

    /// How many of its bytes lie before `offset`, if it ascends.
    pub fn bytes_before(&self, offset: u64) -> usize {
        partition_point(self.bytes as u64, |byte| self.offset_of(byte as usize) < offset) as usize
    }

    /// From its lowest byte in the file to the end of its highest. It is not empty.
    pub fn file_span(&self) -> Result<Range<u64>> {
        let (mut low, mut high) = (u64::MAX, 0);
        // Tiles may interleave, but no byte lies below its like in the tile before.
        let edge = self.bytes.min(self.tile.size());
        for part in [0..edge, self.bytes - edge..self.bytes] {
            self.runs(part, |offset, length| {
                (low, high) = (low.min(offset), high.max(offset + length as u64));
                Ok(())
            })?;
        }
        Ok(low..high)
    }
}

impl File {
    /// `MPI_File_set_view`. It is collective, and sets all pointers to 0. The view starts at the byte
    /// `displacement`. A sequential file takes `None`, and its view starts at the shared pointer.
    pub fn set_view(
        &self,
        displacement: Option<u64>,
        etype: &Datatype,
        filetype: &Datatype,
        representation: Representation,
    ) -> Result<()> {
        self.iset_view(Blocking, displacement, etype, filetype, representation, &Info::new())
    }

    /// `MPIX_File_iset_view`: [`File::set_view`] in any form, with hints. Later calls use the new view at once; if
    /// any member fails, the old one returns.
    pub fn iset_view<F: Form<'static>>(
        &self,
        form: F,
        displacement: Option<u64>,
        etype: &Datatype,
        filetype: &Datatype,
        representation: Representation,
        info: &Info,
    ) -> Result<F::Output<()>> {
        self.set_info(info);
        let views = View::new(self.mode(), displacement, [etype, filetype], representation).map(|view| {
            let new = Cursor { view: Arc::new(view), position: 0 };
            (std::mem::replace(&mut *lock(&self.open.cursor), new.clone()), new.view)
        });
        let queued = self.queue_for_pointer();
        self.enqueue(form, async move |guard, _| {
            let (pointer, _queued) = (&guard.open.pointer, queued);
            let own = views.as_ref().map(|_| [pointer.count()]);
            let gathered = allgather(guard.schedule, own.map_err(Error::clone)).await;
            let Ok((old, new)) = views else { return gathered.map(drop) };
            let settled = gathered.and_then(|gathered| {
                let current = pointer.position(gathered.max(0));
                pointer.set(gathered.max(0), 0);
                if displacement.is_none() {
                    let current = old.view.offset_of(current)?;
                    new.displacement.get_or_init(|| current);
                }
                Ok(())
            });
            let mut cursor = lock(&guard.open.cursor);
            if settled.is_err() && Arc::ptr_eq(&cursor.view, &new) {
                *cursor = old;
            }
            settled
        })
    }
}
