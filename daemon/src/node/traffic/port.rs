//! The daemon's end of one rank's rings.
//!
//! Writing to a rank never fails or waits: what does not fit stays here, in order, until the rank has
//! made room. Its doorbells are rung once for a whole batch.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Acquire;

use outrigger_proto::control::Completion;
use outrigger_proto::route::{Route, URGENT};
use outrigger_proto::shm::{Block, Doorbell, Inbox, Outbox, ProgressDoorbell, Reader, Writer};
use outrigger_proto::{Id, Proc, Span};
use zerocopy::IntoBytes;

use super::quota::{self, QUOTA, Quotas};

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
    /// The progress thread too.
    All,
}

/// A record that waits for room in the inbound ring.
struct Waiting {
    kind: u8,
    from: Proc,
    cost: u32,
    body: Box<[u8]>,
}

pub struct Port {
    pub proc: Proc,
    pub state: State,
    pub submissions: Inbox,
    pub outbound: Reader,
    pub quotas: Quotas,
    /// The first record in `outbound` waits for its quota.
    pub is_held: bool,
    /// The rings are being read for the last time, so no record can wait.
    pub is_leaving: bool,
    completions: Outbox,
    inbound: Writer,
    overflow: VecDeque<Waiting>,
    overflow_bytes: usize,
    /// The rank's windows that a device is moving bytes of, and the retirements that wait for that: after
    /// one, the rank uses the memory for something else. Only a transfer whose origin has died is so late.
    busy_windows: Vec<Id>,
    withheld: Vec<Span>,
    block: Block,
    doorbell: Doorbell,
    progress_doorbell: ProgressDoorbell,
    due: Wake,
}

impl Port {
    /// `None` if another has taken the daemon's end of one of the rings.
    pub fn new(proc: Proc, block: Block) -> Option<Port> {
        Some(Port {
            proc,
            state: State::Expected,
            submissions: Inbox::new(block.submit_ring().reader()?),
            outbound: block.outbound_ring().reader()?,
            quotas: Quotas::default(),
            is_held: false,
            is_leaving: false,
            completions: Outbox::new(block.completion_ring().writer()?),
            inbound: block.inbound_ring().writer()?,
            overflow: VecDeque::new(),
            overflow_bytes: 0,
            busy_windows: Vec::new(),
            withheld: Vec::new(),
            doorbell: block.doorbell(),
            progress_doorbell: block.progress_doorbell(),
            block,
            due: Wake::NoOne,
        })
    }

    pub fn has_mpi_open(&self) -> bool {
        self.block.open().load(Acquire) != 0
    }

    pub fn has_dropped_a_session(&self) -> bool {
        self.block.dropped().load(Acquire) != 0
    }

    pub fn close(&mut self) {
        self.state = State::Closed;
        for Waiting { from, cost, .. } in std::mem::take(&mut self.overflow) {
            self.quotas.settle(from, cost);
        }
    }

    /// Whether so much waits for the rank that it may not ask for more.
    pub fn is_behind(&self) -> bool {
        self.overflow_bytes > QUOTA as usize
    }

    pub fn wake(&mut self, whom: Wake) {
        self.due = self.due.max(whom);
    }

    pub fn hold_window(&mut self, id: Id) {
        self.busy_windows.push(id);
    }

    pub fn let_go_of_window(&mut self, id: Id) {
        if let Some(place) = self.busy_windows.iter().position(|busy| *busy == id) {
            self.busy_windows.swap_remove(place);
        }
        std::mem::take(&mut self.withheld)
            .into_iter()
            .for_each(|ids| self.complete(&Completion::Retired(ids)));
    }

    pub fn complete(&mut self, completion: &Completion) {
        if let Completion::Retired(ids) = completion
            && self.busy_windows.iter().any(|id| ids.bits().contains(&id.bits()))
        {
            self.withheld.push(*ids);
        } else if self.state != State::Closed {
            self.completions.send(completion);
            let can_wait = matches!(completion, Completion::Retired(_)) && self.completions.is_flushed();
            self.wake(if can_wait { Wake::Waiters } else { Wake::All });
        }
    }

    /// Passes on a record from a rank of another node.
    pub fn deliver(&mut self, kind: u8, from: Proc, cost: u32, body: &[u8]) {
        if self.state == State::Closed {
            return self.quotas.settle(from, cost);
        }
        let fits = self.overflow.is_empty() && push(&mut self.inbound, kind, from, body);
        if fits {
            self.quotas.settle(from, cost);
        } else {
            self.overflow_bytes += quota::cost(body.len()) as usize;
            self.overflow.push_back(Waiting { kind, from, cost, body: body.into() });
        }
        self.wake(if fits && kind & URGENT == 0 { Wake::Waiters } else { Wake::All });
    }

    /// Writes on what did not fit before. Returns the work done.
    pub fn catch_up(&mut self) -> usize {
        let mut work = usize::from(self.completions.flush());
        while let Some(Waiting { from, cost, body, .. }) =
            self.overflow.pop_front_if(|next| push(&mut self.inbound, next.kind, next.from, &next.body))
        {
            self.overflow_bytes -= quota::cost(body.len()) as usize;
            self.quotas.settle(from, cost);
            work += 1;
        }
        if work > 0 {
            self.wake(Wake::All);
        }
        work
    }

    /// Finishes what ringing a neighbour that has ended may have begun.
    pub fn wake_sleepers(&self) {
        self.doorbell.wake();
        self.progress_doorbell.inner.wake();
    }

    /// Ends a batch. Returns the work done.
    pub fn ring(&mut self) -> usize {
        let whom = std::mem::replace(&mut self.due, Wake::NoOne);
        if whom >= Wake::Waiters {
            self.doorbell.ring();
        }
        if whom == Wake::All {
            self.progress_doorbell.wake();
        }
        whom as usize
    }
}

fn push(ring: &mut Writer, kind: u8, from: Proc, body: &[u8]) -> bool {
    ring.push(kind, size_of::<Route>() + body.len(), |record| {
        let (route, rest) = record.split_at_mut(size_of::<Route>());
        route.copy_from_slice(Route::new(from).as_bytes());
        rest.copy_from_slice(body);
    })
}
