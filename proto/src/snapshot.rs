//! What a rank tells `outrigger status` about itself, when it is asked through its [`SnapshotPage`].
//!
//! [`SnapshotPage`]: crate::shm::SnapshotPage

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::Members;

/// What a rank holds and waits for, at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// How many communicators it has.
    pub communicators: u64,
    /// How many windows it has.
    pub windows: u64,
    /// How many files it has open.
    pub files: u64,
    /// How many of its objects have been revoked so far, freed ones included.
    pub revoked: u64,
    /// How many ranks of the job it knows to be dead.
    pub deaths: u64,
    /// The program's operations that have started and not ended.
    pub pending: Sample<Activity>,
    /// One for each thread whose wait has gone to sleep.
    pub waits: Vec<Wait>,
}

/// The first few of what may be very many.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample<T> {
    /// How many there are in all.
    pub count: u64,
    /// The first of them.
    pub first: Vec<T>,
}

impl<T> Default for Sample<T> {
    fn default() -> Sample<T> {
        Sample { count: 0, first: Vec::new() }
    }
}

/// A thread that sleeps in the library.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    /// When it went to sleep.
    pub since: SystemTime,
    /// The operations that it waits for.
    pub on: Sample<Activity>,
}

/// An operation that is under way.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    /// Such as `receive` or `barrier`.
    pub what: String,
    /// The name of its communicator, window or file, or else a description.
    pub object: Option<String>,
    /// The processes that it needs something of.
    pub peers: Members,
    /// Whether any one of them will do.
    pub is_wildcard: bool,
    /// The tag of a message.
    pub tag: Option<i32>,
    /// The same in all members of one exchange. Of the peers, it needs only those that have yet to enter.
    pub exchange: Option<u64>,
}

impl Snapshot {
    /// Encodes the snapshot in at most `limit` bytes, for which the samples are cut short as need be.
    pub fn to_bytes(mut self, limit: usize) -> Vec<u8> {
        loop {
            let bytes = postcard::to_stdvec(&self).expect("a snapshot can be serialized");
            if bytes.len() <= limit {
                return bytes;
            }
            let samples = self.waits.iter_mut().map(|wait| &mut wait.on).chain([&mut self.pending]);
            if samples.max_by_key(|sample| sample.first.len()).and_then(|most| most.first.pop()).is_none() {
                self.waits.pop().expect("the counts alone fit");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_that_is_too_long_keeps_its_counts() {
        let activity = Activity { what: "receive".repeat(20), ..Activity::default() };
        let sample = Sample { count: 99, first: vec![activity; 8] };
        let waits = vec![Wait { since: SystemTime::now(), on: sample.clone() }; 2];
        let bytes = Snapshot { windows: 3, pending: sample, waits, ..Snapshot::default() }.to_bytes(500);
        let read: Snapshot = postcard::from_bytes(&bytes).unwrap();
        assert!(bytes.len() <= 500 && read.waits.iter().all(|wait| wait.on.first.len() == 1));
        assert_eq!((read.windows, read.pending.count, read.waits.len()), (3, 99, 2));
    }
}
