//! Control traffic: the ranks' control rings, the protocols' state machine, and the control lane.
//!
//! A frame may be longer than a record of the fabric, so each record ends in a byte that tells whether
//! it is its frame's last part, or else a heartbeat or a word on a direct lane.

use outrigger_fabric::Lane;
use outrigger_proto::control::{Completion, Notice, Submission};
use outrigger_proto::detector::{Grant, Renewal};
use outrigger_proto::protocol::{Frame, Output, Protocol};
use outrigger_proto::shm::SharedMessage;
use outrigger_proto::{Node, NodeProcs, Proc, Universe};
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Traffic;
use super::checkpoints::CHECKPOINT;
use crate::error::explain;
use crate::lanes::Lanes;
use crate::relay::direct::LaneOutput;
use crate::relay::messages::RelayEvent;
use crate::relay::other_jobs::OtherJobs;
use crate::relay::port::{self, Port};

const MORE: u8 = 0;
const LAST: u8 = 1;
const HEARTBEAT: u8 = 2;
const HANG_UP: u8 = 3;
const MAX_FRAME: usize = 1 << 30;

/// Where the protocols' results go.
struct ProtocolOutput<'a> {
    ports: &'a mut [Port],
    procs: &'a NodeProcs,
    fabric: &'a mut Option<Lanes>,
    other_jobs: &'a mut OtherJobs,
    partial_frames: &'a mut FxHashMap<Node, Vec<u8>>,
    deaths: Vec<Proc>,
}

impl Output for ProtocolOutput<'_> {
    fn send(&mut self, to: Node, frame: Frame) {
        let fabric = self.fabric.as_mut().expect("a node with neighbours has a fabric");
        let bytes = encode(&frame);
        let mut parts = bytes.chunks(Lanes::MAX_RECORD - 1).peekable();
        while let Some(part) = parts.next() {
            fabric.send(to, Lane::Control, &[part, &[if parts.peek().is_some() { MORE } else { LAST }]]);
        }
    }

    fn complete(&mut self, to: Proc, completion: &Completion) {
        if let Some(local) = port::find(self.procs, self.ports, to) {
            self.ports[local].complete(completion);
        }
    }

    fn died(&mut self, proc: Proc) {
        self.deaths.push(proc);
    }

    fn share_result(&mut self, to: &mut dyn Iterator<Item = Proc>, result: &Completion) {
        let result = SharedMessage::of(result);
        for proc in to {
            port::find(self.procs, self.ports, proc)
                .into_iter()
                .for_each(|local| self.ports[local].share_result(&result));
        }
    }

    fn universe_changed(&mut self, universe: &Universe) {
        self.fabric.iter_mut().for_each(|fabric| self.other_jobs.universe_changed(fabric, universe));
        self.partial_frames.retain(|&node, _| !universe.is_dead(node));
    }
}

impl Traffic {
    /// Sends an empty part of a frame to each neighbour after `us`, so that the first news of a fault need not
    /// wait for a connection.
    pub fn open_lanes(&mut self, us: Node) {
        let Some(fabric) = &mut self.fabric else { return };
        for peer in self.protocol.neighbours().filter(|&peer| peer > us) {
            fabric.send(peer, Lane::Control, &[&[MORE]]);
        }
    }

