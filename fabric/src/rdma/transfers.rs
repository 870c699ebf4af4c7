//! RDMA reads and writes on an endpoint. A region is held until the device has completed all work on it.

use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use memmap2::MmapRaw;

use super::link::Stage;
use super::nic::{Access, LocalBytes, WorkId, WorkRequest};
use super::{InFlight, PeerPath, RdmaFabric, link_to, memlock};
use crate::peer::{Lane, Peer};
use crate::transfer::{MAX_TRANSFER, Rdma, Region, RegistrationLimits, Transfer, TransferStatus, whole};

/// For how long a release is deferred: far longer than a working peer takes to do what it has been asked.
const DEFERRAL: Duration = Duration::from_secs(30);

impl RdmaFabric {
    /// Releases the deferred regions that are due, and returns the time until the next is.
    pub(super) fn drop_expired(&mut self) -> Option<Duration> {
        while self.deferred.pop_front_if(|(expiry, _)| *expiry <= Instant::now()).is_some() {}
        self.deferred.front().map(|(expiry, _)| expiry.saturating_duration_since(Instant::now()))
    }
}

impl Rdma for RdmaFabric {
    fn limits(&self) -> RegistrationLimits {
        let device = self.nic.device_info();
        RegistrationLimits { budget: memlock::for_transfers(device.lockable), is_shared: !device.is_software }
    }

    fn reaches(&self, peer: Peer) -> bool {
        match &self.paths[peer.index()] {
            PeerPath::Linked(link) => link.stage != Stage::Lost,
            path => matches!(path, PeerPath::Unused),
        }
    }

    fn register(&mut self, peer: Peer, memory: MmapRaw) -> io::Result<Rc<Region>> {
        let registration = self.nic.register(Lane::Data, whole(&memory), Access::Open)?;
        let region = Rc::new(Region { registration, memory });
        self.open(peer);
        if let Some(link) = link_to(&mut self.paths, peer).filter(|_| self.nic.device_info().is_software) {
            link.regions.retain(|region| region.strong_count() > 0);
            link.regions.push(Rc::downgrade(&region));
        }
        Ok(region)
    }

    fn transfer(&mut self, peer: Peer, transfer: Transfer) -> TransferStatus {
        let Transfer { direction, region, offset, bytes, remote } = transfer;
        assert!(bytes <= MAX_TRANSFER && offset + bytes <= region.memory.len());
        self.open(peer);
        let Some(link) = link_to(&mut self.paths, peer).filter(|link| link.stage != Stage::Lost) else {
            return Rc::new(Some(false).into());
        };
        self.transfers_begun += 1;
        let start = region.memory.as_mut_ptr().wrapping_add(offset);
        link.transfers.push_back(WorkRequest {
            tag: WorkId::Transfer(self.transfers_begun),
            span: LocalBytes { start, bytes, local_key: region.registration.local_key },
            access: Some((direction, remote)),
        });
        let status = TransferStatus::default();
        let in_flight = InFlight { peer: Some(peer), status: status.clone(), direction, _region: region };
        self.in_flight.insert(self.transfers_begun, in_flight);
        self.check(peer, Ok(()));
        status
    }

    fn disconnect(&mut self, peer: Peer) {
        self.lose(peer, io::Error::other("it was given up in the middle of a transfer"));
    }

    fn defer_release(&mut self, region: Rc<Region>) {
        self.deferred.push_back((Instant::now() + DEFERRAL, region));
    }
}
