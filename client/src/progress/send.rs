//! The sender's half of a message.
//!
//! A small message is written to the ring whole, and needs no operation if there is room; where the ring
//! is too short for it, it is streamed at once. A large or synchronous one is offered; once accepted, it is
//! streamed. On a node the stream goes through this rank's bulk slots, so that both ranks copy at once. Between
//! nodes, pooled memory is also pledged, so that the receiver can fetch it in place of accepting.

use std::collections::VecDeque;

use outrigger_proto::Proc;
use outrigger_proto::record::{
    BulkFragment, ClearToSend, EAGER_RECEIVE, EagerHeader, Envelope, Kind, PART_GRAIN, ReadyToSend,
};
use outrigger_proto::route::URGENT;
use outrigger_proto::shm::{BULK_BYTES, BULK_SLOTS, Bulk};
use zerocopy::IntoBytes;

use super::link::{Link, Links};
use super::{Engine, Needs, Outcome, Purpose, State, Token};
use crate::base::buffer::Buffer;
use crate::base::object::{Object, flag};
use crate::base::process::Process;
use crate::{Result, Status};

/// A shorter message is not worth a direct transfer.
const DIRECT_BYTES: usize = 32 << 10;
/// A lone message on a node that is shorter than this goes in half slots, so that its receiver starts sooner.
const WHOLE_SLOTS_BYTES: usize = 8 * BULK_BYTES;

/// A message, less its data.
#[derive(Clone, Copy)]
pub(crate) struct Letter {
    pub to: Proc,
    pub envelope: Envelope,
    /// It ends only once a receive has matched it.
    pub synchronous: bool,
    /// The receiver acts on it even while it is outside the library.
    pub urgent: bool,
}

pub(crate) struct Sending {
    pub(super) letter: Letter,
    buffer: Buffer,
    phase: Phase,
}

enum Phase {
    Queued,
    /// Its head has gone, and so many bytes after that. Later sends wait for the rest.
    Eager {
        sent: usize,
    },
    /// Its offer waits for room.
    Prepared {
        is_pledged: bool,
    },
    Offered,
    Streaming {
        receive: Token,
        sent: usize,
        wanted: usize,
    },
}

pub(super) struct Streams {
    /// For each receiver, the accepted messages. They end in turn, so the first is not kept waiting by the rest.
    active: Vec<(Proc, VecDeque<Token>)>,
    bulk: Bulk,
    /// Who last borrowed each slot.
    borrowers: [Proc; BULK_SLOTS],
    next_slot: usize,
}

impl Streams {
    pub fn new(process: &Process) -> Streams {
        let (active, bulk) = (Vec::new(), process.block.bulk());
        Streams { active, bulk, borrowers: [process.proc; BULK_SLOTS], next_slot: 0 }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.active.is_empty()
    }

    pub fn reclaim_from(&mut self, dead: Proc) {
        (0..BULK_SLOTS)
            .filter(|&slot| self.borrowers[slot] == dead)
            .for_each(|slot| self.bulk.give_back(slot));
    }

    /// Goes on with an eager message to a neighbour that is too long for one record. True once it has gone.
    fn send_unasked(
        &mut self,
        links: &mut Links,
        letter: &Letter,
        buffer: &Buffer,
        phase: &mut Phase,
    ) -> bool {
        let head = EagerHeader { envelope: letter.envelope, bytes: buffer.bytes() as u64 };
        if matches!(phase, Phase::Queued)
            && links.push(letter.to, Kind::EagerHeader as u8, size_of::<EagerHeader>(), |body| {
                body.copy_from_slice(head.as_bytes())
            })
        {
            *phase = Phase::Eager { sent: 0 };
        }
        let Phase::Eager { sent } = phase else { return false };
        while *sent < buffer.bytes() {
            let part = Part { buffer, sent: *sent, left: buffer.bytes() - *sent, most: BULK_BYTES };
            let Some(bytes) = self.send_part(links, letter.to, true, EAGER_RECEIVE, part) else {
                return false;
            };
            *sent += bytes;
        }
        true
    }

