//! The arguments with which a datatype was made, as `MPI_Type_get_contents` returns them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{Datatype, Distribution, Order};
use crate::{Result, ensure};

/// The constructor that made a datatype.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combiner {
    Named,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    F90Real,
    F90Complex,
    F90Integer,
    Resized,
}

/// An argument that is an `int` in C. Those that are constants get their numbers from an ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Integer {
    Value(isize),
    Order(Order),
    Distribution(Distribution),
    /// `MPI_DISTRIBUTE_DFLT_DARG`
    DefaultBlock,
    /// `MPI_UNDEFINED`
    Undefined,
}

/// How many arguments of each kind [`Contents`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub combiner: Combiner,
    pub integers: usize,
    pub addresses: usize,
    pub large_counts: usize,
    pub datatypes: usize,
}

/// A constructor's arguments, each kind in the order that the standard gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contents {
    pub integers: Vec<Integer>,
    pub addresses: Vec<isize>,
    pub large_counts: Vec<isize>,
    pub datatypes: Vec<Datatype>,
}

/// Every constructor takes its integers in the order `before`, `counts`, `after`. Its large-count
/// form takes `counts` and then `addresses` as large counts.
pub(super) struct Recipe {
    pub combiner: Combiner,
    pub before: Vec<Integer>,
    pub counts: Vec<isize>,
    pub after: Vec<Integer>,
    pub addresses: Vec<isize>,
    pub datatypes: Vec<Datatype>,
    pub large: AtomicBool,
}

impl Recipe {
    pub const fn empty(combiner: Combiner) -> Recipe {
        Recipe {
            combiner,
            before: Vec::new(),
            counts: Vec::new(),
            after: Vec::new(),
            addresses: Vec::new(),
            datatypes: Vec::new(),
            large: AtomicBool::new(false),
        }
    }

    pub fn new(
        combiner: Combiner,
        counts: &[&[usize]],
        addresses: &[isize],
        datatypes: &[Datatype],
    ) -> Recipe {
        Recipe {
            counts: counts.iter().copied().flatten().map(|&count| count as isize).collect(),
            addresses: addresses.to_vec(),
            datatypes: datatypes.to_vec(),
            ..Recipe::empty(combiner)
        }
    }
}

impl Datatype {
    /// Records that the large-count form of its constructor made this new datatype.
    #[must_use]
    pub fn with_large_counts(self) -> Datatype {
        self.inner().recipe.large.store(true, Relaxed);
        self
    }

    pub fn envelope(&self) -> Envelope {
        let recipe = &self.inner().recipe;
        let (counts, addresses) = (recipe.counts.len(), recipe.addresses.len());
        let (counts, addresses, large_counts) =
            if recipe.large.load(Relaxed) { (0, 0, counts + addresses) } else { (counts, addresses, 0) };
        Envelope {
            combiner: recipe.combiner,
            integers: recipe.before.len() + counts + recipe.after.len(),
            addresses,
            large_counts,
            datatypes: recipe.datatypes.len(),
        }
    }

    pub fn contents(&self) -> Result<Contents> {
        let recipe = &self.inner().recipe;
        ensure!(recipe.combiner != Combiner::Named, Type, "{self:?} is predefined, and has no contents");
        let (counts, addresses, large_counts) = if recipe.large.load(Relaxed) {
            (&[][..], Vec::new(), [&recipe.counts[..], &recipe.addresses].concat())
        } else {
            (&recipe.counts[..], recipe.addresses.clone(), Vec::new())
        };
        let mut integers = recipe.before.clone();
        integers.extend(counts.iter().copied().map(Integer::Value));
        integers.extend(&recipe.after);
        Ok(Contents { integers, addresses, large_counts, datatypes: recipe.datatypes.clone() })
    }
}
