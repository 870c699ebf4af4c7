//! The group of a split's child, from its [posts](outrigger_proto::split).
//!
//! Where the daemons have combined those into formulas, it is worked out from these, and no member is looked at.

use std::ops::Range;

use outrigger_proto::control::Posts;
use outrigger_proto::split::{Formulas, SplitPost, SplitRule};
use outrigger_proto::{Members, Proc};
use smallvec::SmallVec;
use zerocopy::FromBytes;

use super::Group;

/// The members of `side` that lie in `range` and posted `colour`, ordered by key and then by rank.
pub(crate) fn with_colour(posts: &Posts, side: &Group, colour: u32, range: &[Range<u32>; 2]) -> Group {
    let mut found = SmallVec::<[(i32, u32, Proc); 16]>::new();
    for (value, posters) in posts {
        match SplitPost::read_from_bytes(value) {
            Ok(post) if post.colour == colour => {
                let spares =
                    (!range[1].is_empty()).then(|| posters.within(range[1].clone())).into_iter().flatten();
                let posters =
                    posters.within(range[0].clone()).chain(spares).filter(|&proc| side.contains(proc));
                found.extend(posters.map(|proc| (post.key, post.rank, proc)));
            }
            Err(_) if value.len() == size_of::<SplitRule>() => {
                return by_formulas(posts, side, colour, range);
            }
            _ => {}
        }
    }
    ordered(&mut found, side)
}

fn ordered(found: &mut [(i32, u32, Proc)], side: &Group) -> Group {
    found.sort_unstable();
    Group::from_procs(found.iter().map(|&(.., proc)| proc)).in_session(side.session())
}

#[inline(never)]
fn by_formulas(posts: &Posts, side: &Group, colour: u32, range: &[Range<u32>; 2]) -> Group {
    let eligible = side.members().intersection(&Members::from_runs(range.clone()));
    // The last ranks that were asked for, with their processes. Many entries ask for the same.
    let mut last = None;
    let parts = posts.iter().filter_map(|(value, posters)| {
        let rule = SplitRule::read(value)?;
        let (ranks, posters) = (rule.colour.ranks_with(colour, side.size()), posters.intersection(&eligible));
        let members = if ranks.len == side.size() {
            posters
        } else {
            last.take_if(|(known, _)| *known != ranks);
            posters.intersection(last.get_or_insert_with(|| (ranks, side.slice(ranks))).1.members())
        };
        (!members.is_empty()).then_some((rule.key, members))
    });
    let parts: Vec<(Formulas, Members)> = parts.collect();
    let Some(&(first, _)) = parts.first() else { return Group::empty().in_session(side.session()) };
    let rank_of = |proc| side.rank_of(proc).expect("it is of this side");

    if let Some(keys) = parts.iter().try_fold(first, |all, (keys, _)| all.join(keys)) {
        let by_rank = side.restricted_to(&Members::union_of(parts.iter().map(|(_, members)| members)));
        if keys.never_fall(rank_of(by_rank.proc(0)), rank_of(by_rank.proc(by_rank.size() - 1))) {
            return by_rank;
        } else if keys.always_fall() {
            return by_rank.reversed();
        }
    }
    let found = parts.iter().flat_map(|(keys, members)| {
        members.iter().map(|proc| (keys.at(rank_of(proc)) as i32, rank_of(proc) as u32, proc))
    });
    ordered(&mut found.collect::<Vec<_>>(), side)
}
