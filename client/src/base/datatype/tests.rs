//! Random datatypes behave as their type maps do, written out in full by the standard's definitions.

use std::ops::Range;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;
use crate::Class;

/// Each basic element with its offset, and the bounds that resizing has set.
#[derive(Clone, Debug, Default)]
struct Naive {
    entries: Vec<(isize, Named)>,
    markers: Vec<(isize, isize)>,
    /// Where each item that it is built from ends, with its padding.
    ends: Vec<isize>,
}

fn size_of(named: Named) -> isize {
    named.element().size() as isize
}

impl Naive {
    fn named(named: Named) -> Naive {
        let entries = match named.pair() {
            Some([value, index]) => vec![(0, value), (size_of(value).max(size_of(index)), index)],
            None => vec![(0, named)],
        };
        Naive { entries, ..Naive::default() }
    }

    fn placed<'a>(copies: impl IntoIterator<Item = (isize, &'a Naive)>) -> Naive {
        let mut whole = Naive::default();
        for (at, part) in copies {
            whole.entries.extend(part.entries.iter().map(|&(offset, named)| (at + offset, named)));
            whole.markers.extend(part.markers.iter().map(|&(low, high)| (at + low, at + high)));
            let (lb, extent) = part.bounds();
            whole.ends.extend((!part.entries.is_empty()).then_some(at + lb + extent));
        }
        whole
    }

    /// Blocks of a length at an offset in bytes.
    fn blocks(&self, blocks: impl IntoIterator<Item = (usize, isize)>) -> Naive {
        Naive::placed(blocks.into_iter().flat_map(|(length, at)| self.copies(length, at)))
    }

    fn copies(&self, length: usize, at: isize) -> impl Iterator<Item = (isize, &Naive)> {
        let extent = self.bounds().1;
        (0..length as isize).map(move |i| (at + i * extent, self))
    }

    fn resized(self, lb: isize, extent: isize) -> Naive {
        Naive { markers: vec![(lb, lb + extent)], ..self }
    }

    /// The elements of an array whose index in each dimension is `chosen`.
    fn array(&self, sizes: &[usize], order: Order, chosen: impl Fn(usize, usize) -> bool) -> Naive {
        let (total, extent) = (sizes.iter().product::<usize>(), self.bounds().1);
        let stride = |axis: usize| -> usize {
            if order == Order::C { &sizes[axis + 1..] } else { &sizes[..axis] }.iter().product()
        };
        let kept =
            (0..total).filter(|i| (0..sizes.len()).all(|axis| chosen(axis, i / stride(axis) % sizes[axis])));
        self.blocks(kept.map(|i| (1, i as isize * extent))).resized(0, total as isize * extent)
    }

    /// The offset of each byte, in packed order.
    fn bytes(&self) -> Vec<isize> {
        self.entries.iter().flat_map(|&(at, named)| at..at + size_of(named)).collect()
    }

    fn true_bounds(&self) -> (isize, isize) {
        hull(self.entries.iter().map(|&(at, named)| (at, at + size_of(named)))).unwrap_or_default()
    }

    fn bounds(&self) -> (isize, isize) {
        hull(self.markers.iter().copied()).unwrap_or_else(|| {
            let align = self.entries.iter().map(|&(_, named)| named.element().size() / named.numbers()).max();
            let (lb, extent) = self.true_bounds();
            let extent = self.ends.iter().map(|end| end - lb).fold(extent, isize::max);
            (lb, (extent as usize).next_multiple_of(align.unwrap_or(1)) as isize)
        })
    }
}

/// The lowest start, and the distance from there to the highest end.
fn hull(ranges: impl Iterator<Item = (isize, isize)>) -> Option<(isize, isize)> {
    ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).map(|(low, high)| (low, high - low))
}

struct Generator(TestRng);

impl Generator {
    fn below(&mut self, end: usize) -> usize {
        self.0.random_range(0..end)
    }

    fn within(&mut self, range: Range<i32>) -> isize {
        self.0.random_range(range) as isize
    }