    /// Sends the next part of a message, and returns its length.
    fn send_part(
        &mut self,
        links: &mut Links,
        to: Proc,
        near: bool,
        receive: Token,
        part: Part<'_>,
    ) -> Option<usize> {
        let Part { buffer, sent, left, most } = part;
        if near {
            let mut slots = (0..BULK_SLOTS).map(|offset| (self.next_slot + offset) % BULK_SLOTS);
            if let Some(slot) = slots.find(|&slot| self.bulk.is_free(slot)) {
                let bytes = left.min(most);
                let loan = BulkFragment { receive, slot: slot as u32, bytes: bytes as u32 };
                let pushed = links.push(to, Kind::Bulk as u8 | URGENT, size_of::<BulkFragment>(), |body| {
                    // SAFETY: the slot has `BULK_BYTES`, and no one reads it while it is free.
                    buffer.pack(sent, unsafe {
                        std::slice::from_raw_parts_mut(self.bulk.address(slot), bytes)
                    });
                    self.bulk.lend(slot, bytes);
                    body.copy_from_slice(loan.as_bytes());
                });
                (self.borrowers[slot], self.next_slot) = (to, slot + 1);
                return pushed.then_some(bytes);
            }
            // Otherwise others hold all the slots, and may be stopped: go on through the ring.
            if self.borrowers.contains(&to) {
                return None;
            }
        }
        let bytes = left.min((links.limit(to) - size_of::<Token>()) / PART_GRAIN * PART_GRAIN);
        let pushed = links.push(to, Kind::Fragment as u8 | URGENT, size_of::<Token>() + bytes, |body| {
            let (head, data) = body.split_at_mut(size_of::<Token>());
            head.copy_from_slice(receive.as_bytes());
            buffer.pack(sent, data);
        });
        pushed.then_some(bytes)
    }
}

struct Part<'a> {
    buffer: &'a Buffer,
    sent: usize,
    left: usize,
    /// The most to put in one bulk slot.
    most: usize,
}

impl Link {
    #[inline(always)]
    fn takes_whole(&self, letter: &Letter, bytes: usize) -> bool {
        bytes <= self.record_limit && !letter.synchronous && !self.is_paused
    }
}

impl Letter {
    #[inline(always)]
    fn kind(&self) -> u8 {
        Kind::Eager as u8 | if self.urgent { URGENT } else { 0 }
    }

    #[inline(always)]
    fn write(&self, buffer: &Buffer, body: &mut [u8]) {
        let (head, data) = body.split_at_mut(size_of::<Envelope>());
        head.copy_from_slice(self.envelope.as_bytes());
        buffer.pack(0, data);
    }
}

impl Links {
    fn push_whole(&mut self, letter: &Letter, buffer: &Buffer) -> bool {
        self.push(letter.to, letter.kind(), size_of::<Envelope>() + buffer.bytes(), |body| {
            letter.write(buffer, body)
        })
    }
}

impl Engine {
    /// Starts a send. The token is 0 if it has ended already.
    #[inline(always)]
    pub fn send(&mut self, object: &Object, letter: &Letter, buffer: &Buffer, needs: Needs) -> Result<Token> {
        self.check(object, needs)?;
        let bytes = buffer.bytes();
        if let Some(near) =
            self.links.near_if(letter.to, |link| link.takes_whole(letter, bytes) && !link.has_queued_sends())
            && near.push(
                letter.kind(),
                size_of::<Envelope>() + bytes,
                #[inline(always)]
                |body| letter.write(buffer, body),
            )
        {
            return Ok(0);
        }
        Ok(self.send_otherwise(object, *letter, buffer.clone(), needs))
    }

    /// Sends a message if that takes just one step.
    pub fn send_at_once(&mut self, object: &Object, letter: &Letter, buffer: &Buffer) -> bool {
        let (link, may_pass) =
            (self.links.get(letter.to), object.has(flag::OVERTAKING) && letter.envelope.tag >= 0);
        link.takes_whole(letter, buffer.bytes())
            && (may_pass || !link.has_queued_sends())
            && self.links.push_whole(letter, buffer)
    }

    #[inline(never)]
    fn send_otherwise(&mut self, object: &Object, letter: Letter, buffer: Buffer, needs: Needs) -> Token {
        if self.send_at_once(object, &letter, &buffer) {
            return 0;
        }
        let sending = Sending { letter, buffer, phase: Phase::Queued };
        let token = self.begin(object.slot, needs, State::Sending(sending));
        if self.links.get(letter.to).has_queued_sends() || !self.dispatch(token) {
            self.links.queue_send(letter.to, token);
        }
        token
    }

