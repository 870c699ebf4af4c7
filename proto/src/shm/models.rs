//! The lock-free structures under `loom`, which tries every order of their steps and every stale
//! value that the memory model allows: `RUSTFLAGS='--cfg loom' cargo test -p outrigger-proto --lib models`.

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::AtomicBool;
use loom::sync::atomic::Ordering::Relaxed;
use loom::thread;

use super::ring::ring_words;
use super::*;
use crate::control::ExchangeKey;
use crate::{Id, Proc};

fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(body);
}

fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => thread::yield_now(),
        }
    }
}

/// In a ring of four cells the records start at positions 0, 2, 4 (after padding), 6, 8 and 9. The third
/// leaves payload where the last will start, and all payload looks like the stamp of that position.
#[test]
fn a_ring_delivers_whole_records_in_order() {
    const LENGTHS: [usize; 6] = [64, 8, 64, 64, 8, 8];
    let payload = |serial: usize| u64::from(!9u32) << 32 | 0x810 | serial as u64;
    model(2, move || {
        let words = Words::private(ring_words(256));
        let (mut writer, mut reader, cells) =
            (Ring(words.clone()).writer().unwrap(), Ring(words.clone()).reader().unwrap(), words.clone());
        // Bodies are plain bytes outside the model. These stand for them, so that loom sees a race.
        let bodies: Arc<Vec<_>> = Arc::new(words.iter().map(|_| UnsafeCell::new(())).collect());
        let written = bodies.clone();
        let sender = thread::spawn(move || {
            for (serial, len) in LENGTHS.into_iter().enumerate() {
                let body = until(|| writer.claim(len));
                written[body].with_mut(|_| cells[body + len / 8 - 1].store(payload(serial), Relaxed));
                writer.publish(2, len, || ());
            }
        });
        for (serial, expected) in LENGTHS.into_iter().enumerate() {
            let (kind, body, len) = until(|| reader.front().unwrap());
            let last_word = bodies[body].with(|_| words[body + len / 8 - 1].load(Relaxed));
            assert_eq!((kind, len, last_word), (2, expected, payload(serial)));
            reader.advance(len);
        }
        sender.join().unwrap();
        assert!(reader.is_empty());
    });
}

#[test]
fn a_sleeper_sees_the_record_or_is_rung() {
    model(3, || {
        let (words, doorbell) = (Words::private(ring_words(128)), Doorbell::new(Words::private(1)));
        let (mut writer, reader, rung) =
            (Ring(words.clone()).writer().unwrap(), Ring(words).reader().unwrap(), doorbell.clone());
        let sender = thread::spawn(move || {
            writer.claim(0).unwrap();
            writer.publish(1, 0, || ());
            rung.disarm()
        });
        let ticket = doorbell.arm();
        let sleeps = reader.is_empty();
        let woke = sender.join().unwrap();
        assert!(!sleeps || (woke && doorbell.has_rung(ticket)));
    });
}

#[test]
fn a_knock_is_left_to_the_parked_thread_unless_an_attendant_sees_the_record() {
    model(3, || {
        let (words, progress_doorbell) =
            (Words::private(ring_words(128)), ProgressDoorbell::new(Words::private(2)));
        let (mut writer, mut reader, knocked) =
            (Ring(words.clone()).writer().unwrap(), Ring(words).reader().unwrap(), progress_doorbell.clone());
        progress_doorbell.suppress();
        let sender = thread::spawn(move || {
            [(); 2].map(|()| {
                writer.claim(0).unwrap();
                writer.publish(1, 0, || ());
                knocked.defers_to_waiter()
            })
        });
        let mut seen = 0;
        if progress_doorbell.resume() {
            while reader.front().unwrap().is_some() {
                reader.advance(0);
                seen += 1;
            }
        }
        assert!(sender.join().unwrap()[seen..].iter().all(|is_attended| !is_attended));
    });
}

