//! What the bodies of tests share.

use std::fs::File;
use std::path::PathBuf;

use outrigger::{Class, Comm, Info, Object, Op, Result};
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::io::Errno;
use rustix::process::{Signal, getpid, kill_process};

use crate::job;

/// Too long for any path to send without the receiver's consent.
pub const LARGE: usize = 1 << 20;

/// Bytes of every value, which differ with the seed.
pub fn noise(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

pub fn info(hints: &[(&str, &str)]) -> Info {
    let mut info = Info::new();
    hints.iter().for_each(|(key, value)| info.set(key, value).unwrap());
    info
}

/// The class of the error, if there is one.
pub fn failure<T>(result: Result<T>) -> Option<Class> {
    result.err().map(|error| error.class())
}

pub fn receive(comm: &Comm, from: usize, tag: i32) -> Result<usize> {
    let mut value = 0;
    comm.recv(&mut value, from, tag).map(|_| value)
}

/// The ranks in the job of a communicator's members, in order, as they report them over it.
pub fn members(comm: &Comm) -> Result<Vec<usize>> {
    let (mut mine, mut all) = (vec![0; comm.size()], vec![0; comm.size()]);
    mine[comm.rank()] = job::own_rank();
    comm.allreduce(&mine, &mut all, &Op::SUM).map(|()| all)
}

/// Returns once the object is revoked.
pub fn await_revoke(object: &Object) {
    while !object.is_revoked() {
        std::thread::yield_now();
    }
}

pub fn die() -> ! {
    kill_process(getpid(), Signal::KILL).unwrap();
    unreachable!("no process outlives SIGKILL")
}

/// All members call it. The victim dies once all others are here, and they return once they know of it.
pub fn kill(comm: &Comm, victim: usize) {
    const TAG: i32 = 9999;

    if comm.rank() == victim {
        let dead = comm.failed();
        for rank in (0..comm.size()).filter(|&rank| rank != victim && !dead.contains(comm.group().proc(rank)))
        {
            receive(comm, rank, TAG).unwrap();
        }
        die();
    }
    comm.send(&0usize, victim, TAG).unwrap();
    assert!(matches!(failure(receive(comm, victim, TAG)), Some(Class::ProcFailed | Class::Revoked)));
}

/// Meets the one rank that calls [`await_cue`] with this name. Neither enters the library.
pub fn give_cue(name: &str) {
    File::options().write(true).open(fifo(name)).unwrap();
}

pub fn await_cue(name: &str) {
    File::open(fifo(name)).unwrap();
}

fn fifo(name: &str) -> PathBuf {
    let path = job::folder().join(name);
    assert!(matches!(mkfifoat(CWD, &path, Mode::RWXU), Ok(()) | Err(Errno::EXIST)));
    path
}
