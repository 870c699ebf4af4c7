//! An allgather of a few numbers, in which a member may post its error instead. It is an exchange.
//!
//! If any has failed, all get the error of the lowest such rank.

use outrigger_proto::Members;
use outrigger_proto::control::{Posts, Value};
use zerocopy::{FromBytes, IntoBytes};

use crate::progress::Schedule;
use crate::protocol::exchange::Sequence;
use crate::runtime::Needs;
use crate::{Class, Error, Group, Result, ensure};

/// The last byte of a post is the index of its error's class here. Any that is not listed travels as the first.
const CLASSES: [Class; 19] = [
    Class::Io,
    Class::Access,
    Class::Amode,
    Class::Arg,
    Class::BadFile,
    Class::Conversion,
    Class::Count,
    Class::File,
    Class::FileExists,
    Class::FileInUse,
    Class::Intern,
    Class::NoSpace,
    Class::NoSuchFile,
    Class::NotSame,
    Class::Quota,
    Class::ReadOnly,
    Class::Type,
    Class::UnsupportedDatarep,
    Class::UnsupportedOperation,
];
const NO_ERROR: u8 = u8::MAX;
/// So many bytes of an error's detail reach the others.
const DETAIL_BYTES: usize = 400;

/// Each distinct post, with the members that made it.
pub(super) struct Gathered<const N: usize> {
    posts: Vec<([u64; N], Members)>,
    group: Group,
}

/// Posts this rank's numbers or error, and waits for those of all members.
pub(super) async fn allgather<const N: usize>(
    schedule: Schedule<'_>,
    own: Result<[u64; N]>,
) -> Result<Gathered<N>> {
    let (body, class) = match &own {
        Ok(numbers) => (numbers.as_bytes(), NO_ERROR),
        Err(error) => (
            &error.detail().as_bytes()[..error.detail().floor_char_boundary(DETAIL_BYTES)],
            CLASSES.iter().position(|&class| class == error.class()).unwrap_or(0) as u8,
        ),
    };
    let (object, mut value) = (schedule.object(), Value::from_slice(body));
    value.push(class);
    let posts = schedule.exchange_urgently(Sequence::Collective, &value, Needs::Everyone);
    Gathered::decode(posts.await?, object.group().clone())
}

/// Whether all members have got this error from an allgather. Otherwise the allgather itself has failed, as by a fault.
pub(super) fn is_shared(error: &Error) -> bool {
    CLASSES.contains(&error.class())
}

impl<const N: usize> Gathered<N> {
    fn decode(all: Posts, group: Group) -> Result<Gathered<N>> {
        let (mut posts, mut failures) = (Vec::new(), Vec::new());
        for (mut value, posters) in all {
            let class = value.pop().and_then(|class| CLASSES.get(usize::from(class)).copied());
            if let (None, Ok(numbers)) = (class, <[u64; N]>::read_from_bytes(&value)) {
                posts.push((numbers, posters));
                continue;
            }
            let rank = posters.iter().filter_map(|proc| group.rank_of(proc)).min().unwrap_or(0);
            failures.push((rank, class, value));
        }
        match failures.into_iter().min_by_key(|&(rank, ..)| rank) {
            None => Ok(Gathered { posts, group }),
            Some((rank, Some(class), words)) => {
                Err(Error::new(class, format!("in rank {rank}, {}", String::from_utf8_lossy(&words))))
            }
            Some(_) => Err(Error::new(Class::NotSame, "the members are in different collective calls")),
        }
    }

    /// The largest number that was posted in one place.
    pub fn max(&self, place: usize) -> u64 {
        self.posts.iter().map(|(numbers, _)| numbers[place]).max().unwrap_or(0)
    }

    pub fn min(&self, place: usize) -> u64 {
        self.posts.iter().map(|(numbers, _)| numbers[place]).min().unwrap_or(0)
    }

    /// The number that all must have posted in one place.
    pub fn same(&self, place: usize, what: &str) -> Result<u64> {
        let number = self.max(place);
        let is_same = self.posts.iter().all(|(numbers, _)| numbers[place] == number);
        ensure!(is_same, NotSame, "the members differ in {what}");
        Ok(number)
    }

    /// What one rank has posted.
    pub fn of(&self, rank: usize) -> [u64; N] {
        let proc = self.group.proc(rank);
        self.posts.iter().find(|(_, posters)| posters.contains(proc)).expect("all have posted").0
    }

    /// The ranks whose posts are `wanted`, in no particular order.
    pub fn ranks(&self, wanted: impl Fn([u64; N]) -> bool) -> impl Iterator<Item = usize> {
        let posters = self
            .posts
            .iter()
            .filter(move |(numbers, _)| wanted(*numbers))
            .flat_map(|(_, posters)| posters.iter());
        posters.filter_map(|proc| self.group.rank_of(proc))
    }

    /// The first `M` numbers of each post.
    pub fn prefix<const M: usize>(&self) -> Gathered<M> {
        let posts = self
            .posts
            .iter()
            .map(|(numbers, posters)| (std::array::from_fn(|place| numbers[place]), posters.clone()));
        Gathered { posts: posts.collect(), group: self.group.clone() }
    }

    /// The sum of a `term` of each member's post. It saturates.
    pub fn total(&self, term: impl Fn([u64; N]) -> u64) -> u64 {
        let terms =
            self.posts.iter().map(|(numbers, posters)| term(*numbers).saturating_mul(posters.len() as u64));
        terms.fold(0, u64::saturating_add)
    }

    /// The sum of a `term` of each post of the first `ranks` ranks. It saturates.
    pub fn sum(&self, ranks: usize, term: impl Fn([u64; N]) -> u64) -> u64 {
        self.posts.iter().fold(0, |sum: u64, (numbers, posters)| {
            let counted = posters.iter().filter(|&proc| self.group.rank_of(proc) < Some(ranks)).count();
            sum.saturating_add(term(*numbers).saturating_mul(counted as u64))
        })
    }
}
