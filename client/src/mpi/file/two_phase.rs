//! Two-phase I/O, for collective writes whose runs interleave finely.
//!
//! The file is written in rounds, each starting at the lowest byte that is still to be written. In a round, each of a
//! few ranks, the aggregators, has a domain of the file. All members send it their runs in that domain, and it writes
//! runs that touch as one. Bytes that no member writes are left alone.

use std::ops::Range;
use std::pin::Pin;

use zerocopy::IntoBytes;

use super::allgather::{Gathered, allgather};
use super::posix::Descriptor;
use super::queue::FileGuard;
use super::transfer::{Direction, FileTransfer};
use super::view::StreamRange;
use super::{CB_BUFFER_SIZE, CB_NODES, COLLECTIVE_BUFFERING, number_in_effect};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::collective::Team;
use crate::progress::{Schedule, Temp};

/// The next offset of a rank that has nothing more to write.
const NO_OFFSET: u64 = u64::MAX;

/// What a member posts if its call is nonblocking, such as a split collective, while others are choosing a method.
/// It has done its own write, and joins no further allgather. It asks for domains of no bytes, which no hint can.
pub(super) const NONBLOCKING_POST: [u64; 4] = [NO_OFFSET, 0, 0, 0];

pub(super) enum WriteMethod<'a> {
    TwoPhase(Box<TwoPhaseWrite<'a>>),
    /// Each member does its own write, and an allgather of the results follows.
    Independent,
    /// The same without that allgather, as a member's call is nonblocking.
    IndependentOnly,
}

/// One rank's data for one domain.
struct Contribution<'s> {
    /// The start and the end of each run, counted from the start of the domain.
    runs: Vec<[u32; 2]>,
    data: Temp<'s>,
}

impl<'s> Contribution<'s> {
    fn of(
        schedule: Schedule<'s>,
        buffer: &Buffer<'_>,
        range: &StreamRange,
        part: Range<usize>,
        domain: u64,
    ) -> Result<Contribution<'s>> {
        let mut contribution = Contribution { runs: Vec::new(), data: schedule.scratch_bytes(part.len())? };
        buffer.pack_into(part.start, &contribution.data);
        range.runs(part, |offset, length| {
            let start = (offset - domain) as u32;
            contribution.runs.push([start, start + length as u32]);
            Ok(())
        })?;
        Ok(contribution)
    }
}

/// Sends each aggregator its contribution, if there is one. An aggregator gets those of all members.
async fn exchange_data<'s>(
    team: Team<'s>,
    outgoing: Vec<(usize, Option<Contribution<'s>>)>,
    is_aggregator: bool,
) -> Result<Vec<Contribution<'s>>> {
    const LENGTHS: usize = size_of::<[usize; 2]>();

    let (schedule, senders) = (team.schedule(), if is_aggregator { team.size() } else { 0 });
    let lengths = |contribution: &Contribution<'_>| [contribution.runs.len(), contribution.data.bytes()];
    let sent: Vec<_> =
        outgoing.iter().map(|(_, contribution)| contribution.as_ref().map_or([0; 2], lengths)).collect();
    let (sent, received) = (schedule.copy_of(sent.as_bytes())?, schedule.scratch_bytes(senders * LENGTHS)?);
    let sends =
        outgoing.iter().enumerate().map(|(index, (to, _))| (*to, sent.part(index * LENGTHS, LENGTHS)));
    team.transfer(sends, (0..senders).map(|from| (from, received.part(from * LENGTHS, LENGTHS)))).await?;

    let (mut lengths, mut sends_data, mut receives_data) =
        (vec![[0usize; 2]; senders], Vec::new(), Vec::new());
    received.pack(0, lengths.as_mut_bytes());
    for (to, contribution) in outgoing.into_iter().filter_map(|(to, contribution)| Some((to, contribution?)))
    {
        sends_data.push((to, [schedule.copy_of(contribution.runs.as_bytes())?, contribution.data]));
    }
    for (from, &[runs, bytes]) in lengths.iter().enumerate().filter(|(_, [runs, _])| *runs > 0) {
        receives_data.push((
            from,
            [schedule.scratch_bytes(runs * size_of::<[u32; 2]>())?, schedule.scratch_bytes(bytes)?],
        ));
    }
    let messages =
        |(rank, parts): &(usize, [Temp<'s>; 2])| parts.each_ref().map(|part| (*rank, Buffer::clone(part)));
    team.transfer(sends_data.iter().flat_map(messages), receives_data.iter().flat_map(messages)).await?;

    let contribution = |(from, [packed, data]): (usize, [Temp<'s>; 2])| {
        let mut runs = vec![[0; 2]; lengths[from][0]];
        packed.pack(0, runs.as_mut_bytes());
        Contribution { runs, data }
    };
    Ok(receives_data.into_iter().map(contribution).collect())
}

/// Writes the contributions to the domain that starts at the offset `domain`. Each is its runs and their data.
fn store(file: &mut Descriptor, domain: u64, contributions: Vec<(Vec<[u32; 2]>, Buffer<'_>)>) -> Result<()> {
    let length = contributions.iter().filter_map(|(runs, _)| runs.last()).map(|run| run[1]).max();
    let (mut image, mut runs) = (vec![0; length.unwrap_or(0) as usize], Vec::new());
    for (its_runs, data) in contributions {
        let mut position = 0;
        for &[start, end] in &its_runs {
            data.pack(position, &mut image[start as usize..end as usize]);
            position += (end - start) as usize;
        }
        runs.extend(its_runs);
    }
    // Each contribution's runs are in order already, so this sort only merges them.
    runs.sort_by_key(|run| run[0]);
    runs.dedup_by(|next, last| {
        let touches = next[0] <= last[1];
        if touches {
            last[1] = last[1].max(next[1]);
        }
        touches
    });
    file.coherently(domain..domain + image.len() as u64, Direction::Write, |file| {
        runs.into_iter().try_for_each(|[start, end]| {
            file.write(domain + u64::from(start), &image[start as usize..end as usize])
        })
    })
}

/// A two-phase write, as far as its rounds are still to come.
pub(super) struct TwoPhaseWrite<'a> {
    start: u64,
    /// The length of a domain.
    width: u64,
    aggregators: usize,
    buffer: Buffer<'a>,
    /// `None` if this rank writes nothing.
    range: Option<StreamRange>,
    /// How many of its bytes have been sent.
    done: usize,
}

/// What a member posts: where its data starts and ends, the most bytes in a domain, and the most aggregators.
fn own_post(object: &Object, transfer: &FileTransfer<'_>, start: u64) -> Result<[u64; 4]> {
    let file_span = transfer.range(start)?.as_ref().map(StreamRange::file_span).transpose()?;
    let [low, high] = file_span.map_or([NO_OFFSET, 0], |file_span| [file_span.start, file_span.end]);
    let is_asked = object.hints.get(COLLECTIVE_BUFFERING.key).is_some_and(|value| value == "true");
    let is_possible = is_asked && !transfer.is_atomic && !transfer.converts();
    let [bytes, aggregators] =
        [&CB_BUFFER_SIZE, &CB_NODES].map(|hint| number_in_effect(object, hint, 10) as u64);
    Ok([low, high, bytes, if is_possible { aggregators } else { 0 }])
}

fn decide<'a>(
    object: &Object,
    gathered: &Gathered<4>,
    (transfer, start): &(FileTransfer<'a>, u64),
) -> Result<WriteMethod<'a>> {
    let total_span = gathered.max(1).saturating_sub(gathered.min(0));
    let aggregators = object.size().min(gathered.min(3) as usize);
    let interleaves = gathered.sum(object.size(), |[low, high, ..]| high.saturating_sub(low)) > total_span;
    if aggregators == 0 || !interleaves {
        return Ok(if gathered.min(2) == 0 {
            WriteMethod::IndependentOnly
        } else {
            WriteMethod::Independent
        });
    }
    Ok(WriteMethod::TwoPhase(Box::new(TwoPhaseWrite {
        start: gathered.min(0),
        width: gathered.min(2).min(total_span.div_ceil(aggregators as u64)),
        aggregators,
        buffer: transfer.buffer.clone(),
        range: transfer.range(*start)?,
        done: 0,
    })))
}

/// Decides with all members how to do a collective write.
pub(super) async fn choose_method<'a>(
    guard: &FileGuard<'_>,
    placed: &Result<(FileTransfer<'a>, u64)>,
) -> Result<WriteMethod<'a>> {
    let (object, placed) = (guard.schedule.object(), placed.as_ref().map_err(Clone::clone));
    let own = placed.clone().and_then(|(transfer, start)| own_post(object, transfer, *start));
    decide(object, &allgather(guard.schedule, own).await?, placed?)
}

