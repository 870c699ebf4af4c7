//! Requests as futures, under an executor that knows nothing of MPI.

use futures_executor::block_on;
use futures_util::future::try_join_all;
use futures_util::{join, poll};
use outrigger::file::Mode;
use outrigger::{Class, File, Immediate, Info, Owned, Result, Window};

use crate::job::{folder, ranks};
use crate::support::{LARGE, await_cue, failure, give_cue, members, noise, receive};

#[test]
fn a_split_a_window_and_a_file_are_joined() {
    ranks(4).run(|world| {
        let (rank, next, hints) = (world.rank(), (world.rank() + 1) % 4, Info::new());
        let split = world.isplit(Immediate, Some(rank as u32 % 2), 0)?;
        let window = Window::iallocate(Immediate, world, 8, 8, &hints)?;
        let file = File::iopen(Immediate, world, folder().join("ranks"), Mode::CREATE | Mode::RDWR, &hints)?;
        let (half, window, file) = block_on(async { join!(split, window, file) });
        let (half, window, file) = (half?.unwrap(), window?, file?);

        assert_eq!(members(&half)?, [rank % 2, rank % 2 + 2]);
        let mut previous = 0usize;
        window.fence(false).and(window.put(&rank, (next, 0))).and(window.fence(false))?;
        window.get(&mut previous, (rank, 0)).and(window.fence(true))?;
        file.write_all(rank as u64, &(previous as u8))?;

        let ends = [half.ifree(Immediate)?, window.ifree(Immediate)?, file.iclose(Immediate)?];
        block_on(try_join_all(ends))?;
        assert_eq!(std::fs::read(folder().join("ranks"))?, [3, 0, 1, 2]);
        Ok(())
    });
}

#[test]
fn a_split_a_barrier_and_messages_are_joined() {
    ranks(3).run(|world| {
        let (next, previous) = ((world.rank() + 1) % 3, (world.rank() + 2) % 3);
        let split = world.isplit(Immediate, Some(0), -(world.rank() as i32))?;
        let barrier = world.ibarrier(Immediate)?;
        let send = Owned::start(noise(next, LARGE), |form, bytes| world.isend(form, &*bytes, next, 0))?;
        let receive = Owned::start(vec![0u8; LARGE], |form, room| world.irecv(form, room, previous, 0))?;
        let (child, barrier, (_, sent), (room, received)) =
            block_on(async { join!(split, barrier, send, receive) });
        barrier.and(sent).and(received)?;
        assert!(room == noise(world.rank(), LARGE));
        assert_eq!(members(&child?.unwrap())?, [2, 1, 0]);
        Ok(())
    });
}

#[test]
fn a_sleeping_executor_is_woken_by_each_message() {
    ranks(2).run(|world| {
        for turn in 0..100usize {
            if world.rank() == 0 {
                world.send(&(receive(world, 1, 0)? + 1), 1, 0)?;
                continue;
            }
            let mut answer = Owned::start(0usize, |form, room| world.irecv(form, room, 0, 0))?;
            let (value, status) = block_on(async {
                assert!(poll!(&mut answer).is_pending());
                world.send(&turn, 0, 0).unwrap();
                answer.await
            });
            assert_eq!(status.map(|_| value)?, turn + 1);
        }
        Ok(())
    });
}

#[test]
fn a_sleeping_executor_is_woken_by_a_revoke() {
    ranks(2).run(|world| {
        let comm = world.dup()?;
        if world.rank() == 0 {
            await_cue("pending");
            comm.revoke();
            return Ok(());
        }
        let mut barrier = comm.ibarrier(Immediate)?;
        let ended = block_on(async {
            assert!(poll!(&mut barrier).is_pending());
            give_cue("pending");
            barrier.await
        });
        assert_eq!(failure(ended), Some(Class::Revoked));
        Ok(())
    });
}

#[test]
fn many_chains_of_operations_share_one_thread() {
    ranks(3).run(|world| {
        let parents = (0..50).map(|_| world.dup()).collect::<Result<Vec<_>>>()?;
        let chains = parents.iter().zip(0..).map(|(parent, flag)| async move {
            let child = parent.isplit(Immediate, Some(0), 0)?.await?.unwrap();
            let agreed = child.iagree(Immediate, flag)?.await?.into_result();
            child.ifree(Immediate)?.await.and(agreed)
        });
        assert!(block_on(try_join_all(chains))?.into_iter().eq(0..50));
        Ok(())
    });
}
