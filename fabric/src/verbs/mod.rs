//! InfiniBand and RoCE, through libibverbs.
//!
//! Each lane has one completion queue and one shared receive queue, and a queue pair for each peer.

mod device;
mod pair;
mod queues;
mod sys;

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::rc::Rc;
use std::time::{Duration, Instant};

use mio::{Registry, Token};
use zerocopy::{FromBytes, IntoBytes};

use self::device::Device;
use self::pair::{Chain, PairAddress, QueuePair};
use self::queues::Queues;
use self::sys::{Owned, check};
use crate::error::{Context, invalid};
use crate::peer::{Lane, Peer};
use crate::rdma::nic::Devices;
use crate::rdma::nic::{Access, Completion, DeviceInfo, LocalBytes, Nic, Purpose, WorkRequest, index};
use crate::transfer::{Registration, RemoteAddress};
use crate::{hardware, os, rail};

const POLL_BATCH: usize = 32;
/// No call tells how much a device takes inline, so these are tried.
const INLINE_LIMITS: [u32; 4] = [220, 96, 32, 0];

/// How long to wait for a halted pair to say that it has let go of its receives. One that failed earlier has
/// said so already, and some devices never do.
const DRAIN_TIME: Duration = Duration::from_millis(1);

/// In the id of a work request that is no receive. The rest is the connection's serial, and the peer.
const SENT: u64 = 1 << 63;

struct Connection {
    id: u64,
    pairs: Vec<QueuePair>,
}

/// The fields drop in this order.
pub struct Verbs {
    /// By peer.
    connections: Vec<Option<Connection>>,
    lanes: &'static [Lane],
    queues: Vec<Queues>,
    channel: Owned<sys::ibv_comp_channel>,
    device: Rc<Device>,
    device_info: DeviceInfo,
    connections_made: u32,
    chain: Chain,
}

/// Each device, opened, or why it can't be used. The best comes first: the one on the chosen network, and
/// then the card with the most bandwidth.
pub fn open_all(host: IpAddr, purpose: Purpose<'_>) -> io::Result<Devices> {
    let mut devices = device::open_all(host)?;
    let merit = |device: &Device| (device.is_chosen, hardware::rate(&device.name, device.port.number));
    devices.sort_by_key(|device| std::cmp::Reverse(device.as_ref().ok().map(merit)));
    if let Purpose::Streams { network, place } = purpose {
        devices.retain(|device| device.as_ref().map_or(true, |device| network_of(device) == network));
        let best = devices.iter().flatten().next().map(merit);
        let rails = devices.iter().flatten().take_while(|device| Some(merit(device)) == best);
        let first = rail::pick(&Vec::from_iter(rails.map(|device| device.name.clone())), place);
        devices.rotate_left(first);
    }
    let lanes = purpose.lanes();
    Ok(Box::new(devices.into_iter().map(move |device| {
        let device = device?;
        let name = device.name.clone();
        Ok(Box::new(Verbs::new(device, lanes).context(name)?) as Box<dyn Nic>)
    })))
}

fn network_of(device: &Device) -> String {
    format!("verbs on {}", device.port.network)
}

