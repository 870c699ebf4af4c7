//! More than the rings, the credit and the receiver can hold.

use outrigger::{Result, Status, scope, wait_all};

use crate::job::ranks;
use crate::support::{LARGE, await_cue, give_cue, noise, receive};

fn all(results: Vec<Result<Status>>) -> Result<Vec<Status>> {
    results.into_iter().collect()
}

#[test]
fn blocking_sends_outlast_the_ring_of_a_receiver_that_is_away() {
    ranks(2).run(|world| {
        const COUNT: usize = 30_000;

        if world.rank() == 0 {
            (0..COUNT).try_for_each(|value| world.send(&value, 1, 0))?;
            give_cue("sent");
        } else {
            await_cue("sent");
            (0..COUNT).for_each(|value| assert_eq!(receive(world, 0, 0), Ok(value)));
        }
        Ok(())
    });
}

#[test]
fn all_ranks_flood_each_other_before_any_receives() {
    ranks(4).run(|world| {
        let turns = || (0..1500).flat_map(|turn| (0..4).map(move |peer| (turn, peer)));
        for (turn, peer) in turns() {
            world.send(&vec![turn + world.rank(); 100], peer, 0)?;
        }
        let mut room = vec![0; 100];
        for (turn, peer) in turns() {
            world.recv(&mut room, peer, 0)?;
            assert_eq!(room, [turn + peer; 100]);
        }
        Ok(())
    });
}

#[test]
fn past_the_limit_of_unmatched_data_messages_wait_in_their_sender() {
    ranks(2).run(|world| {
        const SIZE: usize = 8000;
        const COUNT: usize = (80 << 20) / SIZE;

        let bytes = noise(0, COUNT + SIZE);
        let messages = || bytes.windows(SIZE).take(COUNT);
        if world.rank() == 1 {
            // The last message of all must get past the others.
            receive(world, 0, 1)?;
            receive(world, 0, 2)?;
            let mut room = vec![0; SIZE];
            for message in messages() {
                world.recv(&mut room, 0, 0)?;
                assert!(room == message);
            }
            return Ok(());
        }
        scope(|scope| {
            let mut sends =
                messages().map(|message| world.isend(scope, message, 1, 0)).collect::<Result<Vec<_>>>()?;
            world.send(&0usize, 1, 1)?;
            assert!(sends[COUNT - 1].test().is_none(), "the receiver has taken in 80 MiB");
            world.send(&0usize, 1, 2)?;
            Ok(all(wait_all(&mut sends)).map(drop)?)
        })
    });
}

#[test]
fn large_messages_between_all_pairs_share_the_bulk_slots() {
    ranks(4).run(|world| {
        let bytes = noise(0, LARGE + 48);
        let message = |from: usize, to: usize, turn: usize| &bytes[from + 4 * to + 16 * turn..][..LARGE];
        let mut rooms = vec![vec![0; LARGE]; 12];
        scope(|scope| {
            let mut requests = Vec::new();
            for (index, room) in rooms.iter_mut().enumerate() {
                let (peer, turn) = (index % 4, index / 4);
                requests.push(world.isend(scope, message(world.rank(), peer, turn), peer, 0)?);
                requests.push(world.irecv(scope, room, peer, 0)?);
            }
            all(wait_all(&mut requests))
        })?;
        assert!((0..12).all(|index| rooms[index] == message(index % 4, world.rank(), index / 4)));
        Ok(())
    });
}
