//! The daemon's end of one rank's rings.
//!
//! Writing to a rank never fails or waits: what does not fit stays here, in order, until the rank has
//! made room. Its bells are rung once for a whole batch.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Acquire;

use outrigger_proto::Proc;
use outrigger_proto::control::Completion;
use outrigger_proto::route::{Route, URGENT};
use outrigger_proto::shm::{Bell, Block, Inbox, Outbox, Reader, Writer};
use zerocopy::IntoBytes;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// What comes for the rank is kept for it.
    Expected,
    Attached,
    /// It has ended or broken the rules. Its rings are no longer read or written.
    Closed,
}

/// Whom to wake in a rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wake {
    NoOne,
    /// Threads that wait in the library.
    Waiters,
    /// The parked thread too.
    All,
}

pub struct Port {
    pub proc: Proc,
    pub state: State,
    pub submissions: Inbox,
    pub outbound: Reader,
    completions: Outbox,
    inbound: Writer,
    overflow: VecDeque<(u8, Proc, Box<[u8]>)>,
    block: Block,
    bells: [Bell; 2],
    due: Wake,
}

impl Port {
    pub fn new(proc: Proc, block: Block) -> Port {
        Port {
            proc,
            state: State::Expected,
            submissions: Inbox::new(Reader::new(block.submit_ring())),
            outbound: Reader::new(block.outbound_ring()),
            completions: Outbox::new(Writer::new(block.completion_ring())),
            inbound: Writer::new(block.inbound_ring()),
            overflow: VecDeque::new(),
            bells: [block.bell(), block.parked_bell()],
            block,
            due: Wake::NoOne,
        }
    }

    pub fn has_mpi_open(&self) -> bool {
        self.block.open().load(Acquire) != 0
    }

    pub fn has_dropped_a_session(&self) -> bool {
        self.block.dropped().load(Acquire) != 0
    }

    pub fn close(&mut self) {
        self.state = State::Closed;
        self.overflow = VecDeque::new();
    }

    pub fn wake(&mut self, whom: Wake) {
        self.due = self.due.max(whom);
    }

    pub fn complete(&mut self, completion: &Completion) {
        if self.state != State::Closed {
            self.completions.send(completion);
            let can_wait = matches!(completion, Completion::Retired(_)) && self.completions.is_flushed();
            self.wake(if can_wait { Wake::Waiters } else { Wake::All });
        }
    }

    /// Passes on a record from a rank of another node.
    pub fn deliver(&mut self, kind: u8, from: Proc, body: &[u8]) {
        if self.state == State::Closed {
            return;
        }
        let fits = self.overflow.is_empty() && push(&mut self.inbound, kind, from, body);
        if !fits {
            self.overflow.push_back((kind, from, body.into()));
        }
        self.wake(if fits && kind & URGENT == 0 { Wake::Waiters } else { Wake::All });
    }

    /// Writes on what did not fit before. Returns the work done.
    pub fn catch_up(&mut self) -> usize {
        let mut work = usize::from(self.completions.flush());
        while self
            .overflow
            .pop_front_if(|(kind, from, body)| push(&mut self.inbound, *kind, *from, body))
            .is_some()
        {
            work += 1;
        }
        if work > 0 {
            self.wake(Wake::All);
        }
        work
    }

    /// Ends a batch. Returns the work done.
    pub fn ring(&mut self) -> usize {
        let bells = &self.bells[..std::mem::replace(&mut self.due, Wake::NoOne) as usize];
        bells.iter().for_each(Bell::ring);
        bells.len()
    }
}

fn push(ring: &mut Writer, kind: u8, from: Proc, body: &[u8]) -> bool {
    ring.push(kind, size_of::<Route>() + body.len(), |record| {
        let (route, rest) = record.split_at_mut(size_of::<Route>());
        route.copy_from_slice(Route::new(from).as_bytes());
        rest.copy_from_slice(body);
    })
}