impl Verbs {
    fn new(device: Device, lanes: &'static [Lane]) -> io::Result<Verbs> {
        let library = sys::library();
        // SAFETY: the device is alive, and outlives the channel.
        let channel = unsafe {
            let channel = library.ibv_create_comp_channel(device.context.get());
            Owned::new(channel, library.ibv_destroy_comp_channel, "can't make a completion channel")?
        };
        // Streams have few peers, and their process is one of many on the node.
        let size = if lanes.len() == 1 { 4 << 10 } else { 16 << 10 };
        let queues: Vec<_> =
            lanes.iter().map(|_| Queues::new(&device, &channel, size)).collect::<io::Result<_>>()?;
        let attempt =
            |limit| QueuePair::new(&device, &queues[0], Lane::Control, limit).map(|_| limit as usize);
        let inline_limit = INLINE_LIMITS[1..]
            .iter()
            .fold(attempt(INLINE_LIMITS[0]), |found, &limit| found.or_else(|_| attempt(limit)))?;
        let (name, port) = (&device.name, &device.port);
        let place = match port.is_global {
            true => format!("GID {} ({})", port.gid_index, port.gid.to_canonical()),
            false => format!("LID {}", port.attributes.lid),
        };
        let mtu = 128 << port.attributes.active_mtu;
        let set = [
            ("partition index", port.pkey_index),
            ("service level", port.service_level.into()),
            ("traffic class", port.traffic_class.into()),
        ];
        let set: String = set
            .iter()
            .filter(|(_, value)| *value != 0)
            .map(|(name, value)| format!(", {name} {value}"))
            .collect();
        let device_info = DeviceInfo {
            network: network_of(&device),
            details: format!("{name} port {}, {}, {place}, MTU {mtu}{set}", port.number, port.network),
            inline_limit,
            lockable: device.lockable,
            is_software: false,
            is_polled: false,
            connects_on_send: false,
            can_cut_one_peer: true,
        };
        Ok(Verbs {
            connections: Vec::new(),
            lanes,
            queues,
            channel,
            device: Rc::new(device),
            device_info,
            connections_made: 0,
            chain: Chain::default(),
        })
    }

    /// The descriptors for completions, and for the device's asynchronous events.
    fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        // SAFETY: the channel and the context are alive, and own these.
        unsafe {
            [(*self.channel.get()).fd, (*self.device.context.get()).async_fd]
                .map(|fd| BorrowedFd::borrow_raw(fd))
        }
    }

    /// Reports a peer on the first lane, which is always read.
    fn report(&mut self, peer: usize, cause: String) {
        self.queues[0].found.push(Completion::Broken(Peer(peer as u32), io::Error::other(cause)));
    }

    #[cold]
    fn report_all(&mut self, cause: &str, concerns: impl Fn(&Connection) -> bool) {
        for peer in 0..self.connections.len() {
            if self.connections[peer].as_ref().is_some_and(&concerns) {
                self.report(peer, format!("{}: {cause}", self.device.name));
            }
        }
    }

    /// Reads a batch of a lane's completions. Returns how many.
    fn read(&mut self, lane: Lane) -> usize {
        let mut batch = [const { MaybeUninit::<sys::ibv_wc>::uninit() }; POLL_BATCH];
        let queue = self.queues[index(lane, self.lanes.len())].completions.get();
        // SAFETY: the queue is alive, and the batch has room for so many.
        let count = unsafe {
            (*(*queue).context).ops.poll_cq.expect("every device can poll")(
                queue,
                POLL_BATCH as i32,
                batch.as_mut_ptr().cast(),
            )
        };
        let Ok(count) = usize::try_from(count) else {
            self.report_all("the completion queue can't be read", |_| true);
            return 0;
        };
        for entry in &batch[..count] {
            // SAFETY: the device has filled in these two for any completion.
            let (id, status) = unsafe { ((*entry.as_ptr()).wr_id, (*entry.as_ptr()).status) };
            let queues = &mut self.queues[index(lane, self.lanes.len())];
            if id & SENT == 0 {
                let bytes =
                    // SAFETY: and this for a receive that succeeded.
                    if status == sys::IBV_WC_SUCCESS { unsafe { (*entry.as_ptr()).byte_len } } else { 0 };
                queues.receive_room += 1;
                queues.found.push(Completion::Received { buffer: id as u32, bytes: bytes as usize });
            } else if let Some(connection) =
                self.connections[id as u32 as usize].as_mut().filter(|known| known.id == id)
            {
                if status == sys::IBV_WC_SUCCESS {
                    queues.end(connection.pairs[index(lane, self.lanes.len())].complete(), true);
                } else {
                    // SAFETY: the text is static.
                    let cause =
                        unsafe { CStr::from_ptr(sys::library().ibv_wc_status_str(status)) }.to_string_lossy();
                    self.report(id as u32 as usize, format!("{}: {cause}", self.device.name));
                }
            }
        }
        count
    }

    /// Reads the asynchronous events, by which an idle queue pair or the whole device reports a failure.
    /// Returns the pairs that will take no more from their receive queues.
    fn take_async_events(&mut self) -> Vec<*mut sys::ibv_qp> {
        let mut drained = Vec::new();
        let (library, mut event) = (sys::library(), sys::ibv_async_event::default());
        // SAFETY: the context is alive. The events that are matched first are those about a queue pair.
        unsafe {
            while library.ibv_get_async_event(self.device.context.get(), &mut event) == 0 {
                let cause = CStr::from_ptr(library.ibv_event_type_str(event.event_type)).to_string_lossy();
                match event.event_type {
                    sys::IBV_EVENT_QP_FATAL | sys::IBV_EVENT_QP_REQ_ERR | sys::IBV_EVENT_QP_ACCESS_ERR => {
                        self.report_all(&cause, |known| {
                            known.pairs.iter().any(|pair| pair.is(event.element.qp))
                        });
                    }
                    sys::IBV_EVENT_CQ_ERR | sys::IBV_EVENT_SRQ_ERR | sys::IBV_EVENT_DEVICE_FATAL => {
                        self.report_all(&cause, |_| true);
                    }
                    sys::IBV_EVENT_QP_LAST_WQE_REACHED => drained.push(event.element.qp),
                    _ => {}
                }
                library.ibv_ack_async_event(&mut event);
            }
        }
        drained
    }
}

