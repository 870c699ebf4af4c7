//! Collectives. Each algorithm is one future on a [`Team`], and serves the blocking, nonblocking and persistent forms.
//! The [`table`] picks among them. Those that know of nodes split the team into its [`levels`], and the modules whose names
//! start with `shared` pass a node's data through [`slots`] in the ranks' pools.
//!
//! The blocking forms of the simplest algorithms have no schedule. They take the same steps [in a plain loop](blocking), or
//! read the [boards] themselves.

#![forbid(unsafe_code)]

mod allgather;
mod allreduce;
mod alltoall;
mod alltoall_by_node;
mod barrier;
mod blocking;
mod blocks;
mod boards;
mod broadcast;
mod gather;
mod levels;
mod numa;
mod ranks;
mod reduce;
mod reduce_scatter;
mod reduction;
mod role;
mod scan;
mod scatter;
mod shared_allgather;
mod shared_broadcast;
mod shared_reduce;
mod shared_ring;
mod shared_tree;
mod slots;
mod swaps;
mod table;
mod team;
mod tree;

pub(crate) use self::allgather::{allgather, try_blocking_allgather};
pub(crate) use self::allreduce::{allreduce, try_blocking_allreduce};
pub(crate) use self::alltoall::{alltoall, alltoallv, try_blocking_alltoall};
pub(crate) use self::barrier::{barrier, blocking_barrier, fence, fence_follows_accesses};
pub(crate) use self::blocks::Blocks;
pub(crate) use self::broadcast::{broadcast, broadcast_among, try_blocking_broadcast};
pub(crate) use self::gather::{gather, gatherv};
pub(crate) use self::ranks::remote_messages;
pub(crate) use self::reduce::reduce;
pub(crate) use self::reduce_scatter::reduce_scatter;
pub(crate) use self::reduction::Reduction;
pub use self::role::Role;
pub(crate) use self::scan::{exscan, scan};
pub(crate) use self::scatter::{scatter, scatterv};
pub(crate) use self::team::Team;
