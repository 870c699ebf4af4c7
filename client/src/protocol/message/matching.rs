//! One object's posted receives and unexpected messages, each in the order of their coming.
//!
//! Both start as plain lists, in which the match is nearly always at the front. A search that would go
//! deep moves its whole list into an index, so matching costs a logarithm at worst. All that is in an
//! index is older than all that is in its list.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use outrigger_proto::Proc;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Status;
use crate::base::pattern::Pattern;
use crate::runtime::Token;
use crate::transport::Loan;

/// Searching so many entries costs less than indexing one, and a stencil's 26 neighbours fit several times. The tests' lists
/// are short.
const DEPTH: usize = if cfg!(test) { 16 } else { 128 };

/// Every pattern that admits a label.
fn matching_patterns(label: Pattern) -> [Pattern; 4] {
    let (sources, tags) = ([label.source, Pattern::ANY_SOURCE], [label.tag, Pattern::ANY_TAG]);
    std::array::from_fn(|i| Pattern { source: sources[i / 2], tag: tags[i % 2] })
}

/// The keys under which an index has a pattern.
fn entries(pattern: Pattern) -> std::ops::RangeInclusive<(Pattern, u64)> {
    (pattern, 0)..=(pattern, u64::MAX)
}

/// A message that no receive has taken.
pub(crate) struct Arrival {
    pub(super) label: Pattern,
    pub(super) from: Proc,
    pub(super) body: Body,
}

pub(super) enum Body {
    Eager(SmallVec<[u8; 32]>),
    /// An eager one that is still in its sender's bulk slots.
    Lent(Vec<Loan>),
    /// The `head` is what has come of its data.
    Rendezvous {
        bytes: usize,
        send: Token,
        is_registered: bool,
        head: Box<[u8]>,
    },
}

impl Arrival {
    /// The sender and its token, if the data is still there.
    fn send(&self) -> Option<(Proc, Token)> {
        if let Body::Rendezvous { send, .. } = self.body { Some((self.from, send)) } else { None }
    }

    pub fn status(&self) -> Status {
        self.label.status(self.bytes())
    }

    pub(super) fn bytes(&self) -> usize {
        match self.body {
            Body::Eager(ref data) => data.len(),
            Body::Lent(ref loans) => loans.iter().map(|loan| loan.bytes().len()).sum(),
            Body::Rendezvous { bytes, .. } => bytes,
        }
    }
}

#[derive(Default)]
pub(super) struct Queue {
    posted: VecDeque<(Pattern, Token)>,
    unexpected: VecDeque<Arrival>,
    index: Option<Box<QueueIndex>>,
}

#[derive(Default)]
struct QueueIndex {
    serial: u64,
    posted: BTreeMap<(Pattern, u64), Token>,
    /// The serials of the posted receives and of the rendezvous sends, for cancelling one among many like it.
    receives: FxHashMap<Token, u64>,
    rendezvous: FxHashMap<(Proc, Token), u64>,
    unexpected: BTreeMap<u64, Arrival>,
    /// Each unexpected message, under each pattern that admits it.
    admitted: BTreeSet<(Pattern, u64)>,
}

/// Where an unexpected message is.
#[derive(Clone, Copy)]
pub(super) enum Position {
    Listed(usize),
    Indexed(u64),
}

impl Queue {
    #[inline(always)]
    pub fn has_posted(&self) -> bool {
        !self.posted.is_empty() || self.index.as_ref().is_some_and(|index| !index.posted.is_empty())
    }

    /// It may say yes although there is none.
    #[inline(always)]
    pub fn has_unexpected(&self) -> bool {
        !self.unexpected.is_empty() || self.index.is_some()
    }

    #[inline(always)]
    pub fn post(&mut self, pattern: Pattern, receive: Token) {
        self.posted.push_back((pattern, receive));
    }

