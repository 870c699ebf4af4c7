//! Reads the rings that lead to this rank, and hands each record to the part of the engine that wants it.
//!
//! Before it acts on a death or a retirement it empties the rings from its neighbours, so whatever
//! they sent earlier is seen earlier.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use outrigger_proto::Proc;
use outrigger_proto::control::{Completion, NoticeKind};
use outrigger_proto::record::{BulkFragment, Envelope, Kind};
use outrigger_proto::route::{Route, URGENT};
use outrigger_proto::shm::{BULK_BYTES, BULK_SLOTS, Bulk, Inbox, LocalRank, Reader, Record};
use zerocopy::{FromBytes, IntoBytes};

use super::receive::deliver_well;
use super::{Brief, Cx, Engine, Pattern, Token, broken, parked};
use crate::base::buffer::Buffer;
use crate::base::object::{Object, flag};
use crate::base::process::Process;
use crate::mpi::window;

/// So many records are read from one ring before the others have their turn.
const TURN: usize = 64;
/// A blocking receive watches its sender's ring alone for so many looks.
const LOOKS: u32 = 1 << 9;

struct Source {
    ring: Reader,
    local: LocalRank,
    bulk: Bulk,
}

pub(super) struct Intake {
    process: &'static Process,
    /// By place on the node.
    sources: Box<[Option<Source>]>,
    /// The places that have sent anything.
    senders: Vec<LocalRank>,
    inbound: Option<Reader>,
    inbox: Inbox,
}

/// What tells a call that would not read the rings that it should.
pub(super) struct Alerts {
    count: &'static AtomicU64,
    seen: Cell<u64>,
    /// Counts such calls.
    shortcuts: Cell<u8>,
}

impl Alerts {
    pub fn new(process: &'static Process) -> Alerts {
        Alerts { count: process.block.alerts(), seen: Cell::new(0), shortcuts: Cell::new(0) }
    }

    #[inline(always)]
    fn are_new(&self) -> bool {
        self.seen.get() != self.count.load(Relaxed)
    }
}

impl Intake {
    pub fn new(process: &'static Process) -> Intake {
        Intake {
            process,
            sources: process.neighbours.clone().map(|_| None).collect(),
            senders: Vec::new(),
            inbound: (process.placement.nodes() > 1)
                .then(|| process.block.inbound_ring().reader().expect("a ring has one reader")),
            inbox: Inbox::new(process.block.completion_ring().reader().expect("a ring has one reader")),
        }
    }

    #[cold]
    fn find_senders(&mut self, alerts: &Alerts) {
        let Process { block, segment, .. } = self.process;
        alerts.seen.set(alerts.count.load(Acquire));
        for local in block.senders() {
            self.sources[local.0].get_or_insert_with(|| {
                self.senders.push(local);
                Source {
                    ring: block.ring_from(local).reader().expect("a ring has one reader"),
                    local,
                    bulk: segment.block(local).bulk(),
                }
            });
        }
    }

    #[inline(always)]
    fn read_neighbours(&mut self, engine: &mut Engine, alerts: &Alerts, mut turn: usize) -> bool {
        if alerts.are_new() {
            self.find_senders(alerts);
            // The reason for the alert may lie behind any number of messages.
            turn = usize::MAX;
        }
        let mut worked = false;
        for local in &self.senders {
            let Some(source) = &mut self.sources[local.0] else { continue };
            if !source.ring.is_empty() {
                source.read(engine, turn);
                worked = true;
            }
            // Even if the ring is empty: its writer may have found it full just before.
            source.relieve_sender(self.process);
        }
        worked
    }

