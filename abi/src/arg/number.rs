//! Integers. A `usize` must not be negative, and the argument's name gives the class of that error.

use std::ffi::c_int;

use outrigger::{Class, Error};

use super::convert;
use crate::c::{Aint, Count, MPI_UNDEFINED};

macro_rules! integers {
    ($($c:ty)*) => {$(
        convert! {
            (value: $c, _) -> isize { Ok(value as isize) }
            (value: $c, name) -> usize { usize::try_from(value).map_err(|_| negative(value as i64, name)) }
        }
    )*};
}

integers!(c_int Aint Count);

convert! {
    (value: c_int, _) -> c_int { Ok(value) }
    (value: c_int, _) -> bool { Ok(value != 0) }
    (value: c_int, _) -> Option<c_int> { Ok((value != MPI_UNDEFINED).then_some(value)) }
    ([first, last, stride]: [c_int; 3], _) -> (isize, isize, isize) {
        Ok((first as isize, last as isize, stride as isize))
    }
}

#[cold]
pub(super) fn negative(value: i64, name: &str) -> Error {
    let class = match name {
        _ if name.contains("count") => Class::Count,
        _ if name.contains("rank") || name.ends_with("leader") => Class::Rank,
        "dest" | "source" | "sources" | "destinations" | "edges" => Class::Rank,
        "dims" | "ndims" | "direction" => Class::Dims,
        "disp_unit" | "target_disp" => Class::Disp,
        "root" => Class::Root,
        "size" => Class::Size,
        _ => Class::Arg,
    };
    Error::new(class, format!("{name} cannot be {value}"))
}
