//! A reliable datagram endpoint with its completion queue: one lane to all peers.
//!
//! All work is posted with a context that the provider may write to, and asks for a completion, so that
//! every error can be traced to a peer.

use std::ffi::c_void;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::{NonNull, null_mut};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::provider::Domain;
use super::sys::{self, OwnedFid, check};
use crate::error::Context;
use crate::peer::Peer;
use crate::rdma::memlock;
use crate::rdma::nic::{LocalBytes, WorkId, WorkRequest};
use crate::transfer::Direction;

const POLL_BATCH: usize = 32;
/// The most receives, and the most other work, that are posted at once.
const DEPTH: usize = 8 << 10;
/// `FI_OPT_MAX_MSG_SIZE`, which the headers of libfabric 1.17 lack.
const MAX_MSG_SIZE: i32 = 12;
const AGAIN: isize = -(libc::EAGAIN as isize);

/// A peer and the serial of our connection to it, as its number may have served earlier peers.
pub type ConnectionId = (Peer, u64);

#[derive(Clone, Copy)]
pub enum Posted {
    Receive(u32),
    Work(WorkId, ConnectionId),
}

#[repr(C)]
struct WorkContext {
    providers: sys::fi_context2,
    purpose: Posted,
}

/// Each is the provider's from its post to its completion, so we keep only pointers to them.
#[derive(Default)]
struct Contexts {
    all: Vec<NonNull<WorkContext>>,
    free: Vec<NonNull<WorkContext>>,
}

impl Contexts {
    fn take(&mut self, purpose: Posted) -> NonNull<WorkContext> {
        let context = self.free.pop().unwrap_or_else(|| {
            let new =
                NonNull::from(Box::leak(Box::new(WorkContext { providers: Default::default(), purpose })));
            self.all.push(new);
            new
        });
        // SAFETY: a free context is ours.
        unsafe { (*context.as_ptr()).purpose = purpose };
        context
    }
}

impl Drop for Contexts {
    fn drop(&mut self) {
        // SAFETY: each was boxed, and the endpoint has been closed.
        self.all.iter().for_each(|context| drop(unsafe { Box::from_raw(context.as_ptr()) }));
    }
}

/// The fields drop in this order.
pub struct Endpoint {
    pub endpoint: OwnedFid<sys::fid_ep>,
    queue: OwnedFid<sys::fid_cq>,
    contexts: Contexts,
    /// `None` if the provider has none that works.
    descriptor: Option<RawFd>,
    receive_room: usize,
    send_room: usize,
}

impl Endpoint {
    /// Some providers fail at once when asked for a descriptor, and some only when it is used.
    pub fn open(domain: &Domain) -> io::Result<Endpoint> {
        let with_descriptor =
            domain.info.may_signal().then(|| Endpoint::open_with(domain, sys::FI_WAIT_FD).ok());
        with_descriptor.flatten().map_or_else(|| Endpoint::open_with(domain, sys::FI_WAIT_NONE), Ok)
    }

    fn open_with(domain: &Domain, wait_obj: sys::fi_wait_obj) -> io::Result<Endpoint> {
        let (sends, receives, _) = domain.info.sizes();
        let (send_room, receive_room) = (sends.min(DEPTH), receives.min(DEPTH));
        let mut attributes = sys::fi_cq_attr {
            size: send_room + receive_room,
            format: sys::FI_CQ_FORMAT_MSG,
            wait_obj,
            ..Default::default()
        };
        // SAFETY: the domain is alive, and outlives all that is made here.
        unsafe {
            let queue = OwnedFid::open(|queue| {
                sys::fi_cq_open(domain.domain.get(), &mut attributes, queue, null_mut())
            })
            .map_err(|error| memlock::explain("can't make a completion queue", error))?;
            let endpoint = OwnedFid::open(|endpoint| {
                sys::fi_endpoint(domain.domain.get(), domain.info.get(), endpoint, null_mut())
            })
            .context("can't make an endpoint")?;
            check(sys::fi_ep_bind(endpoint.get(), domain.addresses.fid(), 0))
                .and_then(|()| {
                    check(sys::fi_ep_bind(endpoint.get(), queue.fid(), (sys::FI_SEND | sys::FI_RECV).into()))
                })
                .and_then(|()| check(sys::fi_enable(endpoint.get())))
                .map_err(|error| memlock::explain("can't enable an endpoint", error))?;
            let mut opened = Endpoint {
                endpoint,
                queue,
                contexts: Contexts::default(),
                descriptor: None,
                receive_room,
                send_room,
            };
            if wait_obj == sys::FI_WAIT_FD {
                let mut descriptor: RawFd = -1;
                check(sys::fi_control(
                    opened.queue.fid(),
                    sys::FI_GETWAIT as i32,
                    (&raw mut descriptor).cast(),
                ))?;
                let tried = opened.try_wait(domain);
                if descriptor < 0 || tried != 0 && tried as isize != AGAIN {
                    return Err(io::ErrorKind::Unsupported.into());
                }
                opened.descriptor = Some(descriptor);
            }
            Ok(opened)
        }
    }

