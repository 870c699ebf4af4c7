//! What the protocols promise, checked against all that every rank did and was told.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use outrigger_proto::control::{Completion, ExchangeKey, Notice, NoticeKind, Posts, Submission, Value};
use outrigger_proto::protocol::Departure;
use outrigger_proto::{Id, Members, Proc};

/// What a notice says about one id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fact {
    Revoked(Id),
    Hurried(Id),
    Claimed { parent: Id, child: Id },
}

impl Fact {
    fn all_in(notice: &Notice) -> impl Iterator<Item = Fact> {
        notice.ids.ids().map(|id| match notice.kind {
            NoticeKind::Revoke => Fact::Revoked(id),
            NoticeKind::Hurry => Fact::Hurried(id),
            NoticeKind::Claim { parent } => Fact::Claimed { parent, child: id },
        })
    }

    /// The object whose retirement it must precede.
    fn subject(self) -> Id {
        let (Fact::Revoked(id) | Fact::Hurried(id) | Fact::Claimed { parent: id, .. }) = self;
        id
    }
}

#[derive(Default)]
struct Rank {
    departure: Option<Departure>,
    /// Its node has died, and with it perhaps all that the rank knew.
    is_lost: bool,
    said: BTreeSet<Fact>,
    told: BTreeSet<Fact>,
    freed: BTreeSet<Id>,
    retired: BTreeSet<Id>,
    deaths: BTreeSet<Proc>,
    /// The first processes of other jobs.
    met: BTreeSet<Proc>,
    outcomes: HashMap<ExchangeKey, Posts>,
}

impl Rank {
    fn is_live(&self) -> bool {
        self.departure.is_none() && !self.is_lost
    }

    fn has_died(&self) -> bool {
        self.departure == Some(Departure::Died) || self.is_lost
    }

    fn knows(&self, fact: &Fact) -> bool {
        self.said.contains(fact) || self.told.contains(fact)
    }
}

struct Exchange {
    members: Members,
    values: BTreeMap<Proc, Value>,
}

#[derive(Default)]
pub struct Oracle {
    ranks: BTreeMap<Proc, Rank>,
    facts: BTreeMap<Fact, Members>,
    families: HashMap<Id, Members>,
    exchanges: HashMap<ExchangeKey, Exchange>,
    may_have_repaired: bool,
}

impl Oracle {
    pub fn new(procs: Range<u32>) -> Oracle {
        Oracle { ranks: procs.map(|proc| (Proc(proc), Rank::default())).collect(), ..Oracle::default() }
    }

    pub fn is_live(&self, proc: Proc) -> bool {
        self.ranks[&proc].is_live()
    }

    pub fn knows_revoked(&self, proc: Proc, id: Id) -> bool {
        self.ranks[&proc].knows(&Fact::Revoked(id))
    }

    /// A node has died, with these ranks.
    pub fn lost(&mut self, procs: Range<u32>) {
        self.may_have_repaired = true;
        procs.for_each(|proc| self.ranks.get_mut(&Proc(proc)).unwrap().is_lost = true);
    }

    pub fn met(&mut self) {
        self.may_have_repaired = true;
    }

    /// The ranks, live or not, of the nodes that are.
    fn survivors(&self) -> impl Iterator<Item = &Rank> {
        self.ranks.values().filter(|rank| !rank.is_lost)
    }

    pub fn has_freed(&self, proc: Proc, id: Id) -> bool {
        self.ranks[&proc].freed.contains(&id)
    }

    pub fn jobs_met(&self, proc: Proc) -> usize {
        self.ranks[&proc].met.len()
    }

    pub fn has_outcome(&self, proc: Proc, key: ExchangeKey) -> bool {
        self.ranks[&proc].outcomes.contains_key(&key)
    }

    pub fn departed(&mut self, proc: Proc, how: Departure) {
        self.ranks.get_mut(&proc).unwrap().departure = Some(how);
    }

    pub fn submitted(&mut self, proc: Proc, submission: &Submission) {
        let rank = self.ranks.get_mut(&proc).unwrap();
        match submission {
            Submission::Notices(notices) => {
                for notice in notices {
                    rank.said.extend(Fact::all_in(notice));
                    self.facts.extend(Fact::all_in(notice).map(|fact| (fact, notice.members.clone())));
                }
            }
            Submission::Freed { ids, members } => {
                rank.freed.extend(ids.ids());
                self.families.insert(ids.first().family(), members.clone());
            }
            Submission::Post { key, members, value } => {
                let new = || Exchange { members: members.clone(), values: BTreeMap::new() };
                self.exchanges.entry(*key).or_insert_with(new).values.insert(proc, value.clone());
            }
            other => panic!("{other:?} is not for the protocols"),
        }
    }

