//! What all of a lane's queue pairs share: a completion queue and a receive queue.
//!
//! Receives may fill half of the completion queue and sends the other, so it never overflows.

use std::io;
use std::ptr::null_mut;

use super::device::Device;
use super::sys::{self, Owned};
use crate::rdma::nic::{Completion, LocalBytes, WorkId};

/// One lane's queues, which drop in this order.
pub struct Queues {
    pub receives: Owned<sys::ibv_srq>,
    pub completions: Owned<sys::ibv_cq>,
    /// How many more receives, and how much more other work, may be posted.
    pub receive_room: usize,
    pub send_room: usize,
    /// With less room than this, every send asks for a completion.
    pub tight: usize,
    pub is_armed: bool,
    /// Read from the queue, and not handed over yet.
    pub found: Vec<Completion>,
    /// Kept between posts for its capacity.
    chain: (Vec<sys::ibv_recv_wr>, Vec<sys::ibv_sge>),
}

pub fn scatter_entry(span: LocalBytes) -> sys::ibv_sge {
    sys::ibv_sge {
        addr: span.start.expose_provenance() as u64,
        length: span.bytes as u32,
        lkey: span.local_key as u32,
    }
}

impl Queues {
    pub fn new(device: &Device, channel: &Owned<sys::ibv_comp_channel>, size: i32) -> io::Result<Queues> {
        let (library, size) = (sys::library(), size.min(device.limits.max_cqe));
        let receive_room = (size / 2).min(device.limits.max_srq_wr) as usize;
        if receive_room == 0 {
            return Err(io::Error::other("it has no shared receive queues; try --fabric ofi"));
        }
        let attr = sys::ibv_srq_attr { max_wr: receive_room as u32, max_sge: 1, srq_limit: 0 };
        let mut attributes = sys::ibv_srq_init_attr { srq_context: null_mut(), attr };
        // SAFETY: the device and the channel are alive, and outlive the queues.
        let (completions, receives) = unsafe {
            let completions = library.ibv_create_cq(device.context.get(), size, null_mut(), channel.get(), 0);
            let completions =
                Owned::new(completions, library.ibv_destroy_cq, "can't make a completion queue")?;
            let receives = library.ibv_create_srq(device.domain.get(), &mut attributes);
            (completions, Owned::new(receives, library.ibv_destroy_srq, "can't make a receive queue")?)
        };
        let send_room = size as usize / 2;
        Ok(Queues {
            receives,
            completions,
            receive_room,
            send_room,
            tight: send_room / 2,
            is_armed: false,
            found: Vec::new(),
            chain: Default::default(),
        })
    }

    pub fn end(&mut self, tags: impl ExactSizeIterator<Item = WorkId>, is_done: bool) {
        self.send_room += tags.len();
        self.found
            .extend(tags.filter(|&tag| tag != WorkId::Inline).map(|tag| Completion::Ended { tag, is_done }));
    }

    /// # Safety
    /// As for [`Nic::post_receives`](crate::rdma::nic::Nic::post_receives).
    pub unsafe fn post_receives(&mut self, receives: &[(u32, LocalBytes)]) -> usize {
        let (requests, spans) = &mut self.chain;
        let receives = &receives[..receives.len().min(self.receive_room)];
        let Some(last) = receives.len().checked_sub(1) else { return 0 };
        spans.clear();
        spans.extend(receives.iter().map(|&(_, span)| scatter_entry(span)));
        requests.clear();
        requests.reserve(receives.len());
        let (first, first_span) = (requests.as_mut_ptr(), spans.as_mut_ptr());
        requests.extend(receives.iter().enumerate().map(|(index, &(buffer, _))| sys::ibv_recv_wr {
            wr_id: buffer.into(),
            next: if index < last { first.wrapping_add(index + 1) } else { null_mut() },
            sg_list: first_span.wrapping_add(index),
            num_sge: 1,
        }));
        let (queue, mut refused) = (self.receives.get(), first);
        // SAFETY: the chain lies in `requests`, which has not moved, and the caller vouches for the memory.
        let taken = unsafe {
            let post = (*(*queue).context).ops.post_srq_recv.expect("the device has shared receive queues");
            if post(queue, first, &mut refused) == 0 {
                receives.len()
            } else {
                refused.offset_from_unsigned(first)
            }
        };
        self.receive_room -= taken;
        taken
    }
}
