//! Completing, starting, cancelling and freeing requests.

use std::ffi::c_int;

use outrigger::request::{Manner, Outcome, Quorum, Requests, Tally, complete};
use outrigger::{Result, Status, ensure};

use super::generalized;
use crate::arg::{Out, Outs, Statuses};
use crate::c::{MPI_ERR_PENDING, MPI_SUCCESS, MPI_UNDEFINED};
use crate::codes::code;
use crate::handle::Handle;
use crate::object::Request;
use crate::raise::Completed;

type Slot = Handle<Request>;

#[inline(always)]
fn find<'a>(handle: Slot) -> Result<&'a mut Request> {
    handle.get_mut().ok_or_else(|| handle.invalid())
}

/// MPI's empty status, which alone includes the error.
fn empty(statuses: Statuses, index: usize) {
    statuses.set_at(index, Status::EMPTY);
    statuses.set_error(index, MPI_SUCCESS);
}

/// Frees the handle of a request that is spent, and tells whether it was.
#[inline(always)]
fn retire(handle: Slot) -> bool {
    // A spent request holds nothing to drop.
    handle.get_mut().is_some_and(|request| request.is_spent())
        && handle.remove().map(std::mem::forget).is_ok()
}

/// Looks at one request, and tells whether it has ended.
#[inline(always)]
fn look(
    handle: Slot,
    status: Statuses,
    how: impl FnOnce(&mut Request) -> Option<Outcome>,
) -> (bool, Result<()>) {
    let request = match handle.get_mut() {
        Some(request) if request.is_active() => request,
        None if !handle.is_null() => return (false, Err(handle.invalid())),
        _ => {
            empty(status, 0);
            return (true, Ok(()));
        }
    };
    let Some(outcome) = how(request) else { return (false, Ok(())) };
    status.set_at(0, outcome.status);
    match outcome.error {
        None => (true, Ok(())),
        Some(error) => (error.class() != outrigger::Class::ProcFailedPending, Err(error)),
    }
}

#[inline(always)]
pub fn wait(request: Out<Slot>, status: Statuses) -> Result<()> {
    let handle = request.get();
    let (_, result) = look(handle, status, |request| Some(request.wait()));
    if retire(handle) {
        request.set(Handle::NULL)?;
    }
    result
}

#[inline]
pub fn test(request: Out<Slot>, flag: Out<c_int>, status: Statuses) -> Result<()> {
    let handle = request.get();
    let (has_ended, result) = look(handle, status, Request::test);
    if retire(handle) {
        request.set(Handle::NULL)?;
    }
    flag.set(has_ended).and(result)
}

pub fn request_get_status(request: Slot, flag: Out<c_int>, status: Statuses) -> Result<()> {
    let (has_ended, result) = look(request, status, |request| request.peek());
    flag.set(has_ended).and(result)
}

/// The program's array of requests, and what is to be done with each outcome.
struct Batch<'a, F> {
    handles: &'a mut [Slot],
    report: F,
    /// A handle that was good at the start has been freed through another place.
    has_twins: bool,
}

impl<F: FnMut(usize, Outcome)> Requests for Batch<'_, F> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.handles.len()
    }

    #[inline(always)]
    fn get(&mut self, index: usize) -> Option<&mut Request> {
        let request = self.handles[index].get_mut();
        self.has_twins |= request.is_none() && !self.handles[index].is_null();
        request
    }

    #[inline(always)]
    fn report(&mut self, index: usize, outcome: Outcome) {
        if retire(self.handles[index]) {
            self.handles[index] = Handle::NULL;
        }
        (self.report)(index, outcome);
    }
}

#[inline(always)]
fn run(
    handles: &mut [Slot],
    quorum: Quorum,
    manner: Manner,
    report: impl FnMut(usize, Outcome),
) -> Result<Tally> {
    handles.iter().filter(|handle| !handle.is_null()).try_for_each(|&handle| find(handle).map(drop))?;
    let mut batch = Batch { handles, report, has_twins: false };
    let tally = complete(&mut batch, quorum, manner);
    let has_twins = batch.has_twins || !tally.pending.is_empty() && tally.failures.is_empty();
    ensure!(!has_twins, Request, "a request is in the array twice");
    Ok(tally)
}

