//! A rank that writes nonsense to its shared memory can harm the ranks of its node, and no one else.
//!
//! `FUZZ_SEEDS=FIRST..END` chooses the seeds; each is a job.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use outrigger_proto::control::Completion;
use outrigger_proto::shm::Pools;

use crate::mpiexec::{Outcome, noise, ranks};
use crate::rank::Rank;
use crate::traffic::{LONGEST, expose};

/// Overwrites the whole segment, and the pool's part that is a window. Noise alone would hardly ever
/// pass for a record, so most cells of the rings get the stamp that their reader expects next.
fn scribble(rank: &mut Rank, rng: &mut Rng) {
    let segment = File::from(rank.segment_file.try_clone().unwrap());
    let (size, page) = (segment.metadata().unwrap().len(), noise(rng.u64(..), 1 << 16));
    for start in (0..size).step_by(page.len()) {
        segment.write_all_at(&page[..page.len().min((size - start) as usize)], start).unwrap();
    }
    let window = rank.pools.words(rank.local, Pools::chunks().next().unwrap().start, 1024).unwrap();
    window.iter().for_each(|word| word.store(rng.u64(..), Relaxed));
    let block = &rank.block;
    for ring in [block.submit_ring(), block.outbound_ring()] {
        // SAFETY: this thread holds the ring's one end in this process, and is not using it.
        let ring = unsafe { ring.words() };
        let is_spared = rng.bool();
        for (position, cell) in (0u32..).zip(ring[16..].chunks(8)).take(if is_spared { 0 } else { 1024 }) {
            let len = if rng.u8(..) == 0 { rng.u64(..1 << 24) } else { rng.u64(8..=56) };
            cell[1].store(rng.u64(2..4), Relaxed);
            cell[0].store(u64::from(!position) << 32 | len << 8 | rng.u64(1..4), Relaxed);
        }
    }
    rustix::io::write(&rank.waker, &1u64.to_ne_bytes()).unwrap();
}

/// The largest that this rank's daemon has been, in KiB.
fn daemon_peak() -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", std::os::unix::process::parent_id()));
    let status = status.unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

/// Rank 0 scribbles, on the node at the root of the tree, which the others need to reach each other.
#[test]
fn the_daemon_of_a_scribbler_goes_on_serving_the_job() {
    for seed in crate::fuzz::seeds(6) {
        let mut command = ranks("-n 4 --nodes 4 --with-ft ulfm", |number| {
            let (mut rank, mut rng) =
                (Rank::init(), Rng::with_seed(std::env::var("SEED").unwrap().parse().unwrap()));
            expose(&mut rank);
            if number == 0 {
                // The news of its death must not overtake the outcome of the barrier.
                let mut past = std::collections::BTreeSet::new();
                while past.len() < 3 {
                    past.insert(rank.receive().from);
                }
                for _ in 0..5 {
                    scribble(&mut rank, &mut rng);
                    assert!(daemon_peak() < 64 << 10);
                }
                rank.block.open().store(1, Relaxed);
                return;
            }
            (0..100).for_each(|_| rank.send(0, 1, &[0; LONGEST]));
            while rank.completion() != Completion::Died(rank.proc(0)) {}
            rank.barrier(1);
            println!("survived");
            rank.finalize();
        });
        command.env("SEED", seed.to_string());
        let outcome = Outcome::of(command);
        let survivors = outcome.sorted_lines().iter().filter(|line| **line == "survived").count();
        assert_eq!(survivors, 3, "seed {seed}: {}", outcome.stderr);
        outcome.expect(0, &[&["rank 0", "the job goes on"]]);
    }
}
