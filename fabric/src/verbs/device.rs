//! Finds the device, port and GID to use, and opens the device.

use std::ffi::CStr;
use std::io;
use std::net::{IpAddr, Ipv6Addr};

use super::sys::{self, Owned, check};
use crate::error::Context;
use crate::hardware;
use crate::rdma::memlock;

const DEVICE: &str = "OUTRIGGER_VERBS_DEVICE";
const PORT: &str = "OUTRIGGER_VERBS_PORT";
const GID_INDEX: &str = "OUTRIGGER_VERBS_GID_INDEX";
const PKEY: &str = "OUTRIGGER_VERBS_PKEY";
const SERVICE_LEVEL: &str = "OUTRIGGER_VERBS_SERVICE_LEVEL";
const TRAFFIC_CLASS: &str = "OUTRIGGER_VERBS_TRAFFIC_CLASS";

/// The top bit of a partition key. Two limited members, which lack it, can't talk to each other.
const FULL_MEMBER: u16 = 0x8000;

/// An open device and its protection domain, which drop in this order.
pub struct Device {
    pub domain: Owned<sys::ibv_pd>,
    pub context: Owned<sys::ibv_context>,
    pub limits: sys::ibv_device_attr,
    pub lockable: usize,
    pub name: String,
    /// It has the address of the network that the user has chosen.
    pub is_chosen: bool,
    pub port: Port,
}

pub struct Port {
    pub number: u8,
    pub attributes: sys::ibv_port_attr,
    pub gid_index: u8,
    pub gid: Ipv6Addr,
    /// "InfiniBand", "RoCE v1" or "RoCE v2".
    pub network: &'static str,
    /// Whether packets carry a global route header.
    pub is_global: bool,
    pub pkey_index: u16,
    pub service_level: u8,
    pub traffic_class: u8,
}

/// What the user has set.
struct Settings {
    port: Option<u8>,
    gid_index: Option<u8>,
    pkey: Option<u16>,
    service_level: Option<u8>,
    traffic_class: Option<u8>,
}

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Reads a number up to `most`, which is in hexadecimal after "0x".
fn number<T: TryFrom<u16>>(text: &str, most: u16) -> Option<T> {
    let number =
        text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u16::from_str_radix(digits, 16));
    number.ok().filter(|&number| number <= most)?.try_into().ok()
}

fn number_setting<T: TryFrom<u16>>(name: &str, most: u16) -> io::Result<Option<T>> {
    let refuse =
        |value: &str| io::Error::other(format!("{name} is '{value}', which is no number up to {most}"));
    setting(name).map(|value| number(&value, most).ok_or_else(|| refuse(&value))).transpose()
}

/// Every device that the settings allow, opened on its best port, or why it can't be used.
pub fn open_all(host: IpAddr) -> io::Result<Vec<io::Result<Device>>> {
    let settings = Settings {
        port: number_setting(PORT, 255)?,
        gid_index: number_setting(GID_INDEX, 255)?,
        pkey: number_setting(PKEY, u16::MAX)?,
        service_level: number_setting(SERVICE_LEVEL, 15)?,
        traffic_class: number_setting(TRAFFIC_CLASS, 255)?,
    };
    let (wanted, chosen) = (setting(DEVICE), hardware::chosen_port(host));
    let chosen_port =
        |name: &str| chosen.as_ref().filter(|(device, _)| device == name).map(|&(_, port)| port);
    let (library, mut count) = (sys::load()?, 0);
    // SAFETY: the list has `count` devices, which have names. Those that are open outlive it.
    unsafe {
        let list = library.ibv_get_device_list(&mut count);
        if list.is_null() {
            return Err(io::Error::last_os_error()).context("the kernel offers no verbs device");
        }
        let named = std::slice::from_raw_parts(list, count as usize)
            .iter()
            .map(|&device| (CStr::from_ptr(library.ibv_get_device_name(device)).to_string_lossy(), device));
        let opened: Vec<_> = named
            .filter(|(name, _)| wanted.as_ref().is_none_or(|wanted| wanted == name))
            .map(|(name, device)| open(device, &name, host, chosen_port(&name), &settings).context(&name))
            .collect();
        library.ibv_free_device_list(list);
        match wanted {
            _ if !opened.is_empty() => Ok(opened),
            Some(name) => Err(io::Error::other(format!("{DEVICE} is '{name}', but there is no such device"))),
            None => Err(io::Error::other("there is no verbs device")),
        }
    }
}

