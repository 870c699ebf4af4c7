//! The constructors that place blocks of other datatypes.
//!
//! Strides and displacements count extents of the old type, or bytes where the name starts with `h`.

use std::{iter, slice};

use super::map::Map;
use super::recipe::Recipe;
use super::{Combiner, Datatype, Definition};
use crate::{Class, Error, Result, ensure};

impl Datatype {
    /// `MPI_Type_contiguous`: `count` items of `old`, one after the other.
    pub fn contiguous(count: usize, old: &Datatype) -> Result<Datatype> {
        Datatype::derive(old.block(count), old.recipe(Combiner::Contiguous, &[&[count]], &[]))
    }

    /// `MPI_Type_vector`: `count` blocks of `length` items, whose starts are `stride` extents of `old` apart.
    pub fn vector(count: usize, length: usize, stride: isize, old: &Datatype) -> Result<Datatype> {
        let mut recipe = old.recipe(Combiner::Vector, &[&[count, length]], &[]);
        recipe.counts.push(stride);
        let bytes = if count > 1 { stride.checked_mul(old.extent()) } else { Some(0) };
        Datatype::derive(bytes.and_then(|bytes| old.block(length)?.repeat(count, bytes)), recipe)
    }

    /// `MPI_Type_create_hvector`: as [`Datatype::vector`], with the stride in bytes.
    pub fn hvector(count: usize, length: usize, stride: isize, old: &Datatype) -> Result<Datatype> {
        let map = old.block(length).and_then(|block| block.repeat(count, stride));
        Datatype::derive(map, old.recipe(Combiner::Hvector, &[&[count, length]], &[stride]))
    }

    /// `MPI_Type_indexed`: blocks of `lengths` items, at `displacements` that count extents of `old`.
    pub fn indexed(lengths: &[usize], displacements: &[isize], old: &Datatype) -> Result<Datatype> {
        let mut recipe =
            old.recipe(Combiner::Indexed, &[&[same_count(lengths, displacements)?], lengths], &[]);
        recipe.counts.extend(displacements);
        Datatype::derive(old.blocks(lengths.iter(), displacements, old.extent()), recipe)
    }

    /// `MPI_Type_create_hindexed`: as [`Datatype::indexed`], with the displacements in bytes.
    pub fn hindexed(lengths: &[usize], displacements: &[isize], old: &Datatype) -> Result<Datatype> {
        let count = same_count(lengths, displacements)?;
        let recipe = old.recipe(Combiner::Hindexed, &[&[count], lengths], displacements);
        Datatype::derive(old.blocks(lengths.iter(), displacements, 1), recipe)
    }

    /// `MPI_Type_create_indexed_block`: as [`Datatype::indexed`], with one length for all blocks.
    pub fn indexed_block(length: usize, displacements: &[isize], old: &Datatype) -> Result<Datatype> {
        let mut recipe = old.recipe(Combiner::IndexedBlock, &[&[displacements.len(), length]], &[]);
        recipe.counts.extend(displacements);
        Datatype::derive(old.blocks(iter::repeat(&length), displacements, old.extent()), recipe)
    }

    /// `MPI_Type_create_hindexed_block`: as [`Datatype::indexed_block`], with the displacements in bytes.
    pub fn hindexed_block(length: usize, displacements: &[isize], old: &Datatype) -> Result<Datatype> {
        let recipe = old.recipe(Combiner::HindexedBlock, &[&[displacements.len(), length]], displacements);
        Datatype::derive(old.blocks(iter::repeat(&length), displacements, 1), recipe)
    }

    /// `MPI_Type_create_struct`: as [`Datatype::hindexed`], with a datatype for each block. The extent is
    /// padded to the strictest alignment, as a C struct's is.
    pub fn structure(lengths: &[usize], displacements: &[isize], types: &[Datatype]) -> Result<Datatype> {
        let count = same_count(lengths, displacements)?;
        ensure!(types.len() == count, Arg, "there are {} datatypes for {count} blocks", types.len());
        let recipe = Recipe::new(Combiner::Struct, &[&[count], lengths], displacements, types);
        Datatype::derive(blocks(lengths, displacements, 1, types), recipe)
    }

    /// `MPI_Type_create_resized`: the same data with other bounds, which then also bound whatever is built from
    /// it.
    pub fn resized(lb: isize, extent: isize, old: &Datatype) -> Result<Datatype> {
        let map = old.inner().map.clone().resize(lb, extent);
        Datatype::derive(map, old.recipe(Combiner::Resized, &[], &[lb, extent]))
    }

    /// `MPI_Type_dup`: an equivalent datatype, committed if this one is, with the attributes that their keys
    /// copy.
    pub fn dup(&self) -> Result<Datatype> {
        let new = Datatype::derive(Some(self.inner().map.clone()), self.recipe(Combiner::Dup, &[], &[]))?;
        if self.is_committed() {
            new.commit();
        }
        // The copy callback's error is the one to report, whatever the delete callbacks then say.
        let undo = |_: &Error| drop(new.attributes().clear(&new));
        self.attributes().copy_to(self, new.attributes()).inspect_err(undo)?;
        Ok(new)
    }

    /// `count` consecutive items.
    pub(super) fn block(&self, count: usize) -> Option<Map> {
        self.inner().map.items(count, self.extent())
    }

    /// As [`blocks`] that are all of this datatype.
    fn blocks<'a>(
        &'a self,
        lengths: impl Iterator<Item = &'a usize> + Clone,
        displacements: &[isize],
        unit: isize,
    ) -> Option<Map> {
        let (map, places) = (&self.inner().map, displacements.iter().zip(lengths.clone()));
        let mut places = places.filter(|&(_, &length)| length > 0).peekable();
        if self.size() > 0
            && self.contiguous_offset(usize::MAX).is_some()
            && map.is_unmarked()
            && places.peek().is_some()
        {
            return map.runs(
                places.map(|(at, &length)| Some((at.checked_mul(unit)?, length))),
                displacements.len(),
            );
        }
        blocks(lengths, displacements, unit, iter::repeat(self))
    }

    pub(super) fn recipe(&self, combiner: Combiner, counts: &[&[usize]], addresses: &[isize]) -> Recipe {
        Recipe::new(combiner, counts, addresses, slice::from_ref(self))
    }

    /// A new datatype, or the error for a `map` that has overflowed.
    pub(super) fn derive(map: Option<Map>, recipe: Recipe) -> Result<Datatype> {
        match map.and_then(|map| Some((map.bounds()?, map))) {
            Some((bounds, map)) => Ok(Datatype::from_inner(Definition::new(map, bounds, recipe, None, true))),
            None => Err(Error::new(Class::Arg, "the new datatype's size or bounds do not fit in an address")),
        }
    }
}

/// Blocks at displacements that count `unit` bytes. The displacement of an empty block is ignored.
fn blocks<'a>(
    lengths: impl IntoIterator<Item = &'a usize>,
    displacements: &[isize],
    unit: isize,
    types: impl IntoIterator<Item = &'a Datatype>,
) -> Option<Map> {
    Map::concat(displacements.iter().zip(lengths).zip(types).map(|((displacement, &length), old)| {
        old.block(length)?.shift(if length == 0 { 0 } else { displacement.checked_mul(unit)? })
    }))
}

fn same_count(lengths: &[usize], displacements: &[isize]) -> Result<usize> {
    let count = lengths.len();
    ensure!(
        displacements.len() == count,
        Arg,
        "there are {} displacements for {count} blocks",
        displacements.len()
    );
    Ok(count)
}
