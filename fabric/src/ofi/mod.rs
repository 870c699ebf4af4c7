//! Any provider of libfabric that has reliable datagrams, with messages and RMA.
//!
//! We ask for no ordering and no source addresses, which packets carry themselves, and for no progress
//! but what our own calls make. An address stays in the address vector for good: to remove one while
//! work names it is undefined, and a peer that hangs may never let that work end.

mod endpoint;
mod poll_entry;
mod provider;
mod sys;

use std::cell::Cell;
use std::io;
use std::net::IpAddr;
use std::ptr::null_mut;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use mio::{Registry, Token};
use rustc_hash::FxHashMap;

use self::endpoint::{Endpoint, Posted};
use self::poll_entry::PollEntry;
use self::provider::{Domain, Info};
use self::sys::{OwnedFid, check};
use crate::error::{Context, invalid};
use crate::peer::{Lane, Peer};
use crate::rdma::buffers::packet_size;
use crate::rdma::memlock;
use crate::rdma::nic::Devices;
use crate::rdma::nic::{self, Access, Completion, DeviceInfo, LocalBytes, Nic, WorkRequest, index};
use crate::transfer::{Registration, RemoteAddress};
use crate::{hardware, os, rail};

/// Longer sends go faster from their buffer than through a copy, whatever the provider would inject.
const INLINE_LIMIT: usize = 512;

/// To poll a provider on sockets is a system call, so a quiet control lane is polled on its event, and
/// only once in so many turns besides.
const QUIET_TURNS: u32 = 64;

/// Where no event will come: how long to sleep between polls, by how long nothing has happened.
const BACK_OFF: [(Duration, Duration); 3] = [
    (Duration::from_secs(1), Duration::from_millis(8)),
    (Duration::from_millis(2), Duration::from_millis(1)),
    (Duration::ZERO, Duration::ZERO),
];

struct PeerAddresses {
    serial: u64,
    /// By lane.
    addresses: Vec<sys::fi_addr_t>,
}

/// A region, which the device may close before its owner does.
type ClosableRegion = Cell<Option<OwnedFid<sys::fid_mr>>>;

/// The fields drop in this order.
pub struct Ofi {
    /// The regions that are bound to the endpoints.
    bound: Vec<Weak<ClosableRegion>>,
    lanes: &'static [Lane],
    endpoints: Vec<Endpoint>,
    domain: Rc<Domain>,
    device_info: DeviceInfo,
    /// By peer.
    connections: Vec<Option<PeerAddresses>>,
    connections_made: u64,
    known: FxHashMap<Vec<u8>, sys::fi_addr_t>,
    /// By lane: read from the queue, and not handed over yet.
    found: [Vec<Completion>; 2],
    /// How many polls of the control lane are still to be skipped.
    quiet_turns: u32,
    data_entry: Option<PollEntry>,
    /// Since the last `arm`: whether the provider has had no room, and whether any work has moved.
    was_full: bool,
    has_moved: bool,
    idle_since: Instant,
}

/// Each provider and device, best first, opened when its turn comes; or why it can't be used.
pub fn open_all(host: IpAddr, purpose: nic::Purpose<'_>) -> io::Result<Devices> {
    let mut found = provider::list(host)?;
    if let nic::Purpose::Streams { network, place } = purpose {
        found.retain(|info| network_of(info) == network);
        let mut cards = Vec::from_iter(found.iter().map(Info::domain_name));
        let rate = |card: &String| hardware::rate(card, 1);
        match hardware::chosen_port(host) {
            Some(_) => cards.truncate(1),
            None => {
                found.sort_by_key(|info| std::cmp::Reverse(rate(&info.domain_name())));
                let best = cards.iter().map(rate).max();
                cards.retain(|card| Some(rate(card)) == best);
            }
        }
        found.rotate_left(rail::pick(&cards, place));
    }
    let lanes = purpose.lanes();
    Ok(Box::new(found.into_iter().map(move |info| {
        let name = info.provider();
        Ok(Box::new(info.bound_to(host).and_then(|info| Ofi::new(info, lanes)).context(name)?)
            as Box<dyn Nic>)
    })))
}

