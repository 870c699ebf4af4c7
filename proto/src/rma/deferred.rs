//! Accesses that wait, because a rank that does not run holds their target's [lock](crate::shm::UpdateLocks).

use std::collections::{BTreeMap, VecDeque};

use crate::shm::Corrupt;
use crate::{Id, Proc};

/// An origin stops at a megabyte for each window and target, so only one that breaks the rules comes near this.
const LIMIT: usize = 256 << 20;

/// The bodies of such accesses, and of all later ones from the same origin to the same target and window.
#[derive(Default)]
pub struct Deferred {
    queues: BTreeMap<Flow, Bodies>,
}

/// An origin, a target and a window.
type Flow = (Proc, Proc, Id);

/// With the bytes that they take.
type Bodies = (usize, VecDeque<Box<[u8]>>);

impl Deferred {
    /// Whether none waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// Whether the next access of a flow must wait its turn.
    #[inline]
    pub fn holds(&self, flow: Flow) -> bool {
        self.queues.contains_key(&flow)
    }

    /// Adds an access behind the others of its flow.
    pub fn push(&mut self, flow: Flow, body: &[u8]) -> Result<(), Corrupt> {
        let (bytes, queue) = self.queues.entry(flow).or_default();
        *bytes += size_of::<Box<[u8]>>() + body.len();
        queue.push_back(body.into());
        if *bytes <= LIMIT { Ok(()) } else { Err(Corrupt("too many accesses that are not flushed")) }
    }

    /// Hands `serve` each access that is first in its queue, until it declines. True if it has taken any.
    pub fn retry(&mut self, mut serve: impl FnMut((Proc, Proc), &[u8]) -> bool) -> bool {
        let mut has_served = false;
        self.queues.retain(|&(origin, target, _), (bytes, queue)| {
            while let Some(body) = queue.pop_front_if(|body| serve((origin, target), body)) {
                *bytes -= size_of::<Box<[u8]>>() + body.len();
                has_served = true;
            }
            !queue.is_empty()
        });
        has_served
    }
}
