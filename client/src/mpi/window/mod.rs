//! Windows and one-sided communication.
//!
//! An access takes one of three routes. Memory in a rank's shared pool is loaded and stored directly from its own
//! node, without the engine's lock, and served by its daemon to other nodes. Private memory,
//! and elements that the processor cannot update atomically, are served by the rank that owns them.

mod access;
mod active;
mod atomic;
mod construct;
mod direct;
mod dynamic;
mod lock_all;
mod long;
mod memory;
mod passive;
mod records;
mod targets;

use std::fmt;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex};

pub use outrigger_proto::shm::LockMode;

pub use self::access::At;
pub use self::memory::{alloc_mem, alloc_mem_with, free_mem};
use self::targets::{Target, Targets};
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
        ..Builtin::boolean::<{ flag::NO_LOCKS }>("no_locks")
    },
    Builtin { at_creation: true, ..Builtin::boolean::<{ flag::NONCONTIGUOUS }>("alloc_shared_noncontig") },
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
    /// [`Window::icreate`]: the program's memory.
    Create,
    /// [`Window::allocate`]: the library's memory.
    Allocate,
    /// [`Window::iallocate_shared`]: the library's memory, which every member has mapped.
    Shared,
    /// [`Window::icreate_dynamic`]: what the program attaches.
    Dynamic,
}

/// One rank's part of a window, as this process sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// Its address, or null if this process has not mapped it.
    pub base: *mut u8,
    /// Its length.
    pub bytes: usize,
    /// The bytes in one unit of displacement.
    pub unit: usize,
}

/// The kind of access epoch that is open on one rank, or on all of them.
mod epoch {
    pub const NONE: u8 = 0;
    pub const FENCE: u8 = 1;
    /// That of `MPI_Win_start`.
    pub const STARTED: u8 = 2;
    /// A lock with `MPI_MODE_NOCHECK`. The kinds from here on are all passive-target epochs.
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

/// A window: memory of each member that all of them can access. What it shares with communicators and files is on
/// [`Object`].
///
/// ```no_run
/// # fn main() -> outrigger::Result<()> {
/// # let world = outrigger::init()?;
/// let (rank, unit) = (world.rank(), size_of::<usize>());
/// let window = outrigger::Window::allocate(&world, unit, unit, &outrigger::Info::new())?;
/// window.fence(false)?;
/// window.put(&rank, ((rank + 1) % world.size(), 0))?;
/// window.fence(false)?;
/// let mut previous = 0usize;
/// window.get(&mut previous, (rank, 0))?;
/// window.fence(true)?;
/// window.free()?;
/// # world.finalize() }
/// ```
///
/// Other ranks may write its memory at any time, so safe code reaches even its own part by [`Window::put`] and
/// [`Window::get`]. Any threads may access it at once. Where accesses conflict, each byte has a value that one of
/// them wrote, or its old one.
///
/// Dropping it waits for no one; allocated memory then stays until every member has freed the window.
pub struct Window {
    handle: Handle,
    flavor: Flavor,
    targets: Targets,
    exposed: Arc<Exposed>,
    /// The epoch that is open on every rank: that of a fence, or of `lock_all`.
    epoch: AtomicU8,
    /// How many locks are held, `lock_all` counting as one.
    locks: Mutex<usize>,
    /// Locked only for a moment.
    remote_epoch: Mutex<lock_all::RemoteEpoch>,
    /// Whether a rank has ever been accessed under another's lock. Each unlock then completes all accesses.
    has_unlocked_accesses: AtomicBool,
    /// Counts flushes, so that a loop of direct accesses still makes progress now and then.
    ticks: AtomicU8,
    active: Mutex<active::ActiveEpochs>,
    /// Locked only under the engine's lock, or for a moment.
    long: Mutex<long::LongAccesses>,
    attributes: Attributes<Window>,
    is_freed: bool,
}

// SAFETY: the pointers are to memory that is mapped for the whole process, and that no reference points to.
unsafe impl Send for Window {}
// SAFETY: no lock could keep accesses apart, since other processes make them too. So they are all harmless in a race.
// A put or a get is a `racy_copy`, whether its own thread does it, or a thread that serves the target. An accumulate
// uses the processor's atomics, or else works on a private copy that is moved in the same way. A long access is copied
// by a device, by the kernel, or as plain bytes that are never looked at. A race mixes bytes that
// were written, and these reach only a `Room`, where any bytes are valid.
unsafe impl Sync for Window {}

impl Window {
    /// The attribute `MPI_WIN_CREATE_FLAVOR`: which constructor made it.
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// As [`Window::local`], for language bindings that hand out the addresses of its fields, which last as long as
    /// the window. That of a dynamic window spans all memory.
    pub fn own_part(&self) -> &Part {
        &self.member(self.rank).part
    }

