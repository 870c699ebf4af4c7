use std::sync::atomic::Ordering::Relaxed;

use super::*;

/// The pools of three ranks, as the daemon and each rank have them.
fn node() -> (Pools, [Pools; 3]) {
    let daemon = Pools::create(3).unwrap();
    let ranks = [(); 3].map(|()| Pools::open(daemon.file().try_clone_to_owned().unwrap(), 3));
    (daemon, ranks)
}

/// An extent of rank 0 whose first byte is 7.
fn extent(pools: &Pools) -> Extent {
    let extent = pools.grow(LocalRank(0), 1 << 20, false).unwrap();
    // SAFETY: an extent is not empty.
    unsafe { extent.address().write(7) };
    extent
}

fn first_byte(address: *mut u8) -> u8 {
    // SAFETY: the tests pass the addresses of live mappings.
    unsafe { address.read_volatile() }
}

#[test]
fn an_offset_names_the_same_word_in_every_mapping() {
    let (ours, [theirs, ..]) = node();
    for offset in Pools::chunks().take(4).map(|chunk| chunk.start + GRAIN as u64) {
        ours.words(LocalRank(1), offset, 1).unwrap()[0].store(7, Relaxed);
        assert_eq!(theirs.words(LocalRank(1), offset, 1).unwrap()[0].load(Relaxed), 7);
        assert_eq!(theirs.words(LocalRank(0), offset, 1).unwrap()[0].load(Relaxed), 0);
        let address = ours.address(LocalRank(1), offset..offset + 8).unwrap();
        assert_eq!(ours.offset_of(LocalRank(1), address), Some(offset));
        ours.release(LocalRank(1), offset..offset + GRAIN as u64).unwrap();
        assert_eq!(theirs.words(LocalRank(1), offset, 1).unwrap()[0].load(Relaxed), 0);
    }
}

#[test]
fn bytes_outside_a_part_are_refused() {
    let (pools, _) = node();
    let extent = extent(&pools);
    for Range { start, end } in [Pools::chunks().next().unwrap(), extent.offsets()] {
        for bytes in [0..8, 8..16, end - 4..end + 4, start + 8..start, u64::MAX - 8..u64::MAX] {
            assert!(!pools.contains(LocalRank(0), &bytes) && pools.view(LocalRank(0), bytes, None).is_err());
        }
        assert!(pools.contains(LocalRank(0), &(start..end)) && !pools.contains(LocalRank(3), &(start..end)));
    }
    let offsets = extent.offsets();
    drop(extent);
    assert!(!pools.contains(LocalRank(0), &offsets));
}

#[test]
fn a_view_can_be_aligned_beyond_a_page() {
    let (daemon, [owner, ..]) = node();
    let extent = extent(&owner);
    let view = daemon.view(LocalRank(0), extent.offsets(), None).unwrap().aligned(1 << 30).unwrap();
    assert_eq!((view.address().addr() % (1 << 30), first_byte(view.address())), (0, 7));
    assert_eq!(first_byte(daemon.map(LocalRank(0), extent.offsets()).unwrap().as_mut_ptr()), 7);
}

#[test]
fn a_dead_ranks_extent_is_released_by_the_last_to_let_go() {
    let (daemon, [owner, first, second]) = node();
    let [unused, accessed, lent, lent_to_the_next] = [(); 4].map(|()| extent(&owner));
    let view = |pools: &Pools, user, extent: &Extent| {
        pools.view(LocalRank(0), extent.offsets(), Some(LocalRank(user)))
    };
    let views = [view(&first, 1, &accessed), view(&first, 1, &lent), view(&second, 2, &lent_to_the_next)];
    let [_accessing, lending, never_dropped] = views.map(Result::unwrap);
    lending.lend();
    never_dropped.lend();
    let contents =
        || [&unused, &accessed, &lent, &lent_to_the_next].map(|extent| first_byte(extent.address()));

    daemon.mark_dead(LocalRank(0));
    assert_eq!(contents(), [0, 7, 7, 7]);
    assert!(view(&first, 1, &unused).is_err());
    first.stop_using(LocalRank(1), LocalRank(0));
    assert_eq!(contents(), [0, 0, 7, 7]);
    drop(lending);
    assert_eq!(contents(), [0, 0, 0, 7]);
    daemon.mark_dead(LocalRank(2));
    assert_eq!(contents(), [0; 4]);
}
