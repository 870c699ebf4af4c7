//! The head's part in `MPIX_Comm_repair`, as a state machine with no socket, clock or thread.
//!
//! The survivors have agreed on who is dead, and each asks for the same repair, since any of them may die. The head has a
//! daemon start a replacement for each dead member, and then gives its one [`Verdict`] to all daemons. A replacement
//! waits in `MPI_Init` until that comes, and is killed if the repair has failed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Id, Members, Node, Placement, Proc};

/// The processes of a group in the order of their ranks, as runs of consecutive numbers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Runs(Vec<Range<u32>>);

impl Runs {
    /// The processes.
    pub fn procs(&self) -> impl Iterator<Item = Proc> + '_ {
        self.0.iter().cloned().flatten().map(Proc)
    }

    /// The same as a set.
    pub fn members(&self) -> Members {
        Members::from_runs(self.0.iter().cloned())
    }
}

impl FromIterator<Proc> for Runs {
    fn from_iter<I: IntoIterator<Item = Proc>>(procs: I) -> Runs {
        let mut runs = Vec::<Range<u32>>::new();
        for Proc(proc) in procs {
            match runs.last_mut().filter(|last| last.end == proc) {
                Some(last) => last.end += 1,
                None => runs.push(proc..proc + 1),
            }
        }
        Runs(runs)
    }
}

/// What the survivors ask for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RepairRequest {
    /// Names this call on this communicator.
    pub repair: Id,
    /// The communicator's group.
    pub group: Runs,
    /// The members to replace.
    pub dead: Members,
}

impl RepairRequest {
    /// Whether a rank of this job could have made it.
    pub fn is_sound(&self, job: &Placement) -> bool {
        let (numbers, runs) = (job.range(), &self.group.0);
        runs.iter().all(|run| numbers.start <= run.start && run.start < run.end && run.end <= numbers.end)
            && runs.iter().map(Range::len).sum::<usize>() == self.group.members().len()
            && !self.dead.is_empty()
            && self.group.members().includes(&self.dead)
    }

    /// The verdict that no one is replaced.
    pub fn refuse(&self, cause: String) -> Verdict {
        Verdict { repair: self.repair, members: self.group.members(), outcome: Err(cause) }
    }
}

/// A process with a spare number, and the original whose rank it has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the type's own line says it")]
pub struct Replacement {
    pub proc: Proc,
    pub original: Proc,
}

/// The outcome of a repair that has succeeded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repaired {
    /// The new communicator's group.
    pub group: Runs,
    /// All its members that are replacements, from this repair or an earlier one.
    pub replacements: Vec<Replacement>,
}

/// How a repair has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    /// As in the request.
    pub repair: Id,
    /// Those who wait for it, and perhaps some dead ones.
    pub members: Members,
    /// Or why it has failed.
    pub outcome: Result<Repaired, String>,
}

impl Verdict {
    /// See [`Repaired::replacements`].
    pub fn replacements(&self) -> &[Replacement] {
        self.outcome.as_ref().map_or(&[], |repaired| &repaired.replacements)
    }
}

/// Names the start of one replacement.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restart {
    /// As in the request.
    pub repair: Id,
    /// The member that it replaces.
    pub dead: Proc,
    /// The original whose rank that had.
    pub original: Proc,
}

/// What the head is to do.
#[derive(Clone, Debug, PartialEq)]
pub enum RestartAction {
    /// Have this node's daemon start a replacement. It answers with [`Restarts::started`] or [`Restarts::failed`].
    Start(Node, Restart),
    /// Tell all daemons. Each kills what it has started for a repair that has failed.
    Announce(Verdict),
}

struct Start {
    restart: Restart,
    node: Node,
    /// Once the daemon has started it.
    proc: Option<Proc>,
}

/// The repairs of one job.
pub struct Restarts {
    placement: Placement,
    /// How often a rank may be replaced, and how often each has been, by its original.
    limit: u32,
    counts: BTreeMap<Proc, u32>,
    /// How many ranks run or are to start on each node. `None` once it is dead.
    loads: Vec<Option<u32>>,
    /// The repairs that have been asked for. A survivor may ask after the verdict.
    known: BTreeSet<Id>,
    pending: BTreeMap<Id, (Runs, Vec<Start>)>,
    /// The processes of failed repairs that have yet to end.
    abandoned: BTreeSet<Proc>,
    actions: Vec<RestartAction>,
}

impl Restarts {
    /// A rank may be replaced `limit` times. Replacements are noted in the placement.
    pub fn new(placement: Placement, limit: u32) -> Restarts {
        Restarts {
            loads: (0..placement.nodes())
                .map(|node| Some(placement.procs_on(Node(node)).len() as u32))
                .collect(),
            placement,
            limit,
            counts: BTreeMap::new(),
            known: BTreeSet::new(),
            pending: BTreeMap::new(),
            abandoned: BTreeSet::new(),
            actions: Vec::new(),
        }
    }

