//! What this rank tells `outrigger status`: its objects, its operations, and what its threads wait for.
//!
//! A wait is noted only when it first goes to sleep. All else is worked out when someone asks.

use outrigger_proto::snapshot::{
    Activity, Awaits, Collective, Counters, Difference, NearMiss, Ordinal, Sample, Snapshot, Wait,
};
use outrigger_proto::{Members, Proc};

use super::Engine;
use crate::base::debug::CodeTable;
use crate::base::object::{Object, ObjectKind, Slot};
use crate::base::pattern::Pattern;
use crate::protocol::Work;
use crate::protocol::message::Receiving;
use crate::runtime::{Needs, Objects, OpState, Operation, Reason, Token, Waiter};

/// So many operations of a list are described.
const SAMPLE: usize = 8;
/// A longer name is cut to so many characters.
const NAME: usize = 64;
/// The counters of so many objects are told.
const COUNTED_OBJECTS: usize = 128;
/// A near miss is looked for among so many unexpected messages.
const SEARCHED_MESSAGES: usize = 4096;

/// Whether the library has started an operation for a purpose of its own.
fn is_step(op: &Operation<Work>) -> bool {
    match op.work() {
        Some(Work::Send(sending)) => sending.outgoing().envelope.tag < 0,
        Some(Work::Receive(receiving)) => receiving.pattern().queue() == 1,
        Some(Work::Exchange(_)) => true,
        _ => false,
    }
}

/// The same in all members.
fn key(object: &Object) -> u64 {
    object.id.mix(0).bits() as u64
}

fn label(object: &Object) -> String {
    let kind = match object.kind {
        ObjectKind::Communicator => "communicator",
        ObjectKind::Window => "window",
        ObjectKind::File => "file",
    };
    match object.name() {
        name if name.is_empty() => format!("{kind} {:08x}", key(object) as u32),
        name => name.chars().take(NAME).collect(),
    }
}

fn only(activity: Activity) -> Sample<Activity> {
    Sample { count: 1, first: vec![activity] }
}

/// The first of [`Counters`] is that of the collectives which take a tag. The sequences of exchanges follow.
fn ordinal_of_tag(tag: i32) -> Option<Ordinal> {
    Objects::count_of_tag(tag).map(|number| Ordinal { sequence: 0, number })
}

fn ordinal_of_exchange((sequence, count): (usize, u64)) -> Ordinal {
    Ordinal { sequence: sequence as u8 + 1, number: count as u32 % Ordinal::MODULUS }
}

impl Engine {
    pub(super) fn describe_all(&self, code: &mut CodeTable) -> Snapshot {
        let count = |kind| self.objects.iter().filter(|object| object.kind == kind).count() as u64;
        let mut wait = |waiter: &Waiter| Wait {
            since: waiter.since,
            on: self.explain(&waiter.reason),
            is_any: matches!(waiter.reason, Reason::AnyOperation(_)),
            stack: code.frames(waiter.stack()),
        };
        let waits: Vec<_> = self.waits().iter().map(&mut wait).collect();
        let ((revoked, deaths), messages) = (self.faults.counts(), self.messages.counts());
        let counters = |object: &Object| (key(object), self.counters(object.slot));
        Snapshot {
            communicators: count(ObjectKind::Communicator),
            windows: count(ObjectKind::Window),
            files: count(ObjectKind::File),
            revoked,
            deaths,
            pending: self.sample(self.ops.pending().filter(|(_, op)| op.waiter == 0 && !is_step(op))),
            may_be_woken: waits.iter().any(|wait| self.may_need_other_jobs(wait)),
            waits,
            polls: self.polls().map(wait).filter(|poll| poll.on.count > 0).collect(),
            quiet_since: self.quiet_since(),
            unexpected: messages.unexpected as u64,
            unexpected_bytes: messages.unexpected_bytes as u64,
            counters: self.objects.iter().take(COUNTED_OBJECTS).map(|object| counters(object)).collect(),
            ..Snapshot::default()
        }
    }

    fn may_need_other_jobs(&self, Wait { on, .. }: &Wait) -> bool {
        let is_in_job =
            |activity: &Activity| !activity.peers.is_empty() && self.process.is_in_job(&activity.peers);
        self.process.other_jobs.any()
            && !(on.count == on.first.len() as u64 && on.first.iter().all(is_in_job))
    }

