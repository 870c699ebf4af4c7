//! More than the rings, the credit and the receiver can hold.

use std::time::Duration;

use outrigger::tools::{GAUGES, UNEXPECTED_LIMIT};
use outrigger::window::Part;
use outrigger::{Blocking, Comm, Immediate, Info, Result, Status, Window, scope, wait_all};
use rustix::process::{Pid, Resource, Rlimit, Signal, getpid, kill_process, setrlimit};

use crate::job::{Verdict, ranks};
use crate::support::{LARGE, await_cue, await_revoke, give_cue, noise, receive};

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

fn gauge(name: &str) -> usize {
    GAUGES.iter().find(|gauge| gauge.name == name).unwrap().read()
}

/// Rank 0 sends rank 1 many times the limit of unexpected messages, and then a last one with tag 1.
fn flood(world: &Comm, await_last: impl FnOnce() -> Result<()>) -> Verdict {
    const SIZE: usize = 8000;
    const COUNT: usize = 2000;

    UNEXPECTED_LIMIT.set(1 << 20)?;
    world.barrier()?;
    let bytes = noise(0, COUNT + SIZE);
    let mut messages = bytes.windows(SIZE).take(COUNT);
    if world.rank() == 0 {
        messages.try_for_each(|message| world.send(message, 1, 0))?;
        return Ok(world.send(&[0u8; 0], 1, 1)?);
    }
    await_last()?;
    let mut room = vec![0; SIZE];
    for message in messages {
        world.recv(&mut room, 0, 0)?;
        assert!(room == message);
    }
    assert_eq!(gauge("paused_senders"), 0);
    Ok(())
}

#[test]
fn a_rank_that_waits_for_a_later_message_takes_in_a_flood() {
    ranks(2).run(|world| {
        flood(world, || world.recv(&mut [0u8; 0], 0, 1).map(drop))?;
        flood(world, || {
            let nothing: &'static mut [u8] = &mut [];
            futures_executor::block_on(world.irecv(Immediate, nothing, 0, 1)?).map(drop)
        })?;
        flood(world, || {
            while world.try_probe(0, 1)?.is_none() {}
            world.recv(&mut [0u8; 0], 0, 1).map(drop)
        })
    });
}

#[test]
fn a_flood_beyond_a_ranks_share_of_the_memory_ends_the_job_with_both_their_names() {
    ranks(3).ending_with("rank 2 has sent rank 1 ").run(|world| {
        if world.rank() == 1 {
            setrlimit(Resource::Data, Rlimit { current: Some(200 << 20), maximum: None })?;
        }
        world.barrier()?;
        if world.rank() == 2 {
            (0..50_000).try_for_each(|_| world.send(&[0u8; 8000], 1, 0))?;
        }
        Ok(world.barrier()?)
    });
}

#[test]
fn a_sender_is_slowed_while_its_receiver_catches_up_and_no_other_is() {
    ranks(3).run(|world| {
        const LIMIT: usize = 1 << 20;
        const COUNT: usize = 5000;

        UNEXPECTED_LIMIT.set(LIMIT)?;
        world.barrier()?;
        let mut message = [0u8; 8000];
        match world.rank() {
            0 => (0..COUNT).try_for_each(|_| world.send(&message, 1, 0))?,
            2 => {
                await_cue("paused");
                (0..2usize).try_for_each(|tag| world.send(&tag, 1, tag as i32))?;
                give_cue("sent");
            }
            _ => {
                // The progress thread takes the messages in.
                while gauge("paused_senders") == 0 {
                    std::thread::yield_now();
                }
                give_cue("paused");
                await_cue("sent");
                for _ in 0..COUNT {
                    // What was on its way when the sender heard of the pause comes on top.
                    assert!(gauge("unexpected_bytes") < 10 * LIMIT && gauge("paused_senders") <= 1);
                    world.probe(0, 0)?;
                    world.recv(&mut message, 0, 0)?;
                }
                assert_eq!((receive(world, 2, 1)?, receive(world, 2, 0)?), (1, 0));
            }
        }
        Ok(())
    });
}

#[test]
fn a_rank_that_is_only_slow_holds_no_more_of_the_sender_whose_turn_is_later() {
    ranks(3).run(|world| {
        const LIMIT: usize = 1 << 20;
        const COUNT: usize = 4000;
        const SLOW_TURNS: usize = 400;

        UNEXPECTED_LIMIT.set(LIMIT)?;
        world.barrier()?;
        let mut message = [0u8; 8000];
        match world.rank() {
            1 => (0..=SLOW_TURNS).try_for_each(|turn| world.send(&turn, 0, turn as i32))?,
            2 => {
                await_cue("all here");
                (0..COUNT).try_for_each(|_| world.send(&message, 0, 0))?;
            }
            _ => {
                world.probe(1, SLOW_TURNS as i32)?;
                give_cue("all here");
                while gauge("paused_senders") == 0 {
                    std::thread::yield_now();
                }
                for turn in 0..=SLOW_TURNS {
                    world.probe(1, turn as i32)?;
                    assert_eq!(receive(world, 1, turn as i32)?, turn);
                    std::thread::sleep(Duration::from_millis(1));
                }
                // What was on its way when the sender heard of the pause comes on top.
                assert!(gauge("unexpected_bytes") < 10 * LIMIT);
                (0..COUNT).try_for_each(|_| world.recv(&mut message, 2, 0).map(drop))?;
            }
        }
        Ok(())
    });
}

