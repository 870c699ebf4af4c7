//! The table of operations, from their start until someone takes their outcome.
//!
//! A token names a place in the table and a generation, so a record or a queue that still holds the
//! token of an operation that has ended finds nothing.

use outrigger_proto::Proc;
use outrigger_proto::control::Posts;
pub(crate) use outrigger_proto::record::Token;

use super::exchange::Exchange;
use super::receive::Receiving;
use super::send::Sending;
use super::task::Job;
use super::{Brief, Engine, Garbage, Outcome, Pattern, Slot};
use crate::mpi::window::Awaiting;
use crate::{Peer, Status};

const PLACE_BITS: u32 = 23;

/// A token in 27 bits, if its place allows. It has only four bits of the generation.
#[inline(always)]
pub(crate) fn number(token: Token) -> Option<u32> {
    let (place, generation) = (token as u32, (token >> 32) as u32);
    (place < 1 << PLACE_BITS).then_some((generation % 16) << PLACE_BITS | place)
}

/// What must hold for an operation to go on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    /// No fault ends it.
    Nothing,
    /// Its object is not revoked.
    Object,
    /// Nor is this process dead.
    Peer(Proc),
    /// Nor is any member dead.
    Everyone,
}

pub(crate) enum State {
    Vacant,
    Sending(Sending),
    Receiving(Receiving),
    Exchange(Exchange),
    Awaiting(Awaiting),
    Task(Job),
    /// Whoever made it completes it.
    Manual,
    Done(Outcome),
    /// Done, with an outcome that fits two registers.
    Succeeded(Brief),
    /// An exchange that has ended well. Only the future that started it takes this.
    Exchanged(Posts),
}

impl State {
    #[inline(always)]
    fn is_pending(&self) -> bool {
        !matches!(self, State::Done(_) | State::Succeeded(_) | State::Exchanged(_) | State::Vacant)
    }

    fn ended(outcome: Outcome) -> State {
        match outcome {
            Outcome { status: Status::EMPTY, error: None, value: None } => State::Succeeded(Brief::EMPTY),
            Outcome {
                status: Status { source: Peer::Rank(source), tag: Some(tag), bytes, cancelled: false },
                error: None,
                value: None,
            } => State::Succeeded(Brief { label: Pattern { source: source as u32, tag }, bytes }),
            _ => State::Done(outcome),
        }
    }
}

pub(crate) struct Op {
    token: Token,
    /// The context that it keeps alive.
    pub slot: Slot,
    pub needs: Needs,
    /// A second object whose troubles end it: the parent of one that is being built.
    pub parent: Slot,
    /// The task that started it, or 0.
    pub(super) waiter: Token,
    /// No one will take its outcome.
    is_abandoned: bool,
    /// The owner of its buffers, if it was abandoned with them.
    keep: Option<Garbage>,
    pub state: State,
}

impl Op {
    /// Whether more than a request awaits its end.
    #[inline(always)]
    pub(super) fn is_watched(&self) -> bool {
        self.waiter != 0 || self.is_abandoned
    }
}

pub(crate) struct Ops {
    table: Vec<Op>,
    vacant: Vec<u32>,
    /// Counts the operations that have ended, so that one who waits for many need not look at each.
    pub ended: u64,
    /// Counts those that failed, and the deaths.
    pub alarms: u64,
}

impl Ops {
    pub fn new() -> Ops {
        let mut ops = Ops { table: Vec::new(), vacant: Vec::new(), ended: 0, alarms: 0 };
        // No operation is at place 0, so no token is 0, whatever its generation.
        ops.grow();
        ops
    }

    /// The token of the operation with this [`number`], if there is one.
    #[inline(always)]
    pub fn token_of(&self, short: u32) -> Option<Token> {
        let op = self.table.get((short % (1 << PLACE_BITS)) as usize)?;
        (number(op.token) == Some(short) && !matches!(op.state, State::Vacant) && !op.is_watched())
            .then_some(op.token)
    }

    #[inline(always)]
    pub fn get(&mut self, token: Token) -> Option<&mut Op> {
        self.table.get_mut(token as u32 as usize).filter(|op| op.token == token)
    }

    #[inline(always)]
    pub fn state(&mut self, token: Token) -> Option<&mut State> {
        self.get(token).map(|op| &mut op.state)
    }

