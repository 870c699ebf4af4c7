//! What the daemon tells the head for the sake of debugging: the ranks' processes, their crashes, and that they are blocked.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;

use super::Daemon;
use crate::job::{Processes, Report};
use crate::log::complain;
use crate::node::rank::{Attachment, Rank};
use crate::os;
use crate::status::backtrace::Backtraces;

impl Daemon<'_> {
    /// Once for each MPI program, when no more ranks can attach to it.
    pub(super) fn list_processes(&mut self) {
        let number = Some(self.world.spec.number);
        if self.listed == number || self.ranks.iter().any(|rank| rank.attachment == Attachment::Expected) {
            return;
        }
        self.listed = number;
        // Only a debugger that holds the other nodes' ranks wants to hear of a node where no MPI program has run.
        if self.uplink.is_none() || !self.attached && self.held.is_none() {
            return;
        }
        let mut programs: Vec<(CString, Vec<u32>)> = Vec::new();
        for pid in self.ranks.iter().map(Rank::member).map(|pid| pid.map_or(0, |pid| pid.as_raw_pid() as u32))
        {
            let path = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
            let path = CString::new(path.into_os_string().into_vec()).unwrap_or_default();
            match programs.last_mut().filter(|(last, _)| *last == path) {
                Some((_, pids)) => pids.push(pid),
                None => programs.push((path, vec![pid])),
            }
        }
        let host = CString::new(os::host_name()).unwrap_or_default();
        self.report(&Report::Processes(Processes { host, programs }));
    }

    pub(super) fn release_held(&mut self) {
        self.held.take().into_iter().flatten().for_each(|admitted| self.welcome(admitted));
    }

    pub(super) fn report_crash(&mut self, local: usize) {
        let rank = &mut self.ranks[local];
        let (proc, Some(crash)) = (rank.proc, rank.crash.take()) else { return };
        match &mut self.uplink {
            Some(uplink) => uplink.report_after_output(proc, &Report::Crashed { proc, crash }),
            None => Backtraces::default().describe(0, &crash).into_iter().for_each(complain),
        }
    }

    pub(super) fn look_for_stall(&mut self) {
        let change = self.stall_watch.as_mut().and_then(|watch| watch.look(&self.ranks, &self.world.memory));
        change.into_iter().for_each(|is_blocked| self.report(&Report::Blocked(is_blocked)));
    }
}
