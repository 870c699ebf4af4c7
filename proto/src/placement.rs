//! Which node holds which process.

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;

use serde::{Deserialize, Serialize};

use crate::numbers::{Numbers, NumbersFile};
use crate::spares::{Roster, Spares};
use crate::{Node, NodeProcs, Proc};

/// The most numbers that a job has.
const MAX_NUMBERS: u32 = 1 << 24;

/// The job's processes, dealt to its nodes in consecutive blocks. A regular job's takes constant memory.
///
/// A process's *place* is its distance from the first. That is also its rank in the world, unless the placement is
/// *shuffled*. Either way, ranks rise with the numbers on each node, and rank 0 is the first process.
///
/// All that is of the originals. A fault-tolerant job also has [spares](crate::spares).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    first: u32,
    sizes: Sizes,
    order: Order,
    spares: Spares,
    roster: Roster,
}

/// How many processes each node has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Sizes {
    /// So many nodes of one size, and then so many of another.
    Two([(u32, u32); 2]),
    /// For each node, how many processes it and those before it have.
    Ends(Numbers),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Order {
    Blocks,
    Cyclic(Cyclic),
    /// The rank of each place.
    Table(Numbers),
}

/// Ranks that go round all nodes more than once, a fixed number to each in its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cyclic {
    /// How many ranks there are.
    pub ranks: u32,
    /// How many nodes they go round.
    pub nodes: u32,
    /// How many go to a node in one turn.
    pub turn: u32,
}

impl Cyclic {
    /// The one that puts each of so many `ranks` at its `place`, if there is one.
    pub fn fitting(ranks: u32, place: impl Fn(u32) -> u32) -> Option<Cyclic> {
        let turn = (0..ranks).find(|&rank| place(rank) != rank).filter(|&turn| turn > 0)?;
        let cyclic = Cyclic { ranks, nodes: (turn..ranks).find(|&rank| place(rank) == turn)? / turn, turn };
        (cyclic.is_sound() && (0..ranks).all(|rank| cyclic.place_of(rank) == place(rank))).then_some(cyclic)
    }

    fn is_sound(&self) -> bool {
        self.nodes > 1
            && self.turn.checked_mul(self.nodes).is_some_and(|round| (1..self.ranks).contains(&round))
    }

    /// How many ranks each node gets in whole rounds, and how many are left for the last round.
    fn shares(&self) -> (u32, u32) {
        let round = self.turn * self.nodes;
        (self.ranks / round * self.turn, self.ranks % round)
    }

    /// The distance of a rank's process from the first.
    pub fn place_of(&self, rank: u32) -> u32 {
        let ((each, left), turns) = (self.shares(), rank / self.turn);
        let node = turns % self.nodes;
        node * each + left.min(node * self.turn) + turns / self.nodes * self.turn + rank % self.turn
    }

    /// The inverse of [`Cyclic::place_of`].
    pub fn rank_at(&self, place: u32) -> u32 {
        let (each, left) = self.shares();
        let (fuller, most) = (left / self.turn, each + self.turn);
        let (node, index) = match place.checked_sub(fuller * most) {
            None => (place / most, place % most),
            Some(beyond) if beyond < each + left % self.turn => (fuller, beyond),
            Some(_) => ((place - left) / each, (place - left) % each),
        };
        (index / self.turn * self.nodes + node) * self.turn + index % self.turn
    }
}

impl Sizes {
    fn of(sizes: Vec<u32>) -> Sizes {
        let mut steps = sizes.chunk_by(|a, b| a == b).map(|same| (same.len() as u32, same[0]));
        match (steps.next(), steps.next(), steps.next()) {
            (Some(first), second, None) if !sizes.contains(&0) => {
                Sizes::Two([first, second.unwrap_or((0, 1))])
            }
            _ => Sizes::Ends(
                sizes.iter().scan(0, |end, size| Some(*end + size).inspect(|&it| *end = it)).collect(),
            ),
        }
    }

    #[inline]
    fn nodes(&self) -> u32 {
        match self {
            Sizes::Two([first, second]) => first.0.saturating_add(second.0),
            Sizes::Ends(ends) => ends.len() as u32,
        }
    }

    /// How many processes the nodes before this one have.
    #[inline]
    fn before(&self, node: u32) -> u32 {
        let node = node.min(self.nodes());
        match *self {
            Sizes::Two([(count, size), (_, later)]) => size
                .saturating_mul(node.min(count))
                .saturating_add(later.saturating_mul(node.saturating_sub(count))),
            Sizes::Ends(ref ends) => node.checked_sub(1).map_or(0, |before| ends[before as usize]),
        }
    }
}

