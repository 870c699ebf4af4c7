//! The table that picks each collective's algorithm: the first row that holds wins.
//!
//! All members must pick the same, so a row may ask only what they share: the group, the form, the root, the operation
//! and the lengths of the packed data. `docs/collectives.md` shows the table to users.

use crate::Group;
use crate::base::group::ByNode;
use crate::base::object::Object;

/// Up to so many ranks, each can afford a message to every other in a fence.
const FENCE_RANKS: usize = 4;
/// Up to so many ranks, a root sends to each itself, and so does every rank of an all-to-all.
const LINEAR_RANKS: usize = 8;
/// Up to so many ranks, a tree has a broadcast's root send no more than scattering does.
const TREE_RANKS: usize = 4;
/// Up to so many ranks of a node are quicker to read each other's boards than to pass messages.
const BOARD_RANKS: usize = 64;
/// Beyond so much from all ranks together, it costs more for each to read it all than boards save in steps.
const BOARD_BYTES: usize = 4 << 10;

/// Makes each entry an enum of algorithms, and a function that picks one.
macro_rules! table {
    ($($name:ident($call:ident $(, $argument:ident: $type:ty)*) -> $algorithms:ident {
        $($algorithm:ident if $holds:expr,)* _ => $otherwise:ident,
    })*) => {$(
        #[derive(Clone, Copy, PartialEq, Eq, Debug)]
        pub(super) enum $algorithms { $($algorithm,)* $otherwise }

        #[inline(always)]
        pub(super) fn $name($call: Call<'_> $(, $argument: $type)*) -> $algorithms {
            $(if $holds { return $algorithms::$algorithm })*
            $algorithms::$otherwise
        }
    )*};
}

table! {
    barrier(call) -> Barrier {
        Boards if call.fits_boards(),
        NodeAware if call.by_node().is_some(),
        _ => Dissemination,
    }
    fence(call) -> Fence {
        Linear if call.ranks() <= FENCE_RANKS && !call.has_boards(),
        _ => Barrier,
    }
    // A message that is eager goes down a tree without any rank waiting for its children.
    broadcast(call, eager_limit: impl FnOnce() -> usize) -> Broadcast {
        Empty if call.is_empty(),
        Inter if call.is_inter(),
        SharedMemory if call.may_repeat_exchanges() && call.bytes > eager_limit(),
        NodeAware if call.by_node().is_some(),
        ScatterAllgather if call.ranks() > TREE_RANKS && call.bytes >= call.ranks() * (128 << 10),
        _ => Binomial,
    }
    // The bytes are those of one block. Gathers and scatters whose blocks differ are always linear.
    gather_or_scatter(call) -> Rooted {
        Empty if call.is_empty(),
        Binomial if !call.is_inter() && call.ranks() > LINEAR_RANKS && call.bytes <= 1 << 10,
        _ => Linear,
    }
    // The bytes are those of the longest block.
    allgather(call, total_bytes: impl FnOnce() -> usize) -> Allgather {
        Empty if call.is_empty(),
        Inter if call.is_inter(),
        Boards if call.fits_boards(),
        SharedMemory if call.may_repeat_exchanges() && call.bytes >= 1 << 10,
        Bruck if call.ranks() > 3 && total_bytes() <= call.ranks() * (8 << 10),
        _ => Ring,
    }
    // The bytes are those of one block. An all-to-all whose blocks differ is pairwise if in place, and else linear.
    alltoall(call, is_in_place: bool) -> Alltoall {
        Empty if call.is_empty(),
        Bruck if !call.is_inter() && call.ranks() > LINEAR_RANKS && call.bytes <= 128,
        Pairwise if is_in_place,
        _ => Linear,
    }
    reduce(call) -> Reduce {
        Empty if call.is_empty(),
        _ => Binomial,
    }
    scan(call) -> Scan {
        Empty if call.is_empty(),
        _ => RecursiveDoubling,
    }
    // Halving pairs up the ranks beyond a power of two, which doubles the work of some. A long ring does better there.
    allreduce(call, commutes: bool, is_of_numbers: impl FnOnce() -> bool) -> Allreduce {
        Empty if call.is_empty(),
        Inter if call.is_inter(),
        Copy if call.ranks() == 1,
        Boards if call.fits_boards(),
        NodeAware if call.by_node().is_some_and(|by_node| commutes || by_node.keeps_order),
        RecursiveDoubling if call.bytes <= 8 << 10,
        SharedMemory if call.is_local() && call.bytes >= call.ranks() * (4 << 10) && is_of_numbers(),
        Ring if commutes && !call.ranks().is_power_of_two() && call.bytes >= call.ranks() * (64 << 10),
        _ => RecursiveHalving,
    }
    // The bytes are those of the whole operand.
    reduce_scatter(call, commutes: bool) -> ReduceScatter {
        Empty if call.is_empty(),
        Pairwise if commutes && !call.is_inter() && call.ranks() > 1 && call.bytes >= call.ranks() << 10,
        _ => ReduceThenScatter,
    }
}

