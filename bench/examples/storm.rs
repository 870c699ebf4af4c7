//! What revokes cost on up to 16,384 simulated nodes, beside a model of flooding.
//!
//! Prints a table, and writes `revoke-frames.svg` and `revoke-time.svg` into the folder that it is given.
//! The daemons' real protocol code runs on the simulator's network. `docs/protocols.md` has the method.

#[path = "../../proto/tests/protocol/network.rs"]
#[expect(dead_code, reason = "no fault strikes here")]
mod network;
#[path = "../../proto/tests/protocol/wires.rs"]
#[expect(dead_code, reason = "no fault strikes here")]
mod wires;

use std::collections::BTreeSet;
use std::path::PathBuf;

use outrigger_bench::plot::{Chart, Scale, Series, Stroke};
use outrigger_proto::control::{Notice, NoticeKind, Submission};
use outrigger_proto::{Id, Members, Node, Placement, Proc, Span};

use self::network::Network;
use self::wires::Time;

const RANKS_EACH: u32 = 64;
/// In nanoseconds: across a wire, and to send one frame.
const WIRE: Time = 2000;
const GAP: Time = 300;

struct Case {
    name: &'static str,
    communicators: u32,
    by_all: bool,
}

const CASES: [Case; 2] = [
    Case { name: "a session of 1,000", communicators: 1000, by_all: false },
    Case { name: "one, by all at once", communicators: 1, by_all: true },
];

struct Cost {
    frames: f64,
    /// The most that one node sends.
    busiest: f64,
    /// Until the last frame has arrived.
    nanoseconds: f64,
}

impl Case {
    fn on_the_tree(&self, nodes: u32) -> Cost {
        let procs = nodes * RANKS_EACH;
        let mut network = Network::new(Placement::even(procs, nodes), Node::DEFAULT_DEGREE, 0);
        network.steady = Some((WIRE, GAP));
        let world: Members = (0..procs).map(Proc).collect();
        let notice = |serial: u32| Notice {
            kind: NoticeKind::Revoke,
            ids: Span::one(Id::ROOT.mix(0).nth(serial.into())),
            members: world.clone(),
        };
        let batch: Vec<_> = (0..self.communicators).map(notice).collect();
        for proc in if self.by_all { 0 } else { procs - 1 }..procs {
            network.submit(Proc(proc), Submission::Notices(batch.clone()));
        }
        network.run();
        let busiest = network.hosts.iter().map(|host| host.frames).max().unwrap_or(0);
        Cost { frames: network.frames.into(), busiest: busiest.into(), nanoseconds: network.wires.now as f64 }
    }

    /// Each rank tells those at a distance of a power of two, once for each communicator. In the flood's
    /// favour, what stays on a node is free, all ranks send at once, and the news takes the shortest way.
    fn by_flooding(&self, nodes: u32) -> Cost {
        let procs = nodes * RANKS_EACH;
        let steps = (0..procs.ilog2()).flat_map(|power| [1 << power, procs - (1 << power)]);
        let leaves_the_node =
            |step: u32| f64::from(step.min(procs - step).min(RANKS_EACH)) / f64::from(RANKS_EACH);
        let degree: f64 = steps.collect::<BTreeSet<_>>().into_iter().map(leaves_the_node).sum();
        let each = degree * f64::from(self.communicators);
        let hops = if self.by_all { 1 } else { nodes.ilog2().div_ceil(2) };
        Cost {
            frames: each * f64::from(procs),
            busiest: each * f64::from(RANKS_EACH),
            nanoseconds: f64::from(hops) * WIRE as f64 + each * GAP as f64,
        }
    }
}

fn main() -> std::io::Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).unwrap_or(".".into()));
    let (mut frames, mut times) = (Vec::new(), Vec::new());
    println!("{:<28} {:>6} {:>12} {:>9} {:>9}", "revoke", "nodes", "frames", "busiest", "µs");
    for (colour, case) in CASES.iter().enumerate() {
        let ways = [("tree", Case::on_the_tree as fn(&Case, u32) -> Cost), ("flood", Case::by_flooding)];
        for (shade, (way, cost)) in ways.into_iter().enumerate() {
            let name = format!("{way}: {}", case.name);
            let costs: Vec<_> = (1..=14).map(|power| (1 << power, cost(case, 1 << power))).collect();
            for (nodes, Cost { frames, busiest, nanoseconds }) in &costs {
                println!("{name:<28} {nodes:>6} {frames:>12.0} {busiest:>9.0} {:>9.1}", nanoseconds / 1e3);
            }
            let series = |of: fn(&Cost) -> f64| Series {
                name: name.clone(),
                colour: 2 * colour + shade,
                stroke: Stroke::Solid,
                points: costs.iter().map(|(nodes, cost)| (f64::from(*nodes), of(cost))).collect(),
            };
            frames.push(series(|cost| cost.frames));
            times.push(series(|cost| cost.nanoseconds));
        }
    }
    for (file, title, y, series) in [
        ("revoke-frames.svg", "Frames, by nodes of 64 ranks", Scale::Count, frames),
        (
            "revoke-time.svg",
            "Time until the last frame has come, by nodes of 64 ranks",
            Scale::Nanoseconds,
            times,
        ),
    ] {
        std::fs::write(folder.join(file), Chart { title: title.into(), x: Scale::Count, y, series }.svg())?;
    }
    Ok(())
}
