//! The table that picks each collective's algorithm.
//!
//! All members must pick the same, so a row may ask only what they share: the group, the form, the root, the operation,
//! the lengths of the packed data, and the settings that are the same in a whole job. `docs/collectives.md` shows the
//! table to users.

use outrigger_proto::attach::Crowding;

use crate::Group;
use crate::base::group::ByNode;
use crate::base::object::Object;
use crate::base::settings::collectives::{self as site, Override, TREE_RADIX};

/// Up to so many ranks, each can afford a message to every other in a fence.
const FENCE_RANKS: usize = 4;
/// Up to so many ranks, a root sends to each itself, and so does every rank of an all-to-all.
const LINEAR_RANKS: usize = 8;
/// Up to so many ranks, a tree has a broadcast's root send no more than scattering does.
const TREE_RANKS: usize = 4;
/// Up to so many ranks of a node, each can afford to visit every other, on the boards or round a ring. More take a tree.
const FLAT_RANKS: usize = 64;
/// Beyond so much from all ranks together, it costs more for each to read it all than boards save in steps.
const BOARD_BYTES: usize = 4 << 10;
/// So much fits the cache line of a post.
const LINE_POST_BYTES: usize = 32;
/// Up to so much, a step's time is mostly its latency, and its message is eager on any node.
const SHORT_BYTES: usize = 8 << 10;

/// Makes each entry an enum of algorithms, and a function that picks one.
///
/// The rows in brackets are cases that leave no choice. Each other row has the algorithm's name, when it `can` serve, and
/// `if` it is the best. The site's choice is taken if it can serve; else the first row that can and is best; else the last.
macro_rules! table {
    ($($name:ident($call:ident $(, $argument:ident: $type:ty)*) -> $algorithms:ident, $site:ident {
        [$($case:ident if $applies:expr),*]
        $($algorithm:ident $word:literal can $can:expr, if $is_best:expr;)*
        _ => $last:ident $last_word:literal
    })*) => {
        $(
            #[derive(Clone, Copy, PartialEq, Eq, Debug)]
            pub(super) enum $algorithms { $($case,)* $($algorithm,)* $last }

            #[inline(always)]
            pub(super) fn $name($call: Call<'_> $(, $argument: $type)*) -> $algorithms {
                $(if $applies { return $algorithms::$case })*
                if site::$site.is_set() {
                    std::hint::cold_path();
                    match $call.choice(&site::$site) {
                        $(Some($word) if $can => return $algorithms::$algorithm,)*
                        Some($last_word) => return $algorithms::$last,
                        _ => {}
                    }
                }
                $(if $is_best && $can { return $algorithms::$algorithm })*
                $algorithms::$last
            }
        )*

        #[test]
        fn the_settings_offer_just_the_algorithms_of_the_table() {
            $(assert_eq!(site::$site.algorithm.names, ["auto", $($word,)* $last_word]);)*
        }
    };
}

