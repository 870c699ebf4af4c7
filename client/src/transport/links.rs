//! The link to each peer: its transport, and the records that wait for room in that.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;

use outrigger_proto::lane::{LaneNews, Tag};
use outrigger_proto::rdma::RdmaStatus;
use outrigger_proto::record::{Envelope, Kind, Token};
use outrigger_proto::route::URGENT;
use outrigger_proto::{Id, Proc};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::IntoBytes;

use super::direct::Direct;
use super::relay::{RelayedPeer, needs_credit};
use super::remote::{Remote, RemotePeer};
use super::shm::{Neighbour, SharedMemory};
use super::{Daemon, LaneCounts, LateCopy, Limits, Remainder, RemoteMemory, Sent, Transport, WindowPlace};
use crate::base::buffer::Buffer;
use crate::base::heap::Heap;
use crate::base::process::Process;
use crate::base::profile::{self, DataRoute};

/// The transport to one peer, with what that keeps for it.
enum Way {
    SharedMemory(Neighbour),
    Remote(RemotePeer),
    /// The peer is dead, and all that is sent to it vanishes.
    Cut,
}

/// Calls a method of the [`Transport`] to a peer, or gives `$if_cut`.
macro_rules! on_way {
    ($links:ident, $link:expr, $method:ident($($argument:expr),*), $if_cut:expr) => {
        match &mut $link.way {
            Way::SharedMemory(peer) => $links.shared_memory.$method(peer, $($argument),*),
            Way::Remote(peer) => $links.remote.$method(peer, $($argument),*),
            Way::Cut => $if_cut,
        }
    };
}

struct Link {
    way: Way,
    limits: Limits,
    /// Records that need credit, and those that do not. Each queue keeps its order.
    backlog: [VecDeque<(u8, Box<[u8]>)>; 2],
}

impl Link {
    #[cold]
    fn new(process: &Process, to: Proc, is_dead: bool) -> Box<Link> {
        let (limits, way) = match process.local(to) {
            // Its seat may be another's by now. All that is sent to it vanishes, so any limits will do.
            _ if is_dead => (Remote::limits(&RemotePeer::new(process, to)), Way::Cut),
            Some(local) => {
                let peer = Neighbour::connect(process, local);
                (SharedMemory::limits(&peer), Way::SharedMemory(peer))
            }
            None => {
                let peer = RemotePeer::new(process, to);
                (Remote::limits(&peer), Way::Remote(peer))
            }
        };
        Box::new(Link { way, limits, backlog: Default::default() })
    }

    fn waiting(&self) -> usize {
        self.backlog.iter().map(VecDeque::len).sum()
    }
}

/// The links, each made when it is first used.
struct LinkTable {
    process: &'static Process,
    first: u32,
    /// To the processes of this job from `first` on, which include those of this node.
    near: Box<[Option<Box<Link>>]>,
    far: FxHashMap<Proc, Box<Link>>,
    dead: FxHashSet<Proc>,
}

impl LinkTable {
    /// So many processes are found without hashing, or all of a wider node.
    const NEAR: u32 = 2048;

    fn new(process: &'static Process) -> LinkTable {
        let (job, node) = (process.placement.range(), &process.neighbours.originals);
        let len = LinkTable::NEAR.clamp(node.len() as u32, job.len() as u32);
        let first = node.start.saturating_sub((len - node.len() as u32) / 2).clamp(job.start, job.end - len);
        LinkTable {
            process,
            first,
            near: (0..len).map(|_| None).collect(),
            far: FxHashMap::default(),
            dead: FxHashSet::default(),
        }
    }

    #[inline(always)]
    fn place(&self, to: Proc) -> usize {
        to.0.wrapping_sub(self.first) as usize
    }

    #[inline(always)]
    fn get(&mut self, to: Proc) -> &mut Link {
        let place = self.place(to);
        if !matches!(self.near.get(place), Some(Some(_))) {
            return self.get_otherwise(to);
        }
        self.near[place].as_mut().expect("it is there")
    }

    #[cold]
    fn get_otherwise(&mut self, to: Proc) -> &mut Link {
        let (place, new) = (self.place(to), || Link::new(self.process, to, self.dead.contains(&to)));
        match self.near.get_mut(place) {
            Some(link) => link.get_or_insert_with(new),
            None => self.far.entry(to).or_insert_with(new),
        }
    }

    #[inline]
    fn find(&self, to: Proc) -> Option<&Link> {
        self.near.get(self.place(to)).map_or_else(|| self.far.get(&to), Option::as_ref).map(Box::as_ref)
    }
}

pub(crate) struct Links {
    table: LinkTable,
    shared_memory: SharedMemory,
    remote: Remote,
    /// The peers whose links have a backlog.
    backlogged: Vec<Proc>,
}