impl<'s> TwoPhaseWrite<'s> {
    /// Each aggregator's rank, and where its domain starts in this round.
    fn domains(&self, object: &Object) -> impl Iterator<Item = (usize, u64)> + use<> {
        let (&TwoPhaseWrite { start, width, aggregators, .. }, ranks) = (self, object.size());
        (0..aggregators).map(move |index| (index * ranks / aggregators, start + index as u64 * width))
    }

    /// This rank's contribution for each aggregator.
    fn pack(&mut self, schedule: Schedule<'s>) -> Result<Vec<(usize, Option<Contribution<'s>>)>> {
        let domains = self.domains(schedule.object());
        let pack = |(aggregator, domain)| {
            let Some(range) = &self.range else { return Ok((aggregator, None)) };
            let part = self.done..range.bytes_before(domain + self.width);
            self.done += part.len();
            Ok((
                aggregator,
                (!part.is_empty())
                    .then(|| Contribution::of(schedule, &self.buffer, range, part, domain))
                    .transpose()?,
            ))
        };
        domains.map(pack).collect()
    }

    /// Gives how many bytes of this rank's have been written. The future is too large for a small stack.
    pub fn write(self: Box<Self>, guard: &FileGuard<'s>) -> Pin<Box<impl Future<Output = Result<usize>>>> {
        Box::pin(self.run(guard))
    }

    async fn run(mut self: Box<Self>, guard: &FileGuard<'s>) -> Result<usize> {
        let (schedule, object) = (guard.schedule, guard.schedule.object());
        let team = Team::new(schedule)?;
        while self.start != NO_OFFSET {
            let own = self.domains(object).find(|&(aggregator, _)| aggregator == object.rank());
            let mut contributions = exchange_data(team, self.pack(schedule)?, own.is_some()).await?;
            let stored = match own {
                Some((_, domain)) => {
                    let contents = contributions
                        .iter_mut()
                        .map(|contribution| {
                            (std::mem::take(&mut contribution.runs), Buffer::clone(&contribution.data))
                        })
                        .collect();
                    guard.on_disk(move |storage| store(&mut storage.data, domain, contents)).await
                }
                None => Ok(()),
            };
            let rest = self.range.as_ref().filter(|range| self.done < range.bytes);
            let next = rest.map_or(NO_OFFSET, |range| range.offset_of(self.done));
            self.start = allgather(schedule, stored.map(|()| [next])).await?.min(0);
        }
        Ok(self.done)
    }
}