    fn list<T>(&mut self, length: usize, mut one: impl FnMut(&mut Generator) -> T) -> Vec<T> {
        (0..length).map(|_| one(self)).collect()
    }

    fn datatype(&mut self, depth: usize) -> (Datatype, Naive) {
        use Named::*;
        if depth == 0 {
            let named =
                [Byte, Short, Int, Double, CDoubleComplex, ShortInt, DoubleInt, TwoInt][self.below(8)];
            return (Datatype::named(named).clone(), Naive::named(named));
        }
        let (old, map) = self.datatype(depth - 1);
        let (count, length, extent) = (self.below(5), self.below(4), map.bounds().1);
        let lengths = self.list(count, |generator| generator.below(4));
        let steps = self.list(count, |generator| generator.within(-4..9));
        let offsets = self.list(count, |generator| generator.within(-10..24) * [1, 4][count % 2]);
        let in_bytes: Vec<_> = steps.iter().map(|step| step * extent).collect();
        let strided = |stride| map.blocks((0..count as isize).map(|i| (length, i * stride)));
        let varied = |at: &[isize]| map.blocks(lengths.iter().copied().zip(at.iter().copied()));
        let even = |at: &[isize]| map.blocks(at.iter().map(|&at| (length, at)));
        let (step, offset) = (self.within(-3..6), self.within(-20..50));
        let (new, map) = match self.below(12) {
            0 => (Datatype::contiguous(count, &old), map.blocks([(count, 0)])),
            1 => (Datatype::vector(count, length, step, &old), strided(step * extent)),
            2 => (Datatype::hvector(count, length, offset, &old), strided(offset)),
            3 => (Datatype::indexed(&lengths, &steps, &old), varied(&in_bytes)),
            4 => (Datatype::hindexed(&lengths, &offsets, &old), varied(&offsets)),
            5 => (Datatype::indexed_block(length, &steps, &old), even(&in_bytes)),
            6 => (Datatype::hindexed_block(length, &offsets, &old), even(&offsets)),
            7 => {
                let (types, maps): (Vec<_>, Vec<_>) = (0..count).map(|i| self.datatype(i % depth)).unzip();
                let copies = (0..count).flat_map(|i| maps[i].copies(lengths[i], offsets[i]));
                (Datatype::structure(&lengths, &offsets, &types), Naive::placed(copies))
            }
            8 => (Datatype::resized(step, offset, &old), map.resized(step, offset)),
            9 => (old.dup(), map),
            10 => self.subarray(&old, &map),
            _ => self.darray(&old, &map),
        };
        (new.unwrap(), map)
    }

    /// Structs inside each other, deeper than recursion goes. Some are repeated, and some stand side by side.
    fn deep(&mut self, depth: usize) -> (Datatype, Naive) {
        let (mut datatype, mut map) = self.datatype(0);
        for level in 0..depth {
            let (field, field_map) = if level == 12 { self.deep(10) } else { self.datatype(0) };
            let (mut types, mut maps) = ([datatype, field], [map, field_map]);
            let (mut lengths, offsets) =
                ([1 + usize::from(self.below(10) == 0), 1], self.list(2, |it| it.within(-30..30)));
            if self.below(2) == 0 {
                types.reverse();
                maps.reverse();
                lengths.reverse();
            }
            map = Naive::placed((0..2).flat_map(|i| maps[i].copies(lengths[i], offsets[i])));
            datatype = Datatype::structure(&lengths, &offsets, &types).unwrap();
        }
        (datatype, map)
    }

    fn shape(&mut self) -> (Vec<usize>, Order) {
        let dimensions = 1 + self.below(3);
        (
            self.list(dimensions, |generator| 1 + generator.below(12 / dimensions)),
            [Order::C, Order::Fortran][self.below(2)],
        )
    }

    fn subarray(&mut self, old: &Datatype, map: &Naive) -> (crate::Result<Datatype>, Naive) {
        let (sizes, order) = self.shape();
        let starts: Vec<_> = sizes.iter().map(|&size| self.below(size)).collect();
        let lengths: Vec<_> =
            sizes.iter().zip(&starts).map(|(size, start)| self.below(size - start + 1)).collect();
        let chosen = |axis: usize, i| (starts[axis]..starts[axis] + lengths[axis]).contains(&i);
        (Datatype::subarray(&sizes, &lengths, &starts, order, old), map.array(&sizes, order, chosen))
    }

