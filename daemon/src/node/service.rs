//! Who carries a job's traffic on this node: the standing daemon if there is one, or else this process.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use mio::event::Event;
use mio::{Interest, Registry, Token};

use super::carrier::{Carrier, Request};
use super::memory::Memory;
use super::source::Source;
use super::standing::{Charter, Client};
use super::traffic::Incident;
use crate::fabric::{Address, Endpoint, Lanes};
use crate::venue::Venue;
use crate::{Context, os};

/// A service that waits for the addresses of the job's nodes.
pub enum Booking {
    Own(Option<Lanes>),
    Standing(Client),
}

#[expect(clippy::large_enum_variant, reason = "a process has one")]
pub enum Service {
    Own(Carrier),
    Standing(Client),
}

impl Booking {
    /// With it comes the node's address, if an endpoint is open.
    pub fn make(
        charter: &Charter,
        memory: &Memory,
        venue: Option<&Venue>,
        registry: &Registry,
        first_token: Token,
    ) -> io::Result<(Booking, Option<Address>)> {
        if let Some((client, address)) =
            venue.and_then(|venue| Client::find(venue, charter, memory, registry))
        {
            return Ok((Booking::Standing(client), address));
        }
        if charter.placement.nodes() == 1 {
            return Ok((Booking::Own(None), None));
        }
        let (kind, host) = charter.fabric;
        let endpoint =
            Endpoint::private(kind.open(host, registry, first_token).context("can't open the fabric")?);
        Ok((Booking::Own(Some(charter.reserve(&endpoint)?)), Some(endpoint.address())))
    }

    pub fn start(
        self,
        charter: &Charter,
        memory: &Rc<Memory>,
        addresses: &[Address],
        registry: &Registry,
    ) -> io::Result<Service> {
        match self {
            Booking::Own(lanes) => {
                os::watch(registry, &memory.waker, Source::Waker.into(), Interest::READABLE)?;
                charter.carrier(memory.clone(), lanes, addresses, registry).map(Service::Own)
            }
            Booking::Standing(mut client) => {
                client.link.send(&addresses);
                client.link.flush(registry).map(|()| Service::Standing(client))
            }
        }
    }
}

impl Service {
    pub fn standing_pid(&self) -> Option<u32> {
        if let Service::Standing(client) = self { Some(client.pid) } else { None }
    }

    pub fn request(&mut self, request: Request) {
        match self {
            Service::Own(carrier) => carrier.obey(request),
            Service::Standing(client) => client.request(request),
        }
    }

    /// See [`Client::take_incident`].
    pub fn take_incident(&mut self) -> io::Result<Option<Incident>> {
        match self {
            Service::Own(carrier) => Ok(carrier.take_incident()),
            Service::Standing(client) => client.take_incident(),
        }
    }

    /// Takes an event of the fabric.
    pub fn notify(&mut self, event: &Event) {
        if let Service::Own(carrier) = self {
            carrier.lanes().into_iter().for_each(|lanes| lanes.notify(event));
        }
    }

    pub fn cycle(&mut self) {
        if let Service::Own(carrier) = self {
            carrier.cycle();
        }
    }

    /// Ends a cycle. Returns how long the next poll may block.
    pub fn rest(&mut self, registry: &Registry) -> io::Result<Option<Duration>> {
        match self {
            Service::Own(carrier) => Ok(carrier.timeout()),
            Service::Standing(client) => client.link.flush(registry).map(|()| None),
        }
    }
}
