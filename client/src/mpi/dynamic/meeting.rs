//! What the roots of two groups tell each other on a socket, and how their daemons then meet.
//!
//! They first swap nonces, which shows that both are still there and decides who speaks first. From then on
//! neither gives up for a revoke, as the other's daemons would wait for its own.

use std::io;
use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use outrigger_proto::attach::VERSION;
use outrigger_proto::control::Submission;
use outrigger_proto::{Id, Proc, Universe};
use rustix::rand::{GetRandomFlags, getrandom};

use super::socket::{Halt, Patience};
use crate::base::process::Process;
use crate::progress::enter;
use crate::runtime::Reason;
use crate::{Class, Comm, Error, Group, Result, ensure};

const TALK_LIMIT: Duration = Duration::from_secs(60);
const MAX_GREETING: u32 = 256 << 20;

/// A nonce that both sides share, and the other side.
pub(super) type Acquaintance = (Id, Group);

type Greeting = (Vec<Proc>, Box<Universe>);

pub(super) fn random() -> u128 {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty()).expect("so few random bytes can always be had");
    u128::from_le_bytes(bytes)
}

/// This node's address, and all that its daemon knows.
pub(super) fn introduce() -> Result<(IpAddr, Box<Universe>)> {
    Process::running()?;
    let mut guard = enter();
    guard.daemon.submit(&Submission::Introduce, true);
    let answer = guard.wait(|| Reason::Sends("connect"), |engine| engine.take_introduction());
    answer.map_err(|cause| Error::new(Class::Port, format!("this job can't be reached: {cause}")))
}

impl Halt {
    pub(super) fn into_error(self, class: Class, doing: &str) -> Error {
        match self {
            Halt::Fault(error) => error,
            Halt::Socket(cause) => Error::new(class, format!("{doing}: {cause}")),
        }
    }
}

pub(super) fn meet(
    comm: &Comm,
    socket: BorrowedFd<'_>,
    patience: Patience<'_>,
) -> Result<Acquaintance, Halt> {
    let (ours, mut theirs) = (random() << 32 | u128::from(VERSION), [0; 16]);
    patience.write(socket, &ours.to_le_bytes()).and_then(|()| patience.read(socket, &mut theirs))?;
    let theirs = u128::from_le_bytes(theirs);
    if theirs as u32 != VERSION {
        return Err(Halt::Socket(io::Error::other("the other end is no job of this version of Outrigger")));
    }
    let patience = Patience { comm: None, ..patience }.at_most(TALK_LIMIT);
    let greeting: Greeting = (comm.group().procs().collect(), introduce().map_err(Halt::Fault)?.1);
    let (procs, universe) = if ours < theirs {
        speak(socket, patience, &greeting).and_then(|()| listen(socket, patience))?
    } else {
        listen(socket, patience).and_then(|heard| speak(socket, patience, &greeting).map(|()| heard))?
    };
    join_daemons(comm.session.process, &greeting.1, universe, &procs).map_err(Halt::Fault)?;
    Ok((Id::from_bits(ours.wrapping_add(theirs)), Group::from_procs(procs)))
}

fn speak(socket: BorrowedFd<'_>, patience: Patience<'_>, greeting: &Greeting) -> Result<(), Halt> {
    let bytes = postcard::to_stdvec(greeting).expect("a greeting can be serialized");
    patience.write(socket, &[&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat())
}

fn listen(socket: BorrowedFd<'_>, patience: Patience<'_>) -> Result<Greeting, Halt> {
    let mut length = [0; 4];
    patience.read(socket, &mut length)?;
    let length = u32::from_le_bytes(length);
    let mut bytes = vec![0; if length <= MAX_GREETING { length as usize } else { 0 }];
    patience.read(socket, &mut bytes)?;
    postcard::from_bytes(&bytes).map_err(|_| Halt::Socket(io::Error::other("its greeting is malformed")))
}

/// Returns once every daemon of both sides knows all `procs`.
fn join_daemons(process: &Process, ours: &Universe, theirs: Box<Universe>, procs: &[Proc]) -> Result<()> {
    ours.admits(&theirs).map_err(|clash| Error::new(Class::Port, clash.to_string()))?;
    let (first, known) = (theirs.home(), theirs.procs());
    ensure!(procs.iter().all(|&proc| known.contains(proc)), Port, "the other group is of no known job");
    if first == ours.home() {
        return Ok(());
    }
    let mut guard = enter();
    guard.daemon.submit(&Submission::Meet(theirs), true);
    guard.wait(
        || Reason::Sends("connect"),
        |engine| {
            let is_deserted = procs.iter().all(|&proc| engine.links.is_dead(proc));
            let failure = || Err(Error::new(Class::ProcFailed, "the other job has died or is out of reach"));
            process.others.has(first).then_some(Ok(())).or(is_deserted.then(failure))
        },
    )
}

impl Comm {
    /// A collective call in which only the root has to `find` the other side.
    pub(super) fn meet_by(
        &self,
        name: &'static str,
        root: usize,
        find: impl FnOnce(Patience<'_>) -> Result<Acquaintance>,
    ) -> Result<Comm> {
        self.check_intra()?;
        ensure!(root < self.size(), Root, "the root {} is not in a group of {}", root as isize, self.size());
        let outcome = (self.rank() == root).then(|| find(Patience { comm: Some(self), limit: None }));
        self.face(name, root, outcome)
    }

    /// `MPI_Comm_join`, which is this call on `MPI_COMM_SELF`: connects with the group that makes it on the
    /// other end of a stream socket. Only the socket of rank 0 is used, and it stays open.
    pub fn join(&self, socket: BorrowedFd<'_>) -> Result<Comm> {
        self.meet_by("comm_join", 0, |patience| {
            meet(self, socket, patience).map_err(|halt| halt.into_error(Class::Other, "can't join"))
        })
    }
}
