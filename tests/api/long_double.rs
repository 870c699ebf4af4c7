//! C's `long double`, which has 80 bits on x86-64 and is IEEE's binary128 on aarch64.

use outrigger::window::LockMode;
use outrigger::{Data, Datatype, Info, Named, Op, Room, Window};

use crate::job::ranks;

const SIGNIFICAND_BITS: u32 = if cfg!(target_arch = "x86_64") { 64 } else { 113 };
/// From here on, adding 1 changes only the last bit.
const HUGE: u128 = 1 << (SIGNIFICAND_BITS - 1);

/// The bits of a positive whole number.
fn long_double(value: u128) -> u128 {
    let (exponent, significand) =
        (16383 + u128::from(value.ilog2()), value << (HUGE.ilog2() - value.ilog2()));
    // Only the 80-bit format stores the leading one.
    if cfg!(target_arch = "x86_64") {
        exponent << 64 | significand
    } else {
        exponent << 112 | (significand - HUGE)
    }
}

/// One element of a type that fits two words.
fn data(words: &[u128; 2], named: Named) -> Data<'_> {
    // SAFETY: the element lies within the borrowed words.
    unsafe { Data::from_raw(words.as_ptr().cast(), 1, Datatype::named(named)) }.unwrap()
}

fn room(words: &mut [u128; 2], named: Named) -> Room<'_> {
    // SAFETY: the element lies within the borrowed words, for which any bits are valid.
    unsafe { Room::from_raw(words.as_mut_ptr().cast(), 1, Datatype::named(named)) }.unwrap()
}

#[test]
fn reductions_keep_the_last_bit() {
    ranks(2).run(|world| {
        let pair = |value, index| [long_double(value), index];
        let complex = |real, imaginary| [long_double(real), long_double(imaginary)];
        for (named, op, operands, expected) in [
            (Named::LongDouble, Op::SUM, [pair(HUGE, 0), pair(1, 0)], pair(HUGE + 1, 0)),
            (Named::LongDouble, Op::PROD, [pair(HUGE / 2 + 1, 0), pair(3, 0)], pair(HUGE / 2 * 3 + 3, 0)),
            (Named::LongDouble, Op::MIN, [pair(HUGE + 1, 0), pair(HUGE, 0)], pair(HUGE, 0)),
            (Named::LongDoubleInt, Op::MAXLOC, [pair(HUGE, 7), pair(HUGE + 1, 8)], pair(HUGE + 1, 8)),
            (
                Named::CLongDoubleComplex,
                Op::PROD,
                [complex(HUGE, 1), complex(1, 1)],
                complex(HUGE - 1, HUGE + 1),
            ),
        ] {
            let mut result = [0; 2];
            world.allreduce(data(&operands[world.rank()], named), room(&mut result, named), &op)?;
            assert_eq!(result, expected, "{named:?}");
        }
        Ok(())
    });
}

#[test]
fn accumulates_keep_the_last_bit() {
    ranks(2).run(|world| {
        let (window, mut sum) = (Window::allocate(world, 16, 1, &Info::new())?, [0; 2]);
        if world.rank() == 1 {
            window.lock(0, LockMode::Exclusive)?;
            for (term, op) in [(HUGE, Op::REPLACE), (1, Op::SUM)] {
                window.accumulate(data(&[long_double(term), 0], Named::LongDouble), (0, 0), &op)?;
                window.flush(0)?;
            }
            window.get(room(&mut sum, Named::LongDouble), (0, 0))?;
            window.unlock(0)?;
            assert_eq!(sum[0], long_double(HUGE + 1));
        }
        Ok(window.free()?)
    });
}

#[test]
fn in_external32_it_is_a_big_endian_binary128() {
    let (datatype, number) = (Datatype::named(Named::LongDouble), long_double((1 << 63) + 1));
    let (mut packed, mut unpacked) = ([0; 16], 0u128);
    // SAFETY: each number has the datatype's 16 bytes.
    unsafe {
        datatype.pack_external32((&raw const number).cast(), 1, &mut packed, &mut 0).unwrap();
        datatype.unpack_external32((&raw mut unpacked).cast(), 1, &packed, &mut 0).unwrap();
    }
    assert_eq!((u128::from_be_bytes(packed), unpacked), ((16383 + 63) << 112 | 1 << (112 - 63), number));
}
