//! Partitioned sends and receives that own their values, and lend them out partition by partition.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Comm, Partitions};
use crate::{Peer, Plain, Result, Room, Standing, Status, ensure};

/// What a send and a receive have in common.
struct PartitionedRequest<E: Plain> {
    standing: Standing<E>,
    partitions: Arc<Partitions>,
    length_each: usize,
}

impl<E: Plain> PartitionedRequest<E> {
    fn new(comm: &Comm, is_send: bool, values: Box<[E]>, count: usize, peer: (Peer, i32)) -> Result<Self> {
        let (length_each, mut made) = (values.len().checked_div(count).unwrap_or(0), None);
        let standing = Standing::new(values, |form, values| {
            let (leased, partitions) = comm.partitioned(form, is_send, Room::from(values).0, count, peer)?;
            made = Some(partitions);
            Ok(leased)
        })?;
        Ok(PartitionedRequest { standing, partitions: made.expect("the request has been made"), length_each })
    }

    fn values(&self, partition: usize) -> NonNull<[E]> {
        let first = NonNull::new(self.partitions.part(partition).base()).expect("the values are in a box");
        NonNull::slice_from_raw_parts(first.cast(), self.length_each)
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
pub struct PartitionedSend<E: Plain>(PartitionedRequest<E>);

/// The values of one partition of a send. Dropping it sends them, unless the thread is panicking.
pub struct Partition<'a, E> {
    /// Not a reference, which would claim the values while the destructor sends them.
    values: NonNull<[E]>,
    index: usize,
    partitions: &'a Partitions,
    borrow: PhantomData<&'a mut [E]>,
}

// SAFETY: it stands for a `&mut [E]`, and `Partitions` is `Sync`.
unsafe impl<E: Send> Send for Partition<'_, E> {}
// SAFETY: as above.
unsafe impl<E: Sync> Sync for Partition<'_, E> {}

impl<E: Plain> PartitionedSend<E> {
    /// `MPI_Psend_init`: divides the values into so many `partitions`. It pairs with a [`PartitionedReceive`], in
    /// the order in which both are made.
    pub fn new(
        comm: &Comm,
        values: impl Into<Box<[E]>>,
        partitions: usize,
        to: impl Into<Peer>,
        tag: i32,
    ) -> Result<Self> {
        PartitionedRequest::new(comm, true, values.into(), partitions, (to.into(), tag)).map(PartitionedSend)
    }

    /// `MPI_Start`: lends out every partition. Dropping one is `MPI_Pready`.
    pub fn start(&mut self) -> Result<Vec<Partition<'_, E>>> {
        self.0.standing.start()?;
        let partitions = &*self.0.partitions;
        let lend = |index| Partition { values: self.0.values(index), index, partitions, borrow: PhantomData };
        Ok((0..partitions.count()).map(lend).collect())
    }

    /// `MPI_Wait`: returns once all partitions have left. It fails if one has been leaked, or dropped in a panic.
    pub fn wait(&mut self) -> Result<()> {
        let unready = self.0.partitions.unready();
        ensure!(unready == 0, Request, "{unready} partitions can never be sent");
        self.0.standing.wait().map(drop)
    }
}

impl<E> Partition<'_, E> {
    /// Its place among the send's partitions, from 0.
    pub fn index(&self) -> usize {
        self.index
    }
}

impl<E> Deref for Partition<'_, E> {
    type Target = [E];

    fn deref(&self) -> &[E] {
        // SAFETY: the partitions are disjoint, and the send reads none until it has been dropped.
        unsafe { self.values.as_ref() }
    }
}

impl<E> DerefMut for Partition<'_, E> {
    fn deref_mut(&mut self) -> &mut [E] {
        // SAFETY: as for `deref`.
        unsafe { self.values.as_mut() }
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
pub struct PartitionedReceive<E: Plain>(PartitionedRequest<E>);

impl<E: Plain> PartitionedReceive<E> {
    /// `MPI_Precv_init`: divides the values into so many `partitions`. `from` is no wildcard.
    pub fn new(
        comm: &Comm,
        values: impl Into<Box<[E]>>,
        partitions: usize,
        from: impl Into<Peer>,
        tag: i32,
    ) -> Result<Self> {
        PartitionedRequest::new(comm, false, values.into(), partitions, (from.into(), tag))
            .map(PartitionedReceive)
    }

    /// `MPI_Start`: lets the partitions arrive.
    pub fn start(&mut self) -> Result<()> {
        self.0.standing.start()
    }

    /// `MPI_Parrived`: the values of a partition, if they have arrived.
    pub fn arrived(&self, partition: usize) -> Result<Option<&[E]>> {
        // SAFETY: nothing writes them until the next start, which this borrow rules out.
        Ok(self.0.partitions.has_arrived(partition)?.then(|| unsafe { self.0.values(partition).as_ref() }))
    }

    /// `MPI_Wait`: gives all the values, once they have arrived.
    pub fn wait(&mut self) -> Result<(&[E], Status)> {
        let status = self.0.standing.wait()?;
        Ok((self.0.standing.values()?, status))
    }
}
