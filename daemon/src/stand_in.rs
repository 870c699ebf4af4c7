//! Plays many hosts toward a real head, for `bench/examples/large_launch.rs`.
//!
//! Each is a thread with a daemon's real links to the head and in the launch tree, but with no fabric and no ranks. It
//! stays for some heartbeats, reports the ends of its ranks, and prints what it has carried as a line of their output.

use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use mio::{Events, Poll, Token};
use outrigger_fabric::Address;
use outrigger_proto::detector::HeartbeatMonitor;
use outrigger_proto::{Node, Proc};

use crate::error::invalid;
use crate::job::{End, NodeSpec, Order, Plan, Report, Stage, Stream};
use crate::lanes::{Counts, NodeAddress};
use crate::link;
use crate::os::{self, Exit, Inherited, Machine};
use crate::relay::bundle::Label;
use crate::remote::join;
use crate::remote::starter::Assignment;
use crate::remote::ticket::{Arrival, HostInfo, Ticket};
use crate::upstream::Upstream;

/// For how many heartbeats a host counts the traffic of leases.
pub const HEARTBEATS: u64 = 4;

/// What the relay adds to each record of a rank.
pub const LABEL_BYTES: usize = size_of::<Label>();

const TIMEOUT: Duration = Duration::from_secs(600);

/// Acts as `outrigger join` and all those that it would start, on hosts with so many cores.
pub fn play_hosts(cores: usize) -> io::Result<()> {
    Inherited::take_over()?;
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let (ticket, Assignment::Tree(members, _)) = Ticket::read(&bytes)? else {
        return Err(invalid("the hosts must be started by a remote shell"));
    };
    // A real daemon's calls wait here unanswered.
    let fabric = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (ticket, fabric) = (&ticket, fabric.local_addr()?);
    std::thread::scope(|scope| {
        let play =
            |(node, name): (Node, String)| scope.spawn(move || play_host(ticket, node, name, cores, fabric));
        let hosts: Vec<_> = members.into_iter().map(play).collect();
        hosts
            .into_iter()
            .try_for_each(|host| host.join().map_err(|_| io::Error::other("a host has panicked"))?)
    })
}

fn play_host(ticket: &Ticket, node: Node, name: String, cores: usize, fabric: SocketAddr) -> io::Result<()> {
    let mut poll = Poll::new()?;
    let registry = &poll.registry().try_clone()?;
    let call = || join::call(ticket.addresses[0], &ticket.key, TIMEOUT);
    let (mut upstream, keep_alive) = (Upstream::over(call()?.into(), registry, Token(0))?, call()?);
    let cpus = Vec::from_iter(0..cores);
    let groups = |size: usize| cpus.chunks(size.max(1)).map(<[usize]>::to_vec).collect();
    let machine = Machine {
        boot: name.clone(),
        cores: groups(1),
        l2_caches: Default::default(),
        l3_caches: groups(8),
        sockets: groups(cores / 2),
        memories: groups(cores / 8),
    };
    upstream.link.send(&Arrival::Here { node, site: HostInfo { name, machine, address: fabric.ip() } });
    upstream.link.flush_blocking(registry)?;
    link::write_frame(&keep_alive, &Arrival::KeepAlive { node })?;

    let spec = NodeSpec { key: ticket.key, ..upstream.link.receive_blocking()? };
    upstream.join_tree(&spec, registry)?;
    let Some(Plan { placement, .. }) = upstream.await_bulletin(registry)? else { return Ok(()) };
    let endpoint = Address { name: os::random()?, place: fabric.to_string().into(), network: None };
    upstream.link.send(&Report::Listening(NodeAddress { endpoint, key_share: None }));
    let Some(()) = upstream.await_bulletin(registry)? else { return Ok(()) };
    upstream.link.send(&Report::Attached);

    let (mut marks, mut events) = (vec![carried(&upstream)], Events::with_capacity(2));
    let (mut ticker, mut monitor, mut ticks) = (spec.timeouts.ticker(), HeartbeatMonitor::default(), 0);
    loop {
        while let Some(order) = upstream.receive()? {
            if matches!(order, Order::Stop | Order::Finish | Order::Evict) {
                return Ok(());
            }
        }
        if ticker.take_tick() {
            if ticks == HEARTBEATS {
                marks.push(carried(&upstream));
                end_ranks(&mut upstream, placement.procs_on(node).map(Proc), &mut marks);
            }
            ticks += 1;
            monitor
                .tick(u32::MAX, &[], |_, _| ())
                .into_iter()
                .for_each(|renewal| upstream.renew(renewal, true));
        }
        upstream.link.flush(registry)?;
        let timeout = upstream.time_left().into_iter().chain([ticker.time_left()]).min();
        os::poll(&mut poll, &mut events, timeout)?;
    }
}

/// The frames and bytes on the link to the head, and those on all links.
fn carried(upstream: &Upstream) -> [u64; 4] {
    let Counts { records: frames, bytes } = upstream.link.traffic;
    let add = |[a, b, c, d]: [u64; 4], more: Counts| [a, b, c + more.records, d + more.bytes];
    upstream.tree_traffic().fold([frames, bytes, frames, bytes], add)
}

/// The last rank prints `carried` and the marks: after the launch, after the heartbeats, and after the others' ends.
fn end_ranks(upstream: &mut Upstream, procs: impl Iterator<Item = Proc>, marks: &mut Vec<[u64; 4]>) {
    let mut procs = procs.peekable();
    while let Some(proc) = procs.next() {
        if procs.peek().is_none() {
            marks.push(carried(upstream));
            let line: String = marks.concat().iter().map(|count| format!(" {count}")).collect();
            upstream.link.send(&Report::Output {
                proc,
                stream: Stream::Stdout,
                bytes: format!("carried{line}\n").into(),
            });
        }
        for stream in [Stream::Stdout, Stream::Stderr] {
            upstream.link.send(&Report::Output { proc, stream, bytes: Vec::new() });
        }
        upstream
            .link
            .send(&Report::Ended { proc, end: End { exit: Exit::Code(0), stage: Stage::Finalized } });
    }
}
