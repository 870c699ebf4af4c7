//! The exchange: each member posts a value, and all read the same posts.
//!
//! Members on one node read each other's boards; otherwise the daemons combine the posts. The
//! exchanges of one sequence on one object end in order. Each post ends with its poster's *lag*, the
//! number of earlier ones that it has not ended, and from the lags a rank learns which of its posts
//! everyone has read. The rest stay on the board until the object is retired.

use std::collections::VecDeque;

use outrigger_proto::Members;
use outrigger_proto::control::{ExchangeKey, Posts, Submission, Value};
use outrigger_proto::shm::{BoardReader, BoardWriter, LocalRank, PostHandle, PostKey};

use super::{Engine, Inside, Needs, Reason, Slot, State, Token, broken};
use crate::base::object::{Object, flag};
use crate::base::process::Process;
use crate::{Class, Error, Group, Result};

/// With more sequences pending than this, the boards are searched only when one of them has changed.
const FEW: usize = 4;

/// An object's exchanges are counted apart by purpose, since a fault stops some and not others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sequence {
    /// Constructors whose members depend on the posts.
    Split,
    /// `agree` and `shrink`.
    Recovery,
    Collective,
    /// Freeing and finalizing.
    Last,
}

const SEQUENCES: [Sequence; 4] = [Sequence::Split, Sequence::Recovery, Sequence::Collective, Sequence::Last];

#[derive(Default)]
pub(super) struct Sequences([Counts; SEQUENCES.len()]);

#[derive(Default)]
pub(super) struct Counts {
    pub posted: u64,
    /// How many have ended well here.
    pub ended: u64,
    /// How many have ended well in every member.
    pub confirmed: u64,
    /// The last ones that were posted and have not ended.
    pending: VecDeque<Token>,
    /// The last posts on the board.
    pins: VecDeque<PostHandle>,
}

impl Sequences {
    pub fn get(&mut self, sequence: Sequence) -> &mut Counts {
        &mut self.0[sequence as usize]
    }

    /// Starts again from nothing, with a little room kept.
    pub fn reset(&mut self) {
        for Counts { posted, ended, confirmed, pending, pins } in &mut self.0 {
            (*posted, *ended, *confirmed) = (0, 0, 0);
            pending.clear();
            pending.shrink_to(FEW);
            pins.shrink_to(FEW);
        }
    }

    pub fn has_split(&self) -> bool {
        self.0[Sequence::Split as usize].ended > 0
    }

    pub fn has_pins(&self) -> bool {
        self.0.iter().any(|counts| !counts.pins.is_empty())
    }
}

pub(crate) struct Exchange {
    pub(super) key: PostKey,
    /// On one node, this rank's own comes first until its turn has been read.
    posts: Posts,
    /// How many members have been read, in the order of their ranks.
    read: usize,
}

/// Whether every member has a post.
#[inline(always)]
pub(crate) fn is_whole(posts: &Posts, everyone: &Group) -> bool {
    posts.iter().map(|(_, posters)| posters.len()).sum::<usize>() == everyone.size()
}

pub(super) struct Boards {
    own: BoardWriter,
    /// Of each rank of the node.
    all: Box<[BoardReader]>,
    /// The sequences with an exchange pending on this node.
    awaited: Vec<(Slot, Sequence)>,
    /// The sum of the other boards' counts of posts when they were last searched in vain.
    searched_at: Option<u64>,
}

impl Boards {
    pub fn new(process: &Process) -> Boards {
        let all = (0..process.neighbours.len())
            .map(|rank| process.segment.block(LocalRank(rank)).board())
            .collect();
        Boards { own: process.block.board_writer(), all, awaited: Vec::new(), searched_at: None }
    }
}

impl Engine {
    /// Starts an exchange, whose step gives the [`Posts`]. On one node they are in the order of the
    /// members' ranks, one for each. An `urgent` one is read even by members outside the library.
    pub fn exchange(
        &mut self,
        object: &Object,
        sequence: Sequence,
        value: &[u8],
        needs: Needs,
        urgent: bool,
    ) -> Result<Token> {
        // This rank keeps its own post: reading it back would fetch a line that another has just taken.
        let mut own = Value::from_slice(value);
        let key = self.post(object, sequence, &mut own, needs, urgent)?;
        Ok(self.await_posts(object, sequence, key, own, needs))
    }

