//! A daemon's part in its ranks' windows: it answers the accesses that are marked
//! [`SERVED`](crate::route::SERVED), and holds locks for the ranks of other nodes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::ErrorKind;
use std::ops::Range;

use rustc_hash::FxHashMap;
use zerocopy::TryFromBytes;

use super::{Access, Action, Deferred, LONG_UPDATE, ReplyStatus, Run};
use crate::control::Exposure;
use crate::shm::{Attempt, Corrupt, Holder, LocalRank, Lock, LockRequest, Pools, Time, UpdateLocks, View};
use crate::{Id, Members, NodeProcs, Proc, Span};

/// The most locks that one process may wait for on a node. Each takes a thread of it.
const WAITS_LIMIT: usize = 1024;

const MALFORMED: Corrupt = Corrupt("a malformed access");

/// Where a [`Server`] puts its results.
pub trait ServerOutput {
    /// Sends `origin` a record of kind [`Reply`](crate::record::Kind::Reply), as from `target`.
    fn reply(&mut self, target: Proc, origin: Proc, body: &[u8]);
    /// Rings the doorbell of every rank of the node, and keeps the daemon awake for another cycle.
    fn wake(&mut self);
}

struct Served {
    exposure: Exposure,
    /// Of its memory, from the first access on.
    view: Option<View>,
    readers: BTreeSet<Proc>,
    writer: Option<Proc>,
}

struct Waiter {
    origin: Proc,
    target: Proc,
    access: Access,
    request: LockRequest,
}

/// The windows that a node's ranks have exposed, and the other nodes' requests for their locks.
pub struct Server {
    /// The processes of this node.
    procs: NodeProcs,
    /// The last process in each spare seat that has had one.
    replacements: FxHashMap<usize, Proc>,
    windows: BTreeMap<(Proc, Id), Served>,
    /// By target, window and whether they are readers. Only the first of a queue tries for the lock.
    queues: BTreeMap<(Proc, Id, bool), VecDeque<Waiter>>,
    /// How many of them each origin has.
    waits: FxHashMap<Proc, usize>,
    has_deferred: bool,
    updates: UpdateLocks,
    deferred: Deferred,
    dead: Members,
    reply: Vec<u8>,
}

impl Server {
    /// A server for the node that has these processes.
    pub fn new(procs: NodeProcs, updates: UpdateLocks) -> Server {
        Server {
            procs,
            replacements: FxHashMap::default(),
            windows: BTreeMap::new(),
            queues: BTreeMap::new(),
            waits: FxHashMap::default(),
            has_deferred: false,
            updates,
            deferred: Deferred::default(),
            dead: Members::default(),
            reply: Vec::new(),
        }
    }

    /// Starts to serve a window, as [`Submission::Expose`](crate::control::Submission::Expose) asks.
    pub fn expose(&mut self, target: Proc, exposure: Exposure) {
        self.windows.insert(
            (target, exposure.id),
            Served { exposure, view: None, readers: BTreeSet::new(), writer: None },
        );
    }

    /// Stops serving the windows that a rank has reported freed.
    pub fn withdraw(&mut self, target: Proc, ids: Span) {
        let span = (target, ids.first())..(target, Id::from_bits(ids.bits().end));
        self.windows.extract_if(span, |_, _| true).for_each(drop);
    }

    /// Where a window lies in its rank's pool, if it does.
    pub fn memory(&self, target: Proc, id: Id) -> Option<Range<u64>> {
        self.windows.get(&(target, id))?.exposure.memory.clone()
    }

    /// Drops the lock requests of a dead process of any node, and releases the shared locks that it held.
    pub fn process_died(&mut self, pools: &Pools, dead: Proc, out: &mut impl ServerOutput) {
        self.dead.insert(dead);
        if self.procs.contains(dead) {
            self.updates.release_dead(self.local(dead));
        }
        if self.waits.remove(&dead).is_some() {
            self.queues.values_mut().for_each(|queue| queue.retain(|waiter| waiter.origin != dead));
        }
        let read: Vec<_> = self
            .windows
            .iter()
            .filter(|(_, window)| window.readers.contains(&dead))
            .map(|(&key, _)| key)
            .collect();
        read.into_iter().for_each(|(target, id)| self.unlock(pools, dead, target, id, out));
    }

    /// Stops reading the memory of a dead rank, which is about to be [released](Pools::mark_dead).
    pub fn unmap(&mut self, dead: Proc) {
        let windows = self.windows.range_mut((dead, Id::from_bits(0))..=(dead, Id::from_bits(u128::MAX)));
        windows.for_each(|(_, window)| window.view = None);
    }

    /// A replacement takes its seat.
    pub fn admit(&mut self, replacement: Proc) {
        self.replacements.insert(self.local(replacement).0, replacement);
    }

    /// Forgets the windows of a dead replacement, whose seat is to be used again.
    pub fn forget(&mut self, dead: Proc) {
        self.windows.retain(|&(target, _), _| target != dead);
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
        let flow = (origin, target, Access::try_read_from_prefix(body).map_err(|_| MALFORMED)?.0.window);
        if self.deferred.holds(flow) || !self.try_serve(pools, (origin, target), body, out)? {
            self.deferred.push(flow, body)?;
        }
        Ok(())
    }

