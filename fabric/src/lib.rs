//! What carries records between Outrigger's processes on different nodes: TCP, verbs or libfabric behind
//! the trait [`Fabric`].
//!
//! [`FabricKind::open`] makes an *endpoint*. That has two [lanes](Lane) to each peer that it has been introduced
//! to, which are connected on first use. Every back end guarantees that:
//!
//! - Records arrive whole and in the order sent, for each lane and direction, or the peer is reported lost.
//! - Only a peer that proves the key of its introduction is heard.
//! - No call waits for the network. The owner drives the endpoint from its own [`mio::Poll`], on one thread.
//!
//! An endpoint on an RDMA device can also move registered memory with no copy: see [`Rdma`]. A process that
//! gets its connections from another can carry them on a device, by a [`StreamEndpoint`]. The crate knows nothing of jobs
//! or ranks, and prints nothing.
//!
//! ```
//! use std::net::Ipv4Addr;
//!
//! use mio::{Events, Poll, Token};
//! use outrigger_fabric::{FIRST_TOKEN, FabricKind, Lane, TOKENS};
//!
//! let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(16));
//! let (host, second) = (Ipv4Addr::LOCALHOST.into(), Token(FIRST_TOKEN.0 + TOKENS));
//! let (mut sender, _) = FabricKind::Tcp.open(host, poll.registry(), FIRST_TOKEN)?;
//! let (mut receiver, _) = FabricKind::Tcp.open(host, poll.registry(), second)?;
//!
//! let key = [7; 32];
//! let peer = sender.introduce(&receiver.address(), &key)?;
//! receiver.introduce(&sender.address(), &key)?;
//! sender.send(peer, Lane::Data, &[b"hel", b"lo"]);
//!
//! let mut received = Vec::new();
//! while received.is_empty() {
//!     poll.poll(&mut events, sender.arm().into_iter().chain(receiver.arm()).min())?;
//!     for event in &events {
//!         if event.token() < second { sender.notify(event) } else { receiver.notify(event) }
//!     }
//!     receiver.receive(Lane::Data, &mut |_, record| received.extend_from_slice(record));
//!     sender.flush();
//!     receiver.flush();
//! }
//! assert_eq!(received, b"hello");
//! # Ok::<(), std::io::Error>(())
//! ```
#![warn(missing_docs)]

mod endpoint;
mod error;
mod hardware;
mod kind;
mod load;
#[cfg(feature = "ofi")]
mod ofi;
mod os;
mod peer;
mod rail;
mod rdma;
mod select;
mod stream;
mod tcp;
mod transfer;
#[cfg(feature = "verbs")]
mod verbs;

pub use endpoint::{FIRST_TOKEN, Fabric, MAX_RECORD, TOKENS};
pub use kind::FabricKind;
pub use peer::{Address, Key, Lane, Name, Peer, SocketLabel};
pub use select::Selection;
pub use stream::{Exposure, Pinned, Stream, StreamCounts, StreamEndpoint, StreamSpec, StreamStage};
pub use transfer::{
    Direction, MAX_TRANSFER, Rdma, Region, RegistrationLimits, RemoteAddress, Transfer, TransferStatus,
};
