//! A control ring whose other end scribbles on it, between sound messages.

use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use outrigger_proto::control::{ExchangeKey, Submission, Value};
use outrigger_proto::shm::{Inbox, Outbox, Ring};
use outrigger_proto::{Id, Members, Proc};

use crate::tools::seeds;

/// The words before a ring's cells.
const CONTROL: usize = 16;
const CELLS: usize = 16;

#[test]
fn a_scribbled_ring_yields_messages_or_an_error_and_only_so_many() {
    let (mut read, mut refused) = (0, 0);
    for seed in seeds(200) {
        let rng = &mut Rng::with_seed(seed);
        let ring = Ring::private(64 * CELLS);
        let (mut outbox, mut inbox) =
            (Outbox::new(ring.writer().unwrap()), Inbox::new(ring.reader().unwrap()));
        // SAFETY: one thread takes turns at sending, scribbling and receiving.
        let ring = unsafe { ring.words() };
        for serial in 0..30 {
            let value = Value::from_vec(vec![1; rng.choice([0, 100, 600]).unwrap()]);
            let key = ExchangeKey { id: Id::ROOT, sequence: 0, serial };
            outbox.send(&Submission::Post { key, members: Members::one(Proc(0)), value });
            outbox.flush();
            // A cell's first word, which tells a record's kind and length, or else a cursor or payload.
            let word = if rng.bool() { CONTROL + 8 * rng.usize(..CELLS) } else { rng.usize(..ring.len()) };
            ring[word].fetch_xor(rng.u64(..) >> rng.u32(28..64), Relaxed);
            let mut messages = std::iter::from_fn(|| inbox.receive::<Submission>().transpose());
            let sound = messages
                .by_ref()
                .take(ring.len())
                .map_while(|message| message.inspect_err(|_| refused += 1).ok());
            let count = sound.count();
            assert!(count <= CELLS, "a ring has yielded more messages than it has cells");
            read += count;
        }
    }
    assert!(read + refused > 0);
}
