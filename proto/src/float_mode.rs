//! A thread's floating-point mode: how it rounds, and whether it flushes subnormal numbers to zero.
//!
//! Whichever thread or daemon reduces on a program's behalf does so in the mode of the thread that asked,
//! so that the result does not depend on who was first to the work. Traps are no part of the mode.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Any byte is a valid mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct FloatMode(u8);

impl FloatMode {
    /// That of the calling thread.
    #[inline]
    pub fn current() -> FloatMode {
        FloatMode(arch::get())
    }

    /// Does `work` in this mode. The compiler keeps only arithmetic on memory within it, as a kernel's is.
    #[inline]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(u8);

        impl Drop for Restore {
            fn drop(&mut self) {
                arch::set(self.0);
            }
        }

        let former = arch::get();
        let _restore = (former != self.0).then(|| {
            arch::set(self.0);
            Restore(former)
        });
        work()
    }
}

/// The low four bits are the x87 unit's precision and rounding. Then come SSE's denormals-are-zero,
/// rounding and flush-to-zero.
#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::asm;

    const X87: u16 = 0x0f00;
    const DENORMALS_ARE_ZERO: u32 = 0x0040;
    const ROUNDING_AND_FLUSHING: u32 = 0xe000;

    #[inline]
    fn registers() -> (u32, u16) {
        let (mut sse, mut x87) = (0u32, 0u16);
        // SAFETY: each instruction stores a control register into a variable of its size.
        unsafe {
            asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &mut sse, in(reg) &mut x87, options(nostack, preserves_flags));
        }
        (sse, x87)
    }

    #[inline]
    pub fn get() -> u8 {
        let (sse, x87) = registers();
        ((x87 & X87) >> 8) as u8
            | ((sse & DENORMALS_ARE_ZERO) >> 2 | (sse & ROUNDING_AND_FLUSHING) >> 8) as u8
    }

    #[cold]
    pub fn set(mode: u8) {
        let (sse, x87) = registers();
        let sse = sse & !(DENORMALS_ARE_ZERO | ROUNDING_AND_FLUSHING)
            | u32::from(mode) << 2 & DENORMALS_ARE_ZERO
            | u32::from(mode) << 8 & ROUNDING_AND_FLUSHING;
        let x87 = x87 & !X87 | u16::from(mode) << 8 & X87;
        // SAFETY: no reserved bit and no trap changes.
        unsafe { asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &sse, in(reg) &x87, options(nostack)) };
    }
}

/// Bits 19 to 26 of FPCR, which hold the rounding, both kinds of flush-to-zero, and default NaN.
#[cfg(target_arch = "aarch64")]
mod arch {
    use std::arch::asm;

    const SHIFT: u32 = 19;
    const MODE: u64 = 0b1111_1001 << SHIFT;

    #[inline]
    fn register() -> u64 {
        let control;
        // SAFETY: it only reads the register.
        unsafe { asm!("mrs {}, fpcr", out(reg) control, options(nostack, preserves_flags)) };
        control
    }

    #[inline]
    pub fn get() -> u8 {
        ((register() & MODE) >> SHIFT) as u8
    }

    #[cold]
    pub fn set(mode: u8) {
        let control = register() & !MODE | u64::from(mode) << SHIFT & MODE;
        // SAFETY: no reserved bit and no trap changes.
        unsafe { asm!("msr fpcr, {}", in(reg) control, options(nostack)) };
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn every_mode_holds_for_its_work_and_no_longer() {
        let usual = FloatMode::current();
        for mode in (0..=u8::MAX).map(FloatMode) {
            assert_eq!(mode.run(FloatMode::current), mode);
            assert_eq!(FloatMode::current(), usual);
        }
    }

    #[test]
    fn the_top_bit_flushes_to_zero() {
        let subnormal = || black_box(black_box(3e-38f32) + black_box(-2.9e-38f32)).to_bits();
        assert_eq!(FloatMode(FloatMode::current().0 | 0x80).run(subnormal), 0);
        assert_ne!(subnormal(), 0);
    }
}
