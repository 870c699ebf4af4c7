//! The constructors that only the new communicator's members call: from a group, and intercommunicators.
//!
//! Most have no common parent, through which a rank could learn that another member never made the
//! communicator. So each ends with an exchange on the new communicator, and a member whose constructor fails
//! revokes it. Thus no member waits for ever.
//!
//! For an intercommunicator, each group's leader learns the remote group, and broadcasts it to its own.

use outrigger_proto::record::Envelope;
use outrigger_proto::{Id, Proc};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::tagged::{end_epoch_if_due, open_tagged, tagged_id};
use super::{Comm, HINTS};
use crate::base::errhandler::Errhandler;
use crate::base::object::{Object, ObjectKind, ObjectSpec, Shape, Slot, flag};
use crate::base::pattern::Pattern;
use crate::collective::{Team, barrier, broadcast_among};
use crate::mpi::open_sessions::session_of;
use crate::mpi::request::{Blocking, Form, Ready, Task};
use crate::progress::{Handle, Schedule, enter};
use crate::protocol::exchange::Sequence;
use crate::protocol::lifecycle::{Origin, TagScope};
use crate::protocol::message::{Outgoing, Wanted};
use crate::runtime::Needs;
use crate::{Class, Error, Group, Info, Result, ensure};

/// The most ranks in the remote group of `MPI_Intercomm_create`.
const MAX_REMOTE_SIZE: usize = 1 << 21;

/// The scope in which the members of `shape` count the tags of calls with no parent. `salt` keeps apart calls
/// that different subsets of them count.
fn scope_of(shape: &Shape, salt: u64) -> TagScope {
    TagScope { parent: Slot::NONE, key: shape.digest().mix(salt) }
}

/// Waits until every member has made `child`.
async fn await_members(schedule: Schedule<'_>, child: Handle) -> Result<Comm> {
    schedule
        .build(&child, async |schedule| schedule.exchange(Sequence::Collective, &[], Needs::Everyone).await)
        .await?;
    Ok(Comm::new(child))
}

/// As [`await_members`], for a child whose id comes from [`tagged_id`].
async fn await_members_tagged(
    schedule: Schedule<'_>,
    child: Handle,
    scope: Option<TagScope>,
) -> Result<Comm> {
    schedule.build(&child, async |schedule| end_epoch_if_due(schedule, scope).await).await?;
    await_members(schedule, child).await
}

/// One group of an intercommunicator, as its leader sends it and the other leader broadcasts it.
#[derive(Default)]
struct GroupMessage {
    header: GroupHeader,
    procs: Vec<Proc>,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct GroupHeader {
    /// Between the leaders, a number unique to this group's call. In a broadcast it may instead be the child's
    /// id, or after a failure an index into [`CONNECT_ERRORS`].
    nonce: Id,
    /// The number of processes that follow, or 0 if the group's constructor has failed.
    size: u64,
}

impl Default for GroupHeader {
    fn default() -> GroupHeader {
        GroupHeader::new_zeroed()
    }
}

impl GroupMessage {
    fn of(nonce: Id, group: &Group) -> GroupMessage {
        GroupMessage {
            header: GroupHeader { nonce, size: group.size() as u64 },
            procs: group.procs().collect(),
        }
    }

    /// Broadcasts the remote group from the leader of `team`, and returns the intercommunicator's shape.
    async fn broadcast_remote(&mut self, team: Team<'_>, leader: usize) -> Result<Shape> {
        self.broadcast(team, leader).await?;
        self.intercomm_shape(team.group())
    }

    async fn broadcast(&mut self, team: Team<'_>, leader: usize) -> Result<()> {
        broadcast_bytes(team, leader, self.header.as_mut_bytes()).await?;
        self.procs.resize(self.header.size as usize, Proc(0));
        broadcast_bytes(team, leader, self.procs.as_mut_bytes()).await
    }

