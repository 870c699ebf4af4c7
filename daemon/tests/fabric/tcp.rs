//! Connections to the TCP fabric's port that come from no daemon of the job.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use outrigger_daemon::fabric::{FabricKind, Lane};

use crate::cluster::{Cluster, KEY};

fn connect(cluster: &Cluster) -> TcpStream {
    let address: SocketAddr = str::from_utf8(&cluster.addresses[0].place).unwrap().parse().unwrap();
    assert!(address.ip().is_loopback());
    let socket = TcpStream::connect(address).unwrap();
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
    let greeting = [&b"outrigr\x02"[..], &from, &to, &[Lane::Data as u8], &[0; 24]].concat();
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