impl Links {
    pub fn new(process: &'static Process) -> Links {
        Links {
            table: LinkTable::new(process),
            shared_memory: SharedMemory::new(process),
            remote: Remote::new(process),
            backlogged: Vec::new(),
        }
    }

    /// They are the same for all ranks of this node.
    #[inline]
    pub fn limits(&mut self, to: Proc) -> Limits {
        self.table.get(to).limits
    }

    /// Sends a message whole, if the transport can and has room for it now, whatever waits in the backlog. It always can
    /// within the limits.
    #[inline(always)]
    pub fn try_send_message(&mut self, to: Proc, kind: u8, envelope: Envelope, data: &Buffer<'_>) -> bool {
        match self.table.get(to) {
            Link { way: Way::SharedMemory(peer), .. } if SharedMemory::is_short(data) => {
                self.shared_memory.try_send_message(peer, kind, envelope, data)
            }
            _ => self.try_send_other_message(
                to,
                kind,
                envelope.id,
                (envelope.source, envelope.tag),
                data.clone(),
            ),
        }
    }

    /// It takes scalars and a copy, so that the caller's values can stay in registers. A wide load of what has just been
    /// stored in parts waits for all earlier stores, and so for a cache line that a neighbour holds.
    #[inline(never)]
    fn try_send_other_message(
        &mut self,
        to: Proc,
        kind: u8,
        id: Id,
        (source, tag): (u32, i32),
        data: Buffer<'_>,
    ) -> bool {
        let (link, envelope) = (self.table.get(to), Envelope { id, source, tag });
        if let Way::SharedMemory(peer) = &mut link.way {
            return self.shared_memory.try_send_longer(peer, kind, envelope, &data);
        }
        data.bytes() <= link.limits.message
            && on_way!(self, link, try_send_message(kind, envelope, &data), true)
    }

    /// Sends a record that is within the limits if there is room for it now, whatever waits in the backlog.
    pub fn try_send(&mut self, to: Proc, kind: u8, body: &[u8]) -> bool {
        self.try_send_with(to, kind, body.len(), |room| room.copy_from_slice(body))
    }

    /// The same for a record that `fill` writes.
    pub fn try_send_with(&mut self, to: Proc, kind: u8, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        on_way!(self, self.table.get(to), try_send(kind, len, fill), true)
    }

    /// For [`Buffer::pack_for`], of so many bytes into a record.
    pub fn is_far(&mut self, to: Proc, bytes: usize) -> bool {
        if let Way::SharedMemory(peer) = &mut self.table.get(to).way { peer.is_far(bytes) } else { false }
    }

    /// Whether a record of `len` bytes would be the first to wait for room in a neighbour's ring.
    #[inline]
    pub fn would_start_backlog(&mut self, to: Proc, len: usize) -> bool {
        let link = self.table.get(to);
        link.waiting() == 0
            && if let Way::SharedMemory(peer) = &mut link.way { !peer.has_room(len) } else { false }
    }

    /// Whether `peer` is a live neighbour that has served all the accesses that this rank has sent it.
    pub fn has_read_accesses(&mut self, peer: Proc) -> bool {
        let link = self.table.get(peer);
        link.waiting() == 0
            && if let Way::SharedMemory(peer) = &mut link.way { peer.has_read_accesses() } else { false }
    }

    /// As [`Links::try_send_fragment`], but it is always copied at once.
    pub fn try_copy_fragment(&mut self, to: Proc, rest: Remainder<'_>) -> Option<Sent> {
        on_way!(self, self.table.get(to), try_send_fragment_as_record(rest), None)
    }

    /// Sends the next fragment of a message. A dead peer takes none, so that the send fails.
    pub fn try_send_fragment(&mut self, to: Proc, rest: Remainder<'_>) -> Option<Sent> {
        on_way!(self, self.table.get(to), try_send_fragment(rest), None)
    }

    /// How much of a message may go with its first record, by [`Links::try_send_head`]. `None` if there is no lane.
    pub fn head_limit(&self, to: Proc, buffer: &Buffer<'_>) -> Option<usize> {
        self.has_lane(to).then(|| Direct::head_limit(buffer))
    }

    /// Whether a part of `buffer` can go to `peer` [spliced](Remainder::is_spliced).
    pub fn can_splice(&self, peer: Proc, buffer: &Buffer<'_>) -> bool {
        self.reads_lanes() && buffer.dense().is_some() && self.remote.direct.can_splice(peer)
    }

    /// Whether the lane to `peer` is on this rank's RDMA device, which moves dense buffers with no copy.
    pub fn has_device_lane(&self, peer: Proc) -> bool {
        self.remote.direct.stream(peer).is_some()
    }

