//! What another daemon has asked of our device: writing a message or a window's bytes into its memory, or
//! reading its memory into a window.

use outrigger_proto::rdma::{RdmaOp, RdmaStatus};
use outrigger_proto::shm::LocalRank;
use outrigger_proto::{Node, Proc};

use super::tiles::{Owner, Piece, Stretch};
use super::{Ask, Message, Traffic};
use crate::fabric::{Direction, Ending, MAX_TRANSFER, Remote, Transfer};

pub struct Move {
    pub node: Node,
    origin: Proc,
    pub local: usize,
    ask: Ask,
    endings: Vec<Ending>,
    /// Every byte has been given to the device.
    is_whole: bool,
}

impl Traffic {
    pub(super) fn start_move(&mut self, origin: Proc, target: Proc, ask: Ask) {
        let (node, local) = (self.placement.node_of(origin), self.local(target));
        let mut started = Move { node, origin, local, ask, endings: Vec::new(), is_whole: false };
        started.is_whole =
            self.locate(origin, target, &ask).and_then(|stretch| self.post(stretch, &mut started)).is_some();
        if let RdmaOp::Put(window) | RdmaOp::Get(window) = ask.errand {
            self.ports[local].hold_window(window);
        }
        self.transfers.moves.push(started);
    }

    /// The bytes that are meant, if `origin` has a right to them.
    fn locate(&self, origin: Proc, target: Proc, ask: &Ask) -> Option<Stretch> {
        let local = self.local(target);
        let whole = match ask.errand {
            _ if self.dead.contains(origin) || self.transfers.dying.contains(&local) => return None,
            RdmaOp::Read(send) => {
                let offer = self.transfers.offers.get(&(local, send));
                offer.filter(|offer| offer.peer == origin && !offer.is_recalled)?.stretch.clone()
            }
            RdmaOp::Put(id) | RdmaOp::Get(id) => {
                let is_pooled = |bounds: &_| self.memory.pools.contains(LocalRank(local), bounds);
                let bounds = self.server.memory(target, id).filter(is_pooled)?;
                Stretch { local, owner: Owner::Window(id), bytes: bounds.clone(), bounds }
            }
        };
        let start = whole.bytes.start.checked_add(ask.position)?;
        let end = start.checked_add(ask.bytes.into()).filter(|&end| end <= whole.bytes.end)?;
        Some(Stretch { bytes: start..end, ..whole })
    }

    fn post(&mut self, mut stretch: Stretch, started: &mut Move) -> Option<()> {
        let (lanes, ask) = (self.fabric.as_mut()?, started.ask);
        let direction = if let RdmaOp::Put(_) = ask.errand { Direction::Read } else { Direction::Write };
        let mut remote = Remote { address: ask.address, key: ask.key };
        while !stretch.bytes.is_empty() {
            let Piece { region, offset, bytes } =
                self.transfers.tiles.open(&stretch, started.node, &self.memory.pools, lanes)?;
            let bytes = bytes.min(MAX_TRANSFER);
            started
                .endings
                .push(lanes.transfer(started.node, Transfer { direction, region, offset, bytes, remote })?);
            stretch.bytes.start += bytes as u64;
            remote.address = remote.address.wrapping_add(bytes as u64);
        }
        Some(())
    }

    /// Answers for the moves that the device has let go of. Returns how many.
    pub(super) fn end_moves(&mut self) -> usize {
        self.fabric.iter_mut().for_each(|lanes| lanes.note_endings());
        let has_ended = |one: &mut Move| one.endings.iter().all(|ending| ending.get().is_some());
        let ended: Vec<_> = self.transfers.moves.extract_if(.., has_ended).collect();
        for &Move { origin, local, ask, ref endings, is_whole, .. } in &ended {
            let is_done = is_whole && endings.iter().all(|ending| ending.get() == Some(true));
            self.send_direct(
                self.ports[local].proc,
                origin,
                &Message::Answer { completion: ask.completion, is_done },
            );
            match ask.errand {
                RdmaOp::Put(window) | RdmaOp::Get(window) => self.ports[local].let_go_of_window(window),
                RdmaOp::Read(send) if is_done && ask.is_last => {
                    if let Some(offer) = self.transfers.offers.remove(&(local, send)) {
                        self.give_verdict(offer, RdmaStatus::Done);
                    }
                }
                // Its offer may have been recalled meanwhile.
                RdmaOp::Read(_) => self.transfers.is_due = true,
            }
        }
        ended.len()
    }

    /// But for those that the device is reading.
    pub(super) fn return_recalled_offers(&mut self) {
        let moves = &self.transfers.moves;
        let is_read =
            |local, send| moves.iter().any(|one| (one.local, one.ask.errand) == (local, RdmaOp::Read(send)));
        let free = self
            .transfers
            .offers
            .extract_if(|&(local, send), offer| offer.is_recalled && !is_read(local, send));
        for (_, offer) in free.collect::<Vec<_>>() {
            self.give_verdict(offer, RdmaStatus::Declined);
        }
    }
}