    #[inline(always)]
    pub fn is_pending(&mut self, token: Token) -> bool {
        self.state(token).is_some_and(|state| state.is_pending())
    }

    pub(super) fn if_pending(&self, token: Token) -> Option<&Op> {
        self.table.get(token as u32 as usize).filter(|op| op.token == token && op.state.is_pending())
    }

    pub fn pending(&self) -> impl Iterator<Item = (Token, &Op)> {
        self.table.iter().filter(|op| op.state.is_pending()).map(|op| (op.token, op))
    }

    #[inline(always)]
    pub(super) fn add(
        &mut self,
        slot: Slot,
        needs: Needs,
        waiter: Token,
        state: impl FnOnce() -> State,
    ) -> Token {
        let index = self.vacant.pop().unwrap_or_else(|| self.grow());
        let op = &mut self.table[index as usize];
        (op.slot, op.needs, op.parent, op.waiter, op.is_abandoned) = (slot, needs, slot, waiter, false);
        // A vacant place holds nothing to drop.
        std::mem::forget(std::mem::replace(&mut op.state, state()));
        op.token
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        let (index, slot) = (self.table.len() as u32, Slot::NONE);
        let (token, needs, state) = (1 << 32 | u64::from(index), Needs::Nothing, State::Vacant);
        self.table.push(Op {
            token,
            slot,
            needs,
            parent: slot,
            waiter: 0,
            is_abandoned: false,
            keep: None,
            state,
        });
        index
    }

    /// The operation is in the table, and its `keep` has been taken.
    #[inline(always)]
    fn remove(&mut self, token: Token) -> State {
        let op = &mut self.table[token as u32 as usize];
        op.token = token.wrapping_add(1 << 32);
        self.vacant.push(token as u32);
        std::mem::replace(&mut op.state, State::Vacant)
    }
}

impl Engine {
    #[inline(always)]
    pub fn begin(&mut self, slot: Slot, needs: Needs, state: State) -> Token {
        self.begin_with(slot, needs, || state)
    }

    /// Makes the state where it is to lie, which spares a copy.
    #[inline(always)]
    pub(super) fn begin_with(&mut self, slot: Slot, needs: Needs, state: impl FnOnce() -> State) -> Token {
        self.contexts[slot].users += 1;
        self.ops.add(slot, needs, self.current, state)
    }

    /// An operation that has ended already.
    #[inline]
    pub fn finished(&mut self, slot: Slot, mut outcome: Outcome) -> Token {
        self.attribute(slot, &mut outcome);
        self.ops.alarms += u64::from(outcome.error.is_some());
        self.ops.add(Slot::NONE, Needs::Nothing, 0, || State::ended(outcome))
    }

    #[inline(always)]
    pub fn succeeded(&mut self, brief: Brief) -> Token {
        self.ops.add(Slot::NONE, Needs::Nothing, 0, || State::Succeeded(brief))
    }

    /// Ends an operation, unless it has ended.
    pub fn complete(&mut self, token: Token, mut outcome: Outcome) {
        let Some(op) = self.ops.get(token).filter(|op| op.state.is_pending()) else { return };
        let slot = op.slot;
        if !self.pledges.is_empty() {
            self.redeem(token);
        }
        self.attribute(slot, &mut outcome);
        self.ops.alarms += u64::from(outcome.error.is_some());
        self.ops.table[token as u32 as usize].state = State::ended(outcome);
        self.announce_end(token);
    }

    /// Does what follows from an operation's end.
    #[inline(always)]
    pub(super) fn announce_end(&mut self, token: Token) {
        let Op { slot, waiter, is_abandoned, .. } = self.ops.table[token as u32 as usize];
        self.ops.ended += 1;
        if is_abandoned {
            self.discard(token);
        }
        if waiter != 0 && self.ready.back() != Some(&waiter) {
            self.ready.push_back(waiter);
        }
        self.contexts.unuse(slot);
        self.rouse();
    }

    #[inline(always)]
    fn attribute(&self, slot: Slot, outcome: &mut Outcome) {
        if let Some(error) = &mut outcome.error
            && let Some(object) = &self.contexts[slot].object
        {
            error.set_owner(object.owner().clone());
        }
    }

