//! Communicators that only their own members make, most of them with no parent in common.
//!
//! Without a parent, no claim can show that a member never made one. So each ends with an exchange
//! on the new object, and a member whose constructor fails revokes it.

use outrigger_proto::record::Envelope;
use outrigger_proto::{Id, Proc};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::tagged::{forget_tags, open_tagged, tagged_id};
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
const LARGEST_SIDE: usize = 1 << 21;

/// The calls that the members of `shape` make with no parent. `salt` tells which of them count.
fn scope_of(shape: &Shape, salt: u64) -> TagScope {
    TagScope { parent: Slot::NONE, key: shape.digest().mix(salt) }
}

/// Waits until every member has made `child`.
async fn confirm(schedule: Schedule<'_>, child: Handle) -> Result<Comm> {
    schedule
        .build(&child, async |schedule| schedule.exchange(Sequence::Collective, &[], Needs::Everyone).await)
        .await?;
    Ok(Comm::new(child))
}

/// As [`confirm`], for a child with a tag.
async fn confirm_tagged(schedule: Schedule<'_>, child: Handle, scope: Option<TagScope>) -> Result<Comm> {
    schedule.build(&child, async |schedule| forget_tags(schedule, scope).await).await?;
    confirm(schedule, child).await
}

/// What one side of an intercommunicator tells the other.
#[derive(Default)]
struct Side {
    head: SideHeader,
    procs: Vec<Proc>,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct SideHeader {
    /// Unique to this call of this side, or else the id of the child, or the reason that there is none.
    nonce: Id,
    /// 0 if the side has failed.
    size: u64,
}

impl Default for SideHeader {
    fn default() -> SideHeader {
        SideHeader::new_zeroed()
    }
}

impl Side {
    fn of(nonce: Id, group: &Group) -> Side {
        Side { head: SideHeader { nonce, size: group.size() as u64 }, procs: group.procs().collect() }
    }

    /// Tells all of `team` what its leader has learned, and makes that the other side of its group.
    async fn spread(&mut self, team: Team<'_>, leader: usize) -> Result<Shape> {
        self.tell(team, leader).await?;
        self.facing(team.group())
    }

    async fn tell(&mut self, team: Team<'_>, leader: usize) -> Result<()> {
        broadcast_bytes(team, leader, self.head.as_mut_bytes()).await?;
        self.procs.resize(self.head.size as usize, Proc(0));
        broadcast_bytes(team, leader, self.procs.as_mut_bytes()).await
    }

