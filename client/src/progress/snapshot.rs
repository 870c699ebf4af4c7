//! What this rank tells `outrigger status`: its objects, its operations, and what its threads wait for.
//!
//! A wait is noted only when it first goes to sleep. All else is worked out when someone asks.

use outrigger_proto::snapshot::{Activity, Sample, Snapshot, Wait};
use outrigger_proto::{Members, Proc};

use super::Engine;
use crate::base::object::{Object, ObjectKind, Slot};
use crate::base::pattern::Pattern;
use crate::protocol::Work;
use crate::runtime::{Needs, OpState, Operation, Reason, Token};

/// So many operations of a list are described.
const SAMPLE: usize = 8;
/// A longer name is cut to so many characters.
const NAME: usize = 64;

/// Whether the library has started an operation for a purpose of its own.
fn is_step(op: &Operation<Work>) -> bool {
    match op.work() {
        Some(Work::Send(sending)) => sending.outgoing().envelope.tag < 0,
        Some(Work::Receive(receiving)) => receiving.pattern().queue() == 1,
        Some(Work::Exchange(_)) => true,
        _ => false,
    }
}

fn label(object: &Object) -> String {
    let kind = match object.kind {
        ObjectKind::Communicator => "communicator",
        ObjectKind::Window => "window",
        ObjectKind::File => "file",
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
    pub(super) fn describe_all(&self) -> Snapshot {
        let count = |kind| self.objects.iter().filter(|object| object.kind == kind).count() as u64;
        let wait = |(since, reason)| Wait { since, on: self.explain(reason) };
        let (revoked, deaths) = self.faults.counts();
        Snapshot {
            communicators: count(ObjectKind::Communicator),
            windows: count(ObjectKind::Window),
            files: count(ObjectKind::File),
            revoked,
            deaths,
            pending: self.sample(self.ops.pending().filter(|(_, op)| op.waiter == 0 && !is_step(op))),
            waits: self.waits().map(wait).collect(),
        }
    }

    fn sample<'a>(&self, mut ops: impl Iterator<Item = (Token, &'a Operation<Work>)>) -> Sample<Activity> {
        let first: Vec<_> = ops.by_ref().take(SAMPLE).map(|(token, op)| self.describe(token, op)).collect();
        Sample { count: (first.len() + ops.count()) as u64, first }
    }

    fn explain(&self, reason: &Reason) -> Sample<Activity> {
        match *reason {
            Reason::Operations(ref tokens) => {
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
            Reason::Probe(slot, pattern) => only(self.message("probe", slot, pattern)),
            Reason::Lock(slot, target) => {
                only(Activity { peers: Members::one(target), ..self.activity("win_lock", slot) })
            }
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
            OpState::Working(Work::Send(sending)) => Activity {
                peers: Members::one(sending.outgoing().to),
                tag: Some(sending.outgoing().envelope.tag).filter(|tag| *tag >= 0),
                ..self.activity(if is_step(op) { "synchronization" } else { "send" }, op.slot)
            },
            OpState::Working(Work::Receive(receiving)) if is_step(op) => Activity {
                peers: Members::one(match op.needs {
                    Needs::Peer(from) => from,
                    _ => Proc(receiving.pattern().source),
                }),
                ..self.activity("synchronization", op.slot)
            },
            OpState::Working(Work::Receive(receiving)) => {
                self.message("receive", op.slot, receiving.pattern())
            }
            OpState::Working(Work::Exchange(exchange)) => Activity {
                peers: self.others(self.objects.object(op.slot).shape.everyone().members()),
                exchange: Some(exchange.key().digest()),
                ..self.activity("exchange", op.slot)
            },
            OpState::Working(Work::Access(_)) => Activity {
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

    fn sum_up<'a>(
        &self,
        what: &str,
        slot: Slot,
        steps: impl Iterator<Item = (Token, &'a Operation<Work>)>,
    ) -> Activity {
        let steps = steps.filter(|(_, op)| !matches!(op.state, OpState::Task(_)));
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
        let (senders, source) = (self.objects.object(slot).shape.peers(), pattern.source as usize);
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
        let object = self.objects.get(slot).map(|object| label(object));
        Activity { what: what.into(), object, ..Activity::default() }
    }

    fn others(&self, members: &Members) -> Members {
        members.iter().filter(|&proc| proc != self.process.proc && !self.links.is_dead(proc)).collect()
    }
}
