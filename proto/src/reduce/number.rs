//! The values that kernels compute with, and each operator on a single pair of them.

use std::ops::{BitAnd, BitOr, BitXor};

use half::{bf16, f16};

/// What can be read from and written to an array at any address.
pub(super) trait Stored: Copy {
    /// # Safety
    /// `at` must point to a readable value.
    #[inline(always)]
    unsafe fn load(at: *const Self) -> Self {
        // SAFETY: the caller's promise.
        unsafe { at.read_unaligned() }
    }

    /// # Safety
    /// `at` must point to a writable value.
    #[inline(always)]
    unsafe fn store(self, at: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe { at.write_unaligned(self) }
    }
}

pub(super) trait Number: Stored {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

pub(super) trait Real: Number + PartialOrd {
    fn minus(self, other: Self) -> Self;
}

pub(super) trait Integer:
    Number + Ord + From<bool> + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self>
{
    #[inline(always)]
    fn is_true(self) -> bool {
        self != false.into()
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Stored for $integer {}
        impl Integer for $integer {}
        impl Number for $integer {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
        }
    )*};
}
integers!(i8, i16, i32, i64, i128, u8, u16, u32, u64);

macro_rules! reals {
    ($($real:ty),*) => {$(
        impl Stored for $real {}
        impl Number for $real {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }
        }
        impl Real for $real {
            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self - other
            }
        }
    )*};
}
reals!(f16, bf16, f32, f64);

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Complex<T>(T, T);

impl<T: Real> Stored for Complex<T> {}

impl<T: Real> Number for Complex<T> {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Complex(self.0.plus(other.0), self.1.plus(other.1))
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        let (Complex(a, b), Complex(c, d)) = (self, other);
        Complex(a.times(c).minus(b.times(d)), a.times(d).plus(b.times(c)))
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Pair<V, I> {
    value: V,
    index: I,
}

/// Padding is no part of the datatype, and a buffer may end before it: only the fields are touched.
impl<V: Stored, I: Stored> Stored for Pair<V, I> {
    #[inline(always)]
    unsafe fn load(at: *const Self) -> Self {
        // SAFETY: both fields are readable.
        unsafe { Pair { value: V::load(at.cast()), index: I::load(&raw const (*at).index) } }
    }

    #[inline(always)]
    unsafe fn store(self, at: *mut Self) {
        // SAFETY: both fields are writable.
        unsafe {
            self.value.store(at.cast());
            self.index.store(&raw mut (*at).index);
        }
    }
}

impl<V, I: PartialOrd> Pair<V, I> {
    /// The pair whose value `wins`; of equal values, the one with the lower index.
    #[inline(always)]
    fn best(self, other: Self, wins: impl Fn(&V, &V) -> bool) -> Self {
        let beaten =
            wins(&other.value, &self.value) || (!wins(&self.value, &other.value) && other.index < self.index);
        if beaten { other } else { self }
    }
}

/// An operator as a type, so that each kernel is compiled with its operator inlined.
pub(super) trait Binary<T> {
    fn apply(left: T, right: T) -> T;
}

macro_rules! binaries {
    ($($name:ident [$($bounds:tt)*] $of:ty = |$left:pat_param, $right:pat_param| $result:expr;)*) => {$(
        pub(super) struct $name;

        impl<$($bounds)*> Binary<$of> for $name {
            #[inline(always)]
            fn apply($left: $of, $right: $of) -> $of {
                $result
            }
        }
    )*};
}

binaries! {
    Sum [T: Number] T = |a, b| a.plus(b);
    Prod [T: Number] T = |a, b| a.times(b);
    Min [T: PartialOrd] T = |a, b| if b < a { b } else { a };
    Max [T: PartialOrd] T = |a, b| if b > a { b } else { a };
    Band [T: Integer] T = |a, b| a & b;
    Bor [T: Integer] T = |a, b| a | b;
    Bxor [T: Integer] T = |a, b| a ^ b;
    Land [T: Integer] T = |a, b| (a.is_true() & b.is_true()).into();
    Lor [T: Integer] T = |a, b| (a.is_true() | b.is_true()).into();
    Lxor [T: Integer] T = |a, b| (a.is_true() ^ b.is_true()).into();
    MinLoc [V: PartialOrd, I: PartialOrd] Pair<V, I> = |a, b| a.best(b, V::lt);
    MaxLoc [V: PartialOrd, I: PartialOrd] Pair<V, I> = |a, b| a.best(b, V::gt);
}
