//! A loop that saves, repairs and rolls back by itself.

use std::ops::ControlFlow;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Class, Comm, Error, Immediate, Request, Result, World, checkpoint, ensure};

const NAME: &str = "outrigger::run_resilient";

/// The bits of the flag that closes an attempt. A rank clears the one for what it has met.
const NO_FAULT: i32 = 1;
const NO_LOSS: i32 = 2;
const NO_ERROR: i32 = 4;

/// Why an attempt has ended early in this rank.
enum Setback {
    /// A death or a revoke, which a repair mends.
    Fault,
    /// All copies of this rank's state are gone.
    Loss(Error),
    Other(Error),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Setback {
        match error.class() {
            Class::ProcFailed | Class::ProcFailedPending | Class::Revoked => Setback::Fault,
            _ => Setback::Other(error),
        }
    }
}

impl World {
    /// Runs `step` over a state until it breaks, whichever ranks or nodes die meanwhile, and then finalizes. The job needs
    /// `mpiexec --with-ft ulfm`.
    ///
    /// `start` makes a rank's first state. After each step the state is [saved](checkpoint), while the next step runs. After a
    /// death the communicator is [repaired](Comm::repair), and all ranks go back to the last state that all have saved. So a
    /// step may be repeated, and should be long enough to be worth a save. A replacement runs the program from its start, and
    /// joins the others in this call.
    ///
    /// The closures must communicate only on the communicator that they are given, or on its children, which they revoke if
    /// they fail. All ranks must break in the same step.
    ///
    /// All survivors succeed, or all fail: with [`Class::ProcFailed`] if both copies of a state are lost, with
    /// [`Class::Spawn`] if a rank can't be replaced, and otherwise because a closure has failed with no death.
    ///
    /// ```no_run
    /// use std::ops::ControlFlow::{Break, Continue};
    ///
    /// let total = outrigger::init()?.run_resilient(
    ///     |_comm| Ok((0_u64, 0_u64)),
    ///     |comm, (step, total)| {
    ///         let mut sum = 0;
    ///         comm.allreduce(&*step, &mut sum, &outrigger::Op::SUM)?;
    ///         (*step, *total) = (*step + 1, *total + sum);
    ///         Ok(if *step == 100 { Break(*total) } else { Continue(()) })
    ///     },
    /// )?;
    /// # Ok::<(), outrigger::Error>(())
    /// ```
    pub fn run_resilient<S: Serialize + DeserializeOwned, T>(
        mut self,
        mut start: impl FnMut(&Comm) -> Result<S>,
        mut step: impl FnMut(&Comm, &mut S) -> Result<ControlFlow<T>>,
    ) -> Result<T> {
        // Unlike a duplicate, this can be made even if a rank has died already.
        let comm = self.take_repaired().map_or_else(|| self.repair(), Ok);
        let outcome = comm.and_then(|comm| {
            persist(comm, |comm, saving| {
                let mut state = load(comm)?.map_or_else(|| start(comm), Ok)?;
                loop {
                    match step(comm, &mut state)? {
                        ControlFlow::Break(result) => return Ok(result),
                        ControlFlow::Continue(()) => save(comm, &state, saving)?,
                    }
                }
            })
        });
        let finalized = self.finalize();
        outcome.and_then(|result| finalized.map(|()| result))
    }
}

/// The save that is under way.
type Saving = Option<Request<'static, ()>>;

/// Repeats `attempt` until it has succeeded in all ranks, or can't.
fn persist<T>(
    mut comm: Comm,
    mut attempt: impl FnMut(&Comm, &mut Saving) -> Result<T, Setback>,
) -> Result<T> {
    loop {
        let mut saving = None;
        let outcome = attempt(&comm, &mut saving).inspect_err(|_| comm.revoke());
        // A result needs no save, and the agreement settles one that fails.
        let _ = saving.map(Request::wait);
        let agreement = comm.agree(match outcome {
            Ok(_) => !0,
            Err(Setback::Fault) => !NO_FAULT,
            Err(Setback::Loss(_)) => !NO_LOSS,
            Err(Setback::Other(_)) => !NO_ERROR,
        })?;
        match outcome {
            Err(Setback::Loss(error) | Setback::Other(error)) => return Err(error),
            Ok(result) if agreement.flag == !0 && agreement.error.is_none() => return Ok(result),
            _ => {}
        }
        ensure!(
            agreement.flag & NO_LOSS != 0,
            ProcFailed,
            "all nodes that held another rank's state have died"
        );
        ensure!(agreement.flag & NO_ERROR != 0, Other, "another rank's step has failed");
        let repaired = comm.repair()?;
        let is_unchanged = repaired.group().procs().eq(comm.group().procs());
        ensure!(!is_unchanged, Revoked, "a step has met a revoke, though no member has died");
        comm = repaired;
    }
}

fn load<S: DeserializeOwned>(comm: &Comm) -> Result<Option<S>, Setback> {
    let Some(part) = checkpoint::probe(NAME, comm.rank()).map_err(Setback::Loss)? else { return Ok(None) };
    let mut bytes = vec![0_u8; part.bytes];
    checkpoint::load(NAME, comm.rank(), &mut bytes).map_err(Setback::Loss)?;
    Ok(Some(postcard::from_bytes(&bytes).map_err(unfit)?))
}

fn save(comm: &Comm, state: &impl Serialize, saving: &mut Saving) -> Result<()> {
    let bytes = postcard::to_stdvec(state).map_err(unfit)?;
    saving.take().map(Request::wait).transpose()?;
    *saving = Some(checkpoint::isave(Immediate, NAME, &bytes, comm)?);
    Ok(())
}

fn unfit(cause: postcard::Error) -> Error {
    Error::new(Class::Conversion, format!("the state can't be saved and loaded: {cause}"))
}
