//! What splits, windows and fences cost the daemons of a large job, by default of 10,000 nodes with 256 ranks each.
//!
//! Each node runs the daemons' real protocol. Frames and completions are encoded as on the wire and on
//! the rings, and the heap is counted for the node whose code is running. `docs/performance.md` has the figures.
//!
//! Usage: `large_job [NODES [RANKS_EACH]]`

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::VecDeque;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

use outrigger_daemon::stand_in::LABEL_BYTES;
use outrigger_proto::control::{Completion, ExchangeKey, Submission, Value};
use outrigger_proto::protocol::{Frame, Output, Protocol};
use outrigger_proto::record::Envelope;
use outrigger_proto::route::Route;
use outrigger_proto::split::{self, SplitPost};
use outrigger_proto::{Id, Members, Node, Placement, Proc, dissemination};

struct CountingHeap;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;
static IN_USE: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);

// SAFETY: it passes each call on to the system's allocator.
unsafe impl GlobalAlloc for CountingHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let bytes = layout.size() as isize;
        PEAK.fetch_max(IN_USE.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        // SAFETY: the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        IN_USE.fetch_sub(layout.size() as isize, Relaxed);
        // SAFETY: the caller's.
        unsafe { System.dealloc(address, layout) }
    }
}

/// What has passed through one daemon.
#[derive(Clone, Copy, Default)]
struct Load {
    /// Sent and received on its control lanes.
    frames: usize,
    lane_bytes: usize,
    /// Written to its ranks' completion rings, and the most to one of them.
    ring_bytes: usize,
    rank_bytes: usize,
    completions: usize,
    heap: isize,
    peak_heap: isize,
}

struct Daemon {
    protocol: Protocol,
    load: Load,
}

struct Sent<'a> {
    frames: Vec<(Node, Vec<u8>)>,
    load: &'a mut Load,
}

impl Output for Sent<'_> {
    fn send(&mut self, to: Node, frame: Frame) {
        let bytes = postcard::to_stdvec(&frame).expect("a frame can be encoded");
        self.load.frames += 1;
        self.load.lane_bytes += bytes.len();
        self.frames.push((to, bytes));
    }

    fn complete(&mut self, _: Proc, completion: &Completion) {
        let bytes = postcard::to_stdvec(completion).expect("a completion can be encoded").len();
        self.load.completions += 1;
        self.load.ring_bytes += bytes;
        self.load.rank_bytes = self.load.rank_bytes.max(bytes);
    }
}

impl Daemon {
    /// Gives the daemon some input, and returns the frames that it then sends.
    fn run(&mut self, input: impl FnOnce(&mut Daemon)) -> Vec<(Node, Vec<u8>)> {
        let before = IN_USE.load(Relaxed);
        PEAK.store(before, Relaxed);
        input(self);
        let mut sent = Sent { frames: Vec::new(), load: &mut self.load };
        self.protocol.flush(&mut sent);
        let Sent { frames, load } = sent;
        let on_the_wire = frames.iter().map(|(_, bytes)| bytes.capacity()).sum::<usize>()
            + frames.capacity() * size_of::<(Node, Vec<u8>)>();
        load.peak_heap = load.peak_heap.max(load.heap + PEAK.load(Relaxed) - before);
        load.heap += IN_USE.load(Relaxed) - before - on_the_wire as isize;
        frames
    }
}

enum Case {
    /// From a rank and the job's size, a colour and a key.
    Split(fn(u32, u32) -> (u32, u32)),
    /// Each rank posts the same 32 bytes.
    Window,
}

const CASES: [(&str, Case); 7] = [
    ("split, rank / 256", Case::Split(|rank, _| (rank / 256, rank))),
    ("split, rank / 2", Case::Split(|rank, _| (rank / 2, rank))),
    ("split, rank % 2", Case::Split(|rank, _| (rank % 2, rank))),
    ("split, rank % 1600", Case::Split(|rank, _| (rank % 1600, rank / 1600))),
    ("split, halving", Case::Split(|rank, size| ((rank < size / 2).into(), rank))),
    ("split, rank / 100 % 160", Case::Split(|rank, _| (rank / 100 % 160, rank))),
    ("window of equal parts", Case::Window),
];

