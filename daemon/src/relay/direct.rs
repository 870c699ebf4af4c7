//! The direct lanes of this node's ranks: it grants them, connects them, keeps a duplicate of each socket, and cuts them.
//!
//! The duplicate also keeps a lane from breaking when its rank ends. The daemon ends the stream behind all that the rank
//! wrote, and closes the socket only once the other end has done the same. So a lane that is reset means a fault of a node
//! or of the network, and never of a rank. If a stream ends, the daemon asks the other one whether it meant that.
//!
//! A lane on the ranks' own devices has such a socket too, and a rank takes it off its device when the socket is shut.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use outrigger_proto::attach::{DirectMode, LanePolicy};
use outrigger_proto::lane::handover::Address;
use outrigger_proto::lane::{LaneAction, LaneNews, LaneRequest, Tag};
use outrigger_proto::{Node, Placement, Proc};
use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::net::{RecvFlags, Shutdown, recv, shutdown};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::messages::RelayEvent;
use crate::job::Timeouts;
use crate::lanes::{Lanes, SocketName};
use crate::log::complain;
use crate::os;

/// TCP doubles its pauses, so after an outage that is just shorter than a lease it may be silent for another.
const SILENT_LEASES: u32 = 3;
/// How often in a lease the lanes are checked for silence.
const CHECKS: u32 = 4;

/// What a connection is called between the daemons.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Name {
    /// The processes at its ends, the lower one first.
    ends: [U32; 2],
    tag: U64,
}

/// What a daemon asks about a lane that has hung up, on the control lane, and the answer. If the lane was not closed on
/// purpose there is no answer, and the other daemon reports the fault.
#[derive(Serialize, Deserialize)]
pub struct HangUp {
    /// The rank that has found it, and the one at the other end.
    finder: Proc,
    other: Proc,
    tag: Tag,
    is_answer: bool,
}

struct Lane {
    tag: Tag,
    node: Node,
    address: Address,
    /// `None` until it is connected.
    socket: Option<OwnedFd>,
    /// Since when the other host has owed an acknowledgement and sent none.
    silent_since: Option<Instant>,
}

/// What the relay is to pass on.
pub enum LaneOutput {
    News { rank: Proc, peer: Proc, tag: Tag, news: LaneNews },
    Event(RelayEvent),
    Send(Node, HangUp),
}

pub struct DirectLanes {
    policy: LanePolicy,
    placement: Placement,
    lease: Duration,
    /// By this node's rank, and by its peer.
    lanes: FxHashMap<Proc, FxHashMap<Proc, Lane>>,
    /// The sockets whose streams from here have ended.
    lingering: Vec<(Node, OwnedFd)>,
    next_check: Instant,
    has_complained: bool,
    pub output: Vec<LaneOutput>,
}

impl DirectLanes {
    pub fn new(policy: LanePolicy, placement: Placement, timeouts: Timeouts) -> DirectLanes {
        DirectLanes {
            policy,
            placement,
            lease: timeouts.lease,
            lanes: FxHashMap::default(),
            lingering: Vec::new(),
            next_check: Instant::now(),
            has_complained: false,
            output: Vec::new(),
        }
    }

