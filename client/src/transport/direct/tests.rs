//! A writer and a reader on a pair of sockets that take little at a time.

use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use outrigger_proto::Proc;
use outrigger_proto::record::{FRAGMENT_GRAIN, LentPiece, Token};
use proptest::prelude::*;

use super::frame::END;
use super::reader::{Reader, Stop};
use super::splice::Splicer;
use super::wire::Wire;
use super::writer::{Moment, Packing, Writer};
use crate::base::buffer::Buffer;
use crate::transport::{Links, Loan, Sink};

/// How the sink takes a record. It is also the record's kind.
const WHOLE: u8 = 1;
const IN_PLACE: u8 = 2;
const IN_FRAGMENTS: u8 = 3;
const HEADER: &[u8] = b"a header";

#[derive(Default)]
struct Records {
    /// Each record's kind and payload.
    taken: Vec<(u8, Vec<u8>)>,
    /// How much of the last one has come.
    filled: usize,
}

impl Sink for Records {
    fn take_lent(&mut self, _: Proc, _: &LentPiece, _: &[u8], _: Option<impl FnOnce() -> Loan>) {
        unreachable!("only neighbours lend");
    }

    fn take_record(&mut self, _: Proc, kind: u8, body: &[u8]) {
        assert!(body.as_ptr().cast::<u64>().is_aligned());
        self.taken.push((kind, body.strip_prefix(HEADER).unwrap().to_vec()));
    }

    fn take_fragment(&mut self, _: Proc, _: Token, data: &[u8]) {
        assert!(data.as_ptr().cast::<u64>().is_aligned() && self.filled.is_multiple_of(FRAGMENT_GRAIN));
        self.taken.last_mut().unwrap().1[self.filled..][..data.len()].copy_from_slice(data);
        self.filled += data.len();
    }

    fn take_start(&mut self, _: Proc, kind: u8, start: &[u8], len: usize) -> Option<(Token, usize)> {
        (kind != WHOLE && start.starts_with(HEADER)).then(|| {
            self.taken.push((kind, vec![0; len - HEADER.len()]));
            self.filled = 0;
            (kind.into(), HEADER.len())
        })
    }

    fn fill_receive(&mut self, receive: Token, fill: impl FnOnce(&mut [u8]) -> usize) {
        if receive == IN_PLACE.into() {
            self.filled += fill(&mut self.taken.last_mut().unwrap().1[self.filled..]);
        }
    }

    fn links(&mut self) -> &mut Links {
        unreachable!("a reader sends nothing")
    }
}

fn sockets(room: usize) -> (Wire, Wire) {
    let (near, far) = UnixStream::pair().unwrap();
    near.set_nonblocking(true).unwrap();
    rustix::net::sockopt::set_socket_send_buffer_size(&near, room).unwrap();
    [near, far].map(|socket| Wire::Socket(std::rc::Rc::new(socket.into()))).into()
}

fn payload(number: usize, len: usize) -> Vec<u8> {
    (0..len).map(|place| (place * 7 + place / 251 + number) as u8).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn records_come_whole_and_in_order_however_they_are_cut(
        room in 1usize..100_000,
        shapes in prop::collection::vec((WHOLE..=IN_FRAGMENTS, prop_oneof![0usize..100, 0usize..150_000], 0u8..5), 1..12),
    ) {
        let ((near, far), mut sink) = (sockets(room), Records::default());
        let (mut writer, mut reader) = (Writer::new(Instant::now(), Packing::Eager), Reader::default());
        let sent: Vec<_> = shapes.iter().enumerate().map(|(number, &(kind, len, _))| (kind, payload(number, len))).collect();
        let splicer = std::rc::Rc::new(Splicer::open(64).unwrap());
        for (token, ((kind, bytes), &(.., way))) in (1..).zip(sent.iter().zip(&shapes)) {
            while writer.is_blocked() && way > 0 {
                assert!(reader.read(&far, Proc(0), (1, false), &mut sink).is_ok());
                writer.write(&near, Instant::now()).unwrap();
            }
            let mut lent = bytes.clone();
            let source = Buffer::of_bytes(if way != 2 { bytes } else { &lent });
            match way {
                0 => writer.push(*kind, HEADER.len() + bytes.len(), |body| body.copy_from_slice(&[HEADER, bytes].concat())),
                // SAFETY: `sent` outlives the writer, and the loan of `lent` ends below.
                _ => writer.push_lent(*kind, HEADER, unsafe { source.unbounded() }.clone(), token),
            }
            drop(source);
            if way > 2 {
                writer.splice_loan(Some(splicer.clone()));
            }
            writer.commit(&near, Moment { time: Instant::now(), polls: 0 }).unwrap();
            if way == 2 || way == 4 {
                writer.copy_loan();
                assert_eq!(writer.take_returned(), Some(token));
                lent.fill(0);
            }
        }
        writer.push(END, 0, |_| ());
        let stop = loop {
            if !writer.is_empty() {
                writer.write(&near, Instant::now()).unwrap();
            }
            if let Err(stop) = reader.read(&far, Proc(0), (1, false), &mut sink) {
                break stop;
            }
        };
        assert!(matches!(stop, Stop::Ended) && sink.taken == sent);
    }
}

/// Sends a record at `time`, and tells whether it was deferred.
fn defers(writer: &mut Writer, socket: &Wire, time: Instant, polls: u64) -> bool {
    writer.push(WHOLE, 0, |_| ());
    writer.commit(socket, Moment { time, polls }).unwrap();
    !writer.is_empty()
}

#[test]
fn only_a_record_that_follows_another_at_once_is_deferred() {
    let ((near, _far), start) = (sockets(1 << 16), Instant::now());
    let mut writer = Writer::new(start, Packing::Eager);
    assert!(!defers(&mut writer, &near, start, 0), "the first");
    assert!(!defers(&mut writer, &near, start, 1), "one after a poll");
    assert!(!defers(&mut writer, &near, Instant::now() + Duration::from_millis(1), 1), "one after a pause");
    assert!(defers(&mut writer, &near, start, 1) && defers(&mut writer, &near, start, 1));
}

#[test]
fn after_records_have_waited_long_none_is_deferred_for_a_while() {
    let ((near, _far), start) = (sockets(1 << 16), Instant::now());
    let mut writer = Writer::new(start, Packing::Eager);
    assert!(!defers(&mut writer, &near, start, 0) && defers(&mut writer, &near, start, 0));
    writer.write(&near, start + Duration::from_millis(1)).unwrap();
    assert!(!defers(&mut writer, &near, start, 0));
}