    /// Writes an eager message, or the offer of another. False if it must be tried again.
    pub(super) fn dispatch(&mut self, token: Token) -> bool {
        let Some(State::Sending(Sending { letter, buffer, phase })) = self.ops.state(token) else {
            return true;
        };
        let link = self.links.get(letter.to);
        if link.is_paused && matches!(phase, Phase::Queued) {
            return false;
        }
        if buffer.bytes() <= link.eager_limit() && !letter.synchronous {
            let has_gone = match buffer.bytes() <= link.record_limit {
                true => self.links.push_whole(letter, buffer),
                false => self.streams.send_unasked(&mut self.links, letter, buffer, phase),
            };
            if has_gone {
                self.complete(token, Outcome::EMPTY);
            }
            return has_gone;
        }
        let (letter, bytes) = (*letter, buffer.bytes());
        let is_pledged = match *phase {
            Phase::Prepared { is_pledged } => is_pledged,
            _ if bytes < DIRECT_BYTES || !self.links.get(letter.to).may_be_direct => false,
            _ => {
                let buffer = buffer.clone();
                let pledge = self.pledgeable(letter.to, &buffer, bytes);
                pledge.is_some_and(|pledge| self.pledge(token, pledge, Purpose::Offer))
            }
        };
        let offer = ReadyToSend {
            envelope: letter.envelope,
            bytes: bytes as u64,
            send: token,
            is_registered: is_pledged.into(),
        };
        let fill = |body: &mut [u8]| body.copy_from_slice(offer.as_bytes());
        let pushed =
            self.links.push(letter.to, Kind::ReadyToSend as u8 | URGENT, size_of::<ReadyToSend>(), fill);
        if let Some(State::Sending(sending)) = self.ops.state(token) {
            sending.phase = if pushed { Phase::Offered } else { Phase::Prepared { is_pledged } };
        }
        pushed
    }

    /// Counts bytes that a collective has read from a neighbour's pool among the node's traffic.
    pub fn count_read(&self, bytes: usize) {
        self.streams.bulk.count(bytes);
    }

    pub(super) fn accepted(&mut self, accept: ClearToSend) {
        let Some(State::Sending(Sending { phase: phase @ Phase::Offered, buffer, letter })) =
            self.ops.state(accept.send)
        else {
            return;
        };
        let (wanted, receiver) = (buffer.bytes().min(accept.bytes as usize), letter.to);
        *phase = Phase::Streaming { receive: accept.receive, sent: 0, wanted };
        // No device reads the data now, or the receiver would not have accepted.
        self.recall(accept.send);
        match self.streams.active.iter_mut().rfind(|(to, _)| *to == receiver) {
            _ if wanted == 0 => self.complete(accept.send, Outcome::EMPTY),
            Some((_, tokens)) => tokens.push_back(accept.send),
            None => self.streams.active.push((receiver, [accept.send].into())),
        }
    }

    /// Streams to each receiver for a turn, or until it has to wait. True if anything went.
    pub(super) fn pump(&mut self) -> bool {
        let (mut active, mut moved) = (std::mem::take(&mut self.streams.active), false);
        active.retain_mut(|(to, tokens)| {
            moved |= self.pump_to(*to, tokens);
            !tokens.is_empty()
        });
        // No one is always first to the slots.
        let first = active.len().min(1);
        active.rotate_left(first);
        self.streams.active = active;
        moved
    }

    fn pump_to(&mut self, to: Proc, tokens: &mut VecDeque<Token>) -> bool {
        // A turn is bounded, so that a rank which also receives takes turns with itself.
        const TURN: usize = 256 << 10;

        let (near, mut spent) = (self.process.local(to).is_some(), 0);
        while let Some(&token) = tokens.front()
            && spent < TURN
        {
            let Some(State::Sending(Sending {
                buffer,
                phase: Phase::Streaming { receive, sent, wanted },
                ..
            })) = self.ops.state(token)
            else {
                tokens.pop_front();
                continue;
            };
            let is_short = tokens.len() == 1 && *wanted < WHOLE_SLOTS_BYTES;
            let most = if is_short { BULK_BYTES / 2 } else { BULK_BYTES };
            let part = Part { buffer, sent: *sent, left: *wanted - *sent, most };
            let Some(bytes) = self.streams.send_part(&mut self.links, to, near, *receive, part) else {
                break;
            };
            (*sent, spent) = (*sent + bytes, spent + bytes);
            if sent == wanted {
                tokens.pop_front();
                self.complete(token, Outcome::EMPTY);
            }
        }
        spent > 0
    }

    /// Tries to take a send back. True if it has not left yet; else the receiver has the last word.
    pub(super) fn withdraw(&mut self, token: Token) -> bool {
        let Some(State::Sending(Sending { letter, phase, .. })) = self.ops.state(token) else { return false };
        if let Phase::Offered = phase {
            let offer = ReadyToSend { envelope: letter.envelope, bytes: 0, send: token, is_registered: 0 };
            self.links.send(letter.to, Kind::Cancel as u8 | URGENT, &[offer.as_bytes()]);
        }
        matches!(phase, Phase::Queued | Phase::Eager { .. } | Phase::Prepared { .. })
    }

    pub(super) fn withdrawn(&mut self, token: Token) {
        if let Some(State::Sending(Sending { phase: Phase::Offered, .. })) = self.ops.state(token) {
            self.complete(token, Outcome::of(Status::CANCELLED));
        }
    }
}
