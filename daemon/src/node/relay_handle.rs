//! A job's relay on this node, wherever it runs: in the standing daemon if there is one, or else in this
//! process.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use mio::event::Event;
use mio::{Interest, Registry, Token};

use super::source::Source;
use crate::lanes::{Lanes, NodeAddress, SharedEndpoint};
use crate::os;
use crate::os::socket_names::SocketNames;
use crate::relay::{Memory, Relay, RelayEvent, RelayRequest, RelaySpec};
use crate::standing::Client;

/// A relay that waits for the addresses of the job's nodes. It has not touched the rings yet.
pub enum PendingRelay {
    Own(Option<Lanes>),
    Standing(Client),
}

#[expect(clippy::large_enum_variant, reason = "a process has one")]
pub enum RelayHandle {
    Own(Relay),
    Standing(Client),
}

impl PendingRelay {
    /// Applies to a standing daemon, or else prepares to relay here. Also returns the node's address, if it
    /// has an endpoint.
    pub fn make(
        spec: &RelaySpec,
        memory: &Memory,
        socket_names: Option<&SocketNames>,
        registry: &Registry,
        first_token: Token,
    ) -> io::Result<(PendingRelay, Option<NodeAddress>)> {
        if let Some((client, address)) = socket_names.and_then(|socket_names| {
            Client::find(socket_names, spec, memory, registry, Source::Standing.into())
        }) {
            return Ok((PendingRelay::Standing(client), address));
        }
        if spec.placement.nodes() == 1 {
            return Ok((PendingRelay::Own(None), None));
        }
        let endpoint = SharedEndpoint::private(spec.fabric, registry, first_token)?;
        Ok((PendingRelay::Own(Some(spec.reserve(&endpoint)?)), Some(endpoint.address())))
    }

    pub fn start(
        self,
        spec: &RelaySpec,
        memory: &Rc<Memory>,
        addresses: &[NodeAddress],
        registry: &Registry,
    ) -> io::Result<RelayHandle> {
        match self {
            PendingRelay::Own(lanes) => {
                os::watch(registry, &memory.waker, Source::Waker.into(), Interest::READABLE)?;
                Relay::new(spec, memory.clone(), lanes, addresses, registry).map(RelayHandle::Own)
            }
            PendingRelay::Standing(mut client) => {
                client.link.send(&addresses);
                client.link.flush(registry).map(|()| RelayHandle::Standing(client))
            }
        }
    }
}

impl RelayHandle {
    pub fn standing_pid(&self) -> Option<u32> {
        if let RelayHandle::Standing(client) = self { Some(client.pid) } else { None }
    }

    pub fn request(&mut self, request: RelayRequest) {
        match self {
            RelayHandle::Own(relay) => relay.handle(request),
            RelayHandle::Standing(client) => client.request(request),
        }
    }

    /// See [`Client::take_event`].
    pub fn take_event(&mut self) -> io::Result<Option<RelayEvent>> {
        match self {
            RelayHandle::Own(relay) => Ok(relay.take_event()),
            RelayHandle::Standing(client) => client.take_event(),
        }
    }

    /// Takes an event of the fabric.
    pub fn notify(&mut self, event: &Event) {
        if let RelayHandle::Own(relay) = self {
            relay.lanes().into_iter().for_each(|lanes| lanes.notify(event));
        }
    }

    pub fn cycle(&mut self) {
        if let RelayHandle::Own(relay) = self {
            relay.cycle();
        }
    }

    /// Ends a cycle. Returns how long the next poll may block.
    pub fn rest(&mut self, registry: &Registry) -> io::Result<Option<Duration>> {
        match self {
            RelayHandle::Own(relay) => Ok(relay.timeout()),
            RelayHandle::Standing(client) => client.link.flush(registry).map(|()| None),
        }
    }
}
