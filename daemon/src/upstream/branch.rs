//! A daemon's connections to its parent and its children in the launch tree.
//!
//! Bulletins go down them, and the numbers of the nodes that have renewed their leases go up. Nothing depends on them:
//! one that fails is dropped, and the daemon below it turns to the head.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use mio::{Events, Interest, Poll, Token};
use outrigger_fabric::Key;
use outrigger_proto::Node;
use rangemap::RangeSet;

use crate::error::Context;
use crate::job::{Bulletin, NodeSpec};
use crate::lanes::Counts;
use crate::link::Link;
use crate::os;
use crate::remote::handshake::{self, Challenge};
use crate::remote::join;

const LISTENER: Token = Token(0);
const PARENT: Token = Token(1);

/// The most callers that have not proved the key, beside one for each child. The oldest makes room for the next.
const MAX_STRANGERS: usize = 64;

pub struct Branch {
    poll: Poll,
    key: Key,
    parent: Option<Link>,
    /// It is open until all children have called.
    listener: Option<TcpListener>,
    unheard: usize,
    last_token: Token,
    unproven: BTreeMap<Token, (TcpStream, Challenge)>,
    children: BTreeMap<Token, Link>,
    descendants: Range<u32>,
    /// The latest. It is kept while a child has yet to call, or the daemon to ask for it.
    bulletin: Option<Bulletin>,
    /// The number of the first that has not come.
    next: u32,
    alive: RangeSet<u32>,
}

/// Readable when there is something to [`serve`](Branch::serve).
impl AsRawFd for Branch {
    fn as_raw_fd(&self) -> RawFd {
        self.poll.as_raw_fd()
    }
}

impl Branch {
    /// Also returns where the node's children can call, if it has any.
    pub fn open(spec: &NodeSpec) -> io::Result<(Branch, Option<SocketAddr>)> {
        let (poll, unheard) = (Poll::new()?, spec.tree.children(Some(spec.node)).count());
        let listen = || {
            let listener = handshake::listen(spec.address)?;
            os::watch(poll.registry(), &listener, LISTENER, Interest::READABLE).map(|()| listener)
        };
        let listener = (unheard > 0)
            .then(listen)
            .transpose()
            .context(format_args!("can't listen on {}", spec.address))?;
        let address = listener.as_ref().map(TcpListener::local_addr).transpose()?;
        let branch = Branch {
            poll,
            key: spec.key,
            parent: None,
            listener,
            unheard,
            last_token: PARENT,
            unproven: BTreeMap::new(),
            children: BTreeMap::new(),
            descendants: spec.tree.descendants(spec.node),
            bulletin: None,
            next: Bulletin::PLAN,
            alive: RangeSet::new(),
        };
        Ok((branch, address))
    }

    pub fn call_parent(&mut self, address: SocketAddr, patience: Duration) {
        let link = join::call(address, &self.key, patience)
            .and_then(|socket| Link::over(socket, self.poll.registry(), PARENT));
        self.parent = link.inspect_err(|error| tracing::debug!("can't call the parent: {error}")).ok();
    }

    pub fn has_parent(&self) -> bool {
        self.parent.is_some()
    }

    pub fn drop_parent(&mut self) {
        self.parent = None;
    }

    /// Whether all children have called, and all that they are owed has left.
    pub fn is_settled(&self) -> bool {
        self.unheard == 0 && self.children.values().all(Link::is_flushed)
    }

    /// Passes a bulletin on to the children, unless they have had it.
    pub fn publish(&mut self, bulletin: Bulletin) {
        if bulletin.number >= self.next {
            self.next = bulletin.number + 1;
            let registry = self.poll.registry();
            self.children.retain(|_, child| {
                child.send(&bulletin);
                child.flush(registry).is_ok()
            });
            self.bulletin = Some(bulletin);
        }
    }

    /// The bulletin of this number, if it has come.
    pub fn take(&mut self, number: u32) -> Option<Bulletin> {
        let bulletin = self.bulletin.take_if(|bulletin| bulletin.number == number)?;
        self.bulletin = (self.unheard > 0).then(|| bulletin.clone());
        Some(bulletin)
    }

    /// Tells the parent of the descendants that have renewed since the last call, and of `own`. Without a parent, it
    /// returns them.
    pub fn vouch(&mut self, own: Option<Node>) -> Vec<Range<u32>> {
        self.alive.extend(own.map(|node| node.0..node.0 + 1));
        let alive = Vec::from_iter(std::mem::take(&mut self.alive));
        let Some(parent) = &mut self.parent else { return alive };
        // A parent that reads nothing is sent no more, and the head then asks these nodes itself.
        if parent.is_flushed() {
            parent.send(&alive);
        }
        self.parent.take_if(|parent| parent.flush(self.poll.registry()).is_err());
        Vec::new()
    }

    pub fn traffic(&self) -> impl Iterator<Item = Counts> {
        self.parent.iter().chain(self.children.values()).map(|link| link.traffic)
    }

    /// Does all that can be done without waiting.
    pub fn serve(&mut self) -> io::Result<()> {
        let mut events = Events::with_capacity(64);
        loop {
            os::poll(&mut self.poll, &mut events, Some(Duration::ZERO))?;
            if events.is_empty() {
                return Ok(());
            }
            for event in &events {
                match event.token() {
                    LISTENER => self.accept(),
                    PARENT if self.hear_parent().is_err() => self.parent = None,
                    PARENT => {}
                    caller if self.hear_caller(caller).is_err() => drop(self.children.remove(&caller)),
                    _ => {}
                }
            }
        }
    }

    fn accept(&mut self) {
        while let Some((socket, _)) = self.listener.as_ref().and_then(|listener| listener.accept().ok()) {
            self.last_token.0 += 1;
            let challenge = os::watch(self.poll.registry(), &socket, self.last_token, Interest::READABLE)
                .and_then(|()| Challenge::pose(&socket));
            self.unproven.extend(challenge.map(|challenge| (self.last_token, (socket, challenge))));
            if self.unproven.len() > self.unheard + MAX_STRANGERS {
                self.unproven.pop_first();
            }
        }
    }

    fn hear_parent(&mut self) -> io::Result<()> {
        while let Some(parent) = &mut self.parent {
            let Some(bulletin) = parent.receive()? else { return parent.flush(self.poll.registry()) };
            self.publish(bulletin);
        }
        Ok(())
    }

    fn hear_caller(&mut self, token: Token) -> io::Result<()> {
        if let Some((socket, mut challenge)) = self.unproven.remove(&token) {
            match challenge.hear(&socket, &self.key) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.unproven.insert(token, (socket, challenge));
                }
                proved => proved.and_then(|()| self.admit(token, socket))?,
            }
        }
        let Some(child) = self.children.get_mut(&token) else { return Ok(()) };
        while let Some(alive) = child.receive_ahead::<Vec<Range<u32>>>()? {
            let Range { start, end } = self.descendants;
            let ours = alive.into_iter().map(|nodes| nodes.start.max(start)..nodes.end.min(end));
            self.alive.extend(ours.filter(|nodes| !nodes.is_empty()));
        }
        child.flush(self.poll.registry())
    }

    fn admit(&mut self, token: Token, socket: TcpStream) -> io::Result<()> {
        os::unwatch(self.poll.registry(), &socket)?;
        let mut child = Link::over(socket, self.poll.registry(), token)?;
        self.bulletin.iter().for_each(|bulletin| child.send(bulletin));
        self.children.insert(token, child);
        self.unheard = self.unheard.saturating_sub(1);
        if self.unheard == 0 {
            self.listener = None;
            self.unproven.clear();
        }
        Ok(())
    }
}
