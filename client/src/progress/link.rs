//! The way to each other process: its ring if it is on this node, else the ring to the daemon.
//!
//! What does not fit waits in the link's backlog. Between nodes a sender also needs credit, which the
//! receiver returns as it empties its ring; that bounds what the daemons hold for a pair of ranks.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;

use outrigger_proto::Proc;
use outrigger_proto::record::{Envelope, Kind};
use outrigger_proto::route::{RECORD_LIMIT, Route, URGENT};
use outrigger_proto::shm::{Doorbell, ProgressDoorbell, Writer};
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::{Engine, Token};
use crate::base::process::Process;

/// Programs count on a send of so much to need no receive, however short the rings of a wide node are.
const LEAST_EAGER_BYTES: usize = 8 << 10;
const CREDIT: isize = 1 << 20;
/// What a record costs beyond its body.
const OVERHEAD: usize = 64;

pub(super) struct Link {
    way: Way,
    /// The longest message that is one record.
    pub record_limit: usize,
    /// Records that need credit, and those that do not. Each keeps its order.
    records: [VecDeque<(u8, Box<[u8]>)>; 2],
    /// Sends that have yet to start. They wait apart, so that a pause holds up no record.
    sends: VecDeque<Token>,
    /// It wants no message for now.
    pub is_paused: bool,
    /// It is on another node, and the daemon has not said that there is no RDMA to it.
    pub may_be_direct: bool,
}

enum Way {
    Near(Near),
    Far { credit: isize, owed: usize },
    Dead,
}

pub(super) struct Near {
    ring: Writer,
    doorbell: Doorbell,
    progress_doorbell: ProgressDoorbell,
}

impl Near {
    #[inline(always)]
    pub fn push(&mut self, kind: u8, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let pushed = self.ring.push(kind, len, fill);
        self.doorbell.ring();
        // A full ring cannot wait for the receiver's next call.
        if !pushed || kind & URGENT != 0 {
            self.progress_doorbell.wake();
        }
        pushed
    }
}

impl Link {
    #[inline(always)]
    pub fn has_queued_sends(&self) -> bool {
        !self.sends.is_empty()
    }

    /// The longest message that is sent without being offered first.
    pub fn eager_limit(&self) -> usize {
        self.record_limit.max(LEAST_EAGER_BYTES)
    }

    fn backlog(&self) -> usize {
        self.sends.len() + self.records.iter().map(VecDeque::len).sum::<usize>()
    }
}

pub(crate) struct Links {
    process: &'static Process,
    table: Table,
    outbound: Writer,
    backlogged: Vec<Proc>,
}

struct Table {
    first: u32,
    /// To the processes of this job.
    own: Box<[Option<Box<Link>>]>,
    foreign: FxHashMap<Proc, Box<Link>>,
}

impl Table {
    #[inline(always)]
    fn place(&self, to: Proc) -> usize {
        to.0.wrapping_sub(self.first) as usize
    }

    #[inline(always)]
    fn get(&mut self, process: &Process, to: Proc) -> &mut Link {
        match self.own.get_mut(self.place(to)) {
            Some(link) => link.get_or_insert_with(|| connect(process, to)),
            None => Table::get_foreign(&mut self.foreign, process, to),
        }
    }

    #[inline(never)]
    fn get_foreign<'a>(
        links: &'a mut FxHashMap<Proc, Box<Link>>,
        process: &Process,
        to: Proc,
    ) -> &'a mut Link {
        links.entry(to).or_insert_with(|| connect(process, to))
    }

    #[inline]
    fn find(&self, to: Proc) -> Option<&Link> {
        self.own.get(self.place(to)).map_or_else(|| self.foreign.get(&to), Option::as_ref).map(Box::as_ref)
    }
}

fn lane(kind: u8) -> usize {
    usize::from(!Kind::of(kind).is_some_and(Kind::needs_credit))
}

