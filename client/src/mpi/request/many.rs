//! The calls on many requests: wait, test or peek, for all, any or some. All nine are [`complete`].
//!
//! Once a request has failed, none of them waits for the rest, which might never end after a fault. Callbacks
//! run with no lock held, and may change the array.

use std::ffi::CStr;

use smallvec::SmallVec;

use super::any::{Found, test_operation};
use super::{AnyRequest, Outcome, Request};
use crate::base::errhandler::Owner;
use crate::base::profile;
use crate::progress::{Engine, enter};
use crate::runtime::{Reason, ShortStatus, Token};
use crate::{Class, Error, Result};

/// How many of the active requests must have ended.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Quorum {
    /// Every one, as in `MPI_Waitall`.
    All,
    /// One, and only that one is completed, as in `MPI_Waitany`.
    Any,
    /// One, and all that have ended are completed, as in `MPI_Waitsome`.
    Some,
}

impl Quorum {
    pub(super) fn reason(self, tokens: Vec<Token>) -> Reason {
        if self == Quorum::All { Reason::Operations(tokens) } else { Reason::AnyOperation(tokens) }
    }
}

/// Whether a call on many requests blocks, and whether it completes them.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Manner {
    /// Blocks until the quorum has ended or a request has failed.
    Wait,
    /// Makes progress once, and returns.
    Test,
    /// As `Test`, but no request is completed, as in `MPI_Request_get_status_all`.
    Peek,
}

/// An array of requests, as a language binding keeps it. No lock of the library is held while its methods run.
pub trait Requests {
    /// The length of the array, null and inactive requests included.
    fn count(&self) -> usize;

    /// How many requests at the start the caller has completed already. They are left alone.
    fn first(&self) -> usize {
        0
    }

    /// The request at `index`, or `None` for a null request.
    fn get(&mut self, index: usize) -> Option<&mut AnyRequest>;

    /// Takes the outcome of a request that has ended, or that has [`Class::ProcFailedPending`] and stays
    /// active. [`AnyRequest::is_spent`] tells whether its handle becomes null.
    ///
    /// With [`Quorum::All`], null and inactive requests are reported too, unless the call changes nothing.
    fn report(&mut self, index: usize, outcome: Outcome);
}

/// What a call on many requests has found.
#[derive(Default, Debug)]
pub struct Tally {
    /// How many requests were active.
    pub active: usize,
    /// Whether the quorum has ended. It has if no request was active.
    pub is_met: bool,
    /// The index and the error of each failed request, in the order of the array.
    pub failures: Vec<(usize, Error)>,
    /// With [`Quorum::All`] and a failure, the indices of the requests that were not reported:
    /// `MPI_ERR_PENDING`.
    pub pending: Vec<usize>,
}

impl Tally {
    /// Runs the handler of each object with a failed request, once. `fallback` owns the errors of
    /// requests on no object, and `code` is an error's exit status.
    pub fn raise(&self, call: &CStr, fallback: &Owner, code: impl Fn(&Error) -> i32) {
        let mut raised = Vec::new();
        for (index, error) in &self.failures {
            let owner = error.owner().unwrap_or(fallback);
            if !raised.contains(&owner) {
                raised.push(owner);
                owner.raise(error, call, Some(*index), code(error));
            }
        }
    }
}

#[derive(Clone, Copy)]
struct ActiveRequest {
    index: usize,
    token: Token,
}

/// The condition that a call on many requests waits for. It scans them only after the engine's counts have
/// changed.
struct QuorumCheck<'a> {
    entries: &'a [ActiveRequest],
    /// Requests whose completion callback may turn a success into an error, and which are therefore completed
    /// as soon as they end. The first list has the generalized ones. The second has the rest, such as
    /// agreements, and counts only after a death.
    may_fail_late: &'a [Vec<Token>; 2],
    quorum: Quorum,
    /// The length of the prefix of `entries` that is known to have ended.
    ended: usize,
    /// The engine's counts of ended operations and of alarms at the last scan.
    last_counts: Option<(u64, u64)>,
}

