//! Plans with one plain fault each, for what a seed might not draw.

use std::time::Duration;

use crate::plan::Fault::{self, Break, Kill, Load, Partition, Stop};
use crate::plan::Target::{Daemon, Everyone, Head, Rank};
use crate::plan::{Blow, Far, Phase, Plan, SHORT_LEASE, Way};

fn plan(ranks: u32, nodes: u32, faults: &[Fault], lasts: Option<Duration>) -> Plan {
    let blow =
        |(turn, &fault)| Blow { fault, phase: Phase::Work, at: Duration::from_millis(5) * turn, lasts };
    Plan {
        seed: 1,
        ranks,
        nodes,
        is_fault_tolerant: true,
        first_round: 2,
        blows: (1..).zip(faults).map(blow).collect(),
    }
}

pub fn all() -> Vec<(&'static str, Plan)> {
    let past_the_lease = Some(SHORT_LEASE * 2);
    let within_the_lease = Some(SHORT_LEASE * 9 / 10);
    let fatal = |fault| Plan { is_fault_tolerant: false, ..plan(6, 3, &[fault], None) };
    // A partition, however brief, puts the nodes on hosts of their own.
    let blip = plan(6, 3, &[Partition(2, Far::Everyone, Way::Both)], Some(Duration::from_millis(1))).blows[0];
    let on_hosts = |blow| Plan { blows: vec![blip, blow], ..plan(6, 3, &[], None) };
    vec![
        ("stopped-rank", plan(4, 2, &[Stop(Rank(1))], past_the_lease)),
        ("stopped-job", plan(6, 3, &[Stop(Everyone)], past_the_lease)),
        ("loaded-machine", plan(6, 3, &[Load], past_the_lease)),
        ("stalled-daemon", plan(6, 3, &[Stop(Daemon(0))], Some(SHORT_LEASE / 3))),
        ("stopped-head", plan(6, 3, &[Stop(Head)], past_the_lease)),
        ("stopped-head-of-hosts", on_hosts(Blow { fault: Stop(Head), lasts: Some(SHORT_LEASE * 3), ..blip })),
        ("cut-off-from-stopped-head", {
            let mut plan = on_hosts(Blow { fault: Stop(Head), lasts: past_the_lease, ..blip });
            plan.blows[0].lasts = None;
            plan
        }),
        ("outage-of-a-node", plan(6, 3, &[Partition(0, Far::Everyone, Way::Both)], within_the_lease)),
        ("outage-to-head", plan(6, 3, &[Partition(1, Far::Head, Way::Out)], within_the_lease)),
        ("outage-from-head", plan(6, 3, &[Partition(1, Far::Head, Way::In)], within_the_lease)),
        ("outage-of-a-lane", plan(6, 3, &[Partition(1, Far::Node(0), Way::Both)], within_the_lease)),
        ("frozen-root", plan(6, 3, &[Stop(Daemon(0))], None)),
        ("frozen-leaf", plan(6, 3, &[Stop(Daemon(2))], None)),
        ("cut-off-root", plan(6, 3, &[Partition(0, Far::Everyone, Way::Both)], None)),
        ("deaf-leaf", plan(6, 3, &[Partition(2, Far::Everyone, Way::In)], None)),
        ("mute-to-head", plan(6, 3, &[Partition(1, Far::Head, Way::Out)], None)),
        ("cut-tree-edge", plan(6, 3, &[Partition(1, Far::Node(0), Way::Out)], None)),
        ("cut-data-lane", plan(6, 3, &[Partition(1, Far::Node(2), Way::Both)], None)),
        ("broken-tree-edge", plan(6, 3, &[Break(0, 1)], None)),
        ("broken-data-lane", plan(6, 3, &[Break(1, 2)], None)),
        ("fatal-break", fatal(Break(1, 2))),
        ("fatal-freeze", fatal(Stop(Daemon(1)))),
        ("fatal-partition", fatal(Partition(1, Far::Everyone, Way::Both))),
        ("dead-head", plan(6, 3, &[Kill(Head)], None)),
        ("dead-root", plan(8, 4, &[Kill(Daemon(0))], None)),
        ("dead-leaf", plan(8, 4, &[Kill(Daemon(3))], None)),
        // Of 18 nodes, node 1 has node 2 below it.
        ("dead-relay", plan(18, 18, &[Kill(Daemon(1))], None)),
        ("dead-below-relay", plan(18, 18, &[Kill(Daemon(2))], None)),
        ("one-node-left", plan(8, 4, &[Kill(Daemon(0)), Kill(Daemon(1)), Kill(Daemon(3))], None)),
        ("64-nodes", plan(64, 64, &[Kill(Daemon(5)), Kill(Rank(40)), Kill(Daemon(0))], None)),
    ]
}
