//! Faults between nodes: a storm of revokes, a revoke behind payload, and the news of a daemon's death.

use std::os::unix::process::parent_id;
use std::thread;
use std::time::Duration;

use outrigger::{Class, Comm, Result, scope, wait_all};
use rustix::process::{Pid, Signal, kill_process};

use crate::measure::{now, report, spread, worst};

fn sleep_until(time: f64) {
    thread::sleep(Duration::from_micros((time - now()) as u64));
}

fn loopback_packets() -> f64 {
    let devices = procfs::net::dev_status().expect("/proc counts packets");
    devices["lo"].sent_packets as f64
}

/// The count includes the broadcast of the moment to start, and an agreement, whose frames follow
/// those of the revokes on every edge of the tree.
pub fn revoke_storm(world: &Comm) -> Result<()> {
    let trial = |_| {
        let comms = (0..1000).map(|_| world.dup()).collect::<Result<Vec<_>>>()?;
        world.agree(0)?.into_result()?;
        let (before, mut start) = (loopback_packets(), now() + 20e3);
        world.broadcast(&mut start, 0)?;
        sleep_until(start);
        comms.iter().for_each(|comm| comm.revoke());
        world.agree(0)?.into_result()?;
        let packets = loopback_packets() - before;
        worst(world, packets)
    };
    let counts = (0..11).map(trial).collect::<Result<_>>()?;
    spread(world, "each rank revokes the same 1000 communicators", counts, "packets")
}

/// The first rank streams to the last, and revokes another communicator amid that.
pub fn revoke_behind_payload(world: &Comm) -> Result<()> {
    const MESSAGE: usize = 8 << 20;

    let (last, data, mut rooms) = (world.size() - 1, vec![1u8; MESSAGE], vec![vec![1u8; MESSAGE]; 16]);
    let mut trial = |_| {
        let comm = world.dup()?;
        world.barrier()?;
        let (mut start, mut end) = (0.0, 0.0);
        scope(|scope| {
            let mut stream = Vec::new();
            if world.rank() == 0 {
                stream = rooms.iter().map(|_| world.isend(scope, &data, last, 0)).collect::<Result<_>>()?;
                stream.remove(0).wait()?;
                start = now();
                comm.revoke();
            } else if world.rank() == last {
                stream =
                    rooms.iter_mut().map(|room| world.irecv(scope, room, 0, 0)).collect::<Result<_>>()?;
                assert_eq!(comm.recv(&mut 0u8, 0, 0).map_err(|error| error.class()), Err(Class::Revoked));
                end = now();
            }
            wait_all(&mut stream).into_iter().try_for_each(|outcome| outcome.map(drop))
        })?;
        Ok(worst(world, end)? - worst(world, start)?)
    };
    let times = (0..101).map(&mut trial).collect::<Result<_>>()?;
    spread(world, "a revoke with 120 MiB yet to cross the data lane", times, "us")
}

/// Kills the daemon at the root of the tree, again and again until one is left.
pub fn daemon_deaths(world: &Comm) -> Result<()> {
    let (mut comm, mut times) = (world.dup()?, Vec::new());
    loop {
        let mut daemons = vec![0; comm.size()];
        comm.allgather(&parent_id(), &mut daemons)?;
        if daemons[0] == daemons[comm.size() - 1] {
            report(&comm, "daemons killed", times.len() as f64, "")?;
            return spread(&comm, "  until all ranks know", times, "us");
        }
        // Only once no one is still gathering can a death do no harm.
        comm.agree(0)?.into_result()?;
        let mut start = 0.0;
        if comm.rank() == comm.size() - 1 {
            // By now the job is asleep.
            thread::sleep(Duration::from_millis(100));
            start = now();
            let daemon = Pid::from_raw(daemons[0] as i32).expect("a rank has a parent");
            kill_process(daemon, Signal::KILL).expect("the daemon is the user's own");
        }
        assert_eq!(comm.recv(&mut 0u8, 0, 0).map_err(|error| error.class()), Err(Class::ProcFailed));
        let end = now();
        comm = comm.shrink()?;
        times.push(worst(&comm, end)? - worst(&comm, start)?);
    }
}