impl QuorumCheck<'_> {
    #[inline]
    fn should_return(&mut self, engine: &mut Engine) -> bool {
        let now = (engine.ops.ended(), engine.ops.alarms());
        let before = self.last_counts.replace(now);
        if before == Some(now) {
            return false;
        }
        let mut entries = self.entries.iter();
        if self.quorum != Quorum::All {
            return entries
                .any(|entry| !engine.ops.is_pending(entry.token) || engine.has_failed(entry.token));
        }
        self.ended +=
            self.entries[self.ended..].iter().take_while(|entry| !engine.ops.is_pending(entry.token)).count();
        self.ended == self.entries.len()
            || before.map_or(0, |(_, alarms)| alarms) != now.1
                && entries.any(|entry| engine.has_failed(entry.token))
            || self.may_fail_late[..1 + usize::from(!engine.deaths().is_empty())]
                .iter()
                .flatten()
                .any(|&token| !engine.ops.is_pending(token))
    }
}

/// `MPI_Waitall`, `MPI_Testany`, `MPI_Request_get_status_some` and the rest of the nine, as `quorum` and
/// `manner` select. Each outcome goes to [`Requests::report`]. No error handler runs; see [`Tally::raise`].
#[inline]
pub fn complete(requests: &mut impl Requests, quorum: Quorum, manner: Manner) -> Tally {
    let (mut first, mut active) = (requests.first(), 0);
    // The fast path: requests mostly succeed in order, so each is completed while the next is on its way.
    while (quorum, manner) == (Quorum::All, Manner::Wait) && first < requests.count() {
        let mut short = ShortStatus::EMPTY;
        if let Some(request) = requests.get(first).filter(|request| request.is_active()) {
            let Some(success) = request.complete_fast() else { break };
            (short, active) = (success, active + 1);
        }
        requests.report(first, Outcome::of(short.status()));
        first += 1;
    }
    let mut tally = if first < requests.count() {
        complete_from(first, requests, quorum, manner)
    } else {
        Tally { is_met: true, ..Tally::default() }
    };
    tally.active += active;
    tally
}

/// The general path of [`complete`], for the requests from `first` on.
#[inline(never)]
fn complete_from(first: usize, requests: &mut impl Requests, quorum: Quorum, manner: Manner) -> Tally {
    let (mut entries, mut idle) = (SmallVec::<[ActiveRequest; 64]>::new(), SmallVec::<[usize; 8]>::new());
    let mut may_fail_late = [Vec::new(), Vec::new()];
    for index in first..requests.count() {
        match requests.get(index).filter(|request| request.is_active()) {
            Some(request) => {
                entries.push(ActiveRequest { index, token: request.token });
                if request.has_completion_callback() && (quorum, manner) == (Quorum::All, Manner::Wait) {
                    may_fail_late[usize::from(!request.is_generalized())].push(request.token);
                }
            }
            None if quorum == Quorum::All => idle.push(index),
            None => {}
        }
    }
    let mut tally = Tally { active: entries.len(), is_met: true, ..Tally::default() };
    while !entries.is_empty() {
        let mut found = SmallVec::<[(usize, Found); 8]>::new();
        let mut guard = enter();
        let mut check = QuorumCheck {
            entries: &entries,
            may_fail_late: &may_fail_late,
            quorum,
            ended: 0,
            last_counts: None,
        };
        let reason = || quorum.reason(entries.iter().map(|entry| entry.token).collect());
        // Poll first: a receive whose message has arrived must succeed, even if a death would stall it.
        if manner == Manner::Wait {
            guard.poll();
            guard.wait(reason, |engine| check.should_return(engine).then_some(()));
        } else if !guard.test(|engine| check.should_return(engine)) {
            guard.note_vain_poll(|_| reason());
            return Tally { is_met: false, ..tally };
        }
        let engine = &mut *guard;
        entries.retain(|entry| {
            let is_satisfied = quorum == Quorum::Any && !found.is_empty();
            let look =
                if is_satisfied { None } else { test_operation(engine, entry.token, manner != Manner::Peek) };
            look.map(|look| found.push((entry.index, look))).is_none()
        });
        may_fail_late.iter_mut().for_each(|tokens| tokens.retain(|&token| engine.ops.is_pending(token)));
        drop(guard);

        let mut stalls = 0;
        let count = found.len();
        for (index, found) in found {
            stalls += usize::from(matches!(found, Found::Stalled(_)));
            // A callback of an earlier request may have freed this one.
            let Some(request) = requests.get(index) else { continue };
            let outcome = if manner == Manner::Peek {
                request.peek_outcome(found)
            } else {
                request.complete_with(found)
            };
            tally.failures.extend(outcome.error.clone().map(|error| (index, error)));
            requests.report(index, outcome);
        }
        tally.is_met = if quorum == Quorum::All { entries.is_empty() && stalls == 0 } else { count > stalls };
        // Nothing is found only for a request that is in the array twice.
        if quorum != Quorum::All || manner != Manner::Wait || !tally.failures.is_empty() || count == 0 {
            break;
        }
    }
    if quorum == Quorum::All {
        idle.into_iter().for_each(|index| requests.report(index, Outcome::EMPTY));
        tally.pending.extend(entries.iter().map(|entry| entry.index));
    }
    tally
}