    /// The shape of an intercommunicator from the local `group` to this remote one.
    fn intercomm_shape(&self, group: &Group) -> Result<Shape> {
        ensure!(!self.procs.is_empty(), ProcFailed, "the leader did not get the remote group");
        ensure!(!self.procs.iter().any(|&proc| group.contains(proc)), Group, "the two groups overlap");
        Ok(Shape::between(group.clone(), Group::from_procs(self.procs.iter().copied())))
    }
}

async fn broadcast_bytes(team: Team<'_>, root: usize, bytes: &mut [u8]) -> Result<()> {
    let copy = team.schedule().copy_of(bytes)?;
    broadcast_among(team, root, &copy).await.map(|()| copy.pack(0, bytes))
}

/// The peer communicator and the tag over which the two leaders of `MPI_Intercomm_create` talk.
struct Bridge {
    peer: Handle,
    remote_leader: Proc,
    tag: i32,
}

impl Bridge {
    /// Trades groups with the other leader. No fault of the local communicator stops this, or the other group
    /// would wait for ever.
    async fn sendrecv(&self, schedule: Schedule<'_>, ours: GroupMessage) -> Result<GroupMessage> {
        let (peer, to): (&Object, _) = (&self.peer, self.remote_leader);
        let envelope = Envelope { id: peer.id, source: peer.session.process.proc.0, tag: self.tag };
        let outgoing = Outgoing { to, envelope, synchronous: false, urgent: true };
        let wanted = Wanted::from(to, Pattern { source: to.0, tag: self.tag });
        // One message each way, so that calls which share a tag match in order.
        let data = schedule.keep([ours.header.as_bytes(), ours.procs.as_bytes()].concat());
        let room = schedule.sparse_scratch(size_of::<GroupHeader>() + MAX_REMOTE_SIZE * size_of::<Proc>())?;
        let send = schedule.send(peer, &outgoing, &data, Needs::Peer(to))?;
        let status = schedule.receive(peer, wanted, &room).await?;
        send.await?;
        let theirs = room.part(0, status.bytes).to_vec();
        let (header, procs) = GroupHeader::read_from_prefix(&theirs).unwrap_or_default();
        let procs = procs.chunks_exact(size_of::<Proc>()).filter_map(|proc| Proc::read_from_bytes(proc).ok());
        Ok(GroupMessage { header, procs: procs.collect() })
    }
}

/// The schedule of `MPI_Intercomm_create`. Only the leader has a `bridge`.
async fn create_intercomm(
    schedule: Schedule<'_>,
    spec: ObjectSpec,
    leader: usize,
    bridge: Option<Bridge>,
) -> Result<Comm> {
    let (local, team) = (schedule.object(), Team::new(schedule));
    let nonce = local.id.mix(team.as_ref().map_or(0, |team| team.tag() as u64));
    let open = |theirs: &GroupMessage, shape| {
        let id = Origin::Other.id(Id::from_bits(nonce.bits().wrapping_add(theirs.header.nonce.bits())), 0);
        schedule.engine().open(id, ObjectSpec { shape, ..spec })
    };
    let Some(bridge) = bridge else {
        let mut theirs = GroupMessage::default();
        let shape = theirs.broadcast_remote(team?.urgent(), leader).await?;
        return await_members(schedule, open(&theirs, shape)).await;
    };
    let ours = if team.is_ok() { GroupMessage::of(nonce, local.group()) } else { GroupMessage::default() };
    let (mut theirs, failure) = match bridge.sendrecv(schedule, ours).await {
        Ok(theirs) => (theirs, None),
        Err(error) => (GroupMessage::default(), Some(error)),
    };
    let team = team?.urgent();
    // The other group may make the child even if the broadcast fails here. So the leader makes it first, and
    // can then revoke it.
    let child = theirs.intercomm_shape(local.group()).map(|shape| open(&theirs, shape));
    let broadcast = theirs.broadcast_remote(team, leader).await;
    let child = child.map_err(|error| failure.unwrap_or(error))?;
    schedule.build(&child, async |_| broadcast).await?;
    await_members(schedule, child).await
}

/// The error classes that the root of a connect, accept or spawn can pass on. The first stands for any other.
const CONNECT_ERRORS: [Class; 5] = [Class::Other, Class::Port, Class::Spawn, Class::Arg, Class::ProcFailed];

impl Comm {
    /// The last step of a connect, accept or spawn: makes the intercommunicator. Only the `root` has an
    /// `outcome`, which is a nonce that both groups share, and the remote group. If that is an error, all
    /// members fail.
    pub(crate) fn finish_connect(
        &self,
        name: &'static str,
        root: usize,
        outcome: Option<Result<(Id, Group)>>,
    ) -> Result<Comm> {
        let (spec, mut theirs) = (self.child_spec(self.shape.clone(), HINTS), GroupMessage::default());
        // The other group may make the child even if the broadcast fails here. So the root makes it first, and
        // can then revoke it.
        let child = outcome.map(|outcome| {
            let (nonce, remote) = outcome?;
            let side = GroupMessage::of(Origin::Other.id(nonce, 0), &remote);
            let spec = ObjectSpec { shape: side.intercomm_shape(self.group())?, ..spec.clone() };
            theirs = side;
            Ok::<_, Error>(enter().open(theirs.header.nonce, spec))
        });
        if let Some(Err(error)) = &child {
            let index = CONNECT_ERRORS.iter().position(|&class| class == error.class());
            theirs.header.nonce = Id::from_bits(index.unwrap_or(0) as u128);
        }
        let task = Task::new(name, async move |schedule| {
            let schedule = *schedule;
            let broadcast = async { theirs.broadcast(Team::new(schedule)?.urgent(), root).await }.await;
            let child = match child {
                Some(child) => {
                    let child = child?;
                    schedule.build(&child, async |_| broadcast).await.map(|()| child)?
                }
                None if broadcast.is_ok() && theirs.procs.is_empty() => {
                    return Err(Error::new(
                        CONNECT_ERRORS[theirs.header.nonce.bits() as usize],
                        "the root has failed",
                    ));
                }
                None => {
                    let shape = broadcast.and_then(|()| theirs.intercomm_shape(schedule.object().group()))?;
                    schedule.engine().open(theirs.header.nonce, ObjectSpec { shape, ..spec })
                }
            };
            await_members(schedule, child).await
        });
        Blocking.once(Some(&self.handle), task)
    }

