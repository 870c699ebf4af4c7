//! C's `long double` on x86-64. Rust has no such type, so this drives the x87 unit itself.

use std::arch::asm;
use std::cmp::Ordering;

use super::number::{Number, Real, Stored};

/// An 80-bit number in the low bits. Results have zeros above it, so equal ones have equal bytes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Extended(u128);

/// Runs instructions with `$left` on top of the x87 stack and `$right` beneath. They must empty it.
macro_rules! x87 {
    ($left:expr, $right:expr, [$($instruction:literal),*], $($outputs:tt)*) => {
        asm!(
            "fld tbyte ptr [{right}]",
            "fld tbyte ptr [{left}]",
            $($instruction,)*
            left = in(reg) &raw const $left,
            right = in(reg) &raw const $right,
            $($outputs)*,
            out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
            out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
            options(nostack),
        )
    };
}

macro_rules! arithmetic {
    ($name:ident, $instruction:literal) => {
        #[inline(always)]
        fn $name(self, other: Self) -> Self {
            let mut result = Extended(0);
            // SAFETY: the three pointers are to locals of 16 bytes, and both operands are popped.
            unsafe {
                x87!(
                    self,
                    other,
                    [$instruction, "fstp tbyte ptr [{result}]", "fstp st(0)"],
                    result = in(reg) &raw mut result
                );
            }
            result
        }
    };
}

impl Stored for Extended {}

impl Number for Extended {
    arithmetic!(plus, "fadd st, st(1)");
    arithmetic!(times, "fmul st, st(1)");
}

impl Real for Extended {
    arithmetic!(minus, "fsub st, st(1)");
}

impl PartialEq for Extended {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Extended {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let (above, below, unordered): (u8, u8, u8);
        // SAFETY: both pointers come from references to 16 bytes, and both operands are popped.
        unsafe {
            x87!(
                *self,
                *other,
                ["fucomip st, st(1)", "fstp st(0)", "seta {above}", "setb {below}", "setp {unordered}"],
                above = out(reg_byte) above,
                below = out(reg_byte) below,
                unordered = out(reg_byte) unordered
            );
        }
        (unordered == 0).then(|| above.cmp(&below))
    }
}
