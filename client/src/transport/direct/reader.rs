//! The receiving half of a lane.
//!
//! Records are read into a buffer and handed on from there. But once a long record's header has come, and a receive is
//! known to want its payload, the rest goes from the socket to that receive's own memory.

use std::io::{self, IoSliceMut};

use outrigger_proto::Proc;
use outrigger_proto::record::{FRAGMENT_GRAIN, Token};
use rustix::io::Errno;
use zerocopy::{FromBytes, IntoBytes};

use super::frame::{ALIGNMENT, END, FRAGMENT_BYTES, FrameHeader, GAP, RECORD_BYTES, padding};
use super::wire::Wire;
use crate::transport::Sink;

/// So much is read when it is not known what comes next. It is the most of a long payload that is copied.
const READ_BYTES: usize = 16 << 10;
/// So much is read at once of a payload that its receive does not take in place.
const PIECE_BYTES: usize = 128 << 10;
/// So much is read beyond the end of a long record, which is enough for the next one's headers.
const LOOKAHEAD: usize = 128;

/// Why a stream gives no more.
pub(super) enum Stop {
    /// Its writer has ended it, and goes on through the relay.
    Ended,
    /// It has stopped short.
    HungUp,
    Failed(io::Error),
}

/// What has yet to come of a record whose header has been handed on.
#[derive(Clone, Copy, Default)]
struct Payload {
    receive: Token,
    left: usize,
    padding: usize,
}

#[derive(Default)]
pub(super) struct Reader {
    /// Its bytes from `start` to `end` have come, and have yet to be handed on.
    buffer: Vec<u64>,
    start: usize,
    end: usize,
    payload: Payload,
    /// How many more bytes it takes to make the next record whole, as far as that is known.
    missing: usize,
    /// How many records and bytes have come since the owner last took these counts.
    pub counts: [u64; 2],
    /// The kinds of those records, or-ed together.
    pub kinds: u8,
}

impl Reader {
    /// Hands `sink` what has come, up to about `budget` bytes. It stops early before a long message that no receive wants
    /// yet, as what came before that may have the program post one. That is unless it `takes_all`.
    pub fn read(
        &mut self,
        wire: &Wire,
        from: Proc,
        (budget, takes_all): (usize, bool),
        sink: &mut impl Sink,
    ) -> Result<(), Stop> {
        let mut total = 0;
        if self.missing > 0 {
            self.hand_on(from, sink)?;
        }
        while total < budget {
            let (outcome, wanted) = match self.read_in_place(wire, sink) {
                // The program's own handler may make the memory writable, and else it crashes where its mistake is.
                None | Some((Err(Errno::FAULT), _)) => self.read_to_buffer(wire),
                Some(read) => read,
            };
            let count = match outcome {
                Ok(0) => return Err(Stop::HungUp),
                Ok(count) => count,
                Err(Errno::AGAIN | Errno::INTR) => break,
                Err(error) => return Err(Stop::Failed(error.into())),
            };
            total += count;
            self.counts[1] += count as u64;
            self.hand_on(from, sink)?;
            if count < wanted || self.missing > READ_BYTES && !takes_all {
                break;
            }
        }
        Ok(())
    }

    /// Whether a record has come in part.
    pub fn is_amid_record(&self) -> bool {
        self.payload.left + self.missing > 0
    }

    /// Moves what is in the buffer to its start, and makes room for `more`. So many bytes of the present record are to
    /// pass through the buffer before the next one, which is then aligned.
    fn make_room(&mut self, ahead: usize, more: usize) {
        let (start, kept) = (padding(ahead + self.payload.padding), self.end - self.start);
        let words = (start + kept + more).div_ceil(ALIGNMENT);
        if self.buffer.len() < words {
            self.buffer.reserve_exact(words - self.buffer.len());
            self.buffer.resize(words, 0);
        }
        if start != self.start {
            self.buffer.as_mut_bytes().copy_within(self.start..self.end, start);
        }
        (self.start, self.end) = (start, start + kept);
    }

