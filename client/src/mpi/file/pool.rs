//! Collective writes whose runs interleave finely, in two phases.
//!
//! The file is taken in rounds, each starting at the lowest byte that is still to be written. A round
//! has one window for each of a few ranks. All send that rank their runs in its window, and it writes
//! those that touch as one. Bytes that no member writes are left alone.

use std::ops::Range;
use std::pin::Pin;

use zerocopy::IntoBytes;

use super::posix::Descriptor;
use super::transfer::{Direction, Transfer};
use super::turn::Turn;
use super::view::Stretch;
use super::vote::{Votes, agree};
use super::{POOL_BYTES, POOLING, POOLS, number_in_effect};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::collective::Team;

/// Where a rank goes on that has nothing more to write.
const NOWHERE: u64 = u64::MAX;

/// The only vote of a member whose call is nonblocking, such as a split collective, where others may
/// pool. It has done its own write, and asks for windows of no bytes, which no hint can.
pub(super) const ABSTENTION: [u64; 4] = [NOWHERE, 0, 0, 0];

pub(super) enum Pooling {
    Agreed(Box<Rounds>),
    /// Each member is to do its own write, and vote on it.
    Declined,
    /// The same, but with no vote, as a member has abstained.
    Abstained,
}

/// One rank's data in one window.
#[derive(Default)]
struct Parcel {
    /// The start and the end of each run, in the window.
    runs: Vec<[u32; 2]>,
    data: Vec<u8>,
}

impl Parcel {
    fn of(buffer: &Buffer, stretch: &Stretch, part: Range<usize>, window: u64) -> Result<Parcel> {
        let mut parcel = Parcel { runs: Vec::new(), data: vec![0; part.len()] };
        buffer.pack(part.start, &mut parcel.data);
        stretch.runs(part, |offset, length| {
            let start = (offset - window) as u32;
            parcel.runs.push([start, start + length as u32]);
            Ok(())
        })?;
        Ok(parcel)
    }

    fn parts(&mut self) -> impl Iterator<Item = &mut [u8]> {
        [self.runs.as_mut_bytes(), &mut self.data].into_iter().filter(|part| !part.is_empty())
    }
}

/// Sends each parcel to its rank. If this rank `is_writer`, it gives the parcel from each member.
async fn deliver(team: Team<'_>, mut outgoing: Vec<(usize, Parcel)>, is_writer: bool) -> Result<Vec<Parcel>> {
    // SAFETY: every part outlives its step and is left alone meanwhile, and any bytes are valid in it.
    let lend = |part: &mut [u8]| unsafe { Buffer::of_bytes(std::ptr::from_mut(part)) };

    let mut sent: Vec<_> = outgoing.iter().map(|(to, it)| (*to, [it.runs.len(), it.data.len()])).collect();
    let mut heard = vec![[0usize; 2]; if is_writer { team.size() } else { 0 }];
    let sends = sent.iter_mut().map(|(to, lengths)| (*to, lend(lengths.as_mut_bytes())));
    let receives = heard.iter_mut().map(|lengths| lend(lengths.as_mut_bytes())).enumerate();
    team.trade(sends, receives)?.finish().await?;

    let mut incoming: Vec<_> = heard
        .iter()
        .map(|&[runs, bytes]| Parcel { runs: vec![[0; 2]; runs], data: vec![0; bytes] })
        .collect();
    let sends = outgoing.iter_mut().flat_map(|(to, parcel)| parcel.parts().map(|part| (*to, lend(part))));
    let receives = incoming
        .iter_mut()
        .enumerate()
        .flat_map(|(from, parcel)| parcel.parts().map(move |part| (from, lend(part))));
    team.trade(sends, receives)?.finish().await?;
    Ok(incoming)
}

/// Writes the parcels of the window that starts at `window`.
fn store(file: &mut Descriptor, window: u64, parcels: Vec<Parcel>) -> Result<()> {
    let length = parcels.iter().filter_map(|parcel| parcel.runs.last()).map(|run| run[1]).max();
    let (mut image, mut runs) = (vec![0; length.unwrap_or(0) as usize], Vec::new());
    for parcel in parcels {
        let mut data = &parcel.data[..];
        for &[start, end] in &parcel.runs {
            let run = data.split_off(..(end - start) as usize).expect("a parcel's runs add up to its data");
            image[start as usize..end as usize].copy_from_slice(run);
        }
        runs.extend(parcel.runs);
    }
    // Each parcel's runs are in order already, so this sort only merges them.
    runs.sort_by_key(|run| run[0]);
    runs.dedup_by(|next, last| {
        let touches = next[0] <= last[1];
        if touches {
            last[1] = last[1].max(next[1]);
        }
        touches
    });
    file.coherently(window..window + image.len() as u64, Direction::Write, |file| {
        runs.into_iter().try_for_each(|[start, end]| {
            file.write(window + u64::from(start), &image[start as usize..end as usize])
        })
    })
}

