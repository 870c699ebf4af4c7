//! The engine: all that a rank has in flight, and the steps that move it on.
//!
//! There is one, behind a lock that is free for a program's first thread. Whoever holds the lock
//! drives everything: the program's threads while they are in the library, the progress thread while
//! they are not. A message goes through `send`, `link`, `intake`, `matching` and `receive`; a revoke
//! through `fault` and `intake`. Operations of many steps are futures, which `task` runs.

mod callback;
mod context;
mod errand;
mod exchange;
mod fault;
mod flow;
mod gauges;
mod intake;
mod lineage;
mod link;
mod matching;
mod memory_share;
mod ops;
mod outcome;
mod parked;
mod pledge;
mod receive;
mod retire;
mod send;
mod snapshot;
mod tags;
mod task;
mod wait;

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::sync::OnceLock;

use outrigger_proto::Universe;
use outrigger_proto::control::Submission;
use outrigger_proto::shm::Outbox;

pub(crate) use self::callback::Callback;
pub(crate) use self::context::Slot;
pub(crate) use self::errand::FILE_ACCESS;
pub(crate) use self::exchange::{Sequence, is_whole};
pub(crate) use self::flow::has_paused_senders;
pub use self::gauges::GAUGES;
pub(crate) use self::gauges::inspect;
pub(crate) use self::lineage::Birth;
pub(crate) use self::matching::{Arrival, Pattern};
pub(crate) use self::ops::{Needs, State, Token, number};
pub use self::outcome::Outcome;
pub(crate) use self::outcome::{Brief, Garbage};
pub(crate) use self::parked::{IDLE_LIFE, intervene, session_closed, session_opened, spawn_without_signals};
pub(crate) use self::pledge::Purpose;
pub(crate) use self::send::Letter;
pub(crate) use self::snapshot::Reason;
pub(crate) use self::tags::TagScope;
pub(crate) use self::task::{Round, Step};
pub(crate) use self::wait::{Inside, enter};
use crate::base::heap;
use crate::base::process::{self, Process};
use crate::runtime::lock::Biased;

pub(crate) struct Engine {
    pub process: &'static Process,
    pub ops: ops::Ops,
    pub links: link::Links,
    pub heap: heap::Heap,
    contexts: context::Contexts,
    streams: send::Streams,
    pledges: pledge::Pledges,
    inflow: receive::Inflow,
    flow: flow::Flow,
    boards: exchange::Boards,
    faults: fault::Faults,
    graves: retire::Graves,
    outbox: Outbox,
    /// The daemon's answers to [`Submission::Introduce`].
    pub introductions: VecDeque<Result<(IpAddr, Box<Universe>), String>>,
    /// Tasks to poll, because something that they await has ended.
    ready: VecDeque<Token>,
    /// Tasks to poll after any change.
    watchers: Vec<Token>,
    /// Tasks that are ready, but have a callback and so wait for a call that may run it.
    ready_for_program: Vec<Token>,
    /// The task that is being polled, or 0.
    current: Token,
    /// Threads and futures that may be asleep on the doorbell.
    pub sleepers: usize,
    /// Threads that attend the progress_doorbell.
    attendants: usize,
    waits: snapshot::Waits,
    /// The program's values that no one wants any more. It drops them itself, outside the lock.
    garbage: Vec<Garbage>,
}

pub(crate) struct Core {
    engine: RefCell<Engine>,
    /// Apart from the engine, so that a record can be handled where it lies.
    intake: RefCell<intake::Intake>,
    alerts: intake::Alerts,
    /// Handles that were dropped under the lock.
    dropped: RefCell<Vec<Slot>>,
}

static CORE: OnceLock<Biased<Core>> = OnceLock::new();

/// The way to the engine. It may be kept anywhere, but used only while the lock is held.
#[derive(Clone, Copy)]
pub(crate) struct Cx(&'static Core);

impl Cx {
    #[inline(always)]
    pub fn engine(self) -> RefMut<'static, Engine> {
        self.0.engine.borrow_mut()
    }
}

pub(crate) fn start(process: &'static Process) -> io::Result<()> {
    let engine = Engine {
        process,
        ops: ops::Ops::new(),
        links: link::Links::new(process),
        heap: heap::Heap::new(process)?,
        contexts: context::Contexts::new(),
        streams: send::Streams::new(process),
        pledges: pledge::Pledges::default(),
        inflow: receive::Inflow::default(),
        flow: flow::Flow::default(),
        boards: exchange::Boards::new(process),
        faults: fault::Faults::default(),
        graves: retire::Graves::default(),
        outbox: Outbox::new(process.block.submit_ring().writer().expect("a ring has one writer")),
        introductions: VecDeque::new(),
        ready: VecDeque::new(),
        watchers: Vec::new(),
        ready_for_program: Vec::new(),
        current: 0,
        sleepers: 0,
        attendants: 0,
        waits: snapshot::Waits::default(),
        garbage: Vec::new(),
    };
    let intake = intake::Intake::new(process).into();
    let core = CORE.get_or_init(|| {
        Biased::new(Core {
            engine: engine.into(),
            intake,
            alerts: intake::Alerts::new(process),
            dropped: RefCell::default(),
        })
    });
    // Claiming the bias is much cheaper while the process has one thread.
    drop(core.lock());
    Ok(())
}

#[inline(always)]
fn core() -> &'static Biased<Core> {
    CORE.get().expect("objects and requests exist only once a session has started")
}

/// Changes something in the engine, and lets that take effect on the operations there.
pub(crate) fn change<T>(change: impl FnOnce(&mut Engine) -> T) -> T {
    let inside = enter();
    let value = change(&mut inside.cx().engine());
    inside.cx().settle(true, false);
    value
}

/// For the destructor of a handle, which may run inside the engine or outside.
#[inline]
pub(crate) fn let_go(slot: Slot) {
    match core().held_here() {
        // SAFETY: this thread holds the lock, and the core is only ever shared.
        Some(core) => unsafe { &*core }.dropped.borrow_mut().push(slot),
        None => enter().cx().release(slot),
    }
}

/// For what only a peer that scribbles over shared memory can cause.
#[cold]
pub(crate) fn broken(what: impl std::fmt::Display) -> ! {
    process::fail(format_args!("shared memory is corrupt: {what}"), 1)
}

impl Engine {
    /// Queues a message for the daemon. Unless it is `pressing`, the daemon may sleep on for now.
    pub fn submit(&mut self, submission: &Submission, pressing: bool) {
        self.outbox.send(submission);
        if pressing || self.outbox.is_half_full() {
            self.process.wake_daemon();
        }
    }

    /// Tells this process's other threads that something has changed.
    #[inline]
    pub fn rouse(&self) {
        if self.sleepers > 0 {
            self.process.doorbell().ring();
        }
    }

    /// Whether the process could exit without leaving another waiting for what it has accepted or sent.
    pub fn is_flushed(&self) -> bool {
        self.outbox.is_flushed() && !self.links.owes_answers()
    }
}