/// How a collective runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CallForm {
    Blocking,
    Nonblocking,
    /// Persistent collectives start in any order, and so can't be exchanges.
    Persistent,
    /// As a later step of a larger operation, within one side and by messages alone.
    Phase,
}

/// What the members of a collective all know of it.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub object: &'a Object,
    pub group: &'a Group,
    pub form: CallForm,
    pub bytes: usize,
}

impl<'a> Call<'a> {
    /// For a blocking call among the object's local group.
    #[inline(always)]
    pub fn blocking(object: &'a Object, bytes: usize) -> Call<'a> {
        Call { object, group: object.group(), form: CallForm::Blocking, bytes }
    }

    #[inline(always)]
    fn ranks(self) -> usize {
        self.group.size()
    }

    #[inline(always)]
    fn is_local(self) -> bool {
        self.object.is_local
    }

    #[inline(always)]
    fn is_inter(self) -> bool {
        self.form != CallForm::Phase && self.object.shape.remote().is_some()
    }

    /// An empty collective sends nothing and takes no tag, as programs leave it out in some of their ranks. In an
    /// intercommunicator not all ranks know that it is empty.
    #[inline(always)]
    fn is_empty(self) -> bool {
        self.bytes == 0 && self.form != CallForm::Phase && !self.is_inter()
    }

    /// An exchange on the boards takes each rank one turn on a core, where messages take one for each doubling. It gains
    /// only if a post has several readers.
    #[inline(always)]
    fn has_boards(self) -> bool {
        self.is_local()
            && (3..=BOARD_RANKS).contains(&self.ranks())
            && matches!(self.form, CallForm::Blocking | CallForm::Nonblocking)
    }

    #[inline(always)]
    fn fits_boards(self) -> bool {
        self.has_boards() && self.bytes <= BOARD_BYTES / self.ranks()
    }

    /// Only a blocking call can post again after it has waited, as no other collective starts meanwhile.
    #[inline(always)]
    fn may_repeat_exchanges(self) -> bool {
        self.has_boards() && self.form == CallForm::Blocking
    }

    /// `None` if all members are on one node, or each on its own. It is worked out once, and kept with the group.
    #[inline(always)]
    pub fn by_node(self) -> Option<&'a ByNode> {
        if self.is_local() { None } else { self.group.by_node().get_or_init(|| self.find_nodes()).as_deref() }
    }

    #[cold]
    fn find_nodes(self) -> Option<Box<ByNode>> {
        let (group, process, mut last) = (self.group, self.object.session.process, None);
        let leaders = Group::from_procs(group.members().iter().filter(|&proc| {
            let node = process.first_on_node_of(proc);
            last.replace(node) != Some(node)
        }));
        (2..group.size()).contains(&leaders.size()).then(|| {
            let node = Group::from_procs(group.members().within(process.neighbours.clone()));
            Box::new(ByNode { node, leaders, keeps_order: group.procs().is_sorted() })
        })
    }
}