impl Links {
    pub(super) fn new(process: &'static Process) -> Links {
        Links {
            process,
            table: Table {
                first: process.placement.first().0,
                own: process.placement.range().map(|_| None).collect(),
                foreign: FxHashMap::default(),
            },
            outbound: process.block.outbound_ring().writer().expect("a ring has one writer"),
            backlogged: Vec::new(),
        }
    }

    #[inline(always)]
    pub(super) fn get(&mut self, to: Proc) -> &mut Link {
        self.table.get(self.process, to)
    }

    /// The longest message that goes to `to` without an offer. It is the same for all ranks of this node.
    pub fn eager_limit(&mut self, to: Proc) -> usize {
        self.get(to).eager_limit()
    }

    /// The longest body of a record for `to`.
    pub fn limit(&mut self, to: Proc) -> usize {
        match &self.get(to).way {
            Way::Near(near) => near.ring.limit() / 2,
            _ => RECORD_LIMIT - size_of::<Route>(),
        }
    }

    /// Writes a record if there is room and credit for it, whatever waits in the backlog.
    #[inline(always)]
    pub(super) fn push(&mut self, to: Proc, kind: u8, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let process = self.process;
        match &mut self.table.get(process, to).way {
            Way::Near(near) => near.push(kind, len, fill),
            Way::Far { credit, .. } => push_far(process, &mut self.outbound, credit, to, kind, len, fill),
            Way::Dead => true,
        }
    }

    /// The way to a neighbour that has been sent to before, if its link `suits`.
    #[inline(always)]
    pub(super) fn near_if(&mut self, to: Proc, suits: impl FnOnce(&Link) -> bool) -> Option<&mut Near> {
        let link = self.table.own.get_mut(self.table.place(to))?.as_deref_mut().filter(|link| suits(link))?;
        if let Way::Near(near) = &mut link.way { Some(near) } else { None }
    }

    /// Sends a record made of `parts`, now or later.
    pub fn send(&mut self, to: Proc, kind: u8, parts: &[&[u8]]) {
        self.send_with(to, kind, parts.iter().map(|part| part.len()).sum(), |mut body| {
            for part in parts {
                body.split_off_mut(..part.len())
                    .expect("the body is as long as its parts")
                    .copy_from_slice(part);
            }
        });
    }

    /// Sends a record that `fill` writes once, now or later.
    pub fn send_with(&mut self, to: Proc, kind: u8, len: usize, fill: impl Fn(&mut [u8])) {
        if !(self.get(to).records[lane(kind)].is_empty() && self.push(to, kind, len, &fill)) {
            let mut body = vec![0; len];
            fill(&mut body);
            self.list(to).records[lane(kind)].push_back((kind, body.into()));
        }
    }

    pub(super) fn queue_send(&mut self, to: Proc, send: Token) {
        self.list(to).sends.push_back(send);
    }

    /// The link, whose backlog the caller is about to add to.
    fn list(&mut self, to: Proc) -> &mut Link {
        if self.get(to).backlog() == 0 {
            self.backlogged.push(to);
        }
        self.get(to)
    }

    #[inline(always)]
    pub fn has_backlog(&self) -> bool {
        !self.backlogged.is_empty()
    }

    /// How many messages and records wait.
    pub(super) fn backlog(&self) -> usize {
        let links = self.backlogged.iter().filter_map(|&to| self.table.find(to));
        links.map(Link::backlog).sum()
    }

    /// Whether a record is queued that its receiver waits for.
    pub(super) fn owes_answers(&self) -> bool {
        let process = self.process;
        let has_finished = |local| process.segment.block(local).open().load(SeqCst) == 0;
        let listening = self.backlogged.iter().filter(|&&to| !process.local(to).is_some_and(has_finished));
        let links = listening.filter_map(|&to| self.table.find(to));
        links.flat_map(|link| link.records.iter().flatten()).any(|&(kind, _)| {
            matches!(Kind::of(kind), Some(Kind::ClearToSend | Kind::Cancelled | Kind::Reply))
        })
    }

