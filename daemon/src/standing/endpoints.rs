//! The endpoints that a standing daemon's jobs share. Each has a range of the poll's tokens, and is never
//! closed.

use std::io;
use std::net::IpAddr;

use mio::event::Event;
use mio::{Registry, Token};
use outrigger_fabric::{FIRST_TOKEN, FabricKind, TOKENS};

use crate::lanes::SharedEndpoint;

/// One for each kind of fabric and address that a job has asked for.
#[derive(Default)]
pub struct Endpoints(Vec<((FabricKind, IpAddr), SharedEndpoint)>);

impl Endpoints {
    /// The endpoint and its number. It is opened if no job has asked for it before.
    pub fn find(
        &mut self,
        wanted: (FabricKind, IpAddr),
        registry: &Registry,
    ) -> io::Result<(usize, &SharedEndpoint)> {
        let number = self.0.iter().position(|(there, _)| *there == wanted).unwrap_or(self.0.len());
        if number == self.0.len() {
            let (kind, host) = wanted;
            self.0.push((
                wanted,
                SharedEndpoint::standing(wanted, registry, Token(FIRST_TOKEN.0 + number * TOKENS))?,
            ));
            tracing::info!(fabric = ?kind, %host, "opened an endpoint");
        }
        Ok((number, &self.0[number].1))
    }

    /// Passes an event to the endpoint whose token it has.
    pub fn notify(&self, event: &Event) {
        self.0[(event.token().0 - FIRST_TOKEN.0) / TOKENS].1.notify(event);
    }

    pub fn iter(&self) -> impl Iterator<Item = &SharedEndpoint> {
        self.0.iter().map(|(_, endpoint)| endpoint)
    }
}
