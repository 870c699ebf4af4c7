//! Asks libfabric for the providers that suit us, and opens one's domain.

use std::ffi::{CString, c_char};
use std::io;
use std::net::IpAddr;
use std::ptr::{NonNull, null, null_mut};

use super::sys::{self, OwnedFid, check};
use crate::error::Context;
use crate::hardware;
use crate::transfer::MAX_TRANSFER;

/// The providers that rest on sockets.
const SOFTWARE: [&str; 4] = ["tcp", "net", "sockets", "udp"];
/// Those that don't leave the host. Their processes share locks, so one's death can hang the others.
const LOCAL: [&str; 2] = ["shm", "sm2"];
/// Those whose descriptor is known to become ready for a message, if they give one at all. That of psm2 and psm3
/// does so only while a thread waits inside the provider.
const SIGNALLING: [&str; 6] = ["tcp", "net", "sockets", "verbs", "efa", "cxi"];
/// Those that connect inside the first send, and call `abort` if that fails.
const CONNECTING_ON_SEND: [&str; 2] = ["psm2", "psm3"];
/// The provider efa lists this fabric first, on the same domains as its other. No message on it may exceed the MTU.
const EFA_DIRECT: &str = "efa-direct";

/// A list of descriptions. All their attributes are there, if only as zeros.
pub struct Info(NonNull<sys::fi_info>);

/// The fields drop in this order.
pub struct Domain {
    pub addresses: OwnedFid<sys::fid_av>,
    pub domain: OwnedFid<sys::fid_domain>,
    pub fabric: OwnedFid<sys::fid_fabric>,
    pub info: Info,
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: the list is ours.
        unsafe { sys::library().fi_freeinfo(self.get()) }
    }
}

/// For a field that `fi_freeinfo` frees.
fn allocated(text: &str) -> *mut c_char {
    // SAFETY: it copies a C string.
    CString::new(text).map_or(null_mut(), |text| unsafe { libc::strdup(text.as_ptr()) })
}

impl Info {
    /// Copies one description. Null gives a blank one.
    ///
    /// # Safety
    /// `info` is null or alive.
    unsafe fn copy(info: *const sys::fi_info) -> io::Result<Info> {
        // SAFETY: the caller's.
        Ok(Info(NonNull::new(unsafe { sys::load()?.fi_dupinfo(info) }).ok_or(io::ErrorKind::OutOfMemory)?))
    }

    /// What suits us, best first. With a `source`, only that provider on that address.
    fn search(source: Option<(&str, IpAddr)>) -> io::Result<Vec<Info>> {
        // SAFETY: the hints are ours, and so is the list that comes back, which is walked before it is freed.
        unsafe {
            let (hints, library) = (Info::copy(null())?, sys::library());
            let wanted = &mut *hints.get();
            wanted.caps = u64::from(sys::FI_MSG | sys::FI_RMA);
            // Every mode that we can work in. The provider clears those that it has no need of.
            wanted.mode = sys::FI_CONTEXT | sys::FI_CONTEXT2;
            (*wanted.domain_attr).mr_mode = (sys::FI_MR_LOCAL
                | sys::FI_MR_VIRT_ADDR
                | sys::FI_MR_ALLOCATED
                | sys::FI_MR_PROV_KEY
                | sys::FI_MR_ENDPOINT) as i32;
            (*wanted.domain_attr).threading = sys::FI_THREAD_DOMAIN;
            (*wanted.domain_attr).resource_mgmt = sys::FI_RM_ENABLED;
            (*wanted.ep_attr).type_ = sys::FI_EP_RDM;
            (*wanted.ep_attr).max_msg_size = MAX_TRANSFER;
            (*wanted.tx_attr).op_flags = sys::FI_DELIVERY_COMPLETE.into();
            (*wanted.fabric_attr).prov_name = source.map_or(null_mut(), |(provider, _)| allocated(provider));
            let node = source.and_then(|(_, host)| CString::new(host.to_string()).ok());
            let (node, flags) = node.as_ref().map_or((null(), 0), |node| (node.as_ptr(), sys::FI_SOURCE));
            let version = library.fi_version().min(sys::FI_MAJOR_VERSION << 16 | sys::FI_MINOR_VERSION);
            let mut first = null_mut();
            match library.fi_getinfo(version, node, null(), flags, hints.get(), &mut first) {
                code if code == -libc::ENODATA => return Ok(Vec::new()),
                code => check(code).context("can't list the providers")?,
            }
            let _list = NonNull::new(first).map(Info);
            std::iter::successors(NonNull::new(first), |info| NonNull::new(info.as_ref().next))
                .map(|info| Info::copy(info.as_ptr()))
                .collect()
        }
    }

    pub fn get(&self) -> *mut sys::fi_info {
        self.0.as_ptr()
    }

    /// As in "tcp;ofi_rxm".
    pub fn provider(&self) -> String {
        // SAFETY: the description is alive.
        unsafe { sys::text((*(*self.get()).fabric_attr).prov_name) }
    }

    pub fn domain_name(&self) -> String {
        // SAFETY: the description is alive.
        unsafe { sys::text((*(*self.get()).domain_attr).name) }
    }

    fn fabric_name(&self) -> String {
        // SAFETY: the description is alive.
        unsafe { sys::text((*(*self.get()).fabric_attr).name) }
    }

    fn is_among(&self, cores: &[&str]) -> bool {
        self.provider().split(';').next().is_some_and(|core| cores.contains(&core))
    }

