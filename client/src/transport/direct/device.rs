//! The rank's RDMA device, on which its lanes to nodes with such a device are streams.
//!
//! It is opened as the rank joins its job, since loading its library is not safe beside the program's threads.

use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use outrigger_fabric::{Stream, StreamEndpoint, StreamSpec, StreamStage};
use outrigger_proto::Proc;
use outrigger_proto::lane::Way;
use rustix::event::epoll::EventFlags;
use smallvec::SmallVec;

use super::Direct;
use super::readiness::{READY, Readiness};
use super::table::Lane;
use crate::base::heap::Heap;
use crate::base::process::Process;

/// What the gauges show of the lanes. The first two are bytes.
pub(crate) struct LaneCounts {
    pub copied: usize,
    pub transferred: usize,
    pub registrations: usize,
}

pub(super) fn open(process: &Process) -> Option<Result<StreamEndpoint, String>> {
    let (network, host) = process.device.clone()?;
    Some(match StreamEndpoint::open(StreamSpec { network: network.clone(), host, place: process.me().0 }) {
        Ok(endpoint) if endpoint.dies_with_peers() && process.fault_tolerant => {
            Err(format!("with {network}, the death of a rank could end one that is connecting to it"))
        }
        opened => opened.map_err(|error| error.to_string()),
    })
}

impl Lane {
    fn stream(&self) -> Option<&Rc<Stream>> {
        self.connection.as_ref()?.wire.stream()
    }
}

impl Direct {
    #[inline]
    pub fn endpoint(&self) -> Option<&StreamEndpoint> {
        self.device.as_ref()?.as_ref().ok()
    }

    /// The stream that carries this rank's records to `peer`, if that is on the device.
    #[inline]
    pub fn stream(&self, peer: Proc) -> Option<&Rc<Stream>> {
        let lane = self.lanes.get(&peer).filter(|lane| lane.state.sending() == Way::Lane)?;
        lane.stream().filter(|stream| stream.stage() == StreamStage::OnDevice)
    }

    /// The stream on which a record has just come, if that is on the device.
    pub(super) fn stream_from(&self, peer: Proc) -> Option<&Rc<Stream>> {
        self.lanes.get(&peer)?.stream().filter(|stream| stream.stage() == StreamStage::OnDevice)
    }

    pub(super) fn watch_device(&self, readiness: &Readiness) -> io::Result<()> {
        let Some(endpoint) = self.endpoint() else { return Ok(()) };
        // No lane leads to this process itself. The endpoint's own descriptor keeps it in the set.
        readiness.watch(
            endpoint.descriptor()?.as_fd(),
            self.process.proc,
            EventFlags::empty(),
            EventFlags::IN,
        )
    }

    /// Adds the peers whose streams can be read. True if anything has moved.
    pub(super) fn poll_device(&mut self, is_thorough: bool, peers: &mut SmallVec<[Proc; READY]>) -> bool {
        let Some(endpoint) = self.endpoint() else { return false };
        let mut has_moved = endpoint.poll(is_thorough, |label| peers.push(Proc(label)));
        while let Some(peer) = self.endpoint().and_then(StreamEndpoint::take_changed).map(Proc) {
            has_moved = true;
            let Some(lane) = self.lanes.get(&peer) else { continue };
            match lane.stream().map(|stream| stream.stage()).filter(|_| lane.state.may_decline()) {
                Some(StreamStage::OnDevice) => self.say_ready(peer),
                Some(StreamStage::Left) => self.decline(peer),
                _ => self.settle(peer),
            }
        }
        if has_moved || !peers.is_empty() {
            self.transfers.note_change();
        }
        // A poll may take an event, and then no other comes until the device is armed again.
        if !peers.is_empty() || self.device_has_work() {
            Readiness::get().into_iter().for_each(|readiness| readiness.set_has_work(true));
        }
        has_moved
    }

    /// Whether the lane thread must not wait for an event.
    #[inline]
    pub(super) fn device_has_work(&self) -> bool {
        self.endpoint().is_some_and(|endpoint| !endpoint.is_armed() || self.transfers.is_due())
    }

    /// See [`Links::arm`](crate::transport::Links::arm).
    #[inline]
    pub fn arm(&mut self) -> bool {
        let (Some(endpoint), Some(readiness)) = (self.endpoint(), Readiness::get()) else { return true };
        let sleep = endpoint.arm();
        // With no stream, no poll would take these.
        while self.streams == 0 && endpoint.take_changed().is_some() {}
        readiness.set_patience(sleep.into_iter().chain(self.transfers.time_left()).min());
        if self.transfers.is_moving() {
            readiness.note_urgent();
        }
        self.tell_of_work();
        sleep != Some(Duration::ZERO)
    }

    /// See [`Links::try_close_device`](crate::transport::Links::try_close_device).
    pub fn try_close_device(&mut self) -> bool {
        let Some(endpoint) = self.endpoint() else { return true };
        if endpoint.is_needed_by_peers() {
            return false;
        }
        endpoint.close_device(false);
        let is_owed =
            |lane: &&Lane| lane.connection.as_ref().is_some_and(|it| !it.is_broken && it.writer.is_owed());
        self.lanes.values().filter(is_owed).filter_map(Lane::stream).all(|stream| stream.is_flushed())
    }

    pub fn deregister_released(&self, heap: &mut Heap) {
        self.endpoint()
            .filter(|_| heap.take_released())
            .into_iter()
            .for_each(StreamEndpoint::drop_vouched_for);
    }

    pub fn counts(&self) -> LaneCounts {
        let counters = self.process.block.lane_counters();
        let bytes = [1, 3].map(|word| counters[word].load(std::sync::atomic::Ordering::Relaxed) as usize);
        LaneCounts {
            copied: bytes[0] + bytes[1] - self.transfers.bytes,
            transferred: self.transfers.bytes,
            registrations: self.endpoint().map_or(0, |endpoint| endpoint.counts().registrations as usize),
        }
    }
}
