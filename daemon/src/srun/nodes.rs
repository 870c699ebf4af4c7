//! Which node has which task. Nodes are numbered in the order of their first tasks.

use std::collections::HashMap;
use std::hash::Hash;
use std::{fs, io};

use outrigger_proto::Node;

use super::table::{Identity, Table};
use crate::error::invalid;
use crate::os;

/// The node of each task, by its rank. If the launcher does not tell that, the tasks do, for two more barriers.
pub fn of_tasks(table: &mut (dyn Table + 'static)) -> io::Result<Vec<Node>> {
    let Identity { rank, tasks, .. } = table.identity();
    if let Some(nodes) = table.mapping().and_then(|text| read_mapping(&text, tasks)) {
        return Ok(nodes);
    }
    table.put("host", &host_mark())?;
    table.barrier()?;
    if rank == 0 {
        let hosts = (0..tasks).map(|rank| table.get::<u128>(rank, "host")).collect::<io::Result<Vec<_>>>()?;
        table.put("nodes", &number(hosts))?;
    }
    table.barrier()?;
    let nodes: Vec<Node> = table.get(0, "nodes")?;
    let is_sound = nodes.len() == tasks as usize && number(&nodes) == nodes;
    is_sound.then_some(nodes).ok_or_else(|| invalid("the tasks do not agree on the job's size"))
}

/// The same for tasks that can share a daemon. Two machines may have one name, and a container may be out of reach
/// of its neighbour's sockets and processes.
fn host_mark() -> u128 {
    let boot = fs::read("/proc/sys/kernel/random/boot_id").ok();
    let namespaces = ["net", "pid"].map(|kind| fs::read_link(format!("/proc/self/ns/{kind}")).ok());
    let digest = blake3::hash(format!("{:?}", (os::host_name(), boot, namespaces)).as_bytes());
    u128::from_le_bytes(std::array::from_fn(|index| digest.as_bytes()[index]))
}

fn number<Host: Eq + Hash>(hosts: impl IntoIterator<Item = Host>) -> Vec<Node> {
    let mut numbers = HashMap::new();
    let number = |host| {
        let next = Node(numbers.len() as u32);
        *numbers.entry(host).or_insert(next)
    };
    hosts.into_iter().map(number).collect()
}

/// In `(vector,(0,2,4),(2,1,3))`, two nodes from node 0 on take four tasks each, and then node 2 takes
/// three. The pattern repeats while tasks are left.
fn read_mapping(text: &str, tasks: u32) -> Option<Vec<Node>> {
    let blocks = text.strip_prefix("(vector,(")?.strip_suffix("))")?.split("),(").map(|block| {
        let numbers: Option<Vec<u32>> = block.split(',').map(|number| number.parse().ok()).collect();
        let [first, nodes, each] = numbers?.try_into().ok()?;
        Some((first..first.checked_add(nodes)?).flat_map(move |node| (0..each).map(move |_| node)))
    });
    let hosts = blocks.collect::<Option<Vec<_>>>()?.into_iter().flatten().cycle().take(tasks as usize);
    Some(number(hosts)).filter(|nodes| nodes.len() == tasks as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(text: &str, tasks: u32) -> Option<String> {
        Some(read_mapping(text, tasks)?.iter().map(|node| node.0.to_string()).collect())
    }

    #[test]
    fn a_mapping_has_blocks_and_repeats() {
        assert_eq!(nodes("(vector,(0,2,2),(2,1,1))", 5).unwrap(), "00112");
        assert_eq!(nodes("(vector,(0,2,1))", 5).unwrap(), "01010");
        assert_eq!(nodes("(vector,(1,1,2),(0,2,1))", 4).unwrap(), "0010");
        for bad in ["", "(vector)", "(vector,(0,2))", "(vector,(0,0,1))", "(vector,(0,x,1))"] {
            assert_eq!(nodes(bad, 2), None);
        }
    }
}