    fn darray(&mut self, old: &Datatype, map: &Naive) -> (crate::Result<Datatype>, Naive) {
        let (sizes, order) = self.shape();
        let (mut kinds, mut blocks, mut grid, mut place) = (vec![], vec![], vec![], vec![]);
        for &size in &sizes {
            let (row, extra) = (1 + self.below(3), self.below(3));
            let (kind, block, row) = match self.below(5) {
                0 => ((Distribution::None, None), size, 1),
                1 => ((Distribution::Block, None), size.div_ceil(row), row),
                2 => {
                    ((Distribution::Block, Some(size.div_ceil(row) + extra)), size.div_ceil(row) + extra, row)
                }
                3 => ((Distribution::Cyclic, None), 1, row),
                _ => ((Distribution::Cyclic, Some(1 + extra)), 1 + extra, row),
            };
            kinds.push(kind);
            blocks.push(block);
            grid.push(row);
            place.push(self.below(row));
        }
        let rank = grid.iter().zip(&place).fold(0, |rank, (row, place)| rank * row + place);
        let chosen = |axis: usize, i: usize| i / blocks[axis] % grid[axis] == place[axis];
        let new = Datatype::darray(grid.iter().product(), rank, &sizes, &kinds, &grid, order, old);
        (new, map.array(&sizes, order, chosen))
    }
}

/// Checks the same 1,500 datatypes on every run.
fn for_datatypes(mut check: impl FnMut(&Datatype, &Naive, &mut Generator)) {
    let mut generator = Generator(TestRng::deterministic_rng(RngAlgorithm::XorShift));
    for case in 0..1500 {
        let (datatype, map) =
            if case % 25 == 0 { generator.deep(20) } else { generator.datatype(1 + case % 3) };
        datatype.commit();
        check(&datatype, &map, &mut generator);
    }
}

/// Memory that spans some items.
#[derive(Clone, Debug, PartialEq)]
struct Memory {
    first: isize,
    bytes: Vec<u8>,
}

impl Memory {
    fn new(items: &Naive, generator: &mut Generator) -> Memory {
        let (first, length) = items.true_bounds();
        let mut bytes = vec![0; length as usize];
        generator.0.fill(&mut bytes[..]);
        Memory { first, bytes }
    }

    fn base(&mut self) -> *mut u8 {
        self.bytes.as_mut_ptr().wrapping_offset(-self.first)
    }

    fn read(&self, offsets: &[isize]) -> Vec<u8> {
        offsets.iter().map(|offset| self.bytes[(offset - self.first) as usize]).collect()
    }

    fn with(&self, offsets: &[isize], data: &[u8]) -> Memory {
        let mut memory = self.clone();
        offsets
            .iter()
            .zip(data)
            .for_each(|(offset, &byte)| memory.bytes[(offset - self.first) as usize] = byte);
        memory
    }
}

#[test]
fn sizes_and_bounds_are_those_of_the_type_map() {
    for_datatypes(|datatype, map, generator| {
        assert_eq!(datatype.size(), map.bytes().len(), "{map:?}");
        assert_eq!((datatype.lb(), datatype.extent()), map.bounds(), "{map:?}");
        assert_eq!((datatype.true_lb(), datatype.true_extent()), map.true_bounds(), "{map:?}");

        let count = generator.below(4);
        let items = map.blocks([(count, 0)]);
        let (first, length) = items.true_bounds();
        assert_eq!(datatype.span(count), Some((first, length as usize)), "{map:?}");
        if let Some(start) = datatype.contiguous_offset(count) {
            assert!(items.bytes().into_iter().zip(start..).all(|(offset, next)| offset == next), "{map:?}");
        }
    });
}

