//! A program that uses a library, and gives up on it without harm to its own communication.
//!
//! ```text
//! mpiexec -n 4 library
//! ```

mod journal;

use futures_executor::block_on;
use futures_util::try_join;
use outrigger::{Class, Immediate, Op, Result};

use crate::journal::Journal;

fn main() -> Result<()> {
    let world = outrigger::init()?;
    let journal = Journal::new()?;
    // The library builds its objects while the program builds its own.
    let own = world.isplit(Immediate, Some(0), 0)?;
    let (writer, own) = block_on(async { try_join!(journal.open("journal.bin"), own) })?;
    let own = own.expect("every rank has given a colour");

    let (place, mut last) = (writer.append(world.rank() as u64)?, 0u64);
    own.allreduce(&place, &mut last, &Op::MAX)?;

    // Rank 0 changes its mind, while the others wait for it inside the library.
    if world.rank() == 0 {
        journal.cancel();
    }
    let is_released = world.rank() > 0 && writer.commit().is_err_and(|error| error.class() == Class::Revoked);
    let mut released = 0u32;
    own.allreduce(&u32::from(is_released), &mut released, &Op::SUM)?;
    if world.rank() == 0 {
        println!("the journal had {} entries; {released} ranks were released from it", last + 1);
    }
    writer.close()?;
    world.finalize()
}
