//! The simple functions of a rank that fit some samples: a constant, `c + rank`, `c - rank`, `rank / k` and `rank % k`.

use zerocopy::{FromBytes, Immutable, IntoBytes};

const CONSTANT: u32 = 1;
const RISING: u32 = 1 << 1;
const FALLING: u32 = 1 << 2;
const QUOTIENT: u32 = 1 << 3;
const REMAINDER: u32 = 1 << 4;

/// All formulas that fit the samples. They agree on the sampled ranks, and say nothing of others.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Formulas {
    /// One of the samples.
    value: i64,
    rank: u32,
    /// A bit for each kind that fits.
    kinds: u32,
    /// The least and the greatest `k` of a quotient.
    divisors: [u32; 2],
    /// The greatest common divisor of all `rank - value`. It is the `k` of a remainder if it exceeds the largest value.
    modulus: u32,
    largest: u32,
}

/// Evenly spaced ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ranks {
    /// The lowest.
    pub first: usize,
    /// The distance to each next one.
    pub step: usize,
    /// How many there are.
    pub len: usize,
}

impl Formulas {
    pub(super) fn for_colour(rank: u32, colour: u32) -> Formulas {
        Formulas::of(rank, colour.into(), CONSTANT)
    }

    pub(super) fn for_key(rank: u32, key: i32) -> Formulas {
        Formulas::of(rank, key.into(), CONSTANT | RISING | FALLING)
    }

    fn of(rank: u32, value: i64, kinds: u32) -> Formulas {
        let Some(small) = u32::try_from(value).ok().filter(|&small| small <= rank && rank < u32::MAX) else {
            return Formulas { value, rank, kinds, divisors: [0; 2], modulus: 0, largest: 0 };
        };
        let divisors = [rank / (small + 1) + 1, rank.checked_div(small).unwrap_or(u32::MAX)];
        let kinds = kinds | QUOTIENT | REMAINDER;
        Formulas { value, rank, kinds, divisors, modulus: rank - small, largest: small }.checked()
    }

    /// Drops the kinds that have no `k` left.
    fn checked(self) -> Formulas {
        let no_divisor = self.divisors[0] > self.divisors[1];
        let no_modulus = (1..=self.largest).contains(&self.modulus);
        let lost = if no_divisor { QUOTIENT } else { 0 } | if no_modulus { REMAINDER } else { 0 };
        Formulas { kinds: self.kinds & !lost, ..self }
    }

    /// Those that fit the samples of both, if there are any.
    pub fn join(&self, other: &Formulas) -> Option<Formulas> {
        let (run, rise) =
            (i64::from(other.rank) - i64::from(self.rank), other.value.wrapping_sub(self.value));
        let lines = [(CONSTANT, 0), (RISING, run), (FALLING, -run)];
        let fit =
            lines.iter().filter(|line| line.1 == rise).fold(QUOTIENT | REMAINDER, |fit, line| fit | line.0);
        let joined = Formulas {
            kinds: self.kinds & other.kinds & fit,
            divisors: [self.divisors[0].max(other.divisors[0]), self.divisors[1].min(other.divisors[1])],
            modulus: greatest_common_divisor(self.modulus, other.modulus),
            largest: self.largest.max(other.largest),
            ..*self
        };
        Some(joined.checked()).filter(|joined| joined.kinds != 0)
    }

    fn has(&self, kinds: u32) -> bool {
        self.kinds & kinds != 0
    }

    fn divisor(&self) -> usize {
        self.divisors[0].max(1) as usize
    }

    fn modulus(&self) -> usize {
        (if self.modulus == 0 { u32::MAX } else { self.modulus }) as usize
    }

    /// The value of all samples, if they have the same.
    pub fn constant(&self) -> Option<i64> {
        self.has(CONSTANT).then_some(self.value)
    }

    /// The value of a sampled rank.
    pub fn at(&self, rank: usize) -> i64 {
        let run = rank as i64 - i64::from(self.rank);
        match 1 << self.kinds.trailing_zeros().min(REMAINDER.ilog2()) {
            CONSTANT => self.value,
            RISING => self.value.wrapping_add(run),
            FALLING => self.value.wrapping_sub(run),
            QUOTIENT => (rank / self.divisor()) as i64,
            _ => (rank % self.modulus()) as i64,
        }
    }

    /// For colours: ranks below `size`, among which the sampled ones are just those that have `colour`.
    pub fn ranks_with(&self, colour: u32, size: usize) -> Ranks {
        let (first, step, end) = match (self.constant(), colour as usize) {
            (Some(constant), _) => (0, 1, if constant == colour.into() { size } else { 0 }),
            (_, colour) if self.has(QUOTIENT) => (colour * self.divisor(), 1, (colour + 1) * self.divisor()),
            (_, colour) => (colour, self.modulus(), if colour < self.modulus() { size } else { 0 }),
        };
        Ranks { first, step, len: end.min(size).saturating_sub(first).div_ceil(step) }
    }

    /// For keys: whether they are known never to fall from one sampled rank to a higher one, between these two.
    pub fn never_fall(&self, lowest: usize, highest: usize) -> bool {
        self.has(CONSTANT | RISING | QUOTIENT)
            || self.has(REMAINDER) && lowest / self.modulus() == highest / self.modulus()
    }

    /// For keys: whether each is below those of all lower ranks.
    pub fn always_fall(&self) -> bool {
        self.has(FALLING)
    }
}

fn greatest_common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
