//! The table of kernels, and the loops behind them.
//!
//! The compiler vectorises a loop only if its arrays are apart or visibly the same, so each way of
//! aliasing has its own loop. Each loop is compiled once for every vector width.

use half::{bf16, f16};

use super::number::{
    Band, Binary, Bor, Bxor, Complex, Integer, Land, Lor, Lxor, Max, MaxLoc, Min, MinLoc, Number, Pair, Prod,
    Stored, Sum,
};
use super::quad::Quad;
use super::{Element, Operator};

#[cfg(target_arch = "x86_64")]
type CLongDouble = super::x87::Extended;
#[cfg(target_arch = "aarch64")]
type CLongDouble = Quad;

/// Computes `out[i] = left[i] op right[i]` for `count` elements. Integers wrap.
///
/// The arrays need no alignment. `out` must be exactly `left`, exactly `right`, or apart from both.
pub type Kernel = unsafe fn(left: *const u8, right: *const u8, out: *mut u8, count: usize);

/// The kernel of an operator on an element, if the two fit.
#[inline]
pub fn kernel(operator: Operator, element: Element) -> Option<Kernel> {
    TABLE[element as usize][operator as usize]
}

static TABLE: [[Option<Kernel>; Operator::ALL.len()]; Element::ALL.len()] = {
    let mut table = [[None; _]; _];
    let mut cell = 0;
    while cell < Element::ALL.len() * Operator::ALL.len() {
        let (row, column) = (cell / Operator::ALL.len(), cell % Operator::ALL.len());
        table[row][column] = choose(Operator::ALL[column], Element::ALL[row]);
        cell += 1;
    }
    table
};

const fn choose(operator: Operator, element: Element) -> Option<Kernel> {
    use Element::*;
    if let Operator::Replace | Operator::NoOp = operator {
        return Some(match (element, element.size()) {
            (ShortInt, _) => moving::<Pair<i16, i32>>(operator),
            (DoubleInt | LongInt, _) => moving::<Pair<i64, i32>>(operator),
            (LongDoubleInt, _) => moving::<Pair<i128, i32>>(operator),
            (_, 1) => moving_bytes::<1>(operator),
            (_, 2) => moving_bytes::<2>(operator),
            (_, 4) => moving_bytes::<4>(operator),
            (_, 8) => moving_bytes::<8>(operator),
            (_, 16) => moving_bytes::<16>(operator),
            (_, 32) => moving_bytes::<32>(operator),
            _ => panic!("an element has a size that no kernel moves"),
        });
    }
    match element {
        I8 => integer::<i8, i8>(operator),
        I16 => integer::<i16, i16>(operator),
        I32 => integer::<i32, i32>(operator),
        I64 => integer::<i64, i64>(operator),
        I128 => integer::<i128, i128>(operator),
        // The standard has fewer operators for bytes and characters, but Open MPI has these.
        U8 | Byte | Character => integer::<u8, i8>(operator),
        U16 => integer::<u16, i16>(operator),
        U32 => integer::<u32, i32>(operator),
        U64 => integer::<u64, i64>(operator),
        F16 => real::<f16>(operator),
        Bf16 => real::<bf16>(operator),
        F32 => real::<f32>(operator),
        F64 => real::<f64>(operator),
        F128 => real::<Quad>(operator),
        ComplexF16 => arithmetic::<Complex<f16>>(operator),
        ComplexF32 => arithmetic::<Complex<f32>>(operator),
        ComplexF64 => arithmetic::<Complex<f64>>(operator),
        ComplexF128 => arithmetic::<Complex<Quad>>(operator),
        Bool | Logical1 => logical::<i8>(operator),
        Logical2 => logical::<i16>(operator),
        Logical4 => logical::<i32>(operator),
        Logical8 => logical::<i64>(operator),
        Logical16 => logical::<i128>(operator),
        FloatInt => located::<f32, i32>(operator),
        DoubleInt => located::<f64, i32>(operator),
        LongInt => located::<i64, i32>(operator),
        IntInt => located::<i32, i32>(operator),
        ShortInt => located::<i16, i32>(operator),
        FloatFloat => located::<f32, f32>(operator),
        DoubleDouble => located::<f64, f64>(operator),
        LongDouble => real::<CLongDouble>(operator),
        ComplexLongDouble => arithmetic::<Complex<CLongDouble>>(operator),
        LongDoubleInt => located::<CLongDouble, i32>(operator),
        WideCharacter => None,
    }
}

/// Only `Min` and `Max` depend on the sign, so `T` shares all other kernels with `Signed`, which has its size.
const fn integer<T: Integer, Signed: Integer>(operator: Operator) -> Option<Kernel> {
    match operator {
        Operator::Min | Operator::Max => real::<T>(operator),
        Operator::Sum | Operator::Prod => arithmetic::<Signed>(operator),
        Operator::Band | Operator::Bor | Operator::Bxor => bitwise::<Signed>(operator),
        _ => logical::<Signed>(operator),
    }
}

