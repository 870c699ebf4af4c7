//! A small rank that attaches through `proto`, with no MPI above it.
//!
//! It never polls: it sleeps on its doorbell, so a wake-up that the daemon forgets hangs the test.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Release;

use outrigger_proto::attach::{
    self, Answer, DAEMON_VARIABLE, ExitMessage, Files, Hello, RANK_VARIABLE, VERSION, Welcome,
};
use outrigger_proto::control::{Completion, ExchangeKey, Submission, Value};
use outrigger_proto::route::Route;
use outrigger_proto::shm::{
    Block, Doorbell, Inbox, LocalRank, NAP, Outbox, Pools, Reader, Seating, Segment, Writer,
};
use outrigger_proto::{Id, Members, Placement, Proc};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};
use zerocopy::{FromBytes, IntoBytes};

/// This process's number, if mpiexec started it.
pub fn number() -> Option<u32> {
    Some(std::env::var(RANK_VARIABLE).ok()?.parse().unwrap())
}

/// A connection to the daemon that started this process.
pub fn connect() -> OwnedFd {
    let name = std::env::var(DAEMON_VARIABLE).unwrap();
    let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap()).unwrap();
    socket
}

pub fn key(serial: u64) -> ExchangeKey {
    ExchangeKey { id: Id::ROOT, sequence: 0, serial }
}

#[derive(Debug, PartialEq)]
pub struct Message {
    pub kind: u8,
    pub from: u32,
    pub body: Vec<u8>,
}

pub struct Rank {
    pub number: u32,
    pub local: LocalRank,
    pub welcome: Welcome,
    pub placement: Placement,
    pub block: Block,
    pub pools: Pools,
    pub segment_file: OwnedFd,
    socket: OwnedFd,
    _lifeline: OwnedFd,
    pub outbound: Writer,
    pub inbound: Reader,
    pub submissions: Outbox,
    completions: Inbox,
    daemon_doorbell: Doorbell,
    pub waker: OwnedFd,
}

impl Rank {
    /// Attaches, and opens one session.
    pub fn init() -> Rank {
        Rank::greet(connect(), VERSION, number().unwrap()).unwrap()
    }

    pub fn greet(socket: OwnedFd, version: u32, number: u32) -> Result<Rank, String> {
        attach::send(&socket, &Hello { version, proc: Proc(number), abort: None }, None).unwrap();
        let (answer, files): (Answer, _) = attach::receive(&socket, 4096).unwrap();
        let (welcome, Files { segment: segment_file, pools, waker, lifeline, tables }) =
            (answer?, files.unwrap());
        let (placement, _) = welcome.placement.open(tables).unwrap();
        let proc = Proc(placement.first().0 + number);
        let procs = placement.procs_on(placement.node_of(proc));
        let seating = Seating::of(&placement, placement.node_of(proc));
        let segment = Segment::open(&segment_file, seating).unwrap();
        let local = LocalRank((proc.0 - procs.start) as usize);
        let block = segment.block(local);
        block.open().store(1, Release);
        Ok(Rank {
            number,
            local,
            welcome,
            placement,
            pools: Pools::open(pools, seating.seats),
            segment_file,
            socket,
            _lifeline: lifeline,
            outbound: block.outbound_ring().writer().unwrap(),
            inbound: block.inbound_ring().reader().unwrap(),
            submissions: Outbox::new(block.submit_ring().writer().unwrap()),
            completions: Inbox::new(block.completion_ring().reader().unwrap()),
            daemon_doorbell: segment.daemon_doorbell(),
            waker,
            block,
        })
    }

    pub fn finalize(self) {
        self.block.open().store(0, Release);
    }

    pub fn abort(&self, code: i32) {
        attach::send_short(&self.socket, &ExitMessage::Abort(code)).unwrap();
    }

    pub fn world(&self) -> Members {
        (0..self.placement.procs()).map(|number| self.proc(number)).collect()
    }

    pub fn proc(&self, number: u32) -> Proc {
        Proc(self.placement.first().0.wrapping_add(number))
    }

    /// The numbers of the ranks on other nodes.
    pub fn far_peers(&self) -> Vec<u32> {
        let node = |number| self.placement.node_of(self.proc(number));
        (0..self.placement.procs()).filter(|&peer| node(peer) != node(self.number)).collect()
    }

    pub fn wake_daemon(&self) {
        if self.daemon_doorbell.disarm() {
            rustix::io::write(&self.waker, &1u64.to_ne_bytes()).unwrap();
        }
    }

    pub fn submit(&mut self, submission: Submission) {
        self.submissions.send(&submission);
        self.until(|rank| {
            rank.submissions.flush();
            rank.wake_daemon();
            rank.submissions.is_flushed().then_some(())
        });
    }

    pub fn completion(&mut self) -> Completion {
        self.until(|rank| {
            let completion = rank.completions.receive().unwrap();
            if rank.completions.take_stalled() {
                rank.wake_daemon();
            }
            completion
        })
    }

    /// Waits until every other rank has called this, or has gone.
    pub fn barrier(&mut self, serial: u64) {
        self.submit(Submission::Post { key: key(serial), members: self.world(), value: Value::new() });
        assert!(matches!(self.completion(), Completion::Exchanged { .. }));
    }

    /// The same, whoever dies.
    pub fn barrier_of_survivors(&mut self, serial: u64) {
        self.submit(Submission::Post { key: key(serial), members: self.world(), value: Value::new() });
        while let Completion::Died(_) = self.completion() {}
    }

    pub fn send(&mut self, to: u32, kind: u8, body: &[u8]) {
        self.until(|rank| rank.try_send(to, kind, body).then_some(()));
    }

    /// False if the ring is full.
    pub fn try_send(&mut self, to: u32, kind: u8, body: &[u8]) -> bool {
        let record = [Route::new(self.proc(to)).as_bytes(), body].concat();
        let fits = self.outbound.push(kind, record.len(), |room| room.copy_from_slice(&record));
        self.wake_daemon();
        fits
    }

    pub fn receive(&mut self) -> Message {
        self.until(|rank| {
            let message = rank.inbound.pop(|record| {
                let (route, body) = Route::read_from_prefix(record.body).unwrap();
                Message {
                    kind: record.kind,
                    from: route.peer.0 - rank.placement.first().0,
                    body: body.into(),
                }
            });
            if rank.inbound.take_stalled() {
                rank.wake_daemon();
            }
            message.unwrap()
        })
    }

    /// Waits to be killed.
    pub fn hang(&mut self) {
        self.until(|_| None)
    }

    fn until<T>(&mut self, mut attempt: impl FnMut(&mut Rank) -> Option<T>) -> T {
        let doorbell = self.block.doorbell();
        loop {
            let ticket = doorbell.arm();
            for limit in [Some(NAP), None] {
                match attempt(self) {
                    Some(outcome) => return outcome,
                    None => doorbell.sleep(ticket, limit),
                }
            }
        }
    }
}
