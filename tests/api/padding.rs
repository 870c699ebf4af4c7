//! Safe code can't read or write the padding of a type.

use std::sync::LazyLock;

use outrigger::{Class, Data, Datatype, Op, Plain, Room};

use crate::job::ranks;
use crate::support::failure;

/// Its padding is bytes 1 to 3, and 10 and 11.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
struct Padded(u8, u32, u16);

/// Its padding is byte 3 only, so its data goes on into the next value.
#[derive(Clone, Copy)]
#[repr(C)]
struct Split(u16, u8, u16);

fn fields(offsets: &[isize], types: [&Datatype; 3]) -> Datatype {
    Datatype::structure(&[1; 3], offsets, &types.map(Datatype::clone)).inspect(Datatype::commit).unwrap()
}

// SAFETY: any bits make valid fields, and the datatype describes just those.
unsafe impl Plain for Padded {
    fn datatype() -> &'static Datatype {
        static DATATYPE: LazyLock<Datatype> =
            LazyLock::new(|| fields(&[0, 4, 8], [u8::datatype(), u32::datatype(), u16::datatype()]));
        &DATATYPE
    }
}

// SAFETY: as above.
unsafe impl Plain for Split {
    fn datatype() -> &'static Datatype {
        static DATATYPE: LazyLock<Datatype> =
            LazyLock::new(|| fields(&[0, 2, 4], [u16::datatype(), u8::datatype(), u16::datatype()]));
        &DATATYPE
    }
}

/// Items that are each one run of bytes.
fn runs(start: usize, length: usize, stride: usize) -> Datatype {
    let run = Datatype::hindexed(&[length], &[start as isize], u8::datatype()).unwrap();
    Datatype::resized(0, stride as isize, &run).inspect(Datatype::commit).unwrap()
}

/// Tries many datatypes on `values`, whose bytes are padding if their offset in each `period` is listed.
fn refuses_just_padding<T: Plain>(values: &mut [T], period: usize, padding: &[usize]) {
    for (start, length) in (0..14).flat_map(|start| (1..14).map(move |length| (start, length))) {
        for (stride, count) in
            [1, 4, 6, 12, 13].into_iter().flat_map(|stride| (0..4).map(move |n| (stride, n)))
        {
            let mut bytes = (0..count).flat_map(|item| (0..length).map(move |at| start + item * stride + at));
            let refusal = bytes.any(|at| padding.contains(&(at % period))).then_some(Class::Type);
            let datatype = runs(start, length, stride);
            let found = [
                failure(Data::typed(values, count, &datatype)),
                failure(Room::typed(values, count, &datatype)),
            ];
            assert_eq!(found, [refusal; 2], "{count} of {length} bytes from {start}, {stride} apart");
        }
    }
}

#[test]
fn a_typed_buffer_is_refused_just_if_it_touches_padding() {
    refuses_just_padding(&mut [Padded(0, 0, 0); 6], 12, &[1, 2, 3, 10, 11]);
    refuses_just_padding(&mut [[[Padded(0, 0, 0); 2]; 3]], 12, &[1, 2, 3, 10, 11]);
    refuses_just_padding(&mut [Split(0, 0, 0); 12], 6, &[3]);
    refuses_just_padding(&mut [0u32; 18], 4, &[]);
}

#[test]
fn a_rust_operation_leaves_alone_what_lies_where_its_types_padding_would() {
    ranks(2).run(|world| {
        let add = Op::from_fn(true, |a: Padded, b: Padded| Padded(a.0 + b.0, a.1 + b.1, a.2 + b.2));
        // The second item's padding lies beyond the bytes that are lent.
        let mut memory = [0xee_u8; 24];
        world.allreduce(
            &[Padded(1, 2, 3); 2],
            Room::typed(&mut memory[..22], 2, Padded::datatype())?,
            &add,
        )?;
        assert_eq!(memory[..], [2, 0xee, 0xee, 0xee, 4, 0, 0, 0, 6, 0, 0xee, 0xee].repeat(2));
        Ok(())
    });
}
