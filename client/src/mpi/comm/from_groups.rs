//! Communicators that only their own members make, most of them with no parent in common.
//!
//! Without a parent, no claim can show that a member never made one. So each ends with an exchange
//! on the new object, and a member whose constructor fails revokes it.

use outrigger_proto::record::Envelope;
use outrigger_proto::{Id, Proc};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{Comm, HINTS};
use crate::base::buffer::Buffer;
use crate::base::errhandler::Errhandler;
use crate::base::object::{Draft, Handle, Kind, Object, Shape, flag};
use crate::collective::{Team, broadcast};
use crate::mpi::request::{Blocking, Form, Ready, Task};
use crate::mpi::session::Home;
use crate::progress::{Birth, Letter, Needs, Pattern, Round, Sequence, Slot, TagScope, enter};
use crate::{Class, Error, Group, Info, Result, ensure};

/// The most ranks in the remote group of `MPI_Intercomm_create`.
const LARGEST_SIDE: usize = 1 << 21;

/// The calls that the members of `shape` make with no parent. `salt` tells which of them count.
fn scope_of(shape: &Shape, salt: u64) -> TagScope {
    TagScope { parent: Slot::NONE, key: shape.digest().mix(salt) }
}

/// Waits until every member has made `child`.
async fn confirm(round: &Round, child: Handle) -> Result<Comm> {
    round
        .build(&child, async |round| round.exchange(Sequence::Collective, &[], Needs::Everyone).await)
        .await?;
    Ok(Comm::new(child))
}

/// As [`confirm`], for a child with a tag.
async fn confirm_tagged(round: &Round, child: Handle, scope: Option<TagScope>) -> Result<Comm> {
    round.build(&child, async |round| round.forget_tags(scope).await).await?;
    confirm(round, child).await
}

/// What one side of an intercommunicator tells the other.
#[derive(Default)]
struct Side {
    head: Head,
    procs: Vec<Proc>,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Head {
    /// Unique to this call of this side, or else the id of the child, or the reason that there is none.
    nonce: Id,
    /// 0 if the side has failed.
    size: u64,
}

impl Default for Head {
    fn default() -> Head {
        Head::new_zeroed()
    }
}

impl Side {
    fn of(nonce: Id, group: &Group) -> Side {
        Side { head: Head { nonce, size: group.size() as u64 }, procs: group.procs().collect() }
    }

    /// Tells all of `team` what its leader has learned, and makes that the other side of its group.
    async fn spread(&mut self, team: Team<'_>, leader: usize) -> Result<Shape> {
        self.tell(team, leader).await?;
        self.facing(team.group())
    }

    async fn tell(&mut self, team: Team<'_>, leader: usize) -> Result<()> {
        // SAFETY: each is borrowed until its broadcast has ended, and any bytes are valid in it.
        unsafe {
            broadcast(team, leader, &Buffer::of_bytes(std::ptr::from_mut(self.head.as_mut_bytes()))).await?;
            self.procs.resize(self.head.size as usize, Proc(0));
            broadcast(team, leader, &Buffer::of_bytes(std::ptr::from_mut(self.procs.as_mut_bytes()))).await?;
        }
        Ok(())
    }