impl Nic for Verbs {
    fn device_info(&self) -> &DeviceInfo {
        &self.device_info
    }

    fn watch(&mut self, registry: &Registry, [token, _]: [Token; 2]) -> io::Result<()> {
        self.descriptors().iter().try_for_each(|file| {
            rustix::io::ioctl_fionbio(file, true)?;
            os::watch(registry, file, token)
        })
    }

    fn register(&mut self, _: Lane, memory: *mut [u8], access: Access) -> io::Result<Registration> {
        let (library, start) = (sys::library(), memory.cast::<u8>());
        let rights = match access {
            Access::Packets => sys::IBV_ACCESS_LOCAL_WRITE,
            Access::Source => sys::IBV_ACCESS_REMOTE_READ,
            Access::Sink => sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_LOCAL_WRITE,
            Access::Open => {
                sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE
            }
        };
        // We read such memory only after a completion, which is never reordered. The library drops the flag on a
        // kernel that lacks it.
        let access = rights | sys::IBV_ACCESS_RELAXED_ORDERING;
        let address = start.addr() as u64;
        // SAFETY: the kernel checks the memory, and the guard keeps the domain until the region has gone.
        unsafe {
            let region = library.ibv_reg_mr_iova2(
                self.device.domain.get(),
                start.cast(),
                memory.len(),
                address,
                access,
            );
            let guard =
                (Owned::new(region, library.ibv_dereg_mr, "can't register memory")?, self.device.clone());
            let remote = RemoteAddress { address, key: (*region).rkey.into() };
            Ok(Registration { local_key: (*region).lkey as usize, remote, _guard: Box::new(guard) })
        }
    }