/// Rank 0 has its share from rank 2. For longer than it would last if it only waited, it polls in vain and
/// receives from rank 1 in turn.
#[test]
fn a_rank_at_its_share_lives_while_it_catches_up_with_another_sender() {
    ranks(3).run(|world| {
        const LIMIT: usize = 1 << 20;
        const COUNT: usize = 3000;

        UNEXPECTED_LIMIT.set(LIMIT)?;
        let mut message = [0u8; 8000];
        if world.rank() == 0 {
            setrlimit(Resource::Data, Rlimit { current: Some(200 << 20), maximum: None })?;
        }
        world.barrier()?;
        match world.rank() {
            2 => (0..8 * COUNT).try_for_each(|_| world.send(&message, 0, 0))?,
            1 => (0..COUNT).try_for_each(|turn| world.send(&turn, 0, 0))?,
            _ => {
                for turn in 0..COUNT {
                    assert!(world.try_probe(1, 1)?.is_none());
                    assert_eq!(receive(world, 1, 0)?, turn);
                    std::thread::sleep(Duration::from_millis(1));
                }
                (0..8 * COUNT).try_for_each(|_| world.recv(&mut message, 2, 0).map(drop))?;
            }
        }
        Ok(())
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

/// All call it. The last rank stops as a debugger would stop it, and all others get its id once it has.
fn stop_the_last(world: &Comm) -> Result<Pid> {
    let (last, mut pid) = (world.size() - 1, std::process::id());
    world.broadcast(&mut pid, last)?;
    world.barrier()?;
    if world.rank() == last {
        (0..last).try_for_each(|rank| receive(world, rank, 99).map(drop))?;
        kill_process(getpid(), Signal::STOP).unwrap();
    } else {
        world.send(&0usize, last, 99)?;
        while !std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("State:\tT") {
            std::thread::yield_now();
        }
    }
    Ok(Pid::from_raw(pid as i32).unwrap())
}

#[test]
fn the_flood_of_a_stopped_rank_holds_up_no_other_message_and_no_revoke() {
    ranks(4).run(|world| {
        let bytes = noise(0, LARGE);
        let messages =
            || (0..1000).map(|turn| &bytes[turn..][..if turn % 100 == 0 { LARGE / 2 } else { 8000 }]);
        let (others, doomed) = (world.split((world.rank() < 3).then_some(0), 0)?, world.dup()?);
        let stopped = stop_the_last(world)?;
        let Some(others) = others else {
            let mut room = vec![0; LARGE];
            for message in messages() {
                let received = world.recv(&mut room, 0, 0)?.bytes;
                assert!(room[..received] == *message);
            }
            await_revoke(&doomed);
            return Ok(());
        };
        scope(|scope| {
            let flood =
                messages().filter(|_| world.rank() == 0).map(|message| world.isend(scope, message, 3, 0));
            let mut sends = flood.collect::<Result<Vec<_>>>()?;
            let mut room = if world.rank() == 0 { bytes.clone() } else { vec![0; LARGE] };
            others.broadcast(&mut room, 0)?;
            assert!(room == bytes);
            if world.rank() == 0 {
                doomed.revoke();
            }
            await_revoke(&doomed);
            others.barrier()?;
            if let Some(last) = sends.last_mut() {
                assert!(last.test().is_none(), "the flood was not held back");
                kill_process(stopped, Signal::CONT).unwrap();
            }
            Ok(all(wait_all(&mut sends)).map(drop)?)
        })
    });
}

#[test]
fn puts_beyond_the_daemons_quota_wait_for_a_stopped_target_and_are_not_lost() {
    ranks(2).run(|world| {
        const BYTES: usize = 900_000;

        let (bytes, mut memory) = (noise(0, BYTES + 8), vec![vec![0u8; BYTES]; 8]);
        let expose = |memory: &mut Vec<u8>| {
            let part = Part { base: memory.as_mut_ptr(), bytes: BYTES, unit: 1 };
            // SAFETY: the memory outlives the window, and is reached only through it meanwhile.
            unsafe { Window::icreate(Blocking, world, part, &Info::new()) }
        };
        let windows = memory.iter_mut().map(expose).collect::<Result<Vec<_>>>()?;
        let stopped = stop_the_last(world)?;
        if world.rank() == 0 {
            for (turn, window) in windows.iter().enumerate() {
                window.lock(1, None)?;
                window.put(&bytes[turn..][..BYTES], (1, 0))?;
            }
            kill_process(stopped, Signal::CONT).unwrap();
            windows.iter().try_for_each(|window| window.unlock(1))?;
        }
        world.barrier()?;
        windows.into_iter().try_for_each(Window::free)?;
        assert!(world.rank() == 0 || (0..8).all(|turn| memory[turn] == bytes[turn..][..BYTES]));
        Ok(())
    });
}