    /// Adds the lag to this rank's value, and posts it.
    #[inline(always)]
    fn post(
        &mut self,
        object: &Object,
        sequence: Sequence,
        own: &mut Value,
        needs: Needs,
        urgent: bool,
    ) -> Result<PostKey> {
        self.check(object, needs)?;
        let counts = self.contexts.past(object.slot).sequences.get(sequence);
        let key = ExchangeKey { id: object.id, sequence: sequence as u8, serial: counts.posted };
        let (process, post_key, members) = (self.process, key.into(), object.shape.everyone().members());
        own.push((counts.posted - counts.ended).try_into().unwrap_or(u8::MAX));
        if object.is_near {
            let pin = self.boards.own.post(&process.pools, post_key, own, |bytes| self.heap.reserve(bytes));
            counts.pins.push_back(pin.map_err(|cause| Error::new(Class::NoMem, cause.to_string()))?);
            counts.posted += 1;
            let others = members.iter().filter(|&proc| proc != process.proc);
            others.filter_map(|proc| process.local(proc)).for_each(|local| process.wake(local, urgent));
        } else {
            counts.posted += 1;
            self.submit(
                &Submission::Post { key, members: members.clone(), value: std::mem::take(own) },
                true,
            );
        }
        Ok(post_key)
    }

    /// The operation that reads the posts, for the last exchange that this rank has posted in.
    #[inline(always)]
    fn await_posts(
        &mut self,
        object: &Object,
        sequence: Sequence,
        key: PostKey,
        own: Value,
        needs: Needs,
    ) -> Token {
        let mut posts = Posts::with_capacity(if object.is_near { object.shape.everyone().size() } else { 1 });
        posts.push((own, Members::one(self.process.proc)));
        let token = self.begin_with(object.slot, needs, || State::Exchange(Exchange { key, posts, read: 0 }));
        let counts = self.contexts.past(object.slot).sequences.get(sequence);
        counts.pending.push_back(token);
        if object.is_near && counts.pending.len() == 1 && !self.conclude(object.slot, sequence).1 {
            self.boards.awaited.push((object.slot, sequence));
        }
        token
    }

    /// Counts an exchange that has ended well, with the largest `lag` among its posts.
    #[inline(always)]
    fn count_end(&mut self, slot: Slot, sequence: Sequence, lag: u8) {
        let counts = self.contexts.past(slot).sequences.get(sequence);
        if lag < u8::MAX {
            counts.confirmed = counts.confirmed.max(counts.ended.saturating_sub(lag.into()));
        }
        counts.ended += 1;
        while counts.pins.len() as u64 > counts.posted - counts.confirmed
            && let Some(pin) = counts.pins.pop_front()
        {
            self.boards.own.unpin(pin).into_iter().for_each(|spill| self.heap.free(spill));
        }
    }

    /// Looks for the posts that are awaited. True if an exchange ended.
    #[inline(always)]
    pub(super) fn read_boards(&mut self) -> bool {
        !self.boards.awaited.is_empty() && self.search_boards()
    }

    fn search_boards(&mut self) -> bool {
        // This rank's own posts end no exchange but their own, which is looked at as it starts.
        let others = self.boards.all.iter().enumerate().filter(|&(rank, _)| rank != self.process.me().0);
        let posts = (self.boards.awaited.len() > FEW).then(|| others.map(|(_, board)| board.posts()).sum());
        if posts.is_some() && posts == self.boards.searched_at {
            return false;
        }
        self.boards.searched_at = posts;
        let (mut awaited, mut has_ended_any) = (std::mem::take(&mut self.boards.awaited), false);
        awaited.retain(|&(slot, sequence)| {
            let (some, all) = self.conclude(slot, sequence);
            has_ended_any |= some;
            !all
        });
        self.boards.awaited = awaited;
        has_ended_any
    }

    /// After a fault, exchanges may end although no board has changed.
    pub(super) fn search_boards_afresh(&mut self) {
        self.boards.searched_at = None;
        self.read_boards();
    }

    /// Takes the posts that the daemons have combined.
    pub(super) fn exchanged(&mut self, key: ExchangeKey, posts: Posts) {
        let (Some(slot), Some(&sequence)) =
            (self.contexts.find(key.id), SEQUENCES.get(usize::from(key.sequence)))
        else {
            return;
        };
        let counts = self.contexts.past(slot).sequences.get(sequence);
        let place = key.serial.checked_sub(counts.posted - counts.pending.len() as u64);
        if let Some(&token) = place.and_then(|place| counts.pending.get(place as usize))
            && let Some(State::Exchange(exchange)) = self.ops.state(token)
        {
            (exchange.posts, exchange.read) = (posts, usize::MAX);
            self.conclude(slot, sequence);
        }
    }