    /// The blocking `MPI_Comm_create_group`.
    pub(super) fn create_group_blocking(&self, shape: Shape, tag: i32) -> Result<Comm> {
        let scope = TagScope { parent: self.slot, key: self.id.mix_id(shape.digest()) };
        let (spec, mut guard) = (self.child_spec(shape, HINTS), enter());
        guard.poll_if_due();
        let id = tagged_id(&mut guard, scope, Id::from_bits(tag as u128));
        let child = guard.start_building(self, id, spec)?;
        let outcome = guard.run("comm_create_group", Some(self), async |schedule| {
            let synchronize = async |schedule| {
                end_epoch_if_due(schedule, Some(scope)).await?;
                barrier(schedule).await
            };
            schedule.build(&child, synchronize).await
        });
        guard.end_building(self, &child);
        match outcome {
            // Only the child is revoked: by a member that has passed the barrier, or that has left for
            // recovery. Its first use reports that.
            Err(error) if error.class() == Class::Revoked && !self.has(flag::REVOKED) => {}
            outcome => outcome?,
        }
        Ok(Comm::new(child))
    }

    /// `MPI_Comm_create_from_group`: the blocking form of [`Comm::ifrom_group`], with [`Errhandler::Return`].
    /// [`Session`](crate::Session) has an example.
    #[track_caller]
    pub fn from_group(group: &Group, tag: &str, info: &Info) -> Result<Option<Comm>> {
        Comm::ifrom_group(Blocking, group, tag, info, Errhandler::Return)
    }

    /// `MPIX_Comm_icreate_from_group`: a communicator of `group`, in that group's session. All its members call
    /// it with the same `tag`, which keeps apart the calls that threads make at the same time.
    ///
    /// The empty group gives `None`. Any other that lacks the caller, or whose session has ended, gives
    /// [`Class::Group`].
    #[track_caller]
    pub fn ifrom_group<F: Form<'static>>(
        form: F,
        group: &Group,
        tag: &str,
        info: &Info,
        errhandler: Errhandler,
    ) -> Result<F::Output<Option<Comm>>> {
        let _call = form.timed("Comm::from_group", "Comm::ifrom_group");
        if group.is_empty() {
            crate::base::process::Process::running()?;
            return form.once(None, Ready(Ok(None)));
        }
        let spec = spec_of(group, errhandler)?;
        let scope = scope_of(&spec.shape, 0);
        let child = open_tagged(&mut enter(), scope, Id::ROOT.mix_bytes(tag.as_bytes()), spec, info);
        form.once(
            Some(&child.share()),
            Task::new("comm_create_from_group", async move |schedule| {
                await_members_tagged(*schedule, child, Some(scope)).await.map(Some)
            }),
        )
    }

    /// `MPI_Intercomm_create`: the blocking form of [`Comm::iintercomm`].
    #[track_caller]
    pub fn intercomm(&self, leader: usize, bridge: Option<(&Comm, usize)>, tag: i32) -> Result<Comm> {
        self.iintercomm(Blocking, leader, bridge, tag)
    }

