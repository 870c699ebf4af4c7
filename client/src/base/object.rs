//! What communicators, windows and files have in common: an id, members, a state and hints.
//!
//! An [`Object`] is what any thread may read without the engine's lock. A [`Handle`] keeps the
//! engine's context for it alive; when the last one and the last pending operation are gone, this
//! rank has freed the object.

use std::ops::{Deref, Range};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use outrigger_proto::{Id, Proc};

use crate::base::errhandler::{Errhandler, Owner};
use crate::base::hints::{Builtin, Hints, Subscriber};
use crate::base::threads::lock;
use crate::mpi::session::Home;
use crate::progress::{self, Slot};
use crate::{Group, Info, Result, ensure};

/// Bits of an object's state. Most are set by hints.
pub(crate) mod flag {
    pub const REVOKED: u32 = 1;
    /// A member has died.
    pub const BEREAVED: u32 = 1 << 1;
    pub const TROUBLE: u32 = REVOKED | BEREAVED;

    pub const RANGE_GROUP: u32 = 1 << 2;
    pub const RANGE_SESSION: u32 = 1 << 3;
    pub const RANGE_GLOBAL: u32 = 1 << 4;
    pub const RANGE: u32 = RANGE_GROUP | RANGE_SESSION | RANGE_GLOBAL;
    pub const SCOPE_SESSION: u32 = 1 << 5;

    pub const NO_ANY_SOURCE: u32 = 1 << 6;
    pub const NO_ANY_TAG: u32 = 1 << 7;
    pub const EXACT_LENGTH: u32 = 1 << 8;
    pub const OVERTAKING: u32 = 1 << 9;
    pub const NO_LOCKS: u32 = 1 << 10;
    pub const NONCONTIGUOUS: u32 = 1 << 11;
    /// This rank holds a lock on the window.
    pub const LOCKED: u32 = 1 << 12;
    /// The program has freed it and waits for that to finish, so its persistent requests are void.
    pub const LEAVING: u32 = 1 << 13;
    /// `post` or `start` has been called on the window. A fence on any other need not look for their epochs.
    pub const HAS_HAD_EPOCHS: u32 = 1 << 14;
}

/// Who is in an object.
#[derive(Clone)]
pub(crate) struct Shape {
    pub group: Group,
    /// For an intercommunicator: the other side, and both sides in an order that they share.
    sides: Option<Box<(Group, Group)>>,
}

impl Shape {
    #[inline]
    pub fn of(group: Group) -> Shape {
        Shape { group, sides: None }
    }

    /// The groups must be disjoint, and neither empty.
    pub fn between(group: Group, remote: Group) -> Shape {
        let (low, high) = if group.proc(0) < remote.proc(0) { (&group, &remote) } else { (&remote, &group) };
        let everyone = Group::from_procs(low.procs().chain(high.procs())).in_session(group.session());
        Shape { sides: Some(Box::new((remote.in_session(group.session()), everyone))), group }
    }

    #[inline(always)]
    pub fn remote(&self) -> Option<&Group> {
        self.sides.as_ref().map(|sides| &sides.0)
    }

    /// The group that the ranks of messages refer to.
    #[inline(always)]
    pub fn peers(&self) -> &Group {
        self.remote().unwrap_or(&self.group)
    }

    #[inline(always)]
    pub fn everyone(&self) -> &Group {
        self.sides.as_ref().map_or(&self.group, |sides| &sides.1)
    }

    /// The same in every member.
    #[inline]
    pub fn digest(&self) -> Id {
        match self.remote() {
            None => self.group.digest(),
            Some(remote) => Id::from_bits(self.group.digest().bits() ^ remote.digest().bits()),
        }
    }