    fn facing(&self, group: &Group) -> Result<Shape> {
        ensure!(!self.procs.is_empty(), ProcFailed, "the leader did not get the remote group");
        ensure!(!self.procs.iter().any(|&proc| group.contains(proc)), Group, "the two groups overlap");
        Ok(Shape::between(group.clone(), Group::from_procs(self.procs.iter().copied())))
    }
}

async fn broadcast_bytes(team: Team<'_>, root: usize, bytes: &mut [u8]) -> Result<()> {
    let copy = team.schedule().copy_of(bytes)?;
    broadcast_among(team, root, &copy).await.map(|()| copy.pack(0, bytes))
}

/// Where the leaders of two groups meet.
struct Bridge {
    peer: Handle,
    remote_leader: Proc,
    tag: i32,
}

impl Bridge {
    /// No fault of the leader's own communicator stops this, or the other side would wait for ever.
    async fn swap(&self, schedule: Schedule<'_>, ours: Side) -> Result<Side> {
        let (peer, to): (&Object, _) = (&self.peer, self.remote_leader);
        let envelope = Envelope { id: peer.id, source: peer.session.process.proc.0, tag: self.tag };
        let outgoing = Outgoing { to, envelope, synchronous: false, urgent: true };
        let wanted = Wanted::from(to, Pattern { source: to.0, tag: self.tag });
        // One message each way, so that calls which share a tag match in order.
        let data = schedule.keep([ours.head.as_bytes(), ours.procs.as_bytes()].concat());
        let room = schedule.sparse_scratch(size_of::<SideHeader>() + LARGEST_SIDE * size_of::<Proc>())?;
        let send = schedule.send(peer, &outgoing, &data, Needs::Peer(to))?;
        let status = schedule.receive(peer, wanted, &room).await?;
        send.await?;
        let theirs = room.part(0, status.bytes).to_vec();
        let (head, procs) = SideHeader::read_from_prefix(&theirs).unwrap_or_default();
        let procs = procs.chunks_exact(size_of::<Proc>()).filter_map(|proc| Proc::read_from_bytes(proc).ok());
        Ok(Side { head, procs: procs.collect() })
    }
}

async fn join(
    schedule: Schedule<'_>,
    spec: ObjectSpec,
    leader: usize,
    bridge: Option<Bridge>,
) -> Result<Comm> {
    let (local, team) = (schedule.object(), Team::new(schedule));
    let nonce = local.id.mix(team.as_ref().map_or(0, |team| team.tag() as u64));
    let open = |theirs: &Side, shape| {
        let id = Origin::Other.id(Id::from_bits(nonce.bits().wrapping_add(theirs.head.nonce.bits())), 0);
        schedule.engine().open(id, ObjectSpec { shape, ..spec })
    };
    let Some(bridge) = bridge else {
        let mut theirs = Side::default();
        let shape = theirs.spread(team?.urgent(), leader).await?;
        return confirm(schedule, open(&theirs, shape)).await;
    };
    let ours = if team.is_ok() { Side::of(nonce, local.group()) } else { Side::default() };
    let (mut theirs, failure) = match bridge.swap(schedule, ours).await {
        Ok(theirs) => (theirs, None),
        Err(error) => (Side::default(), Some(error)),
    };
    let team = team?.urgent();
    // The other side may make the child whether or not this one learns of it, so the leader makes it first.
    let child = theirs.facing(local.group()).map(|shape| open(&theirs, shape));
    let spread = theirs.spread(team, leader).await;
    let child = child.map_err(|error| failure.unwrap_or(error))?;
    schedule.build(&child, async |_| spread).await?;
    confirm(schedule, child).await
}

/// The classes with which a meeting of two jobs can fail. The first stands for any other.
const MISHAPS: [Class; 5] = [Class::Other, Class::Port, Class::Spawn, Class::Arg, Class::ProcFailed];

impl Comm {
    /// Ends a meeting with another group. Only the `root` has its `outcome`: a nonce that both sides
    /// share, and that group.
    pub(crate) fn face(
        &self,
        name: &'static str,
        root: usize,
        outcome: Option<Result<(Id, Group)>>,
    ) -> Result<Comm> {
        let (spec, mut theirs) = (self.child_spec(self.shape.clone(), HINTS), Side::default());
        // The other side may make the child whether or not this one learns of it, so the root makes it first.
        let child = outcome.map(|outcome| {
            let (nonce, remote) = outcome?;
            let side = Side::of(Origin::Other.id(nonce, 0), &remote);
            let spec = ObjectSpec { shape: side.facing(self.group())?, ..spec.clone() };
            theirs = side;
            Ok::<_, Error>(enter().open(theirs.head.nonce, spec))
        });
        if let Some(Err(error)) = &child {
            let mishap = MISHAPS.iter().position(|&class| class == error.class());
            theirs.head.nonce = Id::from_bits(mishap.unwrap_or(0) as u128);
        }
        let task = Task::new(name, async move |schedule| {
            let schedule = *schedule;
            let spread = async { theirs.tell(Team::new(schedule)?.urgent(), root).await }.await;
            let child = match child {
                Some(child) => {
                    let child = child?;
                    schedule.build(&child, async |_| spread).await.map(|()| child)?
                }
                None if spread.is_ok() && theirs.procs.is_empty() => {
                    return Err(Error::new(
                        MISHAPS[theirs.head.nonce.bits() as usize],
                        "the root has failed",
                    ));
                }
                None => {
                    let shape = spread.and_then(|()| theirs.facing(schedule.object().group()))?;
                    schedule.engine().open(theirs.head.nonce, ObjectSpec { shape, ..spec })
                }
            };
            confirm(schedule, child).await
        });
        Blocking.once(Some(&self.handle), task)
    }

    /// The blocking `MPI_Comm_create_group`.
    pub(super) fn create_together(&self, shape: Shape, tag: i32) -> Result<Comm> {
        let scope = TagScope { parent: self.slot, key: self.id.mix_id(shape.digest()) };
        let (spec, mut guard) = (self.child_spec(shape, HINTS), enter());
        guard.poll_if_due();
        let id = tagged_id(&mut guard, scope, Id::from_bits(tag as u128));
        let child = guard.start_building(self, id, spec)?;
        let met = guard.run("comm_create_group", Some(self), async |schedule| {
            let meet = async |schedule| {
                forget_tags(schedule, Some(scope)).await?;
                barrier(schedule).await
            };
            schedule.build(&child, meet).await
        });
        guard.end_building(self, &child);
        match met {
            // A member that got through has revoked the child already, or one has left for recovery.
            Err(error) if error.class() == Class::Revoked && !self.has(flag::REVOKED) => {}
            met => met?,
        }
        Ok(Comm::new(child))
    }

    pub fn from_group(group: &Group, tag: &str, info: &Info) -> Result<Option<Comm>> {
        Comm::ifrom_group(Blocking, group, tag, info, Errhandler::Return)
    }

