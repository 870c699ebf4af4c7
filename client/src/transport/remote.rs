//! The transport to a peer on another node: its [direct lane](super::direct) if it has one, and else the [relay](super::relay).

use outrigger_proto::Proc;
use outrigger_proto::lane::Signal;
use outrigger_proto::record::{Envelope, Kind};
use outrigger_proto::route::{SERVED, URGENT};
use zerocopy::{IntoBytes, TryFromBytes};

use super::direct::{Demand, Direct};
use super::relay::{InboundRing, LIMITS, Relay, RelayedPeer};
use super::{Daemon, LateCopy, Limits, Remainder, RemoteMemory, Sent, Sink, Transport, WindowPlace};
use crate::base::buffer::Buffer;
use crate::base::process::{Process, corrupt};

pub(super) struct Remote {
    pub relay: Relay,
    pub direct: Direct,
}

pub(super) struct RemotePeer {
    proc: Proc,
    pub relayed: RelayedPeer,
    demand: Demand,
}

impl RemotePeer {
    pub fn new(process: &Process, proc: Proc) -> RemotePeer {
        RemotePeer { proc, relayed: RelayedPeer::new(proc), demand: Demand::new(process.lanes.mode) }
    }
}

impl Remote {
    pub fn new(process: &'static Process) -> Remote {
        Remote { relay: Relay::new(process), direct: Direct::new(process) }
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.relay.rdma.is_empty() && self.direct.is_idle()
    }

    /// Sends what the lanes have left. True if anything went.
    pub fn flush(&mut self, daemon: &mut Daemon) -> bool {
        let Remote { relay, direct } = self;
        let signal =
            |to, signal: Signal| relay.try_send_uncounted(to, Kind::Lane as u8 | URGENT, signal.as_bytes());
        !direct.is_idle() && direct.flush_control(daemon, signal) | direct.flush()
    }

    /// Takes a record that has come through the relay, if it is about a lane or must wait for one. True if it has.
    #[inline]
    pub fn intercept(&mut self, from: Proc, kind: u8, body: &[u8]) -> bool {
        if Kind::of(kind) != Some(Kind::Lane) {
            return self.direct.holds_back(from, kind, body);
        }
        let signal = Signal::try_read_from_bytes(body).unwrap_or_else(|_| corrupt("a malformed signal"));
        self.direct.take_signal(from, signal);
        true
    }

    /// Counts a record that has gone through the relay.
    #[inline]
    pub fn count(&mut self, peer: &mut RemotePeer, bytes: usize) {
        if peer.demand.add(bytes) {
            self.direct.want(peer.proc);
        }
    }
}

impl Transport for Remote {
    type Peer = RemotePeer;
    type Receiver = InboundRing;

    fn limits(_: &RemotePeer) -> Limits {
        LIMITS
    }

    fn try_send(
        &mut self,
        peer: &mut RemotePeer,
        kind: u8,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        if kind & SERVED != 0 || Kind::of(kind) == Some(Kind::Credit) {
            return self.relay.try_send(&mut peer.relayed, kind, len, fill);
        }
        if self.direct.carries(peer.proc) {
            return self.direct.try_send(&mut peer.proc, kind, len, fill);
        }
        let is_sent = self.relay.try_send(&mut peer.relayed, kind, len, fill);
        if is_sent {
            self.count(peer, len);
        }
        is_sent
    }

    fn try_send_message(
        &mut self,
        peer: &mut RemotePeer,
        kind: u8,
        envelope: Envelope,
        data: &Buffer<'_>,
    ) -> bool {
        if self.direct.carries(peer.proc) {
            return self.direct.try_send_message(&mut peer.proc, kind, envelope, data);
        }
        let is_sent = self.relay.try_send_message(&mut peer.relayed, kind, envelope, data);
        if is_sent {
            self.count(peer, data.bytes());
        }
        is_sent
    }

    fn try_send_fragment(&mut self, peer: &mut RemotePeer, rest: Remainder<'_>) -> Option<Sent> {
        match self.direct.carries(peer.proc) {
            true => self.direct.try_send_fragment(&mut peer.proc, rest),
            false => self.try_send_fragment_as_record(peer, rest),
        }
    }

    #[inline(always)]
    fn poll(inbound: &mut InboundRing, budget: usize, sink: &mut impl Sink) -> bool {
        inbound.is_open() && Relay::poll(inbound, budget, sink) | Direct::poll(&mut (), budget, sink)
    }

    fn register(&mut self, peer: &mut RemotePeer, copy: LateCopy<'_>) -> bool {
        match self.direct.carries(peer.proc) {
            true => self.direct.register(&mut peer.proc, copy),
            false => self.relay.register(&mut peer.relayed, copy),
        }
    }

    fn read(&mut self, peer: &mut RemotePeer, copy: LateCopy<'_>, source: RemoteMemory) -> bool {
        match source {
            RemoteMemory::Send(send) if self.direct.is_announced(peer.proc, send) => {
                self.direct.read(&mut peer.proc, copy, source)
            }
            _ => self.relay.read(&mut peer.relayed, copy, source),
        }
    }

    fn write(&mut self, peer: &mut RemotePeer, copy: LateCopy<'_>, target: WindowPlace) -> bool {
        self.relay.write(&mut peer.relayed, copy, target)
    }

    fn cut(&mut self, peer: &mut RemotePeer) {
        Transport::cut(&mut self.direct, &mut peer.proc);
    }
}
