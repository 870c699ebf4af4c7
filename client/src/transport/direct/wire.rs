//! What a lane's bytes go by: its socket, or a stream on the rank's RDMA device.

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::OwnedFd;
use std::rc::Rc;

use outrigger_fabric::Stream;
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvFlags, SendAncillaryBuffer, SendFlags, recv, recvmsg, send, sendmsg,
};

const FLAGS: SendFlags = SendFlags::NOSIGNAL.union(SendFlags::DONTWAIT);

/// Neither way waits.
#[derive(Clone)]
pub(super) enum Wire {
    Socket(Rc<OwnedFd>),
    Device(Rc<Stream>),
}

impl Wire {
    pub fn stream(&self) -> Option<&Rc<Stream>> {
        if let Wire::Device(stream) = self { Some(stream) } else { None }
    }

    #[inline]
    pub fn write(&self, parts: &mut [IoSlice<'_>]) -> Result<usize, Errno> {
        match (self, parts) {
            (Wire::Socket(socket), [bytes]) => send(socket, bytes, FLAGS),
            (Wire::Socket(socket), parts) => {
                sendmsg(socket, parts, &mut SendAncillaryBuffer::default(), FLAGS)
            }
            (Wire::Device(stream), parts) => stream.write(parts),
        }
    }

    #[inline]
    pub fn read(&self, rooms: &mut [IoSliceMut<'_>]) -> Result<usize, Errno> {
        match (self, rooms) {
            (Wire::Socket(socket), [room]) => {
                recv(socket, &mut **room, RecvFlags::DONTWAIT).map(|(count, _)| count)
            }
            (Wire::Socket(socket), rooms) => {
                recvmsg(socket, rooms, &mut RecvAncillaryBuffer::default(), RecvFlags::DONTWAIT)
                    .map(|message| message.bytes)
            }
            (Wire::Device(stream), rooms) => stream.read(rooms),
        }
    }
}

/// Writes bytes that more are about to follow, and so need no packet of their own.
pub(super) fn write_start(socket: &OwnedFd, bytes: &[u8]) -> Result<usize, Errno> {
    send(socket, bytes, FLAGS | SendFlags::MORE)
}
