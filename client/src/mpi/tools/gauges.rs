//! How each of the [`tools`](crate::tools)' gauges is read from the engine.

use crate::base::object::flag;
use crate::base::settings::Topic;
use crate::progress::Engine;
use crate::{collective, progress};

/// A performance variable: a number that the runtime keeps.
pub struct Gauge {
    /// What `MPI_T_pvar_get_index` finds it by.
    pub name: &'static str,
    /// Its description, in one line.
    pub meaning: &'static str,
    /// Its category.
    pub topic: Topic,
    /// Whether it only ever grows. Otherwise it is a level.
    pub is_counter: bool,
    measure: fn(&Engine) -> usize,
}

impl Gauge {
    /// Its value now. It is 0 until the process has joined its job.
    pub fn read(&self) -> usize {
        progress::inspect(self.measure).unwrap_or(0)
    }
}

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

/// All gauges, in the order of their indices in `MPI_T`.
pub static GAUGES: &[Gauge] = &[
    level(
        Topic::Messages,
        "posted_receives",
        "The program's receives that no message has matched",
        |engine| engine.message_counts().posted,
    ),
    level(
        Topic::Messages,
        "unexpected_messages",
        "The program's messages that no receive has matched",
        |engine| engine.message_counts().unexpected,
    ),
    level(
        Topic::Messages,
        "unexpected_bytes",
        "Memory that holds unmatched messages, the library's too",
        |engine| engine.message_counts().unexpected_bytes,
    ),
    level(
        Topic::Messages,
        "paused_senders",
        "Processes that have been told to hold their messages back",
        |engine| engine.message_counts().paused_senders,
    ),
    level(
        Topic::Messages,
        "backlog",
        "Messages and records that wait for room in a ring, for credit, or for a pause to end",
        |engine| engine.links.backlog() + engine.message_counts().queued_sends,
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
        |engine| engine.ops.ended() as usize,
    ),
    level(Topic::Objects, "objects", "Communicators, windows and files", |engine| {
        engine.objects.iter().count()
    }),
    level(Topic::Objects, "shared_bytes", "Allocated in this rank's pool of shared memory", |engine| {
        engine.heap.allocated_bytes()
    }),
    level(Topic::Faults, "revoked_objects", "Objects that are revoked, and not yet freed", |engine| {
        engine.objects.iter().filter(|object| object.has(flag::REVOKED)).count()
    }),
    counter(Topic::Faults, "deaths", "Processes that are known to have died", |engine| engine.deaths().len()),
    counter(Topic::Messages, "lane_copied_bytes", "Sent and received as records on direct lanes", |engine| {
        engine.links.lane_counts().copied
    }),
    counter(
        Topic::Messages,
        "lane_rdma_bytes",
        "Sent and received with no copy, by this rank's RDMA device",
        |engine| engine.links.lane_counts().transferred,
    ),
    counter(
        Topic::Messages,
        "registrations",
        "How often memory has been registered with that device",
        |engine| engine.links.lane_counts().registrations,
    ),
    counter(
        Topic::Collectives,
        "collective_remote_messages",
        "Messages that collectives have sent to other nodes",
        |_| collective::remote_messages(),
    ),
];
