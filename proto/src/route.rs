//! How a record travels between ranks of different nodes.
//!
//! The sender writes it to its outbound ring behind a [`Route`] that names the receiver. The daemons
//! carry kind and body unchanged and in order, and the receiver finds it in its inbound ring behind
//! a route that names the sender. A record for a rank that is gone is dropped.
//!
//! Ranks limit what they have in flight to each other, and the daemons hold them to a quota above that.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Proc;

/// The longest record in an outbound or inbound ring, its route included.
pub const RECORD_LIMIT: usize = (64 << 10) - 8;

/// In a record's kind: it cannot wait until the receiver next calls the library, so whoever puts it
/// in the receiver's ring rings the progress thread's doorbell too.
pub const URGENT: u8 = 0x80;

/// In a record's kind: the receiver's daemon answers it, by [`crate::rma::Server`].
pub const SERVED: u8 = 0x40;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Route {
    pub peer: Proc,
    _aligned: u32,
}

impl Route {
    #[inline]
    pub fn new(peer: Proc) -> Route {
        Route { peer, _aligned: 0 }
    }
}
