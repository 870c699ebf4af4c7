//! The engine: the one place that owns the runtime and all protocols.
//!
//! There is one, behind a lock that is free for a program's first thread. Whoever holds the lock drives everything:
//! the program's threads while they are in the library, the progress thread while they are not. [`dispatch`] hands
//! each record to its protocol, [`objects`] and [`faults`] do what concerns several, and [`calls`] is the way in for
//! the floors above.

mod calls;
mod checkpoint;
mod device;
mod dispatch;
mod exit;
mod faults;
mod handle;
mod long_access;
mod objects;
mod repair;
mod schedule;
mod snapshot;
mod transfer;

use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use outrigger_proto::Universe;
use outrigger_proto::snapshot::Snapshot;

pub(crate) use self::device::close_device;
pub use self::handle::Handle;
pub(crate) use self::handle::PersistentHold;
pub(crate) use self::schedule::PendingPosts;
use crate::Result;
use crate::base::debug::{self, CodeTable};
use crate::base::process::Process;
use crate::protocol::checkpoint::CheckpointRequests;
use crate::protocol::exchange::Exchanges;
use crate::protocol::fault::Faults;
use crate::protocol::lifecycle::Lifecycle;
use crate::protocol::message::Messages;
use crate::protocol::one_sided::OneSided;
use crate::protocol::recall::Recalls;
use crate::protocol::{Runtime, Work, settings};
use crate::runtime::lock::Biased;
use crate::runtime::{Driver, GuardOf, Locked, Outcome, ScheduleOf, StartOf, StepOf, TempOf, Token};

pub(crate) type Guard = GuardOf<Engine>;
pub(crate) type Schedule<'s> = ScheduleOf<'s, Engine>;
pub(crate) type Start<'s, 'a> = StartOf<'s, 'a, Engine>;
pub(crate) type Step<'s> = StepOf<'s, Engine>;
pub(crate) type Temp<'s> = TempOf<'s, Engine>;

/// All that a rank has in flight. It dereferences to the runtime.
pub(crate) struct Engine {
    rt: Runtime,
    messages: Messages,
    one_sided: OneSided,
    exchanges: Exchanges,
    faults: Faults,
    lifecycle: Lifecycle,
    recalls: Recalls,
    checkpoints: CheckpointRequests,
    repairs: repair::Repairs,
    /// The daemon's answers to requests for its address.
    introductions: VecDeque<Introduction>,
}

/// This node's address and all that its daemon knows, or why there is none.
pub(crate) type Introduction = std::result::Result<(IpAddr, Box<Universe>), String>;

static ENGINE: OnceLock<Biased<Locked<Engine>>> = OnceLock::new();

/// Joins the job and starts the engine, unless that has been done.
pub(crate) fn start() -> Result<&'static Process> {
    crate::base::settings::read_environment()?;
    Process::join(|process| -> io::Result<()> {
        let mut engine = Engine {
            rt: Runtime::new(process)?,
            messages: Messages::default(),
            one_sided: OneSided::default(),
            exchanges: Exchanges::new(process),
            faults: Faults::default(),
            lifecycle: Lifecycle::default(),
            recalls: Recalls::default(),
            checkpoints: CheckpointRequests::default(),
            repairs: repair::Repairs::default(),
            introductions: VecDeque::new(),
        };
        settings::announce(&mut engine);
        // Claiming the lock's bias is much cheaper while the process has one thread.
        drop(ENGINE.get_or_init(|| Biased::new(Locked::new(engine))).lock());
        debug::catch_crashes(process);
        process.device.iter().for_each(|_| device::close_at_exit());
        Ok(())
    })
}

#[inline(always)]
pub(crate) fn enter() -> Guard {
    Guard::enter()
}

/// Changes something in the engine, and lets that take effect on the operations there.
pub(crate) fn change<T>(change: impl FnOnce(&mut Engine) -> T) -> T {
    enter().change(change)
}

/// Looks at the engine as it is, unless it has not started or this thread is inside.
pub(crate) fn inspect<T>(look: impl FnOnce(&Engine) -> T) -> Option<T> {
    ENGINE.get().filter(|engine| engine.held_here().is_none()).map(|_| look(&enter()))
}

impl Driver for Engine {
    type Work = Work;

    #[inline(always)]
    fn locked() -> &'static Biased<Locked<Engine>> {
        ENGINE.get().expect("objects and requests exist only once a session has started")
    }

    #[inline(always)]
    fn poll_protocols(&mut self) -> bool {
        self.receive_all() | self.send_all()
    }

    #[inline]
    fn sweep(&mut self) -> bool {
        let is_due = self.rt.is_sweep_due();
        if is_due {
            self.end_doomed_operations();
        }
        is_due
    }

    #[inline]
    fn free_unused(&mut self) -> bool {
        let mut has_reported = false;
        while let Some(slot) = self.rt.objects.next_unused() {
            has_reported |= self.free(slot);
            self.release_seats();
        }
        has_reported
    }

    fn abort(&mut self, token: Token, outcome: Outcome) {
        self.messages.unpost(&mut self.rt, token);
        self.rt.complete(token, outcome);
    }

    #[cold]
    fn tick(&mut self) {
        self.messages.tick(&mut self.rt);
    }

    fn snapshot(&self, code: &mut CodeTable) -> Snapshot {
        self.describe_all(code)
    }
}

impl Deref for Engine {
    type Target = Runtime;

    #[inline(always)]
    fn deref(&self) -> &Runtime {
        &self.rt
    }
}

impl DerefMut for Engine {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Runtime {
        &mut self.rt
    }
}
