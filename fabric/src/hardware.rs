//! The RDMA cards of this machine, as the kernel lists them. Looking costs two failed system calls where
//! there are none, and loads no library.

#![cfg_attr(
    not(all(feature = "ofi", feature = "verbs")),
    allow(dead_code, reason = "each back end asks for a part")
)]

use std::fs;
use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};

use nix::ifaddrs::{InterfaceAddress, getifaddrs};

use crate::kind::FabricKind;
use crate::peer::Lane;
use crate::rdma::buffers::packet_size;

const CLASSES: &str = "/sys/class";

/// Is set if the user has chosen the network on which endpoints listen.
const INTERFACE: &str = "OUTRIGGER_INTERFACE";

/// The drivers of cards that have no reliable queue pairs, or whose own protocol is faster.
const OFI_DRIVERS: [&str; 3] = ["efa", "hfi1", "usnic_verbs"];

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The driver of a card. A device that is emulated in software, as Soft-RoCE is, has none.
fn driver(device: &Path) -> Option<String> {
    Some(fs::read_link(device.join("device/driver")).ok()?.file_name()?.to_str()?.into())
}

/// The fabrics that are worth trying, best first.
pub fn candidates() -> &'static [FabricKind] {
    candidates_in(Path::new(CLASSES))
}

fn candidates_in(classes: &Path) -> &'static [FabricKind] {
    let is_up =
        |port: PathBuf| fs::read_to_string(port.join("state")).is_ok_and(|state| state.starts_with("4:"));
    let cards = entries(classes.join("infiniband")).filter(|device| entries(device.join("ports")).any(is_up));
    let drivers: Vec<_> = cards.filter_map(|device| driver(&device)).collect();
    if drivers.iter().any(|driver| OFI_DRIVERS.contains(&&**driver)) || has_slingshot(classes) {
        &[FabricKind::Ofi, FabricKind::Verbs]
    } else if drivers.is_empty() {
        &[]
    } else {
        &[FabricKind::Verbs, FabricKind::Ofi]
    }
}

fn has_slingshot(classes: &Path) -> bool {
    entries(classes.join("cxi")).next().is_some()
}

/// The variables that libfabric's providers need for this machine's cards, with their values.
pub fn provider_settings() -> Vec<(&'static str, String)> {
    provider_settings_in(Path::new(CLASSES))
}

fn provider_settings_in(classes: &Path) -> Vec<(&'static str, String)> {
    let mut settings = Vec::new();
    if has_slingshot(classes) {
        // Without these, the key of a closed region stays good, or comes to name another region.
        settings.extend([("FI_CXI_MR_MATCH_EVENTS", "1".into()), ("FI_CXI_OPTIMIZED_MRS", "0".into())]);
    }
    if entries(classes.join("infiniband")).any(|device| driver(&device).is_some_and(|driver| driver == "efa"))
    {
        // A longer message waits for a round trip, and a full packet is just over the default.
        settings.push(("FI_EFA_INTER_MAX_MEDIUM_MESSAGE_SIZE", packet_size(Lane::Data).to_string()));
    }
    settings
}

/// The device and port that have the address `host`, if the user has chosen its network. An address that no one
/// has chosen is likely to be that of a slow network for management.
pub fn chosen_port(host: IpAddr) -> Option<(String, u8)> {
    std::env::var_os(INTERFACE).filter(|name| !name.is_empty())?;
    let has_host = |entry: &InterfaceAddress| {
        entry.address.is_some_and(|address| {
            address.as_sockaddr_in().is_some_and(|v4| v4.ip() == host)
                || address.as_sockaddr_in6().is_some_and(|v6| v6.ip() == host)
        })
    };
    port_with(Path::new(CLASSES), host, &getifaddrs().ok()?.find(has_host)?.interface_name)
}

/// RoCE has the address among its GIDs, also through a VLAN or a bond. IP over InfiniBand has only its `interface`.
fn port_with(classes: &Path, host: IpAddr, interface: &str) -> Option<(String, u8)> {
    let name = |path: &Path| Some(path.file_name()?.to_str()?.to_owned());
    let is_host = |gid: PathBuf| {
        let gid = fs::read_to_string(gid).ok().and_then(|gid| gid.trim().parse::<Ipv6Addr>().ok());
        gid.is_some_and(|gid| gid.to_canonical() == host)
    };
    let by_gid = entries(classes.join("infiniband")).find_map(|device| {
        let port = entries(device.join("ports")).find(|port| entries(port.join("gids")).any(is_host))?;
        Some((name(&device)?, name(&port)?.parse().ok()?))
    });
    by_gid.or_else(|| {
        let interface = classes.join("net").join(interface);
        let from_zero: u8 = fs::read_to_string(interface.join("dev_port")).ok()?.trim().parse().ok()?;
        Some((name(&entries(interface.join("device/infiniband")).next()?)?, from_zero.checked_add(1)?))
    })
}

