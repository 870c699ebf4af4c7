//! Streams on a simulated card that delays and reorders packets, and the cache on the real kernel.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use fastrand::Rng;
use memmap2::{MmapMut, UncheckedAdvice};
use mio::{Poll, Registry, Token, Waker};

use super::cache::Cache;
use super::monitor::Monitor;
use super::*;
use crate::peer::Peer;
use crate::rdma::nic::{Access, Completion, Nic};
use crate::transfer::Registration;

/// For each card, the packets that are on their way to it.
type Wire = Rc<RefCell<[Vec<Vec<u8>>; 2]>>;

struct Card {
    number: usize,
    wire: Wire,
    random: Rng,
    info: DeviceInfo,
    connections: BTreeMap<u32, usize>,
    receives: Vec<(u32, LocalBytes)>,
    ended: Vec<Completion>,
}

fn registration() -> Registration {
    Registration { local_key: 0, remote: RemoteAddress { address: 0, key: 0 }, _guard: Box::new(()) }
}

impl Nic for Card {
    fn device_info(&self) -> &DeviceInfo {
        &self.info
    }

    fn watch(&mut self, _: &Registry, _: [Token; 2]) -> io::Result<()> {
        Ok(())
    }

    fn register(&mut self, _: Lane, _: *mut [u8], _: Access) -> io::Result<Registration> {
        Ok(registration())
    }