    /// What is left of each side.
    pub fn retain(&self, keep: impl Fn(Proc) -> bool) -> Option<Shape> {
        let rest = |side: &Group| {
            Some(Group::from_procs(side.procs().filter(|&proc| keep(proc))).in_session(side.session()))
                .filter(|rest| !rest.is_empty())
        };
        let group = rest(&self.group)?;
        Some(match self.remote() {
            None => Shape::of(group),
            Some(remote) => Shape::between(group, rest(remote)?),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Communicator,
    Window,
    File,
}

/// All that a new object needs but its id.
#[derive(Clone)]
pub(crate) struct Draft {
    pub kind: Kind,
    pub shape: Shape,
    pub home: Arc<Home>,
    pub errhandler: Errhandler,
    /// The runtime's hints for this kind of object.
    pub hints: &'static [Builtin],
}

pub struct Object {
    pub(crate) id: Id,
    pub(crate) slot: Slot,
    pub(crate) kind: Kind,
    pub(crate) shape: Shape,
    pub(crate) rank: usize,
    /// Whether all members are on this node.
    pub(crate) is_near: bool,
    /// The processes that ranks in messages stand for, where they are consecutive.
    pub(crate) peer_range: Range<u32>,
    /// The other rank, if there are just two, of one group and on this node.
    pub(crate) partner: Option<Proc>,
    pub(crate) home: Arc<Home>,
    pub(crate) hints: Hints,
    flags: AtomicU32,
    owner: Owner,
    name: Mutex<Box<str>>,
}

impl Object {
    #[inline]
    pub(crate) fn new(id: Id, slot: Slot, draft: Draft) -> Object {
        let Draft { kind, shape, home, errhandler, hints } = draft;
        let rank = shape.group.rank_of(home.process.proc).expect("a rank makes only objects that it is in");
        let is_near = home.process.holds(shape.everyone().members());
        let object = Object {
            id,
            slot,
            kind,
            rank,
            is_near,
            peer_range: shape.peers().as_range(),
            partner: (is_near && shape.remote().is_none() && shape.group.size() == 2)
                .then(|| shape.group.proc(1 - rank)),
            shape,
            home,
            hints: Hints::new(hints),
            flags: AtomicU32::new(0),
            owner: Owner::new(errhandler),
            name: Mutex::default(),
        };
        object.hints.present(&object, &object.home.defaults);
        object
    }

    /// For a child of this object.
    #[inline]
    pub(crate) fn draft(&self, shape: Shape, hints: &'static [Builtin]) -> Draft {
        Draft {
            kind: Kind::Communicator,
            shape,
            home: self.home.clone(),
            errhandler: self.owner.errhandler(),
            hints,
        }
    }

    /// Whether any of these [`flag`]s is set.
    #[inline(always)]
    pub(crate) fn has(&self, flags: u32) -> bool {
        self.flags.load(Relaxed) & flags != 0
    }

    pub(crate) fn set(&self, flags: u32, on: bool) {
        if on {
            self.flags.fetch_or(flags, Relaxed)
        } else {
            self.flags.fetch_and(!flags, Relaxed)
        };
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks; in an intercommunicator, of this side's.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape.group.size()
    }

    #[inline]
    pub fn group(&self) -> &Group {
        &self.shape.group
    }

    /// The holder of the error handler.
    #[inline]
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    pub fn name(&self) -> String {
        lock(&self.name).to_string()
    }

    pub fn set_name(&self, name: &str) {
        *lock(&self.name) = name.into();
    }

    /// Ends all operations on the object, pending and future, in every member. It waits for no one.
    pub fn revoke(&self) {
        progress::change(|engine| engine.revoke(self));
    }

    pub fn is_revoked(&self) -> bool {
        progress::enter().try_for(|_| self.has(flag::REVOKED))
    }

    /// The members that are known to have died, in the order in which that became known.
    pub fn failed(&self) -> Group {
        let inside = progress::enter();
        inside.cx().progress_without_callbacks();
        let failed = Group::from_procs(inside.cx().engine().dead_among(self.shape.everyone()));
        failed.in_session(self.home.number)
    }

    /// Every hint in effect, defaults included.
    pub fn info(&self) -> Info {
        self.hints.in_effect()
    }

    /// The hints as they were asked for.
    pub fn info_requested(&self) -> Info {
        self.hints.requested()
    }

    /// Asks for these hints. Others keep their values. No hint needs the other members, so it never waits.
    pub fn set_info(&self, info: &Info) {
        self.hints.request(self, info);
    }

    /// Gives `subscriber` a say in the hint `key`, which is `default` unless it has a value already.
    pub fn subscribe(&self, key: &str, default: &str, subscriber: impl Subscriber + 'static) -> Result<()> {
        self.hints.subscribe(self, key, default, Arc::new(subscriber))
    }
}

pub struct Handle(Arc<Object>);

impl Handle {
    /// The engine has counted this handle among the context's users.
    #[inline]
    pub(crate) fn counted(object: Arc<Object>) -> Handle {
        Handle(object)
    }

    /// The object, with no hold on its context.
    pub(crate) fn object(&self) -> &Arc<Object> {
        &self.0
    }

    /// Another handle. Inside the engine, use [`Engine::share`](progress::Engine::share).
    pub(crate) fn share(&self) -> Handle {
        progress::enter().cx().engine().share(self.slot)
    }
}

impl Deref for Handle {
    type Target = Object;

    #[inline(always)]
    fn deref(&self) -> &Object {
        &self.0
    }
}

impl Drop for Handle {
    #[inline]
    fn drop(&mut self) {
        progress::let_go(self.slot);
    }
}

/// A persistent request's hold on its object. It is a [`Handle`], but one that an `ifree` does not wait for.
pub(crate) struct Standby(Arc<Object>);

impl Standby {
    pub fn new(handle: &Handle) -> Standby {
        progress::enter().cx().engine().stand_by(handle.slot);
        Standby(handle.0.clone())
    }

    pub fn handle(&self) -> Result<Handle> {
        let inside = progress::enter();
        ensure!(!self.0.has(flag::LEAVING), Comm, "the request's communicator has been disconnected");
        Ok(inside.cx().engine().share(self.0.slot))
    }
}

impl Drop for Standby {
    fn drop(&mut self) {
        progress::change(|engine| engine.stand_down(&self.0));
    }
}
