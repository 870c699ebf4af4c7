//! Many threads of one rank in the library at once.

use std::thread;

use outrigger::{ANY_TAG, Class, Comm, Peer, Result};

use crate::job::ranks;
use crate::support::{failure, members, noise, receive};

const THREADS: usize = 4;

fn in_threads<T: Send>(body: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    thread::scope(|threads| {
        let body = &body;
        let running: Vec<_> = (0..THREADS).map(|index| threads.spawn(move || body(index))).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn threads_trade_messages_on_one_communicator() {
    ranks(2).run(|world| {
        let (peer, bytes) = (1 - world.rank(), noise(0, 300_000));
        in_threads(|index| {
            let (tag, mut room) = (index as i32, vec![0; bytes.len()]);
            for (turn, size) in [8, 3000, 200_000].into_iter().cycle().take(60).enumerate() {
                let message = &bytes[turn * THREADS + index..][..size];
                world.sendrecv(message, (peer, tag), &mut room, (peer, tag))?;
                assert!(room[..size] == *message);
            }
            Ok(())
        })?;
        Ok(())
    });
}

#[test]
fn each_message_is_claimed_by_just_one_thread() {
    ranks(2).run(|world| {
        if world.rank() == 0 {
            return Ok((0..THREADS * 100).try_for_each(|len| world.send(&vec![1u8; len], 1, 0))?);
        }
        let take = |_| {
            let (message, status) = world.claim(Peer::Any, ANY_TAG)?;
            Ok(message.recv(&mut vec![0u8; status.bytes])?.bytes)
        };
        let mut lengths = in_threads(|_| (0..100).map(take).collect::<Result<Vec<_>>>())?.concat();
        lengths.sort_unstable();
        assert!(lengths.into_iter().eq(0..THREADS * 100));
        Ok(())
    });
}

#[test]
fn threads_make_use_and_free_communicators_at_once() {
    ranks(3).run(|world| {
        let parents = (0..THREADS).map(|_| world.dup()).collect::<Result<Vec<Comm>>>()?;
        in_threads(|index| {
            for _ in 0..10 {
                let reversed = parents[index].dup()?.split(Some(0), -(world.rank() as i32))?.unwrap();
                assert_eq!(members(&reversed)?, [2, 1, 0]);
                assert_eq!(members(&world.create_group(world.group(), index as i32)?.unwrap())?, [0, 1, 2]);
                reversed.disconnect()?;
            }
            Ok(())
        })?;
        Ok(())
    });
}

#[test]
fn a_thread_wakes_its_siblings_with_a_message_or_a_revoke() {
    ranks(1).run(|world| {
        let comm = world.dup()?;
        in_threads(|index| {
            if index > 0 {
                assert_eq!(receive(&comm, 0, index as i32)?, index);
                comm.send(&index, 0, 0)?;
                assert_eq!(failure(receive(&comm, 0, 99)), Some(Class::Revoked));
                return Ok(());
            }
            for sibling in 1..THREADS {
                comm.send(&sibling, 0, sibling as i32)?;
                assert_eq!(receive(&comm, 0, 0)?, sibling);
            }
            comm.revoke();
            Ok(())
        })?;
        Ok(())
    });
}
