//! Which receive gets which message: order, wildcards, probes and cancelling.

use outrigger::{ANY_TAG, Peer, Result, SendMode, scope, wait_all};

use crate::job::ranks;
use crate::support::{LARGE, await_cue, give_cue, members, noise, receive};

#[test]
fn small_messages_do_not_overtake_large_ones() {
    ranks(2).run(|world| {
        let sizes = [LARGE, 1, 70_000, 0, 5000, LARGE, 2];
        let messages = sizes.map(|size| noise(size, size));
        if world.rank() == 0 {
            return scope(|scope| {
                let sends = messages.iter().map(|message| world.isend(scope, message, 1, 0));
                let sent = wait_all(&mut sends.collect::<Result<Vec<_>>>()?);
                Ok(sent.into_iter().try_for_each(|status| status.map(drop))?)
            });
        }
        let mut room = vec![0; LARGE];
        for message in messages {
            let bytes = world.recv(&mut room, Peer::Any, ANY_TAG)?.bytes;
            assert!(room[..bytes] == message);
        }
        Ok(())
    });
}

#[test]
fn a_tag_picks_its_message_from_any_depth() {
    ranks(2).run(|world| {
        if world.rank() == 0 {
            return Ok((0..1000usize).try_for_each(|value| world.send(&value, 1, value as i32 % 500))?);
        }
        for tag in (250..500).rev() {
            assert_eq!([receive(world, 0, tag as i32)?, receive(world, 0, tag as i32)?], [tag, tag + 500]);
        }
        for expected in (0..250).chain(500..750) {
            let mut value = 0usize;
            world.recv(&mut value, Peer::Any, ANY_TAG)?;
            assert_eq!(value, expected);
        }
        Ok(())
    });
}

#[test]
fn the_earliest_receive_that_fits_gets_a_message() {
    ranks(2).run(|world| {
        let mut random = fastrand::Rng::with_seed(1);
        let tags: Vec<_> = (0..300).map(|_| random.i32(0..5)).collect();
        // A receive for each message, then wildcards for those that others have robbed.
        let mut wanted: Vec<_> = tags.iter().map(|&tag| (random.u8(0..4) > 0).then_some(tag)).collect();
        random.shuffle(&mut wanted);
        wanted.extend([ANY_TAG; 300]);
        if world.rank() == 0 {
            world.barrier()?;
            tags.iter().enumerate().try_for_each(|(index, &tag)| world.send(&index, 1, tag))?;
            return Ok(world.dup()?.send(&0usize, 1, 0)?);
        }
        let mut expected = vec![usize::MAX; wanted.len()];
        let mut got = expected.clone();
        for (index, &tag) in tags.iter().enumerate() {
            let fits = |&at: &usize| expected[at] == usize::MAX && wanted[at].is_none_or(|want| want == tag);
            let earliest = (0..wanted.len()).find(fits).unwrap();
            expected[earliest] = index;
        }
        scope(|scope| {
            let mut source = || if random.bool() { Peer::Any } else { Peer::Rank(0) };
            let posts =
                got.iter_mut().zip(&wanted).map(|(room, &tag)| world.irecv(scope, room, source(), tag));
            let _cancelled_unless_matched = posts.collect::<Result<Vec<_>>>()?;
            world.barrier()?;
            receive(&world.dup()?, 0, 0)
        })?;
        assert_eq!(got, expected);
        Ok(())
    });
}

#[test]
fn a_wildcard_keeps_each_senders_order_and_names_the_sender() {
    ranks(4).run(|world| {
        if world.rank() > 0 {
            return Ok((0..200).try_for_each(|turn| world.send(&world.rank(), 0, turn))?);
        }
        let mut turns = [0; 4];
        for _ in 0..600 {
            let mut sender = 0;
            let status = world.recv(&mut sender, Peer::Any, ANY_TAG)?;
            assert_eq!((status.source, status.tag), (Peer::Rank(sender), Some(turns[sender])));
            turns[sender] += 1;
        }
        Ok(())
    });
}

