//! An endpoint's use of TCP: it opens links, moves to TCP those that the device can't serve, and wakes the peers
//! whose devices raise no events.

use std::io;
use std::time::{Duration, Instant};

use super::link::{Link, Note, Stage};
use super::{PeerPath, RdmaFabric, link_to};
use crate::peer::{LANES, Lane, Peer};

/// How long a probe may take once the peer has said that it sends it. A stalled peer says nothing, and so
/// starts no clock.
const PROBE_TIME: Duration = Duration::from_secs(2);

/// If so many probes fail and none has passed, the device leads nowhere, and further peers go straight to TCP.
const FRUITLESS_PROBES: u32 = 3;

impl RdmaFabric {
    /// Starts the link to a peer, if there is to be one and is none yet.
    #[inline]
    pub(super) fn open(&mut self, peer: Peer) {
        if let PeerPath::Unused = self.paths[peer.index()] {
            self.start_link(peer);
        }
    }

    #[cold]
    fn start_link(&mut self, peer: Peer) {
        let has_worked =
            |path: &PeerPath| matches!(path, PeerPath::Linked(link) if link.stage == Stage::Open);
        let mut link = Box::new(Link::new(peer, self.paths.len(), &mut self.buffers));
        let sent = if self.failed_probes >= FRUITLESS_PROBES && !self.paths.iter().any(has_worked) {
            Err(io::Error::other("the device has reached no node"))
        } else {
            let wants_probe = !self.is_required || self.nic.device_info().connects_on_send;
            link.send_setup(wants_probe, &mut *self.tcp, &mut *self.nic, &mut self.buffers)
        };
        self.paths[peer.index()] = PeerPath::Linked(link);
        self.check(peer, sent);
    }

    /// Takes a failure of the device with a peer. The peer is lost, unless its link can still move to TCP.
    #[cold]
    pub(super) fn fail(&mut self, peer: Peer, error: io::Error) {
        self.fail_before(Stage::Heard, peer, error);
    }

    fn fail_before(&mut self, too_late: Stage, peer: Peer, error: io::Error) {
        match link_to(&mut self.paths, peer) {
            Some(link) if !self.is_required && link.stage < too_late => self.move_to_tcp(peer, &error),
            Some(_) => self.lose(peer, error),
            None => {}
        }
    }

    fn move_to_tcp(&mut self, peer: Peer, cause: &io::Error) {
        let PeerPath::Linked(mut link) =
            std::mem::replace(&mut self.paths[peer.index()], PeerPath::MovingToTcp)
        else {
            unreachable!("the caller has found the link")
        };
        self.failed_probes += u32::from(link.stage >= Stage::Probing);
        self.nic.disconnect(peer);
        Note::UseTcp.send(&mut *self.tcp, peer, cause.to_string().as_bytes());
        for ((channel, buffers), lane) in link.channels.iter_mut().zip(&mut self.buffers).zip(LANES) {
            channel.divert(buffers, |record| self.tcp.send(peer, lane, &[record]));
        }
        for work in std::mem::take(&mut link.transfers) {
            self.end(Lane::Data, work.tag, false);
        }
        link.close(&mut self.buffers);
        if !std::mem::replace(&mut self.has_fallen_back, true) {
            let device = &self.nic.device_info().details;
            self.notice = Some(format!("using TCP to some nodes, since the card ({device}) fails: {cause}"));
        }
    }

    /// Delivers the records of the peers that are reached by TCP, and acts on the notes of the others.
    pub(super) fn receive_by_tcp(&mut self, lane: Lane, deliver: &mut dyn FnMut(Peer, &[u8])) -> usize {
        let mut others = Vec::new();
        let work = self.tcp.receive(lane, &mut |peer, record| match (&self.paths[peer.index()], lane) {
            (PeerPath::Tcp, _) | (PeerPath::MovingToTcp, Lane::Data) => deliver(peer, record),
            _ => others.push((peer, record.to_vec())),
        });
        for (peer, record) in others {
            self.open(peer);
            if lane == Lane::Data {
                // It has overtaken the peer's last note.
                self.fail_before(Stage::Open, peer, io::Error::other("the other node has given it up"));
            }
            match (&self.paths[peer.index()], lane) {
                (PeerPath::Tcp, _) | (PeerPath::MovingToTcp, Lane::Data) => deliver(peer, &record),
                (_, Lane::Data) => {}
                (_, Lane::Control) => self.take_note(peer, &record),
            }
        }
        work
    }

    fn take_note(&mut self, peer: Peer, record: &[u8]) {
        let (note, body) = match Note::read(record) {
            Ok(read) => read,
            Err(error) => return self.fail(peer, error),
        };
        if note == Note::UseTcp {
            let cause = format!("on the other node, {}", String::from_utf8_lossy(body));
            self.fail_before(Stage::Open, peer, io::Error::other(cause));
            if let path @ PeerPath::MovingToTcp = &mut self.paths[peer.index()] {
                *path = PeerPath::Tcp;
            }
            return;
        }
        let Some(link) = link_to(&mut self.paths, peer) else { return };
        let outcome = link.take_note((note, body), &mut *self.tcp, &mut *self.nic);
        if note == Note::Probing && !self.is_required {
            let deadline = *link.probe.deadline.insert(Instant::now() + PROBE_TIME);
            self.probes.push_back((deadline, peer));
        }
        // Its provider may have to work for a transfer of ours, of which it sees no completion.
        if note == Note::Asleep && self.in_flight.values().any(|in_flight| in_flight.peer == Some(peer)) {
            link.wake_peer(&mut *self.tcp);
        }
        if self.nic.device_info().is_polled {
            self.nic.notify(Lane::Control);
        }
        self.check(peer, outcome);
    }

    /// Gives up on the probes that are overdue.
    pub(super) fn expire_probes(&mut self) {
        while let Some((deadline, peer)) =
            self.probes.pop_front_if(|(deadline, _)| *deadline <= Instant::now())
        {
            let is_waiting =
                |link: &mut Link| link.stage == Stage::Probing && link.probe.deadline == Some(deadline);
            if link_to(&mut self.paths, peer).is_some_and(is_waiting) {
                self.fail(peer, io::Error::other(format!("no packet came in {PROBE_TIME:?}")));
            }
        }
    }

    /// Arms a device that raises no events. It stays awake for our own transfers, and before a sleep asks the
    /// peers to wake it. What they send before they hear of that is found by the next poll.
    pub(super) fn arm_polled(&mut self) -> Option<Duration> {
        if self.in_flight.values().any(|in_flight| in_flight.peer.is_some()) {
            self.nic.notify(Lane::Data);
        }
        let sleep = self.nic.arm();
        if sleep != Some(Duration::ZERO) {
            for path in &mut self.paths {
                if let PeerPath::Linked(link) = path
                    && link.stage == Stage::Open
                    && !std::mem::replace(&mut link.awaits_wake, true)
                {
                    Note::Asleep.send(&mut *self.tcp, link.peer(), &[]);
                }
            }
            self.tcp.flush();
        }
        sleep
    }
}
