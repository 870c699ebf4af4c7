//! Whom a message is for or from, and what a finished operation reports.

/// The other end of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Rank(usize),
    /// `MPI_ANY_SOURCE`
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
pub const MAX_TAG: i32 = i32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub source: Peer,
    pub tag: Option<i32>,
    /// How much data was received, read or written.
    pub bytes: usize,
    pub cancelled: bool,
}

impl Status {
    /// Of an operation that has nothing to report.
    pub const EMPTY: Status = Status { source: Peer::Any, tag: ANY_TAG, bytes: 0, cancelled: false };
    /// Of a receive from [`Peer::Null`].
    pub const NULL: Status = Status { source: Peer::Null, ..Status::EMPTY };
    pub const CANCELLED: Status = Status { cancelled: true, ..Status::EMPTY };

    /// How many whole values of `T` the data makes.
    pub fn count<T>(&self) -> usize {
        self.bytes.checked_div(size_of::<T>()).unwrap_or(0)
    }
}