impl Placement {
    /// Blocks whose sizes differ by at most one, the larger ones first.
    pub fn even(procs: u32, nodes: u32) -> Placement {
        let sizes = (0..nodes).map(|node| procs / nodes + u32::from(node < procs % nodes));
        Placement::new(Sizes::of(sizes.collect()), Order::Blocks)
    }

    /// From the node of each rank. Nodes must be numbered in the order of their first ranks.
    pub fn of_ranks(nodes: &[Node]) -> Placement {
        let mut ranks: Vec<_> = (0..nodes.len() as u32).collect();
        ranks.sort_by_key(|&rank| nodes[rank as usize]);
        let blocks = ranks.chunk_by(|&a, &b| nodes[a as usize] == nodes[b as usize]);
        let sizes = Sizes::of(blocks.map(|block| block.len() as u32).collect());
        let order = if nodes.is_sorted() {
            Order::Blocks
        } else {
            let places = inverse(&ranks);
            let cyclic = Cyclic::fitting(ranks.len() as u32, |rank| places[rank as usize]);
            cyclic.map_or_else(|| Order::Table(ranks.into_iter().collect()), Order::Cyclic)
        };
        Placement::new(sizes, order)
    }

    fn new(sizes: Sizes, order: Order) -> Placement {
        Placement { first: 0, sizes, order, spares: Spares::default(), roster: Roster::default() }
    }

    /// The same placement with so many idle `nodes` more, and with room for so many `restarts` of each rank.
    pub fn with_spares(self, nodes: u32, restarts: u32) -> Placement {
        let room = (MAX_NUMBERS - self.procs()) / (self.sizes.nodes() + nodes);
        Placement { spares: Spares::fitting(nodes, self.widest(), restarts, room), ..self }
    }

    /// The most originals on one node.
    pub fn widest(&self) -> u32 {
        match self.sizes {
            Sizes::Two([(_, size), (more, later)]) => size.max(if more > 0 { later } else { 0 }),
            Sizes::Ends(_) => {
                (0..self.sizes.nodes()).map(|node| self.procs_on(Node(node)).len() as u32).max().unwrap_or(0)
            }
        }
    }

    /// The same placement, with the processes numbered from `first` on.
    pub fn starting_at(self, first: Proc) -> Placement {
        Placement { first: first.0, roster: Roster::default(), ..self }
    }

    /// Whether one that has come from elsewhere can be used: every node has a process, and the numbers fit.
    pub fn is_sound(&self) -> bool {
        let has_ranks = match &self.sizes {
            Sizes::Two([(count, size), (_, later)]) => ![*count, *size, *later].contains(&0),
            Sizes::Ends(ends) => ends.first().is_some_and(|&end| end > 0) && ends.is_sorted_by(|a, b| a < b),
        };
        let has_order = self.cyclic().is_none_or(|cyclic| cyclic.is_sound() && cyclic.ranks == self.procs());
        let spares = u64::from(self.spares.per_node()) * u64::from(self.nodes());
        let has_numbers = u64::from(self.procs()) + spares <= MAX_NUMBERS.into() && self.first < 1 << 31;
        has_ranks && has_order && has_numbers && self.spares.nodes.max(self.spares.seats) <= spares as u32
    }

    /// The process with the lowest number, which is rank 0.
    #[inline]
    pub fn first(&self) -> Proc {
        Proc(self.first)
    }

    /// All numbers that its processes can have.
    #[inline]
    pub fn range(&self) -> Range<u32> {
        self.first..self.spares_on_all(0..self.nodes()).end
    }

    /// The numbers of the processes that it starts with.
    #[inline]
    pub fn originals(&self) -> Range<u32> {
        self.first..self.first + self.procs()
    }

    /// Notes whose rank a replacement has, here and in all clones.
    pub fn note_replacement(&self, replacement: Proc, original: Proc) {
        self.roster.insert(replacement.0.wrapping_sub(self.first), original.0.wrapping_sub(self.first));
    }

    /// The original whose rank a replacement is known to have. Any other process stands for itself.
    pub fn original_of(&self, proc: Proc) -> Proc {
        let place = proc.0.wrapping_sub(self.first);
        let original = (place >= self.procs()).then(|| self.roster.original_of(place)).flatten();
        original.map_or(proc, |place| Proc(self.first.wrapping_add(place)))
    }

    /// Whether `proc` is a process of this job.
    #[inline]
    pub fn contains(&self, proc: Proc) -> bool {
        self.range().contains(&proc.0)
    }

    /// Whether the order of the ranks differs from that of the processes' numbers.
    pub fn is_shuffled(&self) -> bool {
        self.order != Order::Blocks
    }

