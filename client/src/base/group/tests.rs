//! Groups behave as plain lists do, whichever form they are kept in.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::Class;

fn group(numbers: &[u32]) -> Group {
    Group::from_procs(numbers.iter().copied().map(Proc))
}

fn list() -> impl Strategy<Value = Vec<u32>> {
    let progression =
        (0..10u32, 1..4usize, 0..12usize, any::<bool>()).prop_map(|(first, step, len, down)| {
            let mut list: Vec<_> = (first..).step_by(step).take(len).collect();
            if down {
                list.reverse();
            }
            list
        });
    prop_oneof![progression, prop::sample::subsequence((0..45).collect::<Vec<_>>(), 0..40).prop_shuffle()]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_group_is_its_list(list in list()) {
        let group = group(&list);
        prop_assert!(group.procs().map(|proc| proc.0).eq(list.iter().copied()));
        prop_assert_eq!(group.members(), &list.iter().copied().map(Proc).collect());
        for number in 0..50 {
            prop_assert_eq!(group.rank_of(Proc(number)), list.iter().position(|&other| other == number));
        }
    }

    #[test]
    fn parts_of_a_group_keep_its_order(list in list(), first in 0..5usize, step in 1..4usize) {
        let part: Vec<_> = list.iter().copied().skip(first).step_by(step).collect();
        let (whole, expected) = (group(&list), group(&part));
        prop_assert_eq!(&whole.slice(Ranks { first, step, len: part.len() }), &expected);
        prop_assert_eq!(&whole.restricted_to(expected.members()), &expected);
        prop_assert_eq!(whole.reversed(), Group::from_procs(whole.procs().rev()));
    }

    #[test]
    fn set_operations_keep_the_first_groups_order(a in list(), b in list()) {
        let (both, only_a): (Vec<u32>, Vec<u32>) = a.iter().partition(|number| b.contains(number));
        let all: Vec<_> = a.iter().chain(b.iter().filter(|number| !a.contains(number))).copied().collect();
        let (first, second) = (group(&a), group(&b));
        prop_assert_eq!(first.union(&second)?, group(&all));
        prop_assert_eq!(first.intersection(&second)?, group(&both));
        prop_assert_eq!(first.difference(&second)?, group(&only_a));
        prop_assert_eq!(first.digest() == second.digest(), a == b);
    }
}

#[test]
fn a_regular_group_has_no_table_however_it_was_made() -> Result<()> {
    let world = Group::range(0..100_000);
    let odd = world.range_incl(&[(1, 100_000, 2)])?;
    assert!(matches!(odd.shared.list, ProcList::Progression { first: 1, step: 2, len: 50_000 }));
    assert_eq!(odd.digest(), world.range_excl(&[(99_998, 0, -2)])?.digest());
    assert_eq!(world.excl(&[])?.digest(), world.digest());
    assert_eq!(Group::range(7..7), world.incl(&[])?);
    assert_eq!(world.translate(7, &odd)?, Some(3));
    assert_eq!(world.translate(8, &odd)?, None);
    Ok(())
}

#[test]
fn the_world_of_a_large_job_that_is_mapped_by_node_has_no_table() {
    let nodes: Vec<_> = (0..5000).map(|rank| outrigger_proto::Node(rank % 7)).collect();
    let job = Placement::of_ranks(&nodes).starting_at(Proc(30));
    let (world, listed) = (Group::of_job(&job, None), Group::from_procs(job.by_rank()));
    assert!(matches!(world.shared.list, ProcList::Cyclic { .. }));
    assert!(world == listed && world.digest() == listed.digest() && world.procs().eq(job.by_rank()));
    assert!(world.procs().enumerate().all(|(rank, proc)| world.rank_of(proc) == Some(rank)));
    assert_eq!((world.members().hull(), world.rank_of(Proc(5030))), (30..5030, None));
}

#[test]
fn the_world_of_a_large_irregular_job_reads_the_tables_of_its_node() {
    use std::os::fd::AsFd;

    let nodes: Vec<_> =
        (0..7).chain((7..50_000).map(|rank| rank % 11 % 7)).map(outrigger_proto::Node).collect();
    let placement = Placement::of_ranks(&nodes).starting_at(Proc(30)).with_spares(1, 10);
    let (shared, file) = outrigger_proto::placement::SharedPlacement::create(&placement).unwrap();
    let (job, by_rank) =
        shared.open(file.as_ref().map(|file| file.as_fd().try_clone_to_owned().unwrap())).unwrap();
    let (world, listed) = (Group::of_job(&job, by_rank), Group::from_procs(placement.by_rank()));
    assert!(matches!(world.shared.list, ProcList::Job(_)));
    assert!(world == listed && world.digest() == listed.digest() && world != listed.reversed());
    assert!(world.procs().enumerate().all(|(rank, proc)| world.rank_of(proc) == Some(rank)));
    assert_eq!((world.members(), world.rank_of(Proc(29))), (listed.members(), None));
    assert_eq!(world.rank_of(Proc(job.originals().end)), None);
    assert!(world.shared.index.get().is_none());
}

#[test]
fn order_tells_identical_from_similar() {
    let first = group(&[1, 2, 3]);
    assert_eq!(first.compare(&Group::range(1..4)), Comparison::Identical);
    assert_eq!(first.compare(&group(&[3, 1, 2])), Comparison::Similar);
    assert_eq!(first.compare(&group(&[1, 2, 4])), Comparison::Unequal);
}

#[test]
fn bad_ranks_and_ranges_are_refused() {
    let world = Group::range(0..4);
    let class = |made: Result<Group>| made.unwrap_err().class();
    assert_eq!(class(world.incl(&[1, 1])), Class::Rank);
    assert_eq!(class(world.excl(&[4])), Class::Rank);
    assert_eq!(class(world.range_incl(&[(-1, 2, 1)])), Class::Rank);
    assert_eq!(class(world.range_incl(&[(0, isize::MAX, 1)])), Class::Rank);
    assert_eq!(class(world.range_excl(&[(0, 2, 2), (2, 3, 1)])), Class::Rank);
    assert_eq!(class(world.range_incl(&[(0, 3, 0)])), Class::Arg);
    assert_eq!(class(world.range_incl(&[(3, 0, 1)])), Class::Arg);
    assert_eq!(world.translate(4, &world).unwrap_err().class(), Class::Rank);
}

#[test]
fn derived_groups_stay_in_their_session() -> Result<()> {
    let ours = Group::range(0..4).in_session(3);
    assert_eq!(ours.incl(&[2])?.session(), 3);
    assert_eq!(Group::empty().union(&ours)?.session(), 3);
    assert_eq!(ours.difference(&Group::empty())?.session(), 3);
    assert_eq!(ours.union(&Group::range(0..4)).unwrap_err().class(), Class::Group);
    Ok(())
}
