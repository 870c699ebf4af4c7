//! A rank's bulk slots, through which it copies long messages to its neighbours.
//!
//! It announces each piece of a slot as that is filled, so both ranks copy at once. A fragment of a rendezvous is copied out
//! at once. An eager message stays in its slots until it is received, so those never take the last quarter.

use std::sync::Arc;

use outrigger_proto::Proc;
use outrigger_proto::record::BulkPiece;
use outrigger_proto::shm::{BULK_BYTES, BULK_SLOTS, Bulk, LocalRank};

use crate::base::buffer::Buffer;
use crate::base::process::{Process, corrupt};

/// The receiver starts after so many bytes.
pub(super) const PIECE: usize = 16 << 10;

pub(super) struct Slots {
    pub bulk: Bulk,
    /// A bit for each that is known to be free. Looking at a slot takes a cache line from its last borrower.
    free: u32,
    /// Who last borrowed each, and whether for an eager message.
    borrowers: [(Proc, bool); BULK_SLOTS],
}

impl Slots {
    pub fn new(process: &Process) -> Slots {
        Slots { bulk: process.block.bulk(), free: 0, borrowers: [(process.proc, false); BULK_SLOTS] }
    }

    /// The longest eager message, which is as long as what stays for rendezvous.
    pub fn eager_bytes(&self) -> usize {
        self.bulk.slots() / 4 * BULK_BYTES
    }

    /// Whether slots for so many bytes are free.
    pub fn have_room(&mut self, bytes: usize) -> bool {
        let suffice = |free: u32| free.count_ones() as usize * BULK_BYTES >= bytes;
        if !suffice(self.free) {
            self.free = (0..BULK_SLOTS).map(|slot| u32::from(self.bulk.is_free(slot)) << slot).sum();
        }
        suffice(self.free)
    }

    /// Whether `peer` has one that it gives back as soon as it reads its ring.
    pub fn are_due_from(&self, peer: Proc) -> bool {
        self.borrowers.contains(&(peer, false))
    }

    /// Lends a free slot with so many bytes of `data` from a position on, and has each piece announced.
    pub fn lend(
        &mut self,
        borrower: (Proc, bool),
        (data, position, bytes): (&Buffer<'_>, usize, usize),
        (piece, is_far): (usize, bool),
        mut announce: impl FnMut(BulkPiece),
    ) {
        let slot = self.free.trailing_zeros() as usize;
        assert!(slot < BULK_SLOTS && bytes <= BULK_BYTES);
        (self.free, self.borrowers[slot]) = (self.free & !(1 << slot), borrower);
        self.bulk.lend(slot, bytes);
        for start in (0..bytes).step_by(piece) {
            let end = bytes.min(start + piece);
            // SAFETY: the piece lies in the slot, and no one reads it before it is announced.
            let room =
                unsafe { std::slice::from_raw_parts_mut(self.bulk.address(slot).add(start), end - start) };
            data.pack_for(is_far, position + start, room);
            announce(BulkPiece {
                slot: slot as u32,
                start: start as u32,
                end: end as u32,
                filled: bytes as u32,
            });
        }
    }

    /// Takes back those of a dead peer.
    pub fn cut(&mut self, peer: Proc) {
        let lent = (0..BULK_SLOTS).filter(|&slot| self.borrowers[slot].0 == peer);
        lent.for_each(|slot| self.bulk.give_back(slot));
    }
}

/// The bytes of a piece that a neighbour has announced, and whose slot has not been given back.
pub(super) fn bytes_of<'a>(bulk: &'a Bulk, piece: &BulkPiece) -> &'a [u8] {
    let (start, end) = (piece.start as usize, piece.end as usize);
    if start > end || end > BULK_BYTES || piece.slot as usize >= BULK_SLOTS {
        corrupt("a piece lies outside the bulk slots");
    }
    // SAFETY: the bytes lie in the slot, which its owner leaves alone until it is given back.
    unsafe { std::slice::from_raw_parts(bulk.address(piece.slot as usize).add(start), end - start) }
}

/// A neighbour's slot with part of an eager message. Dropping it gives that back.
pub(crate) struct Loan {
    bulk: Bulk,
    whole: BulkPiece,
    _count: Arc<()>,
}

impl Loan {
    pub(super) fn new(process: &Process, lender: LocalRank, last: BulkPiece, count: Arc<()>) -> Loan {
        Loan {
            bulk: process.segment.block(lender).bulk(),
            whole: BulkPiece { start: 0, ..last },
            _count: count,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        bytes_of(&self.bulk, &self.whole)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.bulk.give_back(self.whole.slot as usize);
    }
}