fn network_of(info: &Info) -> String {
    format!("ofi on {}", info.provider())
}

impl Ofi {
    fn new(info: Info, lanes: &'static [Lane]) -> io::Result<Ofi> {
        let lockable = if info.is_software() { memlock::AMPLE } else { memlock::claim()? };
        let domain = Domain::open(info)?;
        let endpoints: Vec<_> = lanes.iter().map(|_| Endpoint::open(&domain)).collect::<io::Result<_>>()?;
        let packet = packet_size(Lane::Data);
        if let Some(limit) = endpoints[0].message_limit().filter(|&limit| limit < packet) {
            return Err(io::Error::other(format!(
                "its messages have at most {limit} bytes, and ours {packet}"
            )));
        }
        let (info, can_sleep) =
            (&domain.info, endpoints.iter().all(|endpoint| endpoint.descriptor().is_some()));
        let device_info = DeviceInfo {
            network: network_of(info),
            details: format!(
                "{} on {}{}",
                info.provider(),
                info.domain_name(),
                if can_sleep { "" } else { ", polled when idle" }
            ),
            inline_limit: info.sizes().2.min(INLINE_LIMIT),
            lockable,
            is_software: info.is_software(),
            is_polled: !can_sleep,
            connects_on_send: info.connects_on_send(),
            can_cut_one_peer: false,
        };
        Ok(Ofi {
            bound: Vec::new(),
            lanes,
            endpoints,
            domain: Rc::new(domain),
            device_info,
            connections: Vec::new(),
            connections_made: 0,
            known: FxHashMap::default(),
            found: Default::default(),
            quiet_turns: 0,
            data_entry: None,
            was_full: false,
            has_moved: false,
            idle_since: Instant::now(),
        })
    }

    fn address_of(&mut self, name: Vec<u8>) -> io::Result<sys::fi_addr_t> {
        if let Some(&address) = self.known.get(&name) {
            return Ok(address);
        }
        // The provider reads as many bytes as it expects, or up to a zero.
        let (mut padded, mut address) = (name.clone(), 0);
        padded.resize(name.len() + 256, 0);
        // SAFETY: it inserts one name, and stores one address.
        let inserted = unsafe {
            sys::fi_av_insert(
                self.domain.addresses.get(),
                padded.as_ptr().cast(),
                1,
                &mut address,
                0,
                null_mut(),
            )
        };
        check(inserted).context("can't take the peer's address")?;
        if inserted != 1 {
            return Err(invalid("the provider refuses the peer's address"));
        }
        self.known.insert(name, address);
        Ok(address)
    }

    fn read(&mut self, lane: Lane) {
        let (found, mut broken) = (&mut self.found[index(lane, self.lanes.len())], Vec::new());
        let outcome = self.endpoints[index(lane, self.lanes.len())].read(|purpose, outcome| match purpose {
            Posted::Receive(buffer) => {
                found.push(Completion::Received { buffer, bytes: outcome.unwrap_or(0) })
            }
            Posted::Work(tag, connection) => {
                found.push(Completion::Ended { tag, is_done: outcome.is_ok() });
                broken.extend(outcome.err().map(|error| (connection, error)));
            }
        });
        self.has_moved |= !found.is_empty();
        for ((peer, serial), error) in broken {
            if self.connections[peer.index()].as_ref().is_some_and(|known| known.serial == serial) {
                self.report(peer, &error);
            }
        }
        if let Err(error) = outcome {
            for peer in 0..self.connections.len() {
                if self.connections[peer].is_some() {
                    self.report(Peer(peer as u32), &error);
                }
            }
        }
    }