    fn prepare(&mut self, _: Peer) -> io::Result<Vec<u8>> {
        Ok(vec![self.number as u8])
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> io::Result<()> {
        self.connections.insert(peer.0, address[0].into());
        Ok(())
    }

    fn disconnect(&mut self, peer: Peer) {
        // What it has yet to deliver is lost.
        self.connections.remove(&peer.0).into_iter().for_each(|other| self.wire.borrow_mut()[other].clear());
    }

    unsafe fn post_receives(&mut self, _: Lane, receives: &[(u32, LocalBytes)]) -> usize {
        self.receives.extend(receives);
        receives.len()
    }

    unsafe fn post(&mut self, peer: Peer, _: Lane, work: &[WorkRequest]) -> usize {
        let taken = self.random.usize(..=work.len());
        for &WorkRequest { tag, span, .. } in &work[..taken] {
            // SAFETY: the caller's.
            let packet = unsafe { std::slice::from_raw_parts(span.start, span.bytes) };
            self.wire.borrow_mut()[self.connections[&peer.0]].push(packet.to_vec());
            self.ended.push(Completion::Ended { tag, is_done: true });
        }
        taken
    }

    fn poll(&mut self, _: Lane, completions: &mut Vec<Completion>) {
        let packets = &mut self.wire.borrow_mut()[self.number];
        assert!(packets.len() <= self.receives.len(), "a packet would find no receive");
        self.random.shuffle(packets);
        for packet in packets.drain(self.random.usize(..=packets.len())..) {
            let (buffer, span) = self.receives.pop().unwrap();
            // SAFETY: the buffer is posted, and has room for any packet.
            unsafe { span.start.copy_from(packet.as_ptr(), packet.len()) };
            completions.push(Completion::Received { buffer, bytes: packet.len() });
        }
        completions.append(&mut self.ended);
    }

    fn notify(&mut self, _: Lane) {}

    fn arm(&mut self) -> Option<Duration> {
        None
    }
}

fn open_pair(seed: u64, wire: &Wire) -> [(StreamEndpoint, Stream); 2] {
    let sockets: [_; 2] = UnixStream::pair().unwrap().into();
    let mut numbers = 0..;
    let ends = sockets.map(|socket| {
        let (number, wire) = (numbers.next().unwrap(), wire.clone());
        let info = DeviceInfo {
            network: String::new(),
            details: String::new(),
            inline_limit: 64,
            lockable: 64 << 20,
            is_software: false,
            is_polled: false,
            connects_on_send: false,
            can_cut_one_peer: true,
        };
        let endpoint = StreamEndpoint::on(Box::new(move || {
            let (wire, random, info) = (wire.clone(), Rng::with_seed(seed + number as u64), info.clone());
            let (connections, receives, ended) = Default::default();
            Ok(Box::new(Card { number, wire, random, info, connections, receives, ended }))
        }));
        let endpoint = endpoint.unwrap();
        let stream = endpoint.add(socket.into(), 7).unwrap();
        (endpoint, stream)
    });
    while ends.iter().any(|(_, stream)| stream.stage() == StreamStage::Opening) {
        ends.iter().for_each(|(endpoint, _)| _ = endpoint.poll(false, |_| ()));
    }
    assert!(ends.iter().all(|(_, stream)| stream.stage() == StreamStage::OnDevice));
    ends
}

#[test]
fn bytes_come_once_and_in_order_whenever_either_end_leaves_the_device_or_that_loses_packets() {
    const BYTES: usize = 600_000;

    let mut data = vec![0; 2 * BYTES];
    Rng::with_seed(0).fill(&mut data);
    for seed in 0..100 {
        let wire = Wire::default();
        let (ends, mut random) = (open_pair(seed, &wire), Rng::with_seed(seed));
        let (sent, mut written, mut read) = (data.split_at(BYTES), [0; 2], [Vec::new(), Vec::new()]);
        let (sent, leaves_at) = ([sent.0, sent.1], [(); 2].map(|()| random.usize(..2 * BYTES)));
        for step in 0.. {
            assert!(step < 1_000_000, "seed {seed} is stuck");
            let (side, length) = (random.usize(..2), 1 + (random.usize(..50_000) >> random.u32(..10)));
            let ((endpoint, stream), mut is_readable) = (&ends[side], false);
            if random.bool() {
                let rest = &sent[side][written[side]..];
                written[side] +=
                    stream.write(&mut [IoSlice::new(&rest[..length.min(rest.len())])]).unwrap_or(0);
            }
            endpoint.poll(false, |label| is_readable = label == 7);
            if is_readable && random.bool() {
                let mut room = vec![0; length];
                let count = stream.read(&mut [IoSliceMut::new(&mut room)]).unwrap();
                read[side].extend_from_slice(&room[..count]);
            }
            if written[side] > leaves_at[side] && seed % 2 == 0 {
                stream.leave();
            } else if written[side] > leaves_at[side] {
                wire.borrow_mut()[random.usize(..2)].clear();
            }
            if step % 1000 == 999 {
                ends.iter().for_each(|(endpoint, _)| _ = endpoint.links.borrow_mut().audit());
            }
            if read.iter().all(|read| read.len() >= BYTES) {
                break;
            }
        }
        assert!(read[0] == sent[1] && read[1] == sent[0], "seed {seed}");
    }
}

#[test]
fn a_stream_that_is_dropped_delivers_what_was_written_and_then_ends() {
    let [(_, writer), (endpoint, reader)] = open_pair(0, &Wire::default());
    assert_eq!(writer.write(&mut [IoSlice::new(b"last words")]), Ok(10));
    drop(writer);
    let (mut room, mut read) = ([0; 4], Vec::new());
    loop {
        endpoint.poll(true, |_| ());
        match reader.read(&mut [IoSliceMut::new(&mut room)]) {
            Ok(0) | Err(Errno::PIPE | Errno::CONNRESET) => break,
            count => read.extend_from_slice(&room[..count.unwrap_or(0)]),
        }
    }
    assert_eq!(read, b"last words");
}

fn waker() -> Arc<Waker> {
    Arc::new(Waker::new(Poll::new().unwrap().registry(), Token(0)).unwrap())
}

/// Whether that took a new registration.
fn registers(cache: &mut Cache, memory: &[u8], is_written: bool) -> bool {
    let (start, mut is_new) = (memory.as_ptr().addr(), false);
    let register = |_: &Range<usize>, _| {
        is_new = true;
        Ok(registration())
    };
    cache.pin(start..start + 1, (is_written, false), register).unwrap();
    is_new
}

#[test]
fn the_cache_keeps_anonymous_pages_until_they_go_and_no_others() {
    // Where the kernel can't tell, it must keep nothing.
    let (keeps, mut cache) = (Monitor::start(waker()).is_ok(), Cache::new(1 << 20, Some(waker())));
    let memory = MmapMut::map_anon(1 << 16).unwrap();
    assert!(registers(&mut cache, &memory, false) && registers(&mut cache, &memory, true));
    assert_eq!([false, true].map(|is_written| registers(&mut cache, &memory, is_written)), [!keeps; 2]);
    // SAFETY: no one relies on its bytes.
    unsafe { memory.unchecked_advise(UncheckedAdvice::DontNeed) }.unwrap();
    assert!(registers(&mut cache, &memory, false));

    let file = tempfile::tempfile().unwrap();
    file.set_len(1 << 16).unwrap();
    // SAFETY: no one else has the file.
    let shared = unsafe { MmapMut::map_mut(&file) }.unwrap();
    assert!(registers(&mut cache, &shared, false) && registers(&mut cache, &shared, false));
}

#[test]
fn the_cache_stays_within_its_budget_and_evicts_nothing_that_is_in_use() {
    let page = rustix::param::page_size();
    let mut cache = Cache::new(4 * page, Some(waker()));
    let mut pin =
        |number: usize| cache.pin(number * page..number * page + 1, (false, true), |_, _| Ok(registration()));
    (0..20).for_each(|number| drop(pin(number).unwrap()));
    let held = [0, 1, 2, 3].map(|number| pin(number).unwrap());
    assert!(pin(4).is_err() && Rc::ptr_eq(&pin(0).unwrap(), &held[0]));
    drop(held);
    assert!(pin(4).is_ok());
}
