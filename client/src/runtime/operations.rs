//! The table of operations, from their start until someone takes their outcome.
//!
//! A token names a place in the table and a generation, so a record or a queue that still holds the
//! token of an operation that has ended finds nothing.

use outrigger_proto::Proc;
use outrigger_proto::control::Posts;

use super::copies::Quiescing;
use super::task::TaskState;
use super::{Garbage, Outcome, RuntimeOf, ShortStatus, Token};
use crate::base::object::{Object, Slot};
use crate::base::pattern::Pattern;
use crate::{Peer, Result, Status};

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

pub(crate) enum OpState<W> {
    Vacant,
    /// A protocol moves it on.
    Working(W),
    Task(TaskState),
    /// It has its outcome, but someone else may still touch its buffers.
    Quiescing(Box<Quiescing<W>>),
    /// Whoever made it completes it.
    Manual,
    Done(Outcome),
    /// Done, with an outcome that fits two registers.
    Succeeded(ShortStatus),
    /// An exchange that has ended well. Only the future that started it takes this.
    Exchanged(Posts),
}

impl<W> OpState<W> {
    #[inline(always)]
    fn is_pending(&self) -> bool {
        !matches!(self, OpState::Done(_) | OpState::Succeeded(_) | OpState::Exchanged(_) | OpState::Vacant)
    }

    fn ended(outcome: Outcome) -> OpState<W> {
        match outcome {
            Outcome { status: Status::EMPTY, error: None, value: None } => {
                OpState::Succeeded(ShortStatus::EMPTY)
            }
            Outcome {
                status: Status { source: Peer::Rank(source), tag: Some(tag), bytes, cancelled: false },
                error: None,
                value: None,
            } => OpState::Succeeded(ShortStatus { label: Pattern { source: source as u32, tag }, bytes }),
            _ => OpState::Done(outcome),
        }
    }
}

pub(crate) struct Operation<W> {
    token: Token,
    /// The object that it keeps alive.
    pub slot: Slot,
    pub needs: Needs,
    /// A second object whose faults end it: the parent of one that is being built.
    pub parent: Slot,
    /// The task that started it, or 0.
    pub waiter: Token,
    /// No one will take its outcome.
    is_abandoned: bool,
    /// The owner of its buffers, if it was abandoned with them.
    pub(super) keep: Option<Garbage>,
    /// How many others may touch its buffers.
    pub(super) loans: u32,
    pub state: OpState<W>,
}

impl<W> Operation<W> {
    /// What its protocol keeps with it, while that is moving it on.
    #[inline(always)]
    pub fn work(&self) -> Option<&W> {
        if let OpState::Working(work) = &self.state { Some(work) } else { None }
    }

    /// Whether anyone else may touch its buffers.
    #[inline(always)]
    pub fn is_lent(&self) -> bool {
        self.loans > 0
    }

    /// Whether more than a request awaits its end.
    #[inline(always)]
    fn is_watched(&self) -> bool {
        self.waiter != 0 || self.is_abandoned
    }
}

pub(crate) struct Operations<W> {
    table: Vec<Operation<W>>,
    vacant: Vec<u32>,
    /// Counts the operations that have ended, so that one who waits for many need not look at each.
    ended: u64,
    /// Counts those that failed, and the deaths.
    alarms: u64,
}

impl<W> Operations<W> {
    pub(super) fn new() -> Operations<W> {
        let mut ops = Operations { table: Vec::new(), vacant: Vec::new(), ended: 0, alarms: 0 };
        // No operation is at place 0, so no token is 0, whatever its generation.
        ops.grow();
        ops
    }

    #[inline(always)]
    pub fn ended(&self) -> u64 {
        self.ended
    }

    #[inline(always)]
    pub fn alarms(&self) -> u64 {
        self.alarms
    }

    pub(super) fn count_alarm(&mut self) {
        self.alarms += 1;
    }

    /// The token of the operation with this [`number`], if there is one.
    #[inline(always)]
    pub fn token_of(&self, number: u32) -> Option<Token> {
        let op = self.table.get((number % (1 << PLACE_BITS)) as usize)?;
        (self::number(op.token) == Some(number) && !matches!(op.state, OpState::Vacant) && !op.is_watched())
            .then_some(op.token)
    }

    #[inline(always)]
    pub fn get(&mut self, token: Token) -> Option<&mut Operation<W>> {
        self.table.get_mut(token as u32 as usize).filter(|op| op.token == token)
    }

    #[inline(always)]
    pub(super) fn state(&mut self, token: Token) -> Option<&mut OpState<W>> {
        self.get(token).map(|op| &mut op.state)
    }

