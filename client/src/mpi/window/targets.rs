//! What a rank keeps for each member of a window.
//!
//! The members on its node have their [`Target`] from the start. One on another node gets it when it is first used, and
//! until then shares an entry with all whose parts are alike. Calls that complete all accesses walk a list of the targets
//! that have some. So nothing here grows with the window's size.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use once_cell::race::OnceBox;
use outrigger_proto::shm::View;
use outrigger_proto::{Members, Proc};
use smallvec::SmallVec;

use super::{Part, Window};
use crate::base::threads::lock;
use crate::progress::Engine;
use crate::{Peer, Result, ensure};

/// A member of the window, as the target of this rank's accesses.
pub(super) struct Target {
    pub part: Part,
    pub rank: usize,
    pub proc: Proc,
    /// Where its part and its lock are in its pool. The first is 0 if only that rank can reach its part. Of a rank on
    /// another node no more is known than that, and how the part is aligned.
    pub memory: u64,
    pub lock: u64,
    /// Keeps another rank's part mapped, if it is large.
    pub view: Option<Arc<View>>,
    pub epoch: AtomicU8,
    /// For each [`Server`](super::Server), the token of the last record sent. This and the next four change only under
    /// the engine's lock.
    pub last: [AtomicU64; 2],
    /// The bytes that have been sent or asked for since the last flush.
    pub unflushed: AtomicUsize,
    pub has_reads: AtomicBool,
    pub has_long_accesses: AtomicBool,
    /// Whether it is in [`Targets::accessed`].
    pub is_listed: AtomicBool,
}

impl Target {
    /// One that has not been accessed, and whose lock is not in reach.
    pub fn new(rank: usize, proc: Proc, part: Part, memory: u64) -> Target {
        Target {
            part,
            rank,
            proc,
            memory,
            lock: 0,
            view: None,
            epoch: Default::default(),
            last: Default::default(),
            unflushed: Default::default(),
            has_reads: Default::default(),
            has_long_accesses: Default::default(),
            is_listed: Default::default(),
        }
    }
}

/// What other nodes know of a part.
#[derive(Clone, Copy)]
pub(super) struct RemotePart {
    pub bytes: usize,
    pub unit: usize,
    /// As [`Target::memory`].
    pub memory: u64,
}

/// Each distinct part with its owners. If they are many, each run of owners has an entry, in order.
#[derive(Default)]
pub(super) struct RemoteParts(Box<[(RemotePart, Members)]>);

impl RemoteParts {
    const FEW: usize = 16;

    pub fn new(parts: Vec<(RemotePart, Members)>) -> RemoteParts {
        if parts.len() <= RemoteParts::FEW {
            return RemoteParts(parts.into());
        }
        let runs = parts
            .iter()
            .flat_map(|(part, owners)| owners.runs().map(|run| (*part, Members::from_runs([run]))));
        let mut runs: Box<[_]> = runs.collect();
        runs.sort_unstable_by_key(|(_, owners)| owners.hull().start);
        RemoteParts(runs)
    }

    fn of(&self, proc: Proc) -> RemotePart {
        let is_sorted = self.0.len() > RemoteParts::FEW;
        let from =
            if is_sorted { self.0.partition_point(|(_, owners)| owners.hull().end <= proc.0) } else { 0 };
        self.0[from..].iter().find(|(_, owners)| owners.contains(proc)).expect("every member has posted").0
    }
}

/// A node of a digital search tree, which only grows and so is read without a lock. Each level takes two bits of a rank.
struct RemoteTarget {
    target: Target,
    children: [OnceBox<RemoteTarget>; 4],
}

pub(super) struct Targets {
    /// The members on this node, if their ranks are consecutive, and the first of those.
    consecutive: Box<[Target]>,
    first: usize,
    /// Otherwise they are here, by rank, and their indexes are in a hash table with linear probing.
    scattered: Box<[Target]>,
    indexes: Box<[u16]>,
    remote: OnceBox<RemoteTarget>,
    remote_parts: RemoteParts,
    /// The ranks of all targets that are not flushed, and of some that are. It changes only under the engine's lock.
    accessed: Mutex<Vec<usize>>,
    has_accessed: AtomicBool,
}

