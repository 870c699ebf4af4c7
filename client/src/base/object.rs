//! What communicators, windows and files have in common: an id, members, state flags and hints.
//!
//! Any thread may read an [`Object`] without the engine's lock. Its id and members never change. What the
//! protocols know of it is in their own tables, under its [`Slot`].

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use outrigger_proto::{Id, Proc};

use super::errhandler::{Errhandler, Owner};
use super::hints::{Builtin, Hints, Subscriber};
use super::process::Process;
use super::send_buffer::SendBuffer;
use super::threads::lock;
use crate::{Group, Info, Result};

/// An object's index in the engine's tables. It is used again once this rank has freed the object.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Slot(pub u32);

impl Slot {
    /// For operations on no object.
    pub const NONE: Slot = Slot(0);
}

/// What an object knows of its session.
pub(crate) struct SessionState {
    pub process: &'static Process,
    /// The world model's is 0.
    pub number: u32,
    /// Hints that every object starts with.
    pub defaults: Info,
    pub send_buffer: Arc<SendBuffer>,
}

/// Bits of an object's state. Most are set by hints.
pub(crate) mod flag {
    pub const REVOKED: u32 = 1;
    /// A member has died.
    pub const HAS_FAILED_MEMBER: u32 = 1 << 1;
    pub const FAULT: u32 = REVOKED | HAS_FAILED_MEMBER;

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
    /// The program has freed it and waits for that to finish, so its persistent requests can't be started.
    pub const DISCONNECTING: u32 = 1 << 13;
    /// `post` or `start` has been called on the window. A fence on a window without this need not check for
    /// their epochs.
    pub const HAS_HAD_EPOCHS: u32 = 1 << 14;
    /// A member of the file has [recalled](crate::protocol::recall) its data.
    pub const RECALLED: u32 = 1 << 15;
    /// A repair has replaced members of the communicator, so no collective on it reads their memory.
    pub const REPAIRED: u32 = 1 << 16;
    /// It is a replacement's `MPI_COMM_WORLD`, which no other member has.
    pub const UNSHARED: u32 = 1 << 17;
}

/// The members of an object: one group, or the two of an intercommunicator.
#[derive(Clone)]
pub(crate) struct Shape {
    pub group: Group,
    /// For an intercommunicator: the remote group, and the union of both in an order that all members share.
    sides: Option<Box<(Group, Group)>>,
}

impl Shape {
    #[inline]
    pub fn of(group: Group) -> Shape {
        Shape { group, sides: None }
    }

    /// The shape of an intercommunicator. The groups must be disjoint, and neither empty.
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

    /// All members, of both groups if there are two.
    #[inline(always)]
    pub fn everyone(&self) -> &Group {
        self.sides.as_ref().map_or(&self.group, |sides| &sides.1)
    }

    /// A hash of the groups, the same in every member of either.
    #[inline]
    pub fn digest(&self) -> Id {
        match self.remote() {
            None => self.group.digest(),
            Some(remote) => Id::from_bits(self.group.digest().bits() ^ remote.digest().bits()),
        }
    }

    /// The shape of the processes that `keep` accepts. `None` if that leaves a group empty.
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
pub(crate) enum ObjectKind {
    Communicator,
    Window,
    File,
}

/// All that a new object needs but its id.
#[derive(Clone)]
pub(crate) struct ObjectSpec {
    pub kind: ObjectKind,
    pub shape: Shape,
    pub session: Arc<SessionState>,
    pub errhandler: Errhandler,
    /// The runtime's hints for this kind of object.
    pub hints: &'static [Builtin],
}

/// What a communicator, a window and a file have in common. Each of them dereferences to this.
pub struct Object {
    pub(crate) id: Id,
    pub(crate) slot: Slot,
    pub(crate) kind: ObjectKind,
    pub(crate) shape: Shape,
    pub(crate) rank: usize,
    /// Whether all members are on this node.
    pub(crate) is_local: bool,
    /// The processes that ranks in messages stand for, where they are consecutive.
    pub(crate) peer_range: Range<u32>,
    pub(crate) session: Arc<SessionState>,
    pub(crate) hints: Hints,
    flags: AtomicU32,
    owner: Owner,
    name: Mutex<Box<str>>,
}

impl Object {
    #[inline]
    pub(crate) fn new(id: Id, slot: Slot, spec: ObjectSpec) -> Object {
        let ObjectSpec { kind, shape, session, errhandler, hints } = spec;
        let rank =
            shape.group.rank_of(session.process.proc).expect("a rank makes only objects that it is in");
        let is_local = session.process.is_on_node(shape.everyone().members());
        let object = Object {
            id,
            slot,
            kind,
            rank,
            is_local,
            peer_range: shape.peers().as_range(),
            shape,
            session,
            hints: Hints::new(hints),
            flags: AtomicU32::new(0),
            owner: Owner::new(errhandler),
            name: Mutex::default(),
        };
        object.hints.request_at_creation(&object, &object.session.defaults);
        object
    }

    /// The spec of a communicator that inherits this object's session and error handler.
    #[inline]
    pub(crate) fn child_spec(&self, shape: Shape, hints: &'static [Builtin]) -> ObjectSpec {
        ObjectSpec {
            kind: ObjectKind::Communicator,
            shape,
            session: self.session.clone(),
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

    /// `MPI_Comm_rank`: this process's rank in the object's group.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// `MPI_Comm_size`: the number of ranks; in an intercommunicator, of the local group.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape.group.size()
    }

    /// `MPI_Comm_group` and its like: the members; in an intercommunicator, the local group.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.shape.group
    }

    /// The holder of the error handler.
    #[inline]
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    /// `MPI_Comm_get_name` and its like. It is empty until one is set, except for the predefined communicators.
    pub fn name(&self) -> String {
        lock(&self.name).to_string()
    }

    /// `MPI_Comm_set_name` and its like. The name is local to this rank, and children do not inherit it.
    pub fn set_name(&self, name: &str) {
        *lock(&self.name) = name.into();
    }

    /// `MPI_Comm_get_info` and its like: every hint in effect, defaults included.
    pub fn info(&self) -> Info {
        self.hints.in_effect()
    }

    /// `MPIX_Comm_get_info_requested` and its like: the hints as they were requested, rejected and unknown ones
    /// included.
    pub fn info_requested(&self) -> Info {
        self.hints.requested()
    }

    /// `MPI_Comm_set_info` and its like: requests these hints. Others keep their values, and so does one whose
    /// new value is rejected. No hint needs the other members, so it never waits.
    pub fn set_info(&self, info: &Info) {
        self.hints.request(self, info);
    }

    /// Has `subscriber` check the values of the hint `key`, which is `default` unless it has a value already.
    /// It is asked at once, about the value requested so far or else the one in effect. [`hints`](crate::hints)
    /// has an example.
    pub fn subscribe(&self, key: &str, default: &str, subscriber: impl Subscriber + 'static) -> Result<()> {
        self.hints.subscribe(self, key, default, Arc::new(subscriber))
    }
}
