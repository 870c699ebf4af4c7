//! Starts daemons on other hosts.
//!
//! The head opens a [`listener`], and a [`starter`] runs `outrigger join` on each host by a remote shell or
//! by srun. That command ([`join`]) reads a [`ticket`] from its standard input, calls the head, and starts
//! the node's daemon with the connection as its link. With many hosts, it also starts a share of the others.
//!
//! A starter carries nothing more after the ticket, so its death harms no one.

pub mod environment;
pub mod handshake;
pub mod join;
pub mod listener;
pub mod schedulers;
pub mod starter;
pub mod ticket;