    /// The longest message, if the endpoint tells. It may be less than the provider has listed, which counts RMA too.
    pub fn message_limit(&self) -> Option<usize> {
        let (mut limit, mut len) = (0usize, size_of::<usize>());
        let level = sys::FI_OPT_ENDPOINT as i32;
        // SAFETY: it stores at most `len` bytes.
        let ask = || unsafe {
            sys::fi_getopt(self.endpoint.fid(), level, MAX_MSG_SIZE, (&raw mut limit).cast(), &mut len)
        };
        // SAFETY: it only returns a number.
        let code = (unsafe { sys::library().fi_version() } >= 2 << 16).then(ask);
        (code == Some(0) && len == size_of::<usize>()).then_some(limit)
    }

    pub fn name(&self) -> io::Result<Vec<u8>> {
        let mut name = vec![0u8; 256];
        let mut len = name.len();
        // SAFETY: the buffer has so many bytes.
        check(unsafe { sys::fi_getname(self.endpoint.fid(), name.as_mut_ptr().cast(), &mut len) })
            .context("can't read an endpoint's name")?;
        name.truncate(len);
        Ok(name)
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the queue owns it.
        self.descriptor.map(|descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) })
    }

    fn try_wait(&self, domain: &Domain) -> i32 {
        // SAFETY: the queue belongs to this fabric.
        unsafe { sys::fi_trywait(domain.fabric.get(), &mut self.queue.fid(), 1) }
    }

    /// Whether the next thing to happen will raise an event. Not so if the descriptor is ready already:
    /// some providers leave it ready for a while, and some for ever.
    pub fn will_signal(&self, domain: &Domain) -> bool {
        self.descriptor().is_some_and(|file| {
            self.try_wait(domain) == 0
                && rustix::event::poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&Timespec::default()))
                    == Ok(0)
        })
    }

    /// False if there is no room.
    ///
    /// # Safety
    /// As for [`Nic::post_receives`](crate::rdma::nic::Nic::post_receives).
    pub unsafe fn receive(&mut self, buffer: u32, span: LocalBytes) -> bool {
        const ANYONE: sys::fi_addr_t = u64::MAX;
        if self.receive_room == 0 {
            return false;
        }
        let (context, key) = (self.contexts.take(Posted::Receive(buffer)), span.local_key as *mut c_void);
        // SAFETY: the caller's.
        let code = unsafe {
            sys::fi_recv(
                self.endpoint.get(),
                span.start.cast(),
                span.bytes,
                key,
                ANYONE,
                context.as_ptr().cast(),
            )
        };
        if code == 0 {
            self.receive_room -= 1
        } else {
            self.contexts.free.push(context)
        }
        code == 0
    }

    /// False if there is no room.
    ///
    /// # Safety
    /// As for [`Nic::post`](crate::rdma::nic::Nic::post).
    pub unsafe fn post(
        &mut self,
        work: &WorkRequest,
        connection: ConnectionId,
        addr: sys::fi_addr_t,
    ) -> io::Result<bool> {
        if self.send_room == 0 {
            return Ok(false);
        }
        let ours = self.contexts.take(Posted::Work(work.tag, connection));
        let (span, mut key) = (
            sys::iovec { iov_base: work.span.start.cast(), iov_len: work.span.bytes },
            work.span.local_key as *mut c_void,
        );
        let (endpoint, msg_iov, desc, context) =
            (self.endpoint.get(), &raw const span, &raw mut key, ours.as_ptr().cast());
        let flags = |flags: u32| u64::from(sys::FI_COMPLETION | flags);
        // SAFETY: the caller vouches for the memory, and the descriptions are not needed after the call.
        let code = unsafe {
            match work.access {
                None => {
                    let message = sys::fi_msg { msg_iov, desc, iov_count: 1, addr, context, data: 0 };
                    sys::fi_sendmsg(
                        endpoint,
                        &message,
                        flags(if work.tag == WorkId::Inline { sys::FI_INJECT } else { 0 }),
                    )
                }
                Some((direction, remote)) => {
                    let theirs =
                        sys::fi_rma_iov { addr: remote.address, len: work.span.bytes, key: remote.key };
                    let access = sys::fi_msg_rma {
                        msg_iov,
                        desc,
                        iov_count: 1,
                        addr,
                        rma_iov: &theirs,
                        rma_iov_count: 1,
                        context,
                        data: 0,
                    };
                    match direction {
                        Direction::Read => sys::fi_readmsg(endpoint, &access, flags(0)),
                        Direction::Write => {
                            sys::fi_writemsg(endpoint, &access, flags(sys::FI_DELIVERY_COMPLETE))
                        }
                    }
                }
            }
        };
        if code == 0 {
            self.send_room -= 1;
            return Ok(true);
        }
        self.contexts.free.push(ours);
        if code == AGAIN { Ok(false) } else { Err(sys::error(-code as i32)) }
    }

    /// Lets the provider make progress, and passes on a batch of completions, each with its length.
    pub fn read(&mut self, mut take: impl FnMut(Posted, io::Result<usize>)) -> io::Result<()> {
        let mut batch = [const { MaybeUninit::<sys::fi_cq_msg_entry>::uninit() }; POLL_BATCH];
        // SAFETY: the batch has room for so many entries of the queue's format, and the first `count` are
        // filled. Each names a context that was posted.
        unsafe {
            match sys::fi_cq_read(self.queue.get(), batch.as_mut_ptr().cast(), POLL_BATCH) {
                AGAIN => {}
                count @ 0.. => {
                    for entry in batch[..count as usize].iter().map(|entry| entry.assume_init_ref()) {
                        self.finish(entry.op_context)
                            .into_iter()
                            .for_each(|purpose| take(purpose, Ok(entry.len)));
                    }
                }
                code if code == -(sys::FI_EAVAIL as isize) => {
                    let mut entry = sys::fi_cq_err_entry::default();
                    if sys::fi_cq_readerr(self.queue.get(), &mut entry, 0) == 1
                        && let Some(purpose) = self.finish(entry.op_context)
                    {
                        let theirs = sys::fi_cq_strerror(
                            self.queue.get(),
                            entry.prov_errno,
                            entry.err_data,
                            null_mut(),
                            0,
                        );
                        take(
                            purpose,
                            Err(io::Error::other(format!(
                                "{} ({})",
                                sys::error(entry.err.abs()),
                                sys::text(theirs)
                            ))),
                        );
                    }
                }
                code => return Err(sys::error(-code as i32)).context("the completion queue can't be read"),
            }
        }
        Ok(())
    }

    /// # Safety
    /// `context` was posted and has just completed. It is null for an error that concerns no work of ours.
    unsafe fn finish(&mut self, context: *mut c_void) -> Option<Posted> {
        let context = NonNull::new(context.cast::<WorkContext>())?;
        // SAFETY: the caller's.
        let purpose = unsafe { context.as_ref() }.purpose;
        self.contexts.free.push(context);
        *if let Posted::Receive(_) = purpose { &mut self.receive_room } else { &mut self.send_room } += 1;
        Some(purpose)
    }
}
