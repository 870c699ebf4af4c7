//! Collective writes whose runs interleave finely, in two phases.
//!
//! The file is taken in rounds, each starting at the lowest byte that is still to be written. A round
//! has one window for each of a few ranks. All send that rank their runs in its window, and it writes
//! those that touch as one. Bytes that no member writes are left alone.

use std::ops::Range;
use std::pin::Pin;

use zerocopy::IntoBytes;

use super::posix::Descriptor;
use super::transfer::{Direction, FileTransfer};
use super::turn::Turn;
use super::view::Stretch;
use super::vote::{Votes, agree};
use super::{POOL_BYTES, POOLING, POOLS, number_in_effect};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::collective::Team;
use crate::progress::{Schedule, Temp};

/// Where a rank goes on that has nothing more to write.
const NOWHERE: u64 = u64::MAX;

/// The only vote of a member whose call is nonblocking, such as a split collective, where others may
/// pool. It has done its own write, and asks for windows of no bytes, which no hint can.
pub(super) const ABSTENTION: [u64; 4] = [NOWHERE, 0, 0, 0];

pub(super) enum Pooling<'a> {
    Agreed(Box<Rounds<'a>>),
    /// Each member is to do its own write, and vote on it.
    Declined,
    /// The same, but with no vote, as a member has abstained.
    Abstained,
}

/// One rank's data in one window.
struct Parcel<'s> {
    /// The start and the end of each run, in the window.
    runs: Vec<[u32; 2]>,
    data: Temp<'s>,
}

impl<'s> Parcel<'s> {
    fn of(
        schedule: Schedule<'s>,
        buffer: &Buffer<'_>,
        stretch: &Stretch,
        part: Range<usize>,
        window: u64,
    ) -> Result<Parcel<'s>> {
        let mut parcel = Parcel { runs: Vec::new(), data: schedule.scratch_bytes(part.len())? };
        buffer.pack_into(part.start, &parcel.data);
        stretch.runs(part, |offset, length| {
            let start = (offset - window) as u32;
            parcel.runs.push([start, start + length as u32]);
            Ok(())
        })?;
        Ok(parcel)
    }
}