struct TypedRequests<'r, 'a, T> {
    requests: &'r mut [Request<'a, T>],
    results: Vec<(usize, Result<T>)>,
}

impl<T: Send + 'static> Requests for TypedRequests<'_, '_, T> {
    fn count(&self) -> usize {
        self.requests.len()
    }

    fn get(&mut self, index: usize) -> Option<&mut AnyRequest> {
        Some(&mut self.requests[index].any)
    }

    fn report(&mut self, index: usize, outcome: Outcome) {
        self.results.push((index, outcome.into_result()));
    }
}

/// `MPI_Waitall`: waits until all requests have ended or one has failed, and returns each one's result. One
/// that is then still running stays active, and has an error of [`Class::Pending`].
///
/// ```no_run
/// # let world = outrigger::init()?;
/// // Rank 0 receives a number from each other rank.
/// let mut numbers = vec![0_u64; world.size() - 1];
/// outrigger::scope(|scope| {
///     let mut requests = Vec::new();
///     for (number, rank) in numbers.iter_mut().zip(1_usize..) {
///         requests.push(world.irecv(scope, number, rank, 0)?);
///     }
///     outrigger::wait_all(&mut requests).into_iter().try_for_each(|result| result.map(drop))
/// })?;
/// # Ok::<(), outrigger::Error>(())
/// ```
#[track_caller]
pub fn wait_all<T: Send + 'static>(requests: &mut [Request<'_, T>]) -> Vec<Result<T>> {
    let _call = profile::call("wait_all");
    let mut typed = TypedRequests { requests, results: Vec::new() };
    let pending = complete(&mut typed, Quorum::All, Manner::Wait).pending;
    typed.results.extend(pending.into_iter().map(|index| (index, Err(Class::Pending.into()))));
    typed.results.sort_unstable_by_key(|&(index, _)| index);
    typed.results.into_iter().map(|(_, result)| result).collect()
}

/// `MPI_Waitany`: waits for one of the active requests, and returns its index and result. `None` if none is
/// active.
#[track_caller]
pub fn wait_any<T: Send + 'static>(requests: &mut [Request<'_, T>]) -> Option<(usize, Result<T>)> {
    let _call = profile::call("wait_any");
    let mut typed = TypedRequests { requests, results: Vec::new() };
    complete(&mut typed, Quorum::Any, Manner::Wait);
    typed.results.pop()
}