    pub fn take_request(&mut self, fabric: Option<&mut Lanes>, rank: Proc, request: LaneRequest) {
        let LaneRequest { peer, tag, action } = request;
        let (address, dials) = match action {
            LaneAction::Expect(address) => (address, false),
            LaneAction::Dial(address) => (address, true),
            LaneAction::Close => return self.close(rank, peer, tag),
            LaneAction::HungUp => {
                let question = HangUp { finder: rank, other: peer, tag, is_answer: false };
                let node = self.lane(rank, peer, tag).map(|lane| lane.node);
                return self.output.extend(node.map(|node| LaneOutput::Send(node, question)));
            }
            LaneAction::Broken(cause) => return self.report_broken(rank, peer, tag, &cause),
            LaneAction::NoDevice(cause) => return self.report_no_device(rank, &cause),
        };
        let is_allowed = self.policy.mode != DirectMode::Off && self.placement.contains(peer);
        let node = is_allowed.then(|| self.placement.node_of(peer));
        let news = match node.zip(fabric).filter(|(node, fabric)| fabric.knows(*node)) {
            None => LaneNews::Unavailable,
            Some(_) if !self.has_room(rank, peer) => LaneNews::Refused,
            Some((node, fabric)) => {
                let lane = Lane { tag, node, address, socket: None, silent_since: None };
                self.lanes.entry(rank).or_default().insert(peer, lane);
                if dials {
                    let ends = [rank.min(peer), rank.max(peer)].map(|proc| proc.0.into());
                    return fabric.dial_socket(node, zerocopy::transmute!(Name { ends, tag: tag.into() }));
                }
                LaneNews::Granted
            }
        };
        self.output.push(LaneOutput::News { rank, peer, tag, news });
    }

    /// Lanes may take half of the daemon's descriptors.
    fn has_room(&self, rank: Proc, peer: Proc) -> bool {
        let sockets = self.lanes.values().map(FxHashMap::len).sum::<usize>() + self.lingering.len();
        let is_within_limit =
            |lanes: &FxHashMap<_, _>| lanes.len() < self.policy.limit as usize && !lanes.contains_key(&peer);
        self.lanes.get(&rank).is_none_or(is_within_limit)
            && getrlimit(Resource::Nofile).current.is_none_or(|limit| (sockets as u64) < limit / 2)
    }

    fn lane(&mut self, rank: Proc, peer: Proc, tag: Tag) -> Option<&mut Lane> {
        self.lanes.get_mut(&rank)?.get_mut(&peer).filter(|lane| lane.tag == tag)
    }

    /// Only the first such rank is reported.
    fn report_no_device(&mut self, rank: Proc, cause: &str) {
        if !std::mem::replace(&mut self.has_complained, true) {
            let rank = self.placement.rank_of(rank);
            complain(format_args!(
                "rank {rank} has no direct lanes, so its daemon relays for it: {}",
                cause.escape_debug()
            ));
        }
    }

    /// Hands a connection with `node` to the rank that waits for it, if one still does.
    pub fn take_socket(
        &mut self,
        (node, is_on_device): (Node, bool),
        name: SocketName,
        socket: io::Result<OwnedFd>,
    ) {
        // Otherwise ranks that die in quick succession would pile up sockets between two ticks.
        self.close_lingering();
        let Name { ends, tag } = zerocopy::transmute!(name);
        let ([lower, higher], tag) = (ends.map(|end| Proc(end.get())), tag.get());
        let (rank, peer) = if self.lanes.contains_key(&lower) { (lower, higher) } else { (higher, lower) };
        let Some(lane) = self.lane(rank, peer, tag).filter(|lane| lane.node == node && lane.socket.is_none())
        else {
            return;
        };
        lane.socket = socket.ok().filter(|socket| lane.address.give(tag, socket.as_fd()).is_ok());
        let is_open = lane.socket.is_some();
        let news = if is_open { LaneNews::Opened { is_on_device } } else { LaneNews::Refused };
        self.output.push(LaneOutput::News { rank, peer, tag, news });
        self.output.extend(is_open.then_some(LaneOutput::Event(RelayEvent::Lane { rank, peer, is_open })));
    }

    pub fn take_hang_up(&mut self, from: Node, hang_up: HangUp) {
        let HangUp { finder, other, tag, is_answer } = hang_up;
        if !is_answer && self.lane(other, finder, tag).is_some() {
            self.report_broken(other, finder, tag, "it was closed from outside");
        } else if !is_answer {
            self.output.push(LaneOutput::Send(from, HangUp { is_answer: true, ..hang_up }));
        } else if self.lane(finder, other, tag).is_some() {
            self.output.push(LaneOutput::News { rank: finder, peer: other, tag, news: LaneNews::PeerEnded });
        }
    }