    fn facing(&self, group: &Group) -> Result<Shape> {
        ensure!(!self.procs.is_empty(), ProcFailed, "the leader did not get the remote group");
        ensure!(!self.procs.iter().any(|&proc| group.contains(proc)), Group, "the two groups overlap");
        Ok(Shape::between(group.clone(), Group::from_procs(self.procs.iter().copied())))
    }
}

/// Where the leaders of two groups meet.
struct Bridge {
    peer: Handle,
    remote_leader: Proc,
    tag: i32,
}

impl Bridge {
    /// No fault of the leader's own communicator stops this, or the other side would wait for ever.
    async fn swap(&self, round: &Round, ours: Side) -> Result<Side> {
        let (peer, to): (&Object, _) = (&self.peer, self.remote_leader);
        let envelope = Envelope { id: peer.id, source: peer.home.process.proc.0, tag: self.tag };
        let (letter, pattern) = (
            Letter { to, envelope, synchronous: false, urgent: true },
            Pattern { source: to.0, tag: self.tag },
        );
        // One message each way, so that calls which share a tag match in order.
        let ours = [ours.head.as_bytes(), ours.procs.as_bytes()].concat();
        let mut theirs = Vec::<u8>::with_capacity(size_of::<Head>() + LARGEST_SIDE * size_of::<Proc>());
        let room = std::ptr::slice_from_raw_parts_mut(theirs.as_mut_ptr(), theirs.capacity());
        // SAFETY: both outlive their steps, and the room is only written.
        let (data, room) = unsafe { (Buffer::of_bytes(&raw const *ours), Buffer::of_bytes(room)) };
        let send = round.step(|engine| engine.send(peer, &letter, &data, Needs::Peer(to)))?;
        let status = round.step(|engine| engine.receive(peer, pattern, &room, Needs::Peer(to)))?.await?;
        send.await?;
        // SAFETY: the receive has written so many bytes.
        unsafe { theirs.set_len(status.bytes) };
        let (head, procs) = Head::read_from_prefix(&theirs).unwrap_or_default();
        let procs = procs.chunks_exact(size_of::<Proc>()).filter_map(|proc| Proc::read_from_bytes(proc).ok());
        Ok(Side { head, procs: procs.collect() })
    }
}

async fn join(round: Round, draft: Draft, leader: usize, bridge: Option<Bridge>) -> Result<Comm> {
    let (local, team) = (round.object(), round.team());
    let nonce = local.id.mix(team.as_ref().map_or(0, |team| team.tag() as u64));
    let open = |theirs: &Side, shape| {
        let id = Birth::Other.id(Id::from_bits(nonce.bits().wrapping_add(theirs.head.nonce.bits())), 0);
        round.engine().open(id, Draft { shape, ..draft })
    };
    let Some(bridge) = bridge else {
        let mut theirs = Side::default();
        let shape = theirs.spread(team?.urgent(), leader).await?;
        return confirm(&round, open(&theirs, shape)).await;
    };
    let ours = if team.is_ok() { Side::of(nonce, local.group()) } else { Side::default() };
    let (mut theirs, failure) = match bridge.swap(&round, ours).await {
        Ok(theirs) => (theirs, None),
        Err(error) => (Side::default(), Some(error)),
    };
    let team = team?.urgent();
    // The other side may make the child whether or not this one learns of it, so the leader makes it first.
    let child = theirs.facing(local.group()).map(|shape| open(&theirs, shape));
    let spread = theirs.spread(team, leader).await;
    let child = child.map_err(|error| failure.unwrap_or(error))?;
    round.build(&child, async |_| spread).await?;
    confirm(&round, child).await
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
        let (draft, mut theirs) = (self.draft(self.shape.clone(), HINTS), Side::default());
        // The other side may make the child whether or not this one learns of it, so the root makes it first.
        let child = outcome.map(|outcome| {
            let (nonce, remote) = outcome?;
            let side = Side::of(Birth::Other.id(nonce, 0), &remote);
            let draft = Draft { shape: side.facing(self.group())?, ..draft.clone() };
            theirs = side;
            Ok::<_, Error>(enter().cx().engine().open(theirs.head.nonce, draft))
        });
        if let Some(Err(error)) = &child {
            let mishap = MISHAPS.iter().position(|&class| class == error.class());
            theirs.head.nonce = Id::from_bits(mishap.unwrap_or(0) as u128);
        }
        let task = Task::new(name, move |round: Round| async move {
            let spread = async { theirs.tell(round.team()?.urgent(), root).await }.await;
            let child = match child {
                Some(child) => {
                    let child = child?;
                    round.build(&child, async |_| spread).await.map(|()| child)?
                }
                None if spread.is_ok() && theirs.procs.is_empty() => {
                    return Err(Error::new(
                        MISHAPS[theirs.head.nonce.bits() as usize],
                        "the root has failed",
                    ));
                }
                None => {
                    let shape = spread.and_then(|()| theirs.facing(round.object().group()))?;
                    round.engine().open(theirs.head.nonce, Draft { shape, ..draft })
                }
            };
            confirm(&round, child).await
        });
        Blocking.once(Some(&self.handle), task)
    }