    /// `MPIX_Win_iset_info`: [`Object::set_info`], as an operation that has ended when it starts.
    pub fn iset_info<F: Form<'static>>(&self, form: F, info: &Info) -> Result<F::Output<()>> {
        self.set_info(info);
        form.once(Some(&self.handle), Ready(Ok(())))
    }

    /// This rank's part: the attributes `MPI_WIN_BASE`, `MPI_WIN_SIZE` and `MPI_WIN_DISP_UNIT`. That of a dynamic
    /// window is empty.
    pub fn local(&self) -> Part {
        let part = *self.own_part();
        if self.flavor == Flavor::Dynamic { Part { bytes: 0, ..part } } else { part }
    }

    /// `MPI_Win_shared_query`. A part that is out of reach has no bytes. [`Peer::Null`] stands for the
    /// first rank that gave some, whether or not they are in reach.
    pub fn shared_part(&self, rank: impl Into<Peer>) -> Result<Part> {
        let first = || self.member(self.first_with_bytes().unwrap_or(0));
        let &Target { part, ref view, .. } = self.target(rank.into())?.unwrap_or_else(first);
        view.iter().for_each(|view| view.lend());
        Ok(Part { bytes: if part.base.is_null() { 0 } else { part.bytes }, ..part })
    }

    /// Its attributes, for `MPI_Win_set_attr` and its kin.
    pub fn attributes(&self) -> &Attributes<Window> {
        &self.attributes
    }

    /// The first step of freeing, which can fail and leave the window as it is: checks that no epoch is
    /// open, and deletes the attributes.
    pub fn prepare_to_free(&self) -> Result<()> {
        let is_busy = self.has(flag::LOCKED) || self.is_in_active_epoch();
        ensure!(!is_busy || self.has(flag::FAULT), RmaSync, "the window can't be freed during an epoch");
        self.attributes.clear(self)
    }

    /// `MPI_Win_free`: deletes the attributes and frees the window. It returns once every member has called it, or
    /// at once if the window is revoked or has a dead member. Then no other rank can touch this one's private
    /// memory.
    #[track_caller]
    pub fn free(self) -> Result<()> {
        self.ifree(Blocking)
    }

    /// `MPIX_Win_ifree`: [`Window::free`] in any form.
    #[track_caller]
    pub fn ifree<F: Form<'static>>(mut self, form: F) -> Result<F::Output<()>> {
        let _call = form.timed("Window::free", "Window::ifree");
        self.prepare_to_free()?;
        self.start_freeing(form)
    }

    fn start_freeing<F: Form<'static>>(&mut self, form: F) -> Result<F::Output<()>> {
        self.is_freed = true;
        let (exposed, mut long) = (self.exposed.clone(), self.long_accesses(None));
        let free = Task::new("win_free", async move |schedule| {
            let has_met = schedule.exchange(Sequence::Last, &[], Needs::Everyone).await.is_ok();
            exposed.set_open(false);
            long.extend(schedule.engine().abort_long_accesses(schedule.object()));
            schedule
                .until(|engine| long.iter().all(|&token| !engine.ops.is_pending(token)).then_some(()))
                .await;
            if has_met {
                schedule.engine().release_held(schedule.object());
            }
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
            let is_pooled = self.flavor == Flavor::Allocate || self.member(self.rank).memory != 0;
            self.exposed.set_open(is_pooled);
            self.end_stray_accesses();
            drop(self.start_freeing(Immediate));
        }
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Window({:?}, {:?}, rank {} of {})", self.id, self.flavor, self.rank(), self.size())
    }
}
