//! Copies of bytes that another core has written, or is about to read.
//!
//! On AMD's processors only a few cores share a cache. Between the others, a line passes sooner through memory than from cache
//! to cache, and at some alignments the C library's string instruction takes several times as long as plain vector moves. Everywhere else these
//! functions are the C library's copy.

/// Whether this is such a processor.
#[inline]
pub fn has_split_caches() -> bool {
    #[cfg(target_arch = "x86_64")]
    return *x86::IS_AMD;
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// A copy that is worth a call.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline]
pub unsafe fn copy_long(from: *const u8, to: *mut u8, bytes: usize) {
    // Outside this range the C library uses vector moves too.
    #[cfg(target_arch = "x86_64")]
    if (2 << 10..=1 << 20).contains(&bytes) && has_split_caches() {
        // SAFETY: the caller's, and the processor has AVX2.
        return unsafe { x86::copy::<false>(from, to, bytes) };
    }
    // SAFETY: the caller's.
    unsafe { from.copy_to_nonoverlapping(to, bytes) }
}

/// Leaves the bytes in memory and in no cache. They are there before any later store of this thread.
#[inline]
pub fn copy_past_caches(from: &[u8], to: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if from.len() == to.len() && from.len() >= 2 * x86::LINE && has_split_caches() {
        // SAFETY: the slices are apart and that long, and the processor has AVX2.
        return unsafe { x86::copy::<true>(from.as_ptr(), to.as_mut_ptr(), from.len()) };
    }
    to.copy_from_slice(from)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;
    use std::arch::x86_64::__cpuid;
    use std::sync::LazyLock;

    pub const LINE: usize = 64;

    pub static IS_AMD: LazyLock<bool> =
        LazyLock::new(|| __cpuid(0).ebx.to_le_bytes() == *b"Auth" && is_x86_feature_detected!("avx2"));

    /// # Safety
    /// As for [`super::copy_long`], of at least two lines, on a processor with AVX2.
    pub unsafe fn copy<const PAST_CACHES: bool>(from: *const u8, to: *mut u8, bytes: usize) {
        let head = to.addr().wrapping_neg() % LINE;
        let end = head + (bytes - head) / LINE * LINE;
        macro_rules! lines {
            ($store:literal, $last:literal) => {
                asm!(
                    "2:",
                    "vmovdqu ymm0, [rsi + rcx]",
                    "vmovdqu ymm1, [rsi + rcx + 32]",
                    concat!($store, " [rdi + rcx], ymm0"),
                    concat!($store, " [rdi + rcx + 32], ymm1"),
                    "add rcx, 64",
                    "cmp rcx, rdx",
                    "jb 2b",
                    "vzeroupper",
                    $last,
                    in("rsi") from,
                    in("rdi") to,
                    in("rdx") end,
                    in("rcx") head,
                    clobber_abi("C"),
                    options(nostack),
                )
            };
        }
        // SAFETY: the three parts are the bytes that the caller vouches for, and the loop has at least one whole line of `to`.
        unsafe {
            from.add(end).copy_to_nonoverlapping(to.add(end), bytes - end);
            if PAST_CACHES {
                lines!("vmovntdq", "sfence")
            } else {
                lines!("vmovdqa", "")
            }
            from.copy_to_nonoverlapping(to, head);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_any_length_and_alignment_moves_its_bytes_and_no_others() {
        let from: Vec<u8> = (0..2400).map(|at| (at % 251 + 1) as u8).collect();
        for (bytes, skew) in
            (100..200).chain(2040..2120).flat_map(|bytes| (0..65).map(move |skew| (bytes, skew)))
        {
            let [mut long, mut past, mut expected] = [[0; 2400]; 3];
            expected[skew..][..bytes].copy_from_slice(&from[3..][..bytes]);
            // SAFETY: both arrays are long enough.
            unsafe { copy_long(from[3..].as_ptr(), long[skew..].as_mut_ptr(), bytes) };
            copy_past_caches(&from[3..][..bytes], &mut past[skew..][..bytes]);
            assert!(long == expected && past == expected, "{bytes} bytes, skewed by {skew}");
        }
    }
}