    /// Ends the exchanges at the front of a sequence that have all their posts. Tells whether some
    /// have ended, and whether all.
    fn conclude(&mut self, slot: Slot, sequence: Sequence) -> (bool, bool) {
        let mut has_ended_some = false;
        loop {
            let context = &mut self.contexts[slot];
            let (Some(object), Some(past)) = (&context.object, &mut context.past) else {
                return (has_ended_some, true);
            };
            let counts = past.sequences.get(sequence);
            let Some(&token) = counts.pending.front() else { return (has_ended_some, true) };
            let Some(op) = self.ops.get(token) else {
                counts.pending.pop_front();
                continue;
            };
            let State::Exchange(exchange) = &mut op.state else {
                counts.pending.pop_front();
                continue;
            };
            let everyone = object.shape.everyone();
            while exchange.read < everyone.size() {
                let proc = everyone.proc(exchange.read);
                let Some(local) = self.process.local(proc).filter(|_| object.is_near) else {
                    return (has_ended_some, false);
                };
                if proc == self.process.proc {
                    (1..exchange.posts.len()).for_each(|next| exchange.posts.swap(next - 1, next));
                } else {
                    let post = self.boards.all[local.0].read(
                        &self.process.pools,
                        exchange.key,
                        #[inline(always)]
                        |value| exchange.posts.push((value, Members::one(proc))),
                    );
                    if post.unwrap_or_else(|how| broken(how)).is_none() && !self.links.is_dead(proc) {
                        return (has_ended_some, false);
                    }
                }
                exchange.read += 1;
            }
            counts.pending.pop_front();
            has_ended_some = true;

            let mut posts = std::mem::take(&mut exchange.posts);
            if op.needs == Needs::Everyone && !is_whole(&posts, everyone) {
                let absent =
                    everyone.procs().find(|&proc| posts.iter().all(|(_, posters)| !posters.contains(proc)));
                let object = object.clone();
                let error = self.blame(&object, absent.unwrap_or(self.process.proc), Class::ProcFailed);
                self.complete(token, error.into());
                continue;
            }
            let lag = posts.iter_mut().filter_map(|(value, _)| value.pop()).max().unwrap_or(0);
            self.count_end(slot, sequence, lag);
            if let Some(state) = self.ops.state(token) {
                *state = State::Exchanged(posts);
                self.announce_end(token);
            }
        }
    }

    /// Takes an object's posts off the board, once no one can read them.
    pub(super) fn unpin_all(&mut self, sequences: &mut Sequences) {
        for pin in sequences.0.iter_mut().flat_map(|counts| counts.pins.drain(..)) {
            self.boards.own.unpin(pin).into_iter().for_each(|spill| self.heap.free(spill));
        }
    }
}

impl Inside {
    /// The exchange of a blocking collective on one node. `take` gets each member's rank and value, in order,
    /// and must not call the engine. Only a wait that goes on for long, or meets a fault, needs an operation.
    #[inline(always)]
    pub fn share(
        &mut self,
        name: &'static str,
        object: &Object,
        mut own: Value,
        mut take: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let (cx, sequence, everyone) = (self.cx(), Sequence::Collective, object.shape.everyone());
        cx.heed();
        let is_first = cx.engine().contexts.past(object.slot).sequences.get(sequence).pending.is_empty();
        let key = cx.engine().post(object, sequence, &mut own, Needs::Everyone, false)?;
        let (mut read, mut lag) = (0, 0);
        self.wait_briefly(|cx| {
            let Engine { process, boards, .. } = &*cx.engine();
            while is_first && read < everyone.size() {
                let mut take_post = |post: &[u8]| {
                    let (&its_lag, value) = post.split_last().unwrap_or((&0, &[]));
                    lag = lag.max(its_lag);
                    take(read, value);
                };
                match process.local(everyone.proc(read)).filter(|&local| local != process.me()) {
                    None => take_post(&own),
                    Some(local) => {
                        let post = boards.all[local.0].read(&process.pools, key, |post| take_post(&post));
                        if post.unwrap_or_else(|how| broken(how)).is_none() {
                            return object.has(flag::TROUBLE);
                        }
                    }
                }
                read += 1;
            }
            true
        });
        if read == everyone.size() {
            cx.engine().count_end(object.slot, sequence, lag);
        } else {
            let posts = self.wait_for_posts(name, object, key, own)?;
            posts.iter().enumerate().skip(read).for_each(|(rank, (value, _))| take(rank, value));
        }
        Ok(())
    }

    #[cold]
    fn wait_for_posts(
        &mut self,
        name: &'static str,
        object: &Object,
        key: PostKey,
        own: Value,
    ) -> Result<Posts> {
        let mut engine = self.cx().engine();
        let token = engine.await_posts(object, Sequence::Collective, key, own, Needs::Everyone);
        // The sweep for a fault may have come before the operation.
        if let Err(error) = engine.check(object, Needs::Everyone) {
            engine.abort(token, error.into());
        }
        drop(engine);
        let posts = self.wait(|| Reason::Steps(name, object.slot), |cx| cx.engine().take_posts(token));
        self.cx().tidy();
        posts
    }
}
