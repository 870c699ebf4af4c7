//! Long blocks that all ranks of a node want: each owner copies its block to shared memory once, and the
//! others copy it from there. Messages would copy it twice for each of them.
//!
//! Blocks go segment by segment, each announced in one exchange. A showcase has two halves, which segments
//! use in turn: a rank that posts for one segment has read the one before.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Team;
use super::stage::{in_pool, release};
use crate::base::buffer::Buffer;
use crate::progress::{Needs, Sequence};
use crate::{Class, Error, Result};

const SEGMENT_BYTES: usize = 128 << 10;

/// What a rank posts for each segment.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Sign {
    /// Where the segment lies in its pool.
    offset: u64,
    /// The length of its whole block.
    bytes: u64,
}

/// Only a blocking call can post again after it has waited, as no other collective starts meanwhile.
pub(super) fn suits(team: Team<'_>) -> bool {
    team.round().is_blocking && team.round().suits_boards() && !team.is_inter()
}

/// Shows `own`, and copies the block of each rank for which there is a `room`.
pub(super) async fn circulate(
    team: Team<'_>,
    own: Option<&Buffer>,
    room: impl Fn(usize) -> Option<Buffer>,
) -> Result<()> {
    let (round, bytes) = (team.round(), own.map_or(0, Buffer::bytes));
    let (showcase, address) = round.engine().heap.allocate(bytes.min(2 * SEGMENT_BYTES))?;
    let segment = |bytes: usize, position| bytes.saturating_sub(position).min(SEGMENT_BYTES);
    // A room that is too short is this rank's error, and leaves no other waiting.
    let mut fits = Ok(());
    let outcome = async {
        for position in (0..).step_by(SEGMENT_BYTES) {
            let half = position % (2 * SEGMENT_BYTES);
            if let Some(own) = own.filter(|_| position < bytes) {
                // SAFETY: the allocation has this half, which no rank reads any more.
                own.pack(position, unsafe {
                    std::slice::from_raw_parts_mut(address.add(half), segment(bytes, position))
                });
            }
            let sign = Sign { offset: showcase + half as u64, bytes: bytes as u64 };
            let posts = round.exchange(Sequence::Collective, sign.as_bytes(), Needs::Everyone).await?;
            let mut is_over = true;
            for rank in (0..team.size()).map(|distance| team.ahead(distance)) {
                let Sign { offset, bytes } = Sign::read_from_bytes(&posts[rank].0).map_err(|_| {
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
                    let shown = in_pool(team, rank, offset, length)?;
                    round.engine().count_read(length);
                    // SAFETY: the owner leaves these bytes alone until this rank has posted again.
                    room.unpack(position, unsafe { std::slice::from_raw_parts(shown, length) });
                }
            }
            if is_over {
                break;
            }
        }
        Ok(())
    }
    .await;
    release(team, showcase, &outcome);
    outcome.and(fits)
}
