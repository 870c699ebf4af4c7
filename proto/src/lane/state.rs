//! One rank's view of a lane, from the request to the end of both streams.

use super::{Signal, Step, Tag};

/// How far one direction of a lane has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// Records still go through the relay.
    Before,
    /// They go on the lane.
    Lane,
    /// They go through the relay again.
    After,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// The peer knows nothing of it yet.
    Requested,
    Asked,
    Dialing,
    /// This rank has its end.
    Ready,
    Open,
    Closing,
}

/// The state of one lane in one of its ranks. A method that returns a [`Signal`] wants that sent to the peer, behind
/// the earlier ones.
#[derive(Debug)]
pub struct LaneState {
    tag: Tag,
    stage: Stage,
    peer_is_ready: bool,
    peer_is_back: bool,
    sending: Way,
    receiving: Way,
}

impl LaneState {
    /// A lane that this rank has asked its daemon to expect.
    pub fn requested(tag: Tag) -> LaneState {
        LaneState {
            tag,
            stage: Stage::Requested,
            peer_is_ready: false,
            peer_is_back: false,
            sending: Way::Before,
            receiving: Way::Before,
        }
    }

    /// A lane that the peer has asked for, and that this rank's daemon is to dial.
    pub fn accepted(tag: Tag) -> LaneState {
        LaneState { stage: Stage::Dialing, ..LaneState::requested(tag) }
    }

    /// Which attempt this is.
    pub fn tag(&self) -> Tag {
        self.tag
    }

    /// The way that this rank's records take.
    #[inline]
    pub fn sending(&self) -> Way {
        self.sending
    }

    /// The way from which this rank takes the peer's records.
    #[inline]
    pub fn receiving(&self) -> Way {
        self.receiving
    }

    /// Whether records that come through the relay must wait for the end of the lane's stream.
    pub fn holds_relay(&self) -> bool {
        self.peer_is_back && self.receiving == Way::Lane
    }

    /// Whether to decline this attempt for one that the peer asks for. If both have asked, the lower process's goes on.
    pub fn yields_to_peer(&self, peer_is_lower: bool) -> bool {
        self.stage == Stage::Requested || self.stage == Stage::Asked && peer_is_lower
    }

    /// Whether this rank may still drop the attempt, with a [`Step::Decline`].
    pub fn may_decline(&self) -> bool {
        self.stage < Stage::Ready
    }

    /// Whether both ranks have their ends, and neither has begun to close as far as this one knows.
    pub fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }

    /// Whether both directions are back on the relay.
    pub fn is_over(&self) -> bool {
        (self.sending, self.receiving) == (Way::After, Way::After)
    }

    fn advance(&mut self, stage: Stage, step: Step) -> Signal {
        self.stage = stage;
        Signal { tag: self.tag, step }
    }

    /// The daemon has granted it.
    pub fn granted(&mut self) -> Option<Signal> {
        (self.stage == Stage::Requested).then(|| self.advance(Stage::Asked, Step::Ask))
    }

    /// This rank has got its end.
    pub fn opened(&mut self) -> impl Iterator<Item = Signal> + use<> {
        [Some(self.advance(Stage::Ready, Step::Ready)), self.switch_if_ready()].into_iter().flatten()
    }

    fn switch_if_ready(&mut self) -> Option<Signal> {
        (self.stage == Stage::Ready && self.peer_is_ready).then(|| self.advance(Stage::Open, Step::Switch))
    }

    /// Takes the peer's `Ready`, `Switch` or `Back`.
    pub fn take(&mut self, step: Step) -> Option<Signal> {
        match step {
            Step::Ready => self.peer_is_ready = true,
            Step::Switch if self.stage >= Stage::Open => self.receiving = Way::Lane,
            Step::Back => self.peer_is_back = true,
            Step::Switch | Step::Ask | Step::Decline => {}
        }
        self.switch_if_ready()
    }

    /// A signal has gone into the relay. After `Back`, the caller ends its stream on the lane.
    pub fn sent(&mut self, step: Step) {
        match step {
            Step::Switch => self.sending = Way::Lane,
            Step::Back => self.sending = Way::After,
            Step::Ask | Step::Decline | Step::Ready => {}
        }
    }

    /// Begins to close a lane that is open.
    pub fn close(&mut self) -> Option<Signal> {
        self.is_open().then(|| self.advance(Stage::Closing, Step::Back))
    }

    /// The end of the peer's stream has been read. The caller now takes the records that it has held.
    pub fn read_to_end(&mut self) -> Option<Signal> {
        self.receiving = Way::After;
        self.close()
    }
}
