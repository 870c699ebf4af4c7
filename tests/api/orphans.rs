//! No one waits for ever on a child that another member never makes.

use outrigger::{Class, Comm, Immediate, Info, Result};

use crate::job::ranks;
use crate::support::{await_revoke, failure, kill, members, receive};

/// Unlike `dup`, it does not wait for the other members.
fn idup(parent: &Comm) -> Result<Comm> {
    parent.idup(Immediate, &Info::new())?.wait()
}

/// Rank 0 makes what `make` makes. Rank 1 revokes the parent instead.
fn revoked_for_want_of_a_member(make: impl Fn(&Comm) -> Result<Vec<Comm>>) {
    ranks(2).run(|world| {
        let parent = world.dup()?;
        let whole = parent.dup()?;
        let orphans = if world.rank() == 0 { make(&parent)? } else { Vec::new() };
        world.barrier()?;
        if world.rank() == 1 {
            parent.revoke();
        }
        for orphan in &orphans {
            assert_eq!(failure(receive(orphan, 1 - orphan.rank(), 0)), Some(Class::Revoked));
        }
        assert_eq!([members(&parent.shrink()?)?, members(&whole)?], [[0, 1]; 2]);
        Ok(())
    });
}

#[test]
fn children_of_every_local_constructor_are_revoked() {
    revoked_for_want_of_a_member(|parent| {
        let reversed = parent.group().incl(&[1, 0])?;
        let others = [
            parent.icreate(Immediate, &reversed)?.wait()?,
            parent.icreate_group(Immediate, &reversed, 3)?.wait()?,
            parent.icreate_group(Immediate, &reversed, 4)?.wait()?,
            parent.icart_create(Immediate, &[2], &[true])?.wait()?,
        ];
        others.into_iter().flatten().map(Ok).chain((0..100).map(|_| idup(parent))).collect()
    });
}

#[test]
fn a_blocking_constructor_that_a_revoke_meets_leaves_no_one_waiting_on_its_child() {
    ranks(4).run(|world| {
        for turn in 0..200 {
            let parent = world.dup()?;
            world.barrier()?;
            let child = match turn % 2 {
                0 => parent.dup(),
                _ => parent.create_group(parent.group(), turn).map(Option::unwrap),
            };
            if world.rank() == turn as usize / 2 % 4 {
                parent.revoke();
            }
            let outcome = child.as_ref().map_err(Clone::clone).and_then(members);
            assert!(outcome == Ok(vec![0, 1, 2, 3]) || failure(outcome) == Some(Class::Revoked));
            world.barrier()?;
        }
        Ok(())
    });
}

#[test]
fn descendants_are_revoked_to_any_depth() {
    revoked_for_want_of_a_member(|parent| {
        let mut line = vec![idup(parent)?];
        for depth in 0..5 {
            line.push(idup(&line[depth])?);
        }
        Ok(line)
    });
}

#[test]
fn a_grandchild_is_revoked_though_its_parent_has_been_freed() {
    revoked_for_want_of_a_member(|parent| Ok(vec![idup(&idup(&idup(parent)?)?)?]));
}

#[test]
fn a_child_of_a_split_works_or_is_revoked() {
    ranks(3).run(|world| {
        for turn in 0..30 {
            let parent = world.dup()?;
            let split = parent.isplit(Immediate, Some(0), 0)?;
            if world.rank() == turn % 3 {
                parent.revoke();
            }
            let child = split.wait().map(Option::unwrap);
            let grandchild = child.as_ref().ok().map(idup);
            if world.agree(child.is_ok().into())?.into_result()? == 1 {
                assert_eq!([members(&child?)?, members(&grandchild.unwrap()?)?], [[0, 1, 2]; 2]);
                continue;
            }
            for orphan in [child].into_iter().chain(grandchild) {
                assert_eq!(failure(orphan.and_then(|orphan| members(&orphan))), Some(Class::Revoked));
            }
        }
        Ok(())
    });
}

#[test]
fn an_orphan_of_a_split_communicator_is_revoked_and_its_sibling_is_not() {
    ranks(4).run(|world| {
        let half = world.split(Some(world.rank() as u32 % 2), 0)?.unwrap();
        let child = (world.rank() != 2).then(|| idup(&half)).transpose()?;
        world.barrier()?;
        match world.rank() {
            0 => await_revoke(&child.unwrap()),
            2 => half.revoke(),
            _ => assert_eq!(members(&child.unwrap())?, [1, 3]),
        }
        Ok(())
    });
}

#[test]
fn a_child_is_revoked_when_a_death_stops_a_live_member_from_making_it() {
    ranks(3).losing(1).run(|world| {
        let pair = world.group().incl(&[0, 1])?;
        let made_early =
            (world.rank() == 0).then(|| world.icreate(Immediate, &pair)?.wait()).transpose()?.flatten();
        kill(world, 2);
        match made_early {
            Some(orphan) => assert_eq!(failure(receive(&orphan, 1, 0)), Some(Class::Revoked)),
            None => assert_eq!(failure(world.create(&pair)), Some(Class::ProcFailed)),
        }
        assert_eq!(members(&world.shrink()?)?, [0, 1]);
        Ok(())
    });
}