#[test]
fn any_range_of_the_packed_stream_moves_just_its_own_bytes() {
    for_datatypes(|datatype, map, generator| {
        let count = generator.below(4);
        let items = map.blocks([(count, 0)]);
        let (mut memory, all) = (Memory::new(&items, generator), items.bytes());
        let start = generator.below(all.len() + 1);
        for range in [0..all.len(), start..start + generator.below(all.len() - start + 1)] {
            let (position, offsets) = (range.start, &all[range]);
            let mut runs = Vec::new();
            datatype.runs(count, position, offsets.len(), |at, length| runs.extend(at..at + length as isize));
            assert_eq!(runs, offsets, "{map:?}");

            let mut packed = vec![0; offsets.len()];
            // SAFETY: the memory spans the items.
            unsafe { datatype.pack(memory.base(), count, position, &mut packed) };
            assert_eq!(packed, memory.read(offsets), "{map:?}");

            generator.0.fill(&mut packed[..]);
            let expected = memory.with(offsets, &packed);
            // SAFETY: the memory spans the items.
            unsafe { datatype.unpack(memory.base(), count, position, &packed) };
            assert!(memory == expected, "{map:?}");
        }
    });
}

#[test]
fn copies_between_buffers_leave_the_gaps_alone() {
    for_datatypes(|datatype, map, generator| {
        let (target, target_map) = generator.datatype(2);
        let (items, target_items) = (map.blocks([(2, 0)]), target_map.blocks([(3, 0)]));
        let [mut from, mut twin, mut to] =
            [&items, &items, &target_items].map(|items| Memory::new(items, generator));
        let sent = from.read(&items.bytes());
        let length = sent.len().min(3 * target.size());
        let expected = (twin.with(&items.bytes(), &sent), to.with(&target_items.bytes(), &sent));
        // SAFETY: each memory spans its items, which have at least `length` bytes.
        unsafe {
            datatype.copy(from.base(), twin.base(), 2);
            datatype.transfer(from.base(), &target, to.base(), length);
        }
        assert!((twin, to) == expected, "{map:?} to {target_map:?}");
    });
}

#[test]
fn elements_are_counted_along_the_signature() {
    for_datatypes(|datatype, map, generator| {
        let entries = map.blocks([(2, 0)]).entries;
        let elements = generator.below(entries.len() + 1);
        let bytes = entries[..elements].iter().map(|&(_, named)| size_of(named)).sum::<isize>() as usize;
        assert_eq!((datatype.bytes_in(elements), datatype.elements_in(bytes)), (Some(bytes), Some(elements)));
        if entries.get(elements).is_some_and(|&(_, named)| size_of(named) > 1) {
            assert_eq!(datatype.elements_in(bytes + 1), None, "{map:?}");
        }
    });
}

#[test]
fn external32_has_each_number_with_its_high_byte_first() {
    for_datatypes(|datatype, map, generator| {
        let items = map.blocks([(2, 0)]);
        let reversed = |&(at, named): &(isize, Named)| {
            let width = size_of(named) / named.numbers() as isize;
            (0..size_of(named)).map(move |i| at + (i ^ (width - 1)))
        };
        let offsets: Vec<_> = items.entries.iter().flat_map(reversed).collect();
        let [mut from, mut to] = [(); 2].map(|()| Memory::new(&items, generator));
        let expected = to.with(&offsets, &from.read(&offsets));
        let mut packed = vec![0; datatype.external32_size(2).unwrap()];
        // SAFETY: each memory spans the items.
        unsafe {
            datatype.pack_external32(from.base(), 2, &mut packed, &mut 0).unwrap();
            datatype.unpack_external32(to.base(), 2, &packed, &mut 0).unwrap();
        }
        assert!(packed == from.read(&offsets) && to == expected, "{map:?}");
    });
}