#[test]
fn a_wildcard_sees_neither_collectives_nor_other_communicators() {
    ranks(2).run(|world| {
        let (other, peer) = (world.dup()?, 1 - world.rank());
        let mut room = 0usize;
        scope(|scope| {
            let mut wildcard = world.irecv(scope, &mut room, Peer::Any, ANY_TAG)?;
            other.send(&1usize, peer, 0)?;
            assert_eq!(members(world)?, [0, 1]);
            assert_eq!(receive(&other, peer, 0)?, 1);
            assert!(wildcard.test().is_none());
            Ok(())
        })
    });
}

#[test]
fn a_probe_leaves_its_message_and_a_claim_takes_it() {
    ranks(2).run(|world| {
        for size in [3, LARGE] {
            let message = noise(0, size);
            if world.rank() == 0 {
                scope(|scope| {
                    let first = world.isend(scope, &message, 1, 4)?;
                    world.send(&9usize, 1, 4).and(first.wait())
                })?;
            } else {
                let status = world.probe(Peer::Any, ANY_TAG)?;
                assert_eq!((status.source, status.tag, status.bytes), (Peer::Rank(0), Some(4), size));
                assert_eq!((world.try_probe(0, 4)?, world.try_probe(0, 5)?), (Some(status), None));
                let (claimed, _) = world.try_claim(0, 4)?.unwrap();
                assert_eq!(receive(world, 0, 4)?, 9);
                let mut room = vec![0; size];
                assert_eq!(claimed.recv(&mut room)?, status);
                assert!(room == message);
            }
            world.barrier()?;
        }
        Ok(())
    });
}

#[test]
fn a_cancelled_receive_leaves_the_message_for_the_next() {
    ranks(2).run(|world| {
        let (peer, mut room) = (1 - world.rank(), 0usize);
        let status = scope(|scope| {
            let mut request = world.irecv(scope, &mut room, peer, 0)?;
            request.cancel().and(request.wait())
        })?;
        assert!(status.cancelled);
        world.barrier()?;
        world.send(&6usize, peer, 0)?;
        assert_eq!((receive(world, peer, 0)?, room), (6, 0));
        Ok(())
    });
}

#[test]
fn an_unmatched_send_is_cancelled_while_its_receiver_is_away() {
    ranks(2).run(|world| {
        if world.rank() == 1 {
            await_cue("cancelled");
            assert_eq!(receive(world, 0, 0)?, 8);
            return Ok(());
        }
        for (mode, message) in [(SendMode::Synchronous, vec![1u8]), (SendMode::Standard, vec![1; LARGE])] {
            let status = scope(|scope| {
                let mut request = world.isend_in(scope, mode, &message, 1, 0)?;
                request.cancel().and(request.wait())
            })?;
            assert!(status.cancelled);
        }
        give_cue("cancelled");
        Ok(world.send(&8usize, 1, 0)?)
    });
}

#[test]
fn a_send_that_races_its_cancel_is_either_received_or_cancelled() {
    ranks(2).run(|world| {
        for turn in 1..=200usize {
            if world.rank() == 0 {
                let status = scope(|scope| {
                    let mut request = world.isend_in(scope, SendMode::Synchronous, &turn, 1, 0)?;
                    request.cancel().and(request.wait())
                })?;
                world.send(&usize::from(status.cancelled), 1, 1)?;
                world.barrier()?;
                continue;
            }
            let mut room = 0;
            let was_cancelled = scope(|scope| {
                let _cancelled_unless_matched = world.irecv(scope, &mut room, 0, 0)?;
                receive(world, 0, 1)
            })?;
            assert_eq!(room, if was_cancelled == 1 { 0 } else { turn });
            world.barrier()?;
        }
        Ok(())
    });
}
