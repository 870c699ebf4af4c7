//! Opens the fabric that was asked for, or the best that this node has, and tells people what it found.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr};

use mio::{Registry, Token};
use serde::{Deserialize, Serialize};

use super::rdma::nic::Nic;
use super::rdma::{Rdma, load};
use super::tcp::Tcp;
use super::{Fabric, TOKENS, hardware};
use crate::{Context, complain};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
pub enum FabricKind {
    /// An RDMA card between the nodes that have one of the same kind, and else TCP
    Auto,
    Tcp,
    /// libfabric; FI_PROVIDER picks the provider
    Ofi,
    /// InfiniBand or RoCE
    Verbs,
}

/// Each is opened when its turn comes.
type Devices = Box<dyn Iterator<Item = io::Result<Box<dyn Nic>>>>;

type Card = (FabricKind, Box<dyn Nic>);

impl FabricKind {
    /// Opens an endpoint that listens on `host`. It registers under the [`TOKENS`] tokens from `first` on.
    pub fn open(self, host: IpAddr, registry: &Registry, first: Token) -> io::Result<Box<dyn Fabric>> {
        let tcp = Box::new(Tcp::open(host, registry, first)?);
        let nic = match self {
            FabricKind::Tcp => None,
            FabricKind::Auto => best_card(host).and_then(|card| {
                let warn = |cause: &String| {
                    complain(format_args!("using TCP, since {cause}; --fabric tcp silences this"))
                };
                card.inspect_err(warn).ok().map(|(_, nic)| nic)
            }),
            _ => Some(self.first_device(host).context(format_args!("{} can't be used", self.name()))?),
        };
        let Some(nic) = nic else { return Ok(tcp) };
        let tokens = [1, 2].map(|back| Token(first.0 + (TOKENS - back)));
        Ok(Box::new(Rdma::new(nic, tcp, self != FabricKind::Auto, (registry, tokens))?))
    }

    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// There is at least one.
    fn devices(
        self,
        #[allow(unused_variables, reason = "TCP has none")] host: IpAddr,
    ) -> io::Result<Devices> {
        match self {
            #[cfg(feature = "ofi")]
            FabricKind::Ofi => Ok(Box::new(super::ofi::open_all(host)?)),
            #[cfg(feature = "verbs")]
            FabricKind::Verbs => Ok(Box::new(super::verbs::open_all(host)?)),
            _ => Err(io::Error::other(format!(
                "this program was built without it; see `make FABRICS={}`",
                self.name()
            ))),
        }
    }

    /// The first device that opens. Sockets never stand in for a card that is there but fails.
    fn first_device(self, host: IpAddr) -> io::Result<Box<dyn Nic>> {
        load::shielded(|| {
            let mut refusals = Vec::new();
            for device in self.devices(host)? {
                match device {
                    Ok(nic) if refusals.is_empty() || !nic.profile().is_software => return Ok(nic),
                    Ok(_) => break,
                    Err(error) => refusals.push(error.to_string()),
                }
            }
            Err(io::Error::other(refusals.join("; ")))
        })
    }
}

/// `None` if there is no card. If there is one and no fabric can use it, the error says why.
fn best_card(host: IpAddr) -> Option<Result<Card, String>> {
    let mut refusals = Vec::new();
    for &kind in hardware::candidates() {
        match kind.first_device(host) {
            Ok(nic) if !nic.profile().is_software => return Some(Ok((kind, nic))),
            Ok(_) => refusals.push(format!("{}: no provider drives it", kind.name())),
            Err(error) => refusals.push(format!("{}: {error}", kind.name())),
        }
    }
    (!refusals.is_empty()).then(|| Err(format!("the RDMA card can't be used ({})", refusals.join("; "))))
}

/// Writes the report of `outrigger info`. False if the fabric that is `asked` for can't be used.
pub fn describe(asked: FabricKind, out: &mut dyn Write) -> io::Result<bool> {
    let host = Ipv4Addr::LOCALHOST.into();
    writeln!(out, "{:6} usable    on any IP network", FabricKind::Tcp.name())?;
    for kind in [FabricKind::Verbs, FabricKind::Ofi] {
        let line = |device: io::Result<Box<dyn Nic>>| match device {
            Ok(nic) => format!("{:6} usable    {}\n", kind.name(), nic.profile().details),
            Err(error) => format!("{:6} unusable  {error}\n", kind.name()),
        };
        let list = || kind.devices(host).map_or_else(|error| line(Err(error)), |all| all.map(line).collect());
        out.write_all(load::shielded(list).as_bytes())?;
    }
    let verdict = match asked {
        FabricKind::Auto => match best_card(host) {
            None => "tcp, since no RDMA card is up".into(),
            Some(Err(cause)) => format!("tcp, since {cause}"),
            Some(Ok((kind, nic))) => {
                format!("{} ({}), and tcp to nodes without it", kind.name(), nic.profile().details)
            }
        },
        FabricKind::Tcp => "tcp, as asked".into(),
        _ => match asked.first_device(host) {
            Ok(nic) => format!("{} ({}), as asked", asked.name(), nic.profile().details),
            Err(_) => {
                writeln!(out, "\nA job on several nodes would fail: it asks for {}.", asked.name())?;
                return Ok(false);
            }
        },
    };
    writeln!(out, "\nBetween nodes, a job would use {verdict}.").map(|()| true)
}