    /// False if it must be tried again.
    fn try_serve(
        &mut self,
        pools: &Pools,
        (origin, target): (Proc, Proc),
        body: &[u8],
        out: &mut impl ServerOutput,
    ) -> Result<bool, Corrupt> {
        let (access, rest) = Access::try_read_from_prefix(body).map_err(|_| MALFORMED)?;
        let owner = self.local(target);
        match (access.action, self.windows.get_mut(&(target, access.window))) {
            (action, _) if action.locks() => {
                let is_reader = action != Action::LockExclusive;
                let holder = if is_reader { Holder::RemoteReaders } else { Holder::Writer(origin) };
                let request = LockRequest::new(origin, holder).waiting_since(Time::now());
                let (mut waiter, key) =
                    (Waiter { origin, target, access, request }, (target, access.window, is_reader));
                if self.waits.get(&origin).is_some_and(|&waits| waits >= WAITS_LIMIT) {
                    access.answer(ReplyStatus::OutOfRange, &mut self.reply);
                } else if !self.queues.contains_key(&key) && self.grant(pools, &mut waiter, out) {
                    return Ok(true);
                } else if action == Action::TryLockShared {
                    self.lock(pools, target, access.window).inspect(|lock| lock.withdraw(&waiter.request));
                    access.answer(ReplyStatus::Busy, &mut self.reply);
                } else {
                    *self.waits.entry(origin).or_default() += 1;
                    self.queues.entry(key).or_default().push_back(waiter);
                    return Ok(true);
                }
            }
            (_, None) => access.answer(ReplyStatus::Gone, &mut self.reply),
            (Action::Unlock, _) => {
                self.unlock(pools, origin, target, access.window, out);
                access.answer(ReplyStatus::Done, &mut self.reply);
            }
            (_, Some(window)) => {
                let memory = window.exposure.memory.clone().unwrap_or_default();
                if window.view.is_none() && !memory.is_empty() {
                    match pools.view(owner, memory.clone(), None) {
                        Ok(view) => window.view = Some(view),
                        // The news of the target's death ends the access.
                        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(true),
                        Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                            return Err(Corrupt(
                                "an access to a window that can't be mapped; raise `ulimit -v`",
                            ));
                        }
                        Err(_) => {}
                    }
                }
                let locate =
                    |run: Run| run.inside(window.view.as_ref()?.address(), memory.end - memory.start);
                let update =
                    access.action.updates().then(|| self.updates.try_begin(owner, rest.len() >= LONG_UPDATE));
                if let Some(None) = update {
                    return Ok(false);
                }
                // SAFETY: `locate` keeps runs within the view.
                unsafe { access.apply(rest, update.flatten().as_ref(), locate, &mut self.reply) };
            }
        }
        if access.token != 0 {
            out.reply(target, origin, &self.reply);
        }
        Ok(true)
    }

    /// Tries again for the locks that were busy. Call it in every duty cycle; true if any was answered.
    pub fn retry(&mut self, pools: &Pools, out: &mut impl ServerOutput) -> bool {
        self.has_deferred = false;
        if self.queues.is_empty() && self.deferred.is_empty() {
            return false;
        }
        let mut deferred = std::mem::take(&mut self.deferred);
        let mut has_answered = deferred.retry(|pair, body| {
            // No one would release the lock of a dead origin.
            self.dead.contains(pair.0) || self.try_serve(pools, pair, body, out) == Ok(true)
        });
        self.deferred = deferred;
        let mut queues = std::mem::take(&mut self.queues);
        queues.retain(|_, queue| {
            while let Some(Waiter { origin, .. }) = queue.pop_front_if(|first| self.grant(pools, first, out))
            {
                self.waits.entry(origin).and_modify(|waits| *waits -= 1);
                has_answered = true;
            }
            !queue.is_empty()
        });
        self.queues = queues;
        has_answered
    }

    /// Whether a retry is due within a [`NAP`](crate::shm::NAP), even if no one wakes the daemon.
    pub fn has_deferred(&self) -> bool {
        self.has_deferred || !self.deferred.is_empty()
    }

    fn local(&self, proc: Proc) -> LocalRank {
        self.procs.seat(proc).expect("it is of this node")
    }

    fn lock<'a>(&self, pools: &'a Pools, target: Proc, id: Id) -> Option<Lock<'a>> {
        let offset = self.windows.get(&(target, id))?.exposure.lock;
        pools.words(self.local(target), offset, Lock::words(self.procs.seats())).ok().map(Lock)
    }

    /// Answers a request for a lock, unless the lock is busy.
    fn grant(&mut self, pools: &Pools, waiter: &mut Waiter, out: &mut impl ServerOutput) -> bool {
        let &mut Waiter { origin, target, access, ref mut request } = waiter;
        let mut status = ReplyStatus::Gone;
        if let Some(lock) = self.lock(pools, target, access.window)
            && let Some(window) = self.windows.get_mut(&(target, access.window))
        {
            let is_dead = |holder: Holder| {
                let occupant =
                    |seat| self.procs.original_in(seat).or(self.replacements.get(&seat.0).copied());
                holder.proc(occupant).is_some_and(|proc| self.dead.contains(proc))
            };
            status = match lock.acquire(request, Time::now, is_dead, || out.wake()) {
                attempt @ (Attempt::Busy | Attempt::Deferred) => {
                    self.has_deferred |= attempt == Attempt::Deferred;
                    return false;
                }
                Attempt::Poisoned => ReplyStatus::Poisoned,
                Attempt::Acquired => {
                    match access.action {
                        Action::LockExclusive => window.writer = Some(origin),
                        _ => _ = window.readers.insert(origin),
                    }
                    ReplyStatus::Done
                }
            };
        }
        access.answer(status, &mut self.reply);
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
        } else if window.readers.remove(&origin) && window.readers.is_empty() {
            lock.release(Holder::RemoteReaders, || out.wake());
        }
    }
}