    pub fn delivered(&mut self, to: Proc, completion: Completion) {
        assert!(self.is_live(to), "{to:?} is gone, yet gets {completion:?}");
        match &completion {
            Completion::Notice(notice) => self.check_notice(to, notice),
            Completion::Retired(ids) => ids.ids().for_each(|id| self.check_retired(to, id)),
            Completion::Exchanged { key, posts } => self.check_outcome(to, *key, posts),
            Completion::Died(dead) => {
                let dead = &self.ranks[dead];
                assert!(dead.has_died(), "{completion:?} is false");
                self.assert_knows(to, "a death", |fact| !dead.is_lost && dead.said.contains(&fact));
            }
            Completion::Met(_) => {}
            Completion::Introduced(_)
            | Completion::Lane(..)
            | Completion::Repaired(..)
            | Completion::Checkpoint(..) => panic!("only a daemon says that"),
        }
        let rank = self.ranks.get_mut(&to).unwrap();
        let is_news = match completion.clone() {
            Completion::Notice(notice) => Fact::all_in(&notice).all(|fact| rank.told.insert(fact)),
            Completion::Retired(ids) => ids.ids().all(|id| rank.retired.insert(id)),
            Completion::Exchanged { key, posts } => rank.outcomes.insert(key, posts).is_none(),
            Completion::Died(dead) => rank.deaths.insert(dead),
            Completion::Met(job) => rank.met.insert(job.first()),
            Completion::Introduced(_)
            | Completion::Lane(..)
            | Completion::Repaired(..)
            | Completion::Checkpoint(..) => false,
        };
        assert!(is_news, "{to:?} gets {completion:?} twice");
    }

    /// For when the network is quiet and the live ranks have done all they had to.
    pub fn check_end(&self) {
        let dead = self.ranks.iter().filter(|(_, rank)| rank.has_died());
        let dead: BTreeSet<_> = dead.map(|(&proc, _)| proc).collect();
        for (&proc, rank) in self.ranks.iter().filter(|(_, rank)| rank.is_live()) {
            self.assert_knows(proc, "the end", |_| true);
            self.assert_has_outcomes(proc, "the end", |_| true);
            assert_eq!(rank.deaths, dead, "{proc:?} has missed a death");
            assert_eq!(rank.retired, rank.freed, "{proc:?} has missed a retirement");
        }
        let mut outcomes = HashMap::new();
        for (key, posts) in self.survivors().flat_map(|rank| &rank.outcomes) {
            assert_eq!(*outcomes.entry(key).or_insert(posts), posts, "survivors differ on {key:?}");
        }
    }

    fn check_notice(&self, to: Proc, notice: &Notice) {
        assert!(notice.members.contains(to), "{to:?} is no member of {notice:?}");
        for fact in Fact::all_in(notice) {
            assert_eq!(self.facts.get(&fact), Some(&notice.members), "no one submitted {fact:?}");
            assert!(!self.ranks[&to].retired.contains(&fact.subject()), "{fact:?} comes after Retired");
        }
    }

    fn check_retired(&self, to: Proc, id: Id) {
        let members = &self.families[&id.family()];
        assert!(members.contains(to), "{to:?} is no member of {id:?}");
        for member in members.iter() {
            assert!(self.has_freed(member, id) || !self.is_live(member), "{member:?} still holds {id:?}");
        }
        self.assert_knows(to, "Retired", |fact| fact.subject() == id);
        self.assert_has_outcomes(to, "Retired", |key| key.id == id);
    }

    fn check_outcome(&self, to: Proc, key: ExchangeKey, posts: &Posts) {
        let (rank, Exchange { members, values }) = (&self.ranks[&to], &self.exchanges[&key]);
        assert!(values.contains_key(&to), "{to:?} did not post in {key:?}");
        assert!(!rank.retired.contains(&key.id), "{key:?} ends after Retired");
        let mut expected = BTreeMap::<Value, Members>::new();
        for member in members.iter() {
            let is_counted = posts.iter().any(|(_, posters)| posters.contains(member));
            if !is_counted {
                assert!(!self.is_live(member), "{key:?} ends without {member:?}");
                let has_finished = self.ranks[&member].departure == Some(Departure::Finished);
                assert!(
                    has_finished || rank.deaths.contains(&member),
                    "{key:?} ends before the death is told"
                );
            }
            // Retirement may have dropped a post, but only if the reader has no more use for it. A repair
            // may have, if its poster is gone.
            let may_be_lost = self.is_abandoned(key) && self.has_freed(to, key.id) || self.may_have_repaired;
            if let Some(value) = values.get(&member).filter(|_| is_counted || !may_be_lost) {
                expected.entry(value.clone()).or_default().insert(member);
            }
        }
        assert_eq!(*posts, Vec::from_iter(expected), "{to:?} reads wrong posts in {key:?}");
    }

    /// Whether a member freed the object in place of posting.
    fn is_abandoned(&self, key: ExchangeKey) -> bool {
        let Exchange { members, values } = &self.exchanges[&key];
        members.iter().any(|member| self.has_freed(member, key.id) && !values.contains_key(&member))
    }

    fn assert_knows(&self, proc: Proc, when: &str, is_due: impl Fn(Fact) -> bool) {
        for (fact, _) in self.facts.iter().filter(|&(&fact, members)| is_due(fact) && members.contains(proc))
        {
            let is_lost = || !self.survivors().any(|rank| rank.knows(fact));
            assert!(
                self.ranks[&proc].knows(fact) || is_lost(),
                "{proc:?} has not heard {fact:?} before {when}"
            );
        }
    }

    fn assert_has_outcomes(&self, proc: Proc, when: &str, is_due: impl Fn(ExchangeKey) -> bool) {
        for (&key, exchange) in &self.exchanges {
            if is_due(key) && exchange.values.contains_key(&proc) && !self.is_abandoned(key) {
                assert!(self.has_outcome(proc, key), "{key:?} has not ended at {proc:?} before {when}");
            }
        }
    }
}
