//! Communicators made from one parent.
//!
//! Where each member knows the child's members, it makes the child alone and at once. Only a split,
//! and what amounts to one, needs an exchange. A blocking call then waits for all members, as programs
//! count on that to keep apart their messages before and after it.

use outrigger_proto::Proc;
use outrigger_proto::control::Posts;
use smallvec::SmallVec;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Comm, HINTS};
use crate::base::hints::find_word;
use crate::base::object::{ObjectSpec, Shape};
use crate::collective::blocking_barrier;
use crate::mpi::open_sessions::process_set_group;
use crate::mpi::request::{Blocking, Form, Ready, Task};
use crate::progress::{Schedule, change, enter};
use crate::protocol::exchange::Sequence;
use crate::protocol::lifecycle::Origin;
use crate::runtime::Needs;
use crate::{Group, Info, Result, ensure};

/// What `MPI_Comm_split_type` splits by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SplitType {
    /// The ranks of one node.
    Shared,
    /// By the hint `mpi_hw_resource_type`, of which `mpi_shared_memory` is known.
    HardwareGuided,
    /// By node, if that makes the communicator smaller.
    HardwareUnguided,
    /// As `HardwareGuided`, or by the hint `mpi_pset_name`.
    ResourceGuided,
}

/// What a rank posts in a split. One that wants no child posts nothing.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Choice {
    colour: u32,
    key: i32,
}

/// Those of `side` that chose `colour`, in the order of their keys and ranks.
fn like_minded(posts: &Posts, side: &Group, colour: u32) -> Group {
    let mut found = SmallVec::<[(i32, usize, Proc); 16]>::new();
    for (value, posters) in posts {
        if let Some(choice) = Choice::read_from_bytes(value).ok().filter(|choice| choice.colour == colour) {
            found.extend(posters.iter().filter_map(|proc| Some((choice.key, side.rank_of(proc)?, proc))));
        }
    }
    found.sort_unstable();
    Group::from_procs(found.into_iter().map(|(.., proc)| proc)).in_session(side.session())
}

/// Posts `value`, and makes the child that `shape` finds in the posts.
async fn divide(
    schedule: Schedule<'_>,
    spec: ObjectSpec,
    value: &[u8],
    shape: impl FnOnce(&Posts) -> Option<Shape>,
) -> Result<Option<Comm>> {
    let serial = schedule.engine().next_serial(schedule.object(), Sequence::Split);
    let posts = schedule.exchange(Sequence::Split, value, Needs::Everyone).await?;
    Ok(shape(&posts).map(|shape| {
        Comm::new(schedule.engine().make_split_child(schedule.object(), serial, ObjectSpec { shape, ..spec }))
    }))
}

impl Comm {
    /// Makes a child whose members this rank knows, or only checks for faults if it is in none.
    #[inline]
    pub(super) fn make(
        &self,
        origin: Origin,
        salt: u64,
        shape: Option<Shape>,
        info: &Info,
    ) -> Result<Option<Comm>> {
        let spec = shape.map(|shape| self.child_spec(shape, HINTS));
        let mut guard = enter();
        guard.poll_if_due();
        let Some(spec) = spec else {
            return guard.check(self, Needs::Everyone).map(|()| None);
        };
        let handle = guard.make_child(self, origin, salt, spec)?;
        // Before the lock is released, so that no death comes between.
        handle.hints.present(&handle, info);
        Ok(Some(Comm::new(handle)))
    }

    /// For a constructor of all members that has `made` its child without them. If it is blocking, it waits for them.
    #[inline]
    pub(super) fn synchronize(
        &self,
        name: &'static str,
        form: &impl Form<'static>,
        made: Result<Option<Comm>>,
    ) -> Result<Option<Comm>> {
        let child = made?;
        if form.is_blocking() {
            // Other members may have got through, and would wait for this one on the child.
            let revoke = |child: &Comm| change(|engine| engine.revoke_unbuilt(child));
            blocking_barrier(name, self).inspect_err(|_| child.iter().for_each(revoke))?;
        }
        Ok(child)
    }

    #[inline]
    pub fn dup(&self) -> Result<Comm> {
        self.idup(Blocking, &Info::new())
    }