/// # Safety
/// `device` is from a list that has not been freed.
unsafe fn open(
    device: *mut sys::ibv_device,
    name: &str,
    host: IpAddr,
    chosen_port: Option<u8>,
    settings: &Settings,
) -> io::Result<Device> {
    let library = sys::library();
    // SAFETY: the caller vouches for the device, and the rest is made from it here.
    unsafe {
        if (*device).transport_type != sys::IBV_TRANSPORT_IB {
            return Err(io::Error::other("it is neither InfiniBand nor RoCE; try --fabric ofi"));
        }
        let lockable = memlock::claim()?;
        let context = Owned::new(library.ibv_open_device(device), library.ibv_close_device, "can't open it")?;
        let mut limits = sys::ibv_device_attr::default();
        check(library.ibv_query_device(context.get(), &mut limits)).context("can't read its limits")?;
        let numbers = settings.port.or(chosen_port).map_or(1..=limits.phys_port_cnt, |port| port..=port);
        let ports = numbers.map(|number| {
            examine(&context, (name, number), host, settings).context(format!("port {number}"))
        });
        let port = ports.reduce(Result::or).unwrap_or_else(|| Err(io::Error::other("it has no port")))?;
        let domain = library.ibv_alloc_pd(context.get());
        let domain = Owned::new(domain, library.ibv_dealloc_pd, "can't make a protection domain")?;
        Ok(Device {
            domain,
            context,
            limits,
            lockable,
            name: name.into(),
            is_chosen: chosen_port.is_some(),
            port,
        })
    }
}

fn examine(
    context: &Owned<sys::ibv_context>,
    (device, number): (&str, u8),
    host: IpAddr,
    settings: &Settings,
) -> io::Result<Port> {
    let gid_index = settings.gid_index;
    let (library, mut attributes) = (sys::library(), sys::ibv_port_attr::default());
    // SAFETY: the exported function fills an older form of the attributes, which is the start of ours.
    check(unsafe { library.ibv_query_port(context.get(), number, (&raw mut attributes).cast()) })?;
    if attributes.state != sys::IBV_PORT_ACTIVE {
        return Err(io::Error::other("it is not active"));
    }
    let entry = |index: u8| {
        let mut entry = sys::ibv_gid_entry::default();
        // SAFETY: the entry has the size that is passed, and any bytes are a GID.
        unsafe {
            let size = size_of_val(&entry);
            let code =
                library._ibv_query_gid_ex(context.get(), number.into(), index.into(), &mut entry, 0, size);
            (code == 0).then(|| (index, Ipv6Addr::from(entry.gid.raw), entry.gid_type))
        }
    };
    let is_ethernet = u32::from(attributes.link_layer) == sys::IBV_LINK_LAYER_ETHERNET;
    let found = match gid_index {
        Some(index) => entry(index).ok_or(format!("{GID_INDEX} is {index}, but there is no such GID")),
        None => {
            let entries = (0..=u8::MAX).take(if is_ethernet { attributes.gid_tbl_len as usize } else { 1 });
            let best = entries.filter_map(entry).min_by_key(|&(_, gid, kind)| gid_order(gid, kind, host));
            best.ok_or("it has no GID".into())
        }
    };
    let (index, gid, kind) = found.map_err(io::Error::other)?;
    let network = match kind {
        _ if !is_ethernet => "InfiniBand",
        sys::IBV_GID_TYPE_ROCE_V2 => "RoCE v2",
        _ => "RoCE v1",
    };
    const GRH_REQUIRED: u8 = 1;
    let is_global = is_ethernet || gid_index.is_some() || attributes.flags & GRH_REQUIRED != 0;
    let key = |index: u16| {
        let mut key = 0;
        // SAFETY: it stores one key, in network order.
        let code = unsafe { library.ibv_query_pkey(context.get(), number, index.into(), &mut key) };
        if code == 0 { u16::from_be(key) } else { 0 }
    };
    let keys = (0..attributes.pkey_tbl_len).map(key);
    let pkey_index = match settings.pkey {
        // Ethernet has no partitions.
        None if is_ethernet => 0,
        None => partition(keys, None).unwrap_or(0),
        Some(pkey) => partition(keys, Some(pkey)).ok_or_else(|| {
            io::Error::other(format!("{PKEY} is {pkey:#x}, but there is no such partition"))
        })?,
    };
    Ok(Port {
        number,
        attributes,
        gid_index: index,
        gid,
        network,
        is_global,
        pkey_index,
        service_level: settings.service_level.unwrap_or(0),
        traffic_class: settings
            .traffic_class
            .or_else(|| hardware::traffic_class(device, number))
            .unwrap_or(0),
    })
}

