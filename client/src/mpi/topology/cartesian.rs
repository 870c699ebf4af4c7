//! Grids of ranks, numbered in row-major order. A grid of no dimensions has one rank.

use outrigger_proto::split::Ranks;

use super::check_rank;
use crate::{Class, Error, Result, ensure};

/// A Cartesian topology: a grid of ranks in row-major order, each dimension of which may wrap around.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cartesian {
    dims: Vec<usize>,
    periods: Vec<bool>,
    size: usize,
}

impl Cartesian {
    /// A grid of the first ranks of a communicator that has `available` ones. A grid that needs more gives
    /// [`Class::Arg`]. A dimension of 0, or lists of different lengths, give [`Class::Dims`].
    pub fn new(dims: &[usize], periods: &[bool], available: usize) -> Result<Cartesian> {
        ensure!(dims.len() == periods.len(), Dims, "{} periods for {} dimensions", periods.len(), dims.len());
        ensure!(!dims.contains(&0), Dims, "a grid of {dims:?} has a dimension of 0");
        let size = dims.iter().try_fold(1, |size: usize, &dim| size.checked_mul(dim));
        let size = size.filter(|&size| size <= available).ok_or_else(|| {
            Error::new(
                Class::Arg,
                format!("a grid of {dims:?} needs more than the {available} ranks there are"),
            )
        })?;
        Ok(Cartesian { dims: dims.to_vec(), periods: periods.to_vec(), size })
    }

    /// The number of ranks along each dimension.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// For each dimension, whether it wraps around.
    pub fn periods(&self) -> &[bool] {
        &self.periods
    }

    /// How many ranks it has.
    pub fn size(&self) -> usize {
        self.size
    }

    /// `MPI_Cart_coords`: where `rank` is along each dimension.
    pub fn coords(&self, rank: usize) -> Result<Vec<usize>> {
        check_rank(rank, self.size)?;
        Ok((0..self.dims.len()).map(|axis| rank / self.stride(axis) % self.dims[axis]).collect())
    }

    /// `MPI_Cart_rank`: the rank at `coords`. They wrap around in periodic dimensions, and must be in range in
    /// the others.
    pub fn rank(&self, coords: &[isize]) -> Result<usize> {
        let ndims = self.dims.len();
        ensure!(coords.len() == ndims, Dims, "{} coordinates for {ndims} dimensions", coords.len());
        coords.iter().enumerate().try_fold(0, |rank, (axis, &coord)| {
            let dim = self.dims[axis];
            let outside =
                || Error::new(Class::Arg, format!("coordinate {coord} is outside a dimension of {dim}"));
            Ok(rank * dim + self.wrap(axis, coord as i128).ok_or_else(outside)?)
        })
    }

    /// `MPI_Cart_shift`: the source and the destination of `rank` when all move by `displacement` along `axis`.
    /// One that lies beyond the grid's edge is `None`.
    pub fn shift(
        &self,
        rank: usize,
        axis: usize,
        displacement: isize,
    ) -> Result<(Option<usize>, Option<usize>)> {
        check_rank(rank, self.size)?;
        let ndims = self.dims.len();
        ensure!(axis < ndims, Dims, "direction {} is not one of {ndims} dimensions", axis as isize);
        let stride = self.stride(axis);
        let here = rank / stride % self.dims[axis];
        let moved =
            |by| self.wrap(axis, here as i128 + by).map(|there| rank - here * stride + there * stride);
        Ok((moved(-(displacement as i128)), moved(displacement as i128)))
    }

    /// For each dimension in turn, the rank before and the rank after.
    pub fn neighbours(&self, rank: usize) -> Result<Vec<Option<usize>>> {
        let pairs = (0..self.dims.len()).map(|axis| self.shift(rank, axis, 1).map(<[_; 2]>::from));
        Ok(pairs.collect::<Result<Vec<_>>>()?.into_flattened())
    }