    /// As [`Operation::work`].
    #[inline(always)]
    pub fn work(&mut self, token: Token) -> Option<&mut W> {
        if let OpState::Working(work) = self.state(token)? { Some(work) } else { None }
    }

    #[inline(always)]
    pub fn is_pending(&mut self, token: Token) -> bool {
        self.state(token).is_some_and(|state| state.is_pending())
    }

    pub fn if_pending(&self, token: Token) -> Option<&Operation<W>> {
        self.table.get(token as u32 as usize).filter(|op| op.token == token && op.state.is_pending())
    }

    pub fn pending(&self) -> impl Iterator<Item = (Token, &Operation<W>)> {
        self.table.iter().filter(|op| op.state.is_pending()).map(|op| (op.token, op))
    }

    #[inline(always)]
    fn add(&mut self, slot: Slot, needs: Needs, waiter: Token, state: impl FnOnce() -> OpState<W>) -> Token {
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
        let (token, needs, state) = (1 << 32 | u64::from(index), Needs::Nothing, OpState::Vacant);
        self.table.push(Operation {
            token,
            slot,
            needs,
            parent: slot,
            waiter: 0,
            is_abandoned: false,
            keep: None,
            loans: 0,
            state,
        });
        index
    }

    /// The caller has made sure that the token is current, and has taken the operation's `keep`.
    #[inline(always)]
    fn remove(&mut self, token: Token) -> OpState<W> {
        let op = &mut self.table[token as u32 as usize];
        op.token = token.wrapping_add(1 << 32);
        self.vacant.push(token as u32);
        std::mem::replace(&mut op.state, OpState::Vacant)
    }
}

impl<W> RuntimeOf<W> {
    /// Starts an operation on an object. The state is made where it is to lie, which spares a copy.
    #[inline(always)]
    pub fn begin(&mut self, slot: Slot, needs: Needs, state: impl FnOnce() -> OpState<W>) -> Token {
        self.objects.add_user(slot);
        self.ops.add(slot, needs, self.current, state)
    }

    /// Starts an operation that no fault ends, and that the caller sees completed.
    pub fn begin_manual(&mut self) -> Token {
        self.begin(Slot::NONE, Needs::Nothing, || OpState::Manual)
    }

    /// An operation that has ended already.
    #[inline]
    pub fn finished(&mut self, slot: Slot, mut outcome: Outcome) -> Token {
        self.set_owner(slot, &mut outcome);
        self.ops.alarms += u64::from(outcome.error.is_some());
        self.ops.add(Slot::NONE, Needs::Nothing, 0, || OpState::ended(outcome))
    }

    #[inline(always)]
    pub fn succeeded(&mut self, short: ShortStatus) -> Token {
        self.ops.add(Slot::NONE, Needs::Nothing, 0, || OpState::Succeeded(short))
    }

    /// The token of an operation that may have failed as it started.
    #[inline(always)]
    pub fn or_failed(&mut self, object: &Object, started: Result<Token>) -> Token {
        started.unwrap_or_else(|error| self.finished(object.slot, error.into()))
    }

    /// Gives an operation its outcome, unless it has one. It ends now, or once its buffers are
    /// [no longer lent](super::copies).
    pub fn complete(&mut self, token: Token, mut outcome: Outcome) {
        let Some(op) = self.ops.get(token).filter(|op| op.state.is_pending()) else { return };
        if op.loans > 0 {
            return self.quiesce(token, outcome);
        }
        let slot = op.slot;
        self.set_owner(slot, &mut outcome);
        self.ops.alarms += u64::from(outcome.error.is_some());
        self.ops.table[token as u32 as usize].state = OpState::ended(outcome);
        self.announce_end(token);
    }

    /// As [`RuntimeOf::complete`], within a poll, for a pending operation that has lent nothing and whose work owns
    /// nothing any more.
    #[inline(always)]
    pub fn complete_quickly(&mut self, token: Token, status: ShortStatus) {
        let op = &mut self.ops.table[token as u32 as usize];
        std::mem::forget(std::mem::replace(&mut op.state, OpState::Succeeded(status)));
        let entry = self.objects.entry(op.slot);
        if op.is_watched() || entry.users == 1 {
            return self.announce_end(token);
        }
        // All that `announce_end` would do. The poll wakes sleepers as it ends.
        entry.users -= 1;
        self.ops.ended += 1;
    }

    /// As [`RuntimeOf::complete`], for a pending exchange.
    #[inline(always)]
    pub fn complete_with_posts(&mut self, token: Token, posts: Posts) {
        self.ops.table[token as u32 as usize].state = OpState::Exchanged(posts);
        self.announce_end(token);
    }

