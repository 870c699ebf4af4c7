//! Reading the private memory of the node's other ranks, by `process_vm_readv`.
//!
//! The system may forbid that, and in a container a neighbour's process id may name another process. So each rank publishes
//! the address of a word in its memory, and a reader first probes for its value there.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use libc::{iovec, pid_t};
use outrigger_proto::rma::Run;
use outrigger_proto::shm::{LocalRank, Segment};
use smallvec::SmallVec;

use crate::base::settings::SINGLE_COPY;

/// The kernel takes no more ranges in one call.
const RANGES: usize = 1024;
/// And it stops short of 2 GiB.
const BYTES: usize = 1 << 30;

pub(crate) struct NeighbourMemory {
    segment: Segment,
    /// By seat: the process id if the probe has succeeded, -1 if it has failed, and 0 before it.
    readable: Box<[AtomicI32]>,
    _witness: Box<u64>,
}

impl NeighbourMemory {
    pub(super) fn new(segment: &Segment, own: LocalRank, seats: usize) -> NeighbourMemory {
        let witness = Box::new(RandomState::new().hash_one(own.0));
        let identity =
            [std::process::id().into(), (&raw const *witness).expose_provenance() as u64, *witness];
        segment
            .block(own)
            .identity()
            .iter()
            .zip(identity)
            .for_each(|(word, value)| word.store(value, Relaxed));
        let readable = (0..seats).map(|_| AtomicI32::new(0)).collect();
        NeighbourMemory { segment: segment.clone(), readable, _witness: witness }
    }

    /// For a neighbour that this rank has heard from.
    fn probe(&self, neighbour: LocalRank) -> Option<pid_t> {
        let block = self.segment.block(neighbour);
        let [pid, address, value] = [0, 1, 2].map(|index| block.identity()[index].load(Relaxed));
        let mut found = [0; 8];
        let is_read = read(pid as pid_t, &[range(address, 8)], &mut found);
        (is_read && found == value.to_ne_bytes()).then_some(pid as pid_t)
    }

    /// The seat is to have another process.
    pub fn forget(&self, seat: LocalRank) {
        self.readable[seat.0].store(0, Relaxed);
    }

    /// Fills `room` from the `runs` that are counted from `base` in a neighbour. False if that can't be done.
    pub fn read(&self, neighbour: LocalRank, base: u64, runs: &[Run], mut room: &mut [u8]) -> bool {
        let known = &self.readable[neighbour.0];
        let probed = || {
            if known.load(Relaxed) == 0 {
                known.store(self.probe(neighbour).unwrap_or(-1), Relaxed);
            }
            Some(known.load(Relaxed)).filter(|&pid| pid > 0)
        };
        let Some(pid) = (SINGLE_COPY.get() != 0).then(probed).flatten() else { return false };
        let pieces = runs.iter().flat_map(|run| {
            let piece =
                move |at: u64| range(base + run.offset + at, (run.bytes - at).min(BYTES as u64) as usize);
            (0..run.bytes).step_by(BYTES).map(piece)
        });
        let mut pieces = pieces.peekable();
        while pieces.peek().is_some() {
            let (mut ranges, mut bytes) = (SmallVec::<[iovec; 4]>::new(), 0);
            while let Some(piece) =
                pieces.next_if(|next| ranges.len() < RANGES && bytes + next.iov_len <= BYTES)
            {
                bytes += piece.iov_len;
                ranges.push(piece);
            }
            if !room.split_off_mut(..bytes).is_some_and(|part| read(pid, &ranges, part)) {
                return false;
            }
        }
        true
    }
}

fn range(address: u64, bytes: usize) -> iovec {
    iovec { iov_base: std::ptr::without_provenance_mut(address as usize), iov_len: bytes }
}

fn read(pid: pid_t, ranges: &[iovec], room: &mut [u8]) -> bool {
    let local = iovec { iov_base: room.as_mut_ptr().cast(), iov_len: room.len() };
    // SAFETY: the kernel writes only the room, and checks the other process's addresses.
    let count = unsafe { libc::process_vm_readv(pid, &local, 1, ranges.as_ptr(), ranges.len() as _, 0) };
    count == room.len() as isize
}
