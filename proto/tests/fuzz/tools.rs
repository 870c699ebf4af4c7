//! What all fuzzers share: which seeds to run, and how to damage sound input.

use std::ops::Range;

use fastrand::Rng;

/// The seeds that `FUZZ_SEEDS=FIRST..END` names, or else the first `few`. The one that fails is printed.
pub fn seeds(few: u64) -> impl Iterator<Item = u64> {
    let parse = |text: &str| {
        let (first, end) = text.split_once("..")?;
        Some(first.parse().ok()?..end.parse().ok()?)
    };
    let chosen = std::env::var("FUZZ_SEEDS").map(|text| parse(&text).expect("FUZZ_SEEDS is not FIRST..END"));
    Seeds(chosen.unwrap_or(0..few))
}

struct Seeds(Range<u64>);

impl Iterator for Seeds {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        self.0.next()
    }
}

impl Drop for Seeds {
    fn drop(&mut self) {
        if std::thread::panicking() && self.0.start > 0 {
            eprintln!("replay with FUZZ_SEEDS={}..{}", self.0.start - 1, self.0.start);
        }
    }
}

/// Changes a few bytes, lengths or numbers. Small values stay likely, so that much still decodes.
pub fn damage(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..=bytes.len());
        let after = |len: usize| at..(at + len).min(bytes.len());
        let (old, new) = match rng.u8(..8) {
            0 => (after(1), vec![rng.u8(..)]),
            1 => (after(rng.usize(..20)), Vec::new()),
            2 => (after(0), bytes[after(rng.usize(..40))].to_vec()),
            // The largest numbers, as varints and as words.
            3 => {
                (after(1), [&[0xff; 9][..rng.usize(..=9)], &[rng.choice([1, 0x0f, 0x7f]).unwrap()]].concat())
            }
            4 => (after(8), vec![0xff; after(8).len()]),
            _ => (after(1), vec![rng.u8(..8)]),
        };
        bytes.splice(old, new);
    }
}
