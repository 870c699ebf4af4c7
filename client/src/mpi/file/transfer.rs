//! Moving data between a buffer and a range of a view's stream. All of this may block.
//!
//! Data that lies in memory as it does in the stream moves directly; other data goes through a bounce
//! buffer.

use std::ops::Range;
use std::sync::Arc;

use super::posix::Descriptor;
use super::runs::Sieve;
use super::system::FileSystem;
use super::view::{StreamRange, View};
use crate::base::buffer::Buffer;
use crate::{Result, ensure};

const BOUNCE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Read,
    Write,
}

/// One read or write, all but its position.
pub(super) struct FileTransfer<'a> {
    pub view: Arc<View>,
    pub direction: Direction,
    pub buffer: Buffer<'a>,
    /// Its length in the stream.
    pub bytes: usize,
    pub is_atomic: bool,
    /// The most that one read of several runs may span.
    pub sieve_bytes: usize,
}

impl<'a> FileTransfer<'a> {
    pub fn new(view: Arc<View>, direction: Direction, buffer: Buffer<'a>) -> Result<FileTransfer<'a>> {
        let bytes = view.representation().bytes_of(&buffer, direction)?;
        let is_lost = direction == Direction::Write && bytes > 0 && view.is_empty();
        ensure!(!is_lost, Type, "the view's filetype is empty, so {bytes} bytes can't be written");
        let bytes = if view.is_empty() { 0 } else { bytes };
        Ok(FileTransfer { view, direction, buffer, bytes, is_atomic: false, sieve_bytes: 0 })
    }

    /// Runs from `start` in the stream, and gives how many bytes of the buffer's data have been moved.
    pub fn run(&self, file: &mut Descriptor, start: u64) -> Result<usize> {
        let Some(range) = self.range(start)? else { return Ok(0) };
        let work = |file: &mut Descriptor| match self.direction {
            Direction::Read => self.read(file, &range),
            Direction::Write => self.write(file, &range).map(|()| self.buffer.bytes()),
        };
        if self.is_atomic || file.system == FileSystem::Nfs {
            file.locked(range.file_span()?, self.direction, work)
        } else {
            work(file)
        }
    }

    /// What it covers from `start` in the stream, unless it is empty.
    pub fn range(&self, start: u64) -> Result<Option<StreamRange>> {
        (self.bytes > 0).then(|| self.view.range(start, self.bytes)).transpose()
    }

    pub fn converts(&self) -> bool {
        self.view.representation().converts(self.direction)
    }

    /// The buffer's memory, if that is just the stream.
    fn direct(&self) -> Option<*mut [u8]> {
        let offset =
            self.buffer.datatype().contiguous_offset(self.buffer.count()).filter(|_| !self.converts())?;
        Some(std::ptr::slice_from_raw_parts_mut(self.buffer.base().wrapping_offset(offset), self.bytes))
    }

    /// The size of one item in the stream.
    fn item_bytes(&self) -> usize {
        self.bytes / self.buffer.count()
    }

    /// The parts of the stream that pass through the bounce buffer. Conversion needs whole items.
    fn bounce_parts(&self) -> impl Iterator<Item = Range<usize>> {
        let step = BOUNCE_BYTES.next_multiple_of(if self.converts() { self.item_bytes() } else { 1 });
        (0..self.bytes).step_by(step).map(move |start| start..self.bytes.min(start + step))
    }

    fn write(&self, file: &mut Descriptor, range: &StreamRange) -> Result<()> {
        if let Some(memory) = self.direct() {
            // SAFETY: the buffer's maker vouched for its items.
            return file.scatter(range, 0..self.bytes, unsafe { &*memory });
        }
        let mut bounce = Vec::new();
        self.bounce_parts().try_for_each(|part| {
            bounce.resize(part.len(), 0);
            if self.converts() {
                let [first, items] = [part.start, part.len()].map(|bytes| bytes / self.item_bytes());
                self.view.representation().encode(&self.buffer, first, items, &mut bounce)?;
            } else {
                self.buffer.pack(part.start, &mut bounce);
            }
            file.scatter(range, part, &bounce)
        })
    }

    fn read(&self, file: &mut Descriptor, range: &StreamRange) -> Result<usize> {
        let mut sieve = Sieve::new(file, self.sieve_bytes);
        if let Some(memory) = self.direct() {
            // SAFETY: the buffer's maker vouched for its items, and lent them for writing.
            return sieve.gather(range, 0, unsafe { &mut *memory });
        }
        let (mut bounce, mut done) = (Vec::new(), 0);
        for part in self.bounce_parts() {
            bounce.resize(part.len(), 0);
            let found = sieve.gather(range, part.start, &mut bounce)?;
            let data = &mut bounce[..found];
            if self.converts() {
                let [first, items] = [part.start, found].map(|bytes| bytes.div_ceil(self.item_bytes()));
                done += self.view.representation().decode(&self.buffer, first, items, data)?;
            } else {
                self.buffer.unpack(done, data);
                done += found;
            }
            if found < part.len() {
                break;
            }
        }
        Ok(done)
    }
}
