//! Updates of window memory, which other processes may be updating at the same time.
//!
//! Where [`is_atomic`] holds, each element is updated by the processor's atomics, on every route.
//! Elsewhere the update is plain, and the caller must be the only one to make it.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::{ptr, slice};

use super::{Element, Operator, kernel};

/// Whether an array at `address` is updated by the processor's atomics.
#[inline]
pub fn is_atomic(element: Element, address: usize) -> bool {
    element.size() <= 8 && address & (element.size() - 1) == 0
}

/// Evaluates `$body` with `$word` and `$atomic` naming the types of `$size` bytes.
macro_rules! with_word {
    ($size:expr, |$word:ident, $atomic:ident| $body:expr) => {
        with_word!($size, $word, $atomic, $body, 1 u8 AtomicU8, 2 u16 AtomicU16, 4 u32 AtomicU32, _ u64 AtomicU64)
    };
    ($size:expr, $word:ident, $atomic:ident, $body:expr, $($bytes:tt $plain:ident $cell:ident),*) => {
        match $size {
            $($bytes => {
                type $word = $plain;
                type $atomic = $cell;
                $body
            })*
        }
    };
}

/// Computes `target[i] = target[i] op operand[i]`, and keeps the former values in `old` unless it is null.
///
/// An operator that has no [`kernel`] for the element acts as [`Operator::NoOp`].
///
/// # Safety
/// Each array must hold `count` elements and lie apart from the others; only `target` may be in use
/// elsewhere, and only if [`is_atomic`] holds for it. `NoOp` does not read `operand`.
#[inline]
pub unsafe fn accumulate(
    operator: Operator,
    element: Element,
    target: *mut u8,
    operand: *const u8,
    old: *mut u8,
    count: usize,
) {
    let update = kernel(operator, element).filter(|_| operator != Operator::NoOp);
    if !is_atomic(element, target.addr()) {
        if let Some(keep) = kernel(Operator::NoOp, element).filter(|_| !old.is_null()) {
            // SAFETY: the caller's promise.
            unsafe { keep(target, target, old, count) };
        }
        if let Some(update) = update {
            // SAFETY: the caller's promise.
            unsafe { update(target, operand, target, count) };
        }
        return;
    }
    with_word!(element.size(), |Word, Atomic| for i in 0..count {
        let operand = operand.cast::<Word>().wrapping_add(i);
        // SAFETY: element `i` lies in each array, and the target is aligned. The kernel gets one
        // element in a local of its size.
        unsafe {
            let cell = Atomic::from_ptr(target.cast::<Word>().add(i));
            let former = match (update, operator) {
                (None, _) => cell.load(SeqCst),
                (_, Operator::Sum) if element.is_integer() => {
                    cell.fetch_add(operand.read_unaligned(), SeqCst)
                }
                (_, Operator::Replace) if element != Element::ShortInt => {
                    cell.swap(operand.read_unaligned(), SeqCst)
                }
                (Some(update), _) => cell.update(SeqCst, SeqCst, |mut value| {
                    let at = ptr::from_mut(&mut value).cast::<u8>();
                    update(at, operand.cast(), at, 1);
                    value
                }),
            };
            if !old.is_null() {
                old.cast::<Word>().add(i).write_unaligned(former);
            }
        }
    })
}

/// Stores `operand` in `target` if that has the bytes of `compare`; its former value goes to `old`.
///
/// # Safety
/// Each pointer must be to one whole element. Only `target` may be in use elsewhere, and only if
/// [`is_atomic`] holds for it. `old` must lie apart from `target`, but may be `compare` or `operand`.
#[inline]
pub unsafe fn compare_and_swap(
    element: Element,
    target: *mut u8,
    compare: *const u8,
    operand: *const u8,
    old: *mut u8,
) {
    let size = element.size();
    if is_atomic(element, target.addr()) {
        // SAFETY: the caller's promise; the target is aligned.
        with_word!(size, |Word, Atomic| unsafe {
            let [compare, operand] = [compare, operand].map(|at| at.cast::<Word>().read_unaligned());
            let (Ok(former) | Err(former)) =
                Atomic::from_ptr(target.cast()).compare_exchange(compare, operand, SeqCst, SeqCst);
            old.cast::<Word>().write_unaligned(former);
        });
        return;
    }
    let former = &mut [0; Element::ComplexF128.size()][..size];
    // SAFETY: the caller's promise.
    unsafe {
        target.copy_to(former.as_mut_ptr(), size);
        if former == slice::from_raw_parts(compare, size) {
            operand.copy_to(target, size);
        }
        former.as_ptr().copy_to(old, size);
    }
}