#[test]
fn a_stalled_writer_finds_room_or_is_rung() {
    model(3, || {
        let (words, doorbell) = (Words::private(ring_words(128)), Doorbell::new(Words::private(1)));
        let (mut writer, mut reader, rung) =
            (Ring(words.clone()).writer().unwrap(), Ring(words).reader().unwrap(), doorbell.clone());
        for _ in 0..2 {
            writer.claim(0).unwrap();
            writer.publish(1, 0, || ());
        }
        let receiver = thread::spawn(move || {
            reader.advance(0);
            reader.take_stalled() && rung.disarm()
        });
        // One look after arming, which raises the flag, and one after the nap.
        doorbell.arm();
        let sleeps = writer.claim(0).is_none() && {
            doorbell::light_fence();
            writer.claim(0).is_none()
        };
        assert!(receiver.join().unwrap() || !sleeps);
    });
}

#[test]
fn a_post_is_read_whole_or_not_at_all() {
    model(3, || {
        let key = |serial| PostKey::from(ExchangeKey { id: Id::ROOT, sequence: 0, serial });
        let slot = Words::private(8);
        key(0).write(&slot, 1, [1; 5]);
        let posted = slot.clone();
        let poster = thread::spawn(move || key(256).write(&posted, 2, [2; 5]));
        assert!(key(256).read(&slot).is_none_or(|post| post == (2, [2; 5])));
        poster.join().unwrap();
        assert_eq!(key(256).read(&slot), Some((2, [2; 5])));
    });
}

#[test]
fn a_lock_keeps_a_writer_alone_and_wakes_whom_it_turned_away() {
    for other in [Holder::Writer(Proc(1)), Holder::Reader(LocalRank(1))] {
        model(3, move || {
            let words = Words::private(Lock::words(2));
            let shared = Arc::new((UnsafeCell::new(0), AtomicBool::new(false)));
            let contend = move |(proc, holder)| {
                let (words, shared) = (words.clone(), shared.clone());
                thread::spawn(move || {
                    let wake = || shared.1.store(true, Relaxed);
                    let mut request = LockRequest::new(Proc(proc), holder);
                    let acquired =
                        Lock(&words).acquire(&mut request, || Time(0), |_| false, wake) == Attempt::Acquired;
                    if acquired {
                        // SAFETY: loom fails the test if another thread can be here too.
                        shared.0.with_mut(|count| unsafe { *count += 1 });
                        Lock(&words).release(holder, wake);
                    }
                    (acquired, shared)
                })
            };
            let [(first, _), (second, shared)] =
                [(0, Holder::Writer(Proc(0))), (1, other)].map(contend).map(|thread| thread.join().unwrap());
            assert!((first && second) || shared.1.load(Relaxed));
        });
    }
}

#[test]
fn a_free_lock_goes_to_its_waiter_and_then_forgets_it() {
    model(3, || {
        let words = Words::private(Lock::words(2));
        let (writer, reader) = (Holder::Writer(Proc(0)), Holder::Reader(LocalRank(1)));
        let attempt = |words: &Words, request: &mut _, time| {
            Lock(words).acquire(request, || Time(time), |_| false, || ())
        };
        let mut waiting = LockRequest::new(Proc(0), writer);
        assert_eq!(attempt(&words, &mut LockRequest::new(Proc(1), reader), 0), Attempt::Acquired);
        assert_eq!(attempt(&words, &mut waiting, 0), Attempt::Busy);
        Lock(&words).release(reader, || ());
        let theirs = words.clone();
        let polling = thread::spawn(move || attempt(&theirs, &mut LockRequest::new(Proc(1), reader), 10));
        let won = attempt(&words, &mut waiting, 10);
        assert_ne!(polling.join().unwrap(), Attempt::Acquired);
        assert!(won == Attempt::Acquired || attempt(&words, &mut waiting, 10) == Attempt::Acquired);
        Lock(&words).release(writer, || ());
        assert_eq!(attempt(&words, &mut LockRequest::new(Proc(1), reader), 20), Attempt::Acquired);
    });
}
