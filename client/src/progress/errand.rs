//! Errands: steps that may block in the kernel, and so never run under the engine's lock.
//!
//! A blocking call runs its errands on its own thread, stepping out of the engine for each. A task's
//! go to worker threads, which come and go as they are needed. No fault ends an errand, so once it has been
//! awaited nothing touches what it was given.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::{Condvar, Mutex, PoisonError};

use outrigger_proto::FloatMode;

use super::task::poll_once;
use super::{
    IDLE_LIFE, Inside, Needs, Outcome, Reason, Round, Slot, State, Token, intervene, spawn_without_signals,
};
use crate::base::object::Object;
use crate::base::threads::lock;
use crate::mpi::tools::FILE_THREADS;
use crate::{Class, Error, Result};

/// The name of every operation that has errands.
pub(crate) const FILE_ACCESS: &str = "file access";

struct Errand {
    token: Token,
    work: Box<dyn FnOnce() -> Outcome + Send>,
}

impl Errand {
    fn run(self) -> Outcome {
        catch_unwind(AssertUnwindSafe(self.work))
            .unwrap_or_else(|_| Error::new(Class::Intern, "a file operation panicked").into())
    }
}

struct Workers {
    queue: VecDeque<Errand>,
    started: usize,
    /// Those that are running an errand's work.
    busy: usize,
}

static WORKERS: Mutex<Workers> = Mutex::new(Workers { queue: VecDeque::new(), started: 0, busy: 0 });
static HAS_WORK: Condvar = Condvar::new();

thread_local! {
    /// What the future of this thread's blocking call has just asked for.
    static OWN: Cell<Option<Errand>> = const { Cell::new(None) };
}

fn delegate(errand: Errand) -> Result<()> {
    let mut workers = lock(&WORKERS);
    if workers.started < FILE_THREADS.get().min(workers.busy + workers.queue.len() + 1) {
        match spawn_without_signals("outrigger-file", serve) {
            Ok(()) => workers.started += 1,
            Err(_) if workers.started > 0 => {}
            Err(cause) => return Err(Error::new(Class::NoMem, format!("no thread can be started: {cause}"))),
        }
    }
    workers.queue.push_back(errand);
    HAS_WORK.notify_one();
    Ok(())
}

fn serve() {
    loop {
        let waited =
            HAS_WORK.wait_timeout_while(lock(&WORKERS), IDLE_LIFE, |workers| workers.queue.is_empty());
        let (mut workers, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let Some(errand) = workers.queue.pop_front() else {
            workers.started -= 1;
            return;
        };
        workers.busy += 1;
        drop(workers);

        let (token, outcome) = (errand.token, errand.run());
        lock(&WORKERS).busy -= 1;
        intervene(|engine| engine.complete(token, outcome));
    }
}

impl Round {
    /// Does `work` outside the engine. A blocking call that uses this runs by [`Inside::run_with_errands`].
    pub async fn errand<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut token = 0;
        let step = self.step(|engine| {
            token = engine.begin(Slot::NONE, Needs::Nothing, State::Manual);
            Ok(token)
        })?;
        let float_mode = FloatMode::current();
        let errand = Errand { token, work: Box::new(move || Outcome::from_result(float_mode.run(work))) };
        if self.is_blocking {
            OWN.set(Some(errand));
        } else {
            delegate(errand)?;
        }
        step.value().await
    }
}

impl Inside {
    /// As [`Inside::run`], for an operation that has errands.
    pub fn run_with_errands<F: Future>(
        &mut self,
        object: Option<&Object>,
        start: impl FnOnce(Round) -> F,
    ) -> F::Output {
        let mut future = pin!(start(Round::new(self.cx(), object, true, None)));
        let reason = || Reason::Steps(FILE_ACCESS, object.map_or(Slot::NONE, |object| object.slot));
        loop {
            let next =
                self.wait(reason, |_| poll_once(future.as_mut()).map(Ok).or_else(|| OWN.take().map(Err)));
            self.cx().tidy();
            let errand = match next {
                Ok(output) => return output,
                Err(errand) => errand,
            };
            let (token, mut outcome) = (errand.token, Outcome::EMPTY);
            self.stop_attending();
            self.step_out(|| outcome = errand.run());
            self.cx().engine().complete(token, outcome);
        }
    }
}
