//! Whether a neighbour's core shares a cache with this one, which decides how [bytes are copied](outrigger_proto::shm::copy_past_caches)
//! to it.
//!
//! Ranks that are not bound move, and so do a virtual machine's cores, whose topology is hidden too. So the sender now and then
//! times its load of a word that the neighbour has just stored.

use std::time::{Duration, Instant};

use outrigger_proto::attach::Crowding;
use outrigger_proto::shm::{Writer, has_split_caches};

/// A shorter copy is over before the way matters.
pub(super) const LEAST_BYTES: usize = 1 << 10;
/// A line takes about 25 ns within a group of cores, and over 100 from another.
const FAR: Duration = Duration::from_nanos(65);
/// So many samples in a row settle the matter, and one more than that changes it.
const SETTLED: i8 = 2;
/// Once it is settled, one of so many copies takes a sample.
const PERIOD: u8 = 16;

pub(super) struct Distance {
    /// The processor has such groups of cores, and no rank waits for a core. Otherwise the ranks keep moving.
    matters: bool,
    /// The far samples less the near ones.
    votes: i8,
    until_sample: u8,
    last_read: u32,
}

impl Distance {
    pub fn new(crowding: Crowding) -> Distance {
        let matters = has_split_caches() && crowding != Crowding::Ranks;
        Distance { matters, votes: 0, until_sample: 0, last_read: 0 }
    }

    /// For a copy of `bytes` to the reader of `ring`.
    #[inline]
    pub fn is_far(&mut self, ring: &Writer, bytes: usize) -> bool {
        if bytes < LEAST_BYTES || !self.matters {
            return false;
        }
        match self.until_sample.checked_sub(1) {
            Some(left) => self.until_sample = left,
            None => self.sample(ring),
        }
        self.votes > 0
    }

    #[cold]
    fn sample(&mut self, ring: &Writer) {
        // The clock's own lines must not count.
        let [_, before, start] = [(); 3].map(|()| Instant::now());
        let read = std::hint::black_box(ring.read());
        let time = start.elapsed().saturating_sub(start - before);
        // Otherwise the line was here already.
        if read != std::mem::replace(&mut self.last_read, read) && read != ring.last_read() {
            self.votes = (self.votes + if time > FAR { 1 } else { -1 }).clamp(-SETTLED, SETTLED);
        }
        self.until_sample = if self.votes.abs() == SETTLED { PERIOD } else { 0 };
    }
}
