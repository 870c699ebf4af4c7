//! This rank's reading of a peer's source into one of its buffers.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::Instant;

use outrigger_fabric::{MAX_TRANSFER, Pinned, RemoteAddress, Stream, TransferStatus};
use outrigger_proto::lane::transfer::{Note, NoteKind};
use outrigger_proto::record::Token;

use super::{Span, on_device};

/// What a peer has offered of a source.
pub(super) struct Offers {
    stream: Option<Rc<Stream>>,
    /// What has yet to be read of each piece.
    pieces: VecDeque<(RemoteAddress, usize)>,
    /// Where the pieces end that the peer has not been told are read.
    ends: VecDeque<usize>,
    bytes: usize,
}

impl Offers {
    pub fn new(stream: Option<Rc<Stream>>, first: &Note) -> Offers {
        let mut offers = Offers { stream, pieces: VecDeque::new(), ends: VecDeque::new(), bytes: 0 };
        offers.add(first);
        offers
    }

    pub fn add(&mut self, &Note { bytes, address, key, .. }: &Note) {
        if bytes > 0 {
            self.bytes += bytes as usize;
            self.pieces.push_back((RemoteAddress { address, key }, bytes as usize));
            self.ends.push_back(self.bytes);
        }
    }
}

pub(super) struct Reading {
    pub source: Token,
    pub receive: Token,
    pub offers: Offers,
    span: Span,
    /// The piece of the buffer that is being filled, and its addresses.
    piece: Option<(Rc<Pinned>, Range<usize>)>,
    /// The reads that are on their way, each with the position of its end.
    reads: VecDeque<(usize, TransferStatus)>,
    begun: usize,
    read: usize,
    has_asked: bool,
    is_stopped: bool,
    /// When to stop waiting for the reads.
    pub deadline: Option<Instant>,
}

impl Reading {
    pub fn new((source, receive): (Token, Token), offers: Offers, span: Span) -> Reading {
        Reading {
            source,
            receive,
            offers,
            span,
            piece: None,
            reads: VecDeque::new(),
            begun: 0,
            read: 0,
            has_asked: false,
            is_stopped: false,
            deadline: None,
        }
    }

    pub fn stop(&mut self) {
        self.is_stopped = true;
    }

    /// Takes the reads that have ended, and starts more. All that it has on its way or has asked for comes off `room`. True
    /// if anything has moved.
    pub fn advance(&mut self, room: &mut usize, mut tell: impl FnMut(Note)) -> bool {
        let (before, wanted) = ((self.begun, self.read), self.span.addresses.len());
        if self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() && !self.reads.is_empty() {
            self.offers.stream.iter().for_each(|stream| stream.leave());
        }
        while let Some((end, status)) = self.reads.pop_front_if(|(_, status)| status.get().is_some()) {
            self.is_stopped |= status.get() == Some(false);
            self.read = if self.is_stopped { self.read } else { end };
        }
        self.is_stopped |= on_device(&mut self.offers.stream).is_none();
        while !self.is_stopped
            && self.begun < wanted
            && self.begun - self.read < *room
            && !self.offers.pieces.is_empty()
        {
            if self.begin_read().is_none() {
                // There may be room to register more once some has been read.
                self.is_stopped = self.reads.is_empty();
                break;
            }
        }
        let is_past_a_piece =
            std::iter::from_fn(|| self.offers.ends.pop_front_if(|end| *end <= self.read)).count() > 0;
        if !self.is_stopped && self.offers.bytes < wanted && (is_past_a_piece || !self.has_asked && *room > 0)
        {
            self.has_asked = true;
            tell(Note {
                bytes: wanted as u64,
                address: self.read as u64,
                ..Note::plain(NoteKind::Want, self.source)
            });
        }
        *room = room.saturating_sub(if self.is_stopped { 0 } else { wanted - self.read });
        before != (self.begun, self.read)
    }

    fn begin_read(&mut self) -> Option<()> {
        let (stream, start) = (self.offers.stream.as_ref()?, self.span.addresses.start + self.begun);
        if self.piece.as_ref().is_none_or(|(_, piece)| piece.end == start) {
            self.piece = None;
            self.piece = Some(self.span.pin(stream, self.begun, true)?);
        }
        let ((pinned, piece), (remote, left)) = (self.piece.as_ref()?, self.offers.pieces.front_mut()?);
        let bytes = MAX_TRANSFER.min(*left).min(piece.end - start);
        // SAFETY: the buffer is lent until this reading has ended, which is after all its reads.
        let status = unsafe { stream.fetch(pinned.clone(), start..start + bytes, *remote) };
        (remote.address, *left, self.begun) =
            (remote.address + bytes as u64, *left - bytes, self.begun + bytes);
        self.offers.pieces.pop_front_if(|(_, left)| *left == 0);
        self.reads.push_back((self.begun, status));
        Some(())
    }

    /// Once it has ended, what to tell the peer.
    pub fn outcome(&self) -> Option<Note> {
        match self.read == self.span.addresses.len() {
            true => Some(Note { bytes: self.read as u64, ..Note::plain(NoteKind::Done, self.source) }),
            false => (self.is_stopped && self.reads.is_empty())
                .then(|| Note::plain(NoteKind::Declined, self.source)),
        }
    }
}
