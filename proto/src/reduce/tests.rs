//! Kernels agree with plain arithmetic at every length, alignment and aliasing; atomic updates agree
//! with kernels.

use std::ptr;

use fastrand::Rng;
use half::{bf16, f16};

use super::Element::*;
use super::Operator::*;
use super::*;

/// How one number is stored. Those that are not integers get small whole values, so results are exact.
#[derive(Clone, Copy, PartialEq)]
enum Scalar {
    Signed(usize),
    Unsigned(usize),
    Real(usize),
    Brain,
    Quad,
}

impl Scalar {
    fn encode(self, value: i128) -> Vec<u8> {
        match self {
            Scalar::Signed(size) | Scalar::Unsigned(size) => value.to_le_bytes()[..size].to_vec(),
            Scalar::Real(2) => f16::from_f32(value as f32).to_le_bytes().to_vec(),
            Scalar::Real(4) => (value as f32).to_le_bytes().to_vec(),
            Scalar::Real(8) => (value as f64).to_le_bytes().to_vec(),
            Scalar::Brain => bf16::from_f32(value as f32).to_le_bytes().to_vec(),
            Scalar::Quad => {
                let top = value.unsigned_abs().ilog2();
                let exponent = u128::from(value < 0) << 15 | u128::from(16382 + top);
                ((exponent << 112) + (value.unsigned_abs() << (112 - top))).to_le_bytes().to_vec()
            }
            Scalar::Real(_) if cfg!(target_arch = "aarch64") => Scalar::Quad.encode(value),
            Scalar::Real(_) => {
                let top = value.unsigned_abs().ilog2();
                let exponent = u128::from(value < 0) << 15 | u128::from(16383 + top);
                (exponent << 64 | value.unsigned_abs() << (63 - top)).to_le_bytes().to_vec()
            }
        }
    }

    fn random(self, rng: &mut Rng) -> i128 {
        match self {
            Scalar::Real(_) | Scalar::Brain | Scalar::Quad => rng.i128(-9..9),
            _ if rng.bool() => rng.i128(0..3),
            Scalar::Signed(size) => rng.i128(..) >> (128 - 8 * size),
            Scalar::Unsigned(size) => (rng.u128(..) >> (128 - 8 * size)) as i128,
        }
    }
}

/// An element's numbers, and the operators that MPI defines on it.
fn model(element: Element) -> (Vec<Scalar>, &'static [Operator]) {
    use Scalar::*;
    let (size, int) = (element.size(), Signed(4));
    let integer = &[Sum, Prod, Min, Max, Band, Bor, Bxor, Land, Lor, Lxor];
    let located = &[MinLoc, MaxLoc];
    match element {
        I8 | I16 | I32 | I64 | I128 => (vec![Signed(size)], integer),
        U8 | U16 | U32 | U64 | Byte | Character => (vec![Unsigned(size)], integer),
        F16 | F32 | F64 | LongDouble => (vec![Real(size)], &[Sum, Prod, Min, Max]),
        ComplexF16 | ComplexF32 | ComplexF64 | ComplexLongDouble => (vec![Real(size / 2); 2], &[Sum, Prod]),
        Bf16 => (vec![Brain], &[Sum, Prod, Min, Max]),
        F128 => (vec![Quad], &[Sum, Prod, Min, Max]),
        Bool | Logical1 | Logical2 | Logical4 | Logical8 | Logical16 => {
            (vec![Signed(size)], &[Land, Lor, Lxor])
        }
        FloatInt | DoubleInt | LongDoubleInt => (vec![Real(size / 2), int], located),
        LongInt | IntInt => (vec![Signed(size / 2), int], located),
        ShortInt => (vec![Signed(2), int], located),
        FloatFloat | DoubleDouble => (vec![Real(size / 2); 2], located),
        WideCharacter => (vec![Signed(size)], &[]),
        ComplexF128 => (vec![Quad; 2], &[Sum, Prod]),
    }
}

type Value = [i128; 2];

fn apply(operator: Operator, left @ [a, b]: Value, right @ [c, d]: Value) -> Value {
    match operator {
        Sum => [a.wrapping_add(c), b + d],
        Prod => [a.wrapping_mul(c) - b * d, a * d + b * c],
        Min | MinLoc => left.min(right),
        Max | MaxLoc => [a.max(c), if (a, d) > (c, b) { b } else { d }],
        Band => [a & c, 0],
        Bor => [a | c, 0],
        Bxor => [a ^ c, 0],
        Land => [(a != 0 && c != 0).into(), 0],
        Lor => [(a != 0 || c != 0).into(), 0],
        Lxor => [((a != 0) != (c != 0)).into(), 0],
        Replace => right,
        NoOp => left,
    }
}

