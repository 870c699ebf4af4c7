//! This host's addresses, and the choice among them.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::{fmt, io};

use ipnet::IpNet;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use serde::{Deserialize, Serialize};

/// The network that the user has chosen: the name of an interface, or a subnet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interface(String);

impl FromStr for Interface {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Interface, Self::Err> {
        if text.is_empty() || text.contains('/') && text.parse::<IpNet>().is_err() {
            return Err("it must be a name such as ib0, or a subnet such as 10.1.0.0/16");
        }
        Ok(Interface(text.into()))
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl Interface {
    /// This host's address there.
    pub fn address(&self) -> io::Result<IpAddr> {
        let subnet = self.0.parse::<IpNet>().ok();
        let fits = |(name, net): &(String, IpNet)| {
            subnet.map_or(*name == self.0, |subnet| subnet.contains(&net.addr()))
        };
        let found = networks()?.into_iter().find(fits).map(|(_, net)| net.addr());
        found.ok_or_else(|| io::Error::other(format!("no interface that is up has an address on {self}")))
    }
}

/// Each address with its interface and subnet: IPv4 before IPv6, and loopback last.
fn networks() -> io::Result<Vec<(String, IpNet)>> {
    let ip = |address: SockaddrStorage| {
        let v4 = address.as_sockaddr_in().map(|address| IpAddr::from(address.ip()));
        v4.or(address
            .as_sockaddr_in6()
            .map(|v6| v6.ip())
            .filter(|ip| !ip.is_unicast_link_local())
            .map(Into::into))
    };
    let network = |entry: InterfaceAddress| {
        let net = IpNet::with_netmask(ip(entry.address?)?, ip(entry.netmask?)?).ok()?;
        entry.flags.contains(InterfaceFlags::IFF_UP).then_some((entry.interface_name, net))
    };
    let mut networks: Vec<_> = getifaddrs()?.filter_map(network).collect();
    networks.sort_by_key(|(_, net)| (net.addr().is_loopback(), net.addr().is_ipv6()));
    Ok(networks)
}

/// The name of the interface that has this address.
pub fn interface_with(address: IpAddr) -> io::Result<Option<String>> {
    Ok(networks()?.into_iter().find(|(_, net)| net.addr() == address).map(|(name, _)| name))
}

pub fn addresses() -> io::Result<Vec<IpAddr>> {
    Ok(networks()?.iter().map(|(_, net)| net.addr()).collect())
}

/// Puts the head's addresses in the order to try them: those on a subnet of ours, those that need a router,
/// and last those that we have ourselves, as every host may have the same bridge or loopback.
pub fn rank(addresses: &mut [SocketAddr]) -> io::Result<()> {
    let networks = networks()?;
    addresses.sort_by_key(|address| {
        let is_ours =
            address.ip().is_loopback() || networks.iter().any(|(_, net)| net.addr() == address.ip());
        (is_ours, !networks.iter().any(|(_, net)| net.contains(&address.ip())))
    });
    Ok(())
}

/// How long ago the last acknowledgement came on a TCP connection that is repeating itself for want of one. `None` if it
/// is not, as when its peer only has no room.
pub fn unanswered_for(socket: &impl std::os::fd::AsFd) -> Option<std::time::Duration> {
    use std::os::fd::AsRawFd;

    // SAFETY: it is plain data, and the kernel writes at most `length` bytes of it.
    let (status, info) = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let mut length = size_of_val(&info) as libc::socklen_t;
        (
            libc::getsockopt(
                socket.as_fd().as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                (&raw mut info).cast(),
                &mut length,
            ),
            info,
        )
    };
    let is_repeating = status == 0 && (info.tcpi_retransmits > 0 || info.tcpi_probes > 0);
    is_repeating.then(|| std::time::Duration::from_millis(info.tcpi_last_ack_recv.into()))
}
