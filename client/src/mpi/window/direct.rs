//! Gets from a neighbour's private memory that its rank has no part in.
//!
//! Nothing is written that way. A rank that has freed a window must be safe from the others, even from one that has yet to
//! hear of a revoke.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

use outrigger_proto::rma::Strided;
use outrigger_proto::shm::{LocalRank, Lock};
use smallvec::SmallVec;

use super::{Target, Window};
use crate::base::buffer::Buffer;
use crate::base::process::{Process, corrupt};
use crate::progress::enter;
use crate::protocol::one_sided::Exposed;

/// The kernel looks up the pages of each run, which takes as long as copying so many bytes.
const LEAST_RUN: usize = 2 << 10;
const FEW_RUNS: usize = 4;
/// A rank that is in the library answers a shorter get sooner than the kernel does.
const SHORT_BYTES: usize = 8 << 10;
/// One that is away is still asked for one in so many, by which it notes that it is back.
const ASKING_PERIOD: u8 = 32;

thread_local!(static SHORT_GETS: Cell<u8> = const { Cell::new(0) });

/// The word after a part's lock. It has the address of a private part while that is open, and else 0.
pub(super) fn address_word(process: &'static Process, owner: LocalRank, lock: u64) -> &'static AtomicU64 {
    let words = Lock::words(process.neighbours.seats());
    &process.pools.words(owner, lock, words + 1).unwrap_or_else(|how| corrupt(how))[words]
}

impl Window {
    /// Reads the `runs` of a target's part, which have so many bytes. False if its rank must be asked.
    pub(super) fn try_read_directly(
        &self,
        target: &Target,
        runs: &[Strided],
        room: &Buffer<'_>,
        bytes: usize,
    ) -> bool {
        let process = self.session.process;
        let Some(owner) = process.local(target.proc) else { return false };
        let address = address_word(process, owner, target.lock);
        let published = address.load(Relaxed);
        let (base, is_away) = (published & !Exposed::IS_AWAY, published & Exposed::IS_AWAY != 0);
        let is_time_to_ask = || SHORT_GETS.replace((SHORT_GETS.get() + 1) % ASKING_PERIOD) == 0;
        if bytes < SHORT_BYTES && (!is_away || is_time_to_ask()) {
            return false;
        }
        // A get passes none of this rank's earlier accesses.
        if base == 0
            || runs.iter().map(|group| group.count).sum::<usize>() > FEW_RUNS.max(bytes / LEAST_RUN)
            || target.has_long_accesses.load(Relaxed)
            || !enter().links.has_read_accesses(target.proc)
        {
            return false;
        }
        let runs: SmallVec<[_; FEW_RUNS]> = runs.iter().flat_map(|group| group.runs()).collect();
        let read = |room: &mut [u8]| {
            let is_read = process.neighbour_memory.read(owner, base, &runs, room);
            fence(Acquire);
            is_read && address.load(Relaxed) != 0
        };
        match room.dense() {
            Some(dense) => dense.part(0, bytes).write_with(read),
            None => {
                let mut packed = vec![0; bytes];
                read(&mut packed).then(|| room.unpack(0, &packed)).is_some()
            }
        }
    }
}
