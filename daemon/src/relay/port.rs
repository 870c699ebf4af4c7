//! The daemon's end of one rank's rings.
//!
//! Writing to a rank never fails or waits: what does not fit stays here, in order, until the rank has
//! made room. Only a revoke may pass the long result of an exchange. Its doorbells are rung once for a whole batch.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Acquire;

use outrigger_proto::control::{Completion, Notice, NoticeKind};
use outrigger_proto::route::{Route, URGENT};
use outrigger_proto::shm::{Block, Doorbell, Inbox, Outbox, ProgressDoorbell, Reader, SharedMessage, Writer};
use outrigger_proto::{Id, NodeProcs, Proc, Span};
use zerocopy::IntoBytes;

use super::quota::{self, QUOTA, Quotas};

#[derive(Clone, Copy, PartialEq)]
pub enum PortState {
    /// What comes for the rank is kept for it.
    Expected,
    Attached,
    /// It has ended or broken the rules. Its rings are no longer read or written.
    Closed,
}

/// Which threads of a rank to wake.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wake {
    NoOne,
    /// Threads that wait in the library.
    Waiters,
    /// The progress thread too.
    All,
}

/// A record that waits for room in the inbound ring.
struct Overflowed {
    kind: u8,
    from: Proc,
    cost: u32,
    body: Box<[u8]>,
}

pub struct Port {
    pub proc: Proc,
    pub state: PortState,
    pub submissions: Inbox,
    pub outbound: Reader,
    pub quotas: Quotas,
    /// The first record in `outbound` has to wait for its quota.
    pub is_held: bool,
    /// The rings are being read for the last time, so no record can wait.
    pub is_leaving: bool,
    /// The rank has sent a record or a post since it was last woken, so it most likely waits for another node.
    pub awaits_answer: bool,
    completions: Outbox,
    inbound: Writer,
    overflow: VecDeque<Overflowed>,
    overflow_bytes: usize,
    /// The rank's windows that an RDMA transfer is using, and the retirements that are withheld until it
    /// completes: after a retirement the rank reuses the memory. Only a transfer whose origin has died can be
    /// that late.
    busy_windows: Vec<Id>,
    withheld: Vec<Span>,
    block: Block,
    doorbell: Doorbell,
    progress_doorbell: ProgressDoorbell,
    /// Whom to wake at the end of this batch.
    due: Wake,
}

impl Port {
    /// `None` if another has taken the daemon's end of one of the rings.
    pub fn new(proc: Proc, block: Block) -> Option<Port> {
        Some(Port {
            proc,
            state: PortState::Expected,
            submissions: Inbox::new(block.submit_ring().reader()?),
            outbound: block.outbound_ring().reader()?,
            quotas: Quotas::default(),
            is_held: false,
            is_leaving: false,
            awaits_answer: false,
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
        self.state = PortState::Closed;
        for Overflowed { from, cost, .. } in std::mem::take(&mut self.overflow) {
            self.quotas.settle(from, cost);
        }
    }

    /// Whether so much waits to be delivered to the rank that its requests for more data must wait too.
    pub fn is_behind(&self) -> bool {
        self.overflow_bytes > QUOTA as usize
    }

    pub fn wake(&mut self, whom: Wake) {
        self.due = self.due.max(whom);
    }

    pub fn hold_window(&mut self, id: Id) {
        self.busy_windows.push(id);
    }

    pub fn release_window(&mut self, id: Id) {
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
        } else if self.state != PortState::Closed {
            match completion {
                Completion::Notice(Notice { kind: NoticeKind::Revoke, .. }) => {
                    self.completions.send_ahead(completion)
                }
                _ => self.completions.send(completion),
            }
            let can_wait = matches!(completion, Completion::Retired(_)) && self.completions.is_flushed();
            self.wake(if can_wait { Wake::Waiters } else { Wake::All });
        }
    }

    /// Passes on the result of an exchange.
    pub fn share_result(&mut self, result: &SharedMessage) {
        if self.state != PortState::Closed {
            self.completions.send_shared(result);
            self.wake(Wake::All);
        }
    }

    /// Passes on a record from a rank of another node.
    pub fn deliver(&mut self, kind: u8, from: Proc, cost: u32, body: &[u8]) {
        if self.state == PortState::Closed {
            return self.quotas.settle(from, cost);
        }
        let fits = self.overflow.is_empty() && push(&mut self.inbound, kind, from, body);
        if fits {
            self.quotas.settle(from, cost);
        } else {
            self.overflow_bytes += quota::cost(body.len()) as usize;
            self.overflow.push_back(Overflowed { kind, from, cost, body: body.into() });
        }
        self.wake(if fits && kind & URGENT == 0 { Wake::Waiters } else { Wake::All });
    }

    /// Writes to the rings what did not fit before. Returns the work done.
    pub fn catch_up(&mut self) -> usize {
        let mut work = usize::from(self.completions.flush());
        while let Some(Overflowed { from, cost, body, .. }) =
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

    /// Wakes the rank's threads whether or not its doorbells are armed. A neighbour that has died may have
    /// disarmed one without waking them.
    pub fn wake_sleepers(&self) {
        self.doorbell.wake();
        self.progress_doorbell.inner.wake();
    }

    /// Ends a batch by ringing the doorbells that are due. Returns the work done.
    pub fn ring(&mut self) -> usize {
        let whom = std::mem::replace(&mut self.due, Wake::NoOne);
        if whom >= Wake::Waiters {
            self.awaits_answer = false;
            self.doorbell.ring();
        }
        if whom == Wake::All {
            self.progress_doorbell.wake();
        }
        whom as usize
    }
}

/// The index of a process's port, unless it is of another node, has yet to get its seat, or has lost that.
#[inline]
pub fn find(procs: &NodeProcs, ports: &[Port], proc: Proc) -> Option<usize> {
    procs.seat(proc).map(|seat| seat.0).filter(|&seat| ports.get(seat).is_some_and(|port| port.proc == proc))
}

fn push(ring: &mut Writer, kind: u8, from: Proc, body: &[u8]) -> bool {
    ring.push(kind, size_of::<Route>() + body.len(), |record| {
        let (route, rest) = record.split_at_mut(size_of::<Route>());
        route.copy_from_slice(Route::new(from).as_bytes());
        rest.copy_from_slice(body);
    })
}