    /// Returns what was read, and how much there was room for.
    fn read_to_buffer(&mut self, wire: &Wire) -> (Result<usize, Errno>, usize) {
        let wanted = READ_BYTES.max(self.missing + self.payload.left.min(PIECE_BYTES) + LOOKAHEAD);
        self.make_room(self.payload.left, wanted);
        let room = &mut self.buffer.as_mut_bytes()[self.end..][..wanted];
        let outcome = wire.read(&mut [IoSliceMut::new(room)]);
        self.end += outcome.unwrap_or(0);
        (outcome, wanted)
    }

    /// As [`Reader::read_to_buffer`], to the memory of the payload's receive. `None` if that can't be done.
    fn read_in_place(&mut self, wire: &Wire, sink: &mut impl Sink) -> Option<(Result<usize, Errno>, usize)> {
        let (Payload { receive, left, .. }, mut read) = (self.payload, None);
        if left == 0 || self.start < self.end {
            return None;
        }
        sink.fill_receive(receive, |room| {
            let length = room.len().min(left);
            self.make_room(left - length, LOOKAHEAD);
            let beyond = &mut self.buffer.as_mut_bytes()[self.end..][..LOOKAHEAD];
            let mut rooms = [IoSliceMut::new(&mut room[..length]), IoSliceMut::new(beyond)];
            let outcome = wire.read(&mut rooms);
            let stored = outcome.unwrap_or(0).min(length);
            self.end += outcome.unwrap_or(0) - stored;
            self.payload.left -= stored;
            read = Some((outcome, length + LOOKAHEAD));
            stored
        });
        read
    }

    /// Hands on all that is in the buffer, but for the start of a record that must be whole.
    fn hand_on(&mut self, from: Proc, sink: &mut impl Sink) -> Result<(), Stop> {
        self.missing = 0;
        while self.hand_on_payload(from, sink) {
            let bytes = &self.buffer.as_bytes()[self.start..self.end];
            let Ok((FrameHeader { len, kind, .. }, body)) = FrameHeader::read_from_prefix(bytes) else {
                break;
            };
            let (len, mut payload) =
                (len as usize, Payload { padding: padding(len as usize), ..Payload::default() });
            let taken = match body.get(..len) {
                _ if kind == END => return Err(Stop::Ended),
                _ if len > size_of::<Token>() + FRAGMENT_BYTES => return Err(too_long(len)),
                Some(_) if kind == GAP => len,
                Some(body) => {
                    sink.take_record(from, kind, body);
                    len
                }
                None => match sink.take_start(from, kind, body, len) {
                    Some((receive, header)) => {
                        (payload.receive, payload.left) = (receive, len - header);
                        header
                    }
                    None if len > RECORD_BYTES && body.len() >= LOOKAHEAD => return Err(too_long(len)),
                    None => {
                        self.missing = if len > RECORD_BYTES { LOOKAHEAD } else { len - body.len() };
                        break;
                    }
                },
            };
            (self.start, self.payload) = (self.start + size_of::<FrameHeader>() + taken, payload);
            (self.counts[0], self.kinds) = (self.counts[0] + u64::from(kind != GAP), self.kinds | kind);
        }
        Ok(())
    }

    /// True once the last record is over, with its padding.
    fn hand_on_payload(&mut self, from: Proc, sink: &mut impl Sink) -> bool {
        while self.payload.left > 0 {
            let Payload { receive, left, .. } = self.payload;
            let data = &self.buffer.as_bytes()[self.start..self.end.min(self.start + left)];
            let mut taken = 0;
            if !data.is_empty() {
                sink.fill_receive(receive, |room| {
                    taken = room.len().min(data.len());
                    room[..taken].copy_from_slice(&data[..taken]);
                    taken
                });
            }
            if taken == 0 {
                taken = if data.len() == left { left } else { data.len() / FRAGMENT_GRAIN * FRAGMENT_GRAIN };
                if taken == 0 {
                    return false;
                }
                sink.take_fragment(from, receive, &data[..taken]);
            }
            (self.start, self.payload.left) = (self.start + taken, left - taken);
        }
        let skipped = self.payload.padding.min(self.end - self.start);
        (self.start, self.payload.padding) = (self.start + skipped, self.payload.padding - skipped);
        self.payload.padding == 0
    }
}

fn too_long(len: usize) -> Stop {
    Stop::Failed(io::Error::new(io::ErrorKind::InvalidData, format!("a record of {len} bytes has come")))
}
