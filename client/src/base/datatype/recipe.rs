//! The arguments with which a datatype was made, as `MPI_Type_get_contents` returns them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{Datatype, Distribution, Order};
use crate::{Result, ensure};

/// `MPI_COMBINER_*`: the constructor that made a datatype.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combiner {
    /// No constructor: it is predefined.
    Named,
    /// From [`Datatype::dup`].
    Dup,
    /// From [`Datatype::contiguous`].
    Contiguous,
    /// From [`Datatype::vector`].
    Vector,
    /// From [`Datatype::hvector`].
    Hvector,
    /// From [`Datatype::indexed`].
    Indexed,
    /// From [`Datatype::hindexed`].
    Hindexed,
    /// From [`Datatype::indexed_block`].
    IndexedBlock,
    /// From [`Datatype::hindexed_block`].
    HindexedBlock,
    /// From [`Datatype::structure`].
    Struct,
    /// From [`Datatype::subarray`].
    Subarray,
    /// From [`Datatype::darray`].
    Darray,
    /// From [`Datatype::f90_real`].
    F90Real,
    /// From [`Datatype::f90_complex`].
    F90Complex,
    /// From [`Datatype::f90_integer`].
    F90Integer,
    /// From [`Datatype::resized`].
    Resized,
}

/// An argument that is an `int` in C. Those that are constants get their numbers from an ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Integer {
    /// A count, a length, a stride, a displacement or another plain number.
    Value(isize),
    /// `MPI_ORDER_C` or `MPI_ORDER_FORTRAN`
    Order(Order),
    /// One of `MPI_DISTRIBUTE_BLOCK`, `MPI_DISTRIBUTE_CYCLIC` and `MPI_DISTRIBUTE_NONE`.
    Distribution(Distribution),
    /// `MPI_DISTRIBUTE_DFLT_DARG`
    DefaultBlock,
    /// `MPI_UNDEFINED`
    Undefined,
}

/// How many arguments of each kind [`Contents`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The constructor, which says what the arguments mean.
    pub combiner: Combiner,
    /// The length of [`Contents::integers`].
    pub integers: usize,
    /// The length of [`Contents::addresses`].
    pub addresses: usize,
    /// The length of [`Contents::large_counts`].
    pub large_counts: usize,
    /// The length of [`Contents::datatypes`].
    pub datatypes: usize,
}

/// A constructor's arguments, each kind in the order that the standard gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contents {
    /// The arguments that are an `int` in C.
    pub integers: Vec<Integer>,
    /// The arguments that are an `MPI_Aint`: displacements, strides and bounds in bytes.
    pub addresses: Vec<isize>,
    /// The arguments that are an `MPI_Count`. Only a datatype [with large counts](Datatype::with_large_counts)
    /// has any.
    pub large_counts: Vec<isize>,
    /// The datatypes that it was built from: the same ones, not duplicates.
    pub datatypes: Vec<Datatype>,
}

/// A constructor's arguments. Its integers are `before`, `counts` and `after`, in that order. Its large-count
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

    /// `MPI_Type_get_envelope`: which constructor made it, and with how many arguments.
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

    /// `MPI_Type_get_contents`: the arguments of its constructor. A named datatype gives
    /// [`Class::Type`](crate::Class).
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
