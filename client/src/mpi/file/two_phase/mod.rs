//! Two-phase I/O, for collective accesses in which the members' short runs share stripes.
//!
//! The file is accessed in rounds, each from the stripe of the lowest byte that is still to be moved. A round's bytes
//! are cut into *domains* of whole stripes, and each domain falls to one of a few ranks, the `aggregators`. Members
//! tell it their runs there as `strides`, and in the `round` it moves their data by one large access. Bytes that no
//! member writes are left alone. A round ends in an allgather of errors and of what is left.

mod aggregators;
mod domains;
mod round;
mod strides;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use outrigger_proto::Proc;

pub(super) use self::aggregators::Aggregators;
use self::domains::Domains;
use super::OpenFile;
use super::allgather::{Gathered, allgather};
use super::hints::{self, CB_BUFFER_SIZE, CB_NODES};
use super::queue::FileGuard;
use super::transfer::{Direction, FileTransfer};
use super::view::StreamRange;
use crate::Result;
use crate::base::buffer::Buffer;
use crate::collective::Team;
use crate::progress::Schedule;
use crate::runtime::Needs;

/// Shorter runs are quicker to send to another rank than to write one by one, even to the page cache.
const SHORT_BYTES: u64 = 4 << 10;
/// A span is widened by less than this at either end.
const COARSEST_GRAIN: u64 = 1 << 20;
/// Stands for a number that a member has none of, where the least counts.
const NONE: u64 = u64::MAX;
/// The span of a member that has nothing to move.
const NO_SPAN: [u64; 2] = [NONE, 0];

/// What a member's part of a collective access covers, if that might gain from two-phase I/O.
pub(super) fn deferred_range(
    guard: &FileGuard<'_>,
    transfer: &FileTransfer<'_>,
    start: u64,
) -> Option<StreamRange> {
    let (object, open) = (guard.schedule.object(), &guard.open);
    // A range that is wrong shows when the member does its own access.
    let range = transfer.range(start).ok()??;
    let is_short = if open.is_remote {
        range.mean_run.min(range.bytes as u64) < open.striping.unit.max(SHORT_BYTES)
    } else {
        // All members share one page cache, from which each reads as fast as an aggregator could send.
        transfer.direction == Direction::Write && range.mean_run < SHORT_BYTES
    };
    let is_possible = range.ascends && !transfer.is_atomic && !transfer.converts() && object.size() > 1;
    (is_short && is_possible && hints::allows_two_phase(object)).then_some(range)
}

/// What a member posts as a collective access begins.
pub(super) struct Offer {
    span: [u64; 2],
    buffer_bytes: u64,
    aggregators: u64,
    is_blocking: bool,
}

impl Offer {
    pub fn new(guard: &FileGuard<'_>, deferred: Option<&StreamRange>) -> Offer {
        let schedule = guard.schedule;
        let hint = |hint| {
            deferred.map(|_| hints::number(schedule.object(), hint)).filter(|&it| it > 0).unwrap_or(NONE)
        };
        Offer {
            span: deferred.map_or(NO_SPAN, |range| span_from(range, 0, guard.open.striping.unit)),
            buffer_bytes: hint(&CB_BUFFER_SIZE),
            aggregators: hint(&CB_NODES),
            is_blocking: schedule.is_blocking(),
        }
    }

    pub fn post(&self) -> [u64; 5] {
        [self.span[0], self.span[1], self.buffer_bytes, self.aggregators, self.is_blocking.into()]
    }
}

pub(super) fn is_any_deferred(offers: &Gathered<5>) -> bool {
    offers.min(0) != NONE
}

/// The span in the file of an ascending range, from its byte `first` on. It is widened, but into no other stripe of
/// `unit` bytes, so that many members post the same: an allgather costs by the posts that differ.
fn span_from(range: &StreamRange, first: usize, unit: u64) -> [u64; 2] {
    if first == range.bytes {
        return NO_SPAN;
    }
    let grain = COARSEST_GRAIN.min(1 << unit.trailing_zeros());
    [range.offset_of(first) / grain * grain, (range.offset_of(range.bytes - 1) + 1).next_multiple_of(grain)]
}

fn overlaps([low, high]: [u64; 2], domain: &Range<u64>) -> bool {
    low < domain.end && domain.start < high
}

