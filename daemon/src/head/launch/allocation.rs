//! The Slurm allocation that we are in. A heterogeneous one has several *components*, and no step spans those.

use std::collections::HashSet;
use std::process::Command;
use std::{env, io};

use super::hosts::Hosts;
use crate::error::invalid;
use crate::options::ReachOptions;
use crate::remote::starter::{self, Assignment, NodeList};

/// The hosts of each component, with its number if the job is heterogeneous. None outside an allocation.
fn components() -> Result<Vec<(Option<u32>, Hosts)>, String> {
    let read = |group: Option<u32>| {
        let suffix = group.map(|group| format!("_HET_GROUP_{group}")).unwrap_or_default();
        let nodes = env::var_os("SLURM_JOB_ID").and(env::var(format!("SLURM_JOB_NODELIST{suffix}")).ok())?;
        let tasks = env::var(format!("SLURM_TASKS_PER_NODE{suffix}")).unwrap_or("1".into());
        let hosts =
            Hosts::from_slurm(&nodes, &tasks).map_err(|cause| format!("the Slurm allocation: {cause}"));
        Some(hosts.map(|hosts| (group, hosts)))
    };
    let size = env::var("SLURM_HET_SIZE").ok().and_then(|size| size.parse().ok()).unwrap_or(0);
    let groups: Vec<_> = (0..size).map(Some).map_while(read).collect::<Result<_, _>>()?;
    if groups.is_empty() { read(None).into_iter().collect() } else { Ok(groups) }
}

/// The hosts of all components.
pub fn hosts() -> Result<Option<Hosts>, String> {
    let mut components = components()?.into_iter().map(|(_, hosts)| hosts);
    components.next().map(|first| components.try_fold(first, Hosts::merge)).transpose()
}

/// The steps that start `members`: one for each component that has some. A host that is in none falls to the
/// last, for srun to refuse.
pub fn steps(mut members: NodeList, options: &ReachOptions) -> io::Result<Vec<(Command, Assignment)>> {
    let (mut components, mut steps) = (components().map_err(invalid)?.into_iter().peekable(), Vec::new());
    while let Some((group, hosts)) = components.next() {
        let names: HashSet<_> = hosts.list.iter().map(|host| host.name.to_ascii_lowercase()).collect();
        let is_last = components.peek().is_none();
        let own: NodeList = members
            .extract_if(.., |(_, host)| is_last || names.contains(&host.to_ascii_lowercase()))
            .collect();
        if !own.is_empty() {
            steps.push(starter::step(own, group, options)?);
        }
    }
    Ok(steps)
}
