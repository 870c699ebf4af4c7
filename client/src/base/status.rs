//! Whom a message is for or from, and what a finished operation reports.

/// The other end of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// A rank of the communicator; on an intercommunicator, of its remote group.
    Rank(usize),
    /// `MPI_ANY_SOURCE`, for a receive or a probe.
    Any,
    /// `MPI_PROC_NULL`: the operation ends at once and moves nothing.
    Null,
}

impl From<usize> for Peer {
    #[inline]
    fn from(rank: usize) -> Peer {
        Peer::Rank(rank)
    }
}

/// A topology gives `None` for a neighbour beyond its edge.
impl From<Option<usize>> for Peer {
    #[inline]
    fn from(rank: Option<usize>) -> Peer {
        rank.map_or(Peer::Null, Peer::Rank)
    }
}

/// `MPI_ANY_TAG`. Any other tag is a number from 0 to [`MAX_TAG`].
pub const ANY_TAG: Option<i32> = None;
/// `MPI_TAG_UB`: the largest tag.
pub const MAX_TAG: i32 = i32::MAX;

/// `MPI_Status`: what a receive, a probe or a file access reports. An error is returned beside it, not in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The rank that sent the message.
    pub source: Peer,
    /// The message's tag, or [`ANY_TAG`] if there was no message.
    pub tag: Option<i32>,
    /// How many bytes were received, read or written. A probe gives the length of the message.
    pub bytes: usize,
    /// `MPI_Test_cancelled`: whether a cancel ended the operation before it was matched.
    pub cancelled: bool,
}

impl Status {
    /// The status of an operation that has nothing to report, such as a send.
    pub const EMPTY: Status = Status { source: Peer::Any, tag: ANY_TAG, bytes: 0, cancelled: false };
    /// The status of a receive from [`Peer::Null`].
    pub const NULL: Status = Status { source: Peer::Null, ..Status::EMPTY };
    /// The status of an operation that was cancelled.
    pub const CANCELLED: Status = Status { cancelled: true, ..Status::EMPTY };

    /// `MPI_Get_count`: how many whole values of `T` the data makes.
    pub fn count<T>(&self) -> usize {
        self.bytes.checked_div(size_of::<T>()).unwrap_or(0)
    }
}
