//! Arrays. One of no elements may be a null pointer.

use std::mem::MaybeUninit;
use std::slice;

use outrigger::{Result, ensure};

use super::{FromC, convert, present};

/// An array for results.
pub struct Outs<'a, T>(&'a mut [MaybeUninit<T>], &'static str);

/// An array whose length is not an argument, or that a call may ignore.
pub struct Array<C>(*mut C, &'static str);

convert! {
    [C] (first: *const C, name) -> Array<C> { Ok(Array(first.cast_mut(), name)) }
    [C] (first: *mut C, name) -> Array<C> { Ok(Array(first, name)) }
    [T] ((first, length): (*const T, usize), name) -> &[T] {
        Ok(if length == 0 { &[] } else { slice::from_raw_parts(present(first.cast_mut(), name)?.as_ptr(), length) })
    }
    [T] ((first, length): (*mut T, usize), name) -> &mut [T] {
        Ok(if length == 0 { &mut [] } else { slice::from_raw_parts_mut(present(first, name)?.as_ptr(), length) })
    }
    [T] ((first, length): (*mut T, usize), name) -> Outs<'_, T> {
        Ok(Outs(FromC::from_c((first.cast::<MaybeUninit<T>>(), length), name)?, name))
    }
    [C: Copy, T: FromC<C>] (array: (*const C, usize), name) -> Vec<T> {
        <&[C]>::from_c(array, name)?.iter().map(|&value| T::from_c(value, name)).collect()
    }
    [C: Copy, T: FromC<C>] ((first, length): (*mut C, usize), name) -> Vec<T> {
        Vec::from_c((first.cast_const(), length), name)
    }
}

impl<T> Outs<'_, T> {
    pub fn capacity(&self) -> usize {
        self.0.len()
    }

    /// Refuses an array that is too short for `length` results.
    pub fn check(&self, length: usize) -> Result<()> {
        ensure!(length <= self.0.len(), Arg, "{} has room for {} of {length} values", self.1, self.0.len());
        Ok(())
    }

    #[inline(always)]
    pub fn set(&mut self, index: usize, value: T) {
        self.0[index].write(value);
    }

    /// Stores as many values as fit.
    pub fn fill(self, values: impl IntoIterator<Item = T>) {
        for (place, value) in self.0.iter_mut().zip(values) {
            place.write(value);
        }
    }
}

impl<C: Copy> Array<C> {
    /// Whether it is one of the ABI's constant pointers.
    pub fn is(&self, constant: usize) -> bool {
        self.0.addr() == constant
    }

    /// Its elements, converted. `length` is what MPI says it has.
    pub fn read<T: FromC<C>>(&self, length: usize) -> Result<Vec<T>> {
        // SAFETY: the conversion's promise.
        unsafe { Vec::from_c((self.0, length), self.1) }
    }

    /// An output as room for results. `length` is what MPI says it has.
    pub fn outs(&self, length: usize) -> Result<Outs<'_, C>> {
        // SAFETY: the conversion's promise.
        unsafe { Outs::from_c((self.0, length), self.1) }
    }
}
