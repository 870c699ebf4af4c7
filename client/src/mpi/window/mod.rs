//! Windows and one-sided communication.
//!
//! An access takes one of three routes. Pooled memory on this node is loaded and stored directly,
//! without the engine's lock. Pooled memory on another node is served by its daemon. Private memory,
//! and elements that the processor cannot update atomically, are served by the rank that owns them.

mod access;
mod active;
mod atomic;
mod construct;
mod dynamic;
mod memory;
mod passive;
mod records;

use std::fmt;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use outrigger_proto::Proc;
pub use outrigger_proto::shm::LockMode;
use outrigger_proto::shm::View;

pub use self::access::At;
pub use self::memory::{alloc_mem, alloc_mem_with, free_mem};
use crate::base::hints::{Answer, Builtin, one_of};
use crate::base::object::{Object, flag};
use crate::mpi::request::{Blocking, Form, Immediate, Ready, Task};
use crate::progress::Handle;
use crate::protocol::exchange::Sequence;
use crate::protocol::one_sided::Exposed;
use crate::runtime::Needs;
use crate::{Attributes, Info, Peer, Result, ensure};

const HINTS: &[Builtin] = ALLOCATING_HINTS.split_at(1).1;
const ALLOCATING_HINTS: &[Builtin] = &[
    memory::ALIGNMENT,
    Builtin {
        consider: |window, value| {
            if window.has(flag::LOCKED) { Answer::Reject } else { one_of(&["true", "false"], value) }
        },
        ..Builtin::switch::<{ flag::NO_LOCKS }>("no_locks")
    },
    Builtin { at_creation: true, ..Builtin::switch::<{ flag::NONCONTIGUOUS }>("alloc_shared_noncontig") },
    Builtin::fixed("accumulate_ordering", "rar,raw,war,waw"),
    Builtin::fixed("accumulate_ops", "same_op_no_op"),
    Builtin::fixed("mpi_accumulate_granularity", "0"),
    Builtin::fixed("same_size", "false"),
    Builtin::fixed("same_disp_unit", "false"),
    Builtin::MEMORY_KINDS,
    Builtin::ERROR_RANGE,
    Builtin::ERROR_SCOPE,
];

/// Which constructor made a window. Every window has MPI's unified memory model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Create,
    Allocate,
    Shared,
    Dynamic,
}

/// One rank's part of a window, as this process sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// Null if the part is out of this process's reach.
    pub base: *mut u8,
    pub bytes: usize,
    /// The bytes in one unit of displacement.
    pub unit: usize,
}

/// The right to access one rank, or all of them.
mod right {
    pub const NONE: u8 = 0;
    pub const FENCE: u8 = 1;
    pub const STARTED: u8 = 2;
    /// From here on, the right is that of a lock.
    pub const UNCHECKED: u8 = 3;
    pub const SHARED: u8 = 4;
    pub const EXCLUSIVE: u8 = 5;
}

/// Who serves the records of an access.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Server {
    Rank,
    Daemon,
}

struct Target {
    part: Part,
    proc: Proc,
    /// Where its part and its lock are in its pool. The first is 0 if only that rank can reach its part.
    memory: u64,
    lock: u64,
    /// Keeps a large part of another rank's mapped.
    view: Option<Arc<View>>,
    right: AtomicU8,
    /// The next three change only under the engine's lock. For each [`Server`], the last record sent.
    last: [AtomicU64; 2],
    /// The bytes that have been sent or asked for since the last flush.
    unflushed: AtomicUsize,
    has_reads: AtomicBool,
}

/// A window. What it shares with communicators and files is on [`Object`].
///
/// Other ranks may write its memory at any time, so safe code reaches even its own part by
/// [`Window::put`] and [`Window::get`]. Dropping it waits for no one; allocated memory then stays until
/// every member has freed the window.
pub struct Window {
    handle: Handle,
    flavor: Flavor,
    targets: Box<[Target]>,
    exposed: Arc<Exposed>,
    /// The right to access every rank: that of a fence, or of `lock_all`.
    right: AtomicU8,
    /// How many locks are held, `lock_all` counting as one.
    locks: Mutex<usize>,
    /// Whether a rank has ever been accessed under another's lock. Each unlock then completes all accesses.
    has_unlocked_accesses: AtomicBool,
    /// Counts flushes, so that a loop of direct accesses still makes progress now and then.
    ticks: AtomicU8,
    active: Mutex<active::Epochs>,
    attributes: Attributes<Window>,
    is_freed: bool,
}

