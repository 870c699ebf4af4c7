//! Choosing the shape of a grid.

use crate::{Result, ensure};

/// `MPI_Dims_create`: fills in the zeros of `dims`, largest first, so that the grid has `size` ranks.
///
/// Of all ways to do so, it takes the one whose largest and smallest choices are closest; among
/// those, the one with the smallest first choice, then second, and so on.
pub fn dims_create(size: usize, dims: &mut [usize]) -> Result<()> {
    ensure!((1..=u32::MAX as usize).contains(&size), Arg, "no grid has {} ranks", size as isize);
    let mut left = size;
    for &dim in dims.iter().filter(|&&dim| dim != 0) {
        ensure!(left.is_multiple_of(dim), Dims, "the given dimensions of {dims:?} do not divide {size}");
        left /= dim;
    }
    let free = dims.iter().filter(|&&dim| dim == 0).count();
    ensure!(free > 0 || left == 1, Dims, "a grid of {dims:?} does not have {size} ranks");

    let small = (1..=left.isqrt()).filter(|&divisor| left.is_multiple_of(divisor));
    let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, left / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    let mut search = Search { divisors: &divisors, chosen: Vec::new(), best: Vec::new(), spread: usize::MAX };
    search.extend(left, free);

    let mut best = search.best.into_iter();
    dims.iter_mut().filter(|dim| **dim == 0).for_each(|dim| *dim = best.next().unwrap_or(1));
    Ok(())
}

/// A depth-first search through the non-increasing sequences of factors. Trailing factors of 1 are left out.
struct Search<'a> {
    divisors: &'a [usize],
    chosen: Vec<usize>,
    best: Vec<usize>,
    /// The largest factor in `best` minus the smallest.
    spread: usize,
}

impl Search<'_> {
    /// Tries the ways to divide `left` among `free` more dimensions.
    fn extend(&mut self, left: usize, free: usize) {
        let (largest, latest) = (self.chosen.first().copied(), self.chosen.last().copied());
        if left == 1 {
            let spread = largest.unwrap_or(1) - latest.filter(|_| free == 0).unwrap_or(1);
            if spread < self.spread {
                (self.best, self.spread) = (self.chosen.clone(), spread);
            }
            return;
        }
        for &factor in self.divisors.iter().take_while(|&&factor| factor <= latest.unwrap_or(left)) {
            let reaches = factor.saturating_pow(free.min(32) as u32) >= left;
            if reaches && left.is_multiple_of(factor) && largest.unwrap_or(factor) - factor < self.spread {
                self.chosen.push(factor);
                self.extend(left / factor, free - 1);
                self.chosen.pop();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Class;

    fn filled<const N: usize>(size: usize, mut dims: [usize; N]) -> Result<[usize; N]> {
        dims_create(size, &mut dims).map(|()| dims)
    }

    #[test]
    fn no_three_factors_are_closer_than_those_chosen() -> Result<()> {
        for size in 1..400usize {
            let shapes = (1..=size).flat_map(|a| (1..=a).map(move |b| [a, b, size / a / b]));
            let valid = shapes.filter(|&[a, b, c]| a * b * c == size && c <= b);
            assert_eq!(Some(filled(size, [0; 3])?), valid.min_by_key(|&[a, _, c]| a - c));
        }
        Ok(())
    }

    #[test]
    fn given_dimensions_stay() -> Result<()> {
        assert_eq!(filled(6, [0, 3, 0])?, [2, 3, 1]);
        assert_eq!(filled(1, [])?, [0; 0]);
        assert_eq!(filled(7, [0, 3, 0]).unwrap_err().class(), Class::Dims);
        assert_eq!(filled(12, [2, 3]).unwrap_err().class(), Class::Dims);
        Ok(())
    }

    #[test]
    fn a_size_with_very_many_divisors_is_solved() -> Result<()> {
        let size = 2_095_133_040;
        assert_eq!(filled(size, [0; 8])?.iter().product::<usize>(), size);
        assert_eq!(filled(size, [0; 40])?[..7], [19, 17, 13, 11, 7, 5, 3]);
        Ok(())
    }
}
