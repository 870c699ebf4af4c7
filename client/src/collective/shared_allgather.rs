//! The blocking allgather of long blocks on one node: each owner copies its block to shared memory once, and the
//! others copy it from there. Messages would copy it twice for each of them.
//!
//! Blocks go segment by segment, each announced in one exchange. A rank has two slots, which segments
//! use in turn: a rank that posts for one segment has read the one before.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Blocks;
use super::slots::PoolSlots;
use crate::progress::Schedule;
use crate::protocol::exchange::Sequence;
use crate::runtime::Needs;
use crate::{Class, Datatype, Error, Result};

const SEGMENT_BYTES: usize = 128 << 10;

/// What a rank posts for each segment.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct SegmentPost {
    /// Where the segment lies in its pool.
    offset: u64,
    /// The length of its whole block.
    bytes: u64,
}

/// This rank's block is in its room.
pub(super) async fn allgather<'s>(schedule: Schedule<'s>, rooms: &Blocks<'s>) -> Result<()> {
    let object = schedule.object();
    let (own, mut slots) = (rooms.get(object.rank), PoolSlots::new(schedule, 2));
    schedule.check(Needs::Everyone)?;
    let segment = |bytes: usize, position| bytes.saturating_sub(position).min(SEGMENT_BYTES);
    let in_pool =
        |rank, offset, bytes| schedule.in_pool(object.group().proc(rank), offset, bytes, Datatype::byte());
    // A room that is too short is this rank's error, and leaves no other waiting.
    let mut fits = Ok(());
    for turn in 0.. {
        let (position, mut post) =
            (turn * SEGMENT_BYTES, SegmentPost { offset: 0, bytes: own.bytes() as u64 });
        if let length @ 1.. = segment(own.bytes(), position) {
            post.offset = slots.beside(turn, length, &own)?;
            own.pack_into(position, &in_pool(object.rank, post.offset, length)?);
        }
        let posts = schedule.exchange(Sequence::Collective, post.as_bytes(), Needs::Everyone).await?;
        let mut is_over = own.bytes() <= position;
        for rank in (object.rank + 1..object.size()).chain(0..object.rank) {
            let SegmentPost { offset, bytes } = SegmentPost::read_from_bytes(&posts[rank].0)
                .map_err(|_| Error::new(Class::NotSame, "a rank is in another call, or has another count"))?;
            let (bytes, room) = (bytes as usize, rooms.get(rank));
            is_over &= bytes <= position;
            if bytes > room.bytes() && position == 0 {
                let detail = format!("{bytes} bytes came for a buffer of {}", room.bytes());
                fits = Err(Error::new(Class::Truncate, detail));
            }
            if let length @ 1.. = segment(bytes.min(room.bytes()), position) {
                room.unpack_from(position, &in_pool(rank, offset, length)?);
                schedule.engine().links.count_shared_read(length);
            }
        }
        if is_over {
            break;
        }
    }
    slots.free();
    fits
}
