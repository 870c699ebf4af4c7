//! Partitioned sends and receives that own their values, and lend them out partition by partition.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::{Comm, Partitions};
use crate::{Peer, Plain, Result, Room, Standing, Status, ensure};

/// What both sides have.
struct Divided<E: Plain> {
    standing: Standing<E>,
    partitions: Arc<Partitions>,
    length_each: usize,
}

impl<E: Plain> Divided<E> {
    fn new(comm: &Comm, is_send: bool, values: Box<[E]>, count: usize, peer: (Peer, i32)) -> Result<Self> {
        let (length_each, mut made) = (values.len().checked_div(count).unwrap_or(0), None);
        let standing = Standing::new(values, |form, values| {
            let (leased, partitions) = comm.partitioned(form, is_send, Room::from(values).0, count, peer)?;
            made = Some(partitions);
            Ok(leased)
        })?;
        Ok(Divided { standing, partitions: made.expect("the request has been made"), length_each })
    }

    fn values(&self, partition: usize) -> *mut [E] {
        std::ptr::slice_from_raw_parts_mut(self.partitions.part(partition).base().cast(), self.length_each)
    }
}

/// A persistent send whose equal partitions leave one by one, as threads finish with them.
///
/// ```no_run
/// # fn main() -> outrigger::Result<()> {
/// # let world = outrigger::init()?;
/// let mut send = outrigger::comm::PartitionedSend::new(&world, vec![0.0; 4000], 4, 1, 0)?;
/// let partitions = send.start()?;
/// std::thread::scope(|threads| {
///     for mut partition in partitions {
///         threads.spawn(move || partition.fill(1.5));
///     }
/// });
/// send.wait()?;
/// # world.finalize() }
/// ```
pub struct PartitionedSend<E: Plain>(Divided<E>);

/// The values of one partition of a send. Dropping it sends them, unless the thread is panicking.
pub struct Partition<'a, E> {
    values: &'a mut [E],
    index: usize,
    partitions: &'a Partitions,
}

impl<E: Plain> PartitionedSend<E> {
    /// It pairs with a [`PartitionedReceive`], in the order in which both are made.
    pub fn new(
        comm: &Comm,
        values: impl Into<Box<[E]>>,
        partitions: usize,
        to: impl Into<Peer>,
        tag: i32,
    ) -> Result<Self> {
        Divided::new(comm, true, values.into(), partitions, (to.into(), tag)).map(PartitionedSend)
    }

    pub fn start(&mut self) -> Result<Vec<Partition<'_, E>>> {
        self.0.standing.start()?;
        let partitions = &*self.0.partitions;
        // SAFETY: the partitions are disjoint, and none is read until its borrow has been dropped.
        let lend = |index| Partition { values: unsafe { &mut *self.0.values(index) }, index, partitions };
        Ok((0..partitions.count()).map(lend).collect())
    }

    /// An error if a partition has been leaked, or dropped in a panic.
    pub fn wait(&mut self) -> Result<()> {
        let unready = self.0.partitions.unready();
        ensure!(unready == 0, Request, "{unready} partitions can never be sent");
        self.0.standing.wait().map(drop)
    }
}

impl<E> Partition<'_, E> {
    pub fn index(&self) -> usize {
        self.index
    }
}

impl<E> Deref for Partition<'_, E> {
    type Target = [E];

    fn deref(&self) -> &[E] {
        self.values
    }
}

impl<E> DerefMut for Partition<'_, E> {
    fn deref_mut(&mut self) -> &mut [E] {
        self.values
    }
}

impl<E> Drop for Partition<'_, E> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.partitions.ready([self.index]).expect("each partition of a started send is lent once");
        }
    }
}

/// A persistent receive whose equal partitions can be read as they arrive. The send may have another number.
pub struct PartitionedReceive<E: Plain>(Divided<E>);

impl<E: Plain> PartitionedReceive<E> {
    pub fn new(
        comm: &Comm,
        values: impl Into<Box<[E]>>,
        partitions: usize,
        from: impl Into<Peer>,
        tag: i32,
    ) -> Result<Self> {
        Divided::new(comm, false, values.into(), partitions, (from.into(), tag)).map(PartitionedReceive)
    }

    pub fn start(&mut self) -> Result<()> {
        self.0.standing.start()
    }

    /// The values of a partition, if they have arrived.
    pub fn arrived(&self, partition: usize) -> Result<Option<&[E]>> {
        // SAFETY: nothing writes them until the next start, which this borrow rules out.
        Ok(self.0.partitions.has_arrived(partition)?.then(|| unsafe { &*self.0.values(partition) }))
    }

    pub fn wait(&mut self) -> Result<(&[E], Status)> {
        let status = self.0.standing.wait()?;
        Ok((self.0.standing.values()?, status))
    }
}
