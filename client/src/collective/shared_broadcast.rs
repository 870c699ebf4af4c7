//! Long blocks that all ranks of a node want: each owner copies its block to shared memory once, and the
//! others copy it from there. Messages would copy it twice for each of them.
//!
//! Blocks go segment by segment, each announced in one exchange. A rank's shared buffer has two halves, which segments
//! use in turn: a rank that posts for one segment has read the one before.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::shared_allreduce::release;
use crate::base::buffer::Buffer;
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

/// Shares `own`, and copies the block of each rank for which there is a `room`.
pub(super) async fn broadcast_blocks<'s>(
    schedule: Schedule<'s>,
    own: Option<&Buffer<'s>>,
    room: impl Fn(usize) -> Option<Buffer<'s>>,
) -> Result<()> {
    let (object, bytes) = (schedule.object(), own.map_or(0, Buffer::bytes));
    schedule.check(Needs::Everyone)?;
    let (shared, _) = schedule.engine().heap.allocate(bytes.min(2 * SEGMENT_BYTES))?;
    let segment = |bytes: usize, position| bytes.saturating_sub(position).min(SEGMENT_BYTES);
    let in_pool =
        |rank, offset, bytes| schedule.in_pool(object.group().proc(rank), offset, bytes, Datatype::byte());
    // A room that is too short is this rank's error, and leaves no other waiting.
    let mut fits = Ok(());
    let outcome = async {
        for position in (0..).step_by(SEGMENT_BYTES) {
            let offset = shared + (position % (2 * SEGMENT_BYTES)) as u64;
            if let Some(own) = own.filter(|_| position < bytes) {
                own.pack_into(position, &in_pool(object.rank, offset, segment(bytes, position))?);
            }
            let post = SegmentPost { offset, bytes: bytes as u64 };
            let posts = schedule.exchange(Sequence::Collective, post.as_bytes(), Needs::Everyone).await?;
            let mut is_over = true;
            for rank in (object.rank..object.size()).chain(0..object.rank) {
                let SegmentPost { offset, bytes } =
                    SegmentPost::read_from_bytes(&posts[rank].0).map_err(|_| {
                        Error::new(Class::NotSame, "a rank is in another call, or has another count")
                    })?;
                let bytes = bytes as usize;
                is_over &= bytes <= position;
                let Some(room) = room(rank) else { continue };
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
        Ok(())
    }
    .await;
    release(schedule, shared, &outcome);
    outcome.and(fits)
}
