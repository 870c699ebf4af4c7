//! Making, querying and decoding datatypes.

use std::borrow::Cow;
use std::ffi::{c_int, c_void};

use outrigger::datatype::{Contents, Distribution, Envelope, Integer, Order, TypeClass};
use outrigger::{Datatype, Result, ensure};

use crate::arg::{Choice, New, OrUndefined, Out, OutNumber, Outs, Text};
use crate::c::{Aint, Count, MPI_DISTRIBUTE_DFLT_DARG, MPI_MAX_OBJECT_NAME, MPI_UNDEFINED};
use crate::handle::{Handle, Shared};

type Old = Handle<Datatype>;

fn made(datatype: Result<Datatype>, new: New<Datatype>, large: bool) -> Result<()> {
    new.set(if large { datatype?.with_large_counts() } else { datatype? }.hold()?)
}

/// An old datatype. In MPICH's ABI it may be null, unless the new one `has_items` of it.
fn placed<'a>(old: Old, has_items: bool) -> Result<&'a Datatype> {
    if cfg!(mpich) && old.is_null() && !has_items { Ok(Datatype::byte()) } else { old.get() }
}

pub fn type_contiguous(count: usize, old: Old, new: New<Datatype>, large: bool) -> Result<()> {
    made(Datatype::contiguous(count, placed(old, count > 0)?), new, large)
}

pub fn type_vector(
    count: usize,
    length: usize,
    stride: isize,
    old: Old,
    new: New<Datatype>,
    large: bool,
) -> Result<()> {
    made(Datatype::vector(count, length, stride, placed(old, count > 0 && length > 0)?), new, large)
}

pub fn type_create_hvector(
    count: usize,
    length: usize,
    stride: isize,
    old: Old,
    new: New<Datatype>,
    large: bool,
) -> Result<()> {
    made(Datatype::hvector(count, length, stride, placed(old, count > 0 && length > 0)?), new, large)
}

pub fn type_indexed(
    lengths: Vec<usize>,
    at: Vec<isize>,
    old: Old,
    new: New<Datatype>,
    large: bool,
) -> Result<()> {
    made(Datatype::indexed(&lengths, &at, placed(old, lengths.iter().any(|&length| length > 0))?), new, large)
}

pub fn type_create_hindexed(
    lengths: Vec<usize>,
    at: Vec<isize>,
    old: Old,
    new: New<Datatype>,
    large: bool,
) -> Result<()> {
    made(
        Datatype::hindexed(&lengths, &at, placed(old, lengths.iter().any(|&length| length > 0))?),
        new,
        large,
    )
}

pub fn type_create_indexed_block(
    length: usize,
    at: Vec<isize>,
    old: Old,
    new: New<Datatype>,
    large: bool,
) -> Result<()> {
    made(Datatype::indexed_block(length, &at, placed(old, length > 0 && !at.is_empty())?), new, large)
}

pub fn type_create_hindexed_block(
    length: usize,
    at: Vec<isize>,
    old: Old,
    new: New<Datatype>,
    large: bool,
) -> Result<()> {
    made(Datatype::hindexed_block(length, &at, placed(old, length > 0 && !at.is_empty())?), new, large)
}

pub fn type_create_struct(
    lengths: Vec<usize>,
    at: Vec<isize>,
    types: Vec<Old>,
    new: New<Datatype>,
    large: bool,
) -> Result<()> {
    let types = types.into_iter().zip(&lengths).map(|(old, &length)| placed(old, length > 0).cloned());
    made(Datatype::structure(&lengths, &at, &types.collect::<Result<Vec<_>>>()?), new, large)
}

pub fn type_create_subarray(
    sizes: Vec<usize>,
    subsizes: Vec<usize>,
    starts: Vec<usize>,
    order: Order,
    old: &Datatype,
    new: New<Datatype>,
    large: bool,
) -> Result<()> {
    made(Datatype::subarray(&sizes, &subsizes, &starts, order, old), new, large)
}

pub fn type_create_darray(
    size: usize,
    rank: usize,
    sizes: Vec<usize>,
    kinds: Vec<Distribution>,
    lengths: &[c_int],
    grid: Vec<usize>,
    order: Order,
    old: &Datatype,
    new: New<Datatype>,
    large: bool,
) -> Result<()> {
    // The client refuses a length of 0 wherever the length matters.
    let length = |&length: &c_int| (length != MPI_DISTRIBUTE_DFLT_DARG).then_some(length.max(0) as usize);
    let distributions: Vec<_> = kinds.into_iter().zip(lengths.iter().map(length)).collect();
    made(Datatype::darray(size, rank, &sizes, &distributions, &grid, order, old), new, large)
}

pub fn type_create_resized(
    old: &Datatype,
    lb: isize,
    extent: isize,
    new: New<Datatype>,
    large: bool,
) -> Result<()> {
    made(Datatype::resized(lb, extent, old), new, large)
}

pub fn type_dup(old: &Datatype, new: New<Datatype>) -> Result<()> {
    new.set(Handle::NULL)?;
    new.set(old.dup()?.hold()?)
}

pub fn type_commit(datatype: New<Datatype>) -> Result<()> {
    datatype.get().get().map(Datatype::commit)
}

pub fn type_free(handle: New<Datatype>) -> Result<()> {
    let datatype = handle.get().get()?;
    if cfg!(mpich) && datatype.is_predefined() && datatype.as_named().is_none() {
        // MPICH lets a program free the Fortran 90 types.
        return handle.set(Handle::NULL);
    }
    ensure!(!datatype.is_predefined(), Type, "{datatype:?} is predefined, and cannot be freed");
    if datatype.is_held_once() {
        datatype.attributes().clear(datatype)?;
    }
    Datatype::release(handle.get())?;
    handle.set(Handle::NULL)
}

