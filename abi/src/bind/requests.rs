//! Completing, starting, cancelling and freeing requests.

use std::ffi::c_int;

use outrigger::request::{
    Manner, NumberedRequests, Outcome, Quorum, Requests, Tally, complete, complete_numbered, complete_quorum,
};
use outrigger::{Result, Status, ensure};
use smallvec::SmallVec;

use super::generalized;
use crate::arg::{Out, Outs, Statuses};
use crate::c::{MPI_ERR_PENDING, MPI_SUCCESS, MPI_UNDEFINED};
use crate::codes::code;
use crate::handle::{Handle, Held};
use crate::object::Request;
use crate::raise::Completed;

type RequestHandle = Handle<Request>;

/// MPI's empty status, which alone includes the error.
fn empty(statuses: Statuses, index: usize) {
    statuses.set_at(index, Status::EMPTY);
    statuses.set_error(index, MPI_SUCCESS);
}

/// Looks at one request, and tells whether it has ended.
#[inline(always)]
fn look(
    handle: &mut RequestHandle,
    status: Statuses,
    how: impl FnOnce(&mut Request) -> Option<Outcome>,
) -> (bool, Result<()>) {
    let mut request = match (!handle.is_null()).then(|| handle.hold()) {
        Some(Ok(request)) if request.is_active() => request,
        Some(Err(error)) => return (false, Err(error)),
        _ => {
            empty(status, 0);
            return (true, Ok(()));
        }
    };
    let Some(outcome) = how(&mut request) else { return (false, Ok(())) };
    if request.is_spent() {
        handle.retire();
    }
    status.set_at(0, outcome.status);
    match outcome.error {
        None => (true, Ok(())),
        Some(error) => (error.class() != outrigger::Class::ProcFailedPending, Err(error)),
    }
}

/// Completes the plain requests at the start of an array, as far as they end well within a moment.
#[inline(always)]
fn complete_first(handles: &mut [RequestHandle], mut report: impl FnMut(usize, Status)) -> usize {
    if handles.first().is_none_or(|handle| handle.number().is_none()) {
        return 0;
    }
    // SAFETY: the numbers are those of handles, and reporting only writes statuses.
    let count = unsafe { complete_numbered(handles.iter().map_while(|handle| handle.number()), &mut report) };
    handles[..count].fill(Handle::NULL);
    count
}

struct Plain<'a, F>(&'a mut [RequestHandle], F);

impl<F: FnMut(usize, Status)> NumberedRequests for Plain<'_, F> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn number(&self, index: usize) -> Option<u32> {
        self.0[index].number()
    }

    #[inline(always)]
    fn report(&mut self, index: usize, status: Status) {
        self.0[index] = Handle::NULL;
        (self.1)(index, status);
    }
}

/// Tells whether the quorum has ended, if all requests are plain or null and nothing has failed.
#[inline(always)]
fn complete_plain(
    handles: &mut [RequestHandle],
    quorum: Quorum,
    manner: Manner,
    report: impl FnMut(usize, Status),
) -> Option<bool> {
    let is_numbered = |handle: &RequestHandle| handle.number().is_some();
    // With no active request, the library may not even have started.
    if manner == Manner::Peek
        || !handles.iter().any(is_numbered)
        || !handles.iter().all(|it| is_numbered(it) || it.is_null())
    {
        return None;
    }
    // SAFETY: the numbers are those of handles, and reporting only writes the program's arrays.
    unsafe { complete_quorum(&mut Plain(handles, report), quorum, manner == Manner::Wait) }
}

#[inline(always)]
fn without_failures(is_met: bool) -> Completed {
    Completed { tally: Tally { is_met, ..Tally::default() }, in_status: true }
}

#[inline(always)]
pub fn wait(request: Out<RequestHandle>, status: Statuses) -> Result<()> {
    let mut handle = [request.get()];
    if complete_first(&mut handle, |_, done| status.set_at(0, done)) == 1 {
        return request.set(Handle::NULL);
    }
    let (_, result) = look(&mut handle[0], status, |request| Some(request.wait()));
    request.set(handle[0]).and(result)
}

