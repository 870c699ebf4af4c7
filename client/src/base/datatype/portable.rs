//! Where a datatype's bytes lie in a file whose basic types have other sizes than in memory.
//!
//! The datatype is built again from basic types of those sizes, with no alignment. So what
//! counts extents is scaled, and what counts bytes is not, as the standard requires.

use rustc_hash::FxHashMap;

use super::{Combiner, Datatype, Integer};
use crate::Result;

impl Datatype {
    /// A datatype of bytes with the size, bounds and gaps that this one would have if each predefined datatype
    /// had the size that `size_of` gives.
    pub(crate) fn with_sizes(&self, size_of: &dyn Fn(&Datatype) -> Result<usize>) -> Result<Datatype> {
        let (mut rebuilt, mut pending) = (FxHashMap::<_, Datatype>::default(), vec![(self, false)]);
        while let Some((datatype, has_olds)) = pending.pop() {
            let olds = datatype.inner().recipe.datatypes.iter();
            if has_olds {
                let olds: Vec<_> = olds.map(|old| rebuilt[&old.0].clone()).collect();
                rebuilt.insert(datatype.0, datatype.rebuild(&olds, size_of)?);
            } else if !rebuilt.contains_key(&datatype.0) {
                pending.push((datatype, true));
                pending.extend(olds.map(|old| (old, false)));
            }
        }
        Ok(rebuilt[&self.0].clone())
    }

    /// Runs its constructor again, on other old datatypes.
    fn rebuild(&self, olds: &[Datatype], size_of: &dyn Fn(&Datatype) -> Result<usize>) -> Result<Datatype> {
        let recipe = &self.inner().recipe;
        let (signed, addresses) = (&recipe.counts[..], &recipe.addresses[..]);
        let counts: Vec<_> = signed.iter().map(|&count| count as usize).collect();
        let Some(old) = olds.first() else {
            return match self.size() {
                0 => Ok(self.clone()),
                _ => Datatype::contiguous(size_of(self)?, Datatype::byte()),
            };
        };
        let order = || match recipe.after.last() {
            Some(&Integer::Order(order)) => order,
            _ => unreachable!("an array's last argument is its order"),
        };
        match recipe.combiner {
            Combiner::Contiguous => Datatype::contiguous(counts[0], old),
            Combiner::Vector => Datatype::vector(counts[0], counts[1], signed[2], old),
            Combiner::Hvector => Datatype::hvector(counts[0], counts[1], addresses[0], old),
            Combiner::Indexed => Datatype::indexed(&counts[1..][..counts[0]], &signed[1 + counts[0]..], old),
            Combiner::Hindexed => Datatype::hindexed(&counts[1..], addresses, old),
            Combiner::IndexedBlock => Datatype::indexed_block(counts[1], &signed[2..], old),
            Combiner::HindexedBlock => Datatype::hindexed_block(counts[1], addresses, old),
            Combiner::Struct => Datatype::structure(&counts[1..], addresses, olds),
            Combiner::Resized => Datatype::resized(addresses[0], addresses[1], old),
            Combiner::Subarray | Combiner::Darray if counts.is_empty() => {
                Datatype::resized(0, old.extent(), old)
            }
            Combiner::Subarray => {
                let lists: Vec<_> = counts.chunks(counts.len() / 3).collect();
                Datatype::subarray(lists[0], lists[1], lists[2], order(), old)
            }
            Combiner::Darray => {
                let lists: Vec<_> = recipe.after.chunks(counts.len()).collect();
                let dealt = |(kind, length): (&Integer, &Integer)| match *kind {
                    Integer::Distribution(kind) => Some((kind, number(length))),
                    _ => None,
                };
                let distributions: Vec<_> = lists[0].iter().zip(lists[1]).filter_map(dealt).collect();
                let [job, grid] = [&recipe.before[..], lists[2]]
                    .map(|list| list.iter().filter_map(number).collect::<Vec<_>>());
                Datatype::darray(job[0], job[1], &counts, &distributions, &grid, order(), old)
            }
            _ => Ok(old.clone()),
        }
    }
}

fn number(integer: &Integer) -> Option<usize> {
    if let Integer::Value(value) = *integer { Some(value as usize) } else { None }
}