table! {
    barrier(call) -> Barrier, BARRIER {
        []
        Boards "boards" can call.has_boards(), if call.fits_boards();
        Tree "tree" can call.has_levels(), if call.spans_nodes() || call.wants_tree();
        _ => Dissemination "dissemination"
    }
    broadcast(call) -> Broadcast, BCAST {
        [Empty if call.is_empty(), Inter if call.is_inter()]
        SharedTree "shared_tree" can call.has_levels() && call.bytes > 0, if call.is_worth_sharing(64 << 10);
        NodeAware "node_aware" can call.spans_nodes(), if true;
        ScatterAllgather "scatter_allgather" can true,
            if call.ranks() > TREE_RANKS && call.bytes >= call.ranks() * (128 << 10);
        _ => Tree "tree"
    }
    // The bytes are those of one block. Gathers and scatters whose blocks differ are always linear.
    gather_or_scatter(call) -> Rooted, GATHER_SCATTER {
        [Empty if call.is_empty()]
        Tree "tree" can !call.is_inter(), if call.ranks() > LINEAR_RANKS && call.bytes <= 1 << 10;
        _ => Linear "linear"
    }
    // The bytes are those of the longest block.
    allgather(call, total_bytes: impl Fn() -> usize) -> Allgather, ALLGATHER {
        [Empty if call.is_empty(), Inter if call.is_inter()]
        Boards "boards" can call.has_boards(), if call.fits_boards();
        SharedMemory "shared_memory" can call.may_repeat_exchanges(), if call.ranks() > 2 && call.bytes >= 1 << 10;
        NodeAware "node_aware" can call.has_levels(),
            if (call.spans_nodes() || call.wants_tree()) && total_bytes() <= call.ranks() * SHORT_BYTES;
        Bruck "bruck" can true, if call.ranks() > 3 && total_bytes() <= call.ranks() * SHORT_BYTES;
        _ => Ring "ring"
    }
    // The bytes are those of one block. An all-to-all whose blocks differ is always linear.
    alltoall(call) -> Alltoall, ALLTOALL {
        [Empty if call.is_empty()]
        NodeAware "node_aware" can !call.is_inter() && call.spans_nodes(), if call.ranks() > LINEAR_RANKS && call.bytes <= 256;
        Bruck "bruck" can !call.is_inter(),
            if call.ranks() > LINEAR_RANKS && call.bytes <= 128 && !(call.shares_cores() && call.ranks() <= FLAT_RANKS);
        _ => Linear "linear"
    }
    reduce(call, commutes: bool, is_of_numbers: impl Fn() -> bool) -> Reduce, REDUCE {
        []
        SharedRing "shared_ring" can call.is_on_node() && is_of_numbers(), if call.ranks() > 3 && call.fills_ring();
        SharedTree "shared_tree" can call.has_levels() && is_of_numbers(), if call.is_worth_sharing(128 << 10);
        NodeAware "node_aware" can call.spans_nodes() && (commutes || call.keeps_order()), if true;
        _ => Tree "tree"
    }
    // Halving pairs up the ranks beyond a power of two, which doubles the work of some. A long ring does better there.
    allreduce(call, commutes: bool, is_of_numbers: impl Fn() -> bool) -> Allreduce, ALLREDUCE {
        [Empty if call.is_empty(), Inter if call.is_inter(), Copy if call.ranks() == 1]
        Boards "boards" can call.has_boards(), if call.fits_boards();
        SharedRing "shared_ring" can call.is_on_node() && is_of_numbers(), if call.fills_ring() && !call.doubles_cheaply();
        SharedTree "shared_tree" can call.has_levels() && is_of_numbers(),
            if call.bytes > SHORT_BYTES && (call.is_long() && call.spans_nodes() || call.wants_tree());
        Tree "tree" can call.has_levels() && (commutes || call.keeps_order()),
            if call.spans_nodes() || call.bytes <= SHORT_BYTES && call.wants_tree();
        RecursiveDoubling "recursive_doubling" can true, if call.bytes <= SHORT_BYTES || call.doubles_cheaply();
        Ring "ring" can commutes, if !call.ranks().is_power_of_two() && call.bytes >= call.ranks() * (64 << 10);
        _ => RecursiveHalving "recursive_halving"
    }
    // The bytes are those of the whole operand.
    reduce_scatter(call, commutes: bool) -> ReduceScatter, REDUCE_SCATTER {
        [Empty if call.is_empty()]
        NodeAware "node_aware" can commutes && !call.is_inter() && call.spans_nodes() && call.keeps_order(),
            if call.by_node().is_some_and(|by_node| call.bytes >= by_node.leaders.size() << 10);
        Pairwise "pairwise" can commutes && !call.is_inter() && call.ranks() > 1, if call.bytes >= call.ranks() << 10;
        Allreduce "allreduce" can !call.is_inter(), if call.bytes <= SHORT_BYTES;
        _ => ReduceThenScatter "reduce_then_scatter"
    }
    scan(call) -> Scan, SCAN {
        [Empty if call.is_empty()]
        NodeAware "node_aware" can call.spans_nodes() && call.keeps_order(), if true;
        _ => RecursiveDoubling "recursive_doubling"
    }
}

