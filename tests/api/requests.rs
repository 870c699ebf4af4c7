//! Who holds a buffer while it is in flight, and calls on many requests.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use outrigger::{Class, Immediate, Op, Owned, Standing, scope, wait_all, wait_any};

use crate::job::ranks;
use crate::support::{LARGE, await_cue, failure, give_cue, members, noise, receive};

#[test]
fn a_scope_waits_for_a_leaked_request() {
    ranks(2).run(|world| {
        let (peer, message, mut room) = (1 - world.rank(), noise(world.rank(), LARGE), vec![0; LARGE]);
        scope(|scope| {
            std::mem::forget(world.irecv(scope, &mut room, peer, 0));
            std::mem::forget(world.isend(scope, &message, peer, 0));
        });
        assert!(room == noise(peer, LARGE));
        Ok(())
    });
}

#[test]
fn a_scope_that_unwinds_still_ends_its_send() {
    ranks(2).run(|world| {
        let mut bytes = noise(world.rank(), LARGE);
        if world.rank() == 1 {
            await_cue("started");
            world.recv(&mut bytes, 0, 0)?;
            assert!(bytes == noise(0, LARGE));
            return Ok(());
        }
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            scope(|scope| {
                let _send = world.isend(scope, &bytes, 1, 0);
                give_cue("started");
                resume_unwind(Box::new(()))
            })
        }));
        assert!(unwound.is_err());
        bytes.fill(0);
        Ok(())
    });
}

#[test]
fn an_owned_operation_hands_its_buffers_back() {
    ranks(2).run(|world| {
        let peer = 1 - world.rank();
        let mut receive = Owned::start(vec![0u8; LARGE], |form, room| world.irecv(form, room, peer, 0))?;
        assert!(!receive.is_ready());
        world.barrier()?;
        let send = Owned::start(noise(peer, LARGE), |form, bytes| world.isend(form, &*bytes, peer, 0))?;
        let ((room, received), (bytes, sent)) = (receive.wait(), send.wait());
        assert_eq!(sent.and(received)?.bytes, LARGE);
        assert!(room == noise(world.rank(), LARGE) && bytes == noise(peer, LARGE));
        Ok(())
    });
}

#[test]
fn a_dropped_send_is_delivered_and_a_dropped_receive_takes_nothing() {
    ranks(2).run(|world| {
        if world.rank() == 0 {
            await_cue("receive dropped");
            drop(Owned::start(noise(0, LARGE), |form, bytes| world.isend(form, &*bytes, 1, 0))?);
            give_cue("send dropped");
        } else {
            drop(Owned::start(vec![0u8; LARGE], |form, room| world.irecv(form, room, 0, 0))?);
            give_cue("receive dropped");
            await_cue("send dropped");
            let mut room = vec![0; LARGE];
            world.recv(&mut room, 0, 0)?;
            assert!(room == noise(0, LARGE));
        }
        Ok(())
    });
}

#[test]
fn a_dropped_collective_still_serves_the_others() {
    ranks(3).run(|world| {
        let (barrier, split) = (world.ibarrier(Immediate)?, world.isplit(Immediate, Some(0), 0)?);
        if world.rank() == 0 {
            drop((barrier, split));
        } else {
            barrier.wait()?;
            assert_eq!(split.wait()?.unwrap().size(), 3);
        }
        assert_eq!(members(world)?, [0, 1, 2]);
        Ok(())
    });
}

#[test]
fn a_collective_cannot_be_cancelled() {
    ranks(2).run(|world| {
        let mut barrier = world.ibarrier(Immediate)?;
        assert_eq!(failure(barrier.cancel()), Some(Class::Request));
        Ok(barrier.wait()?)
    });
}

#[test]
fn a_standing_operation_runs_many_times_and_hides_its_values_meanwhile() {
    ranks(2).run(|world| {
        let peer = 1 - world.rank();
        for len in [1, 50_000] {
            let mut send = Standing::new(vec![0; len], |form, values| world.isend(form, &*values, peer, 0))?;
            let mut receive = Standing::new(vec![0; len], |form, values| world.irecv(form, values, peer, 0))?;
            for turn in 0..5 {
                send.values()?.fill(10 * turn + peer);
                receive.start()?;
                assert_eq!([failure(receive.values()), failure(receive.start())], [Some(Class::Request); 2]);
                send.start()?;
                send.wait().and(receive.wait())?;
                assert!(*receive.values()? == vec![10 * turn + world.rank(); len]);
            }
        }
        Ok(())
    });
}

#[test]
fn a_standing_collective_reads_its_values_at_each_start() {
    ranks(3).run(|world| {
        let mut sum = Standing::new([0usize; 2], |form, values| {
            let (mine, total) = values.split_at_mut(1);
            world.iallreduce(form, Some((&*mine).into()), total, &Op::SUM)
        })?;
        for turn in 0..5 {
            sum.values()?[0] = turn * world.rank();
            sum.start().and_then(|()| sum.wait())?;
            assert_eq!(sum.values()?[1], 3 * turn);
        }
        Ok(())
    });
}

#[test]
fn wait_any_gives_each_request_once_as_it_ends() {
    ranks(1).run(|world| {
        let mut rooms = [0usize; 3];
        scope(|scope| {
            let posts =
                rooms.iter_mut().zip(0..).map(|(room, tag)| world.irecv(scope, room, 0, tag).unwrap());
            let mut requests: Vec<_> = posts.collect();
            for tag in [2, 0, 1] {
                world.send(&tag, 0, tag as i32)?;
                assert_eq!(wait_any(&mut requests).map(|(index, _)| index), Some(tag));
            }
            assert!(wait_any(&mut requests).is_none());
            Ok::<_, outrigger::Error>(())
        })?;
        assert_eq!(rooms, [0, 1, 2]);
        Ok(())
    });
}

#[test]
fn wait_all_stops_at_a_failure_and_leaves_the_rest_active() {
    ranks(2).run(|world| {
        if world.rank() == 0 {
            world.send(&1usize, 1, 0)?;
            world.send(&2usize, 1, 2)?;
            receive(world, 1, 0)?;
            return Ok(world.send(&3usize, 1, 1)?);
        }
        let (mut fits, mut late, mut short) = (0usize, 0usize, 0u8);
        scope(|scope| {
            let mut requests = [
                world.irecv(scope, &mut fits, 0, 0)?,
                world.irecv(scope, &mut late, 0, 1)?,
                world.irecv(scope, &mut short, 0, 2)?,
            ];
            let failures: Vec<_> = wait_all(&mut requests).into_iter().map(failure).collect();
            assert_eq!(failures, [None, Some(Class::Pending), Some(Class::Truncate)]);
            world.send(&0usize, 0, 0)?;
            requests[1].wait_in_place()
        })?;
        assert_eq!((fits, late), (1, 3));
        Ok(())
    });
}
