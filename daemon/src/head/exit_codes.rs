//! Every rank's exit status, for `-print-all-exitcodes`.

use nix::sys::signal::Signal;
use outrigger_proto::{Node, Placement, Proc};

use super::launch::Layout;
use crate::os::Exit;

pub struct ExitCodes {
    placement: Placement,
    hosts: Vec<String>,
    /// By process. A rank whose end is never reported has been killed with the job or its node.
    statuses: Vec<u8>,
}

impl ExitCodes {
    pub fn new(layout: &Layout) -> ExitCodes {
        ExitCodes {
            placement: layout.placement.clone(),
            hosts: layout.hosts.iter().map(|(host, _)| host.clone()).collect(),
            statuses: vec![Exit::Signal(Signal::SIGKILL as i32).status(); layout.placement.procs() as usize],
        }
    }

    pub fn ended(&mut self, proc: Proc, status: u8) {
        self.statuses[(proc.0 - self.placement.first().0) as usize] = status;
    }

    /// As in `Exit codes: [a] 0,0 [b] 1,137`.
    pub fn line(&self) -> String {
        let mut statuses = self.statuses.iter().map(u8::to_string);
        let has_ranks = |&(node, _): &(u32, _)| !self.placement.procs_on(Node(node)).is_empty();
        let of_node = |(node, host)| {
            format!(
                " [{host}] {}",
                Vec::from_iter(statuses.by_ref().take(self.placement.procs_on(Node(node)).len())).join(",")
            )
        };
        format!("Exit codes:{}\n", String::from_iter((0..).zip(&self.hosts).filter(has_ranks).map(of_node)))
    }
}
