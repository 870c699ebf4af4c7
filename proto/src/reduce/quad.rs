//! IEEE 754's binary128, in integer arithmetic, as stable Rust has no such type. On aarch64 it is C's
//! `long double`, and rounds as the thread's mode says. On x86-64 it always rounds to the nearest.

use std::cmp::Ordering;

use super::number::{Number, Real, Stored};
use crate::float_mode::{FloatMode, Rounding};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Quad(u128);

const FRACTION_BITS: u32 = 112;
const LEADING_ONE: u128 = 1 << FRACTION_BITS;
const BIAS: i32 = 16383;
const MAX_EXPONENT: i32 = 0x7fff;
const SIGN: u128 = 1 << 127;
const INFINITY: u128 = (MAX_EXPONENT as u128) << FRACTION_BITS;
const QUIET: u128 = LEADING_ONE >> 1;
const NAN: Quad = Quad(INFINITY | QUIET);
/// The guard, round and sticky bits, which follow a significand until it is rounded.
const EXTRA_BITS: u32 = 3;

fn rounding() -> Rounding {
    if cfg!(target_arch = "aarch64") { FloatMode::current().rounding() } else { Rounding::Nearest }
}

/// Shifts right, and sets the lowest bit if any that were set are lost.
fn shift_sticky(bits: u128, by: u32) -> u128 {
    let kept = bits.unbounded_shr(by);
    kept | u128::from(kept.unbounded_shl(by) != bits)
}

impl Quad {
    fn magnitude(self) -> u128 {
        self.0 & !SIGN
    }

    fn is_nan(self) -> bool {
        self.magnitude() > INFINITY
    }

    /// The first of the two that is not a number, made quiet.
    fn either_nan(self, other: Quad) -> Option<Quad> {
        [self, other].into_iter().find(|it| it.is_nan()).map(|nan| Quad(nan.0 | QUIET))
    }

    /// The biased exponent and the significand of a finite number.
    fn split(self) -> (i32, u128) {
        match (self.magnitude() >> FRACTION_BITS) as i32 {
            0 => (1, self.magnitude()),
            exponent => (exponent, LEADING_ONE | (self.0 % LEADING_ONE)),
        }
    }

    /// The reverse of [`Quad::split`], for a significand of any size that has the extra bits.
    fn rounded(sign: u128, exponent: i32, significand: u128) -> Quad {
        let Some(top) = significand.checked_ilog2() else { return Quad(sign) };
        let shift = (top as i32 - (FRACTION_BITS + EXTRA_BITS) as i32).max(1 - exponent);
        let rounding = rounding();
        let truncates = matches!(
            (rounding, sign),
            (Rounding::TowardZero, _) | (Rounding::Down, 0) | (Rounding::Up, SIGN)
        );
        if exponent + shift >= MAX_EXPONENT {
            return Quad(sign | (INFINITY - u128::from(truncates)));
        }
        let bits = if shift < 0 { significand << -shift } else { shift_sticky(significand, shift as u32) };
        let increment = match rounding {
            // Ties go to the even neighbour.
            Rounding::Nearest => (1 << (EXTRA_BITS - 1)) - 1 + ((bits >> EXTRA_BITS) & 1),
            _ if truncates => 0,
            _ => (1 << EXTRA_BITS) - 1,
        };
        let kept = (bits + increment) >> EXTRA_BITS;
        // The leading one, and any carry, add to the exponent.
        Quad(sign | ((((exponent + shift - 1) as u128) << FRACTION_BITS) + kept))
    }
}

impl Stored for Quad {}

impl Number for Quad {
    fn plus(self, other: Quad) -> Quad {
        if let Some(nan) = self.either_nan(other) {
            return nan;
        }
        let (large, small) = if self.magnitude() < other.magnitude() { (other, self) } else { (self, other) };
        let cancels = large.0 ^ small.0 == SIGN;
        match (large.magnitude() == INFINITY, cancels) {
            (true, true) => return NAN,
            (true, false) => return large,
            (false, true) => return Quad(if rounding() == Rounding::Down { SIGN } else { 0 }),
            (false, false) => {}
        }
        let ((exponent, high), (lower, low)) = (large.split(), small.split());
        let (high, low) = (high << EXTRA_BITS, shift_sticky(low << EXTRA_BITS, (exponent - lower) as u32));
        let sum = if (large.0 ^ small.0) & SIGN == 0 { high + low } else { high - low };
        Quad::rounded(large.0 & SIGN, exponent, sum)
    }

    fn times(self, other: Quad) -> Quad {
        if let Some(nan) = self.either_nan(other) {
            return nan;
        }
        let (sign, magnitudes) = ((self.0 ^ other.0) & SIGN, [self.magnitude(), other.magnitude()]);
        match (magnitudes.contains(&INFINITY), magnitudes.contains(&0)) {
            (true, true) => return NAN,
            (true, false) => return Quad(sign | INFINITY),
            (false, true) => return Quad(sign),
            (false, false) => {}
        }
        // With both factors at the top of their words, the high word of the product has all that is kept.
        let [(first, left), (second, right)] = [self, other].map(|factor| {
            let (exponent, significand) = factor.split();
            (exponent - significand.leading_zeros() as i32, significand << significand.leading_zeros())
        });
        let (low, high) = left.carrying_mul(right, 0);
        let exponent = first + second - BIAS + (u128::BITS - FRACTION_BITS + EXTRA_BITS) as i32;
        Quad::rounded(sign, exponent, high | u128::from(low != 0))
    }
}

impl Real for Quad {
    fn minus(self, other: Quad) -> Quad {
        self.plus(Quad(other.0 ^ SIGN))
    }
}

impl PartialEq for Quad {
    fn eq(&self, other: &Quad) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Quad {
    fn partial_cmp(&self, other: &Quad) -> Option<Ordering> {
        let signed = |it: &Quad| if it.0 & SIGN == 0 { it.0 as i128 } else { -(it.magnitude() as i128) };
        self.either_nan(*other).is_none().then(|| signed(self).cmp(&signed(other)))
    }
}