    /// The blocking `MPI_Comm_create_group`.
    pub(super) fn create_together(&self, shape: Shape, tag: i32) -> Result<Comm> {
        let scope = TagScope { parent: self.slot, key: self.id.mix_id(shape.digest()) };
        let (draft, mut inside) = (self.draft(shape, HINTS), enter());
        inside.cx().heed();
        let id = inside.tagged_id(scope, Id::from_bits(tag as u128));
        let child = inside.cx().engine().start_building(self, id, draft)?;
        let meet = async |round: &Round| {
            round.forget_tags(Some(scope)).await?;
            round.barrier().await
        };
        let met = inside.run("comm_create_group", Some(self), async |round| round.build(&child, meet).await);
        inside.cx().engine().end_building(self, &child);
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
        let draft = draft_of(group, errhandler)?;
        let scope = scope_of(&draft.shape, 0);
        let child = enter().open_tagged(scope, Id::ROOT.mix_bytes(tag.as_bytes()), draft, info);
        form.once(
            Some(&child.share()),
            Task::new("comm_create_from_group", move |round| async move {
                confirm_tagged(&round, child, Some(scope)).await.map(Some)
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
        let draft = self.draft(self.shape.clone(), HINTS);
        form.once(
            Some(&self.handle),
            Task::new("intercomm_create", move |round| join(round, draft, leader, meeting)),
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
        let (tag, info, draft) =
            (Id::ROOT.mix_bytes(tag.as_bytes()), info.clone(), draft_of(group, errhandler)?);
        let (mut theirs, mut child) = (Side::default(), None);
        if group.proc(leader) == draft.home.process.proc {
            let (remote, remote_leader) =
                remote.ok_or_else(|| Error::new(Class::Group, "the leader needs the remote group"))?;
            check_leader(remote_leader, remote)?;
            theirs = Side::of(tag, remote);
            // The leaders count and make the child at once, so that either can revoke it if its side fails.
            let leaders = u64::from(group.proc(leader).0 ^ remote.proc(remote_leader).0);
            let leaders = leaders << 32 | u64::from(group.proc(leader).min(remote.proc(remote_leader)).0);
            let draft = Draft { shape: theirs.facing(group)?, ..draft.clone() };
            let scope = scope_of(&draft.shape, leaders);
            let made = enter().open_tagged(scope, tag, draft, &info);
            (theirs.head.nonce, child) = (made.id, Some((made, scope)));
        }
        // The leader tells its side on a communicator that lives only for that.
        let scope = scope_of(&draft.shape, 1);
        let side = enter().open_tagged(scope, tag, draft, &Info::new());
        let task = Task::new("intercomm_create_from_groups", move |round: Round| async move {
            let spread = async {
                round.forget_tags(Some(scope)).await?;
                theirs.spread(round.team()?.urgent(), leader).await
            };
            let shape = spread.await;
            let (child, scope) = match child {
                Some((child, scope)) => {
                    round.build(&child, async |_| shape).await.map(|_| (child, Some(scope)))?
                }
                None => {
                    let child = round.engine().open(theirs.head.nonce, round.object().draft(shape?, HINTS));
                    child.hints.present(&child, &info);
                    (child, None)
                }
            };
            confirm_tagged(&round, child, scope).await
        });
        form.once(Some(&side), task)
    }
}

fn draft_of(group: &Group, errhandler: Errhandler) -> Result<Draft> {
    let home = Home::of(group)?;
    ensure!(group.contains(home.process.proc), Group, "the calling process is not in the group");
    Ok(Draft { kind: Kind::Communicator, shape: Shape::of(group.clone()), home, errhandler, hints: HINTS })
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
