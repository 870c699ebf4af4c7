//! Integers. A `usize` must not be negative, and the argument's name gives the class of that error.

use std::ffi::c_int;

use outrigger::{Class, Error, Peer, Root};

use super::convert;
use crate::c::{Aint, Count, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_PROC_NULL, MPI_ROOT, MPI_UNDEFINED};

macro_rules! integers {
    ($($c:ty)*) => {$(
        convert! {
            (value: $c, _) -> isize { Ok(value as isize) }
            (value: $c, name) -> usize { usize::try_from(value).map_err(|_| negative(value as i64, name)) }
        }
    )*};
}

integers!(c_int Aint Count);

/// A value, or `None` for `MPI_UNDEFINED`.
pub struct OrUndefined<T>(pub Option<T>);

/// The tag of a receive, or `None` for any.
pub struct Tag(pub Option<c_int>);

convert! {
    (tag: c_int, _) -> Tag { Ok(Tag((tag != MPI_ANY_TAG).then_some(tag))) }
    (rank: c_int, name) -> Peer {
        match rank {
            0.. => Ok(Peer::Rank(rank as usize)),
            MPI_ANY_SOURCE => Ok(Peer::Any),
            MPI_PROC_NULL => Ok(Peer::Null),
            _ => Err(negative(rank.into(), name)),
        }
    }
    (root: c_int, name) -> Root {
        match root {
            MPI_ROOT => Ok(Root::Here),
            MPI_PROC_NULL => Ok(Root::Beside),
            _ => usize::from_c(root, name).map(Root::Rank),
        }
    }
    // A colour or a weight. MPICH takes negative ones.
    (value: c_int, name) -> u32 {
        if value >= 0 || cfg!(mpich) { Ok(value as u32) } else { Err(negative(value.into(), name)) }
    }
    (value: c_int, _) -> c_int { Ok(value) }
    (value: c_int, _) -> bool { Ok(value != 0) }
    [T: super::FromC<c_int>] (value: c_int, name) -> OrUndefined<T> {
        (value != MPI_UNDEFINED).then(|| T::from_c(value, name)).transpose().map(OrUndefined)
    }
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

/// A file descriptor of the program.
pub struct Descriptor<'a>(pub std::os::fd::BorrowedFd<'a>);

convert! {
    (number: c_int, name) -> Descriptor<'_> {
        usize::from_c(number, name).map(|_| Descriptor(std::os::fd::BorrowedFd::borrow_raw(number)))
    }
}