    #[inline(always)]
    fn read_inbound(&mut self, engine: &mut Engine, turn: usize) -> bool {
        let Some(ring) = self.inbound.as_mut().filter(|ring| !ring.is_empty()) else { return false };
        let mut take = |Record { kind, body }: Record<'_>| {
            let (route, body) = header::<Route>(body);
            if Kind::of(kind).is_some_and(Kind::needs_credit) {
                engine.links.consumed(route.peer, body.len());
            }
            // The news of a death may have overtaken it.
            if !engine.links.is_dead(route.peer) {
                engine.take_record(route.peer, None, Record { kind, body });
            }
        };
        for _ in 0..turn.min(1 << 13) {
            let Some(()) = ring.pop(&mut take).unwrap_or_else(|how| broken(how)) else { break };
        }
        true
    }

    #[inline(never)]
    fn read_completions(&mut self, engine: &mut Engine, alerts: &Alerts) {
        while let Some(completion) = self.inbox.receive().unwrap_or_else(|how| broken(how)) {
            if !matches!(completion, Completion::Exchanged { .. }) {
                self.read_neighbours(engine, alerts, usize::MAX);
                self.read_inbound(engine, usize::MAX);
                engine.read_boards();
            }
            match completion {
                Completion::Notice(notice) => match notice.kind {
                    NoticeKind::Revoke => notice.ids.ids().for_each(|id| engine.revoked(id)),
                    NoticeKind::Claim { parent } => engine.claimed(parent, notice.ids, notice.members),
                    NoticeKind::Hurry => engine.hurried(notice.ids),
                },
                Completion::Retired(ids) => engine.retired(ids),
                Completion::Exchanged { key, posts } => engine.exchanged(key, posts),
                Completion::Died(proc) => engine.died(proc),
                Completion::Introduced(answer) => engine.introductions.push_back(answer),
                Completion::Met(job) => {
                    self.inbound.get_or_insert_with(|| {
                        self.process.block.inbound_ring().reader().expect("a ring has one reader")
                    });
                    self.process.others.add(job);
                }
            }
        }
    }
}

impl Source {
    fn read(&mut self, engine: &mut Engine, turn: usize) {
        let from = engine.process.proc_of(self.local);
        // No ring holds more, so all that was there at the start is read, and a sender cannot keep it going.
        for count in 0..turn.min(1 << 10) {
            if count % 2 == 1 {
                self.ring.read_ahead();
            }
            let taken = self.ring.pop(
                #[inline(always)]
                |record| engine.take_record(from, Some((&self.bulk, self.local)), record),
            );
            let Some(()) = taken.unwrap_or_else(|how| broken(how)) else { break };
        }
    }

    #[inline(always)]
    fn relieve_sender(&self, process: &Process) {
        if self.ring.take_stalled() {
            process.wake(self.local, true);
        }
    }
}

#[inline(always)]
fn header<T: FromBytes>(body: &[u8]) -> (T, &[u8]) {
    T::read_from_prefix(body).unwrap_or_else(|_| broken("a record is shorter than its header"))
}

impl Engine {
    #[inline(always)]
    fn take_record(&mut self, from: Proc, neighbour: Option<(&Bulk, LocalRank)>, record: Record<'_>) {
        if record.kind & !URGENT == Kind::Eager as u8 {
            let (envelope, data) = header(record.body);
            return self.take_whole(from, &envelope, data);
        }
        self.take_other(from, neighbour, record.kind, record.body);
    }

    #[inline(never)]
    fn take_other(&mut self, from: Proc, neighbour: Option<(&Bulk, LocalRank)>, kind: u8, body: &[u8]) {
        let kind = Kind::of(kind).unwrap_or_else(|| broken("a record is of no known kind"));
        match kind {
            Kind::Eager => broken("a message is marked for the daemon"),
            Kind::EagerHeader => self.take_head(from, header(body).0),
            Kind::ReadyToSend => self.take_offer(from, header(body).0),
            Kind::ClearToSend => self.accepted(header(body).0),
            Kind::Fragment => {
                let (token, data) = header::<Token>(body);
                self.take_streamed(from, token, data);
            }
            Kind::Bulk => {
                let BulkFragment { receive, slot, bytes } = header(body).0;
                let (slot, bytes) = (slot as usize % BULK_SLOTS, BULK_BYTES.min(bytes as usize));
                let Some((bulk, lender)) = neighbour else { broken("a loan came from another node") };
                // SAFETY: the bytes lie in the slot, which its owner leaves alone until it is given back.
                self.take_streamed(from, receive, unsafe {
                    std::slice::from_raw_parts(bulk.address(slot), bytes)
                });
                bulk.give_back(slot);
                self.process.wake(lender, true);
            }
            Kind::Cancel => self.take_withdrawal(from, header(body).0),
            Kind::Cancelled => self.withdrawn(header(body).0),
            Kind::Revoke => self.revoked(header(body).0),
            Kind::Credit => self.links.credit(from, header(body).0),
            Kind::Pause | Kind::Resume => self.links.get(from).is_paused = kind == Kind::Pause,
            Kind::Check => self.checked(from, header(body).0),
            Kind::Retired => self.drop_placeholder(header(body).0),
            Kind::Access => window::serve(self, from, body),
            Kind::Reply => window::take_reply(self, body),
        }
    }

    /// Whether there is nothing to do until a record comes.
    #[inline(always)]
    fn is_quiet(&self) -> bool {
        !self.links.has_backlog()
            && self.streams.is_empty()
            && self.pledges.is_empty()
            && self.ready.is_empty()
            && self.outbox.is_flushed()
    }
}