    /// What is to be done, in order.
    pub fn take_actions(&mut self) -> Vec<RestartAction> {
        std::mem::take(&mut self.actions)
    }

    /// Takes a survivor's request. If there is an `obstacle`, it is the reason for refusing.
    pub fn request(&mut self, request: RepairRequest, obstacle: Option<&str>) {
        if !self.known.insert(request.repair) {
            return;
        }
        let dead = request.group.procs().filter(|&proc| request.dead.contains(proc));
        let restart =
            |dead| Restart { repair: request.repair, dead, original: self.placement.original_of(dead) };
        let restarts: Vec<_> = dead.map(restart).collect();
        let is_spent = |restart: &&Restart| {
            let count = self.counts.get(&restart.original).unwrap_or(&0);
            *count >= self.limit
        };
        let spent = restarts.iter().find(is_spent).map(|restart| {
            format!(
                "rank {} has had its {} restarts; --max-restarts sets that number",
                self.placement.rank_of(restart.original),
                self.limit
            )
        });
        if let Some(cause) = obstacle.map(String::from).or(spent) {
            return self.actions.push(RestartAction::Announce(request.refuse(cause)));
        }
        restarts.iter().for_each(|restart| *self.counts.entry(restart.original).or_default() += 1);
        let starts = restarts.into_iter().filter_map(|restart| self.place(restart)).collect();
        self.pending.insert(request.repair, (request.group, starts));
    }

    /// On the dead rank's node; or else an idle one, until that is as full as the widest; or else the least loaded.
    /// `None` if all nodes are dead.
    fn place(&mut self, restart: Restart) -> Option<Start> {
        let (own, widest) = (self.placement.node_of(restart.dead), self.placement.widest());
        let live = || (0..).map(Node).zip(&self.loads).filter_map(|(node, load)| Some((node, (*load)?)));
        let is_idle = |&(node, load): &(Node, u32)| load < widest && self.placement.procs_on(node).is_empty();
        let elsewhere = || live().find(is_idle).or_else(|| live().min_by_key(|&(_, load)| load));
        let (node, load) = self.loads[own.0 as usize].map(|load| (own, load)).or_else(elsewhere)?;
        self.loads[node.0 as usize] = Some(load + 1);
        self.actions.push(RestartAction::Start(node, restart));
        Some(Start { restart, node, proc: None })
    }

    /// A daemon has started a replacement.
    pub fn started(&mut self, restart: Restart, proc: Proc) {
        self.placement.note_replacement(proc, restart.original);
        let Some((_, starts)) = self.pending.get_mut(&restart.repair) else {
            self.abandoned.insert(proc);
            return;
        };
        starts.iter_mut().filter(|start| start.restart == restart).for_each(|start| start.proc = Some(proc));
        let Some(new) = starts
            .iter()
            .map(|start| Some((start.restart.dead, start.proc?)))
            .collect::<Option<BTreeMap<_, _>>>()
        else {
            return;
        };
        let (group, _) = self.pending.remove(&restart.repair).expect("it is pending");
        let group: Runs = group.procs().map(|proc| new.get(&proc).copied().unwrap_or(proc)).collect();
        let members = group.members();
        let spares = members.within(self.placement.spares_on_all(0..self.placement.nodes()));
        let replacements =
            spares.map(|proc| Replacement { proc, original: self.placement.original_of(proc) }).collect();
        let outcome = Ok(Repaired { group, replacements });
        self.actions.push(RestartAction::Announce(Verdict { repair: restart.repair, members, outcome }));
    }

    /// A daemon can't start a replacement, or has given that up after the verdict.
    pub fn failed(&mut self, node: Node, restart: Restart, cause: String) {
        self.unload(node);
        let Some((group, starts)) = self.pending.remove(&restart.repair) else { return };
        for start in &starts {
            self.counts.entry(start.restart.original).and_modify(|count| *count -= 1);
        }
        let started = starts.iter().filter_map(|start| start.proc);
        self.abandoned.extend(started);
        let verdict = Verdict { repair: restart.repair, members: group.members(), outcome: Err(cause) };
        self.actions.push(RestartAction::Announce(verdict));
    }

    /// A process has ended. False if it has never been a rank, as its repair has failed.
    pub fn ended(&mut self, proc: Proc) -> bool {
        self.unload(self.placement.node_of(proc));
        !self.abandoned.remove(&proc)
    }

    fn unload(&mut self, node: Node) {
        self.loads[node.0 as usize].iter_mut().for_each(|load| *load = load.saturating_sub(1));
    }

    /// What was to start on the node, or has started there for a repair with no verdict, starts elsewhere.
    pub fn node_died(&mut self, node: Node) {
        self.loads[node.0 as usize] = None;
        let mut pending = std::mem::take(&mut self.pending);
        for start in pending.values_mut().flat_map(|(_, starts)| starts).filter(|start| start.node == node) {
            if let Some(again) = self.place(start.restart) {
                *start = again;
            }
        }
        self.pending = pending;
    }
}
