//! Intercommunicators. Those here join the even ranks of the job to the odd ones.

use outrigger::errhandler::Errhandler;
use outrigger::{Blocking, Class, Comm, Info, Peer, Result};

use crate::job::ranks;
use crate::support::{await_revoke, failure, kill, members, receive};

fn evens_and_odds(world: &Comm) -> Result<Comm> {
    let side = world.rank() % 2;
    let half = world.split(Some(side as u32), 0)?.unwrap();
    half.intercomm(0, Some((world, 1 - side)), 5)
}

#[test]
fn ranks_of_messages_name_the_other_side() {
    ranks(5).run(|world| {
        let (inter, is_even) = (evens_and_odds(world)?.dup()?, world.rank() % 2 == 0);
        assert_eq!((inter.size(), inter.peer_count()), if is_even { (3, 2) } else { (2, 3) });
        (0..inter.peer_count()).try_for_each(|peer| inter.send(&world.rank(), peer, 0))?;
        for _ in 0..inter.peer_count() {
            let mut sender = 0usize;
            assert_eq!(inter.recv(&mut sender, Peer::Any, 0)?.source, Peer::Rank(sender / 2));
            assert_eq!(sender % 2 == 1, is_even);
        }
        Ok(inter.barrier()?)
    });
}

#[test]
fn a_merge_puts_the_high_side_last() {
    ranks(5).run(|world| {
        let inter = evens_and_odds(world)?;
        assert_eq!(members(&inter.merge(world.rank() % 2 == 0)?)?, [1, 3, 0, 2, 4]);
        assert_eq!(members(&inter.merge(world.rank() % 2 == 1)?)?, [0, 2, 4, 1, 3]);
        assert_eq!(failure(world.merge(true)), Some(Class::Comm));
        Ok(())
    });
}

#[test]
fn a_split_pairs_the_colours_that_both_sides_have() {
    ranks(5).run(|world| {
        let inter = evens_and_odds(world)?;
        let pair = inter.split(Some(inter.rank() as u32), 0)?;
        assert_eq!(pair.is_none(), world.rank() == 4);
        if let Some(pair) = pair {
            pair.send(&world.rank(), 0, 0)?;
            assert_eq!(receive(&pair, 0, 0)?, world.rank() ^ 1);
        }
        Ok(())
    });
}

#[test]
fn two_groups_meet_without_a_parent() {
    ranks(4).run(|world| {
        let side = |first| world.group().incl(&[first, first + 2]);
        let (ours, theirs) = (side(world.rank() % 2)?, side(1 - world.rank() % 2)?);
        let (info, handler) = (Info::new(), Errhandler::Return);
        let inter =
            Comm::iintercomm_from_groups(Blocking, (&ours, 1), Some((&theirs, 1)), "pair", &info, handler)?;
        assert_eq!(inter.remote_group()?, &theirs);
        assert_eq!(members(&inter.merge(world.rank() % 2 == 1)?)?, [0, 2, 1, 3]);
        Ok(())
    });
}

#[test]
fn an_agreement_gives_each_side_the_flag_of_the_other() {
    ranks(4).run(|world| {
        let flag = evens_and_odds(world)?.agree(!(1 << world.rank()))?.into_result()?;
        assert_eq!(flag, if world.rank() % 2 == 0 { !0b1010 } else { !0b0101 });
        Ok(())
    });
}

#[test]
fn a_revoke_reaches_both_sides_and_a_shrink_keeps_them() {
    ranks(5).losing(1).run(|world| {
        let inter = evens_and_odds(world)?;
        kill(world, 0);
        if world.rank() == 3 {
            inter.revoke();
        }
        await_revoke(&inter);
        let shrunk = inter.shrink()?;
        assert_eq!((shrunk.size(), shrunk.peer_count()), (2, 2));
        assert_eq!(members(&shrunk.merge(world.rank() % 2 == 1)?)?, [2, 4, 1, 3]);
        Ok(())
    });
}