/// An array that starts `skew` bytes into its memory. Padding, and what surrounds it, is `0xee`.
fn array(element: Element, values: &[Value], skew: usize) -> Vec<u8> {
    let (scalars, mut memory) = (model(element).0, vec![0xee; skew + values.len() * element.size() + 8]);
    for (i, value) in values.iter().enumerate() {
        for (part, scalar) in scalars.iter().enumerate() {
            let bytes = scalar.encode(value[part]);
            memory[skew + i * element.size() + part * element.size() / 2..][..bytes.len()]
                .copy_from_slice(&bytes);
        }
    }
    memory
}

/// Calls `check(operator, element, [left, right, result], count, skew)` for all that fit together.
fn for_operands(check: impl Fn(Operator, Element, [Vec<u8>; 3], usize, usize)) {
    let mut rng = Rng::with_seed(1);
    for &element in Element::ALL {
        let (scalars, operators) = model(element);
        for &operator in operators.iter().chain(&[Replace, NoOp]) {
            for (count, skew) in [(0, 0), (1, 0), (1, 1), (rng.usize(2..40), 3), (rng.usize(64..300), 0)] {
                // A real zero may have either sign, so none is an operand or a result.
                let usable = |value: Value| {
                    scalars
                        .iter()
                        .zip(value)
                        .all(|it| !matches!(it, (Scalar::Real(_) | Scalar::Brain | Scalar::Quad, 0)))
                };
                let mut value =
                    || [0, 1].map(|part| scalars.get(part).map_or(0, |scalar| scalar.random(&mut rng)));
                let cases = std::iter::repeat_with(|| (value(), value()));
                let cases = cases.map(|(left, right)| [left, right, apply(operator, left, right)]);
                let cases: Vec<_> =
                    cases.filter(|case| case.iter().copied().all(usable)).take(count).collect();
                let column = |which: usize| Vec::from_iter(cases.iter().map(|case| case[which]));
                check(
                    operator,
                    element,
                    [0, 1, 2].map(|which| array(element, &column(which), skew)),
                    count,
                    skew,
                );
            }
        }
    }
}

#[test]
fn there_is_a_kernel_just_where_the_operator_is_defined() {
    for &element in Element::ALL {
        for &operator in Operator::ALL {
            let defined = model(element).1.contains(&operator) || matches!(operator, Replace | NoOp);
            assert_eq!(kernel(operator, element).is_some(), defined, "{operator:?} on {element:?}");
        }
    }
}

#[test]
fn kernels_compute_the_same_wherever_the_result_goes() {
    for_operands(|operator, element, [left, right, result], count, skew| {
        for into in 0..3 {
            let mut arrays = [left.clone(), right.clone(), vec![0xee; left.len()]];
            let at = arrays.each_mut().map(|array| array[skew..].as_mut_ptr());
            // SAFETY: each array has `count` elements.
            unsafe { kernel(operator, element).unwrap()(at[0], at[1], at[into], count) };
            assert!(arrays[into] == result, "{operator:?} on {count} of {element:?}, into array {into}");
        }
    });
}

#[test]
fn accumulating_gives_the_kernels_result_and_the_former_values() {
    for_operands(|operator, element, [left, right, result], count, skew| {
        let (mut target, mut old) = (left.clone(), vec![0xee; left.len()]);
        let (target_at, old_at) = (target[skew..].as_mut_ptr(), old[skew..].as_mut_ptr());
        // SAFETY: each array has `count` elements.
        unsafe { accumulate(operator, element, target_at, right[skew..].as_ptr(), old_at, count) };
        assert!(target == result && old == left, "{operator:?} on {count} of {element:?}, skewed by {skew}");
    });
}

#[test]
fn a_swap_happens_only_if_the_comparison_holds() {
    for &element in Element::ALL.iter().filter(|element| element.is_comparable()) {
        for (skew, expected, outcome) in [(0, 5, 7), (0, 6, 5), (1, 5, 7), (1, 6, 5)] {
            let one = |value| array(element, &[[value, 0]], skew);
            let mut arrays = [one(5), one(expected), one(7), one(0)];
            let [target, compare, operand, old] = arrays.each_mut().map(|array| array[skew..].as_mut_ptr());
            // SAFETY: each array has one element.
            unsafe { compare_and_swap(element, target, compare, operand, old) };
            assert_eq!((&arrays[0], &arrays[3]), (&one(outcome), &one(5)), "{element:?}");
        }
    }
}

#[test]
fn threads_lose_no_update() {
    let (mut integer, mut real) = (0_u64, 0_f64);
    let targets = [(U64, &raw mut integer as usize, 1), (F64, &raw mut real as usize, 1_f64.to_bits())];
    let add = || {
        for (element, target, one) in targets.repeat(20_000) {
            // SAFETY: the target is aligned, and is touched only in this way until the threads end.
            unsafe {
                accumulate(Sum, element, target as *mut u8, (&raw const one).cast(), ptr::null_mut(), 1)
            };
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(add))));
    assert_eq!((integer, real), (60_000, 60_000.0));
}
