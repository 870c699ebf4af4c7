//! What a repairing job computes and saves. All of it follows from the seed, so it can be checked anywhere.

use fastrand::Rng;

/// Empty parts, and those of one piece or of many on their way between nodes.
const PAYLOADS: [usize; 6] = [0, 40, 5000, 70_000, 300_000, 1_200_000];

/// What `rank` adds to the sum of a round, given the last round's.
pub fn share(seed: u64, rank: usize, last_sum: u64) -> u64 {
    Rng::with_seed(seed ^ last_sum ^ (rank as u64) << 40).u64(..) >> 8
}

/// The sum after so many rounds.
pub fn answer(seed: u64, ranks: u32, rounds: u64) -> u64 {
    (0..rounds).fold(0, |sum, _| (0..ranks as usize).map(|rank| share(seed, rank, sum)).sum())
}

/// The words that `rank` saves after a round. They open with the round and its sum.
pub fn part(seed: u64, rank: usize, round: u64, sum: u64) -> Vec<u64> {
    let rng = &mut Rng::with_seed(seed << 32 ^ round << 8 ^ rank as u64);
    let (words, first) = (rng.choice(PAYLOADS).unwrap() / 8, rng.u64(..));
    [round, sum].into_iter().chain((0..words as u64).map(|place| first ^ place)).collect()
}

pub const LONGEST_PART: usize = 2 + PAYLOADS[PAYLOADS.len() - 1] / 8;
