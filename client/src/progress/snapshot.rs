//! What this rank tells `outrigger status`: its objects, its operations, and what its threads wait for.
//!
//! A wait is noted only when it first goes to sleep. All else is worked out when someone asks.

use std::thread::{self, ThreadId};
use std::time::SystemTime;

use outrigger_proto::snapshot::{Activity, Sample, Snapshot, Wait};
use outrigger_proto::{Members, Proc};

use super::ops::Op;
use super::{Engine, Needs, Pattern, Slot, State, Token};
use crate::base::object::{Kind, Object};

/// So many operations of a list are described.
const SAMPLE: usize = 8;
/// A longer name is cut to so many characters.
const NAME: usize = 64;

/// What a thread waits for.
pub(crate) enum Reason {
    /// Operations that tell what they are.
    Operations(Vec<Token>),
    /// A blocking call of this name, which takes its steps on this object.
    Steps(&'static str, Slot),
    /// A message on this object, which no operation stands for.
    Probe(Slot, Pattern),
    /// The lock of this process's part of a window.
    Lock(Slot, Proc),
    /// Until sends have left, in a call of this name.
    Sends(&'static str),
}

#[derive(Default)]
pub(super) struct Waits(Vec<(ThreadId, SystemTime, Reason)>);

impl Waits {
    /// Takes the place of what a panic, or an outer wait, has left of this thread's.
    #[cold]
    pub fn note(&mut self, reason: Reason) {
        self.strike();
        self.0.push((thread::current().id(), SystemTime::now(), reason));
    }

    #[cold]
    pub fn strike(&mut self) {
        let this_thread = thread::current().id();
        self.0.retain(|(thread, ..)| *thread != this_thread);
    }
}

impl Op {
    /// Whether the library has started it for a purpose of its own.
    fn is_step(&self) -> bool {
        match &self.state {
            State::Sending(sending) => sending.letter.envelope.tag < 0,
            State::Receiving(receiving) => receiving.pattern.queue() == 1,
            State::Exchange(_) => true,
            _ => false,
        }
    }
}

fn label(object: &Object) -> String {
    let kind = match object.kind {
        Kind::Communicator => "communicator",
        Kind::Window => "window",
        Kind::File => "file",
    };
    match object.name() {
        name if name.is_empty() => format!("{kind} {:08x}", object.id.mix(0).bits() as u32),
        name => name.chars().take(NAME).collect(),
    }
}

fn only(activity: Activity) -> Sample<Activity> {
    Sample { count: 1, first: vec![activity] }
}

impl Engine {
    pub(super) fn snapshot(&self) -> Snapshot {
        let count = |kind| self.contexts.objects().filter(|object| object.kind == kind).count() as u64;
        let wait =
            |(_, since, reason): &(_, SystemTime, Reason)| Wait { since: *since, on: self.explain(reason) };
        let (revoked, deaths) = self.faults.counts();
        Snapshot {
            communicators: count(Kind::Communicator),
            windows: count(Kind::Window),
            files: count(Kind::File),
            revoked,
            deaths,
            pending: self.sample(self.ops.pending().filter(|(_, op)| op.waiter == 0 && !op.is_step())),
            waits: self.waits.0.iter().map(wait).collect(),
        }
    }

    fn sample<'a>(&self, mut ops: impl Iterator<Item = (Token, &'a Op)>) -> Sample<Activity> {
        let first: Vec<_> = ops.by_ref().take(SAMPLE).map(|(token, op)| self.describe(token, op)).collect();
        Sample { count: (first.len() + ops.count()) as u64, first }
    }

    fn explain(&self, reason: &Reason) -> Sample<Activity> {
        match *reason {
            Reason::Operations(ref tokens) => {
                self.sample(tokens.iter().filter_map(|&token| Some((token, self.ops.if_pending(token)?))))
            }
            Reason::Steps(what, slot) => {
                let is_here = |op: &Op| slot == Slot::NONE || op.slot == slot || op.parent == slot;
                let steps = || self.ops.pending().filter(|(_, op)| op.waiter == 0 && is_here(op));
                // The program's own operations on the object are steps only of a call that has no others.
                let has_steps = steps().any(|(_, op)| op.is_step());
                only(self.sum_up(what, slot, steps().filter(|(_, op)| op.is_step() || !has_steps)))
            }
            Reason::Probe(slot, pattern) => only(self.message("probe", slot, pattern)),
            Reason::Lock(slot, target) => {
                only(Activity { peers: Members::one(target), ..self.activity("win_lock", slot) })
            }
            Reason::Sends(what) => {
                let sends = self.ops.pending().filter(|(_, op)| matches!(op.state, State::Sending(_)));
                only(self.sum_up(what, Slot::NONE, sends))
            }
        }
    }

    fn describe(&self, token: Token, op: &Op) -> Activity {
        match &op.state {
            State::Task(job) => {
                self.sum_up(job.name, op.slot, self.ops.pending().filter(|(_, step)| step.waiter == token))
            }
            State::Sending(sending) => Activity {
                peers: Members::one(sending.letter.to),
                tag: Some(sending.letter.envelope.tag).filter(|tag| *tag >= 0),
                ..self.activity(if op.is_step() { "synchronization" } else { "send" }, op.slot)
            },
            State::Receiving(receiving) if op.is_step() => Activity {
                peers: Members::one(match op.needs {
                    Needs::Peer(from) => from,
                    _ => Proc(receiving.pattern.source),
                }),
                ..self.activity("synchronization", op.slot)
            },
            State::Receiving(receiving) => self.message("receive", op.slot, receiving.pattern),
            State::Exchange(exchange) => Activity {
                peers: self.others(self.contexts[op.slot].object().shape.everyone().members()),
                exchange: Some(exchange.key.digest()),
                ..self.activity("exchange", op.slot)
            },
            State::Awaiting(_) => Activity {
                peers: if let Needs::Peer(target) = op.needs {
                    Members::one(target)
                } else {
                    Members::default()
                },
                ..self.activity("one-sided access", op.slot)
            },
            _ => self.activity("request", op.slot),
        }
    }

    fn sum_up<'a>(&self, what: &str, slot: Slot, steps: impl Iterator<Item = (Token, &'a Op)>) -> Activity {
        let steps = steps.filter(|(_, op)| !matches!(op.state, State::Task(_)));
        steps.map(|(token, op)| self.describe(token, op)).fold(self.activity(what, slot), |all, step| {
            Activity {
                peers: all.peers.union(&step.peers),
                is_wildcard: all.is_wildcard || step.is_wildcard,
                exchange: all.exchange.or(step.exchange),
                ..all
            }
        })
    }

    /// For one of the program's messages.
    fn message(&self, what: &str, slot: Slot, pattern: Pattern) -> Activity {
        let (senders, source) = (self.contexts[slot].object().shape.peers(), pattern.source as usize);
        let is_wildcard = source >= senders.size();
        Activity {
            peers: if is_wildcard {
                self.others(senders.members())
            } else {
                Members::one(senders.proc(source))
            },
            is_wildcard,
            tag: Some(pattern.tag).filter(|tag| *tag >= 0),
            ..self.activity(what, slot)
        }
    }

    fn activity(&self, what: &str, slot: Slot) -> Activity {
        let object = self.contexts[slot].object.as_deref().map(label);
        Activity { what: what.into(), object, ..Activity::default() }
    }

    fn others(&self, members: &Members) -> Members {
        members.iter().filter(|&proc| proc != self.process.proc && !self.links.is_dead(proc)).collect()
    }
}