    /// The same without the order of its ranks, if that takes a table of more than `most` entries.
    pub fn without_table_over(&self, most: usize) -> Option<Placement> {
        let is_long = matches!(&self.order, Order::Table(ranks) if ranks.len() > most);
        is_long.then(|| Placement { order: Order::Blocks, ..self.clone() })
    }

    /// How it is shuffled, if the ranks go round the nodes.
    pub fn cyclic(&self) -> Option<Cyclic> {
        if let Order::Cyclic(cyclic) = self.order { Some(cyclic) } else { None }
    }

    /// The process's rank in `MPI_COMM_WORLD`.
    pub fn rank_of(&self, proc: Proc) -> u32 {
        let place = self.original_of(proc).0.wrapping_sub(self.first);
        match &self.order {
            Order::Cyclic(cyclic) if place < cyclic.ranks => cyclic.rank_at(place),
            Order::Table(ranks) => ranks.get(place as usize).copied().unwrap_or(place),
            _ => place,
        }
    }

    /// All originals, in the order of their ranks.
    pub fn by_rank(&self) -> impl Iterator<Item = Proc> + use<> {
        let (first, cyclic) = (self.first, self.cyclic());
        let places = if let Order::Table(ranks) = &self.order { inverse(ranks) } else { Vec::new() };
        (0..self.procs()).map(move |rank| {
            let place = cyclic.map(|cyclic| cyclic.place_of(rank)).or(places.get(rank as usize).copied());
            Proc(first + place.unwrap_or(rank))
        })
    }

    /// How many ranks there are.
    #[inline]
    pub fn procs(&self) -> u32 {
        self.sizes.before(u32::MAX)
    }

    /// How many nodes there are.
    #[inline]
    pub fn nodes(&self) -> u32 {
        self.sizes.nodes().saturating_add(self.spares.nodes)
    }

    /// The node that holds a process of this job.
    pub fn node_of(&self, proc: Proc) -> Node {
        let place = proc.0.wrapping_sub(self.first);
        if let Some(node) =
            place.checked_sub(self.procs()).and_then(|spare| spare.checked_div(self.spares.per_node()))
        {
            return Node(node);
        }
        Node(match self.sizes {
            Sizes::Two([(count, size), (more, later)]) => place
                .checked_sub(count * size)
                .map_or_else(|| place / size, |rest| count + more.min(rest / later)),
            Sizes::Ends(ref ends) => ends.partition_point(|&end| end <= place) as u32,
        })
    }

    /// The numbers of a node's originals.
    pub fn procs_on(&self, node: Node) -> Range<u32> {
        self.procs_on_all(node.0..node.0 + 1)
    }

    /// The originals of consecutive nodes.
    pub fn procs_on_all(&self, nodes: Range<u32>) -> Range<u32> {
        self.first + self.sizes.before(nodes.start)..self.first + self.sizes.before(nodes.end)
    }

    /// The spare numbers of consecutive nodes.
    #[inline]
    pub fn spares_on_all(&self, nodes: Range<u32>) -> Range<u32> {
        let start = |node: u32| self.first + self.procs() + node * self.spares.per_node();
        start(nodes.start)..start(nodes.end)
    }

    /// All numbers of a node.
    pub fn numbers_on(&self, node: Node) -> NodeProcs {
        let spares = self.spares_on_all(node.0..node.0 + 1);
        NodeProcs { originals: self.procs_on(node), spares, spare_seats: self.spares.seats }
    }

    /// All numbers of consecutive nodes.
    pub fn numbers_on_all(&self, nodes: Range<u32>) -> [Range<u32>; 2] {
        [self.procs_on_all(nodes.clone()), self.spares_on_all(nodes)]
    }

    fn tables(&mut self) -> [Option<&mut Numbers>; 2] {
        let ends = if let Sizes::Ends(ends) = &mut self.sizes { Some(ends) } else { None };
        [ends, if let Order::Table(ranks) = &mut self.order { Some(ranks) } else { None }]
    }
}

/// A placement as a daemon passes it to its ranks. Its tables, if it has any, are in shared memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedPlacement {
    /// With empty tables.
    outline: Placement,
    /// Those of the nodes' ends, of the ranks by place, and of the processes by rank.
    lengths: [u32; 3],
}

impl SharedPlacement {
    /// The file must go with it.
    pub fn create(placement: &Placement) -> io::Result<(SharedPlacement, Option<NumbersFile>)> {
        let mut outline = placement.clone().starting_at(placement.first());
        let take = |table: Option<&mut Numbers>| {
            table.map_or_else(
                || Numbers::from_iter([]),
                |table| std::mem::replace(table, Numbers::from_iter([])),
            )
        };
        let [ends, ranks] = outline.tables().map(take);
        let procs = Vec::from_iter(placement.by_rank().take(ranks.len()).map(|proc| proc.0));
        let tables = [&*ends, &ranks, &procs];
        let lengths = tables.map(|table| table.len() as u32);
        let file = (lengths != [0; 3]).then(|| NumbersFile::create(&tables)).transpose()?;
        Ok((SharedPlacement { outline, lengths }, file))
    }

