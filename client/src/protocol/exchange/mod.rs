//! The exchange: each member posts a value, and all read the same posts.
//!
//! Members on one node read each other's boards. A few on several nodes send each other their posts, unless a death
//! must leave them all with the same ones. Otherwise the daemons combine the posts. The exchanges of one sequence on one object end in order. Each post ends with its poster's *lag*, the
//! number of earlier ones that it has not ended, and from the lags a rank learns which of its posts
//! everyone has read. The rest stay on the board until the object is retired.

mod sequences;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use outrigger_proto::control::{ExchangeKey, Posts, Submission, Value};
use outrigger_proto::record::{Kind, PostHeader};
use outrigger_proto::route::URGENT;
use outrigger_proto::shm::{BoardReader, BoardWriter, LocalRank, PostKey};
use outrigger_proto::{Id, Members, Proc};
use zerocopy::IntoBytes;

pub(crate) use self::sequences::{Sequence, SequenceCounts};
use self::sequences::{SequenceTable, Sequences};
use crate::base::object::{Object, Slot};
use crate::base::process::{Process, corrupt};
use crate::protocol::{Runtime, Work};
use crate::runtime::{Needs, OpState, Token};
use crate::{Class, Error, Group, Result};

/// With more sequences pending than this, the boards are searched only when one of them has changed.
const FEW: usize = 4;
/// Up to so many members send their posts sooner than the daemons' tree would combine them.
const FEW_MEMBERS: usize = 8;

pub(crate) struct Exchange {
    key: PostKey,
    /// On one node, this rank's own comes first until the members before it have been read.
    posts: Posts,
    /// How many members have been read, in the order of their ranks.
    read: usize,
}

impl Exchange {
    pub fn key(&self) -> PostKey {
        self.key
    }
}

/// An exchange that this rank has posted in, and that has no operation.
pub(crate) struct Posted {
    sequence: Sequence,
    key: PostKey,
    /// This rank keeps its own post: reading it back would fetch a line that another has just taken.
    own: Value,
    /// Whether all earlier exchanges of the sequence had ended.
    is_first: bool,
    /// How many members [`Exchanges::read_posts`] has read, and the largest lag among them.
    pub read: usize,
    lag: u8,
}

/// Whether every member has a post. A complete split may name some twice.
#[inline(always)]
pub(crate) fn is_complete(posts: &Posts, everyone: &Group) -> bool {
    posts.iter().map(|(_, posters)| posters.len()).sum::<usize>() >= everyone.size()
}

pub(crate) struct Exchanges {
    sequences: SequenceTable,
    /// Those of freed objects whose posts a member may still read.
    retained: BTreeMap<Id, Box<Sequences>>,
    own_board: BoardWriter,
    /// Of each seat of the node.
    boards: Box<[BoardReader]>,
    /// The sequences with an exchange pending on this node.
    awaited: Vec<(Slot, Sequence)>,
    /// The sum of the other boards' counts of posts when they were last searched in vain.
    searched_at: Option<u64>,
    /// The posts that members have sent for exchanges that have not ended, this rank's own among them.
    sent: BTreeMap<ExchangeKey, Posts>,
}

#[inline(never)]
fn send_post(rt: &mut Runtime, members: &Members, key: ExchangeKey, value: &[u8], urgent: bool) {
    let header = PostHeader { id: key.id, sequence: key.sequence.into(), serial: key.serial };
    for to in members.iter().filter(|&proc| proc != rt.process.proc) {
        rt.links.send(to, Kind::Post as u8 | if urgent { URGENT } else { 0 }, &[header.as_bytes(), value]);
    }
}

/// A value of `bytes` that `fill` writes. It has room for its lag.
#[inline(always)]
pub(crate) fn new_value(bytes: usize, fill: impl FnOnce(&mut [u8])) -> Value {
    let mut value = if bytes < Value::new().inline_size() {
        Value::from_buf_and_len([0; _], bytes)
    } else {
        let mut long = Vec::with_capacity(bytes + 1);
        long.resize(bytes, 0);
        long.into()
    };
    fill(&mut value);
    value
}

fn note_key(object: &Object) -> PostKey {
    ExchangeKey { id: object.id, sequence: Sequence::Note as u8, serial: 0 }.into()
}

impl Exchanges {
    pub fn new(process: &Process) -> Exchanges {
        Exchanges {
            sequences: SequenceTable::default(),
            retained: BTreeMap::new(),
            own_board: process.block.board_writer(),
            boards: (0..process.neighbours.seats())
                .map(|rank| process.segment.block(LocalRank(rank)).board())
                .collect(),
            awaited: Vec::new(),
            searched_at: None,
            sent: BTreeMap::new(),
        }
    }

