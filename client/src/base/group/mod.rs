//! Groups: ordered sets of processes. A process's position in one is its rank.
//!
//! A group never changes, and clones share it. One whose processes are evenly spaced takes constant memory.
//! Indexes and digests are computed on first use, and kept. Every call here is local.
//!
//! ```
//! use outrigger::Group;
//!
//! // In a job, this would be `world.group()`.
//! let all = Group::range(0..6);
//! let odd = all.range_incl(&[(1, 5, 2)])?;
//! assert_eq!(odd.size(), 3);
//! assert_eq!(odd.translate(2, &all)?, Some(5));
//! assert_eq!(all.difference(&odd)?, all.incl(&[0, 2, 4])?);
//! # Ok::<(), outrigger::Error>(())
//! ```

mod by_node;
mod list;
mod split;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use outrigger_proto::numbers::Numbers;
use outrigger_proto::split::Ranks;
use outrigger_proto::{Id, Members, Placement, Proc};

pub(crate) use self::by_node::ByNode;
use self::list::{JobTable, LONG, ProcList, SHORT};
pub(crate) use self::split::with_colour;
use crate::{ForeignWord, Result, ensure};

/// An MPI group. Groups are equal if they have the same processes in the same order.
#[derive(Clone)]
pub struct Group {
    shared: Arc<GroupData>,
    session: u32,
}

struct GroupData {
    list: ProcList,
    members: OnceLock<Members>,
    digest: OnceLock<Id>,
    /// For a long table, each process with its rank, sorted by process.
    index: OnceLock<Box<[(Proc, u32)]>>,
    by_node: OnceLock<Option<Box<ByNode>>>,
    foreign: ForeignWord,
}

/// How two groups relate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// The same processes in the same order.
    Identical,
    /// The same processes in another order.
    Similar,
    /// One has a process that the other lacks.
    Unequal,
}

impl Group {
    #[inline]
    fn new(list: ProcList, session: u32) -> Group {
        let shared = GroupData {
            list,
            members: OnceLock::new(),
            digest: OnceLock::new(),
            index: OnceLock::new(),
            by_node: OnceLock::new(),
            foreign: ForeignWord::new(),
        };
        Group { shared: Arc::new(shared), session }
    }

    /// The group of these processes, which must be distinct, in this order.
    #[inline]
    pub fn from_procs(procs: impl IntoIterator<Item = Proc>) -> Group {
        Group::new(procs.into_iter().collect(), 0)
    }

    /// The group of the processes with these numbers, in order. A process's number is not its rank in the
    /// world.
    pub fn range(procs: Range<u32>) -> Group {
        Group::new(ProcList::progression(procs.start, 1, procs.len()), 0)
    }

    /// A job's processes in the order of their ranks. The node has a table of these if no formula gives them.
    pub(crate) fn of_job(job: &Placement, by_rank: Option<Numbers>) -> Group {
        if let Some(procs) = by_rank.filter(|procs| procs.len() > LONG) {
            return Group::new(ProcList::Job(Box::new(JobTable { job: job.clone(), procs })), 0);
        }
        match job.cyclic().filter(|order| order.ranks as usize > LONG) {
            Some(order) => Group::new(ProcList::Cyclic { first: job.first().0, order }, 0),
            None if job.is_shuffled() => Group::from_procs(job.by_rank()),
            None => Group::range(job.originals()),
        }
    }

    /// `MPI_GROUP_EMPTY`, which can be combined with a group of any session.
    pub fn empty() -> Group {
        Group::range(0..0)
    }

    /// The session that it comes from, or 0 for the world model.
    #[inline]
    pub fn session(&self) -> u32 {
        self.session
    }

    /// The same group, as one of `session`.
    #[inline]
    pub fn in_session(&self, session: u32) -> Group {
        Group { shared: Arc::clone(&self.shared), session }
    }

    /// Whether one is a clone of the other, and not just equal to it.
    pub(crate) fn is_clone_of(&self, other: &Group) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    /// `MPI_Group_size`: the number of processes.
    #[inline]
    pub fn size(&self) -> usize {
        self.shared.list.len()
    }

