//! Starts daemons on idle hosts, which then take the ranks of a node that dies.
//!
//! A node can't join a job later, so this is done at the launch. A host that does not answer is left out.

use std::time::Duration;

use outrigger_fabric::Key;
use outrigger_proto::Node;

use super::allocation::by_scheduler;
use super::layout::{Layout, StartMethod};
use super::{launch_timeout, listen};
use crate::log::complain;
use crate::options::RunOptions;
use crate::remote::listener::{Arrived, LaunchError};
use crate::remote::starter::{self, NodeList, Shell, Starter};

/// So many idle hosts are used though `--spare-nodes` does not ask for them, if they answer within this time.
const UNASKED: u32 = 8;
const PATIENCE: Duration = Duration::from_secs(3);

/// Adds the spare nodes and numbers of a fault-tolerant job to its layout, and those on other hosts to `arrived`.
pub fn add(
    options: &RunOptions,
    layout: &mut Layout,
    (key, arrived): (Key, &mut Arrived),
    starters: &mut Vec<Starter>,
) -> Result<(), LaunchError> {
    let (asked, restarts) = (options.repair.spare_nodes, options.repair.max_restarts);
    let wanted = if restarts == 0 || options.parentage.is_some() { 0 } else { asked.unwrap_or(UNASKED) };
    let first = layout.placement.nodes();
    let hosts: Vec<_> = (first..first + wanted).map(Node).zip(&layout.idle).collect();
    let members = |method| -> NodeList {
        hosts
            .iter()
            .filter(|(_, host)| host.method == method)
            .map(|(node, host)| (*node, host.name.clone()))
            .collect()
    };
    let (by_shell, scheduled, mut called) =
        (members(StartMethod::Shell), members(StartMethod::Scheduler), Arrived::new());
    if !by_shell.is_empty() || !scheduled.is_empty() {
        let (mut listener, shell) = (listen(options)?, Shell::new(&options.reach)?);
        listener.ticket.key = key;
        let nodes: Vec<_> = by_shell.iter().chain(&scheduled).map(|(node, _)| *node).collect();
        // One at a time, so that a host which is down hides no other.
        let mut assignments =
            by_shell.chunks(1).map(|member| shell.assignments(member)).collect::<Result<Vec<_>, _>>()?;
        assignments
            .extend((!scheduled.is_empty()).then(|| by_scheduler(scheduled, &options.reach)).transpose()?);
        for assignment in assignments.into_iter().flatten() {
            starters.push(Starter::spawn(assignment, &listener.ticket)?);
        }
        let limit = asked.map_or(PATIENCE.min(launch_timeout(options)), |_| launch_timeout(options));
        let absent;
        (called, absent) = listener.wait_for_each(nodes.into_iter(), starters, limit)?;
        for (node, cause) in absent {
            let host = &layout.idle[(node.0 - first) as usize].name;
            complain(format_args!(
                "{host} can't be a spare node: {}",
                cause.as_deref().unwrap_or("it has not answered")
            ));
        }
        let is_in_vain = |starter: &mut Starter| {
            starter.nodes.iter().all(|node| node.0 >= first && !called.contains_key(node))
        };
        starter::stop_all(starters.extract_if(.., is_in_vain).collect(), false);
    }
    for (node, host) in hosts {
        let remote = called.remove(&node);
        if remote.is_some() || host.method == StartMethod::Here {
            arrived.extend(remote.map(|remote| (Node(layout.hosts.len() as u32), remote)));
            layout.hosts.push((host.name.clone(), host.method));
        }
    }
    layout.placement = layout.placement.clone().with_spares(layout.hosts.len() as u32 - first, restarts);
    Ok(())
}
