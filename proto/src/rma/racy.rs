//! Copies to and from window memory, which other threads and processes may be accessing at the same time.
//!
//! MPI calls a program with conflicting accesses erroneous, but safe Rust can write one, so it must be harmless.
//! In Rust a race on a plain copy is undefined behaviour: the compiler may assume that no one else touches the bytes.
//! Here every load and store of the window is an instruction in inline assembly, or in a foreign function that the
//! compiler can't identify, so it assumes nothing. The processor gives each byte that is loaded some value that was
//! stored there, which is what relaxed atomic accesses promise. A race can therefore mix old and new bytes, and no
//! more; and the buffers that such bytes reach hold types for which any bytes are valid.

use std::arch::asm;
use std::ffi::c_void;
use std::ops::Range;

use crate::reduce::{Element, Kernel};

/// Up to this length, moving words is cheaper than a call.
pub(super) const SHORT_BYTES: usize = 64;

/// Copies `bytes` bytes. Others may read or write either side meanwhile.
///
/// # Safety
/// `from` must be valid for reading so many bytes, and `to` for writing them.
#[inline(always)]
pub unsafe fn racy_copy(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: each move lies within the first `bytes` bytes, and the module explains why a race is harmless.
    unsafe {
        match bytes {
            8 => move_word::<8>(from, to),
            9..=SHORT_BYTES => move_words::<8>(from, to, bytes),
            4..8 => move_words::<4>(from, to, bytes),
            2..4 => move_words::<2>(from, to, bytes),
            1 => move_word::<1>(from, to),
            _ => opaque_memmove(from, to, bytes),
        }
    }
}

/// As [`racy_copy`], of `count` runs. Each side is the address of its first run, and its stride.
///
/// # Safety
/// As there, for each run.
#[inline(never)]
pub unsafe fn racy_copy_strided(
    (mut from, from_stride): (*const u8, isize),
    (mut to, to_stride): (*mut u8, isize),
    bytes: usize,
    count: usize,
) {
    macro_rules! each {
        ($bytes:expr) => {{
            let mut copy_next = || {
                // SAFETY: the caller vouches for each run.
                unsafe { racy_copy(from, to, $bytes) };
                (from, to) = (from.wrapping_offset(from_stride), to.wrapping_offset(to_stride));
            };
            // The compiler unrolls no loop of unknown length around assembly.
            (0..count / 4).for_each(|_| (0..4).for_each(|_| copy_next()));
            (0..count % 4).for_each(|_| copy_next());
        }};
    }
    match bytes {
        4 => each!(4),
        8 => each!(8),
        16 => each!(16),
        _ => each!(bytes),
    }
}

/// As [`racy_copy`] of at least a word, but wherever it is stopped, no element of up to 8 bytes is half written.
///
/// # Safety
/// As for [`racy_copy`].
pub(super) unsafe fn copy_by_words(from: *const u8, to: *mut u8, bytes: usize) {
    assert!(bytes >= 8);
    // SAFETY: the caller's.
    unsafe { move_words::<8>(from, to, bytes) }
}

/// Computes `target[i] = target[i] op operand[i]` in place.
///
/// # Safety
/// As for the kernel, but others may put and get meanwhile. The compiler can't tell which function is called, and each kernel
/// takes any bytes for a value.
pub(super) unsafe fn update_in_place(mut kernel: Kernel, target: *mut u8, operand: *const u8, count: usize) {
    // SAFETY: the assembly is empty, and the caller vouches for the arrays.
    unsafe {
        asm!("/* {0} */", inout(reg) kernel, options(nostack, preserves_flags));
        kernel(target, operand, target, count);
    }
}

/// The last word may overlap the one before it.
///
/// # Safety
/// As for [`racy_copy`], and `bytes` is at least `WIDTH`.
#[inline(always)]
unsafe fn move_words<const WIDTH: usize>(from: *const u8, to: *mut u8, bytes: usize) {
    let (mut at, last) = (0, bytes - WIDTH);
    // SAFETY: no word starts after `last`.
    unsafe {
        while at < last {
            move_word::<WIDTH>(from.add(at), to.add(at));
            at += WIDTH;
        }
        move_word::<WIDTH>(from.add(last), to.add(last));
    }
}

