//! Communicators: [`Comm`], and the types that its calls take and return.
//!
//! | for | start at |
//! | --- | --- |
//! | messages | [`Comm::send`], [`Comm::recv`], [`Comm::probe`], [`Comm::send_buffer`] |
//! | collectives | [`Comm::allreduce`] |
//! | new communicators | [`Comm::split`], [`Comm::from_group`], [`Comm::intercomm`], [`Comm::cart_create`] |
//! | recovery from faults | [`Comm::shrink`] |
//!
//! All members call the collectives and constructors of one communicator in the same order, and in the same
//! [`Form`]. A revoke or the death of a member ends a constructor with [`Class::Revoked`](crate::Class) or
//! [`Class::ProcFailed`](crate::Class).

mod buffered;
mod construct;
mod from_groups;
mod partitioned;
mod partitioned_values;
mod point;
mod probe;
mod recover;
mod repair;
mod tagged;
mod topology;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use once_cell::race::OnceBox;

pub use self::construct::SplitType;
pub use self::partitioned::Partitions;
pub use self::partitioned_values::{Partition, PartitionedReceive, PartitionedSend};
pub use self::point::SendMode;
pub use self::probe::Message;
pub use self::recover::Agreement;
pub use self::topology::Edge;
use crate::base::group::Comparison;
use crate::base::hints::Builtin;
use crate::base::object::{Object, flag};
use crate::base::process;
use crate::base::profile;
pub use crate::base::send_buffer::{Attachment, SendBuffer};
use crate::mpi::request::{Begun, Blocking, Form, Ready};
use crate::mpi::topology::Topology;
use crate::progress::{Handle, enter};
use crate::{Attributes, Group, Info, Result, ensure};

/// The hints that the runtime knows on a communicator.
pub(crate) const HINTS: &[Builtin] = &[
    Builtin::boolean::<{ flag::NO_ANY_TAG }>("mpi_assert_no_any_tag"),
    Builtin::boolean::<{ flag::NO_ANY_SOURCE }>("mpi_assert_no_any_source"),
    Builtin::boolean::<{ flag::EXACT_LENGTH }>("mpi_assert_exact_length"),
    Builtin::boolean::<{ flag::OVERTAKING }>("mpi_assert_allow_overtaking"),
    Builtin::MEMORY_KINDS,
    Builtin::ERROR_RANGE,
    Builtin::ERROR_SCOPE,
];

/// An intra- or intercommunicator. Its rank, size, hints and revocation are on [`Object`], to which it
/// dereferences.
///
/// Dropping it is `MPI_Comm_free` without the attributes' delete callbacks: it waits for no one, and pending
/// operations go on.
pub struct Comm {
    pub(crate) handle: Handle,
    attributes: Attributes<Comm>,
    topology: Option<Arc<Topology>>,
    send_buffer: OnceBox<Arc<SendBuffer>>,
    /// How many checkpoints have been saved or deleted on it.
    saves: AtomicU64,
}

impl Comm {
    #[inline]
    pub(crate) fn new(handle: Handle) -> Comm {
        Comm {
            handle,
            attributes: Attributes::new(),
            topology: None,
            send_buffer: OnceBox::new(),
            saves: AtomicU64::new(0),
        }
    }

    pub(crate) fn next_save(&self) -> u64 {
        self.saves.fetch_add(1, Ordering::Relaxed)
    }

    /// `MPI_Comm_test_inter`: whether it joins two groups.
    #[inline]
    pub fn is_inter(&self) -> bool {
        self.shape.remote().is_some()
    }

    /// `MPI_Comm_remote_group`: the other group of an intercommunicator. An intracommunicator gives
    /// [`Class::Comm`](crate::Class).
    pub fn remote_group(&self) -> Result<&Group> {
        ensure!(self.is_inter(), Comm, "it is not an intercommunicator");
        Ok(self.shape.peers())
    }

    /// How many ranks messages can go to: the size of the remote group, if there is one.
    #[inline]
    pub fn peer_count(&self) -> usize {
        self.shape.peers().size()
    }

    pub(crate) fn check_intra(&self) -> Result<()> {
        ensure!(!self.is_inter(), Comm, "the call is not for intercommunicators");
        Ok(())
    }

    /// `MPI_Comm_compare`: how the groups of two communicators relate. `None` is `MPI_IDENT`, and
    /// [`Comparison::Identical`] is `MPI_CONGRUENT`.
    pub fn compare(&self, other: &Comm) -> Option<Comparison> {
        let sides = [self.group().compare(other.group()), self.shape.peers().compare(other.shape.peers())];
        let worst = [Comparison::Unequal, Comparison::Similar].into_iter().find(|bad| sides.contains(bad));
        (self.id != other.id).then(|| worst.unwrap_or(Comparison::Identical))
    }

    /// Its cached attributes, for `MPI_Comm_set_attr` and `MPI_Comm_get_attr`.
    #[inline]
    pub fn attributes(&self) -> &Attributes<Comm> {
        &self.attributes
    }

    /// `MPIX_Comm_iset_info`: [`Object::set_info`], as an operation that has ended when it starts.
    pub fn iset_info<F: Form<'static>>(&self, form: F, info: &Info) -> Result<F::Output<()>> {
        self.set_info(info);
        form.once(Some(&self.handle), Ready(Ok(())))
    }

    /// `MPI_Comm_free`: deletes the attributes, and frees the communicator without waiting for anyone. The
    /// error is that of a delete callback.
    pub fn free(self) -> Result<()> {
        self.attributes.clear(&self)
    }

    /// `MPIX_Comm_ifree`: deletes the attributes and frees the communicator. The operation ends once the
    /// pending ones have and every live member has freed it too, or sooner if it is revoked or has a dead
    /// member.
    pub fn ifree<F: Form<'static>>(self, form: F) -> Result<F::Output<()>> {
        self.attributes.clear(&self)?;
        let token = enter().await_retirement(&self);
        drop(self);
        form.once(None, Begun(token))
    }

    /// `MPI_Comm_disconnect`: [`Comm::ifree`], and a wait.
    #[track_caller]
    pub fn disconnect(self) -> Result<()> {
        let _call = profile::call("Comm::disconnect");
        self.ifree(Blocking)
    }

    /// `MPI_Abort`: ends the whole job with the exit status `code`. In a fault-tolerant job, a communicator of
    /// one rank ends only that rank, and the others see it die.
    pub fn abort(&self, code: i32) -> ! {
        let process = self.session.process;
        let has_other_processes = process.placement.procs() > 1 || process.other_jobs.any();
        if process.fault_tolerant && self.shape.everyone().size() == 1 && has_other_processes {
            process::exit(code)
        }
        process::abort(code)
    }
}

impl Deref for Comm {
    type Target = Object;

    #[inline(always)]
    fn deref(&self) -> &Object {
        &self.handle
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Comm({:?}, rank {} of {})", self.id, self.rank(), self.size())
    }
}