    /// Cuts the grid into subgrids of the dimensions that `remain`. Returns the ranks of the one
    /// that has `rank`, in its order, and its shape.
    pub fn sub(&self, rank: usize, remain: &[bool]) -> Result<(Vec<usize>, Cartesian)> {
        let ndims = self.dims.len();
        ensure!(remain.len() == ndims, Dims, "{} choices for {ndims} dimensions", remain.len());
        let mut ranks = vec![0];
        let mut sub = Cartesian { dims: Vec::new(), periods: Vec::new(), size: 1 };
        for (axis, coord) in self.coords(rank)?.into_iter().enumerate() {
            let dim = self.dims[axis];
            if remain[axis] {
                sub.dims.push(dim);
                sub.periods.push(self.periods[axis]);
                sub.size *= dim;
            }
            let coords = if remain[axis] { 0..dim } else { coord..coord + 1 };
            ranks =
                ranks.into_iter().flat_map(|rank| coords.clone().map(move |at| rank * dim + at)).collect();
        }
        Ok((ranks, sub))
    }

    /// As [`Cartesian::sub`] without the list, if the subgrid's ranks are evenly spaced because its dimensions are adjacent.
    pub(crate) fn evenly_spaced_sub(&self, rank: usize, remain: &[bool]) -> Option<(Ranks, Cartesian)> {
        let axes = remain.iter().position(|&it| it)?..remain.iter().rposition(|&it| it)? + 1;
        if remain.len() != self.dims.len() || remain[axes.clone()].contains(&false) {
            return None;
        }
        let sub = Cartesian::new(&self.dims[axes.clone()], &self.periods[axes.clone()], self.size).ok()?;
        let step = self.stride(axes.end - 1);
        Some((Ranks { first: rank - rank / step % sub.size * step, step, len: sub.size }, sub))
    }

    /// How far apart in rank the neighbours along `axis` are.
    fn stride(&self, axis: usize) -> usize {
        self.dims[axis + 1..].iter().product()
    }

    /// Brings a coordinate into range, unless it is beyond the edge of a dimension that is not periodic.
    fn wrap(&self, axis: usize, coord: i128) -> Option<usize> {
        let dim = self.dims[axis] as i128;
        (self.periods[axis] || (0..dim).contains(&coord)).then(|| coord.rem_euclid(dim) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grid() -> Cartesian {
        Cartesian::new(&[2, 3, 4], &[false, true, false], 30).unwrap()
    }

    #[test]
    fn ranks_run_in_row_major_order_and_wrap_only_where_periodic() -> Result<()> {
        assert_eq!(grid().coords(21)?, [1, 2, 1]);
        assert_eq!(grid().rank(&[1, -4, 1])?, 21);
        assert_eq!(grid().rank(&[2, 0, 0]).unwrap_err().class(), Class::Arg);
        assert_eq!(grid().shift(21, 2, -2)?, (Some(23), None));
        assert_eq!(grid().neighbours(21)?, [Some(9), None, Some(17), Some(13), Some(20), Some(22)]);
        Ok(())
    }

    #[test]
    fn a_subgrid_keeps_the_coordinates_of_the_dimensions_that_it_drops() -> Result<()> {
        let plane = Cartesian::new(&[2, 4], &[false, false], 8)?;
        assert_eq!(grid().sub(21, &[true, false, true])?, (vec![8, 9, 10, 11, 20, 21, 22, 23], plane));
        let point = Cartesian::new(&[], &[], 1)?;
        assert_eq!((point.size(), point.rank(&[])?), (1, 0));
        assert_eq!(grid().sub(21, &[false; 3])?, (vec![21], point));
        Ok(())
    }

    #[test]
    fn a_subgrid_of_adjacent_dimensions_is_evenly_spaced() -> Result<()> {
        for remain in [[true, false, false], [false, true, false], [true, true, false], [false, true, true]] {
            let (Ranks { first, step, len }, sub) = grid().evenly_spaced_sub(21, &remain).unwrap();
            assert_eq!(grid().sub(21, &remain)?, ((first..).step_by(step).take(len).collect(), sub));
        }
        assert_eq!(grid().evenly_spaced_sub(21, &[true, false, true]), None);
        Ok(())
    }

    #[test]
    fn what_is_outside_the_grid_is_refused() {
        assert_eq!(Cartesian::new(&[2, 0], &[false; 2], 4).unwrap_err().class(), Class::Dims);
        assert_eq!(Cartesian::new(&[1 << 40; 2], &[false; 2], 4).unwrap_err().class(), Class::Arg);
        assert_eq!(grid().coords(24).unwrap_err().class(), Class::Rank);
        assert_eq!(grid().shift(0, 3, 1).unwrap_err().class(), Class::Dims);
    }
}
