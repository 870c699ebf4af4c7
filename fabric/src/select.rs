//! Opens the fabric that was asked for, or the best that this node has.
//!
//! A fabric that is asked for by name never falls back to another. Only `Auto` does, and then tells why.

use std::io;
use std::net::IpAddr;

use mio::{Registry, Token};

use crate::endpoint::{Fabric, TOKENS};
use crate::error::Context;
use crate::kind::FabricKind;
use crate::rdma::RdmaFabric;
use crate::rdma::nic::{Devices, Nic, Purpose};
use crate::tcp::Tcp;
use crate::{hardware, load};

/// What a [`FabricKind`] comes to on this node.
#[derive(Clone, Debug, PartialEq)]
pub enum Selection {
    /// TCP, as asked.
    Tcp,
    /// TCP, since `Auto` has found no RDMA card that is up.
    NoCard,
    /// TCP, since `Auto` can't use the card that it has found. The user should be told this cause.
    Fallback(String),
    /// An RDMA device.
    Device {
        /// The back end that drives it.
        kind: FabricKind,
        /// Its name and settings, for people.
        details: String,
    },
}

impl FabricKind {
    /// Opens an endpoint that listens on `host`. It registers under the [`TOKENS`] tokens from `first` on.
    ///
    /// Opening an RDMA device affects the whole process. It loads the device's library, puts back the signal
    /// handlers that were in force before that, marks the descriptors that were opened meanwhile close-on-exec,
    /// and for a card raises the soft limit on locked memory to the hard one. On Slingshot and EFA it sets some of
    /// libfabric's variables, so no other thread may read the environment from C meanwhile.
    ///
    /// If `OUTRIGGER_INTERFACE` is set, a card that has the address `host` is preferred to faster ones.
    pub fn open(
        self,
        host: IpAddr,
        registry: &Registry,
        first: Token,
    ) -> io::Result<(Box<dyn Fabric>, Selection)> {
        let tcp = Box::new(Tcp::open(host, registry, first)?);
        let (selection, nic) = self.select(host)?;
        let Some(nic) = nic else { return Ok((tcp, selection)) };
        let tokens = [1, 2].map(|back| Token(first.0 + (TOKENS - back)));
        Ok((Box::new(RdmaFabric::new(nic, tcp, self != FabricKind::Auto, (registry, tokens))?), selection))
    }

    /// What [`FabricKind::open`] would select. It opens the device to find out, and closes it again.
    pub fn probe(self, host: IpAddr) -> io::Result<Selection> {
        self.select(host).map(|(selection, _)| selection)
    }

    /// Tries each device of `Ofi` or `Verbs`, best first, and gives its details or why it can't be used.
    /// Where there is no device, the one entry says why.
    pub fn devices(self, host: IpAddr) -> Vec<io::Result<String>> {
        load::shielded(|| match self.open_devices(host, Purpose::Lanes) {
            Ok(devices) => devices.map(|device| Ok(device?.device_info().details.clone())).collect(),
            Err(error) => vec![Err(error)],
        })
    }

    fn select(self, host: IpAddr) -> io::Result<(Selection, Option<Box<dyn Nic>>)> {
        match self {
            FabricKind::Tcp => Ok((Selection::Tcp, None)),
            FabricKind::Auto => Ok(best_card(host)),
            _ => Ok(self.selected(self.first_device(host).context(format_args!("{self} can't be used"))?)),
        }
    }

    fn selected(self, nic: Box<dyn Nic>) -> (Selection, Option<Box<dyn Nic>>) {
        (Selection::Device { kind: self, details: nic.device_info().details.clone() }, Some(nic))
    }

    /// Fails in place of giving no device.
    #[allow(unused_variables, reason = "TCP has none")]
    pub(crate) fn open_devices(self, host: IpAddr, purpose: Purpose<'_>) -> io::Result<Devices> {
        match self {
            #[cfg(feature = "ofi")]
            FabricKind::Ofi => crate::ofi::open_all(host, purpose),
            #[cfg(feature = "verbs")]
            FabricKind::Verbs => crate::verbs::open_all(host, purpose),
            _ => {
                Err(io::Error::other(format!("this program was built without it; see `make FABRICS={self}`")))
            }
        }
    }

    /// The first device that opens. Sockets never stand in for a card that is there but fails.
    fn first_device(self, host: IpAddr) -> io::Result<Box<dyn Nic>> {
        load::shielded(|| {
            let mut refusals = Vec::new();
            for device in self.open_devices(host, Purpose::Lanes)? {
                match device {
                    Ok(nic) if refusals.is_empty() || !nic.device_info().is_software => return Ok(nic),
                    Ok(_) => break,
                    Err(error) => refusals.push(error.to_string()),
                }
            }
            Err(io::Error::other(refusals.join("; ")))
        })
    }
}

/// Tries the back ends that suit this node's cards. A provider on sockets does not count.
fn best_card(host: IpAddr) -> (Selection, Option<Box<dyn Nic>>) {
    let mut refusals = Vec::new();
    for &kind in hardware::candidates() {
        match kind.first_device(host) {
            Ok(nic) if !nic.device_info().is_software => return kind.selected(nic),
            Ok(_) => refusals.push(format!("{kind}: no provider drives it")),
            Err(error) => refusals.push(format!("{kind}: {error}")),
        }
    }
    if refusals.is_empty() {
        return (Selection::NoCard, None);
    }
    (Selection::Fallback(format!("the RDMA card can't be used ({})", refusals.join("; "))), None)
}
