//! What all fuzzers share: which seeds to run, and how to damage sound input.

use std::ops::Range;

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
