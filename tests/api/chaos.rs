//! Ranks die at any instruction, amid operations of every kind. The survivors must get right results or
//! a fault's error, never hang, and stay of one mind.

use std::thread;

use outrigger::file::Mode;
use outrigger::window::LockMode;
use outrigger::{Blocking, Class, Comm, File, Info, Op, Result, Window};

use crate::job::{folder, ranks};
use crate::support::{die, info, members};

const RANKS: usize = 8;
/// In the order of their deaths. Rank 0 and its node go early.
const VICTIMS: [usize; 6] = [3, 0, 1, 6, 7, 4];

/// Repeats `work`, and shrinks after each failure, until all victims are gone.
fn survives(work: fn(&Comm) -> Result<()>) {
    ranks(RANKS).on_nodes(&[1, 4]).losing(VICTIMS.len()).run(|world| {
        let mut comm = world.shrink()?;
        while comm.size() > RANKS - VICTIMS.len() {
            let is_alive = |&&rank: &&usize| comm.group().contains(world.group().proc(rank));
            if VICTIMS.iter().find(is_alive) == Some(&world.rank()) {
                // Where the rank then is depends on the kernel's scheduler.
                thread::spawn(|| {
                    (0..20).for_each(|_| thread::yield_now());
                    die()
                });
            }
            let failure = failure_of(work, &comm);
            assert!(matches!(failure, Class::ProcFailed | Class::Revoked), "{failure:?}");
            comm.revoke();
            comm = comm.shrink()?;
        }
        assert_eq!(members(&comm)?, [2, 5]);
        Ok(work(&comm)?)
    });
}

fn failure_of(work: fn(&Comm) -> Result<()>, comm: &Comm) -> Class {
    std::iter::repeat_with(|| work(comm)).find_map(Result::err).unwrap().class()
}

fn neighbours(comm: &Comm) -> (usize, usize) {
    ((comm.rank() + 1) % comm.size(), (comm.rank() + comm.size() - 1) % comm.size())
}

#[test]
fn amid_messages_and_sums() {
    survives(|comm| {
        let (next, previous) = neighbours(comm);
        for len in [1, 30_000] {
            let mut room = vec![0; len];
            comm.sendrecv(&vec![comm.rank(); len], (next, 0), &mut room, (previous, 0))?;
            assert!(room == vec![previous; len]);
            comm.allreduce(&vec![1usize; len], &mut room, &Op::SUM)?;
            assert!(room == vec![comm.size(); len]);
        }
        Ok(())
    });
}

#[test]
fn amid_agreements_and_shrinks() {
    survives(|comm| {
        assert_eq!(comm.agree(!(1 << comm.rank()))?.into_result()?, !0 << comm.size());
        let shrunk = comm.shrink()?;
        assert_eq!(shrunk.agree(!(1 << shrunk.rank()))?.into_result()?, !0 << shrunk.size());
        Ok(())
    });
}

#[test]
fn amid_constructors() {
    survives(|comm| {
        let side = comm.rank() % 2;
        let copy = comm.idup(Blocking, &info(&[("mpi_error_range", "global")]))?;
        let half = copy.split(Some(side as u32), 0)?.unwrap();
        half.set_info(&copy.info());
        let merged = half.intercomm(0, Some((&copy, 1 - side)), 0)?.merge(side == 1)?;
        assert_eq!(members(&merged.dup()?)?.len(), comm.size());
        merged.disconnect()
    });
}

#[test]
fn amid_windows() {
    survives(|comm| {
        let ((next, previous), mut seen) = (neighbours(comm), usize::MAX);
        let window = Window::allocate(comm, 8, 8, &Info::new())?;
        window.lock(next, LockMode::Exclusive)?;
        window.put(&comm.rank(), (next, 0)).and(window.unlock(next))?;
        window.fence(false)?;
        window.get(&mut seen, (comm.rank(), 0)).and(window.fence(true))?;
        assert_eq!(seen, previous);
        window.free()
    });
}

#[test]
fn amid_files() {
    survives(|comm| {
        let path = folder().join(comm.size().to_string());
        let file = File::open(comm, path, Mode::CREATE | Mode::RDWR, &Info::new())?;
        let ((next, _), mut seen) = (neighbours(comm), u8::MAX);
        file.write_all(comm.rank() as u64, &(comm.rank() as u8)).and_then(|_| file.sync())?;
        file.read(next as u64, &mut seen)?;
        assert_eq!(usize::from(seen), next);
        file.close()
    });
}