#[test]
fn external32_narrows_a_long_and_widens_a_long_double() {
    let round_trip = |named, native: &[u8], external: &[u8]| {
        let (mut packed, mut back) = (vec![0; external.len()], vec![0; native.len()]);
        // SAFETY: both buffers hold one item.
        unsafe {
            Datatype::named(named).pack_external32(native.as_ptr(), 1, &mut packed, &mut 0).unwrap();
            Datatype::named(named).unpack_external32(back.as_mut_ptr(), 1, &packed, &mut 0).unwrap();
        }
        assert_eq!((&packed[..], &back[..]), (external, native));
    };
    round_trip(Named::Long, &(-2_i64).to_le_bytes(), &(-2_i32).to_be_bytes());
    if cfg!(target_arch = "x86_64") {
        let (x87, quad) = (0xbfff_c000_u128 << 48, 0xbfff_8000_u128 << 96);
        round_trip(Named::LongDouble, &x87.to_le_bytes(), &quad.to_be_bytes());
    }
}

/// Makes a datatype again from its contents, as the standard's table of combiners says.
fn rebuilt(datatype: &Datatype) -> crate::Result<Datatype> {
    let (envelope, Contents { integers, addresses, datatypes, .. }) =
        (datatype.envelope(), datatype.contents()?);
    let lengths = (integers.len(), addresses.len(), datatypes.len());
    assert_eq!((envelope.integers, envelope.addresses, envelope.datatypes), lengths);
    let signed: Vec<_> =
        integers.iter().map(|&it| if let Integer::Value(value) = it { value } else { 0 }).collect();
    let n: Vec<_> = signed.iter().map(|&value| value as usize).collect();
    let old = datatypes.first().unwrap_or(datatype);
    let order = if integers.last() == Some(&Integer::Order(Order::C)) { Order::C } else { Order::Fortran };
    match envelope.combiner {
        Combiner::Contiguous => Datatype::contiguous(n[0], old),
        Combiner::Vector => Datatype::vector(n[0], n[1], signed[2], old),
        Combiner::Hvector => Datatype::hvector(n[0], n[1], addresses[0], old),
        Combiner::Indexed => Datatype::indexed(&n[1..][..n[0]], &signed[1 + n[0]..], old),
        Combiner::Hindexed => Datatype::hindexed(&n[1..], &addresses, old),
        Combiner::IndexedBlock => Datatype::indexed_block(n[1], &signed[2..], old),
        Combiner::HindexedBlock => Datatype::hindexed_block(n[1], &addresses, old),
        Combiner::Struct => Datatype::structure(&n[1..], &addresses, &datatypes),
        Combiner::Resized => Datatype::resized(addresses[0], addresses[1], old),
        Combiner::Subarray => {
            let list = |which: usize| &n[1 + which * n[0]..][..n[0]];
            Datatype::subarray(list(0), list(1), list(2), order, old)
        }
        Combiner::Darray => {
            let list = |which: usize| 3 + which * n[2]..3 + (which + 1) * n[2];
            let distribution = |(kind, block): (usize, usize)| match integers[kind] {
                Integer::Distribution(kind) => {
                    (kind, (integers[block] != Integer::DefaultBlock).then_some(n[block]))
                }
                other => panic!("{other:?} is not a distribution"),
            };
            let kinds: Vec<_> = list(1).zip(list(2)).map(distribution).collect();
            Datatype::darray(n[0], n[1], &n[list(0)], &kinds, &n[list(3)], order, old)
        }
        _ => old.dup(),
    }
}

#[test]
fn the_contents_make_the_same_datatype_again() {
    for_datatypes(|datatype, map, _| {
        let (again, mut offsets) = (rebuilt(datatype).unwrap(), Vec::new());
        again.runs(1, 0, again.size(), |at, length| offsets.extend(at..at + length as isize));
        assert_eq!((offsets, (again.lb(), again.extent())), (map.bytes(), map.bounds()));
        assert_eq!(again.contents(), datatype.contents());
    });
}

#[test]
fn a_huge_datatype_is_not_unrolled_and_one_past_an_address_is_refused() {
    let huge = Datatype::vector(1 << 40, 1, 2, i32::datatype()).unwrap();
    let mut last = Vec::new();
    huge.runs(1, huge.size() - 5, 5, |at, length| last.push((at, length)));
    assert_eq!(last, [((8 << 40) - 13, 1), ((8 << 40) - 8, 4)]);
    assert_eq!(Datatype::contiguous(1 << 21, &huge).unwrap_err().class(), Class::Arg);
}
