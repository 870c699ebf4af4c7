//! The constructors of communicators from one parent: dup, create, split and merge.
//!
//! Where each member knows the child's members, it makes the child alone and at once. The blocking form then
//! adds a barrier, since programs count on one to keep apart their messages before and after the call. Only a
//! split, and what amounts to one, needs an [exchange](crate::protocol::exchange).

use std::ops::Range;

use outrigger_proto::control::Posts;
use outrigger_proto::split::SplitPost;
use zerocopy::IntoBytes;

use super::{Comm, HINTS};
use crate::base::group::with_colour;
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
    /// `MPI_COMM_TYPE_SHARED`: by node.
    Shared,
    /// `MPI_COMM_TYPE_HW_GUIDED`: by the hint `mpi_hw_resource_type`. Its value `mpi_shared_memory` splits by
    /// node, and any other gives no communicator.
    HardwareGuided,
    /// `MPI_COMM_TYPE_HW_UNGUIDED`: by node. A communicator that lies on one node gives none.
    HardwareUnguided,
    /// `MPI_COMM_TYPE_RESOURCE_GUIDED`: as `HardwareGuided`, or by the process set that the hint
    /// `mpi_pset_name` names.
    ResourceGuided,
}

impl SplitType {
    /// Tells the program in `info` what an unguided split is by, which is always the node. Other splits change nothing.
    pub fn report_resource(self, info: &mut Info) -> Result<()> {
        match self {
            SplitType::HardwareUnguided => info.set("mpi_hw_resource_type", "mpi_shared_memory"),
            _ => Ok(()),
        }
    }
}

const ANY_PROCESS: [Range<u32>; 2] = [0..u32::MAX, 0..0];
/// The colour that all ranks post in a split by node. No process has this number.
const NODE_COLOUR: u32 = u32::MAX;

