//! Accesses to windows, and their epochs.

use std::ffi::{c_int, c_void};

use outrigger::window::{At, LockMode, Window};
use outrigger::{Data, Datatype, Group, Immediate, Op, Peer, Result, Room, ensure};

use crate::arg::{Buffer, New, Out};
use crate::c::{MPI_MODE_NOCHECK, MPI_MODE_NOPRECEDE, MPI_MODE_NOPUT, MPI_MODE_NOSTORE, MPI_MODE_NOSUCCEED};
use crate::handle::Handle;
use crate::object::Request;

#[inline(always)]
pub fn put(data: Data<'static>, at: At, window: &Window) -> Result<()> {
    window.put_later(data, at)
}

#[inline(always)]
pub fn get(room: Room<'static>, at: At, window: &Window) -> Result<()> {
    window.get_later(room, at)
}

pub fn accumulate(data: Data<'static>, at: At, op: &Op, window: &Window) -> Result<()> {
    window.accumulate(data, at, op)
}

/// `MPI_NO_OP` ignores its operand.
#[inline(always)]
fn operand(data: Buffer, op: &Op) -> Result<Data<'static>> {
    if op.operator() == Op::NO_OP.operator() { Ok(Data::from(&[0_u8; 0][..])) } else { data.data() }
}

pub fn get_accumulate(data: Buffer, former: Room<'static>, at: At, op: &Op, window: &Window) -> Result<()> {
    window.fetch_later(operand(data, op)?, former, at, op)
}

pub fn fetch_and_op(
    data: *const c_void,
    former: *mut c_void,
    datatype: Handle<Datatype>,
    rank: Peer,
    displacement: isize,
    op: &Op,
    window: &Window,
) -> Result<()> {
    let at = At { rank, displacement, layout: Some((1, datatype.get()?)) };
    get_accumulate(Buffer::new(data, 1, datatype), Buffer::new(former, 1, datatype).room()?, at, op, window)
}

pub fn compare_and_swap(
    new: *const c_void,
    expected: *const c_void,
    former: *mut c_void,
    datatype: Handle<Datatype>,
    rank: Peer,
    displacement: isize,
    window: &Window,
) -> Result<()> {
    let [new, expected, former] = [new, expected, former].map(|base| Buffer::new(base, 1, datatype));
    let at = At { rank, displacement, layout: None };
    window.compare_and_swap_later(expected.data()?, new.data()?, former.room()?, at)
}

pub fn rput(data: Data<'static>, at: At, window: &Window, request: New<Request>) -> Result<()> {
    request.put(window.iput(Immediate, data, at)?.into_any())
}

pub fn rget(room: Room<'static>, at: At, window: &Window, request: New<Request>) -> Result<()> {
    request.put(window.iget(Immediate, room, at)?.into_any())
}

pub fn raccumulate(
    data: Data<'static>,
    at: At,
    op: &Op,
    window: &Window,
    request: New<Request>,
) -> Result<()> {
    request.put(window.written(Immediate, window.accumulate(data, at, op))?.into_any())
}

pub fn rget_accumulate(
    data: Buffer,
    former: Room<'static>,
    at: At,
    op: &Op,
    window: &Window,
    request: New<Request>,
) -> Result<()> {
    request.put(window.ifetch(Immediate, operand(data, op)?, former, at, op)?.into_any())
}

/// Whether the `assertions` include `mode`.
fn asserts(assertions: c_int, mode: c_int) -> Result<bool> {
    let known =
        MPI_MODE_NOCHECK | MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED;
    ensure!(assertions & !known == 0, Assert, "{assertions} is not a set of a window's MPI_MODE_ constants");
    Ok(assertions & mode != 0)
}

pub fn win_fence(assertions: c_int, window: &Window) -> Result<()> {
    window.fence(asserts(assertions, MPI_MODE_NOSUCCEED)?)
}

pub fn win_post(origins: &Group, assertions: c_int, window: &Window) -> Result<()> {
    asserts(assertions, 0).and_then(|_| window.post(origins))
}

pub fn win_start(targets: &Group, assertions: c_int, window: &Window) -> Result<()> {
    asserts(assertions, 0).and_then(|_| window.start(targets))
}

pub fn win_complete(window: &Window) -> Result<()> {
    window.complete()
}

pub fn win_wait(window: &Window) -> Result<()> {
    window.wait()
}

pub fn win_test(window: &Window, flag: Out<c_int>) -> Result<()> {
    flag.set(window.test()?)
}

pub fn win_lock(mode: LockMode, rank: Peer, assertions: c_int, window: &Window) -> Result<()> {
    window.lock(rank, (!asserts(assertions, MPI_MODE_NOCHECK)?).then_some(mode))
}

pub fn win_unlock(rank: Peer, window: &Window) -> Result<()> {
    window.unlock(rank)
}

pub fn win_lock_all(assertions: c_int, window: &Window) -> Result<()> {
    window.lock_all(asserts(assertions, MPI_MODE_NOCHECK)?)
}

pub fn win_unlock_all(window: &Window) -> Result<()> {
    window.unlock_all()
}

#[inline(always)]
pub fn win_flush(rank: Peer, window: &Window) -> Result<()> {
    window.flush(rank)
}

pub fn win_flush_all(window: &Window) -> Result<()> {
    window.flush_all()
}

pub fn win_flush_local(rank: Peer, window: &Window) -> Result<()> {
    window.flush_local(rank)
}

pub fn win_flush_local_all(window: &Window) -> Result<()> {
    window.flush_local_all()
}

pub fn win_sync(window: &Window) -> Result<()> {
    window.sync();
    Ok(())
}