    /// Counts bytes that would have gone on such a lane towards getting one.
    pub fn note_demand(&mut self, peer: Proc, bytes: usize) {
        if let (Way::Remote(peer), Some(_)) = (&mut self.table.get(peer).way, self.remote.direct.endpoint()) {
            self.remote.count(peer, bytes);
        }
    }

    /// For a thread that has polled in vain, and now leaves the lanes to the lane thread. False if there is more to do.
    #[inline]
    pub fn arm(&mut self) -> bool {
        self.remote.direct.arm()
    }

    /// Takes all lanes off the device, and closes that. False if it must be tried again after a poll.
    pub fn try_close_device(&mut self) -> bool {
        self.remote.direct.try_close_device()
    }

    /// Closes the device now, and for good.
    pub fn retire_device(&mut self) {
        self.remote.direct.endpoint().into_iter().for_each(|endpoint| endpoint.close_device(true));
    }

    /// Lets the device unpin the pages that the pool has given back.
    pub fn deregister_released(&mut self, heap: &mut Heap) {
        self.remote.direct.deregister_released(heap);
    }

    pub fn take_transfer_note(&mut self, from: Proc, body: &[u8]) {
        self.remote.direct.take_transfer_note(from, body);
    }

    pub fn lane_counts(&self) -> LaneCounts {
        self.remote.direct.counts()
    }

    pub fn try_send_head(&mut self, to: Proc, kind: u8, header: &[u8], head: Remainder<'_>) -> Option<Sent> {
        self.remote.direct.try_send_long(to, kind, header, &head)
    }

    /// Whether records to `peer` go on a direct lane, and so may pass those for its daemon.
    pub fn has_lane(&self, peer: Proc) -> bool {
        self.remote.direct.carries(peer)
    }

    /// The way that a message to `peer` would take now.
    pub fn route(&self, peer: Proc) -> DataRoute {
        match self.table.process.local(peer) {
            Some(_) => DataRoute::SharedMemory,
            None if self.has_lane(peer) => DataRoute::DirectLane,
            None => DataRoute::Daemons,
        }
    }

    /// Whether a poll asks the kernel or a device for records.
    #[inline(always)]
    pub fn reads_lanes(&self) -> bool {
        self.remote.direct.has_readable()
    }

    /// Takes the daemon's word on a lane. That is used only if it `can_be_watched` while the program computes.
    pub fn take_lane_news(
        &mut self,
        peer: Proc,
        tag: Tag,
        news: LaneNews,
        can_be_watched: impl FnOnce() -> bool,
    ) {
        self.remote.direct.take_news(peer, tag, news, can_be_watched);
    }

    /// Sends what the lanes have left. True if anything went.
    pub fn flush_lanes(&mut self, daemon: &mut Daemon) -> bool {
        let mut has_sent = self.remote.direct.advance_transfers();
        while let Some((to, note)) = self.remote.direct.next_transfer_note() {
            self.send(to, Kind::Transfer as u8 | URGENT, &[note.as_bytes()]);
            has_sent = true;
        }
        has_sent | self.remote.flush(daemon)
    }

    /// Ends a poll. If sends are left that could go on at once, no socket will say so.
    #[inline]
    pub fn set_unfinished(&mut self, is_unfinished: bool) {
        self.remote.direct.set_unfinished(is_unfinished);
    }

    /// For a send that has failed: no one waits for what a lane has yet to send of it.
    pub fn disown(&mut self, send: Token) {
        self.remote.direct.disown(send);
    }

    /// Sends a record made of `parts`, now or later.
    pub fn send(&mut self, to: Proc, kind: u8, parts: &[&[u8]]) {
        self.send_with(to, kind, parts.iter().map(|part| part.len()).sum(), |mut body| {
            for part in parts {
                body.split_off_mut(..part.len())
                    .expect("the body is as long as its parts")
                    .copy_from_slice(part);
            }
        });
    }

    /// Sends a record that `fill` writes once, now or later.
    pub fn send_with(&mut self, to: Proc, kind: u8, len: usize, fill: impl Fn(&mut [u8])) {
        let (link, queue) = (self.table.get(to), usize::from(!needs_credit(kind)));
        if link.backlog[queue].is_empty() && on_way!(self, link, try_send(kind, len, &fill), true) {
            return;
        }
        if link.waiting() == 0 {
            self.backlogged.push(to);
        }
        let mut body = vec![0; len];
        fill(&mut body);
        link.backlog[queue].push_back((kind, body.into()));
    }

    /// Sends the backlogs, as far as there is room. True if anything went.
    pub fn flush(&mut self) -> bool {
        let mut has_sent = false;
        self.backlogged.retain(|&to| {
            let link = self.table.get(to);
            for queue in &mut link.backlog {
                while let Some((kind, body)) = queue.front()
                    && on_way!(
                        self,
                        link,
                        try_send(*kind, body.len(), |room| room.copy_from_slice(body)),
                        true
                    )
                {
                    queue.pop_front();
                    has_sent = true;
                }
            }
            link.waiting() > 0
        });
        has_sent
    }

