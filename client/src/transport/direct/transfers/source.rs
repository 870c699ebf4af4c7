//! A buffer that this rank lets a peer read.

use std::collections::VecDeque;
use std::rc::Rc;

use outrigger_fabric::{Exposure, Stream};
use outrigger_proto::Proc;
use outrigger_proto::lane::transfer::{Note, NoteKind};
use outrigger_proto::record::Token;

use super::{Span, WINDOW, on_device};

pub(super) struct OfferedBuffer {
    pub peer: Proc,
    stream: Option<Rc<Stream>>,
    span: Span,
    /// The pieces that the peer may still read, each with the position of its end.
    exposures: VecDeque<(usize, Exposure)>,
    offered: usize,
    is_asked_for: bool,
    is_withdrawn: bool,
}

impl OfferedBuffer {
    pub fn new(peer: Proc, stream: Rc<Stream>, span: Span) -> OfferedBuffer {
        let exposures = VecDeque::new();
        OfferedBuffer {
            peer,
            stream: Some(stream),
            span,
            exposures,
            offered: 0,
            is_asked_for: false,
            is_withdrawn: false,
        }
    }

    /// How much it has offered unasked, and 1 if it has been asked for.
    pub fn counts(&self) -> (usize, usize) {
        if self.is_asked_for { (0, 1) } else { (self.offered, 0) }
    }

    /// Exposes the next piece. `None` if that can't be done.
    pub fn offer(&mut self, source: Token) -> Option<Note> {
        let stream = on_device(&mut self.stream)?;
        let (pinned, piece) = self.span.pin(stream, self.offered, false)?;
        // SAFETY: the buffer is lent until this source has ended, which drops the exposure by its rules.
        let exposure = unsafe { stream.expose(pinned, piece.start) };
        let (address, key) = (exposure.remote.address, exposure.remote.key);
        self.offered += piece.len();
        self.exposures.push_back((self.offered, exposure));
        Some(Note { kind: NoteKind::Offer, source, bytes: piece.len() as u64, address, key })
    }

    /// Returns what to answer.
    pub fn take_want(&mut self, want: &Note) -> Vec<Note> {
        let (read, wanted) = (want.address as usize, self.span.addresses.len().min(want.bytes as usize));
        let mut notes = Vec::new();
        self.is_asked_for = true;
        while self.exposures.pop_front_if(|(end, _)| *end <= read).is_some() {}
        while !self.is_withdrawn && self.offered < wanted.min(read + WINDOW) {
            match self.offer(want.source) {
                Some(offer) => notes.push(offer),
                // The reader will ask again when it is past these, and there may be room then.
                None if !self.exposures.is_empty() && self.stream.is_some() => break,
                None => {
                    self.is_withdrawn = true;
                    notes.push(Note::plain(NoteKind::Withdraw, want.source));
                }
            }
        }
        notes
    }

    /// Offers no more. True if the peer's device may still read it.
    pub fn withdraw(&mut self) -> bool {
        self.is_withdrawn = true;
        on_device(&mut self.stream).is_some() && !self.exposures.is_empty()
    }

    pub fn leave_device(&mut self) {
        self.stream.iter().for_each(|stream| stream.leave());
    }
}
