//! A set of strides behaves as a plain set does.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// The union of a few strides, so that these overlap, touch and continue each other.
fn model() -> impl Strategy<Value = BTreeSet<Proc>> {
    let stride = (0..40u32, 1..4u32, 1..7u32, 1..12u32).prop_map(|(start, width, period, count)| {
        (0..count).flat_map(move |index| start + index * period..start + index * period + width).map(Proc)
    });
    prop::collection::vec(stride, 0..4).prop_map(|strides| strides.into_iter().flatten().collect())
}

fn set<'a>(procs: impl IntoIterator<Item = &'a Proc>) -> Members {
    procs.into_iter().copied().collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..ProptestConfig::default() })]

    #[test]
    fn behaves_as_a_set(model in model(), from in 0..100u32, to in 0..100u32) {
        let members = set(&model);
        prop_assert!(members.iter().eq(model.iter().copied()));
        prop_assert_eq!(members.len(), model.len());
        prop_assert_eq!(members.contains(Proc(from)), model.contains(&Proc(from)));
        let inside = model.iter().copied().filter(|proc| (from..to).contains(&proc.0));
        prop_assert!(members.within(from..to).eq(inside.clone()));
        prop_assert!(members.runs_within(from..to).flatten().map(Proc).eq(inside));
        let wire = postcard::to_stdvec(&members).unwrap();
        prop_assert_eq!(postcard::from_bytes::<Members>(&wire).unwrap(), members);
    }

    #[test]
    fn operations_give_the_one_form_of_their_result(a in model(), b in model()) {
        let (first, second) = (set(&a), set(&b));
        let (either, both) = (first.union(&second), first.intersection(&second));
        prop_assert_eq!(&either, &set(a.union(&b)));
        prop_assert_eq!(&both, &set(a.intersection(&b)));
        prop_assert_eq!(first.includes(&second), b.is_subset(&a));
        prop_assert!(either.includes(&first) && second.includes(&both));
    }
}

#[test]
fn the_pieces_of_a_long_stride_join_into_one() {
    let thirds = |first, len| Members::progression(Proc(first), 3, len);
    let whole = Members::union_of([&thirds(1, 1), &thirds(3_000_004, 1_000_000), &thirds(4, 1_000_000)]);
    assert_eq!(whole, thirds(1, 2_000_001));
    assert_eq!(whole.as_progression(), Some((Proc(1), 3)));
    assert_eq!(whole.intersection(&Members::progression(Proc(2), 1, 3_000_000)), thirds(4, 1_000_000));
    assert!(postcard::to_stdvec(&whole).unwrap().len() < 10);
}

#[test]
fn strides_that_overlap_or_overflow_are_refused() {
    let read = |strides: &[(u32, u32, u32, u32)]| {
        postcard::from_bytes::<Members>(&postcard::to_stdvec(strides).unwrap())
    };
    assert_eq!(read(&[(0, 1, 2, 2), (4, 1, 0, 1)]), Ok(Members::progression(Proc(0), 2, 3)));
    for bad in [(9, 0, 0, 1), (9, 1, 0, 0), (9, 2, 2, 2), (9, 1, 1 << 31, 3), (3, 1, 0, 1)] {
        assert!(read(&[(0, 1, 2, 2), bad]).is_err(), "{bad:?}");
    }
}
