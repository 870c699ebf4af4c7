//! Reading and writing many runs of a file by few system calls. All of this may block.
//!
//! Short runs that lie close together are read as one, holes included (data sieving), or are copied through a
//! [mapping](super::mapping). A write never touches a hole, which may be another's.

use std::ops::Range;

use super::mapping::MOST_RUNS;
use super::posix::Descriptor;
use super::transfer::Direction;
use super::view::StreamRange;
use crate::Result;

/// Two runs are close if they span no more: copying half as much costs about as much as a system call.
const CLOSE_BYTES: u64 = 16 << 10;
/// Fewer runs do not pay for a mapping, or for finding the ends of a block.
const FEWEST_RUNS: usize = 16;
/// Mapped writes must be no further apart on average, as a page fault costs about as much as a write.
const WRITE_PERIOD: u64 = 4 << 10;
/// Mapped reads must be further apart on average, or else it is quicker to copy the holes too.
const READ_PERIOD: u64 = 2 << 10;
/// A block is dense if its runs are short, and no less than one part in so many of it.
const DENSE_SHARE: u64 = 8;
/// A sieve that is filled from the page cache is best kept in the core's own cache.
const LOCAL_SIEVE_BYTES: usize = 256 << 10;
const CACHE_LINE: usize = 64;

fn length(run: &Range<u64>) -> usize {
    (run.end - run.start) as usize
}

fn span(runs: &[Range<u64>]) -> u64 {
    runs[runs.len() - 1].end - runs[0].start
}

fn are_close(last: &Range<u64>, next: &Range<u64>) -> bool {
    next.start >= last.end && next.end - last.start <= CLOSE_BYTES
}

/// How many bytes to skip at `address`, so that what follows lies in its cache line as the file's byte `offset` does.
/// Otherwise the kernel's copy is several times slower on some processors. It is less than [`SKEW_BYTES`].
pub(super) fn skew(address: *const u8, offset: u64) -> usize {
    (offset as usize).wrapping_sub(address.addr()) % CACHE_LINE
}

pub(super) const SKEW_BYTES: usize = CACHE_LINE;

impl Descriptor {
    /// Writes `data`, which is a `part` of a range of a stream.
    pub fn scatter(&mut self, range: &StreamRange, part: Range<usize>, mut data: &[u8]) -> Result<()> {
        let (mut runs, mut bytes) = (Vec::new(), 0);
        range.runs(part, |offset, length| {
            runs.push(offset..offset + length as u64);
            bytes += length;
            if runs.len() == MOST_RUNS {
                self.write_runs(&runs, take(&mut data, std::mem::take(&mut bytes)))?;
                runs.clear();
            }
            Ok(())
        })?;
        self.write_runs(&runs, data)
    }

    /// Writes `data` to the runs, one after the other.
    pub fn write_runs(&mut self, runs: &[Range<u64>], mut data: &[u8]) -> Result<()> {
        for close in runs.chunk_by(are_close).flat_map(|close| close.chunks(MOST_RUNS)) {
            let mut data = take(&mut data, close.iter().map(length).sum());
            let is_dense = close.len() >= FEWEST_RUNS && span(close) <= close.len() as u64 * WRITE_PERIOD;
            if is_dense && self.can_map(Direction::Write) {
                // A plain write of the last run makes the file long enough, as a mapping can't, and never shorter, as
                // setting its size could. It also sets its time, and is held to the limit on its size.
                let (last, others) = close.split_last().expect("there are runs");
                let (head, tail) = data.split_at(data.len() - length(last));
                self.write(last.start, tail)?;
                if self.write_mapped(others, head) {
                    continue;
                }
            }
            close.iter().try_for_each(|run| self.write(run.start, take(&mut data, length(run))))?;
        }
        Ok(())
    }
}

fn take<'a>(data: &mut &'a [u8], bytes: usize) -> &'a [u8] {
    data.split_off(..bytes).expect("the runs add up to the data")
}

/// Room in a `block` to read some bytes of the file into.
fn fitting<'a>(block: &'a mut Vec<u8>, bytes: &Range<u64>) -> &'a mut [u8] {
    if block.len() < length(bytes) + SKEW_BYTES {
        *block = vec![0; length(bytes).next_power_of_two() + SKEW_BYTES];
    }
    let skew = skew(block.as_ptr(), bytes.start);
    &mut block[skew..][..length(bytes)]
}

/// Reads runs that lie close together by one system call.
pub(super) struct Sieve<'a> {
    file: &'a mut Descriptor,
    /// The most that is read with its holes.
    limit: u64,
    /// Ascending runs that are yet to be read, and the sum of their lengths.
    runs: Vec<Range<u64>>,
    bytes: usize,
    block: Vec<u8>,
}

