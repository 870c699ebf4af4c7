//! An object's id from its making to its retirement.
//!
//! Members compute ids alone ([`children`], [`tags`]), and see to it that none waits on an object which another will
//! never make. A freed id stays as a tombstone until every member has freed it ([`retire`]).

mod children;
mod retire;
mod tags;

use outrigger_proto::Id;
use rustc_hash::FxHashMap;

pub(crate) use self::children::Origin;
pub(crate) use self::tags::{TagCounts, TagScope};
use crate::base::object::Slot;
use crate::runtime::PerObject;

#[derive(Default)]
pub(crate) struct Lifecycle {
    /// An object has one only once it needs it.
    states: PerObject<Option<Box<LifecycleState>>>,
    tombstones: retire::Tombstones,
    /// How many placeholders there were when their senders were last asked about them.
    checked_placeholders: usize,
}

/// Apart from the tags, others may still ask about it after this rank has freed the object. It is then *retained*.
#[derive(Default)]
struct LifecycleState {
    children: children::Children,
    /// By the keys of their scopes.
    tags: FxHashMap<Id, TagCounts>,
    /// Allocations in the pool that other members may still touch.
    held: Vec<u64>,
}

impl Lifecycle {
    #[inline]
    fn state(&mut self, slot: Slot) -> &mut LifecycleState {
        self.states.at(slot).get_or_insert_default()
    }

    #[inline]
    fn take_state(&mut self, slot: Slot) -> Option<Box<LifecycleState>> {
        self.states.existing(slot)?.take()
    }
}