impl Cx {
    /// One round of all that can be done without waiting, for a call that waits, tests or probes. True if
    /// anything was.
    #[inline]
    pub fn progress(self) -> bool {
        self.progress_with(true)
    }

    /// As [`Cx::progress`] for any other call, around which the program may hold a lock that its callbacks take.
    #[inline]
    pub fn progress_without_callbacks(self) -> bool {
        self.progress_with(false)
    }

    #[inline(always)]
    fn progress_with(self, callbacks: bool) -> bool {
        let worked = self.advance(callbacks);
        if !worked {
            parked::note_idle_round();
        }
        worked
    }

    #[inline(never)]
    pub(super) fn advance(self, may_call_back: bool) -> bool {
        let (mut intake, mut engine) = (self.0.intake.borrow_mut(), self.engine());
        let mut worked = intake.read_neighbours(&mut engine, &self.0.alerts, TURN)
            | intake.read_inbound(&mut engine, TURN);
        if !intake.inbox.is_empty() {
            intake.read_completions(&mut engine, &self.0.alerts);
            worked = true;
        }
        if intake.inbox.take_stalled() | intake.inbound.as_ref().is_some_and(Reader::take_stalled) {
            engine.process.wake_daemon();
        }
        worked |= engine.read_boards();
        if !engine.is_quiet() {
            worked |= engine.read_receipts() | engine.flush_backlogs() | engine.pump();
            if engine.outbox.flush() {
                engine.process.wake_daemon();
                worked = true;
            }
        }
        drop((intake, engine));
        self.settle(worked, may_call_back) | worked
    }

    /// Makes progress if a neighbour has asked for that, and now and then in any case. Calls that
    /// could end without reading a ring start with this.
    #[inline(always)]
    pub fn heed(self) {
        let alerts = &self.0.alerts;
        alerts.shortcuts.update(|count| count.wrapping_add(1));
        if alerts.are_new() || alerts.shortcuts.get() == 0 {
            self.progress_without_callbacks();
        }
    }

    /// Takes a revoke of `object` if that is the next record from a neighbour. A receive that has found it
    /// there then fails at its start, which is quicker than being posted and swept.
    #[inline]
    pub fn take_revoke_directly(self, object: &Object, from: Option<Proc>) {
        let mut intake = self.0.intake.borrow_mut();
        let Some(local) = from.and_then(|from| intake.process.local(from)) else { return };
        let is_ours = |Record { kind, body }: Record<'_>| {
            (kind == Kind::Revoke as u8 && body == object.id.as_bytes()).then_some(())
        };
        let taken = intake.sources[local.0].as_mut().map(|source| source.ring.pop_if(is_ours));
        if let Some(Ok(Some(()))) = taken {
            drop(intake);
            self.engine().revoked(object.id);
            self.tidy();
        }
    }

    /// A blocking receive from a neighbour, if its message is the next in the ring or soon will be.
    /// That needs no operation and no queue. It leaves one that does not fit to the general way.
    #[inline(always)]
    pub fn receive_directly(
        self,
        object: &Object,
        from: Proc,
        pattern: Pattern,
        buffer: &Buffer,
    ) -> Option<Brief> {
        let (mut intake, mut engine) = (self.0.intake.borrow_mut(), self.engine());
        if !engine.ready_for_program.is_empty() {
            return None;
        }
        let (process, queue) = (intake.process, &mut engine.contexts[object.slot].queues[pattern.queue()]);
        if queue.has_posted() || queue.find(pattern).is_some() || object.has(flag::TROUBLE) {
            return None;
        }
        let source = intake.sources[process.local(from)?.0].as_mut()?;
        if source.ring.is_empty() && !process.crowded && engine.is_quiet() {
            for _ in 0..LOOKS {
                std::hint::spin_loop();
                if !source.ring.is_empty() {
                    break;
                }
            }
        }
        let outcome = source.ring.pop_if(
            #[inline(always)]
            |record| {
                let (envelope, data) = Envelope::read_from_prefix(record.body).ok()?;
                let is_wanted = record.kind & !URGENT == Kind::Eager as u8
                    && envelope.id == object.id
                    && pattern.admits(Pattern::of(&envelope));
                if is_wanted { deliver_well(|| object, Pattern::of(&envelope), data, buffer) } else { None }
            },
        );
        source.relieve_sender(process);
        outcome.unwrap_or_else(|how| broken(how))
    }
}
