//! The constructors that select part of a multidimensional array. Their extent is the whole array's.

use super::map::Map;
use super::{Combiner, Datatype, Integer};
use crate::{Class, Error, Result, ensure};

/// How an array is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last index varies fastest.
    C,
    /// The first index varies fastest.
    Fortran,
}

/// How [`Datatype::darray`] distributes one dimension of an array over one dimension of the process grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// `MPI_DISTRIBUTE_BLOCK`: one block for each process.
    Block,
    /// `MPI_DISTRIBUTE_CYCLIC`: blocks go to the processes in turn, until none is left.
    Cyclic,
    /// `MPI_DISTRIBUTE_NONE`: not distributed. Over more than one process, it acts as `Block`.
    None,
}

/// The indices selected in a dimension of `size`: `length` of them from `start`, again every `period`.
struct Selection {
    size: usize,
    start: usize,
    length: usize,
    period: usize,
}

impl Selection {
    /// Applies this to a row of `inner`, whose copies are `step` bytes apart.
    fn apply(&self, inner: &Map, step: isize) -> Option<Map> {
        let bytes = |index: usize| isize::try_from(index).ok()?.checked_mul(step);
        let left = self.size.saturating_sub(self.start);
        if left == 0 || self.length == 0 {
            return inner.repeat(0, step);
        }
        let before_last = (left - 1) / self.period;
        let last_length = self.length.min(left - before_last * self.period);
        let whole = before_last + usize::from(last_length == self.length);
        let period = if whole > 1 { bytes(self.period)? } else { 0 };
        let mut parts = vec![inner.repeat(self.length.min(left), step)?.repeat(whole, period)];
        if last_length < self.length {
            parts.push(inner.repeat(last_length, step)?.shift(bytes(before_last * self.period)?));
        }
        Map::concat(parts)?.shift(bytes(self.start)?)
    }
}

fn select(mut dimensions: Vec<Selection>, order: Order, old: &Datatype) -> Option<Map> {
    if order == Order::C {
        dimensions.reverse();
    }
    let (mut map, mut step) = (old.block(1)?, old.extent());
    for dimension in dimensions {
        map = dimension.apply(&map, step)?;
        step = step.checked_mul(dimension.size.try_into().ok()?)?;
    }
    map.resize(0, step)
}

fn count_dimensions(lengths: &[usize]) -> Result<usize> {
    ensure!(
        lengths.iter().all(|&length| length == lengths[0]),
        Arg,
        "the lists of dimensions differ in length"
    );
    Ok(lengths[0])
}

fn value(count: usize) -> Integer {
    Integer::Value(count as isize)
}

impl Datatype {
    /// `MPI_Type_create_subarray`: a box in an array of `old`. In each dimension, the array has `sizes`
    /// elements, and the box has `subsizes` of them from index `starts`. The extent is the whole array's.
    pub fn subarray(
        sizes: &[usize],
        subsizes: &[usize],
        starts: &[usize],
        order: Order,
        old: &Datatype,
    ) -> Result<Datatype> {
        let count = count_dimensions(&[sizes.len(), subsizes.len(), starts.len()])?;
        let dimensions = (0..count).map(|i| {
            let (size, length, start) = (sizes[i], subsizes[i], starts[i]);
            let fits = length == 0 || (length <= size && start <= size - length);
            ensure!(fits, Arg, "dimension {i} has {size} elements, too few for {length} from index {start}");
            Ok(Selection { size, start, length, period: usize::MAX })
        });
        let map = select(dimensions.collect::<Result<_>>()?, order, old);
        let mut recipe = old.recipe(Combiner::Subarray, &[sizes, subsizes, starts], &[]);
        recipe.before = vec![value(count)];
        recipe.after = vec![Integer::Order(order)];
        Datatype::derive(map, recipe)
    }

    /// `MPI_Type_create_darray`: what `rank` holds of an array of `sizes` that is distributed over `size`
    /// processes in a row-major `grid`. The extent is the whole array's.
    ///
    /// Each dimension has a distribution and a block length, or `None` for the default length.
    pub fn darray(
        size: usize,
        rank: usize,
        sizes: &[usize],
        distributions: &[(Distribution, Option<usize>)],
        grid: &[usize],
        order: Order,
        old: &Datatype,
    ) -> Result<Datatype> {
        let count = count_dimensions(&[sizes.len(), distributions.len(), grid.len()])?;
        ensure!(rank < size, Rank, "rank {rank} is not among {size} processes");
        let places = grid.iter().try_fold(1, |places: usize, &row| places.checked_mul(row));
        let fits = places.is_some_and(|places| size.is_multiple_of(places));
        ensure!(fits, Arg, "a grid of {grid:?} does not divide {size} processes");
        let mut below = size;
        let dimensions = (0..count).map(|i| {
            let (size, row) = (sizes[i], grid[i]);
            below /= row;
            let length = match distributions[i] {
                // Over more than one process, other MPIs distribute it in blocks.
                (Distribution::None, _) => size.div_ceil(row),
                (_, Some(0)) => return Err(Error::new(Class::Arg, "a block length is 0")),
                (Distribution::Cyclic, length) => length.unwrap_or(1),
                (Distribution::Block, length) => {
                    let least = size.div_ceil(row);
                    let length = length.unwrap_or(least);
                    ensure!(length >= least, Arg, "{row} blocks of {length} do not cover dimension {i}");
                    length
                }
            };
            let start = length.saturating_mul(rank / below % row);
            Ok(Selection { size, start, length, period: length.saturating_mul(row) })
        });
        let map = select(dimensions.collect::<Result<_>>()?, order, old);
        let mut recipe = old.recipe(Combiner::Darray, &[sizes], &[]);
        recipe.before = [size, rank, count].map(value).into();
        recipe.after.extend(distributions.iter().map(|&(kind, _)| Integer::Distribution(kind)));
        recipe
            .after
            .extend(distributions.iter().map(|(_, length)| length.map_or(Integer::DefaultBlock, value)));
        recipe.after.extend(grid.iter().copied().map(value));
        recipe.after.push(Integer::Order(order));
        Datatype::derive(map, recipe)
    }
}
