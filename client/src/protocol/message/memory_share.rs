//! How much memory a rank may fill with unexpected messages.
//!
//! It is half of what is the rank's by any measure, so that the job is ended with a reason before the kernel
//! kills a process or an allocation fails.

use std::fs::read_to_string;

use outrigger_proto::node_memory::{self, kib};
use rustix::process::{Resource, getrlimit};

/// For one of so many `ranks` on its node, which has so many bytes of messages `held` already.
pub(super) fn of_this_rank(ranks: usize, held: usize) -> usize {
    let [system, process] =
        ["/proc/meminfo", "/proc/self/status"].map(|path| read_to_string(path).unwrap_or_default());
    let total = kib(&system, "MemTotal:");
    let node = node_memory::limit().into_iter();
    let ulimits = [(Resource::As, "VmSize:"), (Resource::Data, "VmData:")].map(|(resource, key)| {
        let limit = getrlimit(resource).current? as usize;
        Some(limit.saturating_add(held).saturating_sub(kib(&process, key)?))
    });
    let halves = node.map(|bytes| bytes / ranks).chain(ulimits.into_iter().flatten()).map(|bytes| bytes / 2);
    // The programs' own data may fill most of the node.
    let free =
        kib(&system, "MemAvailable:").zip(total).map(|(free, total)| (held + free).saturating_sub(total / 8));
    halves.chain(free).min().unwrap_or(usize::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranks_of_a_node_share_half_of_its_memory() {
        let total = kib(&read_to_string("/proc/meminfo").unwrap(), "MemTotal:").unwrap();
        assert!((1..=total / 512).contains(&of_this_rank(256, total)));
    }
}
