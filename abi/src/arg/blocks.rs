//! The buffers of collectives whose blocks differ: an address, counts, displacements and datatypes.

use std::ffi::{c_int, c_void};

use outrigger::{Class, Data, Datatype, Error, Result, Room, ensure};

use super::{Buffer, FromC, convert};
use crate::c::{Aint, Count, MPI_IN_PLACE};
use crate::handle::Handle;

/// An array of integers of any width, whose length the binding finds.
#[derive(Clone, Copy)]
pub enum Integers {
    Ints(*const c_int),
    Aints(*const Aint),
    Counts(*const Count),
}

/// Blocks that have not been checked, as only the root's may matter.
#[derive(Clone, Copy)]
pub struct Blocks {
    base: *const c_void,
    counts: Integers,
    displacements: Integers,
    datatypes: Datatypes,
}

#[derive(Clone, Copy)]
pub enum Datatypes {
    /// Displacements count its extent.
    One(Handle<Datatype>),
    /// Displacements count bytes.
    Each(*const Handle<Datatype>),
}

convert! {
    (first: *const c_int, _) -> Integers { Ok(Integers::Ints(first)) }
    (first: *const Aint, _) -> Integers { Ok(Integers::Aints(first)) }
    (first: *const Count, _) -> Integers { Ok(Integers::Counts(first)) }
    (datatype: Handle<Datatype>, _) -> Datatypes { Ok(Datatypes::One(datatype)) }
    (first: *const Handle<Datatype>, _) -> Datatypes { Ok(Datatypes::Each(first)) }
}

impl<C, D, T> FromC<(*const c_void, C, D, T)> for Blocks
where
    Integers: FromC<C> + FromC<D>,
    Datatypes: FromC<T>,
{
    unsafe fn from_c(parts: (*const c_void, C, D, T), name: &'static str) -> Result<Blocks> {
        let (base, counts, displacements, datatypes) = parts;
        // SAFETY: the caller's promise.
        unsafe {
            let (counts, displacements) = (FromC::from_c(counts, name)?, FromC::from_c(displacements, name)?);
            Ok(Blocks { base, counts, displacements, datatypes: FromC::from_c(datatypes, name)? })
        }
    }
}

impl<C, D, T> FromC<(*mut c_void, C, D, T)> for Blocks
where
    Blocks: FromC<(*const c_void, C, D, T)>,
{
    unsafe fn from_c(parts: (*mut c_void, C, D, T), name: &'static str) -> Result<Blocks> {
        // SAFETY: the caller's promise.
        unsafe { Blocks::from_c((parts.0.cast_const(), parts.1, parts.2, parts.3), name) }
    }
}

impl Integers {
    /// `length` is what MPI says that the array has.
    pub fn read<T>(self, length: usize, name: &'static str) -> Result<Vec<T>>
    where
        T: FromC<c_int> + FromC<Aint> + FromC<Count>,
    {
        // SAFETY: the program vouches for so many.
        unsafe {
            match self {
                Integers::Ints(first) => Vec::from_c((first, length), name),
                Integers::Aints(first) => Vec::from_c((first, length), name),
                Integers::Counts(first) => Vec::from_c((first, length), name),
            }
        }
    }
}

impl Blocks {
    pub fn is_in_place(self) -> bool {
        self.base.addr() == MPI_IN_PLACE
    }

    pub fn data(self, number: usize) -> Result<Vec<Data<'static>>> {
        self.each(number, Buffer::data)
    }

    pub fn rooms(self, number: usize) -> Result<Vec<Room<'static>>> {
        self.each(number, Buffer::room)
    }

    fn each<T>(self, number: usize, check: impl Fn(Buffer) -> Result<T>) -> Result<Vec<T>> {
        ensure!(!self.is_in_place() || number == 0, Buffer, "MPI_IN_PLACE cannot be used here");
        let counts = self.counts.read::<usize>(number, "a count")?;
        let displacements = self.displacements.read::<isize>(number, "a displacement")?;
        let (unit, datatypes) = match self.datatypes {
            Datatypes::One(datatype) if counts.iter().all(|&count| count == 0) => (1, vec![datatype; number]),
            Datatypes::One(datatype) => (datatype.get()?.extent(), vec![datatype; number]),
            // SAFETY: the program vouches for a datatype for each block.
            Datatypes::Each(first) => (1, unsafe { Vec::from_c((first, number), "the array of datatypes") }?),
        };
        let block = |at: usize| {
            if counts[at] == 0 {
                return check(Buffer::nothing());
            }
            let beyond = || Error::new(Class::Arg, format!("displacement {at} is beyond all memory"));
            let offset = displacements[at].checked_mul(unit).ok_or_else(beyond)?;
            check(Buffer::new(self.base.wrapping_byte_offset(offset), counts[at], datatypes[at]))
        };
        (0..number).map(block).collect()
    }
}
