//! What one MPI program has on this node: its shared memory, and whoever carries its traffic.
//!
//! A wrapper may run several programs in turn. Each is a job of its own to the fabric and to other jobs, with
//! a new key and new numbers for its processes. The next world is drafted while the last still runs, since
//! other nodes may need this one to relay.

use std::io;
use std::rc::Rc;

use mio::event::Event;
use mio::{Registry, Token};
use outrigger_proto::attach::Welcome;
use outrigger_proto::{Placement, Proc};

use super::memory::Memory;
use super::service::{Booking, Service};
use super::standing::Charter;
use crate::Context;
use crate::fabric::{Address, FIRST_TOKEN, JobId, TOKENS};
use crate::venue::Venue;

/// All that is settled about a world in advance.
pub struct Terms {
    pub charter: Charter,
    /// Where to look for a standing daemon.
    pub venue: Option<Venue>,
    pub fault_tolerant: bool,
    pub crowded: bool,
    pub slots: u32,
    /// How many programs have run before.
    pub number: u32,
}

/// A world that waits for the addresses of its nodes.
pub struct Draft {
    pub address: Option<Address>,
    terms: Terms,
    memory: Rc<Memory>,
    booking: Booking,
}

pub struct World {
    pub terms: Terms,
    pub memory: Rc<Memory>,
    pub service: Service,
}

impl Terms {
    pub fn welcome(&self) -> Welcome {
        let Terms { fault_tolerant, crowded, slots, .. } = *self;
        Welcome { placement: self.placement().clone(), fault_tolerant, crowded, slots }
    }

    pub fn placement(&self) -> &Placement {
        &self.charter.placement
    }

    /// The same on every node.
    pub fn next(&self) -> Terms {
        let key = blake3::derive_key("outrigger key of the next program", &self.charter.key);
        let placement = self.placement().clone().starting_at(JobId::of(&key).first_proc());
        let charter = Charter { key, placement, ..self.charter };
        Terms { charter, venue: self.venue.clone(), number: self.number + 1, ..*self }
    }

    /// Two worlds that overlap have different tokens for their fabrics.
    fn first_token(&self) -> Token {
        Token(FIRST_TOKEN.0 + self.number as usize % 2 * TOKENS)
    }
}

impl Draft {
    pub fn new(terms: Terms, registry: &Registry) -> io::Result<Draft> {
        let memory = Rc::new(Memory::create(terms.charter.ranks()).context("can't make shared memory")?);
        let (booking, address) =
            Booking::make(&terms.charter, &memory, terms.venue.as_ref(), registry, terms.first_token())?;
        Ok(Draft { address, terms, memory, booking })
    }

    /// Takes an event if it is of this draft's fabric, at which other nodes may call before it has started.
    pub fn notify(&mut self, event: &Event) -> bool {
        let is_ours = event.token().0.wrapping_sub(self.terms.first_token().0) < TOKENS;
        match &mut self.booking {
            Booking::Own(Some(lanes)) if is_ours => lanes.notify(event),
            _ => return false,
        }
        true
    }

    pub fn start(self, addresses: &[Address], registry: &Registry) -> io::Result<World> {
        let Draft { terms, memory, booking, .. } = self;
        let service = booking.start(&terms.charter, &memory, addresses, registry)?;
        Ok(World { terms, memory, service })
    }
}

impl World {
    /// What the traffic calls this node's rank in that place.
    pub fn proc(&self, local: usize) -> Proc {
        Proc(self.first() + local as u32)
    }

    pub fn local(&self, proc: Proc) -> usize {
        (proc.0 - self.first()) as usize
    }

    pub fn rank_number(&self, local: usize) -> u32 {
        self.terms.placement().rank_of(self.proc(local))
    }

    fn first(&self) -> u32 {
        self.terms.placement().procs_on(self.terms.charter.node).start
    }
}
