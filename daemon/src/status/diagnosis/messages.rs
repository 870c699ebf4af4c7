//! Receives that nearly match, sends that are held back, ranks that spin, and ranks that others merely wait for.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use outrigger_proto::snapshot::{Awaits, Difference};

use super::{details, first_few, stalled, stalls};
use crate::status::overview::{Finding, JobStatus, Operation, RankStatus, Unmatched};
use crate::status::rank_set::RankSet;
use crate::status::words::{Plain, count};

pub fn near_misses(job: &JobStatus) -> Vec<Finding> {
    let mut kinds = BTreeMap::<Difference, (&RankStatus, &Unmatched, RankSet)>::new();
    for (rank, operation) in stalled(job) {
        if let Some(message) = &operation.near_miss {
            kinds.entry(message.differs).or_insert((rank, message, RankSet::default())).2.extend([rank.rank]);
        }
    }
    first_few(kinds.into_values().collect(), |(first, message, ranks)| {
        let part = match message.differs {
            Difference::Tag => "tag",
            Difference::Communicator => "communicator",
            Difference::Source => "source",
        };
        let Unmatched { on, from, tag, bytes, .. } = message;
        let mut details = details(job, &[&RankSet::from_iter([first.rank])]);
        details.push(format!(
            "rank {} holds an unmatched message of {} (tag {tag}) on {} from rank {from}",
            first.rank,
            ByteSize(*bytes),
            Plain(on)
        ));
        let (wait, beside) =
            (ranks.either("waits", "each wait"), "beside a message that would match but for its");
        Finding {
            kind: "near_miss",
            summary: format!("{} {wait} {beside} {part}", ranks.named()),
            ranks,
            details,
        }
    })
}

pub fn held_back(job: &JobStatus) -> Vec<Finding> {
    let holds_messages = |peer: u32| {
        job.rank(peer).is_some_and(|rank| rank.details.as_ref().is_none_or(|details| details.unexpected > 0))
    };
    let find = |awaits| {
        let (mut senders, mut receivers, mut bytes) = (RankSet::default(), RankSet::default(), None);
        for (rank, operation) in stalled(job).filter(|(_, operation)| operation.awaits == awaits) {
            let peers = operation.peers.all.iter().filter(|&peer| match awaits {
                // A receive may have matched it, and be reading it by RDMA.
                Awaits::Receive => holds_messages(peer),
                // A rank that answers takes in all that comes, so the way to it is only full for the moment.
                Awaits::Room => job.rank(peer).is_none_or(|rank| rank.details.is_none()),
                _ => true,
            });
            for peer in peers {
                senders.extend([rank.rank]);
                receivers.extend([peer]);
                bytes = bytes.max(operation.bytes);
            }
        }
        let (has, takes) = (receivers.either("has", "have"), receivers.either("takes", "take"));
        let why = match awaits {
            _ if senders.is_empty() => return None,
            Awaits::Receive => {
                let size = bytes.map(|bytes| format!(" of {}", ByteSize(bytes))).unwrap_or_default();
                format!("{has} posted no receive for a send{size} that can't end without one")
            }
            Awaits::Room => format!("{takes} in no messages, and the way there is full"),
            _ => {
                let theirs = || receivers.iter().filter_map(|peer| job.rank(peer)?.details.as_ref());
                let messages =
                    count(theirs().map(|it| it.unexpected).fold(0, u64::saturating_add), "message");
                let bytes = ByteSize(theirs().map(|it| it.unexpected_bytes).fold(0, u64::saturating_add));
                format!("{has} yet to receive {messages} that take {bytes}, which is over the limit")
            }
        };
        let is = senders.either("is", "are");
        let summary = format!("{} {is} held back: {} {why}", senders.named(), receivers.named());
        let others: RankSet = receivers.iter().filter(|&rank| !senders.contains(rank)).collect();
        Some(Finding {
            kind: "held_back",
            summary,
            details: details(job, &[&senders, &others]),
            ranks: receivers,
        })
    };
    [Awaits::FlowControl, Awaits::Receive, Awaits::Room].into_iter().filter_map(find).collect()
}

pub fn spinning(job: &JobStatus) -> Option<Finding> {
    let spins = |rank: &&RankStatus| rank.details.as_ref().is_some_and(|details| !details.polls.is_empty());
    let ranks: RankSet = job.ranks.iter().filter(spins).map(|rank| rank.rank).collect();
    let (who, spin) = (ranks.named(), ranks.either("spins", "spin"));
    let summary = format!("{who} {spin} on a test or a probe that finds nothing");
    (!ranks.is_empty()).then(|| Finding {
        kind: "spinning",
        summary,
        details: details(job, &[&ranks]),
        ranks,
    })
}

/// The ranks that others wait for and that wait for nothing themselves, unless they are among those `named` already.
pub fn awaited(job: &JobStatus, named: &RankSet) -> Option<Finding> {
    let is_direct = |Operation { awaits, any_peer, collective, .. }: &Operation| {
        *awaits == Awaits::Call && !any_peer && collective.is_none()
    };
    let is_idle = |peer: u32| {
        let has_no_wait = |rank: &RankStatus| {
            rank.details.iter().all(|it| it.waits.is_empty()) && stalls(rank).count() == 0
        };
        !named.contains(peer) && job.rank(peer).is_some_and(has_no_wait)
    };
    let (mut waiting, mut ranks) = (RankSet::default(), RankSet::default());
    for (rank, operation) in stalled(job).filter(|(_, operation)| is_direct(operation)) {
        for peer in operation.peers.all.iter().filter(|&peer| is_idle(peer)) {
            waiting.extend([rank.rank]);
            ranks.extend([peer]);
        }
    }
    let (wait, is) = (waiting.either("waits", "wait"), ranks.either("is", "are"));
    let summary = format!("{} {wait} for {}, which {is} not waiting in MPI", waiting.named(), ranks.named());
    (!ranks.is_empty()).then(|| Finding {
        kind: "awaited",
        summary,
        details: details(job, &[&ranks, &waiting]),
        ranks,
    })
}
