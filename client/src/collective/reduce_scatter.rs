//! The reduction whose result is scattered among the ranks.

use super::levels::Levels;
use super::table::{self, Call, ReduceScatter};
use super::team::skip;
use super::{Blocks, Reduction, Role, Team, allreduce, reduce, scatter};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::progress::Schedule;

/// `counts` add up to the count of `data`, which may start where `result` does.
pub(crate) async fn reduce_scatter<'s>(
    schedule: Schedule<'s>,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    counts: &[usize],
    reduction: &Reduction,
) -> Result<()> {
    let blocks = |whole: &Buffer<'s>| Blocks::runs(whole, counts.iter().copied());
    match table::reduce_scatter(Call::of(schedule, data.bytes()), reduction.commutes) {
        ReduceScatter::Empty => skip(schedule),
        ReduceScatter::NodeAware => {
            Box::pin(node_aware(Team::new(schedule)?, data, result, counts, reduction)).await
        }
        ReduceScatter::Pairwise if data.base() != result.base() => {
            pairwise(Team::new(schedule)?, &blocks(data), result, reduction).await
        }
        ReduceScatter::Pairwise => {
            let (team, aside) = (Team::new(schedule)?, schedule.scratch_like(result)?);
            pairwise(team, &blocks(data), &aside, reduction).await?;
            aside.copy_to(result)
        }
        ReduceScatter::Allreduce => {
            let (total, first) =
                (schedule.scratch_like(data)?, counts[..schedule.object().rank].iter().sum());
            allreduce(schedule, data, &total, reduction).await?;
            total.part(first, counts[schedule.object().rank]).copy_to(result)
        }
        ReduceScatter::ReduceThenScatter => {
            let team = Team::new(schedule)?;
            let mut total = reduce::to_first(team, data, reduction).await?;
            if let Some(ours) = total.take_if(|_| team.is_inter()) {
                team.peers().sendrecv(0, &ours, 0, total.insert(schedule.scratch_like(data)?)).await?;
            }
            let role = Role::Within { root: 0, is_root: total.is_some() };
            scatter::linear(team, role, &total.as_deref().map_or_else(Blocks::none, blocks), result).await
        }
    }
}

/// Each node reduces its operands, its leader gets the totals of its ranks' blocks from the others, and scatters them. The
/// ranks are in the order of their nodes.
async fn node_aware<'s>(
    team: Team<'s>,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    counts: &[usize],
    reduction: &Reduction,
) -> Result<()> {
    let levels = Levels::of(team, None);
    let (total, mut shares) = (reduce::to_first(levels.node, data, reduction).await?, Blocks::none());
    if let Some((leaders, total)) = levels.leaders.zip(total.as_deref()) {
        let counts_on = |node| counts[levels.ranks_on(node)].iter().copied();
        let by_node = Blocks::runs(total, (0..leaders.size()).map(|node| counts_on(node).sum()));
        let own = by_node.get(leaders.rank());
        pairwise(leaders, &by_node, &own, reduction).await?;
        shares = Blocks::runs(&own, counts_on(leaders.rank()));
    }
    scatter::linear(levels.node, Role::Within { root: 0, is_root: total.is_some() }, &shares, result).await
}

/// Each rank sends to each other in turn. It takes two ranks or more, and an operation that commutes.
/// `result` is this rank's block of `data`, or apart from all of it.
pub(super) async fn pairwise<'s>(
    team: Team<'s>,
    data: &Blocks<'s>,
    result: &Buffer<'s>,
    reduction: &Reduction,
) -> Result<()> {
    let mut ours = &data.get(team.rank());
    for distance in 1..team.size() {
        let send = team.send(team.ahead(distance), &data.get(team.ahead(distance)))?;
        reduction.absorb(team, team.behind(distance), ours, result).await?;
        send.await?;
        ours = result;
    }
    Ok(())
}
