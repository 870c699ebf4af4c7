//! `outrigger probe`: opens the fabric on one host as a daemon would, and calls and times its peers when asked.
//!
//! Whatever else it is doing, it acknowledges each record of a peer with a record of one byte on the same lane.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};
use std::{fs, thread};

use mio::{Events, Poll, Token};
use outrigger_fabric::{Address, FIRST_TOKEN, Fabric, Key, Lane, MAX_RECORD, Peer, Selection};
use rustix::process::{Resource, getrlimit};

use super::messages::{HostFacts, PairFailure, ProbeSetup, Question, Speed};
use crate::error::{Context, explain, invalid};
use crate::link::{self, Link};
use crate::os::{self, Inherited, Machine, network};
use crate::remote::ticket::inherited_key;

const LINK: Token = Token(0);

const ACKNOWLEDGEMENT: &[u8] = &[0];
const SHORT: usize = 8;
/// Longer than a jumbo frame, so that it meets any mismatch of MTUs.
const LONG: usize = 16 << 10;
/// How many records of a stream may be unacknowledged.
const WINDOW: u32 = 16;

const PING_TIME: Duration = Duration::from_millis(10);
const STREAM_TIME: Duration = Duration::from_millis(50);
/// How long after its last work a probe still polls without sleeping.
const SPIN: Duration = Duration::from_millis(2);

/// Serves the command that is connected to standard input, until that hangs up.
pub fn run() -> io::Result<()> {
    let key = inherited_key().ok_or_else(|| invalid("a probe is started by `outrigger check`"))?;
    Inherited::take_over()?;
    let poll = Poll::new()?;
    let mut link = Link::over(rustix::stdio::stdin().try_clone_to_owned()?, poll.registry(), LINK)?;
    match serve(&mut link, poll, key) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
        outcome => outcome,
    }
}

fn serve(link: &mut Link, poll: Poll, key: Key) -> io::Result<()> {
    let setup: ProbeSetup = link.receive_blocking()?;
    // A driver may hang. The command gives up before this, and no probe must be left behind.
    nix::unistd::alarm::set(3 * setup.timeout.as_secs() as u32);
    let opened = open(&setup, &poll);
    nix::unistd::alarm::cancel();
    link.send(&opened.as_ref().map(|(_, facts)| facts).map_err(explain));
    link.flush_blocking(poll.registry())?;
    let Ok((fabric, _)) = opened else { return Ok(()) };
    let mut probe = Probe {
        fabric,
        poll,
        events: Events::with_capacity(256),
        has_mail: true,
        last_work: Instant::now(),
        peers: HashMap::new(),
        traffic: HashMap::new(),
        payload: vec![1; MAX_RECORD],
    };
    loop {
        while !std::mem::take(&mut probe.has_mail) {
            probe.turn(None)?;
        }
        let Some(question) = link.receive()? else { continue };
        let deadline = Instant::now() + setup.timeout;
        match question {
            Question::Meet(hosts) => {
                probe.meet(&hosts, &key);
                link.send(&());
            }
            Question::Call(hosts) => link.send(&probe.call(&hosts, deadline)?),
            Question::Time(host) => link.send(&host.map(|host| probe.time(host, deadline)).transpose()?),
        }
        link.flush_blocking(probe.poll.registry())?;
        probe.has_mail = true;
    }
}

fn open(setup: &ProbeSetup, poll: &Poll) -> io::Result<(Box<dyn Fabric>, HostFacts)> {
    let (fabric, selection) = setup
        .fabric
        .open(setup.address, poll.registry(), FIRST_TOKEN)
        .context(format_args!("at {}", setup.address))?;
    let interface = network::interface_with(setup.address)?.unwrap_or_default();
    let (card, unused_card) = match selection {
        // The rest of the details differs from host to host.
        Selection::Device { details, .. } => (details.split(',').next().unwrap_or_default().into(), None),
        Selection::Fallback(cause) => (interface, Some(cause)),
        Selection::NoCard => (interface, inactive_card()),
        Selection::Tcp => (interface, None),
    };
    let facts = HostFacts {
        version: link::version(),
        endpoint: fabric.address(),
        address: setup.address,
        card,
        unused_card,
        cores: Machine::here()?.cores.len() as u64,
        descriptors: getrlimit(Resource::Nofile).maximum,
    };
    Ok((fabric, facts))
}

/// Describes a card whose first port is not active. A device that is emulated in software has no driver.
fn inactive_card() -> Option<String> {
    fs::read_dir("/sys/class/infiniband").ok()?.flatten().find_map(|card| {
        let state = fs::read_to_string(card.path().join("ports/1/state")).ok()?;
        let state = state.split_whitespace().last().filter(|&state| state != "ACTIVE")?;
        let has_driver = card.path().join("device/driver").exists();
        has_driver.then(|| format!("the port of {} is in the state {state}", card.file_name().display()))
    })
}

/// What is outstanding with one peer.
#[derive(Default)]
struct PeerTraffic {
    /// By lane.
    unacknowledged: [u32; 2],
    lost: Option<String>,
}

struct Probe {
    fabric: Box<dyn Fabric>,
    poll: Poll,
    events: Events,
    /// The link may have a question.
    has_mail: bool,
    last_work: Instant,
    /// For each host, its peer, or why the fabric has refused it.
    peers: HashMap<usize, Result<Peer, String>>,
    traffic: HashMap<Peer, PeerTraffic>,
    payload: Vec<u8>,
}