    /// Reports a peer on the first lane, which is always read.
    #[cold]
    fn report(&mut self, peer: Peer, error: &io::Error) {
        let error = io::Error::other(format!("{}: {error}", self.domain.info.provider()));
        self.found[0].push(Completion::Broken(peer, error));
    }
}

impl Drop for Ofi {
    /// An endpoint refuses to close while a region is bound to it. The memory stays mapped until after that.
    fn drop(&mut self) {
        self.bound.iter().filter_map(Weak::upgrade).for_each(|region| drop(region.take()));
    }
}

impl Nic for Ofi {
    fn device_info(&self) -> &DeviceInfo {
        &self.device_info
    }

    fn watch(&mut self, registry: &Registry, [control, data]: [Token; 2]) -> io::Result<()> {
        self.data_entry = Some(PollEntry::new(registry, data)?);
        let file = self.endpoints[0].descriptor().filter(|_| self.lanes.len() > 1);
        file.map_or(Ok(()), |file| os::watch(registry, &file, control))
    }

    fn register(&mut self, lane: Lane, memory: *mut [u8], access: Access) -> io::Result<Registration> {
        let (info, start) = (&self.domain.info, memory.cast::<u8>());
        let rights = match access {
            Access::Packets => sys::FI_SEND | sys::FI_RECV,
            Access::Source => sys::FI_REMOTE_READ,
            Access::Sink => sys::FI_REMOTE_READ | sys::FI_READ,
            Access::Open => sys::FI_READ | sys::FI_WRITE | sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE,
        };
        if access == Access::Open && info.wants(sys::FI_MR_ALLOCATED) {
            // Pools are sparse. A kernel that lacks this advice still brings in the pages as it pins them.
            // SAFETY: it changes no byte.
            let _ = unsafe {
                rustix::mm::madvise(start.cast(), memory.len(), rustix::mm::Advice::LinuxPopulateWrite)
            };
        }
        // Where we choose the key, it is all that keeps a stranger on the network from the memory.
        let requested_key = u64::from_ne_bytes(os::random()?) >> (64 - 8 * info.key_size().clamp(1, 8));
        // SAFETY: no work names the memory yet, and the guard keeps the domain until the region has gone.
        unsafe {
            let domain = self.domain.domain.get();
            let region = OwnedFid::open(|region| {
                sys::fi_mr_reg(
                    domain,
                    start.cast(),
                    memory.len(),
                    rights.into(),
                    0,
                    requested_key,
                    0,
                    region,
                    null_mut(),
                )
            })
            .map_err(|error| memlock::explain("can't register memory", error))?;
            if info.wants(sys::FI_MR_ENDPOINT) {
                check(sys::fi_mr_bind(
                    region.get(),
                    self.endpoints[index(lane, self.lanes.len())].endpoint.fid(),
                    0,
                ))
                .and_then(|()| check(sys::fi_mr_enable(region.get())))
                .context("can't bind registered memory")?;
            }
            let address = if info.wants(sys::FI_MR_VIRT_ADDR) { start.addr() as u64 } else { 0 };
            let (local_key, key) = (sys::fi_mr_desc(region.get()) as usize, sys::fi_mr_key(region.get()));
            let region = Rc::new(ClosableRegion::new(Some(region)));
            if info.wants(sys::FI_MR_ENDPOINT) {
                self.bound.retain(|region| region.strong_count() > 0);
                self.bound.push(Rc::downgrade(&region));
            }
            let _guard = Box::new((region, self.domain.clone()));
            Ok(Registration { local_key, remote: RemoteAddress { address, key }, _guard })
        }
    }

