//! The places of an access, as groups of equal runs at a constant stride.
//!
//! So a column of a matrix takes as little room in a record as a row, and its target moves it in one loop.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Run;

/// Runs of one length in a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided {
    /// Where the first starts.
    pub offset: u64,
    /// The length of each.
    pub bytes: usize,
    /// How many there are, at least one.
    pub count: usize,
    /// From the start of one to that of the next.
    pub stride: i32,
}

/// A [`Strided`] as a record has it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct StridedHeader {
    offset: u64,
    bytes: u16,
    count: u16,
    stride: i32,
}

impl Strided {
    /// A lone run.
    #[inline]
    pub fn run(offset: u64, bytes: usize) -> Strided {
        Strided { offset, bytes, count: 1, stride: 0 }
    }

    /// The bytes of all its runs.
    #[inline]
    pub fn total(self) -> usize {
        self.bytes * self.count
    }

    #[inline]
    fn offset_of(self, index: usize) -> u64 {
        self.offset.wrapping_add_signed(i64::from(self.stride).wrapping_mul(index as i64))
    }

    /// Its runs, in order.
    #[inline]
    pub fn runs(self) -> impl Iterator<Item = Run> {
        (0..self.count).map(move |index| Run { offset: self.offset_of(index), bytes: self.bytes as u64 })
    }

    /// From its lowest byte to its highest.
    #[inline]
    pub fn hull(self) -> Run {
        let between = u64::from(self.stride.unsigned_abs()) * (self.count as u64 - 1);
        let offset = if self.stride < 0 { self.offset.wrapping_sub(between) } else { self.offset };
        Run { offset, bytes: between + self.bytes as u64 }
    }

    /// For a record, which its runs must fit.
    #[inline]
    pub fn header(self) -> StridedHeader {
        let short = |number: usize| number.try_into().expect("a record is shorter than 64 KiB");
        StridedHeader {
            offset: self.offset,
            bytes: short(self.bytes),
            count: short(self.count),
            stride: self.stride,
        }
    }

    /// Makes `next` a part of this, if it is one run that follows on or keeps to the stride.
    #[inline]
    pub fn try_join(&mut self, next: Strided) -> bool {
        let step = next.offset.wrapping_sub(self.offset_of(self.count - 1)) as i64;
        match (self.count, next.count, i32::try_from(step)) {
            (1, 1, _) if step == self.bytes as i64 => self.bytes += next.bytes,
            (count, 1, Ok(stride)) if next.bytes == self.bytes && (count == 1 || stride == self.stride) => {
                (self.count, self.stride) = (count + 1, stride)
            }
            _ => return false,
        }
        true
    }
}

impl StridedHeader {
    /// `None` if it has no runs.
    #[inline]
    pub fn read(bytes: &[u8]) -> Option<Strided> {
        let StridedHeader { offset, bytes, count, stride } = StridedHeader::read_from_bytes(bytes).ok()?;
        (count > 0).then_some(Strided { offset, bytes: bytes.into(), count: count.into(), stride })
    }
}

/// Cuts a list of places, none of them empty, into pieces.
pub struct Pieces<'a> {
    rest: &'a [Strided],
    /// How many runs of the first have been taken, and how many bytes of the next run.
    runs: usize,
    bytes: usize,
}

impl<'a> Pieces<'a> {
    /// Starts at the front of `places`.
    #[inline]
    pub fn of(places: &'a [Strided]) -> Pieces<'a> {
        Pieces { rest: places, runs: 0, bytes: 0 }
    }

    /// Whether all has been taken.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// The next piece, of at most `most` bytes: whole runs, or a part of one. `None` if that would be empty.
    #[inline]
    pub fn take(&mut self, most: usize) -> Option<Strided> {
        let &first = self.rest.first().filter(|_| most > 0)?;
        let (offset, left) = (first.offset_of(self.runs), first.count - self.runs);
        let piece = if self.bytes > 0 || first.bytes > most || left == 1 {
            Strided::run(offset.wrapping_add(self.bytes as u64), most.min(first.bytes - self.bytes))
        } else {
            Strided { offset, count: left.min(most / first.bytes), ..first }
        };
        self.bytes += piece.bytes;
        if self.bytes == first.bytes {
            (self.runs, self.bytes) = (self.runs + piece.count, 0);
        }
        if self.runs == first.count {
            (self.rest, self.runs) = (&self.rest[1..], 0);
        }
        Some(piece)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes_of(places: &[Strided]) -> Vec<u64> {
        places
            .iter()
            .flat_map(|place| place.runs())
            .flat_map(|run| run.offset..run.offset + run.bytes)
            .collect()
    }

    #[test]
    fn joining_and_cutting_keep_the_bytes_and_their_order() {
        for mut rng in (0..500).map(fastrand::Rng::with_seed) {
            let (mut offset, mut runs, mut joined) = (1000, Vec::new(), Vec::<Strided>::new());
            for _ in 0..40 {
                offset =
                    u64::wrapping_add_signed(offset, rng.choice([4, 4, 8, 8, 8, 0, -8, 1 << 32]).unwrap());
                let run = Strided::run(offset, rng.choice([4, 4, 4, 8, 30]).unwrap());
                runs.push(run);
                if !joined.last_mut().is_some_and(|last| last.try_join(run)) {
                    joined.push(run);
                }
            }
            let (mut pieces, mut cut) = (Pieces::of(&joined), Vec::new());
            while !pieces.is_empty() {
                let most = rng.usize(..40);
                cut.extend(pieces.take(most).inspect(|piece| assert!((1..=most).contains(&piece.total()))));
            }
            assert!(joined.len() < runs.len() && bytes_of(&cut) == bytes_of(&runs));
            for piece in cut {
                let (bytes, Run { offset, bytes: span }) = (bytes_of(&[piece]), piece.hull());
                assert_eq!(
                    [bytes.iter().min(), bytes.iter().max()],
                    [Some(&offset), Some(&(offset + span - 1))]
                );
                assert_eq!(StridedHeader::read(piece.header().as_bytes()), Some(piece));
            }
        }
    }
}
