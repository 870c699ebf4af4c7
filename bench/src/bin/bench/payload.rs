//! Buffers whose content tells who wrote it and in which step, so that a receiver can verify it.
//!
//! A thorough step writes and checks all of a block, and that its gaps are untouched. Any other takes its
//! first item, its last, and one that moves from step to step, so as not to disturb the caches.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use outrigger::{Data, Datatype, Plain, Room};
use outrigger_bench::units::parse_bytes;

use crate::sampler::{Outcome, Stop};

const GAP: u8 = 0xa5;
const LARGEST_STRIDE: u64 = 1 << 24;

/// One step of a case, which is the same in all ranks.
#[derive(Clone, Copy)]
pub struct Turn {
    pub serial: usize,
    pub is_thorough: bool,
}

impl Turn {
    /// The items to verify, of so many, unless it is thorough.
    #[inline]
    fn probes(self, items: usize) -> impl Iterator<Item = usize> {
        let moving = ((u128::from((self.serial as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)) * items as u128)
            >> 64) as usize;
        [0, moving, items.wrapping_sub(1)].into_iter().filter(move |_| items > 0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Layout {
    #[default]
    Contiguous,
    /// The first `run` of every `stride` bytes.
    Strided { run: usize, stride: usize },
}

impl FromStr for Layout {
    type Err = String;

    fn from_str(text: &str) -> Result<Layout, String> {
        let text = text.trim().to_ascii_lowercase();
        match text.split_once("of").map(|(run, stride)| (parse_bytes(run), parse_bytes(stride))) {
            None if text == "contiguous" => Ok(Layout::Contiguous),
            Some((Ok(run @ 1..), Ok(stride @ ..=LARGEST_STRIDE))) if run < stride => {
                Ok(Layout::Strided { run: run as usize, stride: stride as usize })
            }
            _ => Err("expected `contiguous`, or a run and a longer stride of up to 16M, as in 8of16".into()),
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Layout::Contiguous => out.write_str("contiguous"),
            Layout::Strided { run, stride } => write!(out, "{run}of{stride}"),
        }
    }
}

impl Layout {
    pub fn suits(self, bytes: usize) -> bool {
        match self {
            Layout::Contiguous => true,
            Layout::Strided { run, .. } => bytes > 0 && bytes.is_multiple_of(run),
        }
    }

    /// The memory that so many bytes of data take.
    pub fn extent(self, bytes: usize) -> usize {
        match self {
            Layout::Contiguous => bytes,
            Layout::Strided { run, stride } => bytes / run * stride,
        }
    }

    fn run_and_stride(self) -> (usize, usize) {
        match self {
            Layout::Contiguous => (4096, 4096),
            Layout::Strided { run, stride } => (run, stride),
        }
    }
}

/// Blocks of so many bytes of data each, one after the other.
pub struct Payload {
    memory: Vec<u8>,
    blocks: usize,
    bytes: usize,
    layout: Layout,
    extent: usize,
    /// Of one block, if that is strided.
    datatype: Option<Datatype>,
}

/// Every byte changes from one step to the next.
#[inline(always)]
fn byte(writer: usize, turn: Turn, run: usize, place: usize) -> u8 {
    let key = (run as u32).wrapping_mul(0x9e37_79b1) >> 24;
    (key as usize + 37 * writer + writer / 256 + turn.serial + 167 * place + place / 256) as u8
}

impl Payload {
    pub fn new(blocks: usize, bytes: usize, layout: Layout) -> Outcome<Payload> {
        let extent = layout.extent(bytes);
        let datatype = match layout {
            Layout::Contiguous => None,
            Layout::Strided { run, stride } => {
                let vector = Datatype::vector(bytes / run, run, stride as isize, u8::datatype())?;
                Some(Datatype::resized(0, extent as isize, &vector)?).inspect(|datatype| datatype.commit())
            }
        };
        Ok(Payload { memory: vec![GAP; blocks * extent], blocks, bytes, layout, extent, datatype })
    }

    fn span(&self, block: usize) -> Range<usize> {
        block * self.extent..(block + 1) * self.extent
    }

    #[inline]
    fn data_in<'a>(memory: &'a [u8], blocks: usize, datatype: Option<&Datatype>) -> Data<'a> {
        datatype
            .map_or(memory.into(), |datatype| Data::typed(memory, blocks, datatype).expect("the blocks fit"))
    }

    #[inline]
    fn room_in<'a>(memory: &'a mut [u8], blocks: usize, datatype: Option<&Datatype>) -> Room<'a> {
        match datatype {
            Some(datatype) => Room::typed(memory, blocks, datatype).expect("the blocks fit"),
            None => memory.into(),
        }
    }

    #[inline]
    pub fn data(&self) -> Data<'_> {
        Payload::data_in(&self.memory, self.blocks, self.datatype.as_ref())
    }

    #[inline]
    pub fn room(&mut self) -> Room<'_> {
        Payload::room_in(&mut self.memory, self.blocks, self.datatype.as_ref())
    }

    #[inline]
    pub fn each_data(&self) -> impl Iterator<Item = Data<'_>> {
        (0..self.blocks)
            .map(|block| Payload::data_in(&self.memory[self.span(block)], 1, self.datatype.as_ref()))
    }

    #[inline]
    pub fn each_room(&mut self) -> impl Iterator<Item = Room<'_>> {
        let (mut rest, extent, datatype) = (&mut self.memory[..], self.extent, self.datatype.as_ref());
        (0..self.blocks).map(move |_| {
            Payload::room_in(rest.split_off_mut(..extent).expect("the blocks fit"), 1, datatype)
        })
    }

    /// The bytes that a step which is not thorough verifies, each as its offset in a block and its value.
    #[inline]
    pub fn probes(&self, writer: usize, turn: Turn) -> impl Iterator<Item = (usize, u8)> + use<> {
        let (run, stride) = self.layout.run_and_stride();
        turn.probes(self.bytes).map(move |index| {
            (index / run * stride + index % run, byte(writer, turn, index / run, index % run))
        })
    }

    pub fn write(&mut self, block: usize, writer: usize, turn: Turn) {
        let (span, probes, (run, stride)) =
            (self.span(block), self.probes(writer, turn), self.layout.run_and_stride());
        let memory = &mut self.memory[span];
        if !turn.is_thorough {
            return probes.for_each(|(offset, value)| memory[offset] = value);
        }
        for (number, chunk) in memory.chunks_mut(stride).enumerate() {
            chunk
                .iter_mut()
                .take(run)
                .enumerate()
                .for_each(|(place, value)| *value = byte(writer, turn, number, place));
        }
    }

    pub fn verify(&self, block: usize, writer: usize, turn: Turn) -> Outcome {
        let (memory, (run, stride)) = (&self.memory[self.span(block)], self.layout.run_and_stride());
        let check = |(offset, value): (usize, u8)| {
            expect(format_args!("byte {offset} of block {block}"), memory[offset], value)
        };
        if !turn.is_thorough {
            return self.probes(writer, turn).try_for_each(check);
        }
        for (number, chunk) in memory.chunks(stride).enumerate() {
            let due = |place: usize| if place < run { byte(writer, turn, number, place) } else { GAP };
            // A fold with no early exit is vectorised.
            if chunk.iter().enumerate().fold(0, |wrong, (place, value)| wrong | (value ^ due(place))) != 0 {
                (0..chunk.len()).try_for_each(|place| check((number * stride + place, due(place))))?;
            }
        }
        Ok(())
    }
}

