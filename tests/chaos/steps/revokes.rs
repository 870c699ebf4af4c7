//! The steps that revoke, agree and shrink of their own accord.

use std::thread;

use outrigger::{Class, Comm, Immediate, Info, Peer, Result, Session};

use super::{Work, guarded, members, roll_call};

pub fn session(comm: &Comm, work: &mut Work) -> Result<()> {
    let mut hints = Info::new();
    hints.set("mpi_error_range", work.rng.choice(["operation", "group", "session"]).unwrap())?;
    hints.set("mpi_error_scope", work.rng.choice(["object", "session"]).unwrap())?;
    let session = Session::new(&hints)?;
    let ranks = Vec::from_iter(members(comm).into_iter().map(|rank| rank as usize));
    let outcome = (|| {
        let group = session.group("mpi://WORLD")?.incl(&ranks)?;
        let first = Comm::from_group(&group, &work.rng.u64(..).to_string(), &Info::new())?.unwrap();
        let copies = (0..work.rng.u8(1..100)).map(|_| first.dup()).collect::<Result<Vec<_>>>()?;
        roll_call(&copies[0], &members(comm))?;
        // No one may revoke while another still has to see the roll call succeed.
        comm.barrier()?;
        if comm.rank() == work.rng.usize(..comm.size()) {
            session.revoke_all();
        }
        copies.iter().try_for_each(await_revoke)
    })();
    session.revoke_all();
    session.finalize();
    outcome
}

/// An agreement and a shrink at once, and an agreement on the result.
pub fn recovery(comm: &Comm, _: &mut Work) -> Result<()> {
    let bit = |rank: usize| 1 << (rank % 31);
    let (first, shrunk) = (comm.iagree(Immediate, !bit(comm.rank()))?, comm.ishrink(Immediate)?);
    let (shrunk, first) = (shrunk.wait()?, first.wait()?);
    let second = shrunk.agree(!bit(shrunk.rank()))?;
    for (agreement, comm) in [(first, comm), (second, &shrunk)] {
        assert_eq!(agreement.into_result()?, (0..comm.size()).fold(-1, |flag, rank| flag & !bit(rank)));
    }
    Ok(())
}

/// Only one member revokes, and no error makes the others follow. If it lives to say so, all must learn.
pub fn rumours(comm: &Comm, work: &mut Work) -> Result<()> {
    let children = (0..6).map(|_| comm.ishrink(Immediate)).collect::<Result<Vec<_>>>()?;
    for child in children {
        let child = child.wait()?;
        if comm.rank() == work.rng.usize(..comm.size()) {
            child.revoke();
        }
        let is_known = comm.agree((!child.is_revoked()).into())?.flag == 0;
        while is_known && !child.is_revoked() {
            thread::yield_now();
        }
    }
    Ok(())
}

/// Waits for a message that no one sends.
fn await_revoke(comm: &Comm) -> Result<()> {
    let error = comm.recv(&mut 0u8, Peer::Any, 0).expect_err("a message that no one has sent");
    if error.class() == Class::Revoked { Ok(()) } else { Err(error) }
}

pub fn revoke_a_child(comm: &Comm, work: &mut Work) -> Result<()> {
    let (child, bystander) = (comm.dup()?, comm.dup()?);
    guarded(&bystander, || {
        if [(); 2].map(|()| work.rng.usize(..comm.size())).contains(&comm.rank()) {
            child.revoke();
        }
        guarded(&child, || await_revoke(&child))?;
        bystander.barrier()
    })
}

pub fn revoke(comm: &Comm, work: &mut Work) -> Result<()> {
    if comm.rank() == work.rng.usize(..comm.size()) {
        return Err(Class::Revoked.into());
    }
    comm.recv(&mut 0u8, Peer::Any, 1 << 20).map(|_| panic!("a message that no one has sent"))
}
