//! Keeps the table by which a debugger finds the ranks, and lets the ranks go on once one that has started the job has had it.

use std::collections::BTreeMap;
use std::ffi::CStr;

use outrigger_proto::{Node, Proc};

use super::Head;
use crate::job::{Order, Processes};
use crate::os::mpir::{self, ProcessEntry};

pub(super) struct Debugger {
    nodes: usize,
    holds_ranks: bool,
    /// Those of an MPI program that is starting. A dead node has none.
    arriving: BTreeMap<Node, Option<Processes>>,
    dead: Vec<Node>,
    /// The table that is published, and the owners of its strings.
    published: Option<(Vec<ProcessEntry>, Vec<Processes>)>,
}

impl Debugger {
    pub fn new(nodes: u32, holds_ranks: bool) -> Debugger {
        Debugger {
            nodes: nodes as usize,
            holds_ranks,
            arriving: BTreeMap::new(),
            dead: Vec::new(),
            published: None,
        }
    }
}

impl Drop for Debugger {
    fn drop(&mut self) {
        mpir::withdraw();
    }
}

impl Head {
    /// Takes a node's processes, or `None` if it has died.
    pub(super) fn list_processes(&mut self, node: Node, processes: Option<Processes>) {
        let debugger = &mut self.debugger;
        debugger.dead.extend(processes.is_none().then_some(node));
        debugger.arriving.insert(node, processes);
        if debugger.arriving.len() < debugger.nodes {
            return;
        }
        let dead = debugger.dead.iter().map(|&node| (node, None)).collect();
        let listed = std::mem::replace(&mut debugger.arriving, dead);
        let entry = |host: &CStr, program: &CStr, pid: u32| ProcessEntry {
            host_name: host.as_ptr(),
            executable_name: program.as_ptr(),
            pid: pid as i32,
        };
        let mut table = vec![entry(c"", c"", 0); self.placement.procs() as usize];
        for (&node, processes) in &listed {
            let Some(Processes { host, programs }) = processes else { continue };
            let entries =
                programs.iter().flat_map(|(path, pids)| pids.iter().map(|&pid| entry(host, path, pid)));
            for (proc, entry) in self.placement.procs_on(node).zip(entries) {
                table[self.placement.rank_of(Proc(proc)) as usize] = entry;
            }
        }
        mpir::publish(&table);
        debugger.published = Some((table, listed.into_values().flatten().collect()));
        if std::mem::take(&mut debugger.holds_ranks) {
            self.order_all(&Order::Proceed);
        }
    }
}
