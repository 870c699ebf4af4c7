//! Windows: accesses by each route, epochs, locks, and what faults do to them.

use outrigger::window::{At, LockMode, Part};
use outrigger::{Blocking, Class, Comm, Datatype, Immediate, Info, Op, Plain, Result, Window};

use crate::job::{Verdict, ranks};
use crate::support::{LARGE, await_cue, failure, give_cue, info, kill, noise};

/// Runs `body` on a window of pooled memory, and on one of private memory. Both start as zeros.
fn on_both_kinds(comm: &Comm, bytes: usize, body: impl Fn(&Window) -> Verdict) -> Verdict {
    let mut memory = vec![0u64; bytes.div_ceil(8)];
    let part = Part { base: memory.as_mut_ptr().cast(), bytes, unit: 1 };
    // SAFETY: the memory outlives the window, and is reached only through it.
    let private = unsafe { Window::icreate(Blocking, comm, part, &Info::new()) }?;
    for window in [zeroed(comm, bytes)?, private] {
        body(&window)?;
        window.free()?;
    }
    Ok(())
}

fn zeroed(comm: &Comm, bytes: usize) -> Result<Window> {
    let (window, rank) = (Window::allocate(comm, bytes, 1, &Info::new())?, comm.rank());
    locked(&window, rank, LockMode::Exclusive, || window.put(&vec![0u8; bytes], (rank, 0)))?;
    comm.barrier().map(|()| window)
}

fn locked<T>(window: &Window, rank: usize, mode: LockMode, access: impl FnOnce() -> Result<T>) -> Result<T> {
    window.lock(rank, mode)?;
    let accessed = access();
    window.unlock(rank).and(accessed)
}

fn read(window: &Window, rank: usize) -> Result<u64> {
    let mut value = 0;
    window.get(&mut value, (rank, 0)).map(|()| value)
}

#[test]
fn what_one_of_two_ranks_puts_before_a_fence_both_find_after_it() {
    ranks(2).run(|world| {
        let (rank, other) = (world.rank(), 1 - world.rank());
        on_both_kinds(world, LARGE, |window| {
            window.fence(false)?;
            for size in [8, 4097, 100_000, LARGE] {
                let (mut here, mut there) = (vec![0u8; size], vec![0u8; size]);
                window.put(&noise(size + rank, size), (other, 0))?;
                window.fence(false)?;
                window.get(&mut here, (rank, 0))?;
                window.get(&mut there, (other, 0))?;
                window.fence(false)?;
                assert!(here == noise(size + other, size) && there == noise(size + rank, size));
            }
            Ok(())
        })
    });
}

#[test]
fn what_one_rank_puts_before_a_fence_a_third_gets_after_it() {
    ranks(3).run(|world| {
        let (next, previous) = ((world.rank() + 1) % 3, (world.rank() + 2) % 3);
        on_both_kinds(world, 2 * LARGE + 3, |window| {
            for size in [0, 1, 8, 4097, 65_536, 2 * LARGE] {
                let mut room = vec![0u8; size];
                window.fence(false)?;
                window.put(&noise(size + next, size), (next, 3))?;
                window.fence(false)?;
                window.get(&mut room, (previous, 3))?;
                assert!(room == noise(size + previous, size), "an access of {size} bytes");
            }
            Ok(window.fence(true)?)
        })
    });
}

#[test]
fn locks_and_atomics_lose_no_update() {
    ranks(4).run(|world| {
        on_both_kinds(world, 8, |window| {
            for _ in 0..30 {
                locked(window, 0, LockMode::Exclusive, || window.put(&(read(window, 0)? + 1), (0, 0)))?;
                locked(window, 0, LockMode::Shared, || {
                    let mut seen = 0u64;
                    window.accumulate(&10u64, (0, 0), &Op::SUM)?;
                    window.fetch(&100u64, &mut seen, (0, 0), &Op::SUM)?;
                    while window.compare_and_swap(seen, seen + 1000, (0, 0))? != seen {
                        window.fetch(&0u64, &mut seen, (0, 0), &Op::NO_OP)?;
                    }
                    Ok(())
                })?;
            }
            world.barrier()?;
            assert_eq!(locked(window, 0, LockMode::Shared, || read(window, 0))?, 4 * 30 * 1111);
            Ok(())
        })
    });
}

#[test]
fn a_target_that_is_away_serves_locks_and_accesses() {
    ranks(2).run(|world| {
        on_both_kinds(world, LARGE, |window| {
            if world.rank() == 1 {
                await_cue("accessed");
            } else {
                let mut room = vec![0; LARGE];
                locked(window, 1, LockMode::Exclusive, || window.put(&noise(0, LARGE), (1, 0)))?;
                locked(window, 1, LockMode::Shared, || window.get(&mut room, (1, 0)))?;
                assert!(room == noise(0, LARGE));
                give_cue("accessed");
            }
            Ok(world.barrier()?)
        })
    });
}

