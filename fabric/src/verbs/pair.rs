//! A reliable queue pair: one lane to one peer.
//!
//! Work is posted in chains, and only the last of a chain asks for a completion, which stands for all
//! before it. Inline sends hold no memory, so they ask only now and then.

use std::collections::VecDeque;
use std::io;

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::device::Device;
use super::queues::{Queues, scatter_entry};
use super::sys::{self, Owned, check};
use crate::error::Context;
use crate::os;
use crate::peer::Lane;
use crate::rdma::nic::{WorkId, WorkRequest};
use crate::transfer::Direction;

const DEPTH: u32 = 128;
/// The most sends in a row that ask for no completion.
const UNSIGNALLED: usize = 16;
const READS_AT_ONCE: i32 = 16;

/// A packet is sent again after 4.096 µs times two to this power, about two seconds, and that seven times,
/// which outlasts the default lease.
/// It is the failure detector that finds a dead peer; a congested switch must not look like one.
const ACK_TIMEOUT: u8 = 19;
const RETRIES: u8 = 7;
/// Credit keeps a receiver ready unless its queue is too short for all its peers. It then has the sender
/// wait 0.64 ms, as often as it takes.
const NOT_READY_PAUSE: u8 = 12;
const FOR_EVER: u8 = 7;

/// What the other end needs to connect.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct PairAddress {
    gid: [u8; 16],
    lid: U16,
    number: U32,
    first_packet: U32,
    mtu: u8,
    reads_served: u8,
    is_global: u8,
}

pub struct QueuePair {
    pair: Owned<sys::ibv_qp>,
    pub address: PairAddress,
    depth: usize,
    /// The work that has not completed, and whether each asked to.
    posted: VecDeque<(WorkId, bool)>,
    unsignalled: usize,
}

/// Kept between posts for its capacity.
#[derive(Default)]
pub struct Chain {
    requests: Vec<sys::ibv_send_wr>,
    spans: Vec<sys::ibv_sge>,
}

impl QueuePair {
    pub fn new(device: &Device, queues: &Queues, lane: Lane, inline_limit: u32) -> io::Result<QueuePair> {
        let (library, port) = (sys::library(), &device.port);
        let depth = DEPTH.min(device.limits.max_qp_wr as u32);
        let mut attributes = sys::ibv_qp_init_attr {
            send_cq: queues.completions.get(),
            recv_cq: queues.completions.get(),
            srq: queues.receives.get(),
            cap: sys::ibv_qp_cap {
                max_send_wr: depth,
                max_send_sge: 1,
                max_inline_data: inline_limit,
                ..Default::default()
            },
            qp_type: sys::IBV_QPT_RC,
            ..Default::default()
        };
        // SAFETY: the domain and the queues are alive, and outlive the pair.
        let (pair, number) = unsafe {
            let pair = library.ibv_create_qp(device.domain.get(), &mut attributes);
            (Owned::new(pair, library.ibv_destroy_qp, "can't make a queue pair")?, (*pair).qp_num)
        };
        let address = PairAddress {
            gid: port.gid.octets(),
            lid: port.attributes.lid.into(),
            number: number.into(),
            // At random, so that a late packet for an earlier pair of this number is not taken.
            first_packet: (u32::from_ne_bytes(os::random()?) >> 8).into(),
            mtu: port.attributes.active_mtu as u8,
            reads_served: device.limits.max_qp_rd_atom.min(READS_AT_ONCE) as u8,
            is_global: port.is_global.into(),
        };
        let pair =
            QueuePair { pair, address, depth: depth as usize, posted: VecDeque::new(), unsignalled: 0 };
        let access =
            if lane == Lane::Data { sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE } else { 0 };
        pair.change(
            sys::ibv_qp_attr {
                qp_state: sys::IBV_QPS_INIT,
                pkey_index: port.pkey_index,
                port_num: port.number,
                qp_access_flags: access,
                ..Default::default()
            },
            sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS,
        )?;
        Ok(pair)
    }

    fn change(&self, mut attributes: sys::ibv_qp_attr, mask: u32) -> io::Result<()> {
        // SAFETY: the pair is alive.
        check(unsafe {
            sys::library().ibv_modify_qp(self.pair.get(), &mut attributes, (sys::IBV_QP_STATE | mask) as i32)
        })
        .context("can't connect a queue pair")
    }

    pub fn is(&self, pair: *mut sys::ibv_qp) -> bool {
        self.pair.get() == pair
    }