    fn counters(&self, slot: Slot) -> Counters {
        let mut counters = [self.objects.tags_taken(slot), 0, 0, 0, 0];
        for (counter, posted) in counters[1..].iter_mut().zip(self.exchanges.posted(slot)) {
            *counter = posted as u32 % Ordinal::MODULUS;
        }
        counters
    }

    fn sample<'a>(&self, mut ops: impl Iterator<Item = (Token, &'a Operation<Work>)>) -> Sample<Activity> {
        let first: Vec<_> = ops.by_ref().take(SAMPLE).map(|(token, op)| self.describe(token, op)).collect();
        Sample { count: (first.len() + ops.count()) as u64, first }
    }

    fn explain(&self, reason: &Reason) -> Sample<Activity> {
        match *reason {
            Reason::Operations(ref tokens) | Reason::AnyOperation(ref tokens) => {
                self.sample(tokens.iter().filter_map(|&token| Some((token, self.ops.if_pending(token)?))))
            }
            Reason::Steps(what, slot) => {
                let is_here =
                    |op: &Operation<Work>| slot == Slot::NONE || op.slot == slot || op.parent == slot;
                let steps = || self.ops.pending().filter(|(_, op)| op.waiter == 0 && is_here(op));
                // The program's own operations on the object are steps only of a call that has no others.
                let has_steps = steps().any(|(_, op)| is_step(op));
                only(self.sum_up(what, slot, steps().filter(|(_, op)| is_step(op) || !has_steps)))
            }
            // The object of a poll may have been freed since.
            Reason::Probe(slot, _) if self.objects.get(slot).is_none() => Sample::default(),
            Reason::Probe(slot, pattern) => only(self.message("probe", slot, pattern)),
            Reason::Lock(slot, target) => only(Activity {
                peers: Members::one(target),
                awaits: Awaits::Other,
                ..self.activity("win_lock", slot)
            }),
            Reason::Sends(what) => {
                let sends =
                    self.ops.pending().filter(|(_, op)| matches!(op.state, OpState::Working(Work::Send(_))));
                only(self.sum_up(what, Slot::NONE, sends))
            }
        }
    }

    fn describe(&self, token: Token, op: &Operation<Work>) -> Activity {
        match &op.state {
            OpState::Task(task) => {
                self.sum_up(task.name, op.slot, self.ops.pending().filter(|(_, step)| step.waiter == token))
            }
            OpState::Working(Work::Send(sending)) => {
                let (peers, tag) = (Members::one(sending.outgoing().to), sending.outgoing().envelope.tag);
                let awaits = self.messages.awaited_by(sending);
                if is_step(op) {
                    let awaits = if awaits == Awaits::Receive { Awaits::Call } else { awaits };
                    return Activity { peers, awaits, ..self.step(op.slot, tag) };
                }
                let bytes = Some(sending.bytes() as u64);
                Activity { peers, awaits, tag: Some(tag), bytes, ..self.activity("send", op.slot) }
            }
            OpState::Working(Work::Receive(receiving)) => self.receive_in(op, receiving),
            OpState::Working(Work::Exchange(exchange)) => Activity {
                peers: self.alive(self.objects.object(op.slot).shape.everyone().members()),
                exchange: Some(exchange.key().digest()),
                collective: (self.exchanges.place_of(op.slot, token))
                    .and_then(|place| self.collective(op.slot, ordinal_of_exchange(place))),
                ..self.activity("exchange", op.slot)
            },
            OpState::Working(Work::Access(_)) => Activity {
                peers: if let Needs::Peer(target) = op.needs {
                    Members::one(target)
                } else {
                    Members::default()
                },
                awaits: Awaits::Other,
                ..self.activity("one-sided access", op.slot)
            },
            _ => Activity { awaits: Awaits::Other, ..self.activity("request", op.slot) },
        }
    }

    fn receive_in(&self, op: &Operation<Work>, receiving: &Receiving) -> Activity {
        let pattern = receiving.pattern();
        let activity = if is_step(op) {
            let from = if let Needs::Peer(from) = op.needs { from } else { Proc(pattern.source) };
            Activity { peers: Members::one(from), ..self.step(op.slot, pattern.tag) }
        } else {
            self.message("receive", op.slot, pattern)
        };
        if receiving.is_matched() {
            Activity { awaits: Awaits::Other, near_miss: None, ..activity }
        } else {
            activity
        }
    }

    fn sum_up<'a>(
        &self,
        what: &str,
        slot: Slot,
        steps: impl Iterator<Item = (Token, &'a Operation<Work>)>,
    ) -> Activity {
        let (mut all, mut peers) = (self.activity(what, slot), Vec::new());
        for (token, op) in steps.filter(|(_, op)| !matches!(op.state, OpState::Task(_))) {
            let step = self.describe(token, op);
            all = Activity {
                is_wildcard: all.is_wildcard || step.is_wildcard,
                // That of a receive goes before that of a send.
                tag: if step.bytes.is_some() { all.tag.or(step.tag) } else { step.tag.or(all.tag) },
                exchange: all.exchange.or(step.exchange),
                awaits: all.awaits.max(step.awaits),
                near_miss: all.near_miss.or(step.near_miss),
                collective: all.collective.or(step.collective),
                ..all
            };
            peers.push(step.peers);
        }
        Activity { peers: Members::union_of(&peers), ..all }
    }

    /// For a receive or a probe of one of the program's messages.
    fn message(&self, what: &str, slot: Slot, pattern: Pattern) -> Activity {
        let (senders, source) = (self.objects.object(slot).shape.peers(), pattern.source as usize);
        let from = (source < senders.size()).then(|| senders.proc(source));
        let tag = Some(pattern.tag).filter(|tag| *tag >= 0);
        Activity {
            peers: from.map_or_else(|| self.alive(senders.members()), Members::one),
            is_wildcard: from.is_none(),
            tag,
            near_miss: self.near_miss(slot, from, tag),
            ..self.activity(what, slot)
        }
    }

    /// `None` for the source or the tag stands for any.
    fn near_miss(&self, slot: Slot, source: Option<Proc>, wanted: Option<i32>) -> Option<NearMiss> {
        let own = self.objects.get(slot).filter(|object| object.kind == ObjectKind::Communicator)?;
        let others = self.objects.iter().filter(|object| object.kind == own.kind && object.slot != slot);
        let messages = [own]
            .into_iter()
            .chain(others)
            .flat_map(|object| self.messages.unexpected(object.slot).map(move |message| (object, message)));
        let misses = messages.take(SEARCHED_MESSAGES).filter_map(|(object, message @ (from, tag, _))| {
            let fits = (
                wanted.is_none_or(|wanted| wanted == tag),
                object.slot == slot,
                source.is_none_or(|it| it == from),
            );
            let differs = match fits {
                (false, true, true) => Difference::Tag,
                (true, false, true) => Difference::Communicator,
                (true, true, false) => Difference::Source,
                _ => return None,
            };
            Some((differs, object, message))
        });
        let (differs, object, (from, tag, bytes)) = misses.min_by_key(|&(differs, ..)| differs)?;
        Some(NearMiss { differs, object: label(object), from, tag, bytes: bytes as u64 })
    }

    /// For one of the library's own messages.
    fn step(&self, slot: Slot, tag: i32) -> Activity {
        let collective = ordinal_of_tag(tag).and_then(|ordinal| self.collective(slot, ordinal));
        Activity { collective, ..self.activity("synchronization", slot) }
    }

    fn collective(&self, slot: Slot, ordinal: Ordinal) -> Option<Collective> {
        let object = self.objects.get(slot)?;
        Some(Collective {
            object: key(object),
            members: self.alive(object.shape.everyone().members()),
            ordinal,
        })
    }

    fn activity(&self, what: &str, slot: Slot) -> Activity {
        let object = self.objects.get(slot).map(|object| label(object));
        Activity { what: what.into(), object, ..Activity::default() }
    }

    fn alive(&self, members: &Members) -> Members {
        if self.deaths().iter().all(|&proc| !members.contains(proc)) {
            return members.clone();
        }
        members.iter().filter(|&proc| !self.links.is_dead(proc)).collect()
    }
}