#[test]
fn a_target_sees_all_its_origins_accesses_once_it_has_waited() {
    ranks(3).run(|world| {
        on_both_kinds(world, 8, |window| {
            if world.rank() > 0 {
                window.start(&world.group().incl(&[0])?)?;
                window.accumulate(&(world.rank() as u64), (0, 0), &Op::SUM)?;
                return Ok(window.complete()?);
            }
            window.post(&world.group().excl(&[0])?).and_then(|()| window.wait())?;
            assert_eq!(locked(window, 0, LockMode::Shared, || read(window, 0))?, 3);
            Ok(())
        })
    });
}

#[test]
fn an_access_needs_an_epoch_and_must_fit_its_target() {
    ranks(2).run(|world| {
        let peer = 1 - world.rank();
        on_both_kinds(world, 8, |window| {
            assert_eq!(
                [failure(read(window, peer)), failure(window.unlock(peer))],
                [Some(Class::RmaSync); 2]
            );
            let beyond = locked(window, peer, LockMode::Shared, || window.put(&0u64, (peer, 1)));
            assert_eq!(failure(beyond), Some(Class::RmaRange));
            window.set_info(&info(&[("no_locks", "true")]));
            assert_eq!(failure(window.lock(peer, LockMode::Shared)), Some(Class::RmaSync));
            Ok(())
        })
    });
}

#[test]
fn a_revoke_releases_a_rank_that_waits_for_a_lock() {
    ranks(2).run(|world| {
        on_both_kinds(world, 8, |window| {
            if world.rank() == 0 {
                window.lock(0, LockMode::Exclusive)?;
                world.barrier()?;
                window.revoke();
            } else {
                world.barrier()?;
                assert_eq!(
                    failure(locked(window, 0, LockMode::Shared, || read(window, 0))),
                    Some(Class::Revoked)
                );
            }
            Ok(())
        })
    });
}

#[test]
fn a_dead_ranks_shared_lock_is_dropped_and_its_exclusive_one_fails_the_others() {
    ranks(3).losing(1).run(|world| {
        let window = zeroed(world, 8)?;
        if world.rank() == 2 {
            window.lock(0, LockMode::Shared).and(window.lock(1, LockMode::Exclusive))?;
            read(&window, 0).and(read(&window, 1))?;
        }
        kill(world, 2);
        let visit = |rank| failure(locked(&window, rank, LockMode::Exclusive, || read(&window, rank)));
        assert_eq!([0, 1, 2].map(visit), [None, Some(Class::ProcFailed), Some(Class::ProcFailed)]);
        assert_eq!(failure(window.fence(false)), Some(Class::ProcFailed));
        assert_eq!(window.failed(), world.failed());
        world.shrink()?.barrier()?;
        Ok(window.free()?)
    });
}

#[test]
fn a_death_ends_the_constructor_of_a_window() {
    ranks(3).losing(1).run(|world| {
        if world.rank() == 0 {
            kill(world, 0);
        }
        let making = Window::iallocate(Immediate, world, 8, 1, &Info::new())?;
        kill(world, 0);
        assert_eq!(failure(making.wait()), Some(Class::ProcFailed));
        Ok(())
    });
}

#[test]
fn accesses_that_race_only_mix_the_bytes_that_were_written() {
    const BYTES: usize = 4096;

    ranks(2).run(|world| {
        let every_other = Datatype::vector(BYTES / 16, 8, 16, u8::datatype()).inspect(Datatype::commit)?;
        // Rank 0's threads access its part directly, while it serves those of rank 1.
        let race = |window: &Window, value: u8| -> Result<()> {
            let (data, mut room) = ([value; BYTES], [0u8; BYTES]);
            for bytes in [1, 3, 8, 40, BYTES].repeat(20) {
                window.put(&data[..bytes], (0, 0))?;
                window.put(&data[..BYTES / 2], At { layout: Some((1, &every_other)), ..(0, 0).into() })?;
                window.accumulate(&i128::from_ne_bytes([value; 16]), (0, 0), &Op::REPLACE)?;
                window.get(&mut room[..bytes], (0, 0))?;
                assert!(room.iter().all(|byte| [0, 1, 2, 4, 8].contains(byte)));
            }
            Ok(())
        };
        on_both_kinds(world, BYTES, |window| {
            locked(window, 0, LockMode::Shared, || {
                std::thread::scope(|threads| {
                    let other = threads.spawn(|| race(window, 1 << world.rank()));
                    race(window, 4 << world.rank()).and(other.join().unwrap())
                })
            })?;
            world.barrier()?;
            let mut room = [0u8; BYTES];
            locked(window, 0, LockMode::Shared, || window.get(&mut room, (0, 0)))?;
            assert!(room.iter().all(|byte| [1, 2, 4, 8].contains(byte)));
            Ok(())
        })
    });
}
