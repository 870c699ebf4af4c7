//! Moving parts between nodes, for copies and loads alike.
//!
//! The receiver opens a part, which keeps its bytes even if the version is replaced, and pulls them. It never has more
//! than a *window* of bytes on their way, from all nodes together.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::copies::Part;
use super::memory::Allocation;
use super::messages::{CheckpointReply, FrameBody, PartId};
use super::reads::PendingRead;
use super::{Breach, CheckpointAction, Checkpoints};
use crate::Node;

pub(super) enum Purpose {
    Copy { name: String, home: Node },
    Read(PendingRead),
}

struct Fetch {
    from: Node,
    part: PartId,
    purpose: Purpose,
    /// `None` until the part is open.
    region: Option<Rc<Allocation>>,
    /// The part's length, and how much of it is wanted, has been pulled, and has come.
    bytes: u64,
    wanted: u64,
    pulled: u64,
    received: u64,
}

pub(super) struct PartTransfers {
    window: u64,
    next: u64,
    incoming: BTreeMap<u64, Fetch>,
    /// By receiver and its number: the region, and the bytes that have not been pulled.
    outgoing: BTreeMap<(Node, u64), (Rc<Allocation>, Range<u64>)>,
}

impl PartTransfers {
    pub fn new(window: u64) -> PartTransfers {
        PartTransfers { window, next: 0, incoming: BTreeMap::new(), outgoing: BTreeMap::new() }
    }

    pub fn len(&self) -> usize {
        self.incoming.len()
    }

    pub fn is_empty(&self) -> bool {
        self.incoming.is_empty() && self.outgoing.is_empty()
    }

    pub fn close(&mut self, receiver: Node, transfer: u64) {
        self.outgoing.remove(&(receiver, transfer));
    }
}

impl Checkpoints {
    pub(super) fn fetch(&mut self, from: Node, part: PartId, purpose: Purpose) {
        let transfer = self.transfers.next;
        self.transfers.next += 1;
        let fetch = Fetch { from, part, purpose, region: None, bytes: 0, wanted: 0, pulled: 0, received: 0 };
        self.transfers.incoming.insert(transfer, fetch);
        self.send(from, FrameBody::Open { transfer, part });
    }

    pub(super) fn open(&mut self, from: Node, transfer: u64, part: PartId) {
        let part = self.parts.get(&part);
        self.transfers
            .outgoing
            .extend(part.map(|part| ((from, transfer), (part.region.clone(), 0..part.bytes))));
        self.send(from, FrameBody::Opened { transfer, bytes: part.map(|part| part.bytes) });
    }

    pub(super) fn take_opened(
        &mut self,
        from: Node,
        transfer: u64,
        bytes: Option<u64>,
    ) -> Result<(), Breach> {
        let Some(fetch) = self.transfers.incoming.get_mut(&transfer) else { return Ok(()) };
        if fetch.from != from || fetch.region.is_some() {
            return Err(Breach("a part has been opened unasked"));
        }
        let Some(bytes) = bytes else {
            if let Some(Fetch { purpose: Purpose::Read(mut read), part, .. }) =
                self.transfers.incoming.remove(&transfer)
            {
                read.missed = Some(part.save);
                self.reads.push(read);
            }
            return Ok(());
        };
        fetch.bytes = bytes;
        (fetch.wanted, fetch.region) = match &fetch.purpose {
            Purpose::Copy { name, .. } => (bytes, self.budget.reserve(name, fetch.part.rank, bytes)),
            Purpose::Read(read) => match bytes.min(read.room) {
                0 => (0, None),
                wanted => (wanted, self.budget.stage(wanted)),
            },
        };
        if fetch.wanted == 0 || fetch.region.is_none() {
            self.finish(transfer);
        }
        Ok(())
    }

