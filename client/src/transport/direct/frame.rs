//! How records lie in a lane's stream of bytes.
//!
//! Each follows a [`FrameHeader`], and is padded so that the next one is aligned as in a ring.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The most of a message that goes before its receiver has answered. Sending so much takes longer than a round trip, so
/// the answer is there in time, and a longer message has no step in its time.
pub(super) const HEAD_BYTES: usize = 256 << 10;
/// The longest record that may have to be read whole: a head, and what goes before it.
pub(super) const RECORD_BYTES: usize = HEAD_BYTES + 64;
/// The longest fragment. Other records wait for at most one.
pub(super) const FRAGMENT_BYTES: usize = 2 << 20;
pub(super) const ALIGNMENT: usize = size_of::<u64>();

/// The kind of the frame that ends a stream.
pub(super) const END: u8 = 0;
/// The kind of a frame that only moves the next one.
pub(super) const GAP: u8 = 0x3f;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct FrameHeader {
    pub len: u32,
    pub kind: u8,
    _aligned: [u8; 3],
}

impl FrameHeader {
    pub fn new(kind: u8, len: usize) -> FrameHeader {
        FrameHeader { len: len as u32, kind, _aligned: [0; 3] }
    }
}

/// How many bytes after so many reach a multiple of [`ALIGNMENT`].
pub(super) fn padding(len: usize) -> usize {
    len.next_multiple_of(ALIGNMENT) - len
}