impl<'a> Sieve<'a> {
    pub fn new(file: &'a mut Descriptor, limit: usize) -> Sieve<'a> {
        let limit = if file.system.is_remote() { limit } else { limit.min(LOCAL_SIEVE_BYTES) };
        Sieve { file, limit: limit as u64, runs: Vec::new(), bytes: 0, block: Vec::new() }
    }

    /// Fills `room` from `start` in the range, up to the first byte that is beyond the end of the file.
    pub fn gather(&mut self, range: &StreamRange, start: usize, room: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while let Some((part, bytes)) = self.dense_block(range, start + done..start + room.len()) {
            let block = fitting(&mut self.block, &bytes);
            let found = self.file.read(bytes.start, block)?;
            let has_ended = found < block.len();
            let end = if has_ended { range.bytes_before(bytes.start + found as u64) } else { part.end };
            range.extract(part.start, &block[..found], &mut room[done..end - start]);
            done = end - start;
            if has_ended {
                return Ok(done);
            }
        }
        let mut has_ended = false;
        range.runs(start + done..start + room.len(), |offset, length| {
            let run = offset..offset + length as u64;
            if !has_ended && !self.takes(&run) {
                has_ended = !self.flush(room, &mut done)?;
            }
            if !has_ended {
                self.runs.push(run);
                self.bytes += length;
            }
            Ok(())
        })?;
        self.flush(room, &mut done)?;
        Ok(done)
    }

    /// The next block of what is `left` of a range, if it is so dense that its runs need not be looked at singly: which
    /// bytes of the range it holds, and where it is in the file.
    fn dense_block(&self, range: &StreamRange, left: Range<usize>) -> Option<(Range<usize>, Range<u64>)> {
        if left.is_empty() || !range.ascends || range.mean_run > CLOSE_BYTES / 2 || self.limit == 0 {
            return None;
        }
        let origin = range.offset_of(left.start);
        let part = left.start..left.end.min(range.bytes_before(origin + self.limit));
        let end = range.offset_of(part.end - 1) + 1;
        let is_dense = end - origin <= part.len() as u64 * DENSE_SHARE
            && part.len() as u64 >= FEWEST_RUNS as u64 * range.mean_run;
        is_dense.then_some((part, origin..end))
    }

    #[inline]
    fn takes(&self, run: &Range<u64>) -> bool {
        let (Some(first), Some(last)) = (self.runs.first(), self.runs.last()) else { return true };
        are_close(last, run)
            && (run.end - first.start <= self.limit || self.runs.len() < MOST_RUNS && self.suits_mapping())
    }

    /// Whether the waiting runs are mostly long holes.
    fn suits_mapping(&self) -> bool {
        let (count, span) = (self.runs.len(), span(&self.runs));
        (FEWEST_RUNS..=MOST_RUNS).contains(&count)
            && span > (count as u64 * READ_PERIOD).max(4 * self.bytes as u64)
            && self.file.can_map(Direction::Read)
    }

    /// Reads the waiting runs into `room` at `done`, and advances that. False at the end of the file.
    #[inline(never)]
    fn flush(&mut self, room: &mut [u8], done: &mut usize) -> Result<bool> {
        let Some(last) = self.runs.last() else { return Ok(true) };
        let room = &mut room[*done..][..self.bytes];
        let is_read = self.suits_mapping()
            && last.end <= self.file.cached_len()?
            && self.file.read_mapped(&self.runs, room);
        let found = if is_read {
            room.len()
        } else if self.runs.len() > 1 && span(&self.runs) <= self.limit {
            self.read_with_holes(room)?
        } else {
            self.read_each(room)?
        };
        *done += found;
        self.runs.clear();
        Ok(found == std::mem::take(&mut self.bytes))
    }

    fn read_with_holes(&mut self, room: &mut [u8]) -> Result<usize> {
        let (origin, mut done) = (self.runs[0].start, 0);
        let block = fitting(&mut self.block, &(origin..origin + span(&self.runs)));
        let found = self.file.read(origin, block)?;
        for run in &self.runs {
            let [start, end] = [run.start, run.end].map(|offset| found.min((offset - origin) as usize));
            room[done..][..end - start].copy_from_slice(&block[start..end]);
            done += end - start;
        }
        Ok(done)
    }

    fn read_each(&self, room: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        for run in &self.runs {
            let found = self.file.read(run.start, &mut room[done..][..length(run)])?;
            done += found;
            if found < length(run) {
                break;
            }
        }
        Ok(done)
    }
}
