//! How a record travels between ranks of different nodes.
//!
//! The sender writes it to its outbound ring, behind a [`Route`] that names the receiver. The daemons carry
//! its kind and body unchanged and in order. The receiver finds it in its inbound ring, behind a route that
//! names the sender. A record for a rank that is gone is dropped.
//!
//! Ranks limit what they have in flight to each other, and the daemons hold them to a quota above that.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Proc;

/// The longest record in an outbound or inbound ring, its route included.
pub const RECORD_LIMIT: usize = (64 << 10) - 8;

/// A flag in a record's kind: the record can't wait until the receiver next calls the library. Whoever puts
/// it in the receiver's ring also wakes the receiver's progress thread.
pub const URGENT: u8 = 0x80;

/// A flag in a record's kind: the receiver's daemon answers the record, by [`crate::rma::Server`].
pub const SERVED: u8 = 0x40;

/// The first 8 bytes of each record in an outbound or inbound ring.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Route {
    /// The receiver in an outbound ring, and the sender in an inbound one.
    pub peer: Proc,
    _aligned: u32,
}

impl Route {
    /// The route to or from `peer`.
    #[inline]
    pub fn new(peer: Proc) -> Route {
        Route { peer, _aligned: 0 }
    }
}
