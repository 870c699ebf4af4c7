//! Steps that may block in the kernel, such as file accesses, and so never run under the engine's lock.
//!
//! A blocking call does that work on its own thread. A task's goes to worker threads, which come and go as they are
//! needed. No fault ends such a step.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, PoisonError};

use outrigger_proto::FloatMode;

use super::frame::Frame;
use super::{Driver, GuardOf, Outcome, ScheduleOf, Token, progress_thread};
use crate::base::settings::FILE_THREADS;
use crate::base::threads::{IDLE_LIFE, lock, spawn_without_signals};
use crate::{Class, Error, Result};

type BlockingWork<'a> = Box<dyn FnOnce() -> Outcome + Send + 'a>;

pub(super) struct Offloaded {
    token: Token,
    work: BlockingWork<'static>,
}

impl Offloaded {
    fn run(self) -> Outcome {
        catch_unwind(AssertUnwindSafe(self.work))
            .unwrap_or_else(|_| Error::new(Class::Intern, "a file operation panicked").into())
    }
}

struct Workers {
    queue: VecDeque<Offloaded>,
    started: usize,
    busy: usize,
}

static WORKERS: Mutex<Workers> = Mutex::new(Workers { queue: VecDeque::new(), started: 0, busy: 0 });
static HAS_WORK: Condvar = Condvar::new();

fn hand_to_worker<E: Driver>(offloaded: Offloaded) -> Result<()> {
    let mut workers = lock(&WORKERS);
    if workers.started < FILE_THREADS.get().min(workers.busy + workers.queue.len() + 1) {
        match spawn_without_signals("outrigger-file", serve::<E>) {
            Ok(()) => workers.started += 1,
            Err(_) if workers.started > 0 => {}
            Err(cause) => return Err(Error::new(Class::NoMem, format!("no thread can be started: {cause}"))),
        }
    }
    workers.queue.push_back(offloaded);
    HAS_WORK.notify_one();
    Ok(())
}

fn serve<E: Driver>() {
    loop {
        let waited =
            HAS_WORK.wait_timeout_while(lock(&WORKERS), IDLE_LIFE, |workers| workers.queue.is_empty());
        let (mut workers, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let Some(offloaded) = workers.queue.pop_front() else {
            workers.started -= 1;
            return;
        };
        workers.busy += 1;
        drop(workers);

        let (token, outcome) = (offloaded.token, offloaded.run());
        lock(&WORKERS).busy -= 1;
        progress_thread::intervene(|engine: &mut E| {
            engine.end_loan(token);
            engine.complete(token, outcome);
        });
    }
}

impl<'s, E: Driver> ScheduleOf<'s, E> {
    /// Does `work` outside the engine.
    pub async fn offload<T: Send + 'static>(self, work: impl FnOnce() -> Result<T> + Send + 's) -> Result<T> {
        let (step, float_mode) = (self.step(|engine| Ok(engine.begin_manual()))?, FloatMode::current());
        let work: BlockingWork<'s> = Box::new(move || Outcome::from_result(float_mode.run(work)));
        // SAFETY: it lies in the frame, or else the step is lent until it has run. Either way it is gone within `'s`.
        let work = unsafe { std::mem::transmute::<BlockingWork<'s>, BlockingWork<'static>>(work) };
        let offloaded = Offloaded { token: step.token(), work };
        if self.is_blocking() {
            assert!(
                self.frame.arena().offloaded.replace(offloaded).is_none(),
                "a thread does one thing at a time"
            );
        } else {
            hand_to_worker::<E>(offloaded)?;
            self.engine().lend(step.token());
        }
        step.value().await
    }
}

impl<E: Driver> GuardOf<E> {
    /// Does the work that a blocking schedule has offloaded. False if there is none.
    #[inline(never)]
    pub(super) fn run_offloaded(&mut self, frame: &Frame<E>) -> bool {
        let Some(offloaded) = frame.arena().offloaded.take() else { return false };
        let (token, mut outcome) = (offloaded.token, Outcome::EMPTY);
        self.run_deferred();
        self.stop_suppressing();
        self.unlocked(|| outcome = offloaded.run());
        self.complete(token, outcome);
        true
    }
}
