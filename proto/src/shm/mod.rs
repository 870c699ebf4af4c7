//! The memory that a node's ranks and daemon share, and the lock-free structures in it.
//!
//! A daemon makes two files of shared memory for a job. The [`Segment`] has rings, doorbells and boards at
//! fixed places, and ranks allocate from the [`Pools`].
//!
//! - Zeroed memory is a valid state of every structure.
//! - Each structure has one writer, or changes by single atomic steps, so a SIGKILL at any instruction leaves
//!   nothing half done.
//! - No bound is ever taken from memory that a peer can write.

mod board;
mod copy;
mod crash_page;
mod doorbell;
mod lock;
mod mailbox;
mod pool;
pub mod profile;
mod progress_doorbell;
mod ring;
mod segment;
mod snapshot_page;
mod update_lock;
mod words;

pub use crate::id::LocalRank;
pub use board::{BoardReader, BoardWriter, Post, PostHandle, PostKey};
pub use copy::{copy_long, copy_past_caches, has_split_caches};
pub use crash_page::CrashPage;
pub use doorbell::{Doorbell, NAP, Ticket, ask_for_short_slices};
pub use lock::{Attempt, Holder, Lock, LockMode, LockRequest, Time};
pub use mailbox::{Inbox, Outbox, SharedMessage};
pub use pool::{Extent, MappedRegion, Pools, Regions, View};
pub use progress_doorbell::ProgressDoorbell;
pub use ring::{Corrupt, Reader, Record, Ring, Writer};
pub use segment::{BULK_BYTES, BULK_SLOTS, Block, Bulk, Seating, Segment};
pub use snapshot_page::{Question, SnapshotPage};
pub use update_lock::{Update, UpdateLocks};
pub use words::Words;

#[cfg(loom)]
use loom::sync::atomic;
#[cfg(not(loom))]
use std::sync::atomic;

#[cfg(all(test, loom))]
mod models;
