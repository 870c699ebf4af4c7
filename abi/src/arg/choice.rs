//! Integer constants that stand for the variants of an enum.

use std::ffi::c_int;

use outrigger::comm::SplitType;
use outrigger::datatype::{Combiner, Distribution, Order, TypeClass};
use outrigger::group::Comparison;
use outrigger::window::LockMode;
use outrigger::{Class, Error};

use super::convert;
use crate::c::*;

pub trait Choice {
    fn to_c(self) -> c_int;
}

/// Constants after `|` are those that only one ABI has.
macro_rules! choices {
    ($($ty:ident or $class:ident { $($variant:ident $constant:ident $(| $abi:ident $also:pat)?,)* })*) => {$(
        impl Choice for $ty {
            fn to_c(self) -> c_int {
                match self {
                    $($ty::$variant => $constant,)*
                }
            }
        }

        convert! {
            (value: c_int, name) -> $ty {
                match value {
                    $($constant => Ok($ty::$variant), $(#[cfg($abi)] $also => Ok($ty::$variant),)?)*
                    _ => Err(unknown(Class::$class, name, value, &[$(stringify!($constant)),*])),
                }
            }
        }
    )*};
}

choices! {
    Order or Arg {
        C MPI_ORDER_C,
        Fortran MPI_ORDER_FORTRAN,
    }
    Distribution or Arg {
        Block MPI_DISTRIBUTE_BLOCK,
        Cyclic MPI_DISTRIBUTE_CYCLIC,
        None MPI_DISTRIBUTE_NONE,
    }
    TypeClass or Arg {
        Integer MPI_TYPECLASS_INTEGER,
        Real MPI_TYPECLASS_REAL,
        Complex MPI_TYPECLASS_COMPLEX,
    }
    SplitType or Arg {
        Shared MPI_COMM_TYPE_SHARED | openmpi OMPI_COMM_TYPE_BOARD | OMPI_COMM_TYPE_HOST,
        HardwareGuided MPI_COMM_TYPE_HW_GUIDED | mpich MPIX_COMM_TYPE_NEIGHBORHOOD,
        HardwareUnguided MPI_COMM_TYPE_HW_UNGUIDED,
        ResourceGuided MPI_COMM_TYPE_RESOURCE_GUIDED,
    }
    LockMode or Locktype {
        Shared MPI_LOCK_SHARED,
        Exclusive MPI_LOCK_EXCLUSIVE,
    }
    Comparison or Arg {
        Identical MPI_IDENT,
        Similar MPI_SIMILAR,
        Unequal MPI_UNEQUAL,
    }
    Combiner or Arg {
        Named MPI_COMBINER_NAMED,
        Dup MPI_COMBINER_DUP,
        Contiguous MPI_COMBINER_CONTIGUOUS,
        Vector MPI_COMBINER_VECTOR,
        Hvector MPI_COMBINER_HVECTOR,
        Indexed MPI_COMBINER_INDEXED,
        Hindexed MPI_COMBINER_HINDEXED,
        IndexedBlock MPI_COMBINER_INDEXED_BLOCK,
        HindexedBlock MPI_COMBINER_HINDEXED_BLOCK,
        Struct MPI_COMBINER_STRUCT,
        Subarray MPI_COMBINER_SUBARRAY,
        Darray MPI_COMBINER_DARRAY,
        F90Real MPI_COMBINER_F90_REAL,
        F90Complex MPI_COMBINER_F90_COMPLEX,
        F90Integer MPI_COMBINER_F90_INTEGER,
        Resized MPI_COMBINER_RESIZED,
    }
}

#[cold]
fn unknown(class: Class, name: &str, value: c_int, known: &[&str]) -> Error {
    Error::new(class, format!("{name} is {value}, not one of {}", known.join(", ")))
}