    /// The outcome of an operation that has ended, which then leaves the table. Token 0 is one that
    /// ended as it started, with nothing to report.
    #[inline(always)]
    pub fn take(&mut self, token: Token) -> Option<Outcome> {
        if let Some(brief) = if token == 0 { Some(Brief::EMPTY) } else { self.take_brief(token) } {
            return Some(Outcome::of(brief.status()));
        }
        let State::Done(_) = self.ops.state(token)? else { return None };
        let State::Done(outcome) = self.ops.remove(token) else { unreachable!("it was done") };
        Some(outcome)
    }

    /// As [`Engine::take`], but only of an operation that has ended with nothing but a status.
    #[inline(always)]
    pub fn take_brief(&mut self, token: Token) -> Option<Brief> {
        let &mut State::Succeeded(brief) = self.ops.state(token)? else { return None };
        // It holds nothing to drop.
        std::mem::forget(self.ops.remove(token));
        Some(brief)
    }

    /// The outcome of an exchange that has ended.
    #[inline(always)]
    pub(super) fn take_posts(&mut self, token: Token) -> Option<crate::Result<Posts>> {
        let State::Exchanged(posts) = self.ops.state(token)? else {
            return self.take(token)?.error.map(Err);
        };
        let posts = std::mem::take(posts);
        // It holds nothing to drop any more.
        std::mem::forget(self.ops.remove(token));
        Some(Ok(posts))
    }

    /// As [`Engine::take_brief`], by the operation's [`number`].
    #[inline(always)]
    pub fn take_numbered(&mut self, short: u32) -> Option<Brief> {
        let &Op { token, waiter, .. } = self.ops.table.get((short % (1 << PLACE_BITS)) as usize)?;
        if (token >> 32) as u32 % 16 == short >> PLACE_BITS && waiter == 0 {
            self.take_brief(token)
        } else {
            None
        }
    }

    /// As [`Engine::take`], but it leaves the operation, and its value.
    pub fn peek(&mut self, token: Token) -> Option<Outcome> {
        match self.ops.state(token) {
            Some(State::Done(outcome)) => {
                Some(Outcome { error: outcome.error.clone(), ..Outcome::of(outcome.status) })
            }
            Some(State::Succeeded(brief)) => Some(Outcome::of(brief.status())),
            Some(_) => None,
            None => Some(Outcome::EMPTY),
        }
    }

    /// Whether an operation has ended in error, or is a receive that a death has stalled.
    pub fn has_failed(&mut self, token: Token) -> bool {
        matches!(self.ops.state(token), Some(State::Done(Outcome { error: Some(_), .. })))
            || self.stall(token).is_some()
    }

    /// Lets an operation end by itself, and holds `keep` until then.
    pub fn abandon(&mut self, token: Token, keep: Option<Garbage>) {
        let Some(op) = self.ops.get(token) else { return self.garbage.extend(keep) };
        (op.is_abandoned, op.keep) = (true, keep);
        if !op.state.is_pending() {
            self.discard(token);
        }
    }

    /// For a request that is dropped: as [`Engine::abandon`], but a receive with no message ends now.
    pub fn give_up(&mut self, token: Token, keep: Option<Garbage>) {
        if self.unpost(token) {
            self.complete(token, Outcome::EMPTY);
        }
        self.abandon(token, keep);
    }

    #[cold]
    fn discard(&mut self, token: Token) {
        self.garbage.extend(self.ops.table[token as u32 as usize].keep.take());
        if let State::Done(Outcome { value: Some(value), .. }) = self.ops.remove(token) {
            self.garbage.push(value);
        }
    }

    /// Ends an operation that is not a task before its time. Nothing touches its buffer afterwards.
    pub fn abort(&mut self, token: Token, outcome: Outcome) {
        self.unpost(token);
        self.complete(token, outcome);
    }

    /// Aborts an operation whose outcome no one wants.
    #[cold]
    pub fn scrap(&mut self, token: Token) {
        self.abort(token, Outcome::EMPTY);
        self.abandon(token, None);
    }

    /// `MPI_Cancel`: ends a send or receive that has not been matched.
    pub fn cancel(&mut self, token: Token) {
        if self.unpost(token) || self.withdraw(token) {
            self.complete(token, Outcome::of(Status::CANCELLED));
        }
    }
}
