//! Operations go on while the ranks that started them are outside the library.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

use outrigger::{Immediate, Op, Owned, Plain, Room, scope};

use crate::job::ranks;
use crate::support::{LARGE, await_cue, give_cue, members, receive};

/// A buffer that the program can watch while the library fills it.
struct Watched(Vec<AtomicU64>);

impl Watched {
    fn new(len: usize) -> Watched {
        Watched((0..len).map(|_| AtomicU64::new(0)).collect())
    }

    fn room(&self) -> Room<'_> {
        // SAFETY: the values are borrowed for as long as the room, and may change behind a shared reference.
        unsafe { Room::from_raw(self.0.as_ptr().cast_mut().cast(), self.0.len(), u64::datatype()) }.unwrap()
    }

    fn await_all(&self, expected: u64) {
        for value in &self.0 {
            while value.load(Acquire) != expected {
                std::thread::yield_now();
            }
        }
    }
}

#[test]
fn a_large_message_that_was_offered_during_another_wait_moves_on_after_it() {
    ranks(2).run(|world| {
        let (message, watched) = (vec![7u64; LARGE], Watched::new(LARGE));
        scope(|scope| {
            if world.rank() == 0 {
                receive(world, 1, 1)?;
                let send = world.isend(scope, &message, 1, 0)?;
                world.send(&0usize, 1, 1)?;
                await_cue("arrived");
                return send.wait();
            }
            let large = world.irecv(scope, watched.room(), 0, 0)?;
            world.sendrecv(&0usize, (0, 1), &mut 0usize, (0, 1))?;
            watched.await_all(7);
            give_cue("arrived");
            large.wait()
        })?;
        Ok(())
    });
}

#[test]
fn a_large_message_moves_while_both_ranks_are_away() {
    ranks(2).run(|world| {
        let (message, watched) = (vec![7u64; LARGE / 2], Watched::new(LARGE / 2));
        scope(|scope| {
            if world.rank() == 0 {
                let send = world.isend(scope, &message, 1, 0)?;
                give_cue("sent");
                await_cue("arrived");
                return send.wait();
            }
            await_cue("sent");
            let receive = world.irecv(scope, watched.room(), 0, 0)?;
            watched.await_all(7);
            give_cue("arrived");
            receive.wait()
        })?;
        Ok(())
    });
}

#[test]
fn a_backlog_of_small_messages_leaves_a_sender_that_is_away() {
    ranks(2).run(|world| {
        let values: Vec<usize> = (0..20_000).collect();
        scope(|scope| {
            if world.rank() == 0 {
                values.iter().try_for_each(|value| world.isend(scope, value, 1, 0).map(drop))?;
                give_cue("started");
                await_cue("received");
            } else {
                await_cue("started");
                values.iter().for_each(|&value| assert_eq!(receive(world, 0, 0), Ok(value)));
                give_cue("received");
            }
            Ok(())
        })
    });
}

#[test]
fn an_allreduce_ends_while_all_ranks_are_away() {
    ranks(5).run(|world| {
        for len in [100, 50_000] {
            let (mine, total) = (vec![1u64 << world.rank(); len], Watched::new(len));
            scope(|scope| {
                let sum = world.iallreduce(scope, Some((&mine).into()), total.room(), &Op::SUM)?;
                total.await_all(0b11111);
                sum.wait()
            })?;
        }
        Ok(())
    });
}

#[test]
fn an_exchange_needs_only_the_call_of_a_rank_that_is_away() {
    ranks(2).run(|world| {
        let (split, agreement) = (world.isplit(Immediate, Some(0), 0)?, world.iagree(Immediate, 6)?);
        let sum = Owned::start(4, |form, value| world.iallreduce(form, None, value, &Op::SUM))?;
        if world.rank() == 0 {
            await_cue("ended");
        }
        let (child, flag, sum) = (split.wait()?.unwrap(), agreement.wait()?.into_result()?, sum.wait());
        if world.rank() == 1 {
            give_cue("ended");
        }
        assert_eq!((members(&child)?, flag, sum), (vec![0, 1], 6, (8, Ok(()))));
        Ok(())
    });
}