// SAFETY: the pointers are to memory that is mapped for the whole process, and that no reference points to.
unsafe impl Send for Window {}
// SAFETY: no lock could keep accesses apart, since other processes make them too. So they are all harmless in a race.
// A put or a get is a `racy_copy`, whether its own thread does it, or a thread that serves the target. An accumulate
// uses the processor's atomics, or else works on a private copy that is moved in the same way. A race mixes bytes that
// were written, and these reach only a `Room`, where any bytes are valid.
unsafe impl Sync for Window {}

impl Window {
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// For language bindings that hand out its address, which lasts as long as the window. That of a
    /// dynamic window spans all memory.
    pub fn own_part(&self) -> &Part {
        &self.targets[self.rank].part
    }

    /// [`Object::set_info`], as an operation that has ended when it starts.
    pub fn iset_info<F: Form<'static>>(&self, form: F, info: &Info) -> Result<F::Output<()>> {
        self.set_info(info);
        form.once(Some(&self.handle), Ready(Ok(())))
    }

    /// This rank's part. That of a dynamic window is empty.
    pub fn local(&self) -> Part {
        let part = *self.own_part();
        if self.flavor == Flavor::Dynamic { Part { bytes: 0, ..part } } else { part }
    }

    /// `MPI_Win_shared_query`. A part that is out of reach has no bytes. [`Peer::Null`] stands for the
    /// first rank that gave some, whether or not they are in reach.
    pub fn shared_part(&self, rank: impl Into<Peer>) -> Result<Part> {
        let first = || self.targets.iter().find(|target| target.part.bytes > 0).unwrap_or(&self.targets[0]);
        let &Target { part, ref view, .. } = self.target(rank.into())?.unwrap_or_else(first);
        view.iter().for_each(|view| view.lend());
        Ok(Part { bytes: if part.base.is_null() { 0 } else { part.bytes }, ..part })
    }

    pub fn attributes(&self) -> &Attributes<Window> {
        &self.attributes
    }

    /// `None` for [`Peer::Null`].
    #[inline(always)]
    fn target(&self, rank: Peer) -> Result<Option<&Target>> {
        let rank = match rank {
            Peer::Rank(rank) => rank,
            Peer::Null => return Ok(None),
            Peer::Any => usize::MAX,
        };
        ensure!(
            rank < self.targets.len(),
            Rank,
            "rank {} is not in a window of {}",
            rank as isize,
            self.size()
        );
        Ok(Some(&self.targets[rank]))
    }

    /// The first step of freeing, which can fail and leave the window as it is: checks that no epoch is
    /// open, and deletes the attributes.
    pub fn prepare_to_free(&self) -> Result<()> {
        let is_busy = self.has(flag::LOCKED) || self.is_in_active_epoch();
        ensure!(!is_busy || self.has(flag::FAULT), RmaSync, "the window can't be freed during an epoch");
        self.attributes.clear(self)
    }

    pub fn free(self) -> Result<()> {
        self.ifree(Blocking)
    }

    /// The operation ends once every member has freed the window, or at once if it is revoked or has
    /// a dead member. Then no other rank can touch this one's private memory any more.
    pub fn ifree<F: Form<'static>>(mut self, form: F) -> Result<F::Output<()>> {
        self.prepare_to_free()?;
        self.start_freeing(form)
    }

    fn start_freeing<F: Form<'static>>(&mut self, form: F) -> Result<F::Output<()>> {
        self.is_freed = true;
        let exposed = self.exposed.clone();
        let free = Task::new("win_free", async move |schedule| {
            if schedule.exchange(Sequence::Last, &[], Needs::Everyone).await.is_ok() {
                schedule.engine().release_held(schedule.object());
            }
            exposed.set_open(false);
            Ok(())
        });
        form.once(Some(&self.handle), free)
    }
}

impl Deref for Window {
    type Target = Object;

    #[inline(always)]
    fn deref(&self) -> &Object {
        &self.handle
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if !self.is_freed {
            // The program may free private memory next. Entering the engine waits for an access in progress.
            let is_pooled = self.flavor == Flavor::Allocate || self.targets[self.rank].memory != 0;
            self.exposed.set_open(is_pooled);
            drop(self.start_freeing(Immediate));
        }
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Window({:?}, {:?}, rank {} of {})", self.id, self.flavor, self.rank(), self.size())
    }
}