    #[inline]
    pub fn counts(&mut self, slot: Slot, sequence: Sequence) -> SequenceCounts {
        self.sequences
            .existing(slot)
            .map_or_else(SequenceCounts::default, |sequences| sequences.get(sequence).counts)
    }

    /// How many exchanges this rank has entered in each of an object's sequences, if it has entered any.
    pub fn posted(&self, slot: Slot) -> impl Iterator<Item = u64> {
        self.sequences.get(slot).into_iter().flat_map(Sequences::states).map(|state| state.counts.posted)
    }

    /// The sequence of a pending exchange, as an index into [`Exchanges::posted`], and that count once it had been entered.
    pub fn place_of(&self, slot: Slot, exchange: Token) -> Option<(usize, u64)> {
        self.sequences.get(slot)?.states().iter().enumerate().find_map(|(sequence, state)| {
            let later = state.pending.iter().rev().position(|&token| token == exchange)?;
            Some((sequence, state.counts.posted - later as u64))
        })
    }

    /// Posts a value. An `urgent` one is read even by members outside the library.
    #[inline(always)]
    pub fn post(
        &mut self,
        rt: &mut Runtime,
        object: &Object,
        (sequence, mut own): (Sequence, Value),
        needs: Needs,
        urgent: bool,
    ) -> Result<Posted> {
        rt.check(object, needs)?;
        let state = self.sequences.at(object.slot).get(sequence);
        let key = ExchangeKey { id: object.id, sequence: sequence as u8, serial: state.counts.posted };
        let (process, post_key, members) = (rt.process, key.into(), object.shape.everyone().members());
        own.push((state.counts.posted - state.counts.ended).try_into().unwrap_or(u8::MAX));
        if object.is_local {
            let post = self.own_board.post(&process.pools, post_key, &own, |bytes| rt.heap.reserve(bytes));
            state.on_board.push_back(post.map_err(|cause| Error::new(Class::NoMem, cause.to_string()))?);
            let others = members.iter().filter(|&proc| proc != process.proc);
            others.filter_map(|proc| process.local(proc)).for_each(|local| process.wake(local, urgent));
        } else if needs == Needs::Everyone && members.len() <= FEW_MEMBERS && process.is_in_job(members) {
            send_post(rt, members, key, &own, urgent);
            self.sent.entry(key).or_default().push((std::mem::take(&mut own), Members::one(process.proc)));
        } else {
            rt.daemon.submit(
                &Submission::Post { key, members: members.clone(), value: std::mem::take(&mut own) },
                true,
            );
        }
        state.counts.posted += 1;
        Ok(Posted { sequence, key: post_key, own, is_first: state.pending.is_empty(), read: 0, lag: 0 })
    }

    /// Leaves a value on the board until the object is retired. The members on this node can read it once an exchange
    /// has ended in which this rank has posted afterwards.
    pub fn leave_note(&mut self, rt: &mut Runtime, object: &Object, note: &[u8]) -> Result<()> {
        let (pools, note) = (&rt.process.pools, Value::from_slice(note));
        let post = self.own_board.post(pools, note_key(object), &note, |bytes| rt.heap.reserve(bytes));
        let post = post.map_err(|cause| Error::new(Class::NoMem, cause.to_string()))?;
        self.sequences.at(object.slot).get(Sequence::Note).on_board.push_back(post);
        Ok(())
    }

    /// The note that a member on this node has left.
    pub fn read_note(&self, process: &Process, object: &Object, member: Proc) -> Option<Value> {
        let note =
            self.boards[process.local(member)?.0].read(&process.pools, note_key(object), |note| note.into());
        note.unwrap_or_else(|how| corrupt(how))
    }

    /// Whether a member has a post on its board for the object's next agreement, shrink or repair.
    pub fn has_recovery_post(&mut self, process: &Process, object: &Object, member: LocalRank) -> bool {
        let serial = self.counts(object.slot, Sequence::Recovery).ended;
        let key = ExchangeKey { id: object.id, sequence: Sequence::Recovery as u8, serial };
        self.boards[member.0].read(&process.pools, key.into(), |_| ()).is_ok_and(|post| post.is_some())
    }