/// The traffic class that the site has given to a port. Only NVIDIA's own driver has this setting.
pub fn traffic_class(device: &str, port: u8) -> Option<u8> {
    traffic_class_in(Path::new(CLASSES), device, port)
}

fn traffic_class_in(classes: &Path, device: &str, port: u8) -> Option<u8> {
    let rules =
        fs::read_to_string(classes.join(format!("infiniband/{device}/tc/{port}/traffic_class"))).ok()?;
    rules.lines().find_map(|rule| rule.strip_prefix("Global tclass=")?.trim().parse().ok())
}

/// The rate of a card's port, in Mbit/s. `None` if the device is no card.
pub fn rate(device: &str, port: u8) -> Option<u64> {
    let device = Path::new(CLASSES).join("infiniband").join(device);
    driver(&device)?;
    let rate = fs::read_to_string(device.join(format!("ports/{port}/rate"))).ok()?;
    Some((rate.split(' ').next()?.parse::<f64>().ok()? * 1000.0) as u64)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::FabricKind::{Ofi, Verbs};
    use super::*;

    fn write(classes: &TempDir, path: &str, text: &str) {
        let path = classes.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn candidates_with(devices: &[(Option<&str>, &str)]) -> &'static [FabricKind] {
        candidates_in(machine(devices).path())
    }

    /// Each device has a driver or none, and the state of its port.
    fn machine(devices: &[(Option<&str>, &str)]) -> TempDir {
        let classes = tempfile::tempdir().unwrap();
        for (number, (driver, state)) in devices.iter().enumerate() {
            let device = classes.path().join(format!("infiniband/card{number}"));
            fs::create_dir_all(device.join("ports/1")).unwrap();
            fs::write(device.join("ports/1/state"), state).unwrap();
            if let Some(driver) = driver {
                fs::create_dir(device.join("device")).unwrap();
                std::os::unix::fs::symlink(format!("../../drivers/{driver}"), device.join("device/driver"))
                    .unwrap();
            }
        }
        classes
    }

    #[test]
    fn only_a_card_that_is_up_makes_a_fabric_worth_trying() {
        const UP: &str = "4: ACTIVE\n";
        assert_eq!(candidates_with(&[]), []);
        assert_eq!(candidates_with(&[(None, UP), (Some("mlx5_core"), "1: DOWN\n")]), []);
        assert_eq!(candidates_with(&[(None, UP), (Some("mlx5_core"), UP)]), [Verbs, Ofi]);
        assert_eq!(candidates_with(&[(Some("efa"), UP)]), [Ofi, Verbs]);
    }

    #[test]
    fn providers_get_settings_only_for_the_cards_that_are_there() {
        let settings = |classes: &TempDir| {
            Vec::from_iter(
                provider_settings_in(classes.path()).iter().map(|(name, value)| format!("{name}={value}")),
            )
        };
        let classes = machine(&[(Some("mlx5_core"), "")]);
        assert!(settings(&classes).is_empty());
        write(&classes, "cxi/cxi0", "");
        assert_eq!(settings(&classes), ["FI_CXI_MR_MATCH_EVENTS=1", "FI_CXI_OPTIMIZED_MRS=0"]);
        assert_eq!(settings(&machine(&[(Some("efa"), "")])), ["FI_EFA_INTER_MAX_MEDIUM_MESSAGE_SIZE=65600"]);
    }

    #[test]
    fn an_address_leads_to_its_port_on_roce_and_on_infiniband() {
        let classes = machine(&[]);
        write(&classes, "infiniband/roce/ports/2/gids/3", "0000:0000:0000:0000:0000:ffff:c000:0207\n");
        write(&classes, "net/ib1/device/infiniband/fast", "");
        write(&classes, "net/ib1/dev_port", "1\n");
        write(&classes, "net/eth0/dev_port", "0\n");
        let port = |last, interface| port_with(classes.path(), [192, 0, 2, last].into(), interface);
        assert_eq!(port(7, "bond0"), Some(("roce".into(), 2)));
        assert_eq!(port(8, "ib1"), Some(("fast".into(), 2)));
        assert_eq!(port(9, "eth0"), None);
    }

    #[test]
    fn a_port_has_the_traffic_class_of_its_global_rule() {
        let classes = machine(&[]);
        write(
            &classes,
            "infiniband/roce/tc/1/traffic_class",
            "Global tclass=106\ndst_ip=192.0.2.0/24,tclass=8\n",
        );
        write(&classes, "infiniband/roce/tc/2/traffic_class", "");
        assert_eq!(
            [1, 2, 3].map(|port| traffic_class_in(classes.path(), "roce", port)),
            [Some(106), None, None]
        );
    }
}