/// The index of the first key of a full member, or else of a limited one, in the `wanted` partition or in any.
fn partition(keys: impl Iterator<Item = u16>, wanted: Option<u16>) -> Option<u16> {
    let fits =
        |key: u16| key & !FULL_MEMBER != 0 && wanted.is_none_or(|wanted| (wanted ^ key) & !FULL_MEMBER == 0);
    let best = keys.zip(0..).filter(|&(key, _)| fits(key)).min_by_key(|&(key, _)| key & FULL_MEMBER == 0);
    best.map(|(_, index)| index)
}

/// A key by which the best GID sorts first. RoCE v2, which can be routed, comes before v1. Then comes the
/// endpoint's own address, any of IPv4, and any that is not link-local.
fn gid_order(gid: Ipv6Addr, kind: u32, host: IpAddr) -> [bool; 4] {
    let address = gid.to_canonical();
    [kind != sys::IBV_GID_TYPE_ROCE_V2, address != host, !address.is_ipv4(), gid.is_unicast_link_local()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gid_that_reaches_furthest_is_taken() {
        let (v1, v2) = (sys::IBV_GID_TYPE_ROCE_V1, sys::IBV_GID_TYPE_ROCE_V2);
        let best_first = [
            ("::ffff:192.0.2.7", v2),
            ("::ffff:192.0.2.1", v2),
            ("2001:db8::1", v2),
            ("fe80::1", v2),
            ("::ffff:192.0.2.7", v1),
        ];
        let ranks =
            best_first.map(|(gid, kind)| gid_order(gid.parse().unwrap(), kind, [192, 0, 2, 7].into()));
        assert!(ranks.is_sorted_by(|better, worse| better < worse));
    }

    #[test]
    fn the_first_partition_of_which_the_port_is_a_full_member_is_taken() {
        let index = |wanted| partition([0x7fff, 0x8000, 0x0012, 0x8034, 0x8012, 0].into_iter(), wanted);
        assert_eq!(index(None), Some(3));
        assert_eq!(
            [0x12, 0x8012, 0xffff, 0x56].map(|key| index(Some(key))),
            [Some(4), Some(4), Some(0), None]
        );
        assert_eq!(partition([0, 0x7fff].into_iter(), None), Some(1));
    }

    #[test]
    fn a_setting_is_decimal_or_hexadecimal_and_in_range() {
        let read = ["15", "0xf", "16", "-1", "0x", "f"].map(|text| number::<u8>(text, 15));
        assert_eq!(read, [Some(15), Some(15), None, None, None, None]);
    }
}
