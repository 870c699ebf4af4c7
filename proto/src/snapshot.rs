//! What a rank tells `outrigger status` about itself, when it is asked through its [`SnapshotPage`].
//!
//! [`SnapshotPage`]: crate::shm::SnapshotPage

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::stack::{CodeAddress, CodeFile};
use crate::{Members, Proc};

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
    /// The tests and probes that it has called again and again while it was asked, with nothing coming in.
    pub polls: Vec<Wait>,
    /// When a wait that sleeps last had anything to do. `None` if it has just now.
    pub quiet_since: Option<SystemTime>,
    /// How many of the program's messages it holds that no receive has matched.
    pub unexpected: u64,
    /// The memory that such messages take, the library's own included.
    pub unexpected_bytes: u64,
    /// How far it has come in the collectives of its first objects, by their keys.
    pub counters: Vec<(u64, Counters)>,
    /// Whether a thread runs that neither waits nor polls.
    pub is_computing: bool,
    /// Whether its waits may yet be ended by another of its threads, by a file system or by another job.
    pub may_be_woken: bool,
    /// The stacks of the threads that neither wait nor poll, if the question wants those. Each has the number of threads
    /// that share it, and is empty if it could not be taken.
    pub stacks: Vec<(u32, Vec<CodeAddress>)>,
    /// The files that all frames refer to.
    pub code: Vec<CodeFile>,
    /// A place in the library's code, by which its frames are told from the program's.
    pub library: CodeAddress,
}

/// For each of an object's sequences of collectives, how many a member has entered, modulo [`Ordinal::MODULUS`].
pub type Counters = [u32; 5];

/// The place of a collective in its object's order. It is the same in all members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ordinal {
    /// An index into [`Counters`].
    pub sequence: u8,
    /// What that counter is once a member has entered.
    pub number: u32,
}

impl Ordinal {
    /// Counters start again here.
    pub const MODULUS: u32 = 1 << 29;

    /// Whether a member with these counters has entered the collective. It may have left it since.
    pub fn is_reached(self, counters: &Counters) -> bool {
        let counter = counters.get(usize::from(self.sequence));
        counter.is_some_and(|counter| {
            counter.wrapping_sub(self.number) % Ordinal::MODULUS < Ordinal::MODULUS / 2
        })
    }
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

/// A thread that sleeps in the library, or polls it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    /// When it went to sleep, or was first seen to poll.
    pub since: SystemTime,
    /// The operations that it waits for.
    pub on: Sample<Activity>,
    /// Whether the end of any one of them will do.
    pub is_any: bool,
    /// Innermost first. It is empty if the thread did not get to take it.
    pub stack: Vec<CodeAddress>,
}

/// An operation that is under way.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    /// Such as `receive` or `barrier`.
    pub what: String,
    /// The name of its communicator, window or file, or else a description.
    pub object: Option<String>,
    /// The processes that it needs something of. For a wildcard or an exchange, this one is among them.
    pub peers: Members,
    /// Whether any one of them will do.
    pub is_wildcard: bool,
    /// The tag of a message.
    pub tag: Option<i32>,
    /// The same in all members of one exchange. Of the peers, it needs only those that have yet to enter.
    pub exchange: Option<u64>,
    /// The length of a message that is being sent.
    pub bytes: Option<u64>,
    /// What it needs of its peers.
    pub awaits: Awaits,
    /// Of a receive or a probe: an unexpected message that would match, but for one thing.
    pub near_miss: Option<NearMiss>,
    /// The collective that it is, or is a step of.
    pub collective: Option<Collective>,
}

/// What an operation needs in order to go on. Of an operation's steps, the last in this order speaks for all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Awaits {
    /// A call that its peers have yet to make.
    #[default]
    Call,
    /// It is a send that ends only once a receive has matched it.
    Receive,
    /// No call of its peers: data is on its way, or it waits for a lock that anyone may hold.
    Other,
    /// It is a send for which the way to the receiver has no room.
    Room,
    /// It is a send whose receiver has paused this rank, as it holds too many unexpected messages.
    FlowControl,
}

/// An unexpected message, beside a receive that it does not match.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NearMiss {
    /// The one thing in which they differ.
    pub differs: Difference,
    /// The name of its communicator, or else a description.
    pub object: String,
    /// Its sender.
    pub from: Proc,
    /// Its tag.
    pub tag: i32,
    /// Its length.
    pub bytes: u64,
}

/// A part of a message's envelope. The first is the likeliest mistake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Difference {
    /// Its tag.
    Tag,
    /// Its communicator.
    Communicator,
    /// Its sender.
    Source,
}

/// Which collective an operation belongs to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Collective {
    /// The key of its object, which is the same in all members.
    pub object: u64,
    /// The members that are not known to be dead.
    pub members: Members,
    /// Its place among the object's collectives.
    pub ordinal: Ordinal,
}

impl Snapshot {
    /// Encodes the snapshot in at most `limit` bytes, for which its lists are cut short as need be.
    pub fn to_bytes(mut self, limit: usize) -> Vec<u8> {
        loop {
            let bytes = postcard::to_stdvec(&self).expect("a snapshot can be serialized");
            if bytes.len() <= limit {
                return bytes;
            }
            self.shorten().expect("the counts alone fit");
        }
    }

    /// Leaves out what would be missed least. `None` if there is nothing left but counts.
    fn shorten(&mut self) -> Option<()> {
        let waits = self.waits.iter_mut().chain(&mut self.polls);
        let samples = waits.map(|wait| &mut wait.on).chain([&mut self.pending]);
        let longest = samples.max_by_key(|sample| sample.first.len()).filter(|most| most.first.len() > 1);
        (longest.and_then(|most| most.first.pop()).map(drop))
            .or_else(|| (self.stacks.len() > 1).then(|| drop(self.stacks.pop())))
            .or_else(|| self.pending.first.pop().map(drop))
            .or_else(|| (self.waits.len() > 1).then(|| drop(self.waits.pop())))
            .or_else(|| self.polls.pop().map(drop))
            .or_else(|| self.waits.first_mut()?.on.first.pop().map(drop))
            .or_else(|| self.code.pop().map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_that_is_too_long_keeps_its_counts() {
        let activity = Activity { what: "receive".repeat(20), ..Activity::default() };
        let sample = Sample { count: 99, first: vec![activity; 8] };
        let waits =
            vec![Wait { since: SystemTime::now(), on: sample.clone(), is_any: false, stack: Vec::new() }; 2];
        let bytes = Snapshot { windows: 3, pending: sample, waits, ..Snapshot::default() }.to_bytes(600);
        let read: Snapshot = postcard::from_bytes(&bytes).unwrap();
        assert!(bytes.len() <= 600 && read.waits.iter().all(|wait| wait.on.first.len() == 1));
        assert_eq!((read.windows, read.pending.count, read.waits.len()), (3, 99, 2));
    }

    #[test]
    fn an_ordinal_is_reached_across_the_counters_new_start() {
        let last = Ordinal { sequence: 0, number: Ordinal::MODULUS - 1 };
        assert!(last.is_reached(&[Ordinal::MODULUS - 1; 5]) && last.is_reached(&[3; 5]));
        assert!(!Ordinal { sequence: 0, number: 1 }.is_reached(&[Ordinal::MODULUS - 1; 5]));
    }
}