    /// The duplicate gets the topology, the attributes that their keys copy, and only the hints in `info`.
    #[inline]
    pub fn idup<F: Form<'static>>(&self, form: F, info: &Info) -> Result<F::Output<Comm>> {
        let made = self.make(Origin::Collective, 0, Some(self.shape.clone()), info);
        let made = self.synchronize("comm_dup", &form, made);
        let mut made = made.map(|child| child.expect("every member is in a duplicate"));
        if let Ok(child) = &mut made {
            child.topology.clone_from(&self.topology);
            if let Err(error) = self.attributes.copy_to(self, &child.attributes) {
                // The copy callback's error is the one to report.
                let _ = child.attributes.clear(child);
                return Err(error);
            }
        }
        form.once(Some(&self.handle), Ready(made))
    }

    /// The shape of a child that is `group`, if this rank is in it.
    fn subgroup(&self, group: &Group) -> Result<Option<Shape>> {
        let is_inside = group == self.group() || group.procs().all(|proc| self.group().contains(proc));
        ensure!(is_inside, Group, "the group has processes that the communicator has not");
        Ok(group
            .contains(self.session.process.proc)
            .then(|| Shape::of(group.in_session(self.session.number))))
    }

    pub fn create(&self, group: &Group) -> Result<Option<Comm>> {
        self.icreate(Blocking, group)
    }

    /// All members call it, each with the group that it is to be in, or with one that it is not in.
    pub fn icreate<F: Form<'static>>(&self, form: F, group: &Group) -> Result<F::Output<Option<Comm>>> {
        let shape = self.subgroup(group)?;
        if self.is_inter() {
            let rank = group.rank_of(self.session.process.proc);
            return self.isplit(form, rank.map(|_| 0), rank.unwrap_or(0) as i32);
        }
        let made =
            self.synchronize("comm_create", &form, self.make(Origin::Collective, 0, shape, &Info::new()));
        form.once(Some(&self.handle), Ready(made))
    }

    pub fn create_group(&self, group: &Group, tag: i32) -> Result<Option<Comm>> {
        self.icreate_group(Blocking, group, tag)
    }

    /// Only the members of `group` call it. Deaths outside the group do not matter.
    pub fn icreate_group<F: Form<'static>>(
        &self,
        form: F,
        group: &Group,
        tag: i32,
    ) -> Result<F::Output<Option<Comm>>> {
        self.check_intra()?;
        ensure!(tag >= 0, Tag, "the tag {tag} is negative");
        let made = match self.subgroup(group)? {
            None => Ok(None),
            Some(shape) if form.is_blocking() => self.create_together(shape, tag).map(Some),
            shape => self.make(Origin::Group, tag as u64, shape, &Info::new()),
        };
        form.once(Some(&self.handle), Ready(made))
    }

    pub fn split(&self, colour: Option<u32>, key: i32) -> Result<Option<Comm>> {
        self.isplit(Blocking, colour, key)
    }

    /// The ranks of one colour get a communicator, in the order of their keys.
    #[inline]
    pub fn isplit<F: Form<'static>>(
        &self,
        form: F,
        colour: Option<u32>,
        key: i32,
    ) -> Result<F::Output<Option<Comm>>> {
        let (choice, spec) =
            (colour.map(|colour| Choice { colour, key }), self.child_spec(self.shape.clone(), HINTS));
        let split = Task::new("comm_split", async move |schedule| {
            let shape = |posts: &Posts| {
                let (parent, colour) = (&schedule.object().shape, choice?.colour);
                let group = like_minded(posts, &parent.group, colour);
                match parent.remote().map(|remote| like_minded(posts, remote, colour)) {
                    None => Some(Shape::of(group)),
                    Some(remote) => (!remote.is_empty()).then(|| Shape::between(group, remote)),
                }
            };
            divide(*schedule, spec, choice.as_slice().as_bytes(), shape).await
        });
        form.once(Some(&self.handle), split)
    }

    pub fn split_type(&self, by: Option<SplitType>, key: i32, info: &Info) -> Result<Option<Comm>> {
        self.isplit_type(Blocking, by, key, info)
    }

    pub fn isplit_type<F: Form<'static>>(
        &self,
        form: F,
        by: Option<SplitType>,
        key: i32,
        info: &Info,
    ) -> Result<F::Output<Option<Comm>>> {
        let process = self.session.process;
        let node = Some(process.neighbours.start);
        let resource = info
            .get("mpi_hw_resource_type")
            .and_then(|kind| find_word(&["mpi_shared_memory"], kind))
            .and(node);
        let process_set = || Some(process_set_group(process, info.get("mpi_pset_name")?).ok()?.proc(0).0);
        let colour = by.and_then(|by| match by {
            SplitType::Shared => node,
            SplitType::HardwareGuided => resource,
            SplitType::HardwareUnguided => node.filter(|_| !self.is_local),
            SplitType::ResourceGuided => resource.or_else(process_set),
        });
        self.isplit(form, colour, key)
    }

    pub fn merge(&self, high: bool) -> Result<Comm> {
        self.imerge(Blocking, high)
    }

    /// Joins the sides of an intercommunicator. One that says `high` comes after one that does not.
    pub fn imerge<F: Form<'static>>(&self, form: F, high: bool) -> Result<F::Output<Comm>> {
        let (remote, spec) = (self.remote_group()?.clone(), self.child_spec(self.shape.clone(), HINTS));
        let merge = Task::new("intercomm_merge", async move |schedule| {
            let shape = |posts: &Posts| {
                let said = |side: &Group| {
                    posts.iter().any(|(value, posters)| value[..] == [1] && posters.contains(side.proc(0)))
                };
                let mut sides = [schedule.object().group(), &remote];
                sides.sort_by_key(|side| (said(side), side.proc(0)));
                Some(Shape::of(
                    Group::from_procs(sides.iter().flat_map(|side| side.procs()))
                        .in_session(remote.session()),
                ))
            };
            Ok(divide(*schedule, spec, &[high.into()], shape).await?.expect("every member is in the merger"))
        });
        form.once(Some(&self.handle), merge)
    }
}
