//! A thread's floating-point mode: how it rounds, and whether it flushes subnormal numbers to zero.
//!
//! Whichever thread or daemon reduces on a program's behalf does so in the mode of the thread that asked,
//! so that the result does not depend on who computes it. Traps are no part of the mode.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A floating-point mode, in a byte whose meaning depends on the processor. Any byte is a valid mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct FloatMode(u8);

/// Which way a result goes that lies between two numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rounding {
    Nearest,
    Up,
    Down,
    TowardZero,
}

impl FloatMode {
    /// The mode of the calling thread.
    #[inline]
    pub fn current() -> FloatMode {
        FloatMode(arch::get())
    }

    #[inline]
    pub(crate) fn rounding(self) -> Rounding {
        arch::rounding(self.0)
    }

    /// Does `work` in this mode. The compiler may move arithmetic on local values out of it, so `work` must read its
    /// operands from memory and write its results there, as the reduction kernels do.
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

    use super::Rounding;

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

    #[inline]
    pub fn rounding(mode: u8) -> Rounding {
        [Rounding::Nearest, Rounding::Down, Rounding::Up, Rounding::TowardZero][usize::from(mode >> 5 & 3)]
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

    use super::Rounding;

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

    #[inline]
    pub fn rounding(mode: u8) -> Rounding {
        [Rounding::Nearest, Rounding::Up, Rounding::Down, Rounding::TowardZero][usize::from(mode >> 3 & 3)]
    }

    #[cold]
    pub fn set(mode: u8) {
        let control = register() & !MODE | u64::from(mode) << SHIFT & MODE;
        // SAFETY: no reserved bit and no trap changes.
        unsafe { asm!("msr fpcr, {}", in(reg) control, options(nostack)) };
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    /// The bits of a mode that every processor of this kind has.
    const KEPT: u8 = if cfg!(target_arch = "x86_64") { 0xff } else { 0xf8 };
    const FLUSH_TO_ZERO: u8 = if cfg!(target_arch = "x86_64") { 0x80 } else { 0x20 };

    #[test]
    fn every_mode_holds_for_its_work_and_no_longer() {
        let usual = FloatMode::current();
        for mode in (0..=u8::MAX).map(|bits| FloatMode(bits & KEPT)) {
            assert_eq!(mode.run(FloatMode::current), mode);
            assert_eq!(FloatMode::current(), usual);
        }
    }

    #[test]
    fn a_mode_can_flush_to_zero() {
        let subnormal = || black_box(black_box(3e-38f32) + black_box(-2.9e-38f32)).to_bits();
        assert_eq!(FloatMode(FloatMode::current().0 | FLUSH_TO_ZERO).run(subnormal), 0);
        assert_ne!(subnormal(), 0);
    }

    #[test]
    fn a_mode_names_the_rounding_that_the_processor_does() {
        // The exact sums lie three quarters of the way to the next number.
        let grows = |one: f32| black_box(black_box(one) + black_box(one * 0.75 * f32::EPSILON)) != one;
        for mode in (0..=u8::MAX).map(FloatMode) {
            let expected = match mode.rounding() {
                Rounding::Nearest => [true, true],
                Rounding::Up => [true, false],
                Rounding::Down => [false, true],
                Rounding::TowardZero => [false, false],
            };
            assert_eq!(mode.run(|| [1.0, -1.0].map(grows)), expected, "{mode:?}");
        }
    }
}
