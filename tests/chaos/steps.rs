//! The steps of the workload. Each gives the right result, which it asserts, or the error of a fault.
//!
//! A step that fails revokes what it has made, as a program must, so that no member waits for it there.

mod revokes;

use std::path::Path;
use std::sync::Mutex;

use fastrand::Rng;
use outrigger::file::Mode;
use outrigger::window::{LockMode, Part, alloc_mem};
use outrigger::{
    Blocking, Class, Comm, File, Group, Immediate, Info, Object, Op, Peer, Result, Window, scope, wait_all,
};

use self::revokes::{recovery, revoke, revoke_a_child, rumours, session};

/// On both sides of each change of protocol.
const SIZES: [usize; 8] = [0, 8, 40, 1000, 9000, 20_000, 70_000, 300_000];
/// The most that different messages start apart in the noise.
const SHIFTS: usize = 4096;
const LARGEST: usize = SIZES[SIZES.len() - 1];
/// What a buffer holds while no operation may touch it.
static IDLE: [u8; 2 * LARGEST] = [0xee; _];

pub struct Work<'a> {
    /// Gives all members the same numbers.
    pub rng: Rng,
    pub noise: &'a [u8],
    pub folder: &'a Path,
    /// Last from round to round.
    pub buffers: &'a mut [&'static mut [u8]; 2],
}