    /// Counts a record that came from another node, and returns credit now and then.
    pub(super) fn consumed(&mut self, from: Proc, len: usize) {
        let Way::Far { owed, .. } = &mut self.get(from).way else { return };
        *owed += len + OVERHEAD;
        if *owed >= CREDIT as usize / 4 {
            let owed = std::mem::take(owed) as u64;
            self.send(from, Kind::Credit as u8 | URGENT, &[owed.as_bytes()]);
        }
    }

    pub(super) fn credit(&mut self, from: Proc, bytes: u64) {
        if let Way::Far { credit, .. } = &mut self.get(from).way {
            *credit += bytes as isize;
        }
    }

    /// From now on, all that is sent to `proc` vanishes.
    pub(super) fn cut(&mut self, proc: Proc) {
        self.get(proc).way = Way::Dead;
    }

    #[inline]
    pub fn is_dead(&self, proc: Proc) -> bool {
        self.table.find(proc).is_some_and(|link| matches!(link.way, Way::Dead))
    }
}

#[cold]
fn connect(process: &Process, to: Proc) -> Box<Link> {
    let (way, record_limit) = match process.local(to) {
        Some(local) => {
            let block = process.segment.block(local);
            let ring = block.ring_from(process.me()).writer().expect("a ring has one writer");
            block.announce(process.me());
            let record_limit = (ring.limit() + 8) / 2;
            (
                Way::Near(Near {
                    ring,
                    doorbell: block.doorbell(),
                    progress_doorbell: block.progress_doorbell(),
                }),
                record_limit,
            )
        }
        None => {
            (Way::Far { credit: CREDIT, owed: 0 }, RECORD_LIMIT - size_of::<Route>() - size_of::<Envelope>())
        }
    };
    Box::new(Link {
        may_be_direct: matches!(way, Way::Far { .. }),
        way,
        record_limit,
        records: Default::default(),
        sends: VecDeque::new(),
        is_paused: false,
    })
}

#[inline(never)]
fn push_far(
    process: &Process,
    outbound: &mut Writer,
    credit: &mut isize,
    to: Proc,
    kind: u8,
    len: usize,
    fill: impl FnOnce(&mut [u8]),
) -> bool {
    let cost = if lane(kind) == 0 { (len + OVERHEAD) as isize } else { 0 };
    if cost > 0 && *credit <= 0 {
        return false;
    }
    // A receiver that is outside the library must return credit before this rank runs out.
    let kind = if cost > 0 && *credit - cost < CREDIT / 2 { kind | URGENT } else { kind };
    let pushed = outbound.push(kind, size_of::<Route>() + len, |record| {
        let (route, body) = record.split_at_mut(size_of::<Route>());
        route.copy_from_slice(Route::new(to).as_bytes());
        fill(body);
    });
    *credit -= if pushed { cost } else { 0 };
    process.wake_daemon();
    pushed
}

impl Engine {
    /// Sends what waits, as far as there is room. True if anything went.
    pub(super) fn flush_backlogs(&mut self) -> bool {
        let mut moved = false;
        let mut backlogged = std::mem::take(&mut self.links.backlogged);
        backlogged.retain(|&to| {
            for lane in 0..2 {
                while let Some((kind, body)) = self.links.get(to).records[lane].pop_front() {
                    if !self.links.push(to, kind, body.len(), |out| out.copy_from_slice(&body)) {
                        self.links.get(to).records[lane].push_front((kind, body));
                        break;
                    }
                    moved = true;
                }
            }
            while let Some(&send) = self.links.get(to).sends.front()
                && self.dispatch(send)
            {
                self.links.get(to).sends.pop_front();
                moved = true;
            }
            self.links.get(to).backlog() > 0
        });
        self.links.backlogged = backlogged;
        moved
    }
}
