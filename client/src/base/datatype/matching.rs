//! Finding the predefined datatype that has a size, a precision or a pair of members.

use std::sync::{Mutex, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::recipe::Recipe;
use super::{Combiner, Datatype, Definition, Integer, Named};
use crate::{Class, Error, Result, ensure};

/// A family of Fortran's numbers, for [`Datatype::match_size`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeClass {
    /// `MPI_TYPECLASS_INTEGER`
    Integer,
    /// `MPI_TYPECLASS_REAL`
    Real,
    /// `MPI_TYPECLASS_COMPLEX`
    Complex,
}

/// Fortran's integers, with the decimal digits that each always holds.
const INTEGERS: [(Named, i32); 5] = [
    (Named::Integer1, 2),
    (Named::Integer2, 4),
    (Named::Integer4, 9),
    (Named::Integer8, 18),
    (Named::Integer16, 38),
];

/// Fortran's real and complex kinds, with their decimal precision and exponent range. On x86-64,
/// `long double` is a kind of its own.
const REALS: [([Named; 2], i32, i32); 4] = [
    ([Named::Real4, Named::Complex8], 6, 37),
    ([Named::Real8, Named::Complex16], 15, 307),
    if cfg!(target_arch = "x86_64") {
        ([Named::LongDouble, Named::CLongDoubleComplex], 18, 4931)
    } else {
        QUAD
    },
    QUAD,
];
const QUAD: ([Named; 2], i32, i32) = ([Named::Real16, Named::Complex32], 33, 4931);

impl Datatype {
    /// `MPI_Type_match_size`: the predefined datatype of `class` that has `size` bytes, or else [`Class::Arg`].
    pub fn match_size(class: TypeClass, size: usize) -> Result<&'static Datatype> {
        use Named::*;
        let family: &[Named] = match class {
            TypeClass::Integer => &INTEGERS.map(|(named, _)| named),
            TypeClass::Real => &[Real2, Real4, Real8, Real16],
            TypeClass::Complex => &[Complex4, Complex8, Complex16, Complex32],
        };
        let found = family.iter().copied().map(Datatype::named).find(|datatype| datatype.size() == size);
        found.ok_or_else(|| Error::new(Class::Arg, format!("no {class:?} datatype has {size} bytes")))
    }

    /// `MPI_Type_get_value_index`: the pair for `MINLOC` and `MAXLOC` that has these members, if any.
    pub fn value_index(value: &Datatype, index: &Datatype) -> Option<&'static Datatype> {
        let members = Some([value.as_named()?, index.as_named()?]);
        Named::ALL.iter().copied().find(|named| named.pair() == members).map(Datatype::named)
    }

    /// `MPI_Type_create_f90_integer`: the datatype of Fortran's `selected_int_kind(range)`.
    pub fn f90_integer(range: i32) -> Result<Datatype> {
        let kind = INTEGERS.iter().find(|&&(_, digits)| range <= digits).map(|&(named, _)| named);
        f90(Combiner::F90Integer, &[Some(range)], kind)
    }

    /// `MPI_Type_create_f90_real`: the datatype of Fortran's `selected_real_kind(precision, range)`. One of the
    /// two may be `None`, for `MPI_UNDEFINED`.
    pub fn f90_real(precision: Option<i32>, range: Option<i32>) -> Result<Datatype> {
        f90(Combiner::F90Real, &[precision, range], real_kind(precision, range).map(|[real, _]| real))
    }

    /// `MPI_Type_create_f90_complex`: the complex number whose parts are [`Datatype::f90_real`].
    pub fn f90_complex(precision: Option<i32>, range: Option<i32>) -> Result<Datatype> {
        f90(
            Combiner::F90Complex,
            &[precision, range],
            real_kind(precision, range).map(|[_, complex]| complex),
        )
    }
}

fn real_kind(precision: Option<i32>, range: Option<i32>) -> Option<[Named; 2]> {
    REALS.iter().find(|kind| precision <= Some(kind.1) && range <= Some(kind.2)).map(|kind| kind.0)
}

/// These datatypes cannot be freed, so each is made only once.
fn f90(combiner: Combiner, arguments: &[Option<i32>], kind: Option<Named>) -> Result<Datatype> {
    type Made = FxHashMap<(Combiner, Vec<Option<i32>>), Datatype>;
    static MADE: Mutex<Made> = Mutex::new(Made::with_hasher(FxBuildHasher));

    ensure!(arguments.iter().any(Option::is_some), Arg, "a precision or a range is needed");
    let kind = kind.ok_or_else(|| Error::new(Class::Arg, "no Fortran kind has that precision and range"))?;
    let integer =
        |argument: &Option<i32>| argument.map_or(Integer::Undefined, |n| Integer::Value(n as isize));
    let make = || {
        let Definition { map, bounds, .. } = Datatype::named(kind).inner();
        let recipe = Recipe { before: arguments.iter().map(integer).collect(), ..Recipe::empty(combiner) };
        Datatype::from_inner(Definition::new(map.clone(), *bounds, recipe, None, false))
    };
    let mut made = MADE.lock().unwrap_or_else(PoisonError::into_inner);
    Ok(made.entry((combiner, arguments.to_vec())).or_insert_with(make).clone())
}