pub fn type_match_size(class: TypeClass, size: usize, found: New<Datatype>) -> Result<()> {
    found.set(Datatype::match_size(class, size)?.hold()?)
}

pub fn type_get_value_index(value: &Datatype, index: &Datatype, pair: New<Datatype>) -> Result<()> {
    pair.set(Datatype::value_index(value, index).map_or(Ok(Handle::NULL), Datatype::hold)?)
}

pub fn type_create_f90_integer(range: c_int, new: New<Datatype>) -> Result<()> {
    new.set(Datatype::f90_integer(range)?.hold()?)
}

pub fn type_create_f90_real(
    precision: OrUndefined<c_int>,
    range: OrUndefined<c_int>,
    new: New<Datatype>,
) -> Result<()> {
    new.set(Datatype::f90_real(precision.0, range.0)?.hold()?)
}

pub fn type_create_f90_complex(
    precision: OrUndefined<c_int>,
    range: OrUndefined<c_int>,
    new: New<Datatype>,
) -> Result<()> {
    new.set(Datatype::f90_complex(precision.0, range.0)?.hold()?)
}

pub fn type_size(datatype: &Datatype, size: OutNumber) -> Result<()> {
    size.set_or_undefined(Some(datatype.size()))
}

pub fn type_get_extent(datatype: &Datatype, lb: OutNumber, extent: OutNumber) -> Result<()> {
    lb.set(datatype.lb())?;
    extent.set(datatype.extent())
}

pub fn type_get_true_extent(datatype: &Datatype, lb: OutNumber, extent: OutNumber) -> Result<()> {
    lb.set(datatype.true_lb())?;
    extent.set(datatype.true_extent())
}

pub fn type_set_name(datatype: &Datatype, name: Cow<str>) -> Result<()> {
    datatype.set_name(name.trim_end_matches(' '));
    Ok(())
}

pub fn type_get_name(
    datatype: Handle<Datatype>,
    name: Text<MPI_MAX_OBJECT_NAME>,
    length: Out<c_int>,
) -> Result<()> {
    name.set_with_length(&datatype.name_by(Datatype::name)?, length)
}

/// The envelope of a datatype that the calls without large counts can decode.
fn narrow_envelope(datatype: &Datatype) -> Result<Envelope> {
    let envelope = datatype.envelope();
    ensure!(
        envelope.large_counts == 0,
        Type,
        "a _c call made this datatype, so only a _c call can decode it"
    );
    Ok(envelope)
}

pub fn type_get_envelope(
    datatype: &Datatype,
    integers: OutNumber,
    addresses: OutNumber,
    datatypes: OutNumber,
    combiner: Out<c_int>,
) -> Result<()> {
    report(narrow_envelope(datatype)?, integers, addresses, datatypes, combiner)
}

pub fn type_get_envelope_c(
    datatype: &Datatype,
    integers: OutNumber,
    addresses: OutNumber,
    large_counts: OutNumber,
    datatypes: OutNumber,
    combiner: Out<c_int>,
) -> Result<()> {
    large_counts.set_size(datatype.envelope().large_counts)?;
    report(datatype.envelope(), integers, addresses, datatypes, combiner)
}

fn report(
    envelope: Envelope,
    integers: OutNumber,
    addresses: OutNumber,
    datatypes: OutNumber,
    combiner: Out<c_int>,
) -> Result<()> {
    integers.set_size(envelope.integers)?;
    addresses.set_size(envelope.addresses)?;
    datatypes.set_size(envelope.datatypes)?;
    combiner.set(envelope.combiner.to_c())
}

pub fn type_get_contents(
    datatype: &Datatype,
    integers: Outs<c_int>,
    addresses: Outs<Aint>,
    datatypes: Outs<Handle<Datatype>>,
) -> Result<()> {
    narrow_envelope(datatype)?;
    decode(datatype.contents()?, integers, addresses, datatypes)
}

pub fn type_get_contents_c(
    datatype: &Datatype,
    integers: Outs<c_int>,
    addresses: Outs<Aint>,
    large_counts: Outs<Count>,
    datatypes: Outs<Handle<Datatype>>,
) -> Result<()> {
    let contents = datatype.contents()?;
    large_counts.check(contents.large_counts.len())?;
    large_counts.fill(contents.large_counts.iter().map(|&count| count as Count));
    decode(contents, integers, addresses, datatypes)
}

fn decode(
    contents: Contents,
    integers: Outs<c_int>,
    addresses: Outs<Aint>,
    datatypes: Outs<Handle<Datatype>>,
) -> Result<()> {
    integers.check(contents.integers.len())?;
    addresses.check(contents.addresses.len())?;
    datatypes.check(contents.datatypes.len())?;
    integers.fill(contents.integers.into_iter().map(|integer| match integer {
        Integer::Value(value) => value as c_int,
        Integer::Order(order) => order.to_c(),
        Integer::Distribution(distribution) => distribution.to_c(),
        Integer::DefaultBlock => MPI_DISTRIBUTE_DFLT_DARG,
        Integer::Undefined => MPI_UNDEFINED,
    }));
    addresses.fill(contents.addresses);
    datatypes.fill(contents.datatypes.iter().map(Datatype::hold).collect::<Result<Vec<_>>>()?);
    Ok(())
}

pub fn get_address(location: *const c_void, address: Out<Aint>) -> Result<()> {
    address.set(location as Aint)
}

pub fn aint_add(base: Aint, displacement: Aint) -> Aint {
    base.wrapping_add(displacement)
}

pub fn aint_diff(first: Aint, second: Aint) -> Aint {
    first.wrapping_sub(second)
}
