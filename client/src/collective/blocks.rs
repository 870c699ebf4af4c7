//! A block of data for each rank or neighbour.
//!
//! The calls whose blocks differ take one [`Data`](crate::Data) or [`Room`](crate::Room) for each, so
//! the borrow checker keeps them in bounds and apart. Each may have its own datatype.

use crate::base::buffer::Buffer;
use crate::{Data, Result, Room, ensure};

#[derive(Clone)]
pub(super) enum Blocks {
    /// Consecutive blocks of `each` items, of which the first `longer` have one more.
    Cut {
        whole: Buffer,
        each: usize,
        longer: usize,
    },
    Listed(Vec<Buffer>),
}

impl Blocks {
    /// For a rank whose blocks are ignored.
    pub fn none() -> Blocks {
        Blocks::Listed(Vec::new())
    }

    /// `number` blocks, as alike as can be.
    pub fn cut(whole: Buffer, number: usize) -> Blocks {
        Blocks::Cut { each: whole.count() / number, longer: whole.count() % number, whole }
    }

    /// Whether no block holds a byte.
    #[inline]
    pub fn are_empty(&self) -> bool {
        match self {
            Blocks::Cut { whole, .. } => whole.bytes() == 0,
            Blocks::Listed(blocks) => blocks.iter().all(|block| block.bytes() == 0),
        }
    }

    /// `number` blocks of one length.
    pub fn even(whole: Buffer, number: usize) -> Result<Blocks> {
        if number == 0 {
            return Ok(Blocks::none());
        }
        let count = whole.count();
        ensure!(count.is_multiple_of(number), Count, "{count} items do not make {number} equal blocks");
        Ok(Blocks::cut(whole, number))
    }

    pub fn of_data<'a>(data: impl IntoIterator<Item: Into<Data<'a>>>, number: usize) -> Result<Blocks> {
        Blocks::listed(data.into_iter().map(|data| data.into().0).collect(), number)
    }

    pub fn of_rooms<'a>(rooms: impl IntoIterator<Item: Into<Room<'a>>>, number: usize) -> Result<Blocks> {
        Blocks::listed(rooms.into_iter().map(|room| room.into().0).collect(), number)
    }

    fn listed(blocks: Vec<Buffer>, number: usize) -> Result<Blocks> {
        ensure!(blocks.len() == number, Count, "there are {} blocks, and {number} are needed", blocks.len());
        Ok(Blocks::Listed(blocks))
    }

    #[inline]
    pub fn get(&self, index: usize) -> Buffer {
        match *self {
            Blocks::Cut { ref whole, each, longer } => {
                whole.part(index * each + index.min(longer), each + usize::from(index < longer))
            }
            Blocks::Listed(ref blocks) => blocks[index].clone(),
        }
    }

    /// Each of `ranks` with its block.
    pub fn of(&self, ranks: impl Iterator<Item = usize>) -> impl Iterator<Item = (usize, Buffer)> {
        ranks.map(|rank| (rank, self.get(rank)))
    }
}
