use super::super::Words;
use super::Attempt::{Acquired, Busy, Deferred, Poisoned};
use super::*;

fn writer(proc: u32) -> LockRequest {
    LockRequest::new(Proc(proc), Holder::Writer(Proc(proc)))
}

fn reader(proc: u32) -> LockRequest {
    LockRequest::new(Proc(proc), Holder::Reader(LocalRank(proc as usize)))
}

fn remote_reader(proc: u32) -> LockRequest {
    LockRequest::new(Proc(proc), Holder::RemoteReaders)
}

struct Scene {
    words: Words,
    dead: Option<Proc>,
}

impl Scene {
    fn new() -> Scene {
        Scene { words: Words::private(Lock::words(100)), dead: None }
    }

    /// The clock wraps around during each test.
    fn attempt(&self, request: &mut LockRequest, time: u32) -> Attempt {
        let is_dead = |holder: Holder| {
            self.dead.is_some() && holder.proc(|seat| Some(Proc(seat.0 as u32))) == self.dead
        };
        Lock(&self.words).acquire(request, || Time(time.wrapping_sub(3)), is_dead, || ())
    }

    /// True if it wakes the others.
    fn release(&self, request: LockRequest) -> bool {
        let mut has_woken = false;
        Lock(&self.words).release(request.holder, || has_woken = true);
        has_woken
    }
}

#[test]
fn readers_share_and_the_last_to_leave_wakes_a_writer() {
    let scene = Scene::new();
    assert_eq!([reader(70), remote_reader(200)].map(|mut one| scene.attempt(&mut one, 0)), [Acquired; 2]);
    for reader in [reader(70), remote_reader(200)] {
        assert_eq!(scene.attempt(&mut writer(9), 0), Busy);
        assert!(scene.release(reader));
    }
    assert_eq!([writer(9), reader(70)].map(|mut one| scene.attempt(&mut one, 0)), [Acquired, Busy]);
}

#[test]
fn a_dead_reader_is_dropped_and_a_dead_writer_poisons() {
    let mut scene = Scene::new();
    assert_eq!(scene.attempt(&mut reader(70), 0), Acquired);
    scene.dead = Some(Proc(70));
    assert_eq!(scene.attempt(&mut writer(9), 0), Acquired);
    scene.dead = Some(Proc(9));
    assert_eq!(scene.attempt(&mut remote_reader(200), 0), Poisoned);
}

#[test]
fn a_waiting_writer_keeps_new_readers_out_in_ever_longer_spells() {
    for newcomer in [reader, remote_reader] {
        let scene = Scene::new();
        assert_eq!(scene.attempt(&mut remote_reader(200), 0), Acquired);
        assert_eq!(scene.attempt(&mut writer(9), 0), Busy);
        let attempts =
            [1, 2, 39, 40, 4095, 4096, 5119, 5120].map(|time| scene.attempt(&mut newcomer(1), time));
        assert_eq!(
            attempts,
            [Acquired, Deferred, Deferred, Acquired, Acquired, Deferred, Deferred, Acquired]
        );
    }
}

#[test]
fn a_free_lock_is_left_to_the_longest_waiter() {
    for mut longest in [writer(1), reader(1)] {
        let (scene, mut later) = (Scene::new(), writer(2));
        assert_eq!(scene.attempt(&mut writer(0), 0), Acquired);
        assert_eq!([scene.attempt(&mut longest, 0), scene.attempt(&mut later, 5)], [Busy; 2]);
        scene.release(writer(0));
        assert_eq!([scene.attempt(&mut writer(0), 50), scene.attempt(&mut later, 50)], [Deferred; 2]);
        assert_eq!(scene.attempt(&mut longest, 51), Acquired);
    }
}

#[test]
fn a_waiter_that_is_dead_or_stopped_or_gives_up_blocks_no_one() {
    for fate in ["dead", "stopped", "gives up"] {
        let (mut scene, mut waiter, mut next) = (Scene::new(), writer(1), reader(2));
        assert_eq!([scene.attempt(&mut writer(0), 0), scene.attempt(&mut waiter, 0)], [Acquired, Busy]);
        scene.release(writer(0));
        assert_eq!(scene.attempt(&mut next, 10), Deferred);
        match fate {
            "dead" => scene.dead = Some(Proc(1)),
            "gives up" => Lock(&scene.words).withdraw(&waiter),
            _ => {}
        }
        let time = if fate == "stopped" { 10 + PATIENCE } else { 10 };
        assert_eq!([next, reader(3)].map(|mut one| scene.attempt(&mut one, time)), [Acquired; 2], "{fate}");
    }
}
