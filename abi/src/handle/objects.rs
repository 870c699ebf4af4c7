//! The objects whose addresses are Open MPI's predefined handles.

#![allow(non_upper_case_globals)]

use super::address::Address as Word;

/// Past the number, only Open MPI's C++ library reads or writes it.
#[repr(C, align(32))]
pub union Padded<const BYTES: usize> {
    words: [u32; 1],
    bytes: [u8; BYTES],
}

impl<const BYTES: usize> Padded<BYTES> {
    const fn new(number: u32) -> Self {
        let mut padded = Padded { bytes: [0; BYTES] };
        padded.words = [number];
        padded
    }
}

pub const KEY: &[Word] = &[];

include!(concat!(env!("OUT_DIR"), "/objects.rs"));