const fn real<T: Number + PartialOrd>(operator: Operator) -> Option<Kernel> {
    match operator {
        Operator::Min => Some(combine::<T, Min>),
        Operator::Max => Some(combine::<T, Max>),
        _ => arithmetic::<T>(operator),
    }
}

const fn arithmetic<T: Number>(operator: Operator) -> Option<Kernel> {
    match operator {
        Operator::Sum => Some(combine::<T, Sum>),
        Operator::Prod => Some(combine::<T, Prod>),
        _ => None,
    }
}

const fn bitwise<T: Integer>(operator: Operator) -> Option<Kernel> {
    match operator {
        Operator::Band => Some(combine::<T, Band>),
        Operator::Bor => Some(combine::<T, Bor>),
        Operator::Bxor => Some(combine::<T, Bxor>),
        _ => None,
    }
}

const fn logical<T: Integer>(operator: Operator) -> Option<Kernel> {
    match operator {
        Operator::Land => Some(combine::<T, Land>),
        Operator::Lor => Some(combine::<T, Lor>),
        Operator::Lxor => Some(combine::<T, Lxor>),
        _ => None,
    }
}

const fn located<V: Stored + PartialOrd, I: Stored + PartialOrd>(operator: Operator) -> Option<Kernel> {
    match operator {
        Operator::MinLoc => Some(combine::<Pair<V, I>, MinLoc>),
        Operator::MaxLoc => Some(combine::<Pair<V, I>, MaxLoc>),
        _ => None,
    }
}

const fn moving<T: Stored>(operator: Operator) -> Kernel {
    unsafe fn copy<T: Stored>(from: *const u8, to: *mut u8, count: usize) {
        for i in 0..count {
            // SAFETY: a kernel's arrays hold `count` elements.
            unsafe { T::load(from.cast::<T>().add(i)).store(to.cast::<T>().add(i)) }
        }
    }
    match operator {
        // SAFETY: the contract of a kernel.
        Operator::NoOp => |left, _, out, count| unsafe { copy::<T>(left, out, count) },
        // SAFETY: the contract of a kernel.
        _ => |_, right, out, count| unsafe { copy::<T>(right, out, count) },
    }
}

const fn moving_bytes<const SIZE: usize>(operator: Operator) -> Kernel {
    match operator {
        // SAFETY: the contract of a kernel.
        Operator::NoOp => |left, _, out, count| unsafe { left.copy_to(out, count * SIZE) },
        // SAFETY: the contract of a kernel.
        _ => |_, right, out, count| unsafe { right.copy_to(out, count * SIZE) },
    }
}

unsafe fn combine<T: Stored, F: Binary<T>>(left: *const u8, right: *const u8, out: *mut u8, count: usize) {
    let (left, right, out) = (left.cast::<T>(), right.cast::<T>(), out.cast::<T>());
    // SAFETY: the contract of a kernel.
    unsafe {
        if count == 1 { each::<T, F>(left, right, out, 1) } else { widest::<T, F>(left, right, out, count) }
    }
}

/// Kept out of line, so that a single element pays for no stack frame.
#[inline(never)]
unsafe fn widest<T: Stored, F: Binary<T>>(left: *const T, right: *const T, out: *mut T, count: usize) {
    #[cfg(target_arch = "x86_64")]
    if const { align_of::<T>() <= 8 } {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        unsafe fn avx512<T: Stored, F: Binary<T>>(left: *const T, right: *const T, out: *mut T, n: usize) {
            // SAFETY: the contract of a kernel.
            unsafe { by_aliasing::<T, F>(left, right, out, n) }
        }

        #[target_feature(enable = "avx2")]
        unsafe fn avx2<T: Stored, F: Binary<T>>(left: *const T, right: *const T, out: *mut T, n: usize) {
            // SAFETY: the contract of a kernel.
            unsafe { by_aliasing::<T, F>(left, right, out, n) }
        }

        // The widest loops are unrolled to this many bytes, and slow some cores' clocks for a while.
        if count * size_of::<T>() >= 256
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
        {
            // SAFETY: the processor has these features, which imply `avx512f`.
            return unsafe { avx512::<T, F>(left, right, out, count) };
        }
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has the feature.
            return unsafe { avx2::<T, F>(left, right, out, count) };
        }
    }
    // SAFETY: the contract of a kernel.
    unsafe { by_aliasing::<T, F>(left, right, out, count) }
}

#[inline(always)]
unsafe fn by_aliasing<T: Stored, F: Binary<T>>(left: *const T, right: *const T, out: *mut T, count: usize) {
    // SAFETY: the contract of a kernel; a pointer is replaced only by an equal one.
    unsafe {
        if left == out {
            each::<T, F>(out, right, out, count)
        } else if right == out {
            each::<T, F>(left, out, out, count)
        } else {
            each::<T, F>(left, right, out, count)
        }
    }
}

#[inline(always)]
unsafe fn each<T: Stored, F: Binary<T>>(left: *const T, right: *const T, out: *mut T, count: usize) {
    for i in 0..count {
        // SAFETY: a kernel's arrays hold `count` elements.
        unsafe { F::apply(T::load(left.add(i)), T::load(right.add(i))).store(out.add(i)) }
    }
}