/// One load and one store of 1, 2, 4 or 8 bytes, at any alignment.
///
/// # Safety
/// As for [`racy_copy`], of `WIDTH` bytes.
#[inline(always)]
unsafe fn move_word<const WIDTH: usize>(from: *const u8, to: *mut u8) {
    macro_rules! instructions {
        ($load:literal, $store:literal) => {
            asm!(
                $load,
                $store,
                from = in(reg) from,
                to = in(reg) to,
                word = out(reg) _,
                options(nostack, preserves_flags),
            )
        };
    }
    // SAFETY: the instructions touch only the bytes that the caller vouches for.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        match WIDTH {
            1 => instructions!("movzx {word:e}, byte ptr [{from}]", "mov [{to}], {word:l}"),
            2 => instructions!("movzx {word:e}, word ptr [{from}]", "mov [{to}], {word:x}"),
            4 => instructions!("mov {word:e}, [{from}]", "mov [{to}], {word:e}"),
            _ => instructions!("mov {word}, [{from}]", "mov [{to}], {word}"),
        }
        #[cfg(target_arch = "aarch64")]
        match WIDTH {
            1 => instructions!("ldrb {word:w}, [{from}]", "strb {word:w}, [{to}]"),
            2 => instructions!("ldrh {word:w}, [{from}]", "strh {word:w}, [{to}]"),
            4 => instructions!("ldr {word:w}, [{from}]", "str {word:w}, [{to}]"),
            _ => instructions!("ldr {word}, [{from}]", "str {word}, [{to}]"),
        }
    }
}

/// The C library's `memmove`. Called by its name, the compiler would treat it as a plain copy.
///
/// # Safety
/// As for [`racy_copy`].
#[inline(always)]
unsafe fn opaque_memmove(from: *const u8, to: *mut u8, bytes: usize) {
    let mut function: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void = libc::memmove;
    // SAFETY: the assembly is empty, so the function is still `memmove`, and the caller vouches for its arguments.
    unsafe {
        asm!("/* {0} */", inout(reg) function, options(nostack, preserves_flags));
        function(to.cast(), from.cast(), bytes);
    }
}

/// Updates elements that the processor can't update atomically, in a private copy. `update` gets the copy's address
/// and which of the `bytes` it holds, and tells whether to store it back.
///
/// # Safety
/// `target` must be valid for reading and writing `bytes` bytes, which are whole elements.
pub(super) unsafe fn update_in_copy(
    element: Element,
    target: *mut u8,
    bytes: usize,
    mut update: impl FnMut(*mut u8, Range<usize>) -> bool,
) {
    /// A multiple of every element's size.
    const STEP: usize = 2048;

    let mut words = [0_u64; STEP / 8 + 1];
    // It is misaligned as the target is, so that the update spends no time on atomic instructions.
    let copy = words.as_mut_ptr().cast::<u8>().wrapping_add(target.addr() % 8);
    for start in (0..bytes).step_by(STEP) {
        let (target, length) = (target.wrapping_add(start), STEP.min(bytes - start));
        // SAFETY: the caller vouches for the target, and the copy has room for a step.
        let store = |at: usize, bytes| unsafe { racy_copy(copy.add(at), target.add(at), bytes) };
        // SAFETY: as above.
        unsafe { racy_copy(target, copy, length) };
        match (update(copy, start..start + length), padded_value_size(element)) {
            (false, _) => {}
            (true, None) => store(0, length),
            (true, Some(value)) => (0..length).step_by(element.size()).for_each(|at| {
                store(at, value);
                store(at + element.size() / 2, size_of::<i32>());
            }),
        }
    }
}

/// For a pair of a value and an index that has padding, which may be another's data: the size of the value.
fn padded_value_size(element: Element) -> Option<usize> {
    match element {
        Element::ShortInt => Some(2),
        Element::DoubleInt | Element::LongInt | Element::LongDoubleInt => Some(element.size() / 2),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_any_length_and_alignment_moves_its_bytes_and_no_others() {
        let from: Vec<u8> = (1..=200).collect();
        for (bytes, skew) in (0..150).flat_map(|bytes| (0..9).map(move |skew| (bytes, skew))) {
            let (mut to, mut expected) = ([0; 200], [0; 200]);
            expected[skew..][..bytes].copy_from_slice(&from[3..][..bytes]);
            // SAFETY: both arrays are long enough.
            unsafe { racy_copy(from[3..].as_ptr(), to[skew..].as_mut_ptr(), bytes) };
            assert_eq!(to, expected);
        }
    }

    #[test]
    fn an_update_stores_back_no_padding() {
        let mut pairs = [0_u8; 16 * 300];
        let fill = |copy: *mut u8, part: Range<usize>| {
            // SAFETY: the copy holds the part.
            unsafe { copy.write_bytes(1, part.len()) };
            true
        };
        // SAFETY: the array is so many pairs.
        unsafe { update_in_copy(Element::DoubleInt, pairs.as_mut_ptr(), pairs.len(), fill) };
        assert!(pairs.chunks(16).all(|pair| pair[..12] == [1; 12] && pair[12..] == [0; 4]));
    }
}
