//! MPI's portable representation: big-endian, with no padding, and `long double` as an IEEE quad.
//!
//! A value too wide for its external size keeps its low bytes, as the standard allows.

use super::{Datatype, Element, Named};
use crate::Result;

const _: () = assert!(cfg!(target_endian = "little"));

/// Items are converted through a buffer of about this size.
const CHUNK_BYTES: usize = 32 << 10;

impl Datatype {
    /// `MPI_Pack_external_size`: the bytes that `count` items take in external32.
    pub fn external32_size(&self, count: usize) -> Result<usize> {
        self.pack_size(count)?;
        self.total(self.inner().map.external_size, count)
    }

    /// `MPI_Pack_external`: appends `count` items to `out` at `position`, and advances that.
    ///
    /// # Safety
    /// The items must be readable and lie apart from `out`.
    pub unsafe fn pack_external32(
        &self,
        base: *const u8,
        count: usize,
        out: &mut [u8],
        position: &mut usize,
    ) -> Result<()> {
        let place = self.claim(self.external32_size(count)?, out.len(), position)?;
        let mut out = &mut out[place];
        self.in_chunks(count, |position, items, chunk| {
            // SAFETY: the caller's promise.
            unsafe { self.pack(base, count, position, chunk) };
            self.numbers(items, chunk, |named, native, size| {
                if is_x87(named) {
                    rewrite(native, x87_to_quad);
                }
                let external = out.split_off_mut(..size).expect("the whole size was claimed");
                external.copy_from_slice(&native[..size]);
                external.reverse();
            });
        });
        Ok(())
    }

    /// `MPI_Unpack_external`: takes `count` items from `data` at `position`, and advances that.
    ///
    /// # Safety
    /// The items must be writable and lie apart from `data`.
    pub unsafe fn unpack_external32(
        &self,
        base: *mut u8,
        count: usize,
        data: &[u8],
        position: &mut usize,
    ) -> Result<()> {
        let mut data = &data[self.claim(self.external32_size(count)?, data.len(), position)?];
        self.in_chunks(count, |position, items, chunk| {
            self.decode_external32(items, &mut data, chunk);
            // SAFETY: the caller's promise.
            unsafe { self.unpack(base, count, position, chunk) };
        });
        Ok(())
    }

    /// Converts up to `items` items from the front of `data` into their packed native form, and advances `data`. It
    /// stops at a number that `data` holds only in part. Returns how many bytes of `packed` it has filled.
    pub(crate) fn decode_external32(&self, items: usize, data: &mut &[u8], packed: &mut [u8]) -> usize {
        let mut filled = 0;
        self.numbers(items, packed, |named, native, size| {
            let Some(external) = data.split_off(..size) else { return *data = &[] };
            native.fill(if named == Named::Long && external[0] >= 0x80 { 0xff } else { 0 });
            native[..size].copy_from_slice(external);
            native[..size].reverse();
            if is_x87(named) {
                rewrite(native, quad_to_x87);
            }
            filled += native.len();
        });
        filled
    }

    /// Calls `convert(position, items, chunk)` on consecutive runs of whole items, with a buffer of their packed size.
    fn in_chunks(&self, count: usize, mut convert: impl FnMut(usize, usize, &mut [u8])) {
        let Some(fit) = CHUNK_BYTES.checked_div(self.size()) else { return };
        let step = fit.min(count).max(1);
        let mut chunk = vec![0; step.min(count) * self.size()];
        for done in (0..count).step_by(step) {
            let items = step.min(count - done);
            convert(done * self.size(), items, &mut chunk[..items * self.size()]);
        }
    }

    /// Calls `visit(type, bytes, external size)` on each number of some packed items.
    fn numbers(&self, items: usize, mut packed: &mut [u8], mut visit: impl FnMut(Named, &mut [u8], usize)) {
        self.signature(items, &mut |named, count| {
            let size = named.element().size();
            let stretch = packed.split_off_mut(..size * count).expect("a signature adds up to the size");
            for number in stretch.chunks_exact_mut(size / named.numbers()) {
                visit(named, number, named.external_size() / named.numbers());
            }
        });
    }
}

fn is_x87(named: Named) -> bool {
    cfg!(target_arch = "x86_64")
        && matches!(named.element(), Element::LongDouble | Element::ComplexLongDouble)
}

fn rewrite(number: &mut [u8], convert: fn(u128) -> u128) {
    let number: &mut [u8; 16] = number.try_into().expect("a long double has 16 bytes");
    *number = convert(u128::from_le_bytes(*number)).to_le_bytes();
}

/// The two formats have the same sign and exponent. A quad has this many more bits of fraction, and
/// does not store the leading one.
const EXTRA_BITS: u32 = 112 - 63;
const LEADING_ONE: u128 = 1 << 63;
const MAX_EXPONENT: u128 = 0x7fff;

fn x87_to_quad(bits: u128) -> u128 {
    ((bits >> 64) << 112) | ((bits % LEADING_ONE) << EXTRA_BITS)
}

fn quad_to_x87(bits: u128) -> u128 {
    let (sign, magnitude) = (bits >> 127, bits & (u128::MAX >> 1));
    let rounded = if magnitude > MAX_EXPONENT << 112 {
        // A NaN must not lose all of its fraction.
        (magnitude >> EXTRA_BITS) | (LEADING_ONE >> 1)
    } else {
        // To the nearest, and ties to even. A carry runs on into the exponent.
        (magnitude + (1 << (EXTRA_BITS - 1)) - 1 + ((magnitude >> EXTRA_BITS) & 1)) >> EXTRA_BITS
    };
    let (exponent, fraction) = (rounded / LEADING_ONE, rounded % LEADING_ONE);
    (sign << 79) | (exponent << 64) | if exponent == 0 { fraction } else { LEADING_ONE | fraction }
}