fn any(handles: &mut [Slot], manner: Manner, index: Out<c_int>, status: Statuses) -> Result<Completed> {
    let mut found = None;
    let tally = run(handles, Quorum::Any, manner, |index, outcome| {
        found = Some(index);
        status.set_at(0, outcome.status);
    })?;
    if tally.active == 0 {
        empty(status, 0);
    }
    index.set_or_undefined(found).map(|()| Completed { tally, in_status: false })
}

#[inline(always)]
fn all(handles: &mut [Slot], manner: Manner, statuses: Statuses) -> Result<Completed> {
    let tally = run(
        handles,
        Quorum::All,
        manner,
        #[inline(always)]
        |index, outcome| {
            statuses.set_at(index, outcome.status);
            statuses.set_error(index, outcome.error.map_or(MPI_SUCCESS, |error| code(error.class())));
        },
    )?;
    tally.pending.iter().for_each(|&index| statuses.set_error(index, MPI_ERR_PENDING));
    Ok(Completed { tally, in_status: true })
}

fn some(
    handles: &mut [Slot],
    manner: Manner,
    count: Out<c_int>,
    mut indices: Outs<c_int>,
    statuses: Statuses,
) -> Result<Completed> {
    let mut next = 0;
    let tally = run(handles, Quorum::Some, manner, |index, outcome| {
        indices.set(next, index as c_int);
        statuses.set_at(next, outcome.status);
        statuses.set_error(next, outcome.error.map_or(MPI_SUCCESS, |error| code(error.class())));
        next += 1;
    })?;
    count.set(if tally.active == 0 { MPI_UNDEFINED } else { next as c_int })?;
    Ok(Completed { tally, in_status: true })
}

fn flagged(completed: Result<Completed>, flag: Out<c_int>) -> Result<Completed> {
    flag.set(completed.as_ref().is_ok_and(|completed| completed.tally.is_met)).and(completed)
}

pub fn waitany(handles: &mut [Slot], index: Out<c_int>, status: Statuses) -> Result<Completed> {
    any(handles, Manner::Wait, index, status)
}

pub fn testany(
    handles: &mut [Slot],
    index: Out<c_int>,
    flag: Out<c_int>,
    status: Statuses,
) -> Result<Completed> {
    flagged(any(handles, Manner::Test, index, status), flag)
}

pub fn request_get_status_any(
    handles: &[Slot],
    index: Out<c_int>,
    flag: Out<c_int>,
    status: Statuses,
) -> Result<Completed> {
    flagged(any(&mut handles.to_vec(), Manner::Peek, index, status), flag)
}

#[inline(always)]
pub fn waitall(handles: &mut [Slot], statuses: Statuses) -> Result<Completed> {
    all(handles, Manner::Wait, statuses)
}

pub fn testall(handles: &mut [Slot], flag: Out<c_int>, statuses: Statuses) -> Result<Completed> {
    flagged(all(handles, Manner::Test, statuses), flag)
}

pub fn request_get_status_all(handles: &[Slot], flag: Out<c_int>, statuses: Statuses) -> Result<Completed> {
    flagged(all(&mut handles.to_vec(), Manner::Peek, statuses), flag)
}

pub fn waitsome(
    handles: &mut [Slot],
    count: Out<c_int>,
    indices: Outs<c_int>,
    statuses: Statuses,
) -> Result<Completed> {
    some(handles, Manner::Wait, count, indices, statuses)
}

pub fn testsome(
    handles: &mut [Slot],
    count: Out<c_int>,
    indices: Outs<c_int>,
    statuses: Statuses,
) -> Result<Completed> {
    some(handles, Manner::Test, count, indices, statuses)
}

pub fn request_get_status_some(
    handles: &[Slot],
    count: Out<c_int>,
    indices: Outs<c_int>,
    statuses: Statuses,
) -> Result<Completed> {
    some(&mut handles.to_vec(), Manner::Peek, count, indices, statuses)
}

#[inline]
pub fn start(request: Out<Slot>) -> Result<()> {
    find(request.get())?.start()
}

pub fn startall(handles: &mut [Slot]) -> Result<()> {
    handles.iter().try_for_each(|&handle| find(handle)?.start())
}

pub fn cancel(request: Out<Slot>) -> Result<()> {
    find(request.get())?.cancel()
}

pub fn request_free(request: Out<Slot>) -> Result<()> {
    let handle = request.get();
    let result = find(handle)?.free();
    if generalized::keep_until_complete(handle) || retire(handle) {
        request.set(Handle::NULL)?;
    }
    result
}
