//! The lock-free structures under `loom`, which tries the orders of their steps, up to a few preemptions, and the
//! stale values that the memory model allows. `make test-models` runs them.
//!
//! The code under test is the code that is shipped, on loom's atomics. A doorbell's writer has only a compiler fence
//! here too. The models assume one thing beyond the memory model, which [`nap`] states. They leave out the futex, and
//! take it that a sleeper wakes once its doorbell's word has changed and the writer has called the kernel.

use std::cell::RefCell;
use std::sync::atomic::Ordering::{self, AcqRel, Relaxed, SeqCst};

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::{AtomicBool, AtomicU8, fence};
use loom::thread;

use super::ring::ring_words;
use super::*;
use crate::control::ExchangeKey;
use crate::{Id, Proc};

fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(move || {
        NAP_ORDER.set(Some(AtomicU8::new(0)));
        body();
    });
}

/// Whether `body` returns true in any execution.
fn can_happen(body: impl Fn() -> bool + Send + Sync + 'static) -> bool {
    let happened = std::sync::Arc::new(std::sync::OnceLock::new());
    let witness = happened.clone();
    model(3, move || {
        if body() {
            witness.get_or_init(|| ());
        }
    });
    happened.get().is_some()
}

std::thread_local! {
    /// Touched only by the writer's [`compiler_fence`] and the sleeper's [`nap`], so it orders those two and nothing
    /// else. All threads of a model see the same one, since loom runs them on one real thread.
    static NAP_ORDER: RefCell<Option<AtomicU8>> = const { RefCell::new(None) };
}

fn take_place_in_nap_order() {
    NAP_ORDER.with_borrow(|order| order.as_ref().unwrap().fetch_add(0, AcqRel));
}

/// Marks the place in a writer's program that a [`nap`] falls before or after. To any other code it is no fence: it
/// does not pair with the one in [`Doorbell::arm`]. Two threads that called it would be ordered by it, so in each model
/// only one does.
pub(super) fn compiler_fence(_: Ordering) {
    take_place_in_nap_order();
}

/// The assumption: a store becomes visible to all within a [`NAP`]. So if the writer has passed its compiler fence when
/// the nap starts, its stores before that are visible when the nap ends. And if it has not, its loads after that see
/// what the sleeper stored before the nap.
fn nap() {
    take_place_in_nap_order();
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

/// A writer publishes a record and rings, while the reader arms, looks, does `between_looks` and looks again, as
/// every user of a doorbell does. Tells whether the reader can then sleep for ever beside the record.
fn can_miss_a_record(between_looks: fn()) -> bool {
    can_happen(move || {
        let (words, doorbell) = (Words::private(ring_words(128)), Doorbell::new(Words::private(1)));
        let (mut writer, reader, rung) =
            (Ring(words.clone()).writer().unwrap(), Ring(words).reader().unwrap(), doorbell.clone());
        let sender = thread::spawn(move || {
            writer.claim(0).unwrap();
            writer.publish(1, 0, || ());
            rung.disarm()
        });
        let ticket = doorbell.arm();
        let sleeps = reader.is_empty() && {
            between_looks();
            reader.is_empty()
        };
        let is_woken = sender.join().unwrap() && doorbell.has_rung(ticket);
        sleeps && !is_woken
    })
}

#[test]
fn a_sleeper_sees_the_record_or_is_woken() {
    assert!(!can_miss_a_record(nap));
}

#[test]
fn without_the_nap_a_sleeper_can_miss_a_record() {
    assert!(can_miss_a_record(|| ()));
    assert!(can_miss_a_record(|| fence(SeqCst)), "no fence of the sleeper's own can replace the nap");
}

#[test]
fn the_progress_thread_is_woken_unless_a_waiting_thread_sees_the_record() {
    model(3, || {
        let (words, progress_doorbell) =
            (Words::private(ring_words(128)), ProgressDoorbell::new(Words::private(2)));
        let (mut writer, mut reader, theirs) =
            (Ring(words.clone()).writer().unwrap(), Ring(words).reader().unwrap(), progress_doorbell.clone());
        progress_doorbell.suppress();
        let sender = thread::spawn(move || {
            [(); 2].map(|()| {
                writer.claim(0).unwrap();
                writer.publish(1, 0, || ());
                theirs.defers_to_waiter()
            })
        });
        let mut seen = 0;
        if progress_doorbell.resume() {
            while reader.front().unwrap().is_some() {
                reader.advance(0);
                seen += 1;
            }
        }
        assert!(sender.join().unwrap()[seen..].iter().all(|was_deferred| !was_deferred));
    });
}

/// As [`can_miss_a_record`] with the roles swapped: the writer sleeps until the reader has made room in a full ring.
fn can_miss_room(between_looks: fn()) -> bool {
    can_happen(move || {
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
        // One look after arming, which marks the ring as stalled, and one after the nap.
        doorbell.arm();
        let sleeps = writer.claim(0).is_none() && {
            between_looks();
            writer.claim(0).is_none()
        };
        !receiver.join().unwrap() && sleeps
    })
}

#[test]
fn a_stalled_writer_finds_room_or_is_woken() {
    assert!(!can_miss_room(nap));
}

#[test]
fn without_the_nap_a_stalled_writer_can_miss_its_room() {
    assert!(can_miss_room(|| ()));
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
fn a_window_lock_keeps_a_writer_alone_and_wakes_whom_it_turned_away() {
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
fn a_free_window_lock_goes_to_its_waiter_and_then_forgets_it() {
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

#[test]
fn an_update_that_is_alone_overlaps_no_other() {
    model(3, || {
        let (words, element) = (Words::private(UpdateLocks::words(2)), Arc::new(UnsafeCell::new(0)));
        let updater = |own: Option<LocalRank>, is_long: bool| {
            let (locks, element) = (UpdateLocks::new(words.clone(), 2, own, |_| ()), element.clone());
            move || {
                for _ in 0..2 {
                    match locks.try_begin(LocalRank(0), is_long) {
                        Some(update) if update.is_alone() => element.with_mut(|_| ()),
                        Some(_update) => element.with(|_| ()),
                        None => {}
                    }
                }
            }
        };
        let short = thread::spawn(updater(Some(LocalRank(1)), false));
        updater(None, true)();
        short.join().unwrap();
    });
}