/// Blocks of operands or totals. They are small whole numbers, so sums are exact in any order.
pub struct Numbers {
    pub values: Vec<f32>,
    items: usize,
}

#[inline(always)]
fn number(block: usize, turn: Turn, index: usize) -> f32 {
    f32::from(byte(block, turn, index / 4096, index % 4096))
}

/// What a rank adds to each of its operands.
fn weight(rank: usize) -> f32 {
    (rank % 7 + 1) as f32
}

impl Numbers {
    pub fn new(blocks: usize, bytes: usize) -> Numbers {
        let items = bytes / size_of::<f32>();
        Numbers { values: vec![-1.0; blocks * items], items }
    }

    pub fn write(&mut self, rank: usize, turn: Turn) {
        let (items, weight) = (self.items, weight(rank));
        for (block, values) in self.values.chunks_mut(items).enumerate() {
            let write = |index| values[index] = number(block, turn, index) + weight;
            if turn.is_thorough { (0..items).for_each(write) } else { turn.probes(items).for_each(write) }
        }
    }

    /// Checks that this is the sum of one block of the first `ranks`.
    pub fn verify(&self, block: usize, ranks: usize, turn: Turn) -> Outcome {
        let weights: f32 = (0..ranks).map(weight).sum();
        let check = |index| {
            expect(
                format_args!("item {index}"),
                self.values[index],
                ranks as f32 * number(block, turn, index) + weights,
            )
        };
        if turn.is_thorough {
            (0..self.items).try_for_each(check)
        } else {
            turn.probes(self.items).try_for_each(check)
        }
    }
}

#[inline(always)]
pub fn expect<T: PartialEq + fmt::Debug>(what: impl fmt::Display, found: T, due: T) -> Outcome {
    if found == due {
        Ok(())
    } else {
        Err(Stop::Fail(format!("wrong result: {what} is {found:?}, not {due:?}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THOROUGH: Turn = Turn { serial: 7, is_thorough: true };

    #[test]
    fn a_thorough_step_finds_any_wrong_byte_or_gap() {
        for layout in [Layout::Contiguous, Layout::Strided { run: 3, stride: 5 }] {
            let mut payload = Payload::new(2, 30, layout).unwrap();
            payload.write(1, 4, THOROUGH);
            payload.verify(1, 4, THOROUGH).unwrap();
            for offset in payload.span(1) {
                payload.memory[offset] ^= 1;
                assert!(payload.verify(1, 4, THOROUGH).is_err(), "{layout}, byte {offset}");
                payload.memory[offset] ^= 1;
            }
        }
    }

    #[test]
    fn any_step_finds_a_stale_message_or_another_sender() {
        let mut payload = Payload::new(1, 10_000, Layout::Contiguous).unwrap();
        for serial in 0..600 {
            let turn = Turn { serial, is_thorough: false };
            assert!(payload.verify(0, 1, turn).is_err());
            payload.write(0, 1, turn);
            payload.verify(0, 1, turn).unwrap();
            assert!(payload.verify(0, 2, turn).is_err());
        }
    }

    #[test]
    fn a_sum_must_have_every_operand() {
        let (mut operand, mut total) = (Numbers::new(1, 40), Numbers { values: vec![0.0; 10], items: 10 });
        for rank in 0..3 {
            assert!(total.verify(0, 3, THOROUGH).is_err());
            operand.write(rank, THOROUGH);
            total.values.iter_mut().zip(&operand.values).for_each(|(total, value)| *total += value);
        }
        total.verify(0, 3, THOROUGH).unwrap();
    }
}