/// Sends each writer its parcel, if there is one. If this rank `is_writer`, it gives the members' parcels.
async fn deliver<'s>(
    team: Team<'s>,
    outgoing: Vec<(usize, Option<Parcel<'s>>)>,
    is_writer: bool,
) -> Result<Vec<Parcel<'s>>> {
    const LENGTHS: usize = size_of::<[usize; 2]>();

    let (schedule, senders) = (team.schedule(), if is_writer { team.size() } else { 0 });
    let lengths = |parcel: &Parcel<'_>| [parcel.runs.len(), parcel.data.bytes()];
    let sent: Vec<_> = outgoing.iter().map(|(_, parcel)| parcel.as_ref().map_or([0; 2], lengths)).collect();
    let (sent, heard) = (schedule.copy_of(sent.as_bytes())?, schedule.scratch_bytes(senders * LENGTHS)?);
    let sends =
        outgoing.iter().enumerate().map(|(index, (to, _))| (*to, sent.part(index * LENGTHS, LENGTHS)));
    team.transfer(sends, (0..senders).map(|from| (from, heard.part(from * LENGTHS, LENGTHS)))).await?;

    let (mut lengths, mut going, mut coming) = (vec![[0usize; 2]; senders], Vec::new(), Vec::new());
    heard.pack(0, lengths.as_mut_bytes());
    for (to, parcel) in outgoing.into_iter().filter_map(|(to, parcel)| Some((to, parcel?))) {
        going.push((to, [schedule.copy_of(parcel.runs.as_bytes())?, parcel.data]));
    }
    for (from, &[runs, bytes]) in lengths.iter().enumerate().filter(|(_, [runs, _])| *runs > 0) {
        coming.push((
            from,
            [schedule.scratch_bytes(runs * size_of::<[u32; 2]>())?, schedule.scratch_bytes(bytes)?],
        ));
    }
    let messages =
        |(rank, parts): &(usize, [Temp<'s>; 2])| parts.each_ref().map(|part| (*rank, Buffer::clone(part)));
    team.transfer(going.iter().flat_map(messages), coming.iter().flat_map(messages)).await?;

    let parcel = |(from, [packed, data]): (usize, [Temp<'s>; 2])| {
        let mut runs = vec![[0; 2]; lengths[from][0]];
        packed.pack(0, runs.as_mut_bytes());
        Parcel { runs, data }
    };
    Ok(coming.into_iter().map(parcel).collect())
}

/// Writes the parcels of the window that starts at `window`, each as its runs and their data.
fn store(file: &mut Descriptor, window: u64, parcels: Vec<(Vec<[u32; 2]>, Buffer<'_>)>) -> Result<()> {
    let length = parcels.iter().filter_map(|(runs, _)| runs.last()).map(|run| run[1]).max();
    let (mut image, mut runs) = (vec![0; length.unwrap_or(0) as usize], Vec::new());
    for (its_runs, data) in parcels {
        let mut position = 0;
        for &[start, end] in &its_runs {
            data.pack(position, &mut image[start as usize..end as usize]);
            position += (end - start) as usize;
        }
        runs.extend(its_runs);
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
pub(super) struct Rounds<'a> {
    start: u64,
    /// That of a window.
    width: u64,
    writers: usize,
    buffer: Buffer<'a>,
    /// `None` if this rank writes nothing.
    stretch: Option<Stretch>,
    /// How many of its bytes have been sent.
    done: usize,
}

/// What a member posts: where its data starts and ends, the most bytes in a window, and the most writers.
fn proposal(object: &Object, transfer: &FileTransfer<'_>, start: u64) -> Result<[u64; 4]> {
    let hull = transfer.stretch(start)?.as_ref().map(Stretch::hull).transpose()?;
    let [low, high] = hull.map_or([NOWHERE, 0], |hull| [hull.start, hull.end]);
    let is_asked = object.hints.get(POOLING.key).is_some_and(|value| value == "true");
    let is_willing = is_asked && !transfer.is_atomic && !transfer.converts();
    let [bytes, writers] = [&POOL_BYTES, &POOLS].map(|hint| number_in_effect(object, hint, 10) as u64);
    Ok([low, high, bytes, if is_willing { writers } else { 0 }])
}

fn decide<'a>(
    object: &Object,
    votes: &Votes<4>,
    (transfer, start): &(FileTransfer<'a>, u64),
) -> Result<Pooling<'a>> {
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
pub(super) async fn propose<'a>(
    turn: &Turn<'_>,
    placed: &Result<(FileTransfer<'a>, u64)>,
) -> Result<Pooling<'a>> {
    let (object, placed) = (turn.schedule.object(), placed.as_ref().map_err(Clone::clone));
    let own = placed.clone().and_then(|(transfer, start)| proposal(object, transfer, *start));
    decide(object, &agree(turn.schedule, own).await?, placed?)
}

impl<'s> Rounds<'s> {
    /// Each writer's rank, and where its window starts in this round.
    fn windows(&self, object: &Object) -> impl Iterator<Item = (usize, u64)> + use<> {
        let (&Rounds { start, width, writers, .. }, ranks) = (self, object.size());
        (0..writers).map(move |index| (index * ranks / writers, start + index as u64 * width))
    }

    /// This rank's parcel for each writer.
    fn pack(&mut self, schedule: Schedule<'s>) -> Result<Vec<(usize, Option<Parcel<'s>>)>> {
        let windows = self.windows(schedule.object());
        let pack = |(writer, window)| {
            let Some(stretch) = &self.stretch else { return Ok((writer, None)) };
            let part = self.done..stretch.bytes_before(window + self.width);
            self.done += part.len();
            Ok((
                writer,
                (!part.is_empty())
                    .then(|| Parcel::of(schedule, &self.buffer, stretch, part, window))
                    .transpose()?,
            ))
        };
        windows.map(pack).collect()
    }

    /// Gives how many bytes of this rank's have been written. The future is too large for a small stack.
    pub fn write(self: Box<Self>, turn: &Turn<'s>) -> Pin<Box<impl Future<Output = Result<usize>>>> {
        Box::pin(self.run(turn))
    }

    async fn run(mut self: Box<Self>, turn: &Turn<'s>) -> Result<usize> {
        let (schedule, object) = (turn.schedule, turn.schedule.object());
        let team = Team::new(schedule)?;
        while self.start != NOWHERE {
            let own = self.windows(object).find(|&(writer, _)| writer == object.rank());
            let mut parcels = deliver(team, self.pack(schedule)?, own.is_some()).await?;
            let stored = match own {
                Some((_, window)) => {
                    let contents = parcels
                        .iter_mut()
                        .map(|parcel| (std::mem::take(&mut parcel.runs), Buffer::clone(&parcel.data)))
                        .collect();
                    turn.on_disk(move |storage| store(&mut storage.data, window, contents)).await
                }
                None => Ok(()),
            };
            let rest = self.stretch.as_ref().filter(|stretch| self.done < stretch.bytes);
            let next = rest.map_or(NOWHERE, |stretch| stretch.offset_of(self.done));
            self.start = agree(schedule, stored.map(|()| [next])).await?.min(0);
        }
        Ok(self.done)
    }
}