    pub fn unpost(&mut self, pattern: Pattern, receive: Token) {
        if let Some(at) = self.posted.iter().take(DEPTH).position(|&(_, token)| token == receive) {
            self.posted.remove(at);
        } else if self.has_posted() {
            let index = self.index_posted();
            if let Some(serial) = index.receives.remove(&receive) {
                index.posted.remove(&(pattern, serial));
            }
        }
    }

    /// Removes the oldest receive that admits `label`.
    #[inline(always)]
    pub fn take_posted(&mut self, label: Pattern) -> Option<Token> {
        if self.index.is_none() && self.posted.front()?.0.matches(label) {
            return self.posted.pop_front().map(|(_, token)| token);
        }
        self.search_posted(label)
    }

    fn search_posted(&mut self, label: Pattern) -> Option<Token> {
        if let Some(token) = self.index.as_mut().and_then(|index| index.take_posted(label)) {
            return Some(token);
        }
        match self.posted.iter().take(DEPTH).position(|(pattern, _)| pattern.matches(label)) {
            Some(at) => self.posted.remove(at).map(|(_, token)| token),
            None if self.posted.len() > DEPTH => self.index_posted().take_posted(label),
            None => None,
        }
    }

    fn index_posted(&mut self) -> &mut QueueIndex {
        let index = self.index.get_or_insert_default();
        for (pattern, token) in self.posted.drain(..) {
            index.serial += 1;
            index.posted.insert((pattern, index.serial), token);
            index.receives.insert(token, index.serial);
        }
        index
    }

    #[inline]
    pub fn hold(&mut self, arrival: Arrival) {
        self.unexpected.push_back(arrival);
    }

    /// The oldest unexpected message that `pattern` admits.
    #[inline(always)]
    pub fn find(&mut self, pattern: Pattern) -> Option<Position> {
        if self.index.is_none() && pattern.matches(self.unexpected.front()?.label) {
            return Some(Position::Listed(0));
        }
        self.search_unexpected(pattern)
    }

    fn search_unexpected(&mut self, pattern: Pattern) -> Option<Position> {
        self.index.take_if(|index| index.posted.is_empty() && index.unexpected.is_empty());
        if let Some(place) = self.index.as_ref().and_then(|index| index.find(pattern)) {
            return Some(place);
        }
        match self.unexpected.iter().take(DEPTH).position(|arrival| pattern.matches(arrival.label)) {
            Some(at) => Some(Position::Listed(at)),
            None if self.unexpected.len() > DEPTH => self.index_unexpected().find(pattern),
            None => None,
        }
    }

    fn index_unexpected(&mut self) -> &mut QueueIndex {
        let index = self.index.get_or_insert_default();
        for arrival in self.unexpected.drain(..) {
            index.serial += 1;
            index.admitted.extend(matching_patterns(arrival.label).map(|pattern| (pattern, index.serial)));
            index.rendezvous.extend(arrival.send().map(|send| (send, index.serial)));
            index.unexpected.insert(index.serial, arrival);
        }
        index
    }

    /// The rendezvous that `from` began with this token.
    pub fn find_rendezvous(&mut self, from: Proc, token: Token) -> Option<Position> {
        self.index_unexpected().rendezvous.get(&(from, token)).copied().map(Position::Indexed)
    }

    pub fn get(&self, place: Position) -> Option<&Arrival> {
        match place {
            Position::Listed(at) => self.unexpected.get(at),
            Position::Indexed(serial) => self.index.as_ref()?.unexpected.get(&serial),
        }
    }

    #[inline]
    pub fn remove(&mut self, place: Position) -> Option<Arrival> {
        match place {
            Position::Listed(0) => self.unexpected.pop_front(),
            Position::Listed(at) => self.unexpected.remove(at),
            Position::Indexed(serial) => {
                let index = self.index.as_mut()?;
                let arrival = index.unexpected.remove(&serial)?;
                for pattern in matching_patterns(arrival.label) {
                    index.admitted.remove(&(pattern, serial));
                }
                if let Some(send) = arrival.send() {
                    index.rendezvous.remove(&send);
                }
                Some(arrival)
            }
        }
    }

