//! An ordered list of distinct processes.
//!
//! A list has exactly one form: an arithmetic progression whenever it is one, the order of a large job whose ranks go round
//! its nodes, and otherwise a table, which may be the node's. So equal lists compare and hash alike without being expanded.

use outrigger_proto::numbers::Numbers;
use outrigger_proto::placement::Cyclic;
use outrigger_proto::{Id, Members, Placement, Proc};
use smallvec::SmallVec;
use zerocopy::IntoBytes;

/// A table this short needs no allocation and no index.
pub(super) const SHORT: usize = 16;
/// Up to this length a cyclic order is a table too, which is quicker to read.
pub(super) const LONG: usize = 4096;

pub(super) enum ProcList {
    /// `step` is 1 if there are fewer than two, and `first` is 0 if there is none.
    Progression {
        first: u32,
        step: i64,
        len: usize,
    },
    Cyclic {
        first: u32,
        order: Cyclic,
    },
    Table(SmallVec<[Proc; SHORT]>),
    Job(Box<JobTable>),
}

/// All processes of a large job whose order fits no formula. Both tables are in the node's shared memory.
pub(super) struct JobTable {
    pub job: Placement,
    pub procs: Numbers,
}

impl JobTable {
    #[cold]
    fn get(&self, rank: usize) -> Proc {
        Proc(self.procs[rank])
    }

    #[cold]
    pub fn rank_of(&self, proc: Proc) -> Option<usize> {
        self.job.originals().contains(&proc.0).then(|| self.job.rank_of(proc) as usize)
    }
}

impl PartialEq for ProcList {
    fn eq(&self, other: &ProcList) -> bool {
        match (self, other) {
            (
                ProcList::Progression { first, step, len },
                ProcList::Progression { first: a, step: b, len: c },
            ) => (first, step, len) == (a, b, c),
            (ProcList::Cyclic { first, order }, ProcList::Cyclic { first: a, order: b }) => {
                (first, order) == (a, b)
            }
            _ => self.table().is_some_and(|table| other.table() == Some(table)),
        }
    }
}

impl ProcList {
    pub fn progression(first: u32, step: i64, len: usize) -> ProcList {
        ProcList::Progression {
            first: if len == 0 { 0 } else { first },
            step: if len < 2 { 1 } else { step },
            len,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self {
            ProcList::Progression { len, .. } => *len,
            ProcList::Cyclic { order, .. } => order.ranks as usize,
            ProcList::Table(procs) => procs.len(),
            ProcList::Job(table) => table.procs.len(),
        }
    }

    #[inline]
    pub fn get(&self, rank: usize) -> Proc {
        match *self {
            ProcList::Progression { first, step, len } => {
                assert!(rank < len, "a rank is outside its group");
                Proc((i64::from(first) + step * rank as i64) as u32)
            }
            ProcList::Cyclic { first, ref order } => proc_in_cycle(first, order, rank),
            ProcList::Table(ref procs) => procs[rank],
            ProcList::Job(ref table) => table.get(rank),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Proc> + DoubleEndedIterator + Clone {
        (0..self.len()).map(|rank| self.get(rank))
    }

    pub fn members(&self) -> Members {
        match *self {
            ProcList::Progression { first, step, len } => {
                let lowest = if step > 0 { Proc(first) } else { self.get(len - 1) };
                Members::progression(lowest, step.unsigned_abs() as u32, len as u32)
            }
            ProcList::Cyclic { first, order } => Members::progression(Proc(first), 1, order.ranks),
            ProcList::Job(ref table) => Members::from_runs([table.job.originals()]),
            ProcList::Table(_) => self.iter().collect(),
        }
    }

    pub fn digest(&self) -> Id {
        match *self {
            ProcList::Progression { first, step, len } => Id::ROOT.mix_id(Id::from_bits(
                u128::from(step as u64) << 64 | (len as u128) << 32 | u128::from(first),
            )),
            ProcList::Cyclic { first, order: Cyclic { ranks, nodes, turn } } => {
                Id::ROOT.mix(0).mix_bytes([first, ranks, nodes, turn].as_bytes())
            }
            ProcList::Table(_) | ProcList::Job(_) => Id::ROOT.mix_bytes(self.table().unwrap_or_default()),
        }
    }

    fn table(&self) -> Option<&[u8]> {
        match self {
            ProcList::Table(procs) => Some(procs.as_bytes()),
            ProcList::Job(table) => Some(table.procs.as_bytes()),
            ProcList::Progression { .. } | ProcList::Cyclic { .. } => None,
        }
    }

    /// The form of processes that are no progression.
    fn irregular(procs: SmallVec<[Proc; SHORT]>) -> ProcList {
        let first = procs[0].0;
        let fit = || Cyclic::fitting(procs.len() as u32, |rank| procs[rank as usize].0.wrapping_sub(first));
        match (procs.len() > LONG).then(fit).flatten() {
            Some(order) => ProcList::Cyclic { first, order },
            None => ProcList::Table(procs),
        }
    }
}

#[cold]
fn proc_in_cycle(first: u32, order: &Cyclic, rank: usize) -> Proc {
    assert!(rank < order.ranks as usize, "a rank is outside its group");
    Proc(first + order.place_of(rank as u32))
}

impl FromIterator<Proc> for ProcList {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Proc>>(procs: I) -> ProcList {
        let mut procs = procs.into_iter();
        let Some(Proc(first)) = procs.next() else { return ProcList::progression(0, 1, 0) };
        let (mut last, mut step, mut len) = (first, 1, 1);
        while let Some(proc) = procs.next() {
            let gap = i64::from(proc.0) - i64::from(last);
            if gap == 0 || (len > 1 && gap != step) {
                let mut table = SmallVec::with_capacity(len + 1 + procs.size_hint().0);
                table.extend(ProcList::progression(first, step, len).iter().chain([proc]).chain(procs));
                return ProcList::irregular(table);
            }
            (last, step, len) = (proc.0, gap, len + 1);
        }
        ProcList::progression(first, step, len)
    }
}