    /// Does what follows from an operation's end.
    #[inline(always)]
    fn announce_end(&mut self, token: Token) {
        let Operation { slot, waiter, is_abandoned, .. } = self.ops.table[token as u32 as usize];
        self.ops.ended += 1;
        if is_abandoned {
            self.discard(token);
        }
        if waiter != 0 && self.ready.back() != Some(&waiter) {
            self.ready.push_back(waiter);
        }
        self.objects.remove_user(slot);
        self.wake_sleepers();
    }

    #[inline(always)]
    fn set_owner(&self, slot: Slot, outcome: &mut Outcome) {
        if let Some(error) = &mut outcome.error
            && let Some(object) = self.objects.get(slot)
        {
            error.set_owner(object.owner().clone());
        }
    }

    /// The outcome of an operation that has ended, which then leaves the table. Token 0 is one that
    /// ended as it started, with nothing to report.
    #[inline(always)]
    pub fn take(&mut self, token: Token) -> Option<Outcome> {
        if let Some(short) = if token == 0 { Some(ShortStatus::EMPTY) } else { self.take_short(token) } {
            return Some(Outcome::of(short.status()));
        }
        let OpState::Done(_) = self.ops.state(token)? else { return None };
        let OpState::Done(outcome) = self.ops.remove(token) else { unreachable!("it was done") };
        Some(outcome)
    }

    /// As [`RuntimeOf::take`], but only of an operation that has ended with nothing but a status.
    #[inline(always)]
    pub fn take_short(&mut self, token: Token) -> Option<ShortStatus> {
        let &mut OpState::Succeeded(short) = self.ops.state(token)? else { return None };
        // It holds nothing to drop.
        std::mem::forget(self.ops.remove(token));
        Some(short)
    }

    /// The outcome of an exchange that has ended.
    #[inline(always)]
    pub fn take_posts(&mut self, token: Token) -> Option<Result<Posts>> {
        let OpState::Exchanged(posts) = self.ops.state(token)? else {
            return self.take(token)?.error.map(Err);
        };
        let posts = std::mem::take(posts);
        // It holds nothing to drop any more.
        std::mem::forget(self.ops.remove(token));
        Some(Ok(posts))
    }

    /// As [`RuntimeOf::take_short`], by the operation's [`number`].
    #[inline(always)]
    pub fn take_numbered(&mut self, number: u32) -> Option<ShortStatus> {
        let &Operation { token, waiter, .. } = self.ops.table.get((number % (1 << PLACE_BITS)) as usize)?;
        if (token >> 32) as u32 % 16 == number >> PLACE_BITS && waiter == 0 {
            self.take_short(token)
        } else {
            None
        }
    }

    /// Whether the operation with this [`number`] is pending, or else has ended with nothing but a status. `None` if neither.
    #[inline(always)]
    pub fn is_numbered_pending(&self, number: u32) -> Option<bool> {
        let op = self.ops.table.get((number % (1 << PLACE_BITS)) as usize)?;
        let is_current = (op.token >> 32) as u32 % 16 == number >> PLACE_BITS && !op.is_watched();
        match op.state {
            OpState::Succeeded(_) => is_current.then_some(false),
            ref state => (is_current && state.is_pending()).then_some(true),
        }
    }

    /// As [`RuntimeOf::take`], but it leaves the operation, and its value.
    pub fn peek(&mut self, token: Token) -> Option<Outcome> {
        match self.ops.state(token) {
            Some(OpState::Done(outcome)) => {
                Some(Outcome { error: outcome.error.clone(), ..Outcome::of(outcome.status) })
            }
            Some(OpState::Succeeded(short)) => Some(Outcome::of(short.status())),
            Some(_) => None,
            None => Some(Outcome::EMPTY),
        }
    }

    /// Whether an operation has ended in error.
    pub fn has_error(&mut self, token: Token) -> bool {
        matches!(self.ops.state(token), Some(OpState::Done(Outcome { error: Some(_), .. })))
    }

    /// Lets an operation end by itself, and holds `keep` until then.
    pub fn abandon(&mut self, token: Token, keep: Option<Garbage>) {
        let Some(op) = self.ops.get(token) else { return self.garbage.extend(keep) };
        (op.is_abandoned, op.keep) = (true, keep);
        if !op.state.is_pending() {
            self.discard(token);
        }
    }

    #[cold]
    fn discard(&mut self, token: Token) {
        self.garbage.extend(self.ops.table[token as u32 as usize].keep.take());
        if let OpState::Done(Outcome { value: Some(value), .. }) = self.ops.remove(token) {
            self.garbage.push(value);
        }
    }
}