    /// How many receives are posted, and how many messages are unexpected.
    pub fn lengths(&self) -> (usize, usize) {
        let (posted, unexpected) =
            self.index.as_ref().map_or((0, 0), |index| (index.posted.len(), index.unexpected.len()));
        (posted + self.posted.len(), unexpected + self.unexpected.len())
    }

    /// The unexpected messages, oldest first.
    pub fn arrivals(&self) -> impl Iterator<Item = &Arrival> {
        self.index.iter().flat_map(|index| index.unexpected.values()).chain(&self.unexpected)
    }

    /// The sender of some unexpected message.
    pub fn a_sender(&self) -> Option<Proc> {
        self.unexpected.front().map(|arrival| arrival.from)
    }

    /// Gives up the room of unexpected messages that have gone.
    pub fn shrink(&mut self) {
        self.unexpected.shrink_to_fit();
    }

    /// Empties both queues. Small lists keep their memory for the context's next object.
    #[inline]
    pub fn clear(&mut self, mut dropped: impl FnMut(&Arrival)) {
        if let Some(index) = self.index.take() {
            index.unexpected.values().for_each(&mut dropped);
        }
        while let Some(arrival) = self.unexpected.pop_front() {
            dropped(&arrival);
        }
        self.posted.clear();
        if self.unexpected.capacity().max(self.posted.capacity()) > 4 {
            *self = Queue::default();
        }
    }
}

impl QueueIndex {
    fn take_posted(&mut self, label: Pattern) -> Option<Token> {
        let first = |pattern: Pattern| self.posted.range(entries(pattern)).next().map(|(&key, _)| key);
        let oldest =
            matching_patterns(label).into_iter().filter_map(first).min_by_key(|&(_, serial)| serial)?;
        self.posted.remove(&oldest).inspect(|token| _ = self.receives.remove(token))
    }

    fn find(&self, pattern: Pattern) -> Option<Position> {
        self.admitted.range(entries(pattern)).next().map(|&(_, serial)| Position::Indexed(serial))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn matches_as_two_plain_lists_would(steps in prop::collection::vec((0..5u8, 0..12u32, 0..12i32), 0..500)) {
            let mut queue = Queue::default();
            let (mut posted, mut unexpected) = (Vec::<(Pattern, Token)>::new(), Vec::<(Pattern, Proc)>::new());
            for (serial, (step, source, tag)) in (1u32..).zip(steps) {
                let label = Pattern { source, tag };
                if step < 2 {
                    let found = posted.iter().position(|(pattern, _)| pattern.matches(label));
                    prop_assert_eq!(queue.take_posted(label), found.map(|at| posted.remove(at).1));
                    if found.is_none() {
                        unexpected.push((label, Proc(serial)));
                        queue.hold(Arrival { label, from: Proc(serial), body: Body::Eager(SmallVec::new()) });
                    }
                } else if step < 4 {
                    let pattern = matching_patterns(label)[usize::from(source == 0) * 2 + usize::from(tag == 0)];
                    let found = unexpected.iter().position(|&(label, _)| pattern.matches(label));
                    let taken = queue.find(pattern).and_then(|place| queue.remove(place));
                    prop_assert_eq!(taken.map(|arrival| arrival.from), found.map(|at| unexpected.remove(at).1));
                    if found.is_none() {
                        posted.push((pattern, serial.into()));
                        queue.post(pattern, serial.into());
                    }
                } else if source < 3 && !posted.is_empty() {
                    let (pattern, token) = posted.remove(tag as usize * 7 % posted.len());
                    queue.unpost(pattern, token);
                }
                prop_assert_eq!(queue.has_posted(), !posted.is_empty());
            }
        }
    }
}
