//! How each of the [`tools`](crate::mpi::tools)' gauges is read from the engine.

use super::{CORE, Engine, enter};
use crate::base::object::flag;
use crate::mpi::tools::{Gauge, Topic};

const fn level(
    topic: Topic,
    name: &'static str,
    meaning: &'static str,
    measure: fn(&Engine) -> usize,
) -> Gauge {
    Gauge { name, meaning, topic, is_counter: false, measure }
}

const fn counter(
    topic: Topic,
    name: &'static str,
    meaning: &'static str,
    measure: fn(&Engine) -> usize,
) -> Gauge {
    Gauge { is_counter: true, ..level(topic, name, meaning, measure) }
}

pub static GAUGES: &[Gauge] = &[
    level(
        Topic::Messages,
        "posted_receives",
        "The program's receives that no message has matched",
        |engine| engine.contexts.programs_queues().map(|queue| queue.lengths().0).sum(),
    ),
    level(
        Topic::Messages,
        "unexpected_messages",
        "The program's messages that no receive has matched",
        |engine| engine.contexts.programs_queues().map(|queue| queue.lengths().1).sum(),
    ),
    level(
        Topic::Messages,
        "unexpected_bytes",
        "Memory that holds unmatched messages, the library's too",
        |engine| engine.flow.bytes,
    ),
    level(
        Topic::Messages,
        "paused_senders",
        "Processes that have been told to hold their messages back",
        |engine| engine.flow.paused.len(),
    ),
    level(
        Topic::Messages,
        "backlog",
        "Messages and records that wait for room in a ring, for credit, or for a pause to end",
        |engine| engine.links.backlog(),
    ),
    level(
        Topic::Progress,
        "pending_operations",
        "Operations in flight, with the steps of collectives",
        |engine| engine.ops.pending().count(),
    ),
    counter(
        Topic::Progress,
        "delayed_operations",
        "Operations and steps that ended later than they began",
        |engine| engine.ops.ended as usize,
    ),
    level(Topic::Objects, "objects", "Communicators, windows and files", |engine| {
        engine.contexts.objects().count()
    }),
    level(Topic::Objects, "shared_bytes", "Allocated in this rank's pool of shared memory", |engine| {
        engine.heap.allocated_bytes()
    }),
    level(Topic::Faults, "revoked_objects", "Objects that are revoked, and not yet freed", |engine| {
        engine.contexts.objects().filter(|object| object.has(flag::REVOKED)).count()
    }),
    counter(Topic::Faults, "deaths", "Processes that are known to have died", |engine| {
        engine.faults.deaths.len()
    }),
];

/// Looks at the engine as it is, unless it has not started, or this is one of its own callbacks.
pub(crate) fn inspect<T>(look: impl FnOnce(&Engine) -> T) -> Option<T> {
    CORE.get().filter(|core| core.held_here().is_none()).map(|_| look(&enter().cx().engine()))
}
