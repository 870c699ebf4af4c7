//! The handshake of the roots of two groups on a socket, after which their daemons connect.
//!
//! They first swap nonces, which shows that both are still there and decides who sends first. From then on
//! neither gives up for a revoke, as the other side's daemons would then wait in vain.

use std::io;
use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use outrigger_proto::attach::VERSION;
use outrigger_proto::control::Submission;
use outrigger_proto::{Id, Proc, Universe};
use rustix::rand::{GetRandomFlags, getrandom};

use super::socket::{WaitError, WaitLimits};
use crate::base::process::Process;
use crate::progress::enter;
use crate::runtime::Reason;
use crate::{Class, Comm, Error, Group, Result, ensure};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_HELLO_BYTES: u32 = 256 << 20;

/// A nonce that both sides share, and the other side's group.
pub(super) type RemoteSide = (Id, Group);

/// A side's processes, and all the jobs that its daemon knows.
type Hello = (Vec<Proc>, Box<Universe>);

pub(super) fn random() -> u128 {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty()).expect("so few random bytes can always be had");
    u128::from_le_bytes(bytes)
}

/// This node's address, and all that its daemon knows.
pub(super) fn describe_node() -> Result<(IpAddr, Box<Universe>)> {
    Process::running()?;
    let mut guard = enter();
    guard.daemon.submit(&Submission::Introduce, true);
    let answer = guard.wait(|| Reason::Sends("connect"), |engine| engine.take_introduction());
    answer.map_err(|cause| Error::new(Class::Port, format!("this job can't be reached: {cause}")))
}

impl WaitError {
    pub(super) fn into_error(self, class: Class, doing: &str) -> Error {
        match self {
            WaitError::Fault(error) => error,
            WaitError::Socket(cause) => Error::new(class, format!("{doing}: {cause}")),
        }
    }
}

pub(super) fn handshake(
    comm: &Comm,
    socket: BorrowedFd<'_>,
    limits: WaitLimits<'_>,
) -> Result<RemoteSide, WaitError> {
    let (ours, mut theirs) = (random() << 32 | u128::from(VERSION), [0; 16]);
    limits.write(socket, &ours.to_le_bytes()).and_then(|()| limits.read(socket, &mut theirs))?;
    let theirs = u128::from_le_bytes(theirs);
    if theirs as u32 != VERSION {
        return Err(WaitError::Socket(io::Error::other(
            "the other end is no job of this version of Outrigger",
        )));
    }
    let limits = WaitLimits { comm: None, ..limits }.at_most(HANDSHAKE_TIMEOUT);
    let hello: Hello = (comm.group().procs().collect(), describe_node().map_err(WaitError::Fault)?.1);
    let (procs, universe) = if ours < theirs {
        send_hello(socket, limits, &hello).and_then(|()| receive_hello(socket, limits))?
    } else {
        receive_hello(socket, limits)
            .and_then(|theirs| send_hello(socket, limits, &hello).map(|()| theirs))?
    };
    join_daemons(comm.session.process, &hello.1, universe, &procs).map_err(WaitError::Fault)?;
    Ok((Id::from_bits(ours.wrapping_add(theirs)), Group::from_procs(procs)))
}

fn send_hello(socket: BorrowedFd<'_>, limits: WaitLimits<'_>, hello: &Hello) -> Result<(), WaitError> {
    let bytes = postcard::to_stdvec(hello).expect("a greeting can be serialized");
    limits.write(socket, &[&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat())
}

fn receive_hello(socket: BorrowedFd<'_>, limits: WaitLimits<'_>) -> Result<Hello, WaitError> {
    let mut length = [0; 4];
    limits.read(socket, &mut length)?;
    let length = u32::from_le_bytes(length);
    let mut bytes = vec![0; if length <= MAX_HELLO_BYTES { length as usize } else { 0 }];
    limits.read(socket, &mut bytes)?;
    postcard::from_bytes(&bytes).map_err(|_| WaitError::Socket(io::Error::other("its greeting is malformed")))
}

/// Returns once every daemon of both sides knows all `procs`.
fn join_daemons(process: &Process, ours: &Universe, theirs: Box<Universe>, procs: &[Proc]) -> Result<()> {
    ours.admits(&theirs).map_err(|conflict| Error::new(Class::Port, conflict.to_string()))?;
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
            let are_all_dead = procs.iter().all(|&proc| engine.links.is_dead(proc));
            let failure = || Err(Error::new(Class::ProcFailed, "the other job has died or is out of reach"));
            process.other_jobs.has(first).then_some(Ok(())).or(are_all_dead.then(failure))
        },
    )
}

impl Comm {
    /// Makes an intercommunicator, in a collective call in which only the root has to `find` the other side.
    pub(super) fn connect_at_root(
        &self,
        name: &'static str,
        root: usize,
        find: impl FnOnce(WaitLimits<'_>) -> Result<RemoteSide>,
    ) -> Result<Comm> {
        self.check_intra()?;
        ensure!(root < self.size(), Root, "the root {} is not in a group of {}", root as isize, self.size());
        let outcome = (self.rank() == root).then(|| find(WaitLimits { comm: Some(self), limit: None }));
        self.finish_connect(name, root, outcome)
    }

    /// `MPI_Comm_join`, which is this call on `MPI_COMM_SELF`: connects with the group that makes it on the
    /// other end of a stream socket. Only the socket of rank 0 is used, and it stays open.
    pub fn join(&self, socket: BorrowedFd<'_>) -> Result<Comm> {
        self.connect_at_root("comm_join", 0, |limits| {
            handshake(self, socket, limits).map_err(|cause| cause.into_error(Class::Other, "can't join"))
        })
    }
}
