//! The head's part in repairs, against daemons that start replacements, fail to, and die, in any order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use outrigger_proto::restart::{RepairRequest, Restart, RestartAction, Restarts, Verdict};
use outrigger_proto::{Id, Members, Node, Placement, Proc};

enum Report {
    Repair(RepairRequest),
    Started(Restart, Proc),
    Failed(Restart),
    Ended(Proc),
}

#[derive(Default)]
struct Daemon {
    is_dead: bool,
    orders: VecDeque<RestartAction>,
    reports: VecDeque<Report>,
    /// With the repair of each replacement.
    running: BTreeMap<Proc, Option<Id>>,
    numbers_used: u32,
}

struct Job {
    rng: fastrand::Rng,
    placement: Placement,
    head: Restarts,
    daemons: Vec<Daemon>,
    verdicts: BTreeMap<Id, Verdict>,
    /// The processes that have been killed for a failed repair, and those that the head has taken for such.
    abandoned: [BTreeSet<Proc>; 2],
}

impl Job {
    fn is_running(&self, proc: Proc) -> bool {
        self.daemons[self.placement.node_of(proc).0 as usize].running.contains_key(&proc)
    }

    fn kill(&mut self, proc: Proc) {
        let daemon = &mut self.daemons[self.placement.node_of(proc).0 as usize];
        daemon.reports.extend(daemon.running.remove(&proc).map(|_| Report::Ended(proc)));
    }

    /// Node 0 never dies.
    fn kill_node(&mut self, node: usize) {
        if node > 0 && !self.daemons[node].is_dead {
            self.daemons[node] = Daemon { is_dead: true, ..Daemon::default() };
            self.head.node_died(Node(node as u32));
        }
    }

    fn obey(&mut self, node: usize) {
        let (numbers, daemon) = (self.placement.numbers_on(Node(node as u32)), &mut self.daemons[node]);
        match daemon.orders.pop_front() {
            Some(RestartAction::Start(_, restart)) if self.rng.u8(..12) == 0 => {
                daemon.reports.push_back(Report::Failed(restart))
            }
            Some(RestartAction::Start(_, restart)) => {
                let proc = Proc(numbers.spares.start + daemon.numbers_used);
                daemon.numbers_used += 1;
                daemon.running.insert(proc, Some(restart.repair));
                daemon.reports.push_back(Report::Started(restart, proc));
            }
            Some(RestartAction::Announce(Verdict { repair, outcome: Err(_), .. })) => {
                for (proc, _) in daemon.running.extract_if(.., |_, of| *of == Some(repair)) {
                    self.abandoned[0].insert(proc);
                    daemon.reports.push_back(Report::Ended(proc));
                }
            }
            _ => {}
        }
    }

    fn hear(&mut self, node: usize) {
        match self.daemons[node].reports.pop_front() {
            Some(Report::Repair(request)) => self.head.request(request, None),
            Some(Report::Started(restart, proc)) => self.head.started(restart, proc),
            Some(Report::Failed(restart)) => self.head.failed(Node(node as u32), restart, "no".into()),
            Some(Report::Ended(proc)) => self.abandoned[1].extend((!self.head.ended(proc)).then_some(proc)),
            None => {}
        }
    }

    fn carry_out(&mut self) {
        for action in self.head.take_actions() {
            match &action {
                RestartAction::Start(Node(node), _) => {
                    assert!(
                        !self.daemons[*node as usize].is_dead,
                        "a replacement is to start on a dead node"
                    );
                    self.daemons[*node as usize].orders.push_back(action);
                }
                RestartAction::Announce(verdict) => {
                    assert!(
                        self.verdicts.insert(verdict.repair, verdict.clone()).is_none(),
                        "a repair has two verdicts"
                    );
                    self.daemons
                        .iter_mut()
                        .filter(|it| !it.is_dead)
                        .for_each(|it| it.orders.push_back(action.clone()));
                }
            }
        }
    }

    /// Runs until nothing is on its way. Nodes die meanwhile.
    fn settle(&mut self) {
        self.carry_out();
        while self.daemons.iter().any(|daemon| daemon.orders.len() + daemon.reports.len() > 0) {
            let node = self.rng.usize(..self.daemons.len());
            match self.rng.u8(..100) {
                0 => self.kill_node(node),
                1..50 => self.obey(node),
                _ => self.hear(node),
            }
            self.carry_out();
        }
    }
}

fn run(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (nodes, limit) = (rng.u32(1..5), rng.u32(1..4));
    let placement = Placement::even(nodes + rng.u32(1..6), nodes).with_spares(rng.u32(..3), 100);
    let daemon = |node| Daemon {
        running: placement.procs_on(Node(node)).map(|proc| (Proc(proc), None)).collect(),
        ..Daemon::default()
    };
    let mut job = Job {
        head: Restarts::new(placement.clone(), limit),
        daemons: (0..placement.nodes()).map(daemon).collect(),
        rng,
        placement: placement.clone(),
        verdicts: BTreeMap::new(),
        abandoned: Default::default(),
    };
    let (mut group, mut counts) = (Vec::from_iter(placement.by_rank()), vec![0; placement.procs() as usize]);
    for repair in (0..8).map(|round| Id::ROOT.mix(round)) {
        // Rank 0 survives.
        (0..job.rng.u8(1..3)).for_each(|_| {
            let victim = group[job.rng.usize(1..group.len())];
            job.kill(victim)
        });
        let dead: Members = group.iter().copied().filter(|&proc| !job.is_running(proc)).collect();
        let request = RepairRequest { repair, group: group.iter().copied().collect(), dead: dead.clone() };
        assert!(request.is_sound(&placement));
        for &survivor in group.iter().filter(|&&proc| !dead.contains(proc)) {
            job.daemons[placement.node_of(survivor).0 as usize]
                .reports
                .push_back(Report::Repair(request.clone()));
        }
        job.settle();
        let Ok(repaired) = &job.verdicts.get(&repair).expect("a repair has no verdict").outcome else {
            continue;
        };
        let new: Vec<_> = repaired.group.procs().collect();
        assert_eq!(new.len(), group.len());
        for (rank, (old, new)) in group.iter().zip(&new).enumerate() {
            assert_eq!((old != new, placement.rank_of(*new)), (dead.contains(*old), rank as u32));
            let home = placement.node_of(*old);
            assert!(
                job.daemons[home.0 as usize].is_dead || placement.node_of(*new) == home,
                "a rank has left a live node"
            );
            counts[rank] += u32::from(old != new);
            assert!(counts[rank] <= limit, "a rank has had too many restarts");
        }
        group = new;
    }
    let [killed, forgotten] = &job.abandoned;
    let is_heard_of = |proc: &&Proc| !job.daemons[placement.node_of(**proc).0 as usize].is_dead;
    assert!(
        killed.iter().filter(is_heard_of).eq(forgotten.iter().filter(is_heard_of)),
        "a stray counts as a death"
    );
    let mut running = job.daemons.iter().flat_map(|daemon| daemon.running.keys());
    assert!(running.all(|proc| group.contains(proc)), "a replacement runs that is no member");
}

#[test]
fn random_repairs_end_once_and_alike_and_leave_no_stray() {
    for seed in crate::simulator::seeds() {
        assert!(std::panic::catch_unwind(|| run(seed)).is_ok(), "it fails with OUTRIGGER_SEEDS={seed}");
    }
}
