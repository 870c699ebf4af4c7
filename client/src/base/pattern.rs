//! The source and tag by which messages are matched within one object.
//!
//! The program's tags are not negative. The library's own are, and `MPI_ANY_TAG` never matches those.

use outrigger_proto::record::Envelope;

use crate::{Peer, Status};

/// A source and a tag. Those of a receive may be wildcards; those of a message are its *label*.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub(crate) struct Pattern {
    pub source: u32,
    pub tag: i32,
}

impl Pattern {
    pub const ANY_SOURCE: u32 = u32::MAX;
    pub const ANY_TAG: i32 = i32::MIN;
    pub const LEAST_COLLECTIVE_TAG: i32 = -(1 << 30);

    /// Whether a receive with this pattern matches a message with `label`.
    #[inline(always)]
    pub fn matches(self, label: Pattern) -> bool {
        (self.source == label.source || self.source == Pattern::ANY_SOURCE)
            && (self.tag == label.tag || self.tag == Pattern::ANY_TAG && label.tag >= 0)
    }

    /// Which of an object's matching queues it belongs to: 0 for the program's messages, 1 for the library's.
    #[inline(always)]
    pub fn queue(self) -> usize {
        usize::from(self.tag < 0 && self.tag != Pattern::ANY_TAG)
    }

    /// The label of a message.
    #[inline(always)]
    pub fn of(envelope: &Envelope) -> Pattern {
        Pattern { source: envelope.source, tag: envelope.tag }
    }

    /// The status of a message with this label.
    #[inline(always)]
    pub fn status(self, bytes: usize) -> Status {
        Status { source: Peer::Rank(self.source as usize), tag: Some(self.tag), bytes, cancelled: false }
    }
}
