//! Combined posts say of each rank what it has posted, and those of a split by rank are few.

use super::*;
use crate::Proc;

type Choice = fn(u32) -> (u32, i32);

const SIZE: u32 = 601;

/// Combines the posts on nodes of seven ranks, then those of five nodes, and then all.
fn combined(choice: impl Fn(u32) -> (u32, i32)) -> Posts {
    let post = |rank| {
        let (colour, key) = choice(rank);
        let value = [SplitPost { rank, colour, key }.as_bytes(), &[u8::from(rank == 99)]].concat();
        vec![(Value::from_slice(&value), Members::one(Proc(rank)))]
    };
    let merge = |parts: &[Posts]| {
        let mut combined = Posts::new();
        combine(&mut parts.iter().flatten().collect(), &mut combined);
        combined
    };
    let level = |parts: Vec<Posts>, width: usize| parts.chunks(width).map(merge).collect::<Vec<_>>();
    let posts = merge(&level(level((0..SIZE).map(post).collect(), 7), 5));

    assert_eq!(posts.iter().map(|(_, posters)| posters.len()).sum::<usize>(), SIZE as usize);
    for (value, posters) in &posts {
        assert_eq!(value.last(), Some(&posters.contains(Proc(99)).into()));
        let rule = SplitRule::of_value(value).unwrap();
        for Proc(rank) in posters.iter() {
            let (colour, key) = choice(rank);
            assert_eq!(
                (rule.colour.at(rank as usize), rule.key.at(rank as usize)),
                (colour.into(), key.into())
            );
            for asked in [colour, colour ^ 1, u32::MAX - 7] {
                let Ranks { first, step, len } = rule.colour.ranks_with(asked, SIZE as usize);
                assert_eq!((0..len).any(|index| first + index * step == rank as usize), asked == colour);
            }
        }
    }
    posts
}

#[test]
fn a_split_by_rank_is_a_few_entries() {
    let choices: [(Choice, usize); 9] = [
        (|rank| (5, rank as i32), 1),
        (|rank| (rank, 0), 1),
        (|rank| (rank / 2, rank as i32), 1),
        (|rank| (rank % 2, -(rank as i32)), 2),
        (|rank| (rank / 25, (rank % 25) as i32), 1),
        (|rank| (rank % 25, (rank / 25) as i32), 1),
        (|rank| ((rank < SIZE / 2).into(), rank as i32), 2),
        (|rank| ((rank >= SIZE / 2).into(), rank as i32), 2),
        (|rank| (rank / 10 % 3, rank as i32), 3),
    ];
    for (index, (choice, most)) in choices.into_iter().enumerate() {
        assert!(combined(choice).len() <= most, "split {index}");
    }
}

#[test]
fn any_posts_keep_their_meaning() {
    for seed in 0..20 {
        combined(|rank| {
            let mut rng = fastrand::Rng::with_seed(seed << 32 | u64::from(rank));
            let colours = [rng.u32(..3), rank / 4, rank % 9, u32::MAX];
            let keys = [rng.i32(-2..3), rank as i32, i32::MIN, i32::MAX];
            let mut pick =
                |usual: u64| if rng.u64(..20) < seed { rng.usize(..4) } else { usual as usize % 4 };
            (colours[pick(seed)], keys[pick(seed / 4)])
        });
    }
}

#[test]
fn a_rank_gets_only_the_entries_of_its_colour_and_none_if_a_member_is_absent() {
    let posts = combined(|rank| (1000 + rank / 3, 0));
    let own = [SplitPost { rank: 4, colour: 1001, key: 0 }.as_bytes(), &[0]].concat();
    let posters = |size| {
        let excerpt = Excerpts::of(&posts, &Members::progression(Proc(0), 1, size))
            .unwrap()
            .for_colour(colour_of(&own));
        assert_eq!(excerpt[0].0[..], [1]);
        excerpt.iter().map(|(_, posters)| posters.hull()).collect::<Vec<_>>()
    };
    assert_eq!(posters(SIZE), [0..SIZE, 3..6]);
    assert_eq!(posters(SIZE + 1).len(), 1);
}
