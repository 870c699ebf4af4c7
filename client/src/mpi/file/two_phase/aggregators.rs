//! Which members are the aggregators. They are spread over the nodes, as each node has its own way to the servers.

use std::sync::{Arc, Mutex, OnceLock};

use outrigger_proto::Proc;

use crate::base::object::Object;
use crate::base::threads::lock;

/// Unless a hint says otherwise, there is one for each node, and at least so many.
const FEWEST: usize = 16;

/// What a file has worked out so far.
#[derive(Default)]
pub(in crate::mpi::file) struct Aggregators {
    /// How many members each node has.
    nodes: OnceLock<Vec<usize>>,
    last: Mutex<Arc<[usize]>>,
}

impl Aggregators {
    fn nodes(&self, object: &Object) -> &[usize] {
        self.nodes.get_or_init(|| {
            let (mut nodes, mut last) = (Vec::new(), None);
            for proc in by_node(object) {
                let node = object.session.process.node_key(proc);
                match nodes.last_mut().filter(|_| last == Some(node)) {
                    Some(members) => *members += 1,
                    None => nodes.push(1),
                }
                last = Some(node);
            }
            nodes
        })
    }

    pub fn default_count(&self, object: &Object) -> usize {
        self.nodes(object).len().max(FEWEST).min(object.size())
    }

    /// The ranks of so many aggregators, no more than there are members.
    pub fn ranks(&self, object: &Object, count: usize) -> Arc<[usize]> {
        let (mut last, group) = (lock(&self.last), object.group());
        if last.len() != count {
            let procs = by_node(object);
            let rank = |place| group.rank_of(procs[place]).expect("it is a member");
            *last = spread(self.nodes(object), count).into_iter().map(rank).collect();
        }
        last.clone()
    }
}

fn by_node(object: &Object) -> Vec<Proc> {
    let (members, process) = (object.group().members(), object.session.process);
    let mut procs: Vec<_> = members.iter().collect();
    if process.has_replacement_among(members) {
        procs.sort_by_cached_key(|&proc| process.node_key(proc));
    }
    procs
}

/// Picks `count` members of nodes that have so many each, and gives their places in the order of the nodes. The nodes
/// take turns, and the members of one node lie evenly apart, which puts them in different NUMA domains.
fn spread(nodes: &[usize], count: usize) -> Vec<usize> {
    let picks: Vec<_> = if count < nodes.len() {
        (0..count).map(|index| (index * nodes.len() / count, 0)).collect()
    } else {
        let layer =
            |layer| (0..nodes.len()).filter(move |&node| layer < nodes[node]).map(move |node| (node, layer));
        (0..count).flat_map(layer).take(count).collect()
    };
    let (mut picked, mut firsts) = (vec![0; nodes.len()], vec![0; nodes.len()]);
    picks.iter().for_each(|&(node, _)| picked[node] += 1);
    (1..nodes.len()).for_each(|node| firsts[node] = firsts[node - 1] + nodes[node - 1]);
    picks.into_iter().map(|(node, layer)| firsts[node] + layer * nodes[node] / picked[node]).collect()
}

#[cfg(test)]
mod tests {
    use super::spread;

    #[test]
    fn no_node_has_a_second_aggregator_before_each_has_one() {
        assert_eq!(spread(&[8, 8, 8, 8], 2), [0, 16]);
        assert_eq!(spread(&[8, 1, 4], 3), [0, 8, 9]);
        assert_eq!(spread(&[8, 1, 4], 5), [0, 8, 9, 4, 11]);
        assert_eq!(spread(&[3, 1], 4), [0, 3, 1, 2]);
    }
}