/// A two-phase access that all members have decided on.
pub(super) struct TwoPhase<'s> {
    schedule: Schedule<'s>,
    open: Arc<OpenFile>,
    direction: Direction,
    /// Whether any member's call is nonblocking.
    is_urgent: bool,
    domains: Domains,
    aggregators: Arc<[usize]>,
    /// The span that each member has left, as it has last posted.
    spans: Gathered<2>,
}

/// This rank's data.
struct Share<'s> {
    buffer: Buffer<'s>,
    range: StreamRange,
    /// How many of its bytes earlier rounds have dealt with.
    done: usize,
}

impl<'s> TwoPhase<'s> {
    /// `None` if the members share few stripes. All get the same answer.
    pub fn plan(
        schedule: Schedule<'s>,
        open: Arc<OpenFile>,
        direction: Direction,
        offers: &Gathered<5>,
    ) -> Option<TwoPhase<'s>> {
        let (object, unit, span) = (schedule.object(), open.striping.unit, offers.min(0)..offers.max(1));
        let stripes = |low: u64, high: u64| high.div_ceil(unit).saturating_sub(low / unit);
        let of_all = stripes(span.start, span.end);
        if offers.total(|[low, high, ..]| stripes(low, high)) < of_all.saturating_add(of_all.div_ceil(2)) {
            return None;
        }
        let most = match offers.min(3) {
            NONE => open.aggregators.default_count(object),
            asked => object.size().min(asked as usize),
        };
        let domains = Domains::new(open.striping, span, offers.min(2), most);
        Some(TwoPhase {
            schedule,
            direction,
            is_urgent: offers.min(4) == 0,
            aggregators: open.aggregators.ranks(object, domains.aggregators),
            domains,
            spans: offers.prefix(),
            open,
        })
    }

    /// Moves this rank's `data`, and gives how many bytes that were. A rank without any has the result of its own
    /// access as `alone`. The members' posts must keep their order meanwhile.
    pub async fn run(
        mut self,
        data: Option<(Buffer<'s>, StreamRange)>,
        alone: Result<usize>,
    ) -> Result<usize> {
        let may_send = data.is_some() && self.direction == Direction::Write;
        let moved = self.rounds(data, alone).await;
        if may_send && moved.is_err() && self.schedule.check(Needs::Everyone).is_err() {
            self.schedule.recall(self.aggregators_of_round()).await;
        }
        moved
    }

    /// Those that this rank may have data for in the present round.
    fn aggregators_of_round(&self) -> impl Iterator<Item = Proc> {
        let (object, domains) = (self.schedule.object(), self.spans.min(0)..self.spans.max(1));
        let own_span = self.spans.of(object.rank);
        let own = self.domains.of_round(domains).filter(|(_, domain)| overlaps(own_span, domain));
        let ranks: BTreeSet<_> = own.map(|(index, _)| self.aggregators[index]).collect();
        ranks.into_iter().map(|rank| object.group().proc(rank))
    }

    async fn rounds(
        &mut self,
        data: Option<(Buffer<'s>, StreamRange)>,
        alone: Result<usize>,
    ) -> Result<usize> {
        let team = Team::new(self.schedule)?;
        let team = if self.is_urgent { team.urgent() } else { team };
        let mut share = data.map(|(buffer, range)| Share { buffer, range, done: 0 });
        let mut images = None;
        while self.spans.min(0) != NONE {
            let round = self.round(team, share.as_mut(), &mut images).await?;
            let [low, high] = share
                .as_ref()
                .map_or(NO_SPAN, |share| span_from(&share.range, share.done, self.domains.unit));
            let own =
                alone.clone().and(round.end_of_file.clone()).map(|end| [low, high, end.unwrap_or(NONE)]);
            let posts = allgather(self.schedule, own).await?;
            let end_of_file = posts.min(2);
            if let Some(share) = &mut share {
                if end_of_file != NONE {
                    share.done = share.done.min(share.range.bytes_before(end_of_file));
                }
                round.unpack(share);
            }
            if end_of_file != NONE {
                break;
            }
            self.spans = posts.prefix();
        }
        share.map_or(alone, |share| Ok(share.done))
    }
}