    /// The placement, and if only a table can tell them, the numbers of its processes in the order of their ranks.
    pub fn open(&self, file: Option<OwnedFd>) -> io::Result<(Placement, Option<Numbers>)> {
        let mut placement = self.outline.clone();
        if self.lengths == [0; 3] {
            return Ok((placement, None));
        }
        let file = file.ok_or_else(|| io::Error::other("out of file descriptors; raise `ulimit -n`"))?;
        let [ends, ranks, procs] = NumbersFile::open(file, self.lengths)?;
        for (table, shared) in placement.tables().into_iter().zip([ends, ranks]) {
            table.into_iter().for_each(|table| *table = shared.clone());
        }
        Ok((placement, Some(procs).filter(|procs| !procs.is_empty())))
    }
}

/// The inverse of a permutation.
fn inverse(order: &[u32]) -> Vec<u32> {
    let mut inverse = vec![0; order.len()];
    for (index, &to) in (0..).zip(order) {
        inverse.get_mut(to as usize).into_iter().for_each(|entry| *entry = index);
    }
    inverse
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_that_take_turns_on_nodes_are_a_shuffle_of_the_processes() {
        assert_eq!(Placement::of_ranks(&[0, 0, 1].map(Node)), Placement::even(3, 2));
        let placement = Placement::of_ranks(&[0, 1, 2, 0, 1].map(Node));
        assert_eq!([0, 1, 2].map(|node| placement.procs_on(Node(node))), [0..2, 2..4, 4..5]);
        assert_eq!([0, 1, 2, 3, 4].map(|proc| placement.rank_of(Proc(proc))), [0, 3, 1, 4, 2]);
        assert!(placement.by_rank().eq([0, 2, 4, 1, 3].map(Proc)));
    }

    #[test]
    fn any_placement_puts_each_rank_on_its_node_and_a_regular_one_has_no_table() {
        let check = |nodes: &[Node]| {
            let placement = Placement::of_ranks(nodes).starting_at(Proc(70));
            assert!(placement.is_sound() && placement.procs() as usize == nodes.len());
            for (rank, proc) in (0..).zip(placement.by_rank()) {
                assert_eq!((placement.rank_of(proc), placement.node_of(proc)), (rank, nodes[rank as usize]));
                assert!(placement.procs_on(nodes[rank as usize]).contains(&proc.0));
            }
            placement
        };
        for (ranks, nodes) in (1..40).flat_map(|ranks| (1..6).map(move |nodes| (ranks, nodes))) {
            for turn in 1..5 {
                let placement = check(&Vec::from_iter((0..ranks).map(|rank| Node(rank / turn % nodes))));
                assert!(!matches!(placement.order, Order::Table(_)));
            }
        }
        assert!(matches!(check(&[0, 1, 2, 0, 2, 0].map(Node)).order, Order::Table(_)));
        assert!(postcard::to_stdvec(&Placement::even(1 << 22, 10_000)).unwrap().len() < 16);
    }

    #[test]
    fn an_irregular_placement_reaches_a_rank_in_a_few_bytes_and_a_file() {
        let mut rng = fastrand::Rng::with_seed(1);
        let nodes = Vec::from_iter((0..1_000).chain((0..99_000).map(|_| rng.u32(..1_000))).map(Node));
        let placement = Placement::of_ranks(&nodes).starting_at(Proc(70));
        let (shared, file) = SharedPlacement::create(&placement).unwrap();
        assert!(postcard::to_stdvec(&shared).unwrap().len() < 32);
        assert!(shared.open(None).is_err());
        let passed = file.as_ref().map(|file| std::os::fd::AsFd::as_fd(file).try_clone_to_owned().unwrap());
        let (opened, procs) = shared.open(passed).unwrap();
        assert!(
            opened == placement && procs.unwrap().iter().map(|&proc| opened.node_of(Proc(proc))).eq(nodes)
        );
    }

    #[test]
    fn the_first_nodes_take_the_remainder() {
        let placement = Placement::even(8, 3);
        assert_eq!([0, 1, 2].map(|node| placement.procs_on(Node(node))), [0..3, 3..6, 6..8]);
        assert_eq!([0, 2, 3, 7].map(|proc| placement.node_of(Proc(proc)).0), [0, 0, 1, 2]);
    }
}
