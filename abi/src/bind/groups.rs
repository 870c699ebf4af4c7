//! Groups.

use std::ffi::c_int;

use outrigger::{Group, Result};

use crate::arg::{Choice, New, Out, Outs};
use crate::c::{MPI_PROC_NULL, MPI_UNDEFINED};
use crate::handle::{Handle, Shared};

pub fn group_size(group: &Group, size: Out<c_int>) -> Result<()> {
    size.set_size(group.size())
}

pub fn group_rank(group: &Group, rank: Out<c_int>) -> Result<()> {
    rank.set_or_undefined(outrigger::rank_in(group))
}

pub fn group_translate_ranks(from: &Group, ranks: Vec<c_int>, to: &Group, out: Outs<c_int>) -> Result<()> {
    let translate = |rank| match rank {
        MPI_PROC_NULL => Ok(rank),
        _ => Ok(from.translate(rank as usize, to)?.map_or(MPI_UNDEFINED, |rank| rank as c_int)),
    };
    out.fill(ranks.into_iter().map(translate).collect::<Result<Vec<_>>>()?);
    Ok(())
}

pub fn group_compare(first: &Group, second: &Group, result: Out<c_int>) -> Result<()> {
    result.set(first.compare(second).to_c())
}

pub fn group_union(first: &Group, second: &Group, new: New<Group>) -> Result<()> {
    new.put_group(first.union(second)?)
}

pub fn group_intersection(first: &Group, second: &Group, new: New<Group>) -> Result<()> {
    new.put_group(first.intersection(second)?)
}

pub fn group_difference(first: &Group, second: &Group, new: New<Group>) -> Result<()> {
    new.put_group(first.difference(second)?)
}

pub fn group_incl(group: &Group, ranks: Vec<usize>, new: New<Group>) -> Result<()> {
    new.put_group(group.incl(&ranks)?)
}

pub fn group_excl(group: &Group, ranks: Vec<usize>, new: New<Group>) -> Result<()> {
    new.put_group(group.excl(&ranks)?)
}

pub fn group_range_incl(group: &Group, ranges: Vec<(isize, isize, isize)>, new: New<Group>) -> Result<()> {
    new.put_group(group.range_incl(&ranges)?)
}

pub fn group_range_excl(group: &Group, ranges: Vec<(isize, isize, isize)>, new: New<Group>) -> Result<()> {
    new.put_group(group.range_excl(&ranges)?)
}

/// Constructors return `MPI_GROUP_EMPTY`, so programs free it.
pub fn group_free(group: New<Group>) -> Result<()> {
    let handle = group.get();
    if handle.is_predefined() || handle.get()?.has(handle) {
        Group::release(handle).and_then(|()| group.set(Handle::NULL))
    } else {
        group.take().map(drop)
    }
}
