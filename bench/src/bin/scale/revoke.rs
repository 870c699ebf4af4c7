//! The time that a session's revoke takes to reach the other ranks.

use outrigger::{Class, Comm, Info, Result, Session};

use crate::measure::{median, now, report, worst};

/// From rank 0's call until every other rank has seen all `count` communicators revoked.
fn trial(world: &Comm, count: usize) -> Result<f64> {
    let session = Session::new(&Info::new())?;
    let first = Comm::from_group(&session.group("mpi://WORLD")?, "outrigger-scale", &Info::new())?;
    let mut comms = Vec::from_iter(first);
    while comms.len() < count {
        comms.push(comms[0].dup()?);
    }
    world.barrier()?;
    let mut start = 0.0;
    if world.rank() == 0 {
        start = now();
        session.revoke_all();
    } else {
        for comm in &comms {
            assert_eq!(comm.recv(&mut 0u8, 0, 0).map_err(|error| error.class()), Err(Class::Revoked));
        }
    }
    let end = now();
    Ok(end - worst(world, start)?)
}

pub fn session(world: &Comm) -> Result<()> {
    let [one, many] = [median(world, || trial(world, 1))?, median(world, || trial(world, 1000))?];
    report(world, "revoke of a session of 1 communicator", one, "us")?;
    report(world, "revoke of a session of 1000 communicators", many, "us")?;
    report(world, "  ratio", many / one, "")
}