/// Whether a window's fence is a message to every other member. If not, it is a barrier.
#[inline(always)]
pub(super) fn fence_is_linear(call: Call<'_>) -> bool {
    call.ranks() <= FENCE_RANKS && !(call.has_boards() && call.fits_boards())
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

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.bytes == 0 && self.form != CallForm::Phase
    }

    /// Whether copying it takes longer than a step does. Less is sure to be eager.
    #[inline(always)]
    fn is_long(self) -> bool {
        self.bytes > if self.ranks() <= 16 { 2 * SHORT_BYTES } else { SHORT_BYTES }
    }

    /// Whether data that goes only to or from a root gains by a shared tree. Its owner then waits until it has been read.
    /// Where few ranks share cores, that wait costs more than copying up to `queued_bytes` into messages.
    #[inline(always)]
    fn is_worth_sharing(self, queued_bytes: usize) -> bool {
        self.ranks() > 2
            && self.is_long()
            && (self.bytes > queued_bytes || self.ranks() > FLAT_RANKS || !self.shares_cores())
    }

    #[inline(always)]
    fn has_boards(self) -> bool {
        self.is_local() && matches!(self.form, CallForm::Blocking | CallForm::Nonblocking)
    }

    /// An exchange on the boards takes each rank one turn on a core, where messages take one for each doubling. It gains
    /// if a post has several readers, or is one cache line and saves a schedule its send and its receive.
    #[inline(always)]
    fn fits_boards(self) -> bool {
        match self.ranks() {
            2 => self.form == CallForm::Nonblocking && self.bytes <= LINE_POST_BYTES,
            ranks => (3..=FLAT_RANKS).contains(&ranks) && self.bytes <= BOARD_BYTES / ranks,
        }
    }

    /// Only a blocking call can post again after it has waited, as no other collective starts meanwhile.
    #[inline(always)]
    fn may_repeat_exchanges(self) -> bool {
        self.is_local() && self.form == CallForm::Blocking
    }

    /// Whether a rank on a node would swap so little in all steps of recursive doubling that their small number counts more.
    #[inline(always)]
    fn doubles_cheaply(self) -> bool {
        self.bytes * self.ranks().next_power_of_two().ilog2() as usize <= 32 << 10
            && self.is_on_node()
            && !self.wants_tree()
    }

    /// Whether each rank's share is worth a step round a ring.
    #[inline(always)]
    fn fills_ring(self) -> bool {
        self.bytes > SHORT_BYTES
            && self.ranks() <= FLAT_RANKS
            && self.bytes >= self.ranks() * if self.wants_tree() { 32 << 10 } else { 4 << 10 }
    }

    #[inline(always)]
    fn is_on_node(self) -> bool {
        self.is_local() || self.object.session.process.is_on_node(self.group.members())
    }

    /// Whether the members are on one node that has more ranks than cores. Each step then waits for a turn on a core.
    #[inline(always)]
    fn shares_cores(self) -> bool {
        self.object.session.process.crowding == Crowding::Ranks && self.is_on_node()
    }

    /// Whether the members are on one node, and gain by a tree, in which most of them take only one step.
    #[inline(always)]
    fn wants_tree(self) -> bool {
        self.ranks() > 3 && (self.shares_cores() || self.ranks() > FLAT_RANKS && self.is_on_node())
    }

    /// Whether the members are on several nodes, and some share one.
    #[inline(always)]
    fn spans_nodes(self) -> bool {
        self.by_node().is_some()
    }

    /// Whether it can be split into [levels](super::levels::Levels), of which the lower is on one node.
    #[inline(always)]
    fn has_levels(self) -> bool {
        self.spans_nodes() || self.is_on_node()
    }

    /// Whether the levels keep the order of the ranks.
    fn keeps_order(self) -> bool {
        self.by_node().is_none_or(|by_node| by_node.keeps_order)
    }

    /// A power of two. A rank sends to its children in turn, which costs less than a step only while messages are short.
    #[inline(always)]
    pub fn radix(self, is_round_trip: bool) -> usize {
        if self.ranks() <= 2 || self.is_long() { 2 } else { self.short_radix(is_round_trip) }
    }

    /// Where ranks share cores, each step of a round trip takes a turn. Data that goes one way queues up meanwhile, which
    /// it does best in few rings.
    fn short_radix(self, is_round_trip: bool) -> usize {
        match TREE_RADIX.get() {
            given @ 1.. if self.is_in_job() => given.max(2).next_power_of_two(),
            _ if self.shares_cores() && is_round_trip => FLAT_RANKS,
            _ if self.shares_cores() => 2,
            _ if self.is_on_node() => 4,
            _ => 8,
        }
    }

    /// Connected jobs may have other settings, so what they share goes by the built-in table.
    fn is_in_job(self) -> bool {
        self.object.session.process.is_in_job(self.object.shape.everyone().members())
    }

    fn choice(self, site: &Override) -> Option<&'static str> {
        site.choice(self.bytes).filter(|_| self.is_in_job())
    }

    /// `None` if all members are on one node, or each on its own. It is worked out once, and kept with the group.
    #[inline(always)]
    pub fn by_node(self) -> Option<&'a ByNode> {
        if self.is_local() { None } else { self.group.by_node().get_or_init(|| self.find_nodes()).as_deref() }
    }

    #[cold]
    fn find_nodes(self) -> Option<Box<ByNode>> {
        let process = self.object.session.process;
        match process.has_replacement_among(self.group.members()) {
            true => ByNode::sort(self.group, process.proc, |proc| process.node_key(proc)),
            false => {
                let neighbours = process.neighbours.originals.clone();
                ByNode::find(self.group, neighbours, |proc| process.rising_node_key(proc))
            }
        }
    }
}
