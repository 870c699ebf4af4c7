//! Direct transfers on an endpoint. A region is held until the device has ended all work on it.

use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use memmap2::MmapRaw;

use super::link::Stage;
use super::nic::{Span, Tag, Work};
use super::{Rdma, Way, link_to};
use crate::fabric::{Direct, Direction, Ending, Lane, MAX_TRANSFER, Peer, Pinning, Region, Transfer};

/// Far longer than a peer that works takes to do what it has been asked.
const KEPT: Duration = Duration::from_secs(30);

pub struct Moving {
    /// `None` once the transfer has been given up.
    pub peer: Option<Peer>,
    pub ending: Ending,
    pub direction: Direction,
    _region: Rc<Region>,
}

impl Rdma {
    /// Returns the time until the next kept region goes.
    pub(super) fn drop_expired(&mut self) -> Option<Duration> {
        while self.kept.pop_front_if(|(expiry, _)| *expiry <= Instant::now()).is_some() {}
        self.kept.front().map(|(expiry, _)| expiry.saturating_duration_since(Instant::now()))
    }
}

impl Direct for Rdma {
    fn pinning(&self) -> Pinning {
        Pinning { budget: self.budget, is_shared: !self.nic.profile().is_software }
    }

    fn reaches(&self, peer: Peer) -> bool {
        match &self.ways[peer.index()] {
            Way::Linked(link) => link.stage != Stage::Lost,
            way => matches!(way, Way::Unused),
        }
    }

    fn register(&mut self, peer: Peer, memory: MmapRaw) -> io::Result<Rc<Region>> {
        let region = Rc::new(Region { registration: self.nic.register(Lane::Data, &memory, true)?, memory });
        self.open(peer);
        if let Some(link) = link_to(&mut self.ways, peer).filter(|_| self.nic.profile().is_software) {
            link.regions.retain(|region| region.strong_count() > 0);
            link.regions.push(Rc::downgrade(&region));
        }
        Ok(region)
    }

    fn transfer(&mut self, peer: Peer, transfer: Transfer) -> Ending {
        let Transfer { direction, region, offset, bytes, remote } = transfer;
        assert!(bytes <= MAX_TRANSFER && offset + bytes <= region.memory.len());
        self.open(peer);
        let Some(link) = link_to(&mut self.ways, peer).filter(|link| link.stage != Stage::Lost) else {
            return Rc::new(Some(false).into());
        };
        self.transfers_begun += 1;
        let start = region.memory.as_mut_ptr().wrapping_add(offset);
        link.transfers.push_back(Work {
            tag: Tag::Transfer(self.transfers_begun),
            span: Span { start, bytes, local_key: region.registration.local_key },
            access: Some((direction, remote)),
        });
        let ending = Ending::default();
        let moving = Moving { peer: Some(peer), ending: ending.clone(), direction, _region: region };
        self.moving.insert(self.transfers_begun, moving);
        self.check(peer, Ok(()));
        ending
    }

    fn give_up(&mut self, peer: Peer) {
        self.lose(peer, io::Error::other("it was given up in the middle of a transfer"));
    }

    fn keep(&mut self, region: Rc<Region>) {
        self.kept.push_back((Instant::now() + KEPT, region));
    }
}
