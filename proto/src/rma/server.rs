//! A daemon's part in its ranks' windows: it answers the accesses that are marked
//! [`SERVED`](crate::route::SERVED), and holds locks for the ranks of other nodes.

use std::collections::BTreeMap;
use std::ops::Range;

use zerocopy::TryFromBytes;

use super::{Access, Action, Run, Verdict};
use crate::control::Exposure;
use crate::shm::{Attempt, Corrupt, Holder, Local, Lock, Pools};
use crate::{Id, Members, Proc, Span};

/// The most locks that one process may wait for on a node. Each takes a thread of it.
const WAITS_LIMIT: usize = 1024;

pub trait ServerOutput {
    /// Sends `origin` a record of kind [`Reply`](crate::record::Kind::Reply), as from `target`.
    fn reply(&mut self, target: Proc, origin: Proc, body: &[u8]);
    /// Rings the bell of every rank of the node, and keeps the daemon awake for another cycle.
    fn wake(&mut self);
}

struct Served {
    exposure: Exposure,
    readers: Vec<Proc>,
    writer: Option<Proc>,
}

struct Waiter {
    origin: Proc,
    target: Proc,
    access: Access,
}

pub struct Server {
    /// The processes of this node.
    procs: Range<u32>,
    windows: BTreeMap<(Proc, Id), Served>,
    waiters: Vec<Waiter>,
    dead: Members,
    reply: Vec<u8>,
}

impl Server {
    pub fn new(procs: Range<u32>) -> Server {
        Server {
            procs,
            windows: BTreeMap::new(),
            waiters: Vec::new(),
            dead: Members::default(),
            reply: Vec::new(),
        }
    }

    /// For `Submission::Expose`.
    pub fn expose(&mut self, target: Proc, exposure: Exposure) {
        self.windows.insert((target, exposure.id), Served { exposure, readers: Vec::new(), writer: None });
    }

    /// For `Submission::Freed`.
    pub fn withdraw(&mut self, target: Proc, ids: Span) {
        let span = (target, ids.first())..(target, Id::from_bits(ids.bits().end));
        self.windows.extract_if(span, |_, _| true).for_each(drop);
    }

    /// Where a window lies in its rank's pool, if it does.
    pub fn memory(&self, target: Proc, id: Id) -> Option<Range<u64>> {
        self.windows.get(&(target, id))?.exposure.memory.clone()
    }

    /// For the death of any process of the job.
    pub fn bury(&mut self, pools: &Pools, dead: Proc, out: &mut impl ServerOutput) {
        self.dead.insert(dead);
        self.waiters.retain(|waiter| waiter.origin != dead);
        let read: Vec<_> = self
            .windows
            .iter()
            .filter(|(_, window)| window.readers.contains(&dead))
            .map(|(&key, _)| key)
            .collect();
        read.into_iter().for_each(|(target, id)| self.unlock(pools, dead, target, id, out));
    }

    /// Answers the body of a record from `origin` to `target`, a process of this node.
    pub fn serve(
        &mut self,
        pools: &Pools,
        origin: Proc,
        target: Proc,
        body: &[u8],
        out: &mut impl ServerOutput,
    ) -> Result<(), Corrupt> {
        let (access, rest) = Access::try_read_from_prefix(body).map_err(|_| Corrupt("a malformed access"))?;
        match (access.action, self.windows.get(&(target, access.window))) {
            (action, _) if action.locks() => {
                let waiter = Waiter { origin, target, access };
                if self.grant(pools, &waiter, out) {
                    return Ok(());
                }
                if self.waiters.iter().filter(|other| other.origin == origin).count() < WAITS_LIMIT {
                    self.waiters.push(waiter);
                    return Ok(());
                }
                access.answer(Verdict::OutOfRange, &mut self.reply);
            }
            (_, None) => access.answer(Verdict::Gone, &mut self.reply),
            (Action::Unlock, _) => {
                self.unlock(pools, origin, target, access.window, out);
                access.answer(Verdict::Done, &mut self.reply);
            }
            (_, Some(window)) => {
                let owner = self.local(target);
                let locate = |run: Run| {
                    let memory = window.exposure.memory.clone()?;
                    run.inside(pools.address(owner, memory.clone()).ok()?, memory.end - memory.start)
                };
                // SAFETY: `locate` keeps runs within a mapped chunk of the target's pool.
                unsafe { access.apply(rest, locate, &mut self.reply) };
            }
        }
        if access.token != 0 {
            out.reply(target, origin, &self.reply);
        }
        Ok(())
    }

    /// Tries again for the locks that were busy. Call it in every duty cycle; true if any was answered.
    pub fn retry(&mut self, pools: &Pools, out: &mut impl ServerOutput) -> bool {
        let mut waiters = std::mem::take(&mut self.waiters);
        let before = waiters.len();
        waiters.retain(|waiter| !self.grant(pools, waiter, out));
        self.waiters = waiters;
        self.waiters.len() != before
    }

    fn local(&self, proc: Proc) -> Local {
        Local(proc.0.wrapping_sub(self.procs.start) as usize)
    }

    fn lock<'a>(&self, pools: &'a Pools, target: Proc, id: Id) -> Option<Lock<'a>> {
        let offset = self.windows.get(&(target, id))?.exposure.lock;
        pools.words(self.local(target), offset, Lock::words(self.procs.len())).ok().map(Lock)
    }

    /// Answers a request for a lock, unless the lock is busy.
    fn grant(&mut self, pools: &Pools, waiter: &Waiter, out: &mut impl ServerOutput) -> bool {
        let &Waiter { origin, target, access } = waiter;
        let mut verdict = Verdict::Gone;
        if let Some(lock) = self.lock(pools, target, access.window)
            && let Some(window) = self.windows.get_mut(&(target, access.window))
        {
            let shared = access.action == Action::LockShared;
            let holder = if shared { Holder::RemoteReaders } else { Holder::Writer(origin) };
            let is_dead = |holder: Holder| {
                holder.proc(Proc(self.procs.start)).is_some_and(|proc| self.dead.contains(proc))
            };
            // The daemon has one bit for all its readers, and a failed attempt would clear it.
            let joins = shared && !window.readers.is_empty();
            verdict =
                match if joins { Attempt::Acquired } else { lock.acquire(holder, is_dead, || out.wake()) } {
                    Attempt::Busy => return false,
                    Attempt::Poisoned => Verdict::Poisoned,
                    Attempt::Acquired => {
                        if !shared {
                            window.writer = Some(origin)
                        } else if !window.readers.contains(&origin) {
                            window.readers.push(origin)
                        }
                        Verdict::Done
                    }
                };
        }
        access.answer(verdict, &mut self.reply);
        out.reply(target, origin, &self.reply);
        true
    }

    fn unlock(&mut self, pools: &Pools, origin: Proc, target: Proc, id: Id, out: &mut impl ServerOutput) {
        let (Some(lock), Some(window)) = (self.lock(pools, target, id), self.windows.get_mut(&(target, id)))
        else {
            return;
        };
        if window.writer.take_if(|writer| *writer == origin).is_some() {
            lock.release(Holder::Writer(origin), || out.wake());
        } else if window.readers.extract_if(.., |reader| *reader == origin).count() > 0
            && window.readers.is_empty()
        {
            lock.release(Holder::RemoteReaders, || out.wake());
        }
    }
}
