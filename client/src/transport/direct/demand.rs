//! When a pair of ranks counts as busy.

use outrigger_proto::attach::DirectMode;

/// A lane costs about as much to open as so many records lose in the relay.
const FIRST_THRESHOLD: u32 = 16;
const LAST_THRESHOLD: u32 = 1 << 14;
/// So many bytes count as one more record.
const RECORD_BYTES: usize = 16 << 10;

/// Counts what goes to one peer through the relay.
pub(in crate::transport) struct Demand {
    count: u32,
    threshold: u32,
}

impl Demand {
    pub fn new(mode: DirectMode) -> Demand {
        let threshold = match mode {
            DirectMode::Off => u32::MAX,
            DirectMode::Auto => FIRST_THRESHOLD,
            DirectMode::Always => 1,
        };
        Demand { count: 0, threshold }
    }

    /// Counts a record. True if it is time to ask for a lane, which the next time takes more.
    #[inline]
    pub fn add(&mut self, bytes: usize) -> bool {
        self.count = self.count.saturating_add(1 + (bytes / RECORD_BYTES) as u32);
        let is_due = self.count >= self.threshold && self.threshold != u32::MAX;
        if is_due {
            (self.count, self.threshold) = (0, (self.threshold + self.threshold / 2).min(LAST_THRESHOLD));
        }
        is_due
    }
}
