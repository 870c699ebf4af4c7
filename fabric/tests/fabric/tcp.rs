//! Connections to the TCP fabric's port that come from no peer, or break its rules.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use outrigger_fabric::{FabricKind, Lane};
use outrigger_proto::Node;

use crate::cluster::{Cluster, KEY};

fn port(cluster: &Cluster) -> SocketAddr {
    let address: SocketAddr = str::from_utf8(&cluster.addresses[0].place).unwrap().parse().unwrap();
    assert!(address.ip().is_loopback());
    address
}

fn connect(cluster: &Cluster) -> TcpStream {
    let socket = TcpStream::connect(port(cluster)).unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}

fn is_dropped(mut socket: &TcpStream) -> bool {
    !socket.read_to_end(&mut Vec::new()).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

fn hears_only_its_peer(cluster: &mut Cluster) {
    cluster.send(1, 0, Lane::Data, b"genuine");
    cluster.run_until(|cluster| !cluster.node(0).received.is_empty());
    assert_eq!(cluster.node(0).records(1, Lane::Data), [b"genuine"]);
    assert!(cluster.node(0).received.len() == 1 && cluster.node(0).lost.is_empty());
}

#[test]
fn a_connection_without_the_key_is_dropped() {
    let mut cluster = Cluster::new(FabricKind::Tcp, &[KEY; 2]);
    let [to, from] = [0, 1].map(|node| cluster.addresses[node].name);
    let greeting = [&b"outrigr\x03"[..], &from, &to, &[Lane::Data as u8], &[0; 48]].concat();
    let wrong_proof_and_a_record = [&greeting[..], &[0; 32], &[1, 0, 0, 0, 9]].concat();
    for bytes in [&[b'x'; 100][..], &wrong_proof_and_a_record] {
        let mut socket = connect(&cluster);
        socket.write_all(bytes).unwrap();
        cluster.run_until(|_| is_dropped(&socket));
    }
    hears_only_its_peer(&mut cluster);
}

#[test]
fn silent_connections_are_dropped_and_keep_no_peer_out() {
    let mut cluster = Cluster::new(FabricKind::Tcp, &[KEY; 2]);
    let silent: Vec<_> = (0..100).map(|_| connect(&cluster)).collect();
    hears_only_its_peer(&mut cluster);
    cluster.run_until(|_| silent.iter().all(is_dropped));
}

/// Three nodes, of which the last reaches node 0 through a relay that may change what it says. As each
/// of those connections ends, the relay tells how many bytes node 0 has answered.
fn with_a_relay(change: fn(&mut [u8])) -> (Cluster, Receiver<u64>) {
    let mut cluster = Cluster::of_strangers(FabricKind::Tcp, 3);
    for (node, other) in [(0, 1), (0, 2), (1, 0)] {
        cluster.introduce(node, other, &KEY);
    }
    let (port, relay) = (port(&cluster), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    cluster.addresses[0].place = relay.local_addr().unwrap().to_string().into_bytes();
    cluster.introduce(2, 0, &KEY);
    let (tell, answered) = mpsc::channel();
    thread::spawn(move || {
        for near in relay.incoming().flatten() {
            let (far, mut chunk) = (TcpStream::connect(port).unwrap(), [0; 4096]);
            thread::scope(|scope| {
                scope.spawn(|| {
                    let _ = tell.send(io::copy(&mut &far, &mut &near).unwrap_or(u64::MAX));
                    near.shutdown(Shutdown::Both)
                });
                while let Ok(len @ 1..) = (&near).read(&mut chunk) {
                    change(&mut chunk[..len]);
                    let _ = (&far).write_all(&chunk[..len]);
                }
            });
        }
    });
    (cluster, answered)
}

#[test]
fn a_peer_of_another_version_gets_no_answer() {
    let (mut cluster, answered) = with_a_relay(|greeting| greeting[b"outrigr".len()] += 1);
    cluster.send(2, 0, Lane::Data, b"from the future");
    cluster.run_until(|cluster| cluster.node(2).lost == [Node(0)]);
    assert!(answered.try_iter().max() == Some(0));
    hears_only_its_peer(&mut cluster);
}

#[test]
fn a_peer_that_announces_an_oversized_record_is_lost_at_once() {
    let (mut cluster, _) = with_a_relay(|chunk| {
        if chunk.ends_with(b"swollen") {
            chunk[..size_of::<u32>()].fill(0xff);
        }
    });
    cluster.send(2, 0, Lane::Data, b"swollen");
    cluster.run_until(|cluster| !cluster.node(0).lost.is_empty());
    assert_eq!(std::mem::take(&mut cluster.node(0).lost), [Node(2)]);
    hears_only_its_peer(&mut cluster);
}