#[inline]
pub fn test(request: Out<RequestHandle>, flag: Out<c_int>, status: Statuses) -> Result<()> {
    let mut handle = [request.get()];
    let (has_ended, result) =
        match complete_plain(&mut handle, Quorum::Any, Manner::Test, |_, done| status.set_at(0, done)) {
            Some(has_ended) => (has_ended, Ok(())),
            None => look(&mut handle[0], status, Request::test),
        };
    request.set(handle[0]).and(flag.set(has_ended)).and(result)
}

pub fn request_get_status(mut request: RequestHandle, flag: Out<c_int>, status: Statuses) -> Result<()> {
    let (has_ended, result) = look(&mut request, status, |request| request.peek());
    flag.set(has_ended).and(result)
}

/// The program's array of requests, and what is to be done with each outcome.
struct Batch<'a, F> {
    handles: &'a mut [RequestHandle],
    first: usize,
    /// The plain requests, from `first` on. Others are looked up afresh, as a callback may free them.
    numbered: SmallVec<[Option<Held>; 16]>,
    report: F,
    /// A handle that was valid at the start has been freed through another entry of the array.
    has_duplicates: bool,
}

impl<F: FnMut(usize, Outcome)> Requests for Batch<'_, F> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.handles.len()
    }

    #[inline(always)]
    fn first(&self) -> usize {
        self.first
    }

    #[inline(always)]
    fn get(&mut self, index: usize) -> Option<&mut Request> {
        let handle = self.handles[index];
        let request = self.numbered[index - self.first].as_deref_mut().or_else(|| handle.get_mut());
        self.has_duplicates |= request.is_none() && !handle.is_null();
        request
    }

    #[inline(always)]
    fn report(&mut self, index: usize, outcome: Outcome) {
        if self.get(index).is_some_and(|request| request.is_spent()) {
            self.handles[index].retire();
        }
        (self.report)(index, outcome);
    }
}

#[inline(never)]
fn run(
    handles: &mut [RequestHandle],
    first: usize,
    quorum: Quorum,
    manner: Manner,
    report: impl FnMut(usize, Outcome),
) -> Result<Tally> {
    let mut numbered = SmallVec::with_capacity(handles.len() - first);
    for handle in &handles[first..] {
        let held = (!handle.is_null()).then(|| handle.hold()).transpose()?;
        numbered.push(held.filter(|held| matches!(held, Held::Numbered(_))));
    }
    let mut batch = Batch { handles, first, numbered, report, has_duplicates: false };
    let tally = complete(&mut batch, quorum, manner);
    let has_duplicates = batch.has_duplicates || !tally.pending.is_empty() && tally.failures.is_empty();
    ensure!(!has_duplicates, Request, "a request is in the array twice");
    Ok(tally)
}

fn any(
    handles: &mut [RequestHandle],
    manner: Manner,
    index: Out<c_int>,
    status: Statuses,
) -> Result<Completed> {
    let mut found = None;
    let mut report = |index, done| {
        found = Some(index);
        status.set_at(0, done);
    };
    if let Some(is_met) = complete_plain(handles, Quorum::Any, manner, &mut report) {
        return index.set_or_undefined(found).map(|()| without_failures(is_met));
    }
    let tally = run(handles, 0, Quorum::Any, manner, |index, outcome| report(index, outcome.status))?;
    if tally.active == 0 {
        empty(status, 0);
    }
    index.set_or_undefined(found).map(|()| Completed { tally, in_status: false })
}

#[inline(always)]
fn all(handles: &mut [RequestHandle], manner: Manner, statuses: Statuses) -> Result<Completed> {
    let succeed = |index, status| {
        statuses.set_at(index, status);
        statuses.set_error(index, MPI_SUCCESS);
    };
    let first = if manner == Manner::Wait { complete_first(handles, succeed) } else { 0 };
    if first == handles.len() {
        return Ok(without_failures(true));
    }
    // A null request gets a status too.
    if manner == Manner::Test
        && (statuses.are_ignored() || !handles.iter().any(|handle| handle.is_null()))
        && let Some(is_met) = complete_plain(handles, Quorum::All, manner, succeed)
    {
        return Ok(without_failures(is_met));
    }
    let tally = run(handles, first, Quorum::All, manner, |index, outcome| {
        statuses.set_at(index, outcome.status);
        statuses.set_error(index, outcome.error.map_or(MPI_SUCCESS, |error| code(error.class())));
    })?;
    tally.pending.iter().for_each(|&index| statuses.set_error(index, MPI_ERR_PENDING));
    Ok(Completed { tally, in_status: true })
}

