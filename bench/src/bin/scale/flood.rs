//! Memory while one rank floods another that does not receive.

use std::time::Duration;

use outrigger::{Comm, Result, scope};

use crate::measure::{now, report, resident};

/// A send that has not ended after so many microseconds has been held back.
const HELD: f64 = 200e3;
/// The receiver stays outside the library for so long. If it waited inside, it would take in ever more.
const AWAY: Duration = Duration::from_secs(3);

/// The first rank sends to the last, which is busy with something else, until a send is held back.
pub fn flood(world: &Comm) -> Result<()> {
    let (last, data, mut sent) = (world.size() - 1, vec![1u8; 8000], 0);
    let before = resident();
    let during = scope(|scope| {
        let mut held = None;
        while world.rank() == 0 && held.is_none() {
            let (mut send, start) = (world.isend(scope, &data, last, 0)?, now());
            let ended = std::iter::from_fn(|| (now() < start + HELD).then(|| send.test())).flatten().next();
            held = ended.transpose()?.is_none().then_some(send);
            sent += 1;
        }
        if world.rank() == last {
            std::thread::sleep(AWAY);
        }
        let during = resident();
        world.broadcast(&mut sent, 0)?;
        if world.rank() == last {
            let mut room = data.clone();
            (0..sent).try_for_each(|_| world.recv(&mut room, 0, 0).map(drop))?;
        }
        held.map(|send| send.wait()).transpose().map(|_| during)
    })?;
    report(world, "a flood of 8000-byte messages is held after", (sent * data.len() / 1024) as f64, "KiB")?;
    for (name, rank) in [("sender", 0), ("receiver", last)] {
        for (index, whose) in ["", "'s daemon"].into_iter().enumerate() {
            let growth = if world.rank() == rank { during[index] - before[index] } else { 0.0 };
            report(world, &format!("  growth of the {name}{whose}"), growth, "KiB")?;
        }
    }
    Ok(())
}
