//! What every operation runs on: the lock and its guard, the tables of objects and operations, schedules and
//! tasks, waiting, and the progress thread.
//!
//! It knows no protocol. The floor above the protocols supplies them as a [`Driver`], and names the generic types
//! here for that one driver.

mod copies;
mod failures;
mod frame;
mod guard;
mod inquiry;
pub mod lane_thread;
mod lateness;
pub mod lock;
mod objects;
mod offload;
mod operations;
mod outcome;
pub mod progress_thread;
mod schedule;
mod task;
mod wait;
mod waits;

use std::collections::VecDeque;
use std::io;
use std::ops::DerefMut;

use outrigger_proto::Proc;
pub(crate) use outrigger_proto::record::Token;
use outrigger_proto::shm::Record;
use outrigger_proto::snapshot::Snapshot;

pub(crate) use self::guard::{GuardOf, Locked};
pub(crate) use self::objects::{Objects, PerObject};
pub(crate) use self::operations::{Needs, OpState, Operation, number};
pub use self::outcome::Outcome;
pub(crate) use self::outcome::{Garbage, ShortStatus};
pub(crate) use self::schedule::{ScheduleOf, StartOf, StepOf, TempOf};
pub(crate) use self::wait::{TICK, set_ticks_wanted, ticks_are_wanted};
pub(crate) use self::waits::{Reason, Waiter};
use crate::base::debug::CodeTable;
use crate::base::heap::Heap;
use crate::base::process::Process;
use crate::transport::{Alerts, Daemon, Links, Receivers};

/// The engine as the runtime sees it: a runtime, and protocols that it can't name.
pub(crate) trait Driver: DerefMut<Target = RuntimeOf<Self::Work>> + Send + Sized + 'static {
    /// What a protocol keeps with a pending operation.
    type Work: Send;

    /// The one engine of the process.
    fn locked() -> &'static lock::Biased<Locked<Self>>;

    /// Reads what has come and sends what waits. True if there was anything.
    fn poll_protocols(&mut self) -> bool;

    /// Ends the operations that faults have doomed. False if no fault was new.
    fn sweep(&mut self) -> bool;

    /// Frees the objects that have lost their last user. True if the daemon has been told of frees.
    fn free_unused(&mut self) -> bool;

    /// Ends an operation that is not a task before its time.
    fn abort(&mut self, token: Token, outcome: Outcome);

    /// The program has waited or polled in vain. It is called only while [ticks are wanted](ticks_are_wanted).
    fn tick(&mut self);

    /// What `outrigger status` is told, as far as the engine knows it.
    fn snapshot(&self, code: &mut CodeTable) -> Snapshot;
}

/// The state that all protocols work with. `W` is what they keep with an operation.
pub(crate) struct RuntimeOf<W> {
    pub process: &'static Process,
    pub objects: objects::Objects,
    pub ops: operations::Operations<W>,
    pub heap: Heap,
    pub daemon: Daemon,
    pub links: Links,
    /// `None` while records are being handed to the protocols.
    pub receivers: Option<Box<Receivers>>,
    pub alerts: Alerts,
    failures: failures::Failures,
    /// Tasks to poll, because something that they await has ended.
    ready: VecDeque<Token>,
    /// Tasks to poll after any change.
    watchers: Vec<Token>,
    /// Tasks that are ready, but have a callback and so wait for a call that may run it.
    ready_for_program: Vec<Token>,
    /// The task that is being polled, or 0.
    current: Token,
    /// Counts the calls that could end without reading a ring.
    quick_calls: u8,
    /// Threads and futures that may be asleep on the doorbell.
    sleepers: usize,
    /// Waiting threads that keep the progress thread from being woken.
    suppressors: usize,
    waits: waits::Waits,
    /// For a profile: the operations whose data is on its way. Some may have ended.
    transfers: Vec<Token>,
    /// The program's values that no one wants any more. Its own threads drop them, outside the lock.
    garbage: Vec<Garbage>,
    /// What the last schedule has left for the next.
    spare_arena: Option<Box<frame::FrameArena>>,
}

impl<W> RuntimeOf<W> {
    pub fn new(process: &'static Process) -> io::Result<RuntimeOf<W>> {
        Ok(RuntimeOf {
            process,
            objects: objects::Objects::new(),
            ops: operations::Operations::new(),
            heap: Heap::new(process)?,
            daemon: Daemon::new(process),
            links: Links::new(process),
            receivers: Some(Box::new(Receivers::new(process))),
            alerts: Alerts::new(process),
            failures: failures::Failures::default(),
            ready: VecDeque::new(),
            watchers: Vec::new(),
            ready_for_program: Vec::new(),
            current: 0,
            quick_calls: 0,
            sleepers: 0,
            suppressors: 0,
            waits: waits::Waits::default(),
            transfers: Vec::new(),
            garbage: Vec::new(),
            spare_arena: None,
        })
    }

    /// Tells this process's other threads that something has changed.
    #[inline]
    pub fn wake_sleepers(&self) {
        if self.sleepers > 0 {
            self.process.doorbell().ring();
        }
    }

    /// Has the next call poll, even one that could end without.
    pub fn poll_at_next_call(&mut self) {
        self.quick_calls = u8::MAX;
    }

    /// From now on, someone who holds no guard may be asleep on the doorbell.
    pub fn add_sleeper(&mut self) {
        self.sleepers += 1;
    }

    /// Whether the runtime and the transports have nothing to do until a record comes.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.links.is_idle() && self.ready.is_empty() && self.daemon.is_flushed()
    }

    /// Shows `take` the next record from a peer that has a ring of its own, and leaves it there if that returns `None`.
    /// If there is none yet and it `may_spin`, it watches the ring for some microseconds.
    #[inline(always)]
    pub fn take_next_if<T>(
        &mut self,
        from: Proc,
        may_spin: impl FnOnce(&mut Self) -> bool,
        take: impl FnOnce(Record<'_>) -> Option<T>,
    ) -> Option<T> {
        let local = self.process.local(from)?;
        let must_spin = self.receivers.as_ref()?.is_empty(local)? && may_spin(self);
        self.receivers.as_mut()?.take_next_if(local, must_spin, take)
    }

    /// Whether the process could exit without leaving another waiting for an answer.
    pub fn is_flushed(&self) -> bool {
        self.daemon.is_flushed() && !self.links.owes_records()
    }
}