/// Posts `value`, and makes the child whose members `shape` reads from all the posts, if this rank is in one.
async fn exchange_and_split(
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
    /// Makes a child with no communication. `salt` goes into its id, to keep apart calls with different tags. A
    /// rank that is in no child has no `shape`, and only checks the parent for faults.
    #[inline]
    pub(super) fn make_local_child(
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
        // Under the same guard, so that a death can't be handled before the hints say what it revokes.
        handle.hints.request_at_creation(&handle, info);
        Ok(Some(Comm::new(handle)))
    }

    /// Ends a constructor that has `made` its child locally: the blocking form runs a barrier on the parent.
    #[inline]
    pub(super) fn barrier_if_blocking(
        &self,
        name: &'static str,
        form: &impl Form<'static>,
        made: Result<Option<Comm>>,
    ) -> Result<Option<Comm>> {
        let child = made?;
        if form.is_blocking() {
            // Other members may have passed the barrier, and would wait for this one on the child.
            let revoke = |child: &Comm| change(|engine| engine.revoke_unbuilt(child));
            blocking_barrier(name, self).inspect_err(|_| child.iter().for_each(revoke))?;
        }
        Ok(child)
    }

    /// `MPI_Comm_dup`: the same group with a context of its own, so its messages never match this one's. See
    /// [`Comm::idup`] for what it inherits.
    #[inline]
    #[track_caller]
    pub fn dup(&self) -> Result<Comm> {
        self.idup(Blocking, &Info::new())
    }

    /// `MPI_Comm_idup_with_info`. The duplicate gets the topology, the error handler, the attributes that their
    /// keys copy, and only the hints in `info`. A nonblocking form needs no communication.
    #[inline]
    #[track_caller]
    pub fn idup<F: Form<'static>>(&self, form: F, info: &Info) -> Result<F::Output<Comm>> {
        let _call = form.timed("Comm::dup", "Comm::idup");
        let made = self.make_local_child(Origin::Collective, 0, Some(self.shape.clone()), info);
        let made = self.barrier_if_blocking("comm_dup", &form, made);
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
    fn subgroup_shape(&self, group: &Group) -> Result<Option<Shape>> {
        let is_inside = group == self.group() || self.group().members().includes(group.members());
        ensure!(is_inside, Group, "the group has processes that the communicator has not");
        Ok(group
            .contains(self.session.process.proc)
            .then(|| Shape::of(group.in_session(self.session.number))))
    }

    /// `MPI_Comm_create`: the blocking form of [`Comm::icreate`].
    #[track_caller]
    pub fn create(&self, group: &Group) -> Result<Option<Comm>> {
        self.icreate(Blocking, group)
    }

    /// `MPIX_Comm_icreate`: a communicator of `group`, which must be part of this one's, or `None` in a rank
    /// outside it. All members call it. They may give different groups if those are disjoint.
    #[track_caller]
    pub fn icreate<F: Form<'static>>(&self, form: F, group: &Group) -> Result<F::Output<Option<Comm>>> {
        let _call = form.timed("Comm::create", "Comm::icreate");
        let shape = self.subgroup_shape(group)?;
        if self.is_inter() {
            let rank = group.rank_of(self.session.process.proc);
            return self.isplit(form, rank.map(|_| 0), rank.unwrap_or(0) as i32);
        }
        let made = self.barrier_if_blocking(
            "comm_create",
            &form,
            self.make_local_child(Origin::Collective, 0, shape, &Info::new()),
        );
        form.once(Some(&self.handle), Ready(made))
    }

    /// `MPI_Comm_create_group`: the blocking form of [`Comm::icreate_group`].
    #[track_caller]
    pub fn create_group(&self, group: &Group, tag: i32) -> Result<Option<Comm>> {
        self.icreate_group(Blocking, group, tag)
    }

    /// `MPIX_Comm_icreate_group`: as [`Comm::icreate`], but only the members of `group` call it, and deaths
    /// outside the group do not matter. `tag` keeps apart the calls that threads make at the same time.
    #[track_caller]
    pub fn icreate_group<F: Form<'static>>(
        &self,
        form: F,
        group: &Group,
        tag: i32,
    ) -> Result<F::Output<Option<Comm>>> {
        let _call = form.timed("Comm::create_group", "Comm::icreate_group");
        self.check_intra()?;
        ensure!(tag >= 0, Tag, "the tag {tag} is negative");
        let made = match self.subgroup_shape(group)? {
            None => Ok(None),
            Some(shape) if form.is_blocking() => self.create_group_blocking(shape, tag).map(Some),
            shape => self.make_local_child(Origin::Group, tag as u64, shape, &Info::new()),
        };
        form.once(Some(&self.handle), Ready(made))
    }

    /// `MPI_Comm_split`: the ranks of each colour get a communicator, in which they are ordered by key and then
    /// by their old rank. A colour of `None` is `MPI_UNDEFINED`, and gives no communicator.
    ///
    /// ```no_run
    /// # let world = outrigger::init()?;
    /// use outrigger::{Immediate, Info};
    ///
    /// let parity = world.rank() as u32 % 2;
    /// let half = world.split(Some(parity), 0)?.expect("this rank gave a colour");
    /// assert_eq!(half.rank(), world.rank() / 2);
    ///
    /// // Each constructor also has a form that does not wait for the other members.
    /// let pending = half.idup(Immediate, &Info::new())?;
    /// let duplicate = pending.wait()?;
    /// assert_eq!(duplicate.group(), half.group());
    /// # Ok::<(), outrigger::Error>(())
    /// ```
    #[track_caller]
    pub fn split(&self, colour: Option<u32>, key: i32) -> Result<Option<Comm>> {
        self.isplit(Blocking, colour, key)
    }

    /// `MPIX_Comm_isplit`: [`Comm::split`] in any form. On an intercommunicator, a colour that only one of the
    /// groups has gives no communicator.
    #[inline]
    #[track_caller]
    pub fn isplit<F: Form<'static>>(
        &self,
        form: F,
        colour: Option<u32>,
        key: i32,
    ) -> Result<F::Output<Option<Comm>>> {
        let _call = form.timed("Comm::split", "Comm::isplit");
        self.split_among(form, colour, key, ANY_PROCESS)
    }

    /// A split in which only the processes in `range` can be in this rank's child.
    #[inline]
    fn split_among<F: Form<'static>>(
        &self,
        form: F,
        colour: Option<u32>,
        key: i32,
        range: [Range<u32>; 2],
    ) -> Result<F::Output<Option<Comm>>> {
        let choice = colour.map(|colour| SplitPost { rank: self.rank as u32, colour, key });
        let spec = self.child_spec(self.shape.clone(), HINTS);
        let split = Task::new("comm_split", async move |schedule| {
            let shape = |posts: &Posts| {
                let (parent, colour) = (&schedule.object().shape, choice?.colour);
                let group = with_colour(posts, &parent.group, colour, &range);
                match parent.remote().map(|remote| with_colour(posts, remote, colour, &range)) {
                    None => Some(Shape::of(group)),
                    Some(remote) => (!remote.is_empty()).then(|| Shape::between(group, remote)),
                }
            };
            exchange_and_split(*schedule, spec, choice.as_slice().as_bytes(), shape).await
        });
        form.once(Some(&self.handle), split)
    }

    /// `MPI_Comm_split_type`: [`Comm::split`] with a colour that the runtime picks. `None` is `MPI_UNDEFINED`.
    /// `info` has the hints that guide the split.
    #[track_caller]
    pub fn split_type(&self, by: Option<SplitType>, key: i32, info: &Info) -> Result<Option<Comm>> {
        self.isplit_type(Blocking, by, key, info)
    }

    /// `MPIX_Comm_isplit_type`: [`Comm::split_type`] in any form.
    #[track_caller]
    pub fn isplit_type<F: Form<'static>>(
        &self,
        form: F,
        by: Option<SplitType>,
        key: i32,
        info: &Info,
    ) -> Result<F::Output<Option<Comm>>> {
        let _call = form.timed("Comm::split_type", "Comm::isplit_type");
        let process = self.session.process;
        let node = Some(NODE_COLOUR);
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
        self.split_among(
            form,
            colour,
            key,
            if colour == node { process.neighbours.ranges() } else { ANY_PROCESS },
        )
    }

    /// `MPI_Intercomm_merge`: the blocking form of [`Comm::imerge`].
    #[track_caller]
    pub fn merge(&self, high: bool) -> Result<Comm> {
        self.imerge(Blocking, high)
    }

    /// `MPIX_Intercomm_imerge`: an intracommunicator of both groups of an intercommunicator. A group that
    /// passes `high` as true is ranked after one that does not.
    #[track_caller]
    pub fn imerge<F: Form<'static>>(&self, form: F, high: bool) -> Result<F::Output<Comm>> {
        let _call = form.timed("Comm::merge", "Comm::imerge");
        let (remote, spec) = (self.remote_group()?.clone(), self.child_spec(self.shape.clone(), HINTS));
        let merge = Task::new("intercomm_merge", async move |schedule| {
            let shape = |posts: &Posts| {
                let is_high = |side: &Group| {
                    posts.iter().any(|(value, posters)| value[..] == [1] && posters.contains(side.proc(0)))
                };
                let mut sides = [schedule.object().group(), &remote];
                sides.sort_by_key(|side| (is_high(side), side.proc(0)));
                Some(Shape::of(
                    Group::from_procs(sides.iter().flat_map(|side| side.procs()))
                        .in_session(remote.session()),
                ))
            };
            Ok(exchange_and_split(*schedule, spec, &[high.into()], shape)
                .await?
                .expect("every member is in the merger"))
        });
        form.once(Some(&self.handle), merge)
    }
}