    pub fn is_software(&self) -> bool {
        self.is_among(&SOFTWARE)
    }

    pub fn may_signal(&self) -> bool {
        self.is_among(&SIGNALLING)
    }

    pub fn connects_on_send(&self) -> bool {
        self.is_among(&CONNECTING_ON_SEND)
    }

    /// Whether the provider wants a way of registering, such as `FI_MR_VIRT_ADDR`.
    pub fn wants(&self, mode: u32) -> bool {
        // SAFETY: the description is alive.
        unsafe { (*(*self.get()).domain_attr).mr_mode as u32 & mode != 0 }
    }

    /// How many sends and receives an endpoint holds, and the most bytes that it injects.
    pub fn sizes(&self) -> (usize, usize, usize) {
        // SAFETY: the description is alive.
        let (sending, receiving) = unsafe { (&*(*self.get()).tx_attr, &*(*self.get()).rx_attr) };
        (sending.size, receiving.size, sending.inject_size)
    }

    pub fn key_size(&self) -> usize {
        // SAFETY: the description is alive.
        unsafe { (*(*self.get()).domain_attr).mr_key_size }
    }

    /// A provider on sockets must listen only on the endpoint's own address.
    pub fn bound_to(self, host: IpAddr) -> io::Result<Info> {
        if !self.is_among(&SOFTWARE) || host.is_unspecified() {
            return Ok(self);
        }
        let found = Info::search(Some((&self.provider(), host)))?.into_iter().next();
        found.ok_or_else(|| io::Error::other(format!("it can't listen on {host}")))
    }
}

/// Keeps one description for each provider and device that we can use. The `chosen` card's come first.
fn sift(mut found: Vec<Info>, chosen: Option<&str>) -> Vec<Info> {
    let mut seen = Vec::new();
    found.retain(|info| !info.is_among(&LOCAL) && info.fabric_name() != EFA_DIRECT);
    found.retain(|info| {
        let device = (info.provider(), (!info.is_software()).then(|| info.domain_name()));
        let is_new = !seen.contains(&device);
        seen.push(device);
        is_new
    });
    found.sort_by_key(|info| Some(&*info.domain_name()) != chosen);
    found
}

/// What suits an endpoint on `host`, in libfabric's order, which follows `FI_PROVIDER`.
pub fn list(host: IpAddr) -> io::Result<Vec<Info>> {
    let found = sift(Info::search(None)?, hardware::chosen_port(host).map(|(card, _)| card).as_deref());
    let named = std::env::var("FI_PROVIDER").ok().filter(|named| !named.is_empty());
    if found.is_empty() {
        let among = named.map(|named| format!(" that FI_PROVIDER={named} allows")).unwrap_or_default();
        return Err(io::Error::other(format!(
            "no provider{among} has reliable datagrams with messages and RMA between hosts"
        )));
    }
    Ok(found)
}

impl Domain {
    pub fn open(info: Info) -> io::Result<Domain> {
        // SAFETY: each object is made from one that is alive, and is dropped before it.
        unsafe {
            // Only writes need to wait for delivery, and each says so itself.
            (*(*info.get()).tx_attr).op_flags = 0;
            let fabric = OwnedFid::open(|fabric| {
                sys::library().fi_fabric((*info.get()).fabric_attr, fabric, null_mut())
            })
            .context("can't open its fabric")?;
            let domain =
                OwnedFid::open(|domain| sys::fi_domain(fabric.get(), info.get(), domain, null_mut()))
                    .context("can't open its domain")?;
            let mut attributes =
                sys::fi_av_attr { type_: (*(*info.get()).domain_attr).av_type, ..Default::default() };
            let addresses = OwnedFid::open(|addresses| {
                sys::fi_av_open(domain.get(), &mut attributes, addresses, null_mut())
            })
            .context("can't make an address vector")?;
            Ok(Domain { addresses, domain, fabric, info })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sifts descriptions that are given as provider, fabric and domain.
    fn sifted(listed: &[[&str; 3]], chosen: Option<&str>) -> Vec<String> {
        // SAFETY: a blank description has all its attributes, and frees the names.
        let describe = |&[provider, fabric, domain]: &[&str; 3]| unsafe {
            let info = Info::copy(null()).unwrap();
            (*(*info.get()).fabric_attr).prov_name = allocated(provider);
            (*(*info.get()).fabric_attr).name = allocated(fabric);
            (*(*info.get()).domain_attr).name = allocated(domain);
            info
        };
        let kept = sift(listed.iter().map(describe).collect(), chosen);
        kept.iter().map(|info| format!("{} {}", info.fabric_name(), info.domain_name())).collect()
    }

    #[test]
    fn the_fabric_of_efa_that_takes_long_messages_is_kept() {
        let listed = [["efa", "efa-direct", "efa_0-rdm"], ["efa", "efa", "efa_0-rdm"], ["shm", "shm", "shm"]];
        assert_eq!(sifted(&listed, None), ["efa efa_0-rdm"]);
    }

    #[test]
    fn the_chosen_card_comes_first() {
        let listed = ["mlx5_0", "mlx5_1", "mlx5_1"].map(|card| ["verbs;ofi_rxm", "IB", card]);
        assert_eq!(sifted(&listed, None), ["IB mlx5_0", "IB mlx5_1"]);
        assert_eq!(sifted(&listed, Some("mlx5_1")), ["IB mlx5_1", "IB mlx5_0"]);
    }
}
