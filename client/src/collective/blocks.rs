//! A block of data for each rank or neighbour.
//!
//! The calls whose blocks differ take one [`Data`] or [`Room`] for each, so
//! the borrow checker keeps them in bounds and apart. Each may have its own datatype.

use crate::base::buffer::Buffer;
use crate::{Data, Result, Room, ensure};

#[derive(Clone)]
pub(crate) enum Blocks<'a> {
    /// Consecutive blocks of `each` items, of which the first `longer` have one more.
    Cut {
        whole: Buffer<'a>,
        each: usize,
        longer: usize,
    },
    Listed(Vec<Buffer<'a>>),
}

impl<'a> Blocks<'a> {
    /// For a rank whose blocks are ignored.
    pub fn none() -> Blocks<'a> {
        Blocks::Listed(Vec::new())
    }

    /// `number` blocks, as alike as can be.
    #[inline]
    pub fn cut(whole: Buffer<'a>, number: usize) -> Blocks<'a> {
        Blocks::Cut { each: whole.count() / number, longer: whole.count() % number, whole }
    }

    /// Consecutive blocks with these counts.
    pub fn runs(whole: &Buffer<'a>, counts: impl Iterator<Item = usize>) -> Blocks<'a> {
        let mut end = 0;
        let block = |count| {
            end += count;
            whole.part(end - count, count)
        };
        Blocks::Listed(counts.map(block).collect())
    }

    /// All blocks as bytes, if they lie as they would be packed.
    pub fn dense(&self) -> Option<Buffer<'a>> {
        if let Blocks::Cut { whole, .. } = self { whole.dense() } else { None }
    }

    /// The packed length of the longest block.
    #[inline]
    pub fn longest(&self) -> usize {
        match self {
            Blocks::Cut { whole, each, longer } => {
                (each + usize::from(*longer > 0)) * whole.datatype().size()
            }
            Blocks::Listed(blocks) => blocks.iter().map(Buffer::bytes).max().unwrap_or(0),
        }
    }

    pub fn total_bytes(&self) -> usize {
        match self {
            Blocks::Cut { whole, .. } => whole.bytes(),
            Blocks::Listed(blocks) => blocks.iter().map(Buffer::bytes).fold(0, usize::saturating_add),
        }
    }

    /// `number` blocks of one length.
    #[inline]
    pub fn even(whole: Buffer<'a>, number: usize) -> Result<Blocks<'a>> {
        if number == 0 {
            return Ok(Blocks::none());
        }
        let count = whole.count();
        ensure!(count.is_multiple_of(number), Count, "{count} items do not make {number} equal blocks");
        Ok(Blocks::cut(whole, number))
    }

    pub fn of_data(data: impl IntoIterator<Item: Into<Data<'a>>>, number: usize) -> Result<Blocks<'a>> {
        Blocks::listed(data.into_iter().map(|data| data.into().0).collect(), number)
    }

    pub fn of_rooms(rooms: impl IntoIterator<Item: Into<Room<'a>>>, number: usize) -> Result<Blocks<'a>> {
        Blocks::listed(rooms.into_iter().map(|room| room.into().0).collect(), number)
    }

    fn listed(blocks: Vec<Buffer<'a>>, number: usize) -> Result<Blocks<'a>> {
        ensure!(blocks.len() == number, Count, "there are {} blocks, and {number} are needed", blocks.len());
        Ok(Blocks::Listed(blocks))
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Buffer<'a> {
        match *self {
            Blocks::Cut { ref whole, each, longer } => {
                whole.part(index * each + index.min(longer), each + usize::from(index < longer))
            }
            Blocks::Listed(ref blocks) => blocks[index].clone(),
        }
    }

    /// Each of `ranks` with its block.
    #[inline]
    pub fn of(&self, ranks: impl Iterator<Item = usize>) -> impl Iterator<Item = (usize, Buffer<'a>)> {
        ranks.map(|rank| (rank, self.get(rank)))
    }

    /// The length of a block as all ranks of a gather or scatter know it: that of their `own`, since the root's may be
    /// longer. A root with nothing of its own still serves the others.
    pub(super) fn bytes_beside(&self, own: &Buffer<'_>) -> usize {
        if own.bytes() > 0 { own.bytes() } else { self.longest() }
    }
}
