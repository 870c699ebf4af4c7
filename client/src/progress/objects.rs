//! Making, freeing and retiring objects, in which several protocols have a part.

use outrigger_proto::{Id, Span};

use super::{Engine, Handle};
use crate::base::object::{Object, ObjectSpec, Slot, flag};
use crate::protocol::exchange::Sequence;
use crate::protocol::lifecycle::{Origin, TagCounts, TagScope};
use crate::runtime::{Needs, Token};
use crate::{Group, Result};

impl Engine {
    /// Makes the object `id`, which takes over what has come for it.
    pub fn open(&mut self, id: Id, spec: ObjectSpec) -> Handle {
        let object = self.rt.objects.open(id, spec);
        self.faults.mark_new(&mut self.rt, &mut self.messages, &object);
        Handle::counted(object)
    }

    /// Another handle for an object that has one, or a pending operation.
    pub fn share(&mut self, slot: Slot) -> Handle {
        self.rt.objects.add_user(slot);
        Handle::counted(self.rt.objects.object(slot).clone())
    }

    /// Makes a child without communication. Children that differ in `salt` are counted apart.
    pub fn make_child(
        &mut self,
        parent: &Object,
        origin: Origin,
        salt: u64,
        spec: ObjectSpec,
    ) -> Result<Handle> {
        let everyone = spec.shape.everyone();
        if origin == Origin::Collective {
            self.rt.check(parent, Needs::Everyone)?;
        } else {
            self.check_subgroup(parent, everyone)?;
        }
        let id = self.lifecycle.next_child(
            parent.slot,
            (origin, parent.id.mix_id(spec.shape.digest()), salt),
            everyone,
        );
        Ok(self.open_child(parent, id, spec))
    }

    /// Makes a child of [`Origin::Other`], whose constructor waits for its members until [`Engine::end_building`].
    pub fn start_building(&mut self, parent: &Object, id: Id, spec: ObjectSpec) -> Result<Handle> {
        self.check_subgroup(parent, spec.shape.everyone())?;
        self.lifecycle.start_building(parent.slot, id, spec.shape.everyone());
        Ok(self.open_child(parent, id, spec))
    }

    pub fn end_building(&mut self, parent: &Object, child: &Object) {
        self.lifecycle.end_building(parent.slot, child.id);
    }

    /// Makes the child of a split whose exchange, of this `serial`, has ended well.
    pub fn make_split_child(&mut self, parent: &Object, serial: u64, spec: ObjectSpec) -> Handle {
        let id = Origin::Split.id(parent.id.mix_id(spec.shape.digest()), serial);
        let splits = self.exchanges.counts(parent.slot, Sequence::Split);
        self.lifecycle.add_split_child(parent.slot, splits, (serial, id), spec.shape.everyone());
        self.open_child(parent, id, spec)
    }

    fn check_subgroup(&mut self, parent: &Object, everyone: &Group) -> Result<()> {
        self.rt.check(parent, Needs::Object)?;
        let dead = self.rt.dead_among(everyone).next();
        dead.map_or(Ok(()), |dead| self.rt.check(parent, Needs::Peer(dead)))
    }

    /// The child of a parent that has a fault already is claimed at the next sweep.
    #[inline]
    fn open_child(&mut self, parent: &Object, id: Id, spec: ObjectSpec) -> Handle {
        if parent.has(flag::FAULT) {
            self.rt.request_sweep(parent.slot);
        }
        self.open(id, spec)
    }

    #[inline]
    pub(super) fn claim_children(&mut self, slot: Slot, is_freed: bool) {
        if self.lifecycle.has_children(slot) {
            let (parent, splits) =
                (self.rt.objects.object(slot).clone(), self.exchanges.counts(slot, Sequence::Split));
            self.lifecycle.claim_children(&mut self.rt, &mut self.messages, &parent, splits, is_freed);
        }
    }

    /// Frees an object that has lost its last user. True if frees have been reported to the daemon.
    pub(super) fn free(&mut self, slot: Slot) -> bool {
        self.claim_children(slot, true);
        self.messages.clear(&mut self.rt, slot);
        self.one_sided.free(slot);
        let Some(object) = self.rt.objects.remove(self.rt.objects.object(slot).id, slot) else {
            return false;
        };
        let splits = self.exchanges.counts(slot, Sequence::Split).ended;
        let has_left_posts = self.exchanges.free(&object);
        self.lifecycle.free(&mut self.rt, &object, splits, has_left_posts)
    }

    /// Forgets ids that every live member has freed.
    pub(super) fn retire(&mut self, ids: Span) {
        let range = ids.first()..Id::from_bits(ids.bits().end);
        self.faults.retire(ids);
        self.exchanges.retire(&mut self.rt, range.clone());
        self.lifecycle.retire(&mut self.rt, range);
    }

    /// An operation that ends once this rank and every live member have freed `object`.
    pub fn await_retirement(&mut self, object: &Object) -> Token {
        self.lifecycle.await_retirement(&mut self.rt, object)
    }

    /// Keeps an allocation of the pool until every member has freed the object, as others may still touch it.
    pub fn hold_until_retired(&mut self, object: &Object, offset: u64) {
        self.lifecycle.hold_until_retired(object.slot, offset);
    }

    /// Frees those allocations now, as no member will touch them again.
    pub fn release_held(&mut self, object: &Object) {
        self.lifecycle.release_held(&mut self.rt, object.slot);
    }

    pub fn tag_counts(&mut self, scope: TagScope) -> &mut TagCounts {
        self.lifecycle.tag_counts(scope)
    }

    /// Gives up the world model's objects that have a member in another job.
    pub fn disconnect_other_jobs(&mut self) {
        self.lifecycle.disconnect_other_jobs(&mut self.rt);
    }

    /// Whether the end of this job would be a death to a rank of another.
    pub fn is_needed_by_other_jobs(&self) -> bool {
        self.lifecycle.is_needed_by_other_jobs()
    }
}
