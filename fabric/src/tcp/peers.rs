//! The peers that an endpoint has been introduced to, each with the state of its connections.
//!
//! Each introduction starts a new *incarnation*, and the two ends learn each other's in the handshake. That
//! tells a peer which has forgotten us and starts afresh from one whose dial has merely crossed ours.

use std::io;
use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

use crate::error::invalid;
use crate::os;
use crate::peer::{Key, Name, Peer};

pub struct PeerEntry<T> {
    pub name: Name,
    pub key: Key,
    pub our_incarnation: u64,
    their_incarnation: Option<u64>,
    /// Its loss has been queued for the owner. It gets no new lane until it is introduced again.
    pub is_lost: bool,
    pub state: T,
}

pub struct Peers<T> {
    us: Name,
    slots: Vec<Option<PeerEntry<T>>>,
    vacant: Vec<Peer>,
    by_name: FxHashMap<Name, Peer>,
    incarnations: u64,
    /// The losses that the owner has yet to take.
    unreported: Vec<(Peer, io::Error)>,
}

impl<T> Peers<T> {
    /// Draws the endpoint's name.
    pub fn new() -> io::Result<Peers<T>> {
        Ok(Peers {
            us: os::random()?,
            slots: Vec::new(),
            vacant: Vec::new(),
            by_name: FxHashMap::default(),
            incarnations: 0,
            unreported: Vec::new(),
        })
    }

    /// This endpoint's name.
    pub fn us(&self) -> Name {
        self.us
    }

    pub fn count(&self) -> usize {
        self.by_name.len()
    }

    pub fn introduce(&mut self, name: Name, key: &Key, state: T) -> io::Result<Peer> {
        if name == self.us || self.by_name.contains_key(&name) {
            return Err(invalid("two nodes have the same address"));
        }
        let peer = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            Peer(self.slots.len() as u32 - 1)
        });
        self.incarnations += 1;
        self.slots[peer.index()] = Some(PeerEntry {
            name,
            key: *key,
            our_incarnation: self.incarnations,
            their_incarnation: None,
            is_lost: false,
            state,
        });
        self.by_name.insert(name, peer);
        Ok(peer)
    }

    pub fn forget(&mut self, peer: Peer) -> PeerEntry<T> {
        let forgotten = self.slots[peer.index()].take().expect("a peer is forgotten once");
        self.by_name.remove(&forgotten.name);
        self.vacant.push(peer);
        self.unreported.retain(|(other, _)| *other != peer);
        forgotten
    }

    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut PeerEntry<T>> {
        self.slots.get_mut(peer.index())?.as_mut()
    }

    /// The peer of this name, unless it is lost.
    pub fn find(&self, name: &Name) -> Option<Peer> {
        self.by_name.get(name).copied().filter(|&peer| !self[peer].is_lost)
    }

    /// Checks that a new lane is of the same incarnation of the peer as the others. If it is of a later one,
    /// the peer that we knew is lost.
    pub fn check_incarnation(&mut self, peer: Peer, incarnation: u64) -> io::Result<()> {
        let given_up = || invalid("the peer has given up its lanes");
        let known = *self[peer].their_incarnation.get_or_insert(incarnation);
        if incarnation > known {
            self.lose(peer, given_up());
        }
        (incarnation == known).then_some(()).ok_or_else(given_up)
    }

    pub fn lose(&mut self, peer: Peer, error: io::Error) {
        if !std::mem::replace(&mut self[peer].is_lost, true) {
            self.unreported.push((peer, error));
        }
    }

    pub fn has_lost(&self) -> bool {
        !self.unreported.is_empty()
    }

    pub fn take_lost(&mut self) -> Option<(Peer, io::Error)> {
        self.unreported.pop()
    }
}

impl<T> Index<Peer> for Peers<T> {
    type Output = PeerEntry<T>;

    fn index(&self, peer: Peer) -> &PeerEntry<T> {
        self.slots[peer.index()].as_ref().expect("the peer is not forgotten")
    }
}

impl<T> IndexMut<Peer> for Peers<T> {
    fn index_mut(&mut self, peer: Peer) -> &mut PeerEntry<T> {
        self.get_mut(peer).expect("the peer is not forgotten")
    }
}