#[inline(always)]
fn hash(rank: usize) -> usize {
    ((rank as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize
}

impl Targets {
    /// `local` has the members on this node, in the order of their ranks.
    pub fn new(local: Box<[Target]>, remote_parts: RemoteParts) -> Targets {
        let first = local[0].rank;
        let (consecutive, scattered) = match local[local.len() - 1].rank - first < local.len() {
            true => (local, Box::default()),
            false => (Box::default(), local),
        };
        let slots = if scattered.is_empty() { 0 } else { 4 * scattered.len().next_power_of_two() };
        let mut indexes: Box<[u16]> = vec![u16::MAX; slots].into();
        for (index, target) in scattered.iter().enumerate() {
            let free = (hash(target.rank)..).map(|slot| slot % slots).find(|&slot| indexes[slot] == u16::MAX);
            indexes[free.expect("the table has room")] = index as u16;
        }
        let (remote, accessed, has_accessed) = Default::default();
        Targets { consecutive, first, scattered, indexes, remote, remote_parts, accessed, has_accessed }
    }

    /// A member on this node. It calls nothing, so that a direct access needs no stack frame for it.
    #[inline(always)]
    pub fn local(&self, rank: usize) -> Option<&Target> {
        if let Some(target) = self.consecutive.get(rank.wrapping_sub(self.first)) {
            return Some(target);
        }
        std::hint::cold_path();
        let mut slot = hash(rank);
        loop {
            let index = *self.indexes.get(slot & self.indexes.len().wrapping_sub(1))?;
            match self.scattered.get(usize::from(index))? {
                target if target.rank == rank => return Some(target),
                _ => slot += 1,
            }
        }
    }

    /// All members on this node, in the order of their ranks.
    pub fn all_local(&self) -> &[Target] {
        if self.scattered.is_empty() { &self.consecutive } else { &self.scattered }
    }
}

impl Window {
    /// `None` for [`Peer::Null`].
    #[inline(always)]
    pub(super) fn target(&self, rank: Peer) -> Result<Option<&Target>> {
        let rank = match rank {
            Peer::Rank(rank) => rank,
            Peer::Null => return Ok(None),
            Peer::Any => usize::MAX,
        };
        if let Some(target) = self.targets.local(rank) {
            return Ok(Some(target));
        }
        ensure!(rank < self.size(), Rank, "rank {} is not in a window of {}", rank as isize, self.size());
        Ok(Some(self.remote_target(rank)))
    }

    /// The target of a rank that is in the window.
    #[inline]
    pub(super) fn member(&self, rank: usize) -> &Target {
        self.targets.local(rank).unwrap_or_else(|| self.remote_target(rank))
    }

    #[inline(never)]
    fn remote_target(&self, rank: usize) -> &Target {
        let new = || {
            let proc = self.group().proc(rank);
            let RemotePart { bytes, unit, memory } = self.targets.remote_parts.of(proc);
            let target = Target::new(rank, proc, Part { base: ptr::null_mut(), bytes, unit }, memory);
            Box::new(RemoteTarget { target, children: Default::default() })
        };
        let (mut node, mut bits) = (self.targets.remote.get_or_init(new), rank);
        while node.target.rank != rank {
            (node, bits) = (node.children[bits % 4].get_or_init(new), bits / 4);
        }
        &node.target
    }

    /// The lowest rank whose part has bytes.
    pub(super) fn first_with_bytes(&self) -> Option<usize> {
        (0..self.size()).find(|&rank| match self.targets.local(rank) {
            Some(target) => target.part.bytes > 0,
            None => self.targets.remote_parts.of(self.group().proc(rank)).bytes > 0,
        })
    }

    /// Call it whenever a target has ceased to be [flushed](Target::is_flushed), before the engine is let go.
    #[inline]
    pub(super) fn list_as_accessed(&self, _: &Engine, target: &Target) {
        if !target.is_listed.load(Relaxed) {
            target.is_listed.store(true, Relaxed);
            lock(&self.targets.accessed).push(target.rank);
            self.targets.has_accessed.store(true, Relaxed);
        }
    }

    /// The targets that are not flushed.
    #[inline]
    pub(super) fn unflushed_targets(&self, _: &Engine) -> SmallVec<[&Target; 8]> {
        let mut unflushed = SmallVec::new();
        if self.targets.has_accessed.load(Relaxed) {
            lock(&self.targets.accessed).retain(|&rank| {
                let target = self.member(rank);
                let stays = !target.is_flushed();
                target.is_listed.store(stays, Relaxed);
                unflushed.extend(stays.then_some(target));
                stays
            });
            self.targets.has_accessed.store(!unflushed.is_empty(), Relaxed);
        }
        unflushed
    }
}