    fn prepare(&mut self, _: Peer) -> io::Result<Vec<u8>> {
        let names: Vec<_> = self.endpoints.iter().map(Endpoint::name).collect::<io::Result<_>>()?;
        postcard::to_stdvec(&names).map_err(io::Error::other)
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> io::Result<()> {
        let names = postcard::from_bytes::<Vec<Vec<u8>>>(address)
            .ok()
            .filter(|names| names.len() == self.lanes.len());
        let names = names.ok_or_else(|| invalid("the peer sent no libfabric address"))?;
        let addresses = names.into_iter().map(|name| self.address_of(name)).collect::<io::Result<_>>()?;
        self.connections_made += 1;
        self.connections.resize_with(self.connections.len().max(peer.index() + 1), || None);
        self.connections[peer.index()] = Some(PeerAddresses { serial: self.connections_made, addresses });
        Ok(())
    }

    fn disconnect(&mut self, peer: Peer) {
        self.connections.get_mut(peer.index()).and_then(Option::take);
        self.found[0].retain(|report| !matches!(report, Completion::Broken(other, _) if *other == peer));
    }

    unsafe fn post_receives(&mut self, lane: Lane, receives: &[(u32, LocalBytes)]) -> usize {
        let endpoint = &mut self.endpoints[index(lane, self.lanes.len())];
        // SAFETY: the caller's.
        receives.iter().take_while(|&&(buffer, span)| unsafe { endpoint.receive(buffer, span) }).count()
    }

    unsafe fn post(&mut self, peer: Peer, lane: Lane, work: &[WorkRequest]) -> usize {
        let known = self.connections[peer.index()].as_ref().expect("it is connected");
        let (serial, address) = (known.serial, known.addresses[index(lane, self.lanes.len())]);
        if lane == Lane::Control {
            self.quiet_turns = 0;
        }
        for (taken, work) in work.iter().enumerate() {
            // SAFETY: the caller's.
            match unsafe { self.endpoints[index(lane, self.lanes.len())].post(work, (peer, serial), address) }
            {
                Ok(true) => continue,
                Ok(false) => self.was_full = true,
                Err(error) => self.report(peer, &error),
            }
            return taken;
        }
        work.len()
    }

    fn poll(&mut self, lane: Lane, completions: &mut Vec<Completion>) {
        if lane == Lane::Control && self.quiet_turns > 0 {
            self.quiet_turns -= 1;
        } else {
            self.read(lane);
            let can_rest = self.device_info.is_software
                && self.endpoints[index(lane, self.lanes.len())].descriptor().is_some();
            if lane == Lane::Control && can_rest && self.found[index(lane, self.lanes.len())].is_empty() {
                self.quiet_turns = QUIET_TURNS;
            }
        }
        if lane == Lane::Data
            && !self.found[index(lane, self.lanes.len())].is_empty()
            && let Some((watch, file)) =
                self.data_entry.as_mut().zip(self.endpoints[index(lane, self.lanes.len())].descriptor())
        {
            watch.note_work(file);
        }
        completions.append(&mut self.found[index(lane, self.lanes.len())]);
    }

    fn notify(&mut self, lane: Lane) {
        self.has_moved |= self.device_info.is_polled;
        if lane == Lane::Control {
            self.quiet_turns = 0;
        }
    }

    fn arm(&mut self) -> Option<Duration> {
        self.lanes.iter().for_each(|&lane| self.read(lane));
        let was_full = std::mem::take(&mut self.was_full);
        if self.found.iter().any(|found| !found.is_empty()) {
            return Some(Duration::ZERO);
        }
        if std::mem::take(&mut self.has_moved) {
            self.idle_since = Instant::now();
        }
        // Room may come of progress alone, such as that of a connection, and then raises no event.
        if !was_full
            && self.endpoints.iter().all(|endpoint| endpoint.will_signal(&self.domain))
            && let Some((watch, file)) =
                self.data_entry.as_mut().zip(self.endpoints[self.lanes.len() - 1].descriptor())
            && watch.resume(file).is_ok()
        {
            self.has_moved = true;
            return None;
        }
        let idle = self.idle_since.elapsed();
        let (_, sleep) = BACK_OFF.into_iter().find(|&(after, _)| idle >= after)?;
        if sleep.is_zero() {
            rustix::thread::sched_yield();
        }
        Some(sleep)
    }
}