impl Probe {
    /// One duty cycle, which sleeps for no longer than `limit`.
    fn turn(&mut self, limit: Option<Duration>) -> io::Result<()> {
        let mut work = self.fabric.flush();
        let is_busy = self.last_work.elapsed() < SPIN;
        let sleep =
            if is_busy { Some(Duration::ZERO) } else { self.fabric.arm().into_iter().chain(limit).min() };
        os::poll(&mut self.poll, &mut self.events, sleep)?;
        for event in &self.events {
            if event.token() == LINK { self.has_mail = true } else { self.fabric.notify(event) }
        }
        for lane in [Lane::Control, Lane::Data] {
            let mut senders = Vec::new();
            work += self.fabric.receive(lane, &mut |peer, record| {
                if record == ACKNOWLEDGEMENT {
                    let count = &mut self.traffic.entry(peer).or_default().unacknowledged[lane as usize];
                    *count = count.saturating_sub(1);
                } else {
                    senders.push(peer);
                }
            });
            senders.into_iter().for_each(|peer| self.fabric.send(peer, lane, &[ACKNOWLEDGEMENT]));
        }
        work += self.fabric.flush();
        while let Some((peer, error)) = self.fabric.take_lost() {
            self.traffic.entry(peer).or_default().lost = Some(explain(&error));
        }
        if work > 0 {
            self.last_work = Instant::now()
        } else {
            thread::yield_now()
        }
        Ok(())
    }

    fn meet(&mut self, hosts: &[(usize, Address)], key: &Key) {
        self.peers.drain().filter_map(|(_, peer)| peer.ok()).for_each(|peer| self.fabric.forget(peer));
        self.traffic.clear();
        for (host, address) in hosts {
            self.peers.insert(*host, self.fabric.introduce(address, key).map_err(|error| explain(&error)));
        }
    }

    fn peer(&self, host: usize) -> Result<Peer, PairFailure> {
        self.peers[&host].clone().map_err(PairFailure::Lost)
    }

    fn send(&mut self, peer: Peer, lane: Lane, bytes: usize) {
        self.traffic.entry(peer).or_default().unacknowledged[lane as usize] += 1;
        self.fabric.send(peer, lane, &[&self.payload[..bytes]]);
    }

    /// Waits until neither lane to `peer` has more than `most` records unacknowledged.
    fn settle(&mut self, peer: Peer, most: u32, deadline: Instant) -> io::Result<Result<(), PairFailure>> {
        loop {
            let PeerTraffic { unacknowledged: [control, data], lost } = &self.traffic[&peer];
            match (lost, deadline.checked_duration_since(Instant::now())) {
                _ if *control.max(data) <= most => return Ok(Ok(())),
                (Some(cause), _) => return Ok(Err(PairFailure::Lost(cause.clone()))),
                (None, None) if *control > 0 => return Ok(Err(PairFailure::Silent)),
                (None, None) => return Ok(Err(PairFailure::Stalled)),
                (None, left) => self.turn(left)?,
            }
        }
    }

    /// Returns the hosts that have failed to answer on both lanes.
    fn call(&mut self, hosts: &[usize], deadline: Instant) -> io::Result<Vec<(usize, PairFailure)>> {
        for &host in hosts {
            if let Ok(peer) = self.peer(host) {
                self.send(peer, Lane::Control, SHORT);
                self.send(peer, Lane::Data, LONG);
            }
        }
        let mut failures = Vec::new();
        for &host in hosts {
            let outcome = match self.peer(host) {
                Ok(peer) => self.settle(peer, 0, deadline)?,
                Err(failure) => Err(failure),
            };
            failures.extend(outcome.err().map(|failure| (host, failure)));
        }
        Ok(failures)
    }

    fn time(&mut self, host: usize, deadline: Instant) -> io::Result<Result<Speed, PairFailure>> {
        let peer = match self.peer(host) {
            Ok(peer) => peer,
            Err(failure) => return Ok(Err(failure)),
        };
        let (start, mut round_trips) = (Instant::now(), Vec::new());
        while round_trips.len() < 9 || start.elapsed() < PING_TIME {
            let sent = Instant::now();
            self.send(peer, Lane::Control, SHORT);
            if let Err(failure) = self.settle(peer, 0, deadline)? {
                return Ok(Err(failure));
            }
            round_trips.push(sent.elapsed());
        }
        round_trips.sort_unstable();
        let latency = round_trips[round_trips.len() / 2].as_secs_f64() / 2.0;
        // The first stream only makes the buffers and the congestion window grow.
        let bandwidth = match self.stream(peer, Duration::ZERO, deadline)? {
            Ok(_) => self.stream(peer, STREAM_TIME, deadline)?,
            failure => failure,
        };
        let is_rdma = self.fabric.rdma().is_some_and(|rdma| rdma.reaches(peer));
        Ok(bandwidth.map(|bandwidth| Speed { latency, bandwidth, is_rdma }))
    }

    /// Sends a window of records, and goes on for `time`. Returns the bytes a second.
    fn stream(
        &mut self,
        peer: Peer,
        time: Duration,
        deadline: Instant,
    ) -> io::Result<Result<f64, PairFailure>> {
        let (start, mut records) = (Instant::now(), 0);
        loop {
            self.send(peer, Lane::Data, MAX_RECORD);
            records += 1;
            let is_last = records >= WINDOW && start.elapsed() >= time;
            let outcome = self.settle(peer, if is_last { 0 } else { WINDOW - 1 }, deadline)?;
            if is_last || outcome.is_err() {
                let bytes = f64::from(records) * MAX_RECORD as f64;
                return Ok(outcome.map(|()| bytes / start.elapsed().as_secs_f64()));
            }
        }
    }
}
