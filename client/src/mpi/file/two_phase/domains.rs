//! Which bytes of the file each aggregator takes in a round.

use std::ops::Range;

use crate::mpi::file::striping::Striping;

/// An access is not spread over so many aggregators that each gets less.
const LEAST_BYTES: u64 = 64 << 10;
/// A stripe that is longer than this and than the buffer is taken in pieces.
const LONGEST_STRIPE: u64 = 16 << 20;
const MOST_PER_AGGREGATOR: u64 = 64;

pub(super) struct Domains {
    /// Domains meet at multiples of this.
    pub unit: u64,
    width: u64,
    /// No domain is longer, as the ends of the access cut them short.
    pub longest: usize,
    pub aggregators: usize,
    /// How many domains each aggregator has in a round.
    pub per_aggregator: usize,
}

impl Domains {
    /// For an access within `span`, by at most so many aggregators with a buffer of so many bytes.
    pub fn new(striping: Striping, span: Range<u64>, buffer_bytes: u64, most: usize) -> Domains {
        let mut unit = striping.unit;
        while unit > buffer_bytes.max(LONGEST_STRIPE) {
            unit = unit.div_ceil(2);
        }
        let stripes = (buffer_bytes / unit).max(1);
        let (width, aggregators, per_aggregator) = if striping.factor > 1 && unit >= LEAST_BYTES {
            // Dealt out singly, the stripes of a server all fall to the same few aggregators, who keep its locks.
            let aggregators = commensurate(most, striping.factor as usize);
            let needed = (span.end.div_ceil(unit) - span.start / unit).div_ceil(aggregators as u64);
            (unit, aggregators, stripes.min(needed).min(MOST_PER_AGGREGATOR) as usize)
        } else {
            let even = (span.end - span.start / unit * unit).div_ceil(most as u64).max(LEAST_BYTES);
            (stripes.min(even.div_ceil(unit)) * unit, most, 1)
        };
        Domains {
            unit,
            width,
            longest: width.min(span.end - span.start) as usize,
            aggregators,
            per_aggregator,
        }
    }

    /// The domains of the round that starts on what is `left`, each after the index of its aggregator.
    pub fn of_round(&self, left: Range<u64>) -> impl Iterator<Item = (usize, Range<u64>)> + use<> {
        let &Domains { unit, width, aggregators, per_aggregator, .. } = self;
        let starts = (left.start / unit * unit..left.end).step_by(width as usize);
        starts.take(aggregators * per_aggregator).map(move |start| {
            (
                (start / width % aggregators as u64) as usize,
                start.max(left.start)..left.end.min(start + width),
            )
        })
    }
}

/// The largest multiple or divisor of `factor` up to `most`. If that is under half of `most`, then `most`.
fn commensurate(most: usize, factor: usize) -> usize {
    if most >= factor {
        return most - most % factor;
    }
    (most.div_ceil(2)..=most).rfind(|&count| factor.is_multiple_of(count)).unwrap_or(most)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn a_short_access_is_spread_evenly_in_whole_stripes() {
        let span = 5000..MIB;
        let domains = Domains::new(Striping { unit: 4096, factor: 0 }, span.clone(), MIB, 4);
        let round: Vec<_> = domains.of_round(span).collect();
        assert_eq!(round.iter().map(|(index, _)| *index).collect::<Vec<_>>(), [0, 1, 2, 3]);
        assert_eq!((&round[0].1, round[3].1.end), (&(5000..4096 + MIB / 4), MIB));
    }

    #[test]
    fn an_aggregator_keeps_to_one_server_in_every_round() {
        let domains = Domains::new(Striping { unit: MIB, factor: 6 }, 0..u64::MAX / 2, 2 * MIB, 16);
        for start in [0, 17 * MIB + 1, 1 << 50] {
            let round: Vec<_> = domains.of_round(start..u64::MAX / 2).collect();
            assert_eq!(round.len(), 24);
            assert!(round.iter().all(|(index, domain)| domain.start / MIB % 6 == *index as u64 % 6));
        }
        assert_eq!(
            [(16, 48), (16, 40), (16, 17)].map(|(most, factor)| commensurate(most, factor)),
            [16, 10, 16]
        );
    }

    #[test]
    fn a_domain_is_a_stripe_at_least_unless_that_is_huge() {
        let width = |unit| Domains::new(Striping { unit, factor: 0 }, 0..1 << 40, MIB, 4).width;
        assert_eq!([8 * MIB, 1024 * MIB].map(width), [8 * MIB, 16 * MIB]);
    }
}