    /// Whether it equals [`Group::empty`].
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.size() == 0
    }

    /// The process that has `rank`. Its number is the same in all groups, and in all connected jobs.
    ///
    /// # Panics
    /// If `rank` is not below the size.
    #[inline]
    pub fn proc(&self, rank: usize) -> Proc {
        self.shared.list.get(rank)
    }

    /// The rank of `proc`, if it is a member. For the calling process, see [`rank_in`](crate::rank_in).
    #[inline]
    pub fn rank_of(&self, proc: Proc) -> Option<usize> {
        match self.shared.list {
            ProcList::Progression { first, step, len } => {
                let distance = i64::from(proc.0) - i64::from(first);
                let rank =
                    if step == 1 { distance } else { (distance % step == 0).then_some(distance / step)? };
                usize::try_from(rank).ok().filter(|&rank| rank < len)
            }
            ProcList::Cyclic { first, ref order } => {
                let place = proc.0.wrapping_sub(first);
                (place < order.ranks).then(|| order.rank_at(place) as usize)
            }
            ProcList::Job(ref table) => table.rank_of(proc),
            ProcList::Table(ref procs) => self.rank_in_table(procs, proc),
        }
    }

    fn rank_in_table(&self, procs: &[Proc], proc: Proc) -> Option<usize> {
        if procs.len() <= SHORT {
            return procs.iter().position(|&other| other == proc);
        }
        let index = self.shared.index.get_or_init(|| {
            let mut index: Box<[_]> = procs.iter().copied().zip(0..).collect();
            index.sort_unstable();
            index
        });
        index.binary_search_by_key(&proc, |entry| entry.0).ok().map(|found| index[found].1 as usize)
    }

    /// Whether `proc` is a member.
    #[inline]
    pub fn contains(&self, proc: Proc) -> bool {
        self.rank_of(proc).is_some()
    }

    /// The processes, if they are consecutive and in order; else an empty range.
    #[inline]
    pub(crate) fn as_range(&self) -> Range<u32> {
        match self.shared.list {
            ProcList::Progression { first, step: 1, len } => first..first + len as u32,
            _ => 0..0,
        }
    }

    /// The processes in the order of their ranks.
    #[inline]
    pub fn procs(&self) -> impl ExactSizeIterator<Item = Proc> + DoubleEndedIterator + Clone {
        self.shared.list.iter()
    }

    /// The processes as a set.
    #[inline]
    pub fn members(&self) -> &Members {
        self.shared.members.get_or_init(|| self.shared.list.members())
    }

    /// A hash of the ordered list, the same in every process.
    #[inline]
    pub fn digest(&self) -> Id {
        *self.shared.digest.get_or_init(|| self.shared.list.digest())
    }

    /// Where collectives cache the members by node.
    pub(crate) fn by_node(&self) -> &OnceLock<Option<Box<ByNode>>> {
        &self.shared.by_node
    }

    /// Where a language binding keeps its handle for the group. Its copies in other sessions share this.
    pub fn foreign(&self) -> &ForeignWord {
        &self.shared.foreign
    }

    /// `MPI_Group_compare`. The groups' sessions do not matter.
    pub fn compare(&self, other: &Group) -> Comparison {
        if self == other {
            Comparison::Identical
        } else if self.size() == other.size() && self.members() == other.members() {
            Comparison::Similar
        } else {
            Comparison::Unequal
        }
    }

    /// `MPI_Group_translate_ranks`: the rank in `other` of this group's `rank`, if that process is in both.
    pub fn translate(&self, rank: usize, other: &Group) -> Result<Option<usize>> {
        self.check(rank)?;
        Ok(other.rank_of(self.proc(rank)))
    }

    /// `MPI_Group_incl`: the processes with these ranks, in the order given. A rank that is out of range, or
    /// given twice, gives [`Class::Rank`](crate::Class).
    pub fn incl(&self, ranks: &[usize]) -> Result<Group> {
        self.including(ranks.iter().copied())
    }

    /// `MPI_Group_excl`: all processes but those with these ranks, in their old order.
    pub fn excl(&self, ranks: &[usize]) -> Result<Group> {
        self.excluding(ranks.iter().copied())
    }

    /// `MPI_Group_range_incl`: as [`Group::incl`], of the ranks in each `(first, last, stride)`, both ends
    /// included.
    pub fn range_incl(&self, ranges: &[(isize, isize, isize)]) -> Result<Group> {
        let ranks = self.expand(ranges)?;
        match *ranges {
            [(first @ 0.., last, step @ 1..)] if (last as usize) < self.size() => {
                let (first, step) = (first as usize, step as usize);
                Ok(self.slice(Ranks { first, step, len: (last as usize - first) / step + 1 }))
            }
            _ => self.including(ranks),
        }
    }

    /// `MPI_Group_range_excl`: as [`Group::excl`], of the ranks in each `(first, last, stride)`.
    pub fn range_excl(&self, ranges: &[(isize, isize, isize)]) -> Result<Group> {
        self.excluding(self.expand(ranges)?)
    }

    /// `MPI_Group_union`: this group's processes, and then those that only `other` has. Here and in the other
    /// set operations, groups of different sessions give [`Class::Group`](crate::Class).
    pub fn union(&self, other: &Group) -> Result<Group> {
        let more = other.procs().filter(|&proc| !self.contains(proc));
        Ok(Group::new(self.procs().chain(more).collect(), self.common_session(other)?))
    }

    /// `MPI_Group_intersection`: this group's processes that `other` has too, in this group's order.
    pub fn intersection(&self, other: &Group) -> Result<Group> {
        Ok(Group::new(
            self.procs().filter(|&proc| other.contains(proc)).collect(),
            self.common_session(other)?,
        ))
    }

    /// `MPI_Group_difference`: this group's processes that `other` lacks, in this group's order.
    pub fn difference(&self, other: &Group) -> Result<Group> {
        Ok(Group::new(
            self.procs().filter(|&proc| !other.contains(proc)).collect(),
            self.common_session(other)?,
        ))
    }

    /// The processes with these ranks, which must be in the group. It takes one step if they are evenly spaced.
    pub(crate) fn slice(&self, Ranks { first, step, len }: Ranks) -> Group {
        let list = match self.shared.list {
            _ if len == self.size() => return self.clone(),
            ProcList::Progression { step: own, .. } if len > 1 => {
                ProcList::progression(self.proc(first).0, own * step as i64, len)
            }
            _ => (0..len).map(|index| self.proc(first + index * step)).collect(),
        };
        Group::new(list, self.session)
    }

    /// These processes, which must be in the group, in the group's order. It takes one step if both are evenly spaced.
    pub(crate) fn restricted_to(&self, members: &Members) -> Group {
        let ascending = || match members.as_progression() {
            Some((first, step)) => ProcList::progression(first.0, step.into(), members.len()),
            None => members.iter().collect(),
        };
        match self.shared.list {
            _ if members.len() == self.size() => self.clone(),
            ProcList::Progression { step: 1.., .. } => Group::new(ascending(), self.session),
            ProcList::Progression { .. } => Group::new(ascending(), self.session).reversed(),
            _ => {
                let mut ranks: Vec<_> = members.iter().filter_map(|proc| self.rank_of(proc)).collect();
                ranks.sort_unstable();
                Group::new(ranks.into_iter().map(|rank| self.proc(rank)).collect(), self.session)
            }
        }
    }

    /// The same processes in the opposite order.
    pub(crate) fn reversed(&self) -> Group {
        let list = match self.shared.list {
            ProcList::Progression { step, len: len @ 1.., .. } => {
                ProcList::progression(self.proc(len - 1).0, -step, len)
            }
            _ => self.procs().rev().collect(),
        };
        Group::new(list, self.session)
    }

    /// The empty group goes with every session.
    fn common_session(&self, other: &Group) -> Result<u32> {
        if self.is_empty() {
            return Ok(other.session);
        }
        ensure!(
            other.is_empty() || self.session == other.session,
            Group,
            "the groups are of different sessions"
        );
        Ok(self.session)
    }

    fn including(&self, ranks: impl Iterator<Item = usize> + Clone) -> Result<Group> {
        self.sorted(ranks.clone())?;
        Ok(Group::new(ranks.map(|rank| self.proc(rank)).collect(), self.session))
    }

    fn excluding(&self, ranks: impl Iterator<Item = usize>) -> Result<Group> {
        let mut excluded = self.sorted(ranks)?.into_iter().peekable();
        let kept = (0..self.size()).filter(|rank| excluded.next_if_eq(rank).is_none());
        Ok(Group::new(kept.map(|rank| self.proc(rank)).collect(), self.session))
    }

    /// Sorts `ranks`, and checks that they are valid and distinct. Its cost does not grow with the group.
    fn sorted(&self, ranks: impl Iterator<Item = usize>) -> Result<Vec<usize>> {
        let checked = ranks.take(self.size() + 1).map(|rank| self.check(rank).map(|()| rank));
        let mut ranks = checked.collect::<Result<Vec<_>>>()?;
        ranks.sort_unstable();
        for pair in ranks.windows(2) {
            ensure!(pair[0] != pair[1], Rank, "rank {} is given twice", pair[0]);
        }
        Ok(ranks)
    }

    fn check(&self, rank: usize) -> Result<()> {
        ensure!(rank < self.size(), Rank, "rank {} is not in a group of {}", rank as isize, self.size());
        Ok(())
    }

    /// The ranks in `ranges`. `last` need not be a rank, as long as the stride steps over it.
    fn expand(&self, ranges: &[(isize, isize, isize)]) -> Result<impl Iterator<Item = usize> + Clone> {
        for &(first, last, stride) in ranges {
            let leads = stride != 0 && (first == last || (first < last) == (stride > 0));
            ensure!(leads, Arg, "a stride of {stride} does not lead from rank {first} to {last}");
        }
        Ok(ranges.iter().flat_map(|&(first, last, stride)| {
            (0..=first.abs_diff(last) / stride.unsigned_abs())
                .map(move |i| first.wrapping_add(stride.wrapping_mul(i as isize)) as usize)
        }))
    }
}

impl PartialEq for Group {
    fn eq(&self, other: &Group) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared) || self.shared.list == other.shared.list
    }
}

impl Eq for Group {}

impl fmt::Debug for Group {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self.procs().map(|proc| proc.0)).finish()
    }
}