type Step = (&'static str, fn(&Comm, &mut Work) -> Result<()>);

/// No revoke ends these, so they come first in a round, where all members are sure to call them.
const OPENINGS: [Step; 3] = [("session", session), ("recovery", recovery), ("rumours", rumours)];

const ANYWHERE: [Step; 9] = [
    ("ring", ring),
    ("any source", any_source),
    ("overlap", overlap),
    ("epochs", epochs),
    ("collectives", collectives),
    ("constructors", constructors),
    ("window", window),
    ("file", file),
    ("child's revoke", revoke_a_child),
];

/// The steps of one round, and whether they end in a revoke.
pub fn choose(rng: &mut Rng) -> (Vec<Step>, bool) {
    let mut steps = Vec::from_iter(OPENINGS.get(rng.usize(..6)).copied());
    steps.extend((0..rng.u8(1..4)).filter_map(|_| rng.choice(ANYWHERE)));
    let ends_in_a_revoke = rng.u8(..8) == 0;
    steps.extend(ends_in_a_revoke.then_some::<Step>(("revoke", revoke)));
    (steps, ends_in_a_revoke)
}

/// A step that fails only by a death.
pub fn choose_one(rng: &mut Rng) -> Step {
    ANYWHERE[rng.usize(..ANYWHERE.len())]
}

pub fn noise(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; LARGEST + SHIFTS];
    Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// One of private memory, and one that daemons and devices can reach.
pub fn buffers() -> Result<[&'static mut [u8]; 2]> {
    // SAFETY: the memory is never freed, and this is the only reference to it.
    let pooled = unsafe { std::slice::from_raw_parts_mut(alloc_mem(IDLE.len())?.as_ptr(), IDLE.len()) };
    pooled.copy_from_slice(&IDLE);
    Ok([IDLE.to_vec().leak(), pooled])
}

impl<'a> Work<'a> {
    /// Picks a size from the first `sizes`, and gives each number a message of its own.
    fn messages(&mut self, sizes: usize) -> impl Fn(usize) -> &'a [u8] + use<'a> {
        let (noise, size, shift) = (self.noise, SIZES[self.rng.usize(..sizes)], self.rng.usize(..SHIFTS));
        move |number| &noise[(shift + number) % SHIFTS..][..size]
    }
}

static WORLD: Mutex<Option<Group>> = Mutex::new(None);

/// From now on, a process's rank in the job is its rank in `world`.
pub fn number_by(world: &Group) {
    *WORLD.lock().unwrap() = Some(world.clone());
}

/// Their ranks in the job.
pub fn members(object: &Object) -> Vec<u32> {
    let world = WORLD.lock().unwrap().clone().expect("the world is noted before any step");
    object.group().procs().map(|proc| world.rank_of(proc).expect("all are of one job") as u32).collect()
}

fn guarded<T>(object: &Object, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().inspect_err(|_| object.revoke())
}

/// Of what `wait_all` gives. A request that is still pending stands for the failure of another.
fn all_well<T>(results: &[Result<T>]) -> Result<()> {
    let failures = results.iter().filter_map(|result| result.as_ref().err());
    failures.min_by_key(|error| error.class() == Class::Pending).cloned().map_or(Ok(()), Err)
}

/// The members of `comm` say over it who they are.
fn roll_call(comm: &Comm, expected: &[u32]) -> Result<()> {
    let mut heard = vec![0; comm.size()];
    guarded(comm, || comm.allgather(&members(comm)[comm.rank()], &mut heard))?;
    assert_eq!(heard, expected);
    Ok(())
}

fn ring(comm: &Comm, work: &mut Work) -> Result<()> {
    let (rank, size) = (comm.rank(), comm.size());
    for _ in 0..3 {
        let (message, distance) = (work.messages(SIZES.len()), work.rng.usize(..size));
        let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
        let mut room = vec![0; message(0).len()];
        comm.sendrecv(message(rank), (to, 0), &mut room, (from, 0))?;
        assert!(room == message(from));
    }
    Ok(())
}

/// Each member sends to the next eight, so in a small job all pairs talk.
fn any_source(comm: &Comm, work: &mut Work) -> Result<()> {
    let (message, tag, peers) = (work.messages(7), work.rng.i32(1..1 << 20), comm.size().min(9));
    let (rank, size, mut room) = (comm.rank(), comm.size(), vec![0; message(0).len()]);
    scope(|scope| {
        guarded(comm, || {
            let send = |distance| comm.isend(scope, message(rank), (rank + distance) % size, tag);
            let (mut sends, mut heard) = ((0..peers).map(send).collect::<Result<Vec<_>>>()?, Vec::new());
            for _ in 0..peers {
                let Peer::Rank(from) = comm.recv(&mut room, Peer::Any, tag)?.source else {
                    panic!("no sender")
                };
                assert!(room == message(from) && !heard.contains(&from));
                heard.push(from);
            }
            all_well(&wait_all(&mut sends))
        })
    })
}

/// Requests of several kinds at once. However they end, nothing may use their buffers afterwards.
fn overlap(comm: &Comm, work: &mut Work) -> Result<()> {
    assert!(work.buffers.iter().all(|buffer| **buffer == IDLE), "a late write to a buffer");
    let (rank, size, message) = (comm.rank(), comm.size(), work.messages(SIZES.len()));
    let (to, from, root) = ((rank + 1) % size, (rank + size - 1) % size, work.rng.usize(..size));
    let (len, mut spread) = (message(0).len(), message(usize::from(rank != root)).to_vec());
    let buffer = &mut *work.buffers[work.rng.usize(..2)];
    let (data, room) = buffer[..2 * len].split_at_mut(len);
    data.copy_from_slice(message(rank));
    let outcome = scope(|scope| {
        guarded(comm, || {
            let broadcast = comm.ibroadcast(scope, &mut spread, root)?;
            let (send, receive) =
                (comm.isend(scope, &*data, to, 0)?, comm.irecv(scope, &mut *room, from, 0)?);
            let barrier = comm.ibarrier(Immediate)?;
            receive.wait()?;
            send.wait()?;
            broadcast.wait()?;
            barrier.wait()
        })
    });
    assert!(outcome.is_err() || room == message(from) && spread == message(0));
    buffer.copy_from_slice(&IDLE);
    outcome
}

fn collectives(comm: &Comm, work: &mut Work) -> Result<()> {
    let (rank, size) = (comm.rank(), comm.size());
    let (len, root, salt) =
        ([1, 100, 10_000][work.rng.usize(..3)], work.rng.usize(..size), work.rng.usize(..99));
    let mut sums = vec![0; len];
    comm.allreduce(&[rank + salt].repeat(len), &mut sums, &Op::SUM)?;
    assert!(sums == [size * (size - 1) / 2 + size * salt].repeat(len));

    let message = work.messages(SIZES.len());
    let mut room = message(usize::from(rank != root)).to_vec();
    comm.broadcast(&mut room, root)?;
    assert!(room == message(0));

    let mut sum = 0;
    comm.scan(&salt, &mut sum, &Op::SUM)?;
    assert_eq!(sum, (rank + 1) * salt);

    if size <= 16 {
        let mut column = vec![0; size];
        comm.alltoall(&Vec::from_iter((0..size).map(|to| rank * size + to + salt)), &mut column)?;
        assert!(column.into_iter().eq((0..size).map(|from| from * size + rank + salt)));
    }
    comm.barrier()
}

fn constructors(comm: &Comm, work: &mut Work) -> Result<()> {
    let (all, side) = (members(comm), comm.rank() % 2);
    let half_of = |side| Vec::from_iter(all.iter().copied().skip(side).step_by(2));
    let copy = comm.dup()?;
    guarded(&copy, || {
        let (rank, colour) = (comm.rank() as i32, Some(side as u32));
        let mut splits = [comm.isplit(Immediate, colour, rank)?, copy.isplit(Immediate, Some(0), -rank)?];
        let made = wait_all(&mut splits);
        let outcome = (|| {
            all_well(&made)?;
            let [half, reversed] = [&made[0], &made[1]].map(|made| made.as_ref().map_err(Clone::clone));
            let (half, reversed) = (half?.as_ref().unwrap(), reversed?.as_ref().unwrap());
            roll_call(half, &half_of(side))?;
            roll_call(reversed, &Vec::from_iter(all.iter().copied().rev()))?;
            roll_call(&copy.create_group(half.group(), 0)?.unwrap(), &half_of(side))?;
            if comm.size() > 1 && work.rng.bool() {
                let bridge = half.intercomm(0, Some((&copy, 1 - side)), 0)?;
                let merged = guarded(&bridge, || bridge.merge(side == 1))?;
                roll_call(&merged, &[half_of(0), half_of(1)].concat())?;
                merged.disconnect()?;
            }
            Ok(())
        })();
        outcome.inspect_err(|_| made.iter().flatten().flatten().for_each(|child| child.revoke()))
    })?;
    copy.free()
}

fn window(comm: &Comm, work: &mut Work) -> Result<()> {
    let (rank, size, message) = (comm.rank(), comm.size(), work.messages(7));
    let (next, previous, keeper) = ((rank + 1) % size, (rank + size - 1) % size, work.rng.usize(..size));
    let bytes = 8 + message(0).len();
    let mut memory = vec![0u64; bytes.div_ceil(8)];
    let window = if work.rng.bool() {
        Window::allocate(comm, bytes, 1, &Info::new())?
    } else {
        let part = Part { base: memory.as_mut_ptr().cast(), bytes, unit: 1 };
        // SAFETY: the memory outlives the window, and is reached only through it.
        unsafe { Window::icreate(Blocking, comm, part, &Info::new()) }?
    };
    let locked = |mode, access: &mut dyn FnMut() -> Result<()>| {
        window.lock(keeper, mode)?;
        access().and(window.unlock(keeper))
    };
    guarded(&window, || {
        let (mut room, mut count) = (vec![0; message(0).len()], 0usize);
        window.fence(false)?;
        window.put(&0usize, (rank, 0))?;
        window.put(message(rank), (next, 8))?;
        window.fence(false)?;
        window.get(&mut room, (rank, 8))?;
        window.fence(true)?;
        assert!(room == message(previous));
        locked(LockMode::Exclusive, &mut || {
            window.get(&mut count, (keeper, 0))?;
            window.put(&(count + 1), (keeper, 0))
        })?;
        locked(LockMode::Shared, &mut || window.accumulate(&1000usize, (keeper, 0), &Op::SUM))?;
        comm.barrier()?;
        locked(LockMode::Shared, &mut || window.get(&mut count, (keeper, 0)))?;
        assert_eq!(count, 1001 * size);
        Ok(())
    })?;
    window.free()
}

/// Post and start between neighbours, and then a counter that all fetch from.
fn epochs(comm: &Comm, work: &mut Work) -> Result<()> {
    let (rank, size, message) = (comm.rank(), comm.size(), work.messages(SIZES.len()));
    let (next, previous, keeper) = ((rank + 1) % size, (rank + size - 1) % size, work.rng.usize(..size));
    let window = Window::allocate(comm, 8 + message(0).len(), 1, &Info::new())?;
    guarded(&window, || {
        let (mut room, mut ticket, mut tickets) = (vec![0; message(0).len()], 0usize, vec![0; size]);
        window.post(&comm.group().incl(&[previous])?)?;
        window.start(&comm.group().incl(&[next])?)?;
        window.put(&0usize, (next, 0))?;
        window.put(message(rank), (next, 8))?;
        window.complete()?;
        window.wait()?;
        comm.barrier()?;
        window.lock_all(false)?;
        window.get(&mut room, (next, 8))?;
        window.fetch(&1usize, &mut ticket, (keeper, 0), &Op::SUM)?;
        window.unlock_all()?;
        comm.allgather(&ticket, &mut tickets)?;
        tickets.sort();
        assert!(room == message(rank) && tickets.into_iter().eq(0..size));
        Ok(())
    })?;
    window.free()
}

fn file(comm: &Comm, work: &mut Work) -> Result<()> {
    let (rank, size, message) = (comm.rank(), comm.size(), work.messages(5));
    let path = work.folder.join(work.rng.u64(..).to_string());
    let file = File::open(comm, path, Mode::CREATE | Mode::RDWR | Mode::DELETE_ON_CLOSE, &Info::new())?;
    guarded(&file, || {
        let (next, mut room) = ((rank + 1) % size, vec![0; message(0).len()]);
        file.write_all((rank * room.len()) as u64, message(rank))?;
        file.sync()?;
        file.read((next * room.len()) as u64, &mut room)?;
        assert!(room == message(next));
        Ok(())
    })?;
    file.close()
}
