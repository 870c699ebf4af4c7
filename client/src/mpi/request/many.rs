//! Calls on many requests. Once one has failed, none of them waits for the rest.

use std::ffi::CStr;

use smallvec::SmallVec;

use super::any::{Found, find};
use super::{AnyRequest, Outcome, Request};
use crate::base::errhandler::Owner;
use crate::progress::{Engine, enter};
use crate::runtime::{Reason, ShortStatus, Token};
use crate::{Class, Error, Result};

/// How many of the active requests must have ended.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Quorum {
    All,
    /// One, and only that one is completed.
    Any,
    /// One, and all that have ended are completed.
    Some,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Manner {
    Wait,
    Test,
    /// As `Test`, but no request is completed.
    Peek,
}

/// An array of requests. No lock of the library is held while these run.
pub trait Requests {
    fn count(&self) -> usize;

    /// How many at the start have been dealt with, and are to be left alone.
    fn first(&self) -> usize {
        0
    }

    /// `None` for a null request.
    fn get(&mut self, index: usize) -> Option<&mut AnyRequest>;

    /// A request has ended or stalled; see [`AnyRequest::is_spent`]. With [`Quorum::All`], this is also
    /// called for null and inactive requests, unless the call changes nothing.
    fn report(&mut self, index: usize, outcome: Outcome);
}

/// What a call on many requests has found.
#[derive(Default, Debug)]
pub struct Tally {
    /// How many requests were active.
    pub active: usize,
    /// Whether the quorum has ended. It has if no request was active.
    pub is_met: bool,
    /// In the order of the array.
    pub failures: Vec<(usize, Error)>,
    /// With [`Quorum::All`] and a failure, the requests that have neither ended nor stalled.
    pub pending: Vec<usize>,
}

impl Tally {
    /// Runs the handler of each object with a failed request, once. `fallback` owns the errors of
    /// requests on no object, and `code` is an error's exit status.
    pub fn raise(&self, call: &CStr, fallback: &Owner, code: impl Fn(&Error) -> i32) {
        let mut told = Vec::new();
        for (index, error) in &self.failures {
            let owner = error.owner().unwrap_or(fallback);
            if !told.contains(&owner) {
                told.push(owner);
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

/// Decides when there is enough to report, and looks at each request as seldom as it can.
struct Watch<'a> {
    entries: &'a [ActiveRequest],
    /// Requests that may prove to have failed only when they are completed: generalized ones, and after a
    /// death those with a last step, such as an agreement.
    unknown: &'a [Vec<Token>; 2],
    quorum: Quorum,
    /// So many of the first entries have ended.
    ended: usize,
    looked_at: Option<(u64, u64)>,
}

impl Watch<'_> {
    #[inline]
    fn has_enough(&mut self, engine: &mut Engine) -> bool {
        let now = (engine.ops.ended(), engine.ops.alarms());
        let before = self.looked_at.replace(now);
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
            || self.unknown[..1 + usize::from(!engine.deaths().is_empty())]
                .iter()
                .flatten()
                .any(|&token| !engine.ops.is_pending(token))
    }
}

/// `MPI_Waitall`, `MPI_Testany`, `MPI_Request_get_status_some` and the rest of the nine.
#[inline]
pub fn complete(requests: &mut impl Requests, quorum: Quorum, manner: Manner) -> Tally {
    let (mut first, mut active) = (requests.first(), 0);
    // Requests mostly end well and in order, and then each is completed while the next is on its way.
    while (quorum, manner) == (Quorum::All, Manner::Wait) && first < requests.count() {
        let mut short = ShortStatus::EMPTY;
        if let Some(request) = requests.get(first).filter(|request| request.is_active()) {
            let Some(success) = request.succeed_soon() else { break };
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

#[inline(never)]
fn complete_from(first: usize, requests: &mut impl Requests, quorum: Quorum, manner: Manner) -> Tally {
    let (mut entries, mut idle) = (SmallVec::<[ActiveRequest; 64]>::new(), SmallVec::<[usize; 8]>::new());
    let mut unknown = [Vec::new(), Vec::new()];
    for index in first..requests.count() {
        match requests.get(index).filter(|request| request.is_active()) {
            Some(request) => {
                entries.push(ActiveRequest { index, token: request.token });
                if request.has_last_step() && (quorum, manner) == (Quorum::All, Manner::Wait) {
                    unknown[usize::from(!request.is_generalized())].push(request.token);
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
        let mut watch = Watch { entries: &entries, unknown: &unknown, quorum, ended: 0, looked_at: None };
        // A message that has come counts for more than a death that would stall its receive.
        if manner == Manner::Wait {
            guard.poll();
            let reason = || Reason::Operations(entries.iter().map(|entry| entry.token).collect());
            guard.wait(reason, |engine| watch.has_enough(engine).then_some(()));
        } else if !guard.test(|engine| watch.has_enough(engine)) {
            return Tally { is_met: false, ..tally };
        }
        let engine = &mut *guard;
        entries.retain(|entry| {
            let has_its_one = quorum == Quorum::Any && !found.is_empty();
            let look = if has_its_one { None } else { find(engine, entry.token, manner != Manner::Peek) };
            look.map(|look| found.push((entry.index, look))).is_none()
        });
        unknown.iter_mut().for_each(|tokens| tokens.retain(|&token| engine.ops.is_pending(token)));
        drop(guard);

        let mut stalls = 0;
        let count = found.len();
        for (index, found) in found {
            stalls += usize::from(matches!(found, Found::Stalled(_)));
            // A callback of an earlier request may have freed this one.
            let Some(request) = requests.get(index) else { continue };
            let outcome =
                if manner == Manner::Peek { request.preview(found) } else { request.conclude(found) };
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

struct Typed<'r, 'a, T> {
    requests: &'r mut [Request<'a, T>],
    results: Vec<(usize, Result<T>)>,
}

impl<T: Send + 'static> Requests for Typed<'_, '_, T> {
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

/// Waits until all requests have ended or one has failed, and gives each one's result. One that is
/// then still running stays active, and has an error of [`Class::Pending`].
pub fn wait_all<T: Send + 'static>(requests: &mut [Request<'_, T>]) -> Vec<Result<T>> {
    let mut typed = Typed { requests, results: Vec::new() };
    let pending = complete(&mut typed, Quorum::All, Manner::Wait).pending;
    typed.results.extend(pending.into_iter().map(|index| (index, Err(Class::Pending.into()))));
    typed.results.sort_unstable_by_key(|&(index, _)| index);
    typed.results.into_iter().map(|(_, result)| result).collect()
}

/// Waits for one of the requests that have not been completed, if there is any.
pub fn wait_any<T: Send + 'static>(requests: &mut [Request<'_, T>]) -> Option<(usize, Result<T>)> {
    let mut typed = Typed { requests, results: Vec::new() };
    complete(&mut typed, Quorum::Any, Manner::Wait);
    typed.results.pop()
}