fn some(
    handles: &mut [RequestHandle],
    manner: Manner,
    count: Out<c_int>,
    mut indices: Outs<c_int>,
    statuses: Statuses,
) -> Result<Completed> {
    let mut next = 0;
    let mut report = |index: usize, status, code| {
        indices.set(next, index as c_int);
        statuses.set_at(next, status);
        statuses.set_error(next, code);
        next += 1;
    };
    if let Some(is_met) =
        complete_plain(handles, Quorum::Some, manner, |index, status| report(index, status, MPI_SUCCESS))
    {
        return count.set(next as c_int).map(|()| without_failures(is_met));
    }
    let tally = run(handles, 0, Quorum::Some, manner, |index, outcome| {
        report(index, outcome.status, outcome.error.map_or(MPI_SUCCESS, |error| code(error.class())))
    })?;
    count.set(if tally.active == 0 { MPI_UNDEFINED } else { next as c_int })?;
    Ok(Completed { tally, in_status: true })
}

fn flagged(completed: Result<Completed>, flag: Out<c_int>) -> Result<Completed> {
    flag.set(completed.as_ref().is_ok_and(|completed| completed.tally.is_met)).and(completed)
}

pub fn waitany(handles: &mut [RequestHandle], index: Out<c_int>, status: Statuses) -> Result<Completed> {
    any(handles, Manner::Wait, index, status)
}

pub fn testany(
    handles: &mut [RequestHandle],
    index: Out<c_int>,
    flag: Out<c_int>,
    status: Statuses,
) -> Result<Completed> {
    flagged(any(handles, Manner::Test, index, status), flag)
}

pub fn request_get_status_any(
    handles: &[RequestHandle],
    index: Out<c_int>,
    flag: Out<c_int>,
    status: Statuses,
) -> Result<Completed> {
    flagged(any(&mut handles.to_vec(), Manner::Peek, index, status), flag)
}

#[inline(always)]
pub fn waitall(handles: &mut [RequestHandle], statuses: Statuses) -> Result<Completed> {
    all(handles, Manner::Wait, statuses)
}

pub fn testall(handles: &mut [RequestHandle], flag: Out<c_int>, statuses: Statuses) -> Result<Completed> {
    flagged(all(handles, Manner::Test, statuses), flag)
}

pub fn request_get_status_all(
    handles: &[RequestHandle],
    flag: Out<c_int>,
    statuses: Statuses,
) -> Result<Completed> {
    flagged(all(&mut handles.to_vec(), Manner::Peek, statuses), flag)
}

pub fn waitsome(
    handles: &mut [RequestHandle],
    count: Out<c_int>,
    indices: Outs<c_int>,
    statuses: Statuses,
) -> Result<Completed> {
    some(handles, Manner::Wait, count, indices, statuses)
}

pub fn testsome(
    handles: &mut [RequestHandle],
    count: Out<c_int>,
    indices: Outs<c_int>,
    statuses: Statuses,
) -> Result<Completed> {
    some(handles, Manner::Test, count, indices, statuses)
}

pub fn request_get_status_some(
    handles: &[RequestHandle],
    count: Out<c_int>,
    indices: Outs<c_int>,
    statuses: Statuses,
) -> Result<Completed> {
    some(&mut handles.to_vec(), Manner::Peek, count, indices, statuses)
}

#[inline]
pub fn start(request: Out<RequestHandle>) -> Result<()> {
    request.get().hold()?.start()
}

pub fn startall(handles: &mut [RequestHandle]) -> Result<()> {
    handles.iter().try_for_each(|handle| handle.hold()?.start())
}

pub fn cancel(request: Out<RequestHandle>) -> Result<()> {
    request.get().hold()?.cancel()
}

pub fn request_free(request: Out<RequestHandle>) -> Result<()> {
    let mut handle = request.get();
    let mut held = handle.hold()?;
    let result = held.free();
    if generalized::keep_until_complete(handle) {
        handle = Handle::NULL;
    } else if held.is_spent() {
        handle.retire();
    }
    request.set(handle).and(result)
}
