//! What every fabric on an RDMA device promises of its reads and writes.

use std::rc::Rc;

use memmap2::{MmapOptions, MmapRaw};
use outrigger_fabric::{
    Direction, FabricKind, Lane, MAX_TRANSFER, Region, RemoteAddress, Transfer, TransferStatus,
};
use outrigger_proto::Node;

use crate::cluster::{Cluster, KEY};

const BYTES: usize = 2 * MAX_TRANSFER;

/// Registered memory, and a second view of it.
struct Memory {
    region: Rc<Region>,
    view: MmapRaw,
}

impl Memory {
    fn new(cluster: &mut Cluster, node: u32, other: u32) -> Memory {
        let mut content = vec![0; BYTES];
        fastrand::Rng::with_seed(node.into()).fill(&mut content);
        let file = rustix::fs::memfd_create("memory", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
        assert_eq!(rustix::io::write(&file, &content), Ok(BYTES));
        let [memory, view] = [(); 2].map(|()| MmapOptions::new().map_raw(&file).unwrap());
        let peer = cluster.node(node).peer(other);
        Memory { region: cluster.node(node).fabric.rdma().unwrap().register(peer, memory).unwrap(), view }
    }

    fn content(&self) -> Vec<u8> {
        // SAFETY: the view has so many bytes, and no transfer runs.
        unsafe { std::slice::from_raw_parts(self.view.as_ptr(), BYTES) }.to_vec()
    }
}

/// From node 0, with node 1.
fn start(
    cluster: &mut Cluster,
    direction: Direction,
    ours: (&Memory, usize),
    remote: RemoteAddress,
    bytes: usize,
) -> TransferStatus {
    let (peer, region) = (cluster.node(0).peer(1), ours.0.region.clone());
    cluster
        .node(0)
        .fabric
        .rdma()
        .unwrap()
        .transfer(peer, Transfer { direction, region, offset: ours.1, bytes, remote })
}

fn pair(kind: FabricKind) -> (Cluster, Memory, Memory) {
    let mut cluster = Cluster::new(kind, &[KEY; 2]);
    let (ours, theirs) = (Memory::new(&mut cluster, 0, 1), Memory::new(&mut cluster, 1, 0));
    (cluster, ours, theirs)
}

pub fn a_transfer_moves_just_its_bytes(kind: FabricKind) {
    let (mut cluster, ours, theirs) = pair(kind);
    let mut expected = [ours.content(), theirs.content()];
    for (here, there, bytes) in [(0, 0, 1), (7, 4099, 70_001), (MAX_TRANSFER, 5, MAX_TRANSFER)] {
        for (direction, here) in [(Direction::Write, here), (Direction::Read, here / 2 + 1)] {
            let status = start(&mut cluster, direction, (&ours, here), theirs.region.remote(there), bytes);
            cluster.run_until(|_| status.get().is_some());
            let [near, far] = &mut expected;
            match direction {
                Direction::Write => far[there..][..bytes].copy_from_slice(&near[here..][..bytes]),
                Direction::Read => near[here..][..bytes].copy_from_slice(&far[there..][..bytes]),
            }
            assert!(status.get() == Some(true) && [ours.content(), theirs.content()] == expected);
        }
    }
}

pub fn more_transfers_than_the_device_holds_all_end(kind: FabricKind) {
    let (mut cluster, ours, theirs) = pair(kind);
    let write =
        |offset| start(&mut cluster, Direction::Write, (&ours, offset), theirs.region.remote(offset), 512);
    let statuses: Vec<_> = (0..BYTES).step_by(512).map(write).collect();
    cluster.run_until(|_| statuses.iter().all(|status| status.get().is_some()));
    assert!(statuses.iter().all(|status| status.get() == Some(true)) && ours.content() == theirs.content());
}

pub fn a_transfer_that_the_device_refuses_loses_the_peer(kind: FabricKind) {
    let (mut cluster, ours, theirs) = pair(kind);
    let before = theirs.content();
    let status = start(&mut cluster, Direction::Write, (&ours, 0), theirs.region.remote(BYTES), 4096);
    cluster.run_until(|cluster| status.get().is_some() && !cluster.node(0).lost.is_empty());
    assert!(status.get() == Some(false) && cluster.node(0).lost == [Node(1)] && theirs.content() == before);
}

pub fn a_peer_that_is_given_up_no_longer_reaches_memory(kind: FabricKind) {
    let (mut cluster, ours, theirs) = pair(kind);
    cluster.send(0, 1, Lane::Data, b"");
    cluster.run_until(|cluster| !cluster.node(1).received.is_empty());
    let (before, peer) = (theirs.content(), cluster.node(1).peer(0));
    cluster.node(1).fabric.rdma().unwrap().disconnect(peer);
    let status = start(&mut cluster, Direction::Write, (&ours, 0), theirs.region.remote(0), MAX_TRANSFER);
    cluster.run_until(|cluster| cluster.node(1).lost == [Node(0)]);
    cluster.node(1).forget(0);
    cluster.run_until(|_| status.get().is_some());
    assert!(theirs.content() == before);
}
