//! A daemon's ways to its head: a link of its own, and the launch tree.
//!
//! The tree spares the head what would cost it work for every node: sending the plan and the addresses, and taking the
//! renewals of leases. All else goes on the link, so that no daemon's death or stall loses or delays the output, aborts
//! and ends of another. The link also has every order in its place. For a bulletin that comes down the tree it has
//! [`Order::Expect`], and later orders wait behind that.

mod branch;

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use outrigger_proto::Node;
use outrigger_proto::detector::Renewal;
use serde::de::DeserializeOwned;

use self::branch::Branch;
use crate::job::{NodeSpec, Order, Report};
use crate::lanes::Counts;
use crate::link::Link;
use crate::os;

pub struct Upstream {
    pub link: Link,
    token: Token,
    /// `None` in a job whose daemons are all children of the head.
    place: Option<TreePlace>,
}

struct TreePlace {
    branch: Branch,
    node: Node,
    parent: Option<Node>,
    patience: Duration,
    /// The number of the bulletin that is next in the order.
    expected: Option<u32>,
    /// When to ask the head for it. `None` once that is done.
    deadline: Option<Instant>,
    /// The orders that have come behind it.
    held: VecDeque<Order>,
    /// The next renewal goes to the head, which has asked for it or has to hear that a suspicion has ended.
    owes_renewal: bool,
}

impl Upstream {
    /// An event for `token` means that [`Upstream::receive`] may get further.
    pub fn over(socket: OwnedFd, registry: &Registry, token: Token) -> io::Result<Upstream> {
        Ok(Upstream { link: Link::over(socket, registry, token)?, token, place: None })
    }

    pub fn join_tree(&mut self, spec: &NodeSpec, registry: &Registry) -> io::Result<()> {
        if !spec.tree.has_branches() {
            return Ok(());
        }
        let (branch, address) = Branch::open(spec)?;
        registry.register(&mut SourceFd(&branch.as_raw_fd()), self.token, Interest::READABLE)?;
        address.into_iter().for_each(|address| self.link.send(&Report::Branching(address)));
        self.place = Some(TreePlace {
            branch,
            node: spec.node,
            parent: spec.tree.parent(spec.node),
            patience: spec.timeouts.tree_patience(),
            expected: None,
            deadline: None,
            held: VecDeque::new(),
            owes_renewal: false,
        });
        Ok(())
    }

    /// The next order. Once the head has gone, that is to stop.
    pub fn receive(&mut self) -> io::Result<Option<Order>> {
        let order = match &mut self.place {
            Some(place) => place.receive(&mut self.link),
            None => self.link.receive(),
        };
        match order {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(Some(Order::Stop)),
            order => order,
        }
    }

    /// When [`Upstream::receive`] has something to do though no event has come.
    pub fn time_left(&self) -> Option<Duration> {
        let place = self.place.as_ref()?;
        let is_held_back = place.expected.is_none() && !place.held.is_empty();
        let deadline = place.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if is_held_back { Some(Duration::ZERO) } else { deadline }
    }

    /// Waits for the next bulletin, and for the children to get it: they would else wait while this daemon opens its
    /// fabric or starts its ranks. `None` if the job is stopped first.
    pub fn await_bulletin<T: DeserializeOwned>(&mut self, registry: &Registry) -> io::Result<Option<T>> {
        // The daemon's own poll has other sources by now, whose events must stay in it.
        let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(2));
        if let Some(place) = &self.place {
            poll.registry().register(
                &mut SourceFd(&place.branch.as_raw_fd()),
                self.token,
                Interest::READABLE,
            )?;
        }
        os::watch(poll.registry(), &self.link, self.token, Interest::READABLE)?;
        let bulletin = loop {
            let order = self.receive()?;
            self.link.flush_blocking(registry)?;
            match order {
                Some(Order::Bulletin(bulletin)) => break bulletin,
                Some(_) => return Ok(None),
                None => os::poll(&mut poll, &mut events, self.time_left())?,
            }
        };
        if let Some(TreePlace { branch, patience, held, .. }) = &mut self.place {
            let deadline = Instant::now() + *patience;
            while !branch.is_settled()
                && let Some(left) = deadline.checked_duration_since(Instant::now())
            {
                match self.link.receive() {
                    Ok(Some(Order::Stop)) | Err(_) => return Ok(None),
                    Ok(Some(order)) => held.push_back(order),
                    Ok(None) => os::poll(&mut poll, &mut events, Some(left))?,
                }
                branch.serve()?;
            }
        }
        bulletin.read().map(Some)
    }

    /// Renews this node's lease, and passes on the renewals of its descendants. No one is to vouch for a node that
    /// no longer `reaches_head`, since its lease is running out, or whose link is stuck.
    pub fn renew(&mut self, renewal: Renewal, reaches_head: bool) {
        let Some(place) = &mut self.place else { return self.link.send(&Report::Renewal(renewal)) };
        let has_suspects = !renewal.suspects().is_empty();
        let was_owed = std::mem::replace(&mut place.owes_renewal, has_suspects);
        let is_in_touch = reaches_head && os::network::unanswered_for(&self.link).is_none();
        let by_tree = place.branch.has_parent() && is_in_touch && !was_owed && !has_suspects;
        let alive = place.branch.vouch(by_tree.then_some(place.node));
        if !by_tree {
            self.link.send(&Report::Renewal(renewal));
        }
        if !alive.is_empty() {
            self.link.send(&Report::Alive(alive));
        }
    }

    /// What the connections to the parent and the children have carried.
    pub fn tree_traffic(&self) -> impl Iterator<Item = Counts> {
        self.place.iter().flat_map(|place| place.branch.traffic())
    }
}

impl TreePlace {
    fn receive(&mut self, link: &mut Link) -> io::Result<Option<Order>> {
        self.branch.serve()?;
        loop {
            let order = match self.expected {
                Some(number) => match self.branch.take(number) {
                    Some(bulletin) => {
                        (self.expected, self.deadline) = (None, None);
                        return Ok(Some(Order::Bulletin(bulletin)));
                    }
                    None => link.receive()?,
                },
                None => self.held.pop_front().map_or_else(|| link.receive(), |order| Ok(Some(order)))?,
            };
            match order {
                None => {
                    self.ask_if_overdue(link);
                    return Ok(None);
                }
                Some(Order::Renew) => self.owes_renewal = true,
                Some(Order::CallParent(address)) => self.branch.call_parent(address, self.patience),
                // If it has come from the parent meanwhile, this is no news.
                Some(Order::Bulletin(bulletin)) if self.parent.is_some() => self.branch.publish(bulletin),
                Some(Order::Bulletin(bulletin)) => {
                    self.expected = Some(bulletin.number);
                    self.branch.publish(bulletin);
                }
                Some(order @ (Order::Stop | Order::Evict)) => return Ok(Some(order)),
                Some(order) => {
                    if matches!(order, Order::NodeDead(node) if Some(node) == self.parent) {
                        self.branch.drop_parent();
                    }
                    match (order, self.expected) {
                        (order, Some(_)) => self.held.push_back(order),
                        (Order::Expect(number), None) => {
                            (self.expected, self.deadline) =
                                (Some(number), Some(Instant::now() + self.patience));
                        }
                        (order, None) => return Ok(Some(order)),
                    }
                }
            }
        }
    }

    fn ask_if_overdue(&mut self, link: &mut Link) {
        let is_overdue = |deadline: &mut Instant| !self.branch.has_parent() || *deadline <= Instant::now();
        if let Some(number) = self.deadline.take_if(is_overdue).and(self.expected) {
            link.send(&Report::Missed(number));
        }
    }
}
