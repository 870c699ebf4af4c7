//! Revoking, agreeing, shrinking, repairing, and learning who has died.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use outrigger::window::Window;
use outrigger::{Comm, Group, Result, Session, global};

use crate::arg::{Form, New, Out};
use crate::c::MPI_COMM_NULL;
use crate::handle::Handle;

pub fn comm_revoke(comm: &Comm) -> Result<()> {
    comm.revoke();
    Ok(())
}

pub fn comm_is_revoked(comm: &Comm, flag: Out<c_int>) -> Result<()> {
    flag.set(comm.is_revoked())
}

pub fn comm_shrink(comm: &Comm, new: New<Comm>, form: Form) -> Result<()> {
    form.construct(new, comm.ishrink(form.chosen()))
}

pub fn comm_repair(comm: &Comm, new: New<Comm>, form: Form) -> Result<()> {
    form.construct(new, comm.irepair(form.chosen()))
}

/// The handle of a replacement's part in the repaired communicator, from the first call for it until it is freed.
pub(super) static REPAIRED: AtomicUsize = AtomicUsize::new(MPI_COMM_NULL);

pub fn comm_get_repaired(comm: New<Comm>) -> Result<()> {
    if let Some(repaired) = global::take_repaired()? {
        REPAIRED.store(Handle::insert(repaired)?.value(), SeqCst);
    }
    comm.set(Handle::new(REPAIRED.load(SeqCst)))
}

#[inline(always)]
pub fn comm_agree(comm: &Comm, flag: Out<c_int>, form: Form) -> Result<()> {
    form.deliver(comm.iagree(form.chosen(), flag.get()), move |agreement| {
        let agreement = agreement?;
        flag.set(agreement.flag).and(agreement.into_result().map(drop))
    })
}

pub fn comm_get_failed(comm: &Comm, failed: Out<Handle<Group>>) -> Result<()> {
    failed.put_group(comm.failed())
}

pub fn comm_ack_failed(comm: &Comm, count: usize, acknowledged: Out<c_int>) -> Result<()> {
    acknowledged.set_size(comm.ack_failed(count))
}

pub fn comm_failure_ack(comm: &Comm) -> Result<()> {
    comm.ack_failed(usize::MAX);
    Ok(())
}

pub fn comm_failure_get_acked(comm: &Comm, acknowledged: Out<Handle<Group>>) -> Result<()> {
    acknowledged.put_group(comm.acked())
}

pub fn win_revoke(window: &Window) -> Result<()> {
    window.revoke();
    Ok(())
}

pub fn win_is_revoked(window: &Window, flag: Out<c_int>) -> Result<()> {
    flag.set(window.is_revoked())
}

pub fn win_get_failed(window: &Window, failed: Out<Handle<Group>>) -> Result<()> {
    failed.put_group(window.failed())
}

pub fn session_revoke_all(session: &Session) -> Result<()> {
    session.revoke_all();
    Ok(())
}
