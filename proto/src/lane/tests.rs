//! Two ranks ask for, decline and close lanes at random while they send, with each queue delayed at random.

use std::collections::{HashMap, VecDeque};

use super::{LaneNews, LaneState, Signal, Step, Tag, Way};

enum Relayed {
    Record(u32),
    Signal(Signal),
}

#[derive(Default)]
struct Rank {
    lane: Option<LaneState>,
    signals: VecDeque<Signal>,
    news: VecDeque<(Tag, LaneNews)>,
    relayed: VecDeque<Relayed>,
    /// What has come on each lane. `None` ends a stream.
    streams: HashMap<Tag, VecDeque<Option<u32>>>,
    held: Vec<u32>,
    sent: u32,
    received: Vec<u32>,
    on_lanes: usize,
}

impl Rank {
    fn lane(&mut self, tag: Tag) -> Option<&mut LaneState> {
        self.lane.as_mut().filter(|lane| lane.tag() == tag)
    }

    fn decline(&mut self, tag: Tag) {
        self.lane.take_if(|lane| lane.tag() == tag);
        self.signals.push_back(Signal { tag, step: Step::Decline });
    }

    fn send(&mut self, peer: &mut Rank) {
        match self.lane.as_ref().filter(|lane| lane.sending() == Way::Lane) {
            Some(lane) => peer.streams.entry(lane.tag()).or_default().push_back(Some(self.sent)),
            None => peer.relayed.push_back(Relayed::Record(self.sent)),
        }
        self.sent += 1;
    }

    fn send_signal(&mut self, peer: &mut Rank) {
        let Some(signal) = self.signals.pop_front() else { return };
        peer.relayed.push_back(Relayed::Signal(signal));
        self.lane(signal.tag).into_iter().for_each(|lane| lane.sent(signal.step));
        if signal.step == Step::Back {
            peer.streams.entry(signal.tag).or_default().push_back(None);
        }
    }

    fn read_news(&mut self) {
        let Some((tag, news)) = self.news.pop_front() else { return };
        let Some(lane) = self.lane(tag) else { return };
        let signals: Vec<_> = match news {
            LaneNews::Granted => lane.granted().into_iter().collect(),
            _ => lane.opened().collect(),
        };
        self.signals.extend(signals);
    }

    fn read_relay(&mut self, peer: &mut Rank, peer_is_lower: bool, obeys_back: bool) {
        match self.relayed.pop_front() {
            Some(Relayed::Record(number))
                if obeys_back && self.lane.as_ref().is_some_and(LaneState::holds_relay) =>
            {
                self.held.push(number)
            }
            Some(Relayed::Record(number)) => self.received.push(number),
            Some(Relayed::Signal(Signal { tag, step: Step::Ask })) => {
                if self.lane.as_ref().is_some_and(|lane| !lane.yields_to_peer(peer_is_lower)) {
                    return self.decline(tag);
                }
                if let Some(own) = self.lane.as_ref().map(LaneState::tag) {
                    self.decline(own);
                }
                self.lane = Some(LaneState::accepted(tag));
                [self, peer]
                    .into_iter()
                    .for_each(|rank| rank.news.push_back((tag, LaneNews::Opened { is_on_device: false })));
            }
            Some(Relayed::Signal(Signal { tag, step: Step::Decline })) => {
                let dropped = self.lane.take_if(|lane| lane.tag() == tag);
                assert!(dropped.is_none_or(|lane| lane.sending() == Way::Before));
            }
            Some(Relayed::Signal(Signal { tag, step })) => {
                let answer = self.lane(tag).and_then(|lane| lane.take(step));
                self.signals.extend(answer);
            }
            None => {}
        }
    }

    fn read_lane(&mut self) {
        let Some(lane) = self.lane.as_mut().filter(|lane| lane.receiving() == Way::Lane) else { return };
        match self.streams.entry(lane.tag()).or_default().pop_front() {
            Some(Some(number)) => {
                self.received.push(number);
                self.on_lanes += 1;
            }
            Some(None) => {
                self.signals.extend(lane.read_to_end());
                self.received.append(&mut self.held);
            }
            None => {}
        }
    }
}

/// Whether all records came in order, and how many came on lanes.
fn run(seed: u64, obeys_back: bool) -> (bool, usize) {
    const STEPS: u64 = 2000;

    let (mut random, mut ranks) = (fastrand::Rng::with_seed(seed), <[Rank; 2]>::default());
    for step in 0..4 * STEPS {
        let ([lower, higher], is_higher) = (&mut ranks, random.bool());
        let (rank, peer) = if is_higher { (higher, lower) } else { (lower, higher) };
        match random.u8(if step < STEPS { 0..24 } else { 6..24 }) {
            0..3 => rank.send(peer),
            3 if rank.lane.is_none() => {
                rank.lane = Some(LaneState::requested(step));
                rank.news.push_back((step, LaneNews::Granted));
            }
            4 | 5 if random.u8(..4) == 0 => match &mut rank.lane {
                Some(lane) if lane.may_decline() => {
                    let tag = lane.tag();
                    rank.decline(tag);
                }
                lane => rank.signals.extend(lane.as_mut().and_then(LaneState::close)),
            },
            6..9 => rank.send_signal(peer),
            9..12 => rank.read_news(),
            12..20 => rank.read_relay(peer, is_higher, obeys_back),
            20.. => rank.read_lane(),
            _ => {}
        }
        rank.lane.take_if(|lane| lane.is_over());
    }
    let [lower, higher] = &ranks;
    let open = |rank: &Rank| rank.lane.as_ref().map(|lane| (lane.tag(), lane.sending(), lane.receiving()));
    assert_eq!(open(lower), open(higher), "seed {seed}");
    assert!(
        open(lower).is_none_or(|(_, sending, receiving)| [sending, receiving] == [Way::Lane; 2]),
        "seed {seed}"
    );
    let is_in_order = |to: &Rank, from: &Rank| to.received.iter().copied().eq(0..from.sent);
    (is_in_order(lower, higher) && is_in_order(higher, lower), lower.on_lanes + higher.on_lanes)
}

#[test]
fn records_keep_their_order_and_both_ranks_end_in_one_state() {
    let outcomes: Vec<_> = (0..200).map(|seed| run(seed, true)).collect();
    assert_eq!(outcomes.iter().position(|&(is_in_order, _)| !is_in_order), None);
    assert!(outcomes.iter().map(|&(_, on_lanes)| on_lanes).sum::<usize>() > 1000);
}

#[test]
fn a_rank_that_holds_nothing_back_is_caught() {
    assert!((0..200).any(|seed| !run(seed, false).0));
}