    fn close(&mut self, rank: Proc, peer: Proc, tag: Tag) {
        if self.lane(rank, peer, tag).is_some()
            && let Some(lane) = self.lanes.get_mut(&rank).and_then(|lanes| lanes.remove(&peer))
        {
            self.shut((rank, peer), lane, Shutdown::Write);
        }
    }

    /// The rank has ended.
    pub fn close_all_of(&mut self, rank: Proc) {
        self.close_where(Shutdown::Write, |owner, _| owner == rank);
        self.lanes.remove(&rank);
    }

    /// Nothing more passes to or from a node that has been declared dead, whatever the ranks here do.
    pub fn cut(&mut self, node: Node) {
        self.close_where(Shutdown::Both, |_, lane| lane.node == node);
        self.lingering.retain(|(other, _)| *other != node);
    }

    fn close_where(&mut self, how: Shutdown, is_meant: impl Fn(Proc, &Lane) -> bool) {
        let mut closed = Vec::new();
        for (&rank, lanes) in &mut self.lanes {
            closed.extend(
                lanes.extract_if(|_, lane| is_meant(rank, lane)).map(|(peer, lane)| ((rank, peer), lane)),
            );
        }
        closed.into_iter().for_each(|(ends, lane)| self.shut(ends, lane, how));
    }

    fn shut(&mut self, (rank, peer): (Proc, Proc), lane: Lane, how: Shutdown) {
        let Some(socket) = lane.socket else { return };
        // It fails only if the connection is gone already.
        let _ = shutdown(&socket, how);
        self.lingering.push((lane.node, socket));
        self.output.push(LaneOutput::Event(RelayEvent::Lane { rank, peer, is_open: false }));
    }

    fn report_broken(&mut self, rank: Proc, peer: Proc, tag: Tag, cause: &str) {
        let Some(node) = self.lane(rank, peer, tag).map(|lane| lane.node) else { return };
        let [rank, peer] = [rank, peer].map(|proc| self.placement.rank_of(proc));
        let cause =
            format!("the direct lane from rank {rank} to rank {peer} has failed: {}", cause.escape_debug());
        self.output.push(LaneOutput::Event(RelayEvent::Unreachable { node, cause }));
    }

    /// Closes the sockets that both ends are done with.
    fn close_lingering(&mut self) {
        self.lingering.retain(|(_, socket)| !discard_to_end(socket));
    }

    /// Looks for lanes on which nothing gets through.
    pub fn tick(&mut self) {
        self.close_lingering();
        let (now, mut silent) = (Instant::now(), Vec::new());
        if now < self.next_check {
            return;
        }
        self.next_check = now + self.lease / CHECKS;
        for (&rank, lanes) in &mut self.lanes {
            for (&peer, lane) in lanes {
                let silence = lane.socket.as_ref().and_then(os::network::unanswered_for);
                let goes_on = |since: &Instant| silence.is_some_and(|silence| silence >= now - *since);
                lane.silent_since = lane.silent_since.filter(goes_on).or(silence.map(|_| now));
                if lane.silent_since.take_if(|since| now - *since > SILENT_LEASES * self.lease).is_some() {
                    silent.push((rank, peer, lane.tag));
                }
            }
        }
        silent
            .into_iter()
            .for_each(|(rank, peer, tag)| self.report_broken(rank, peer, tag, "nothing gets through"));
    }
}

/// Drops what has come. True if nothing more will.
fn discard_to_end(socket: &OwnedFd) -> bool {
    const READS: usize = 256;

    let mut room = [0; 32 << 10];
    for _ in 0..READS {
        match recv(socket, &mut room, RecvFlags::DONTWAIT) {
            Ok((_, 1..)) => {}
            outcome => return outcome != Err(Errno::AGAIN),
        }
    }
    false
}
