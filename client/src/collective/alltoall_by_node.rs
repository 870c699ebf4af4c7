//! The all-to-all of small blocks, with one message from each node to each other.
//!
//! A node's ranks share the nodes out: rank `r` of `n` is the *agent* for the nodes whose numbers leave `r` when divided by
//! `n`. It collects what its node has for one of those, swaps that with the agent there, and hands out what comes back.

use super::levels::{Levels, sorted, sorted_blocks};
use super::swaps::{partners, swap_all};
use super::{Blocks, Team};
use crate::Result;
use crate::base::buffer::Buffer;

pub(super) async fn alltoall<'s>(team: Team<'s>, data: &Blocks<'s>, rooms: &Blocks<'s>) -> Result<()> {
    let (levels, schedule, each) = (Levels::of(team, None), team.schedule(), rooms.get(0).bytes());
    let (node, own_node, nodes) = (levels.node, levels.own_node(), levels.nodes());
    let (data, rooms) = (sorted_blocks(team, data), sorted_blocks(team, rooms));
    let served = |agent: usize| (agent..nodes).step_by(node.size());
    let ranks_of = |agent: usize| served(agent).flat_map(|other| levels.ranks_on(other));

    // This rank's blocks, agent by agent: those that go, and later those that have come.
    let own = schedule.scratch_bytes(team.size() * each)?;
    let blocks = || {
        (0..node.size()).flat_map(ranks_of).enumerate().map(|(at, rank)| (rank, own.part(at * each, each)))
    };
    blocks().try_for_each(|(rank, block)| data.get(rank).copy_to(&block))?;
    let shares = Blocks::runs(&own, (0..node.size()).map(|agent| ranks_of(agent).count() * each));

    // An agent has a row from each rank of its node, with a column for each rank that it serves.
    let row_bytes = shares.get(node.rank()).bytes();
    let scratch = || schedule.scratch_bytes(node.size() * row_bytes);
    let (table, going, coming) = (scratch()?, scratch()?, scratch()?);
    let rows = Blocks::cut(table.clone(), node.size());
    let neighbours = || partners(node.rank(), node.size());
    swap_all(node, neighbours().map(|rank| (rank, shares.get(rank), rows.get(rank)))).await?;

    // A message has the columns of its node one after another. To the receiver those are the rows' parts for the sender.
    transpose(&table, &going, node.size(), each);
    let lengths = || served(node.rank()).map(|other| levels.ranks_on(other).len() * node.size() * each);
    let (messages, replies) = (Blocks::runs(&going, lengths()), Blocks::runs(&coming, lengths()));
    let swaps = partners(own_node, nodes).filter(|other| other % node.size() == node.rank()).map(|other| {
        let (ranks, at) = (levels.ranks_on(other), other / node.size());
        (ranks.start + own_node % ranks.len(), messages.get(at), replies.get(at))
    });
    swap_all(sorted(team), swaps).await?;

    let mut column = 0;
    for reply in (0..served(node.rank()).len()).map(|at| Blocks::cut(replies.get(at), node.size())) {
        let bytes = reply.get(0).bytes();
        (0..node.size()).try_for_each(|rank| reply.get(rank).copy_to(&rows.get(rank).part(column, bytes)))?;
        column += bytes;
    }
    swap_all(node, neighbours().map(|rank| (rank, rows.get(rank), shares.get(rank)))).await?;
    blocks().try_for_each(|(rank, block)| block.copy_to(&rooms.get(rank)))
}

/// Copies a table of so many rows, with cells of `each` bytes, column by column.
fn transpose(table: &Buffer<'_>, to: &Buffer<'_>, rows: usize, each: usize) {
    let columns = table.bytes() / rows / each;
    to.write_with(|to| {
        for (at, cell) in to.chunks_exact_mut(each).enumerate() {
            table.pack((at % rows * columns + at / rows) * each, cell);
        }
    });
}