    /// `MPI_Comm_create_from_group`. All members of `group` call it with the same tag. The empty
    /// group gives no communicator.
    pub fn ifrom_group<F: Form<'static>>(
        form: F,
        group: &Group,
        tag: &str,
        info: &Info,
        errhandler: Errhandler,
    ) -> Result<F::Output<Option<Comm>>> {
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
                confirm_tagged(*schedule, child, Some(scope)).await.map(Some)
            }),
        )
    }

    pub fn intercomm(&self, leader: usize, bridge: Option<(&Comm, usize)>, tag: i32) -> Result<Comm> {
        self.iintercomm(Blocking, leader, bridge, tag)
    }

    /// `MPI_Intercomm_create`. Only the leader needs the `bridge`: a communicator, and the other
    /// side's leader in it.
    pub fn iintercomm<F: Form<'static>>(
        &self,
        form: F,
        leader: usize,
        bridge: Option<(&Comm, usize)>,
        tag: i32,
    ) -> Result<F::Output<Comm>> {
        self.check_intra()?;
        check_leader(leader, self.group())?;
        let mut meeting = None;
        if self.rank == leader {
            ensure!(tag >= 0, Tag, "the tag {tag} is negative");
            let (peer, remote_leader) =
                bridge.ok_or_else(|| Error::new(Class::Comm, "the leader needs a peer communicator"))?;
            check_leader(remote_leader, peer.shape.peers())?;
            // Below the tags of all collectives.
            let tag = Pattern::ANY_TAG + 1 + tag % ((1 << 30) - 1);
            meeting = Some(Bridge {
                peer: peer.handle.share(),
                remote_leader: peer.shape.peers().proc(remote_leader),
                tag,
            });
        }
        let spec = self.child_spec(self.shape.clone(), HINTS);
        form.once(
            Some(&self.handle),
            Task::new("intercomm_create", async move |schedule| join(*schedule, spec, leader, meeting).await),
        )
    }

    /// `MPI_Intercomm_create_from_groups`. Only the leader needs the remote group and its leader.
    pub fn iintercomm_from_groups<F: Form<'static>>(
        form: F,
        (group, leader): (&Group, usize),
        remote: Option<(&Group, usize)>,
        tag: &str,
        info: &Info,
        errhandler: Errhandler,
    ) -> Result<F::Output<Comm>> {
        check_leader(leader, group)?;
        let (tag, info, spec) =
            (Id::ROOT.mix_bytes(tag.as_bytes()), info.clone(), spec_of(group, errhandler)?);
        let (mut theirs, mut child) = (Side::default(), None);
        if group.proc(leader) == spec.session.process.proc {
            let (remote, remote_leader) =
                remote.ok_or_else(|| Error::new(Class::Group, "the leader needs the remote group"))?;
            check_leader(remote_leader, remote)?;
            theirs = Side::of(tag, remote);
            // The leaders count and make the child at once, so that either can revoke it if its side fails.
            let leaders = u64::from(group.proc(leader).0 ^ remote.proc(remote_leader).0);
            let leaders = leaders << 32 | u64::from(group.proc(leader).min(remote.proc(remote_leader)).0);
            let spec = ObjectSpec { shape: theirs.facing(group)?, ..spec.clone() };
            let scope = scope_of(&spec.shape, leaders);
            let made = open_tagged(&mut enter(), scope, tag, spec, &info);
            (theirs.head.nonce, child) = (made.id, Some((made, scope)));
        }
        // The leader tells its side on a communicator that lives only for that.
        let scope = scope_of(&spec.shape, 1);
        let side = open_tagged(&mut enter(), scope, tag, spec, &Info::new());
        let task = Task::new("intercomm_create_from_groups", async move |schedule| {
            let schedule = *schedule;
            let spread = async {
                forget_tags(schedule, Some(scope)).await?;
                theirs.spread(Team::new(schedule)?.urgent(), leader).await
            };
            let shape = spread.await;
            let (child, scope) = match child {
                Some((child, scope)) => {
                    schedule.build(&child, async |_| shape).await.map(|_| (child, Some(scope)))?
                }
                None => {
                    let child = schedule
                        .engine()
                        .open(theirs.head.nonce, schedule.object().child_spec(shape?, HINTS));
                    child.hints.present(&child, &info);
                    (child, None)
                }
            };
            confirm_tagged(schedule, child, scope).await
        });
        form.once(Some(&side), task)
    }
}

fn spec_of(group: &Group, errhandler: Errhandler) -> Result<ObjectSpec> {
    let session = session_of(group)?;
    ensure!(group.contains(session.process.proc), Group, "the calling process is not in the group");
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