    /// Starts the operation that gives the [`Posts`], for the last exchange that this rank has posted in. On one node
    /// they are in the order of the members' ranks, one for each.
    #[inline(always)]
    pub fn await_posts(&mut self, rt: &mut Runtime, object: &Object, posted: Posted, needs: Needs) -> Token {
        let Posted { sequence, key, own, .. } = posted;
        let mut posts =
            Posts::with_capacity(if object.is_local { object.shape.everyone().size() } else { 1 });
        posts.push((own, Members::one(rt.process.proc)));
        let token = rt
            .begin(object.slot, needs, || OpState::Working(Work::Exchange(Exchange { key, posts, read: 0 })));
        let pending = &mut self.sequences.at(object.slot).get(sequence).pending;
        pending.push_back(token);
        if object.is_local && pending.len() == 1 && !self.end_finished(rt, object.slot, sequence).1 {
            self.awaited.push((object.slot, sequence));
        }
        if !self.sent.is_empty() {
            let serial = self.counts(object.slot, sequence).posted - 1;
            self.end_if_all_have_sent(rt, ExchangeKey { id: object.id, sequence: sequence as u8, serial });
        }
        token
    }

    /// In place of [`Exchanges::await_posts`] on one node: hands `take` the next members' ranks and values, as far as
    /// they have posted. `Some(true)` if that was all, which ends the exchange. `None` if it must have an operation.
    #[inline(always)]
    pub fn read_posts(
        &mut self,
        rt: &mut Runtime,
        object: &Object,
        posted: &mut Posted,
        mut take: impl FnMut(usize, &[u8]),
    ) -> Option<bool> {
        let (process, everyone) = (rt.process, object.shape.everyone());
        let Posted { sequence, key, own, is_first: true, read, lag } = posted else { return None };
        while *read < everyone.size() {
            let mut take_post = |post: &[u8]| {
                let (&its_lag, value) = post.split_last().unwrap_or((&0, &[]));
                *lag = its_lag.max(*lag);
                take(*read, value);
            };
            match process.local(everyone.proc(*read)).filter(|&local| local != process.me()) {
                None => take_post(own),
                Some(local) => {
                    let post = self.boards[local.0].read(&process.pools, *key, |post| take_post(&post));
                    if post.unwrap_or_else(|how| corrupt(how)).is_none() {
                        return Some(false);
                    }
                }
            }
            *read += 1;
        }
        self.count_end(rt, object.slot, *sequence, *lag);
        Some(true)
    }

    /// Counts an exchange that has ended well, with the largest `lag` among its posts.
    #[inline(always)]
    fn count_end(&mut self, rt: &mut Runtime, slot: Slot, sequence: Sequence, lag: u8) {
        let state = self.sequences.at(slot).get(sequence);
        let counts = &mut state.counts;
        if lag < u8::MAX {
            counts.confirmed = counts.confirmed.max(counts.ended.saturating_sub(lag.into()));
        }
        counts.ended += 1;
        while state.on_board.len() as u64 > counts.posted - counts.confirmed
            && let Some(post) = state.on_board.pop_front()
        {
            self.own_board.release(&rt.process.pools, post).into_iter().for_each(|spill| rt.heap.free(spill));
        }
    }

    /// Looks for the posts that are awaited. True if an exchange ended.
    #[inline(always)]
    pub fn poll(&mut self, rt: &mut Runtime) -> bool {
        !self.awaited.is_empty() && self.search_boards(rt)
    }

    fn search_boards(&mut self, rt: &mut Runtime) -> bool {
        // This rank's own posts end no exchange but their own, which is looked at as it starts.
        let others = self.boards[..rt.process.segment.ranks()]
            .iter()
            .enumerate()
            .filter(|&(rank, _)| rank != rt.process.me().0);
        let posts = (self.awaited.len() > FEW).then(|| others.map(|(_, board)| board.posts()).sum());
        if posts.is_some() && posts == self.searched_at {
            return false;
        }
        self.searched_at = posts;
        let (mut awaited, mut has_ended_any) = (std::mem::take(&mut self.awaited), false);
        awaited.retain(|&(slot, sequence)| {
            let (some, all) = self.end_finished(rt, slot, sequence);
            has_ended_any |= some;
            !all
        });
        self.awaited = awaited;
        has_ended_any
    }

    /// After a fault, exchanges may end although no board has changed.
    pub fn poll_after_fault(&mut self, rt: &mut Runtime) {
        self.searched_at = None;
        self.poll(rt);
    }

    /// Takes a member's post, for an object that this rank has not freed. It may not have made it yet.
    pub fn take_post(&mut self, rt: &mut Runtime, from: Proc, header: PostHeader, value: &[u8]) {
        let key = ExchangeKey { id: header.id, sequence: header.sequence as u8, serial: header.serial };
        self.sent.entry(key).or_default().push((Value::from_slice(value), Members::one(from)));
        self.end_if_all_have_sent(rt, key);
    }