    /// Returns how many submissions were read, or how the rank has broken the rules.
    pub(super) fn take_submissions(&mut self, local: usize, budget: usize) -> Result<usize, String> {
        let (proc, mut run) = (self.ports[local].proc, None::<Notice>);
        for work in 0..budget {
            let next = self.ports[local].submissions.receive();
            // A loop of revokes mostly names consecutive ids, which are recorded as one span.
            if let (Some(run), Ok(Some(Submission::Notices(batch)))) = (&mut run, &next)
                && matches!(&batch[..], [notice] if run.absorb(notice))
            {
                continue;
            }
            self.submit_run(proc, run.take())?;
            self.routine_work +=
                usize::from(matches!(next, Ok(Some(Submission::Expose(_) | Submission::Freed { .. }))));
            match next.map_err(|how| how.to_string())? {
                None => return Ok(work),
                Some(Submission::Notices(mut batch)) if batch.len() == 1 => run = batch.pop(),
                Some(Submission::Expose(exposure)) => self.server.expose(proc, exposure),
                Some(Submission::Rdma(request)) => {
                    self.rdma().take_request(local, request).map_err(|how| how.to_string())?
                }
                Some(Submission::Lane(request)) => {
                    self.direct.take_request(self.fabric.as_mut(), proc, request)
                }
                Some(Submission::Checkpoint(id, request)) => {
                    self.checkpoints.state.submit(proc, id, *request).map_err(|how| how.to_string())?
                }
                Some(Submission::Introduce) => self.introduce(local),
                Some(Submission::Spawn(request)) => self.events.push_back(RelayEvent::Spawn(request)),
                Some(Submission::Repair(request)) => self.take_repair_request(request)?,
                Some(Submission::Release(dead)) => self.seats.release(proc, dead),
                Some(submission) => {
                    self.ports[local].awaits_answer |= matches!(submission, Submission::Post { .. });
                    if let Submission::Freed { ids, .. } = submission {
                        self.server.withdraw(proc, ids);
                        self.transfers.withdraw(local, ids);
                    }
                    self.protocol.submit(proc, submission).map_err(|how| how.to_string())?;
                }
            }
        }
        self.submit_run(proc, run)?;
        self.unfinished = true;
        Ok(budget)
    }

    fn submit_run(&mut self, from: Proc, run: Option<Notice>) -> Result<(), String> {
        let Some(run) = run else { return Ok(()) };
        self.protocol.submit(from, Submission::Notices(vec![run])).map_err(|how| how.to_string())
    }

    pub(super) fn receive_frames(&mut self) -> usize {
        let Some(fabric) = &mut self.fabric else { return 0 };
        let mut heartbeats = Vec::new();
        let work = fabric.receive(Lane::Control, &mut |node, record| {
            let taken = match record.split_last() {
                Some((&HEARTBEAT, heartbeat)) => {
                    decode(heartbeat).map(|heartbeat| heartbeats.push((node, heartbeat)))
                }
                Some((&CHECKPOINT, record)) => self.checkpoints.take_record(node, record),
                Some((&HANG_UP, hang_up)) => {
                    decode(hang_up).map(|hang_up| self.direct.take_hang_up(node, hang_up))
                }
                _ => {
                    take_part(&mut self.protocol, node, self.partial_frames.entry(node).or_default(), record)
                }
            };
            if let Err(cause) = taken {
                self.events.push_back(RelayEvent::Unreachable { node, cause });
            }
        });
        heartbeats.into_iter().for_each(|(node, heartbeat)| fabric.monitor.heard(node, heartbeat));
        work
    }

    pub(super) fn pass_on_lane_news(&mut self) {
        for output in std::mem::take(&mut self.direct.output) {
            match output {
                LaneOutput::News { rank, peer, tag, news } => {
                    if let Some(local) = port::find(&self.procs, &self.ports, rank) {
                        self.ports[local].complete(&Completion::Lane(peer, tag, news));
                    }
                }
                LaneOutput::Event(event) => self.raise(event),
                LaneOutput::Send(node, hang_up) => {
                    let record = encode(&hang_up);
                    self.fabric
                        .iter_mut()
                        .for_each(|fabric| fabric.send(node, Lane::Control, &[&record, &[HANG_UP]]));
                }
            }
        }
    }