    pub fn connect(&self, device: &Device, theirs: &PairAddress) -> io::Result<()> {
        let route = sys::ibv_global_route {
            dgid: sys::ibv_gid { raw: theirs.gid },
            sgid_index: device.port.gid_index,
            hop_limit: 64,
            traffic_class: device.port.traffic_class,
            ..Default::default()
        };
        let path = sys::ibv_ah_attr {
            grh: route,
            dlid: theirs.lid.get(),
            sl: device.port.service_level,
            is_global: u8::from(self.address.is_global | theirs.is_global != 0),
            port_num: device.port.number,
            ..Default::default()
        };
        let receiving = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_RTR,
            ah_attr: path,
            path_mtu: self.address.mtu.min(theirs.mtu).into(),
            dest_qp_num: theirs.number.get(),
            rq_psn: theirs.first_packet.get(),
            max_dest_rd_atomic: self.address.reads_served,
            min_rnr_timer: NOT_READY_PAUSE,
            ..Default::default()
        };
        let path_mask = sys::IBV_QP_AV | sys::IBV_QP_PATH_MTU | sys::IBV_QP_DEST_QPN | sys::IBV_QP_RQ_PSN;
        self.change(receiving, path_mask | sys::IBV_QP_MAX_DEST_RD_ATOMIC | sys::IBV_QP_MIN_RNR_TIMER)?;
        let sending = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_RTS,
            sq_psn: self.address.first_packet.get(),
            max_rd_atomic: device.limits.max_qp_init_rd_atom.min(theirs.reads_served.into()) as u8,
            timeout: ACK_TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: FOR_EVER,
            ..Default::default()
        };
        let retry_mask = sys::IBV_QP_TIMEOUT | sys::IBV_QP_RETRY_CNT | sys::IBV_QP_RNR_RETRY;
        self.change(sending, retry_mask | sys::IBV_QP_SQ_PSN | sys::IBV_QP_MAX_QP_RD_ATOMIC)
    }

    /// Posts what there is room for, and returns how much that was, with the error that stopped it.
    /// `id` comes back in the completions. If the lane `is_tight`, one is asked for in any case.
    ///
    /// # Safety
    /// As for [`Nic::post`](crate::rdma::nic::Nic::post).
    pub unsafe fn post(
        &mut self,
        work: &[WorkRequest],
        id: u64,
        is_tight: bool,
        chain: &mut Chain,
    ) -> (usize, io::Result<()>) {
        let work = &work[..work.len().min(self.depth - self.posted.len())];
        let Some(last) = work.len().checked_sub(1) else { return (0, Ok(())) };
        let signals = is_tight
            || self.unsignalled + work.len() >= UNSIGNALLED.min(self.depth / 2)
            || work.iter().any(|work| work.tag != WorkId::Inline);
        let Chain { requests, spans } = chain;
        spans.clear();
        spans.extend(work.iter().map(|work| scatter_entry(work.span)));
        requests.clear();
        requests.reserve(work.len());
        let (first, first_span) = (requests.as_mut_ptr(), spans.as_mut_ptr());
        for (index, work) in work.iter().enumerate() {
            let mut request = sys::ibv_send_wr {
                wr_id: id,
                next: if index < last { first.wrapping_add(index + 1) } else { std::ptr::null_mut() },
                sg_list: first_span.wrapping_add(index),
                num_sge: 1,
                opcode: match work.access {
                    None => sys::IBV_WR_SEND,
                    Some((Direction::Read, _)) => sys::IBV_WR_RDMA_READ,
                    Some((Direction::Write, _)) => sys::IBV_WR_RDMA_WRITE,
                },
                send_flags: if work.tag == WorkId::Inline { sys::IBV_SEND_INLINE } else { 0 }
                    | if signals && index == last { sys::IBV_SEND_SIGNALED } else { 0 },
                ..Default::default()
            };
            if let Some((_, remote)) = work.access {
                request.wr.rdma.remote_addr = remote.address;
                request.wr.rdma.rkey = remote.key as u32;
            }
            requests.push(request);
        }
        let mut refused = first;
        // SAFETY: the chain lies in `requests`, which has not moved, and the caller vouches for the memory.
        let (outcome, taken) = unsafe {
            let post = (*(*self.pair.get()).context).ops.post_send.expect("every device can send");
            let outcome = check(post(self.pair.get(), first, &mut refused));
            let taken = if outcome.is_ok() { work.len() } else { refused.offset_from_unsigned(first) };
            (outcome, taken)
        };
        self.posted.extend(
            work[..taken].iter().enumerate().map(|(index, work)| (work.tag, signals && index == last)),
        );
        self.unsignalled = if signals { 0 } else { self.unsignalled + taken };
        (taken, outcome)
    }

    /// The work that one successful completion stands for.
    pub fn complete(&mut self) -> impl ExactSizeIterator<Item = WorkId> {
        let count = self.posted.iter().position(|&(_, signals)| signals).map_or(0, |last| last + 1);
        self.posted.drain(..count).map(|(tag, _)| tag)
    }

    /// Stops all work, in both directions.
    pub fn halt(&self) {
        // If the device refuses, it has failed and moves nothing.
        let _ = self.change(sys::ibv_qp_attr { qp_state: sys::IBV_QPS_ERR, ..Default::default() }, 0);
    }

    /// Returns the work that had not completed, whose memory the device can no longer touch.
    pub fn destroy(self) -> impl ExactSizeIterator<Item = WorkId> {
        drop(self.pair);
        self.posted.into_iter().map(|(tag, _)| tag)
    }
}
