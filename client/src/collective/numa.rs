//! The NUMA domains of a node's ranks. Each rank finds its own from its binding, and they tell each other.

use std::fs;
use std::sync::LazyLock;

use rustix::process::getpid;
use rustix::thread::{CpuSet, sched_getaffinity};
use zerocopy::IntoBytes;

use super::{Team, allgather};
use crate::Result;
use crate::base::settings::collectives::NUMA_DOMAIN;

/// A domain's number plus one. Ranks that may run in several have 0, so no result depends on where they happen to be.
pub(super) type Domain = u16;

static BOUND_DOMAIN: LazyLock<Domain> = LazyLock::new(|| bound_domain().map_or(0, |number| number + 1));

fn bound_domain() -> Option<Domain> {
    let allowed = sched_getaffinity(Some(getpid())).ok()?;
    fs::read_dir("/sys/devices/system/node").ok()?.flatten().find_map(|entry| {
        let number = entry.file_name().to_str()?.strip_prefix("node")?.parse().ok()?;
        holds_all(&fs::read_to_string(entry.path().join("cpulist")).ok()?, &allowed).then_some(number)
    })
}

/// Whether a list such as `0-3,8` has all `allowed` CPUs.
fn holds_all(list: &str, allowed: &CpuSet) -> bool {
    let runs = list.trim().split(',').filter_map(|run| {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    });
    runs.flatten().filter(|&cpu| cpu < CpuSet::MAX_CPU && allowed.is_set(cpu)).count()
        == allowed.count() as usize
}

/// The domain of each rank of a team on one node.
pub(super) async fn domains(node: Team<'_>) -> Result<Vec<Domain>> {
    const EACH: usize = size_of::<Domain>();

    let own = match NUMA_DOMAIN.get() {
        0 => *BOUND_DOMAIN,
        given => given as Domain,
    };
    let (all, mut domains) = (node.schedule().scratch_bytes(node.size() * EACH)?, vec![0; node.size()]);
    all.unpack(node.rank() * EACH, own.as_bytes());
    allgather::through_first(node, &all, EACH).await?;
    all.pack(0, domains.as_mut_bytes());
    Ok(domains)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_is_in_a_domain_that_has_all_its_cpus() {
        let mut allowed = CpuSet::new();
        [3, 8].into_iter().for_each(|cpu| allowed.set(cpu));
        assert_eq!(
            ["0-3,8\n", "2-9", "0-7", "\n"].map(|list| holds_all(list, &allowed)),
            [true, true, false, false]
        );
    }
}