/// The rounds of a pooled write that are still to come.
pub(super) struct Rounds {
    start: u64,
    /// That of a window.
    width: u64,
    writers: usize,
    buffer: Buffer,
    /// `None` if this rank writes nothing.
    stretch: Option<Stretch>,
    /// How many of its bytes have been sent.
    done: usize,
}

/// What a member posts: where its data starts and ends, the most bytes in a window, and the most writers.
fn proposal(object: &Object, transfer: &Transfer, start: u64) -> Result<[u64; 4]> {
    let hull = transfer.stretch(start)?.as_ref().map(Stretch::hull).transpose()?;
    let [low, high] = hull.map_or([NOWHERE, 0], |hull| [hull.start, hull.end]);
    let is_asked = object.hints.get(POOLING.key).is_some_and(|value| value == "true");
    let is_willing = is_asked && !transfer.is_atomic && !transfer.converts();
    let [bytes, writers] = [&POOL_BYTES, &POOLS].map(|hint| number_in_effect(object, hint, 10) as u64);
    Ok([low, high, bytes, if is_willing { writers } else { 0 }])
}

fn decide(object: &Object, votes: &Votes<4>, (transfer, start): &(Transfer, u64)) -> Result<Pooling> {
    let reach = votes.max(1).saturating_sub(votes.min(0));
    let writers = object.size().min(votes.min(3) as usize);
    let interleaves = votes.sum(object.size(), |[low, high, ..]| high.saturating_sub(low)) > reach;
    if writers == 0 || !interleaves {
        return Ok(if votes.min(2) == 0 { Pooling::Abstained } else { Pooling::Declined });
    }
    Ok(Pooling::Agreed(Box::new(Rounds {
        start: votes.min(0),
        width: votes.min(2).min(reach.div_ceil(writers as u64)),
        writers,
        buffer: transfer.buffer.clone(),
        stretch: transfer.stretch(*start)?,
        done: 0,
    })))
}

/// Finds with all members whether to pool a collective write.
pub(super) async fn propose(turn: &Turn, placed: &Result<(Transfer, u64)>) -> Result<Pooling> {
    let (object, placed) = (turn.round.object(), placed.as_ref().map_err(Clone::clone));
    let own = placed.clone().and_then(|(transfer, start)| proposal(object, transfer, *start));
    decide(object, &agree(&turn.round, own).await?, placed?)
}

impl Rounds {
    /// Each writer's rank, and where its window starts in this round.
    fn windows(&self, object: &Object) -> impl Iterator<Item = (usize, u64)> + use<> {
        let (&Rounds { start, width, writers, .. }, ranks) = (self, object.size());
        (0..writers).map(move |index| (index * ranks / writers, start + index as u64 * width))
    }

    /// This rank's parcel for each writer.
    fn pack(&mut self, object: &Object) -> Result<Vec<(usize, Parcel)>> {
        let windows = self.windows(object);
        let pack = |(writer, window)| {
            let Some(stretch) = &self.stretch else { return Ok((writer, Parcel::default())) };
            let part = self.done..stretch.bytes_before(window + self.width);
            self.done += part.len();
            Ok((writer, Parcel::of(&self.buffer, stretch, part, window)?))
        };
        windows.map(pack).collect()
    }

    /// Gives how many bytes of this rank's have been written. The future is too large for a small stack.
    pub fn write(self: Box<Self>, turn: &Turn) -> Pin<Box<impl Future<Output = Result<usize>>>> {
        Box::pin(self.run(turn))
    }

    async fn run(mut self: Box<Self>, turn: &Turn) -> Result<usize> {
        let (round, object) = (&turn.round, turn.round.object());
        let team = round.team()?;
        while self.start != NOWHERE {
            let own = self.windows(object).find(|&(writer, _)| writer == object.rank());
            let parcels = deliver(team, self.pack(object)?, own.is_some()).await?;
            let stored = match own {
                Some((_, window)) => {
                    turn.on_disk(move |storage| store(&mut storage.data, window, parcels)).await
                }
                None => Ok(()),
            };
            let rest = self.stretch.as_ref().filter(|stretch| self.done < stretch.bytes);
            let next = rest.map_or(NOWHERE, |stretch| stretch.offset_of(self.done));
            self.start = agree(round, stored.map(|()| [next])).await?.min(0);
        }
        Ok(self.done)
    }
}