    /// `MPIX_Intercomm_icreate`: joins this communicator's group with a disjoint one. All members of both call
    /// it.
    ///
    /// `leader` is a rank of this communicator. Only that rank needs `bridge`, which is a communicator that
    /// holds both leaders and the other leader's rank in it, and `tag`, which both leaders give alike.
    #[track_caller]
    pub fn iintercomm<F: Form<'static>>(
        &self,
        form: F,
        leader: usize,
        bridge: Option<(&Comm, usize)>,
        tag: i32,
    ) -> Result<F::Output<Comm>> {
        let _call = form.timed("Comm::intercomm", "Comm::iintercomm");
        self.check_intra()?;
        check_leader(leader, self.group())?;
        let mut leaders_bridge = None;
        if self.rank == leader {
            ensure!(tag >= 0, Tag, "the tag {tag} is negative");
            let (peer, remote_leader) =
                bridge.ok_or_else(|| Error::new(Class::Comm, "the leader needs a peer communicator"))?;
            check_leader(remote_leader, peer.shape.peers())?;
            // Map it to a negative tag that neither the program nor a collective uses.
            let tag = Pattern::ANY_TAG + 1 + tag % ((1 << 30) - 1);
            leaders_bridge = Some(Bridge {
                peer: peer.handle.share(),
                remote_leader: peer.shape.peers().proc(remote_leader),
                tag,
            });
        }
        let spec = self.child_spec(self.shape.clone(), HINTS);
        form.once(
            Some(&self.handle),
            Task::new("intercomm_create", async move |schedule| {
                create_intercomm(*schedule, spec, leader, leaders_bridge).await
            }),
        )
    }

    /// `MPIX_Intercomm_icreate_from_groups`: joins two disjoint groups, each given with the rank of its leader.
    /// All members of both call it with the same `tag`. Only the local leader needs `remote`.
    #[track_caller]
    pub fn iintercomm_from_groups<F: Form<'static>>(
        form: F,
        (group, leader): (&Group, usize),
        remote: Option<(&Group, usize)>,
        tag: &str,
        info: &Info,
        errhandler: Errhandler,
    ) -> Result<F::Output<Comm>> {
        let _call = form.timed("Comm::intercomm_from_groups", "Comm::iintercomm_from_groups");
        check_leader(leader, group)?;
        let (tag, info, spec) =
            (Id::ROOT.mix_bytes(tag.as_bytes()), info.clone(), spec_of(group, errhandler)?);
        let (mut theirs, mut child) = (GroupMessage::default(), None);
        if group.proc(leader) == spec.session.process.proc {
            let (remote, remote_leader) =
                remote.ok_or_else(|| Error::new(Class::Group, "the leader needs the remote group"))?;
            check_leader(remote_leader, remote)?;
            theirs = GroupMessage::of(tag, remote);
            // Only the two leaders count this tag. They make the child at once, so that either can revoke it if
            // its group fails.
            let leaders = u64::from(group.proc(leader).0 ^ remote.proc(remote_leader).0);
            let leaders = leaders << 32 | u64::from(group.proc(leader).min(remote.proc(remote_leader)).0);
            let spec = ObjectSpec { shape: theirs.intercomm_shape(group)?, ..spec.clone() };
            let scope = scope_of(&spec.shape, leaders);
            let made = open_tagged(&mut enter(), scope, tag, spec, &info);
            (theirs.header.nonce, child) = (made.id, Some((made, scope)));
        }
        // The leader broadcasts the remote group on a temporary communicator of the local one.
        let scope = scope_of(&spec.shape, 1);
        let side = open_tagged(&mut enter(), scope, tag, spec, &Info::new());
        let task = Task::new("intercomm_create_from_groups", async move |schedule| {
            let schedule = *schedule;
            let broadcast = async {
                end_epoch_if_due(schedule, Some(scope)).await?;
                theirs.broadcast_remote(Team::new(schedule)?.urgent(), leader).await
            };
            let shape = broadcast.await;
            let (child, scope) = match child {
                Some((child, scope)) => {
                    schedule.build(&child, async |_| shape).await.map(|_| (child, Some(scope)))?
                }
                None => {
                    let child = schedule
                        .engine()
                        .open(theirs.header.nonce, schedule.object().child_spec(shape?, HINTS));
                    child.hints.request_at_creation(&child, &info);
                    (child, None)
                }
            };
            await_members_tagged(schedule, child, scope).await
        });
        form.once(Some(&side), task)
    }
}

fn spec_of(group: &Group, errhandler: Errhandler) -> Result<ObjectSpec> {
    let session = session_of(group)?;
    ensure!(group.contains(session.process.proc), Group, "the calling process is not in the group");
    ensure!(
        session.process.restart.is_none() || !group.is_clone_of(&session.process.world),
        Revoked,
        "a replacement shares no mpi://WORLD; use MPIX_Comm_get_repaired"
    );
    Ok(ObjectSpec {
        kind: ObjectKind::Communicator,
        shape: Shape::of(group.clone()),
        session,
        errhandler,
        hints: HINTS,
    })
}

fn check_leader(leader: usize, group: &Group) -> Result<()> {
    ensure!(
        leader < group.size(),
        Rank,
        "the leader {} is not in a group of {}",
        leader as isize,
        group.size()
    );
    Ok(())
}
