//! What one MPI program has on this node: its shared memory and its relay.
//!
//! A wrapper may run several programs in turn. Each gets new memory, and is a job of its own to the fabric
//! and to other jobs, with a new key and new numbers for its processes. The next world is prepared while the
//! last still runs, since other nodes may need this one to relay.

use std::io;
use std::rc::Rc;

use mio::event::Event;
use mio::{Registry, Token};
use outrigger_fabric::{FIRST_TOKEN, TOKENS};
use outrigger_proto::attach::{Crowding, DirectMode, Welcome};
use outrigger_proto::numbers::NumbersFile;
use outrigger_proto::placement::SharedPlacement;
use outrigger_proto::restart::Restart;
use outrigger_proto::shm::LocalRank;
use outrigger_proto::{NodeProcs, Placement, Proc};

use super::relay_handle::{PendingRelay, RelayHandle};
use crate::error::Context;
use crate::lanes::{JobId, NodeAddress};
use crate::os::socket_names::SocketNames;
use crate::relay::{Memory, RelaySpec};

/// All that is settled about a world in advance.
pub struct WorldSpec {
    pub relay_spec: RelaySpec,
    /// Where to look for a standing daemon.
    pub socket_names: Option<SocketNames>,
    pub fault_tolerant: bool,
    pub crowding: Crowding,
    pub slots: u32,
    /// How many programs have run before.
    pub number: u32,
}

/// A world that waits for the addresses of its nodes.
pub struct PendingWorld {
    pub address: Option<NodeAddress>,
    spec: WorldSpec,
    memory: Rc<Memory>,
    relay: PendingRelay,
}

pub struct World {
    pub spec: WorldSpec,
    pub memory: Rc<Memory>,
    pub relay: RelayHandle,
    /// That of the RDMA device which the relay uses.
    network: Option<String>,
    placement: SharedPlacement,
    pub tables: Option<NumbersFile>,
    pub procs: NodeProcs,
    /// The last process in each spare seat that has had one.
    pub replacements: Vec<Proc>,
}

impl WorldSpec {
    pub fn placement(&self) -> &Placement {
        &self.relay_spec.placement
    }

    /// The spec of the next program, which every node derives alike.
    pub fn next(&self) -> WorldSpec {
        let key = blake3::derive_key("outrigger key of the next program", &self.relay_spec.key);
        let placement = self.placement().clone().starting_at(JobId::of(&key).first_proc());
        let relay_spec = RelaySpec { key, placement, ..self.relay_spec };
        WorldSpec { relay_spec, socket_names: self.socket_names.clone(), number: self.number + 1, ..*self }
    }

    /// Two worlds that overlap have different tokens for their fabrics.
    fn first_token(&self) -> Token {
        Token(FIRST_TOKEN.0 + self.number as usize % 2 * TOKENS)
    }
}

impl PendingWorld {
    pub fn new(spec: WorldSpec, registry: &Registry) -> io::Result<PendingWorld> {
        let memory = Rc::new(Memory::create(spec.relay_spec.seating()).context("can't make shared memory")?);
        let (relay, address) = PendingRelay::make(
            &spec.relay_spec,
            &memory,
            spec.socket_names.as_ref(),
            registry,
            spec.first_token(),
        )?;
        Ok(PendingWorld { address, spec, memory, relay })
    }

    /// Takes an event if it is of this world's fabric, at which other nodes may call before it has started.
    pub fn notify(&mut self, event: &Event) -> bool {
        let is_ours = event.token().0.wrapping_sub(self.spec.first_token().0) < TOKENS;
        match &mut self.relay {
            PendingRelay::Own(Some(lanes)) if is_ours => lanes.notify(event),
            _ => return false,
        }
        true
    }

    pub fn start(self, addresses: &[NodeAddress], registry: &Registry) -> io::Result<World> {
        let PendingWorld { spec, memory, relay, address } = self;
        let relay = relay.start(&spec.relay_spec, &memory, addresses, registry)?;
        let (placement, tables) =
            SharedPlacement::create(spec.placement()).context("can't make shared memory")?;
        let network = address.and_then(|address| address.endpoint.network);
        let procs = spec.placement().numbers_on(spec.relay_spec.node);
        Ok(World { spec, memory, relay, network, placement, tables, procs, replacements: Vec::new() })
    }
}

impl World {
    pub fn welcome(&self, restart: Option<Restart>) -> Welcome {
        let WorldSpec { fault_tolerant, crowding, slots, ref relay_spec, .. } = self.spec;
        let (placement, lanes) = (self.placement.clone(), relay_spec.lanes);
        let has_lanes = lanes.mode != DirectMode::Off && relay_spec.placement.nodes() > 1;
        let device = self.network.clone().filter(|_| has_lanes).map(|network| (network, relay_spec.fabric.1));
        Welcome { placement, fault_tolerant, crowding, lanes, device, slots, is_profiled: false, restart }
    }

    /// The process number, in this program, of the rank in a seat. Only the first program has replacements.
    pub fn proc(&self, local: usize) -> Proc {
        let replacement = || self.replacements[local - self.procs.originals.len()];
        self.procs.original_in(LocalRank(local)).unwrap_or_else(replacement)
    }

    pub fn local(&self, proc: Proc) -> usize {
        self.procs.seat(proc).expect("it is of this node").0
    }
}