    #[inline(always)]
    pub fn has_backlog(&self) -> bool {
        !self.backlogged.is_empty()
    }

    /// Whether there is nothing to send, and no copy to wait for.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.backlogged.is_empty() && self.remote.is_idle()
    }

    /// How many records wait.
    pub fn backlog(&self) -> usize {
        self.backlogged.iter().filter_map(|&to| self.table.find(to)).map(Link::waiting).sum()
    }

    /// Whether a record is queued that its receiver waits for, or that counts as sent.
    pub fn owes_records(&self) -> bool {
        if !self.remote.direct.is_flushed() {
            return true;
        }
        let process = self.table.process;
        let has_finished = |local| process.segment.block(local).open().load(SeqCst) == 0;
        let listening = self.backlogged.iter().filter(|&&to| !process.local(to).is_some_and(has_finished));
        let mut records =
            listening.filter_map(|&to| self.table.find(to)).flat_map(|link| link.backlog.iter().flatten());
        records.any(|&(kind, _)| {
            matches!(
                Kind::of(kind),
                Some(Kind::ClearToSend | Kind::Cancelled | Kind::Reply | Kind::Transfer | Kind::Post)
            )
        })
    }

    /// See [`Transport::register`].
    pub fn register(&mut self, peer: Proc, copy: LateCopy<'_>) -> bool {
        on_way!(self, self.table.get(peer), register(copy), false)
    }

    /// See [`Transport::read`].
    pub fn read(&mut self, peer: Proc, copy: LateCopy<'_>, source: RemoteMemory) -> bool {
        on_way!(self, self.table.get(peer), read(copy, source), false)
    }

    /// See [`Transport::write`].
    pub fn write(&mut self, peer: Proc, copy: LateCopy<'_>, target: WindowPlace) -> bool {
        on_way!(self, self.table.get(peer), write(copy, target), false)
    }

    /// A late copy that has ended: the token of its operation, and whether all bytes have moved.
    pub fn next_ended_copy(&mut self) -> Option<(Token, bool)> {
        if let Some(ended) = self.remote.direct.next_ended() {
            return Some(ended);
        }
        let (token, peer, status) = self.remote.relay.rdma.next_ended()?;
        if let (RdmaStatus::Unreachable, Some(peer)) = (status, self.relayed(peer)) {
            peer.may_have_rdma = false;
        }
        Some((token, status == RdmaStatus::Done))
    }

    /// Has an operation's late copy end soon. Unless it `is_awaited`, its end will bear the token 0. False if the
    /// operation has none.
    pub fn cancel_copy(&mut self, daemon: &mut Daemon, token: Token, is_awaited: bool) -> bool {
        self.remote.relay.rdma.cancel(daemon, token, is_awaited)
            | self.remote.direct.cancel_transfer(token, is_awaited)
            | (is_awaited && self.remote.direct.give_back(token))
    }

    /// Counts bytes that a collective has read from a neighbour's pool among the node's traffic.
    pub fn count_shared_read(&self, bytes: usize) {
        self.shared_memory.count(bytes);
        profile::count_collective(None, DataRoute::SharedMemory, bytes);
    }

    /// `None` if the peer is dead.
    #[inline]
    pub(super) fn relayed(&mut self, peer: Proc) -> Option<&mut RelayedPeer> {
        if let Way::Remote(peer) = &mut self.table.get(peer).way { Some(&mut peer.relayed) } else { None }
    }

    /// See [`Remote::intercept`].
    #[inline]
    pub(super) fn intercept(&mut self, from: Proc, kind: u8, body: &[u8]) -> bool {
        self.remote.intercept(from, kind, body)
    }

    #[inline(always)]
    pub(super) fn direct(&mut self) -> &mut Direct {
        &mut self.remote.direct
    }

    /// From now on, all that is sent to `peer` vanishes.
    pub fn cut(&mut self, peer: Proc) {
        let place = self.table.place(peer);
        let link = self.table.near.get_mut(place).map_or_else(|| self.table.far.remove(&peer), Option::take);
        // A lane may be opening to a peer that has been sent nothing.
        let link = link.or_else(|| {
            self.table.process.local(peer).is_none().then(|| Link::new(self.table.process, peer, false))
        });
        if let Some(mut link) = link {
            on_way!(self, link, cut(), ());
        }
        self.backlogged.retain(|&other| other != peer);
        self.table.dead.insert(peer);
    }

    #[inline]
    pub fn is_dead(&self, peer: Proc) -> bool {
        !self.table.dead.is_empty() && self.table.dead.contains(&peer)
    }
}