    fn prepare(&mut self, peer: Peer) -> io::Result<Vec<u8>> {
        let make = |&lane| {
            QueuePair::new(
                &self.device,
                &self.queues[index(lane, self.lanes.len())],
                lane,
                self.device_info.inline_limit as u32,
            )
        };
        let pairs: Vec<_> = self.lanes.iter().map(make).collect::<io::Result<_>>()?;
        let addresses = Vec::from_iter(pairs.iter().map(|pair| pair.address));
        self.connections_made = self.connections_made.wrapping_add(1);
        let id = SENT | u64::from(self.connections_made) << 32 | u64::from(peer.0);
        self.connections.resize_with(self.connections.len().max(peer.index() + 1), || None);
        self.connections[peer.index()] = Some(Connection { id, pairs });
        Ok(addresses.as_bytes().to_vec())
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> io::Result<()> {
        let addresses = <[PairAddress]>::ref_from_bytes_with_elems(address, self.lanes.len())
            .map_err(|_| invalid("the peer sent no verbs address"))?;
        let connection = self.connections[peer.index()].as_ref().expect("it was prepared");
        connection
            .pairs
            .iter()
            .zip(addresses)
            .try_for_each(|(pair, address)| pair.connect(&self.device, address))
    }

    fn disconnect(&mut self, peer: Peer) {
        let Some(connection) = self.connections.get_mut(peer.index()).and_then(Option::take) else { return };
        for (pair, &lane) in connection.pairs.into_iter().zip(self.lanes) {
            pair.halt();
            // Destroying a pair may drop its completions, and with them the receives that it has used.
            let deadline = Instant::now() + DRAIN_TIME;
            while !self.take_async_events().into_iter().any(|drained| pair.is(drained))
                && Instant::now() < deadline
            {
                rustix::thread::sched_yield();
            }
            while self.read(lane) == POLL_BATCH {}
            self.queues[index(lane, self.lanes.len())].end(pair.destroy(), false);
        }
        let reports = &mut self.queues[0].found;
        reports.retain(|report| !matches!(report, Completion::Broken(other, _) if *other == peer));
    }

    unsafe fn post_receives(&mut self, lane: Lane, receives: &[(u32, LocalBytes)]) -> usize {
        // SAFETY: the caller's.
        unsafe { self.queues[index(lane, self.lanes.len())].post_receives(receives) }
    }

    unsafe fn post(&mut self, peer: Peer, lane: Lane, work: &[WorkRequest]) -> usize {
        let Connection { id, pairs } = self.connections[peer.index()].as_mut().expect("it is connected");
        let queues = &mut self.queues[index(lane, self.lanes.len())];
        let work = &work[..work.len().min(queues.send_room)];
        let is_tight = queues.send_room - work.len() < queues.tight;
        // SAFETY: the caller's.
        let (taken, outcome) =
            unsafe { pairs[index(lane, self.lanes.len())].post(work, *id, is_tight, &mut self.chain) };
        queues.send_room -= taken;
        if let Err(error) = outcome {
            self.report(peer.index(), format!("{}: can't post work: {error}", self.device.name));
        }
        taken
    }

    fn poll(&mut self, lane: Lane, completions: &mut Vec<Completion>) {
        self.read(lane);
        completions.append(&mut self.queues[index(lane, self.lanes.len())].found);
    }

    fn notify(&mut self, _: Lane) {
        let (library, mut queue, mut context) = (sys::library(), null_mut(), null_mut());
        // SAFETY: the channel is alive, and so is each queue that it names.
        unsafe {
            while library.ibv_get_cq_event(self.channel.get(), &mut queue, &mut context) == 0 {
                library.ibv_ack_cq_events(queue, 1);
                self.queues
                    .iter_mut()
                    .for_each(|queues| queues.is_armed &= queues.completions.get() != queue);
            }
        }
        self.take_async_events();
    }

    fn arm(&mut self) -> Option<Duration> {
        let mut is_busy = false;
        for &lane in self.lanes {
            let queues = &mut self.queues[index(lane, self.lanes.len())];
            if !queues.is_armed {
                let queue = queues.completions.get();
                // SAFETY: the queue is alive.
                let code = unsafe {
                    (*(*queue).context).ops.req_notify_cq.expect("every device can notify")(queue, 0)
                };
                queues.is_armed = check(code).is_ok();
            }
            // Only what comes from now on raises an event.
            is_busy |= !queues.is_armed | (self.read(lane) > 0);
        }
        (is_busy || self.queues.iter().any(|queues| !queues.found.is_empty())).then_some(Duration::ZERO)
    }
}