    /// The transfer with the least left goes first, so a small save does not wait for a large one.
    pub(super) fn pull(&mut self) {
        let PartTransfers { window, incoming, .. } = &mut self.transfers;
        let mut room = *window - incoming.values().map(|fetch| fetch.pulled - fetch.received).sum::<u64>();
        let mut pulls = Vec::new();
        while room >= window.div_ceil(4)
            && let Some((&transfer, fetch)) = incoming
                .iter_mut()
                .filter(|(_, fetch)| fetch.pulled < fetch.wanted)
                .min_by_key(|(_, fetch)| fetch.wanted - fetch.pulled)
        {
            let bytes = fetch.pulled..fetch.wanted.min(fetch.pulled + room);
            (room, fetch.pulled) = (room - (bytes.end - bytes.start), bytes.end);
            pulls.push((fetch.from, FrameBody::Pull { transfer, bytes }));
        }
        pulls.into_iter().for_each(|(from, pull)| self.send(from, pull));
    }

    pub(super) fn serve_pull(&mut self, from: Node, transfer: u64, bytes: Range<u64>) -> Result<(), Breach> {
        let window = self.transfers.window;
        let is_next = |left: &Range<u64>| {
            bytes.start == left.start && (left.start..=left.end.min(left.start + window)).contains(&bytes.end)
        };
        let open = self.transfers.outgoing.get_mut(&(from, transfer)).filter(|(_, left)| is_next(left));
        let (region, left) = open.ok_or(Breach("bytes have been pulled that are not the next of a part"))?;
        left.start = bytes.end;
        self.actions.push(CheckpointAction::SendBytes(from, transfer, region.clone(), bytes));
        Ok(())
    }

    /// Takes the next bytes of a transfer from the data lane.
    pub fn receive_bytes(&mut self, from: Node, transfer: u64, data: &[u8]) -> Result<(), Breach> {
        // It may have been stopped.
        let Some(fetch) = self.transfers.incoming.get_mut(&transfer) else { return Ok(()) };
        let is_due = fetch.from == from && data.len() as u64 <= fetch.pulled - fetch.received;
        let region = fetch.region.as_ref().filter(|_| is_due).ok_or(Breach("bytes have come unasked"))?;
        if region.write(fetch.received, data).is_err() {
            fetch.region = None;
        }
        fetch.received += data.len() as u64;
        self.has_input = true;
        if fetch.received == fetch.wanted || fetch.region.is_none() {
            self.finish(transfer);
        }
        Ok(())
    }

    /// Ends a transfer that has all its bytes, or else no region.
    fn finish(&mut self, transfer: u64) {
        let Some(Fetch { from, part, purpose, region, bytes, wanted, .. }) =
            self.transfers.incoming.remove(&transfer)
        else {
            return;
        };
        self.send(from, FrameBody::Close(transfer));
        match purpose {
            Purpose::Read(read) if wanted > 0 && region.is_none() => {
                self.reply(read.requester, CheckpointReply::NoRoom)
            }
            Purpose::Read(read) => self.lend(&read, region, bytes),
            Purpose::Copy { name, home } => {
                self.send(from, FrameBody::Kept { part, had_room: region.is_some() });
                if let Some(region) = region {
                    self.add_part(part, Part::new(name, home, region, bytes));
                }
            }
        }
    }

    pub(super) fn stop_fetching(&mut self, is_unwanted: impl Fn(PartId, &Purpose) -> bool) {
        let stopped =
            self.transfers.incoming.extract_if(.., |_, fetch| is_unwanted(fetch.part, &fetch.purpose));
        for (transfer, fetch) in stopped.collect::<Vec<_>>() {
            self.send(fetch.from, FrameBody::Close(transfer));
        }
    }

    pub(super) fn stop_copying(&mut self, is_unwanted: impl Fn(PartId) -> bool) {
        self.stop_fetching(|part, purpose| matches!(purpose, Purpose::Copy { .. }) && is_unwanted(part));
    }

    /// A load starts again, from the next holder.
    pub(super) fn end_transfers_with_the_dead(&mut self) {
        self.transfers.outgoing.retain(|&(to, _), _| !self.nodes.is_dead(to));
        for (_, fetch) in self.transfers.incoming.extract_if(.., |_, fetch| self.nodes.is_dead(fetch.from)) {
            if let Purpose::Read(read) = fetch.purpose {
                self.reads.push(read);
            }
        }
    }
}