impl Case {
    fn submit(&self, daemon: &mut Daemon, job: &Placement, proc: Proc) {
        let (id, rank) = (Id::ROOT.mix(0), job.rank_of(proc));
        let (sequence, mut value) = match self {
            Case::Split(choose) => {
                let (colour, key) = choose(rank, job.procs());
                (split::SEQUENCE, SplitPost { rank, colour, key: key as i32 }.value())
            }
            Case::Window => (split::SEQUENCE + 1, Value::from_elem(1, 32)),
        };
        value.push(0);
        let (key, members) = (ExchangeKey { id, sequence, serial: 0 }, Members::from_runs([job.range()]));
        daemon.protocol.submit(proc, Submission::Post { key, members, value }).expect("the post is sound");
    }

    fn loads(&self, job: &Placement) -> Vec<Load> {
        let (mut daemons, mut wires) = (Vec::with_capacity(job.nodes() as usize), VecDeque::new());
        for node in (0..job.nodes()).map(Node) {
            let before = IN_USE.load(Relaxed);
            let protocol = Protocol::new(node, job.clone());
            let load = Load { heap: IN_USE.load(Relaxed) - before, ..Load::default() };
            let mut daemon = Daemon { protocol, load };
            let frames =
                daemon.run(|daemon| job.procs_on(node).for_each(|proc| self.submit(daemon, job, Proc(proc))));
            wires.extend(frames.into_iter().map(|frame| (node, frame)));
            daemons.push(daemon);
        }
        while let Some((from, (to, bytes))) = wires.pop_front() {
            let frames = daemons[to.0 as usize].run(|Daemon { protocol, load }| {
                load.frames += 1;
                load.lane_bytes += bytes.len();
                let frame = postcard::from_bytes(&bytes).expect("the frame was just encoded");
                protocol.receive(from, frame).expect("the frame is sound");
            });
            wires.extend(frames.into_iter().map(|frame| (to, frame)));
        }
        daemons.iter().map(|daemon| daemon.load).collect()
    }
}

/// A fence is a barrier, in which only the first rank of each node sends to others. These are its steps, through the relay.
fn fence(job: &Placement) -> Vec<Load> {
    let nodes = job.nodes() as usize;
    let steps: Vec<Vec<_>> = (0..nodes).map(|node| dissemination::steps(node, nodes).collect()).collect();
    let (mut loads, mut heard_of) = (vec![Load::default(); nodes], vec![1; nodes]);
    for step in 0..steps[0].len() {
        let before = heard_of.clone();
        for (from, (to, _)) in steps.iter().map(|steps| steps[step]).enumerate() {
            assert_eq!(steps[to][step].1, from, "the receiver waits for this message");
            heard_of[to] += before[from];
            for node in [from, to] {
                loads[node].frames += 1;
                loads[node].lane_bytes += LABEL_BYTES + size_of::<Envelope>();
            }
            loads[to].ring_bytes += size_of::<Route>() + size_of::<Envelope>();
            loads[to].rank_bytes = loads[to].ring_bytes;
        }
    }
    assert!(heard_of.iter().all(|&count| count >= nodes), "every node has heard of all");
    loads
}

fn print_row(name: &str, loads: &[Load]) {
    let most = |of: fn(&Load) -> usize| loads.iter().map(of).max().unwrap_or(0);
    let (frames, lanes) = (most(|load| load.frames), most(|load| load.lane_bytes));
    let (rings, rank) = (most(|load| load.ring_bytes), most(|load| load.rank_bytes));
    println!("| {name} | {frames} | {lanes} | {rings} | {rank} | {} |", most(|load| load.peak_heap as usize));
}

fn main() -> Result<(), std::num::ParseIntError> {
    let argument =
        |index, default| std::env::args().nth(index).map_or(Ok(default), |word| word.parse::<u32>());
    let (nodes, each) = (argument(1, 10_000)?, argument(2, 256)?);
    let job = Placement::even(nodes * each, nodes).starting_at(Proc(1 << 30));
    println!("The most for any of {nodes} daemons with {each} ranks each\n");
    println!("| | frames | bytes on lanes | bytes to its ranks | bytes to one rank | bytes of heap |");
    println!("| --- | ---: | ---: | ---: | ---: | ---: |");
    for (name, case) in CASES {
        let loads = case.loads(&job);
        assert!(loads.iter().all(|load| load.completions == each as usize), "every rank gets the result");
        print_row(name, &loads);
    }
    print_row("fence", &fence(&job));
    Ok(())
}