    #[inline(never)]
    fn end_if_all_have_sent(&mut self, rt: &mut Runtime, key: ExchangeKey) {
        let size = rt.objects.find_open(key.id).map(|slot| rt.objects.object(slot).shape.everyone().size());
        if let Entry::Occupied(posts) = self.sent.entry(key)
            && Some(posts.get().len()) == size
        {
            let mut posts = posts.remove();
            posts.sort_by_key(|(_, poster)| poster.hull().start);
            self.take_posts(rt, key, posts);
        }
    }

    /// Takes the posts that the daemons have combined.
    pub fn take_posts(&mut self, rt: &mut Runtime, key: ExchangeKey, posts: Posts) {
        let (Some(slot), Some(&sequence)) =
            (rt.objects.find(key.id), Sequence::ALL.get(usize::from(key.sequence)))
        else {
            return;
        };
        let Some(state) = self.sequences.existing(slot).map(|sequences| sequences.get(sequence)) else {
            return;
        };
        let place = key.serial.checked_sub(state.counts.posted - state.pending.len() as u64);
        if let Some(&token) = place.and_then(|place| state.pending.get(place as usize))
            && let Some(Work::Exchange(exchange)) = rt.ops.work(token)
        {
            (exchange.posts, exchange.read) = (posts, usize::MAX);
            self.end_finished(rt, slot, sequence);
        }
    }

    /// Ends the exchanges at the front of a sequence that have all their posts. Tells whether some have ended, and
    /// whether all.
    fn end_finished(&mut self, rt: &mut Runtime, slot: Slot, sequence: Sequence) -> (bool, bool) {
        let (process, mut has_ended_some) = (rt.process, false);
        loop {
            let (Some(object), Some(sequences)) = (rt.objects.get(slot), self.sequences.existing(slot))
            else {
                return (has_ended_some, true);
            };
            let pending = &mut sequences.get(sequence).pending;
            let Some(&token) = pending.front() else { return (has_ended_some, true) };
            let op = rt.ops.get(token).map(|op| (op.needs, &mut op.state));
            let Some((needs, OpState::Working(Work::Exchange(exchange)))) = op else {
                pending.pop_front();
                continue;
            };
            let everyone = object.shape.everyone();
            while exchange.read < everyone.size() {
                let proc = everyone.proc(exchange.read);
                let Some(local) = process.local(proc).filter(|_| object.is_local) else {
                    return (has_ended_some, false);
                };
                if proc == process.proc {
                    (1..exchange.posts.len()).for_each(|next| exchange.posts.swap(next - 1, next));
                } else {
                    let post = self.boards[local.0].read(
                        &process.pools,
                        exchange.key,
                        #[inline(always)]
                        |post| exchange.posts.push((post.into(), Members::one(proc))),
                    );
                    if post.unwrap_or_else(|how| corrupt(how)).is_none() && !rt.links.is_dead(proc) {
                        return (has_ended_some, false);
                    }
                }
                exchange.read += 1;
            }
            pending.pop_front();
            has_ended_some = true;

            let mut posts = std::mem::take(&mut exchange.posts);
            if needs == Needs::Everyone && !is_complete(&posts, everyone) {
                let absent =
                    everyone.procs().find(|&proc| posts.iter().all(|(_, posters)| !posters.contains(proc)));
                let error =
                    rt.death_error(&object.clone(), absent.unwrap_or(process.proc), Class::ProcFailed);
                rt.complete(token, error.into());
                continue;
            }
            let lag = posts.iter_mut().filter_map(|(value, _)| value.pop()).max().unwrap_or(0);
            self.count_end(rt, slot, sequence, lag);
            rt.complete_with_posts(token, posts);
        }
    }

    /// For an object that this rank frees. True if posts of it stay on the board until it is retired.
    #[inline]
    pub fn free(&mut self, object: &Object) -> bool {
        let Some(sequences) = self.sequences.take(object.slot) else { return false };
        if !sequences.has_posts_on_board() {
            self.sequences.recycle(sequences);
            return false;
        }
        self.retained.insert(object.id, sequences);
        true
    }

    /// Takes the posts of retired objects off the board.
    pub fn retire(&mut self, rt: &mut Runtime, ids: Range<Id>) {
        let first_of = |id| ExchangeKey { id, sequence: 0, serial: 0 };
        self.sent.extract_if(first_of(ids.start)..first_of(ids.end), |_, _| true).for_each(drop);
        for (_, mut sequences) in self.retained.extract_if(ids, |_, _| true) {
            for post in sequences.drain_board() {
                self.own_board
                    .release(&rt.process.pools, post)
                    .into_iter()
                    .for_each(|spill| rt.heap.free(spill));
            }
            self.sequences.recycle(sequences);
        }
    }
}