    /// Sends the heartbeats, and returns what to ask of the head. `None` once the lease has run out.
    pub fn tick(&mut self, lease: u32) -> Option<Renewal> {
        let fabric = self.fabric.as_mut()?;
        self.protocol.tick();
        self.direct.tick();
        self.unfinished = true;
        let neighbours: Vec<_> = self.protocol.neighbours().collect();
        let mut heartbeats = Vec::new();
        let renewal =
            fabric.monitor.tick(lease, &neighbours, |node, heartbeat| heartbeats.push((node, heartbeat)));
        for (node, heartbeat) in heartbeats {
            fabric.send(node, Lane::Control, &[&encode(&heartbeat), &[HEARTBEAT]]);
        }
        let suspects = renewal.iter().flat_map(Renewal::suspects).copied();
        let foreign: Vec<_> = suspects.filter(|node| node.0 >= self.placement.nodes()).collect();
        self.other_jobs.tick(&foreign).into_iter().for_each(|node| self.protocol.mark_dead(node));
        renewal
    }

    pub fn granted(&mut self, grant: Grant) {
        self.fabric.iter_mut().for_each(|fabric| fabric.monitor.granted(grant));
    }

    /// The head has declared `node` dead.
    pub fn mark_dead(&mut self, node: Node) {
        self.protocol.mark_dead(node);
        self.checkpoints.mark_dead(node);
        self.direct.cut(node);
        self.rdma().end_transfers_with(node);
    }

    /// Tells other jobs that this one is over.
    pub fn announce_end(&mut self) {
        let (protocol, mut output) = self.output();
        protocol.announce_end(&mut output);
        self.fabric().map(Lanes::flush);
    }

    /// Answers a rank that wants to connect with another job, by telling it how this one is reached.
    fn introduce(&mut self, local: usize) {
        let mut prepare = || {
            if self.fabric.is_none() {
                self.fabric = Some(self.other_jobs.open()?);
            }
            self.protocol.set_contact(self.other_jobs.contact());
            Ok((self.other_jobs.host(), Box::new(self.protocol.universe().clone())))
        };
        let answer = prepare().map_err(|error| explain(&error));
        self.ports[local].complete(&Completion::Introduced(answer));
    }

    /// A lane to a node of another job has broken. If that job has no other node, no news of a death can
    /// come, so it is severed at once.
    pub(super) fn lose_foreign(&mut self, node: Node) {
        match self.protocol.universe().locate(node) {
            Some((job, _)) if job.placement.nodes() > 1 => self.other_jobs.lane_broke(node),
            _ => self.protocol.mark_dead(node),
        }
        self.unfinished = true;
    }

    /// Whether this is the only node of its job, and so has no lease to tick for, yet has others to watch.
    pub fn watches_alone(&self) -> bool {
        self.placement.nodes() == 1 && !self.other_jobs.is_empty()
    }

    #[inline]
    fn output(&mut self) -> (&mut Protocol, ProtocolOutput<'_>) {
        let Traffic { protocol, ports, procs, fabric, other_jobs, partial_frames, .. } = self;
        (protocol, ProtocolOutput { ports, procs, fabric, other_jobs, partial_frames, deaths: Vec::new() })
    }

    pub(super) fn advance_protocol(&mut self) {
        let (protocol, mut output) = self.output();
        protocol.flush(&mut output);
        for proc in output.deaths {
            if !self.dead.contains(proc) {
                self.dead.insert(proc);
                self.note_death(proc);
                self.server.process_died(&self.memory.pools, proc, &mut self.replies);
                // Requests for the locks that it held can now be answered.
                self.unfinished = true;
            }
        }
    }
}

fn take_part(
    protocol: &mut Protocol,
    from: Node,
    partial: &mut Vec<u8>,
    record: &[u8],
) -> Result<(), String> {
    let (&mark, part) =
        record.split_last().filter(|_| partial.len() < MAX_FRAME).ok_or("a malformed frame")?;
    partial.extend_from_slice(part);
    if mark == MORE {
        return Ok(());
    }
    protocol.receive(from, decode(&std::mem::take(partial))?).map_err(|how| how.to_string())
}

fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("frames and heartbeats can be serialized")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    postcard::from_bytes(bytes).map_err(|error| format!("a malformed frame: {error}"))
}
