//! The daemons' real protocol of checkpoints, under random schedules and deaths.
//!
//! `OUTRIGGER_SEEDS` picks the runs: one seed such as `17`, or a range such as `0..100000`.

mod cluster;
mod oracle;
mod simulator;

use outrigger_proto::checkpoint::{CheckpointRequest, Contribution, NAME_LIMIT, PartId, SaveId};
use outrigger_proto::{Id, Node, Proc};

use self::cluster::Cluster;

#[test]
fn random_jobs_keep_every_promise() {
    let text = std::env::var("OUTRIGGER_SEEDS").unwrap_or("0..100".into());
    let number = |text: &str| text.parse::<u64>().expect("OUTRIGGER_SEEDS is a number or FROM..TO");
    let seeds = text
        .split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to));
    for seed in seeds {
        if std::panic::catch_unwind(|| simulator::Job::new(seed).run()).is_err() {
            panic!(
                "replay with: OUTRIGGER_SEEDS={seed} cargo test -p outrigger-proto --test checkpoint random_jobs"
            );
        }
    }
}

#[test]
fn what_breaks_the_rules_is_refused() {
    let mut cluster = Cluster::new(2, simulator::limits(u64::MAX, 64, 2));
    let daemon = cluster.daemon(Node(0));
    let join = |rank, contribution| {
        let part = PartId { save: SaveId { comm: Id::ROOT, serial: 0 }, rank };
        CheckpointRequest::Join { name: "a".into(), part, size: 2, contribution }
    };
    let long = CheckpointRequest::Reserve { name: "a".repeat(NAME_LIMIT + 1), rank: 0, bytes: 1 };
    for request in [long, join(2, Contribution::Deletion), join(0, Contribution::Part)] {
        assert!(daemon.submit(Proc(0), 1, request).is_err());
    }
    assert!(daemon.submit(Proc(0), 1, join(0, Contribution::Deletion)).is_ok());
    assert!(daemon.submit(Proc(0), 2, join(0, Contribution::Deletion)).is_err());
}
