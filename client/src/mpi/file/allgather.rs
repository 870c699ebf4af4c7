//! An allgather of a few numbers, in which a member may post its error instead. It is an exchange.
//!
//! If any has failed, all get the error of the lowest such rank.

use outrigger_proto::Members;
use outrigger_proto::control::Value;
use zerocopy::{FromBytes, IntoBytes};

use crate::progress::{PendingPosts, Schedule};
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

/// An allgather to which this rank has posted.
pub(super) struct PendingAllgather<'s, const N: usize> {
    posts: PendingPosts<'s>,
    group: Group,
}

/// Each distinct post, with the members that made it.
pub(super) struct Gathered<const N: usize> {
    posts: Vec<([u64; N], Members)>,
    group: Group,
}

pub(super) fn start_allgather<const N: usize>(
    schedule: Schedule<'_>,
    own: Result<[u64; N]>,
) -> Result<PendingAllgather<'_, N>> {
    let (body, class) = match &own {
        Ok(numbers) => (numbers.as_bytes(), NO_ERROR),
        Err(error) => (
            &error.detail().as_bytes()[..error.detail().floor_char_boundary(DETAIL_BYTES)],
            CLASSES.iter().position(|&class| class == error.class()).unwrap_or(0) as u8,
        ),
    };
    let (object, mut value) = (schedule.object(), Value::from_slice(body));
    value.push(class);
    let posts = schedule.exchange_urgently(Sequence::Collective, &value, Needs::Everyone).posted()?;
    Ok(PendingAllgather { posts, group: object.group().clone() })
}

/// Posts this rank's numbers or error, and waits for those of all members.
pub(super) async fn allgather<const N: usize>(
    schedule: Schedule<'_>,
    own: Result<[u64; N]>,
) -> Result<Gathered<N>> {
    start_allgather(schedule, own)?.wait().await
}

/// Whether all members have got this error from an allgather. Otherwise the allgather itself has failed, as by a fault.
pub(super) fn is_shared(error: &Error) -> bool {
    CLASSES.contains(&error.class())
}

impl<const N: usize> PendingAllgather<'_, N> {
    pub async fn wait(self) -> Result<Gathered<N>> {
        let (mut posts, mut failures) = (Vec::new(), Vec::new());
        for (mut value, posters) in self.posts.await? {
            let class = value.pop().and_then(|class| CLASSES.get(usize::from(class)).copied());
            if let (None, Ok(numbers)) = (class, <[u64; N]>::read_from_bytes(&value)) {
                posts.push((numbers, posters));
                continue;
            }
            let rank = posters.iter().filter_map(|proc| self.group.rank_of(proc)).min().unwrap_or(0);
            failures.push((rank, class, value));
        }
        match failures.into_iter().min_by_key(|&(rank, ..)| rank) {
            None => Ok(Gathered { posts, group: self.group }),
            Some((rank, Some(class), words)) => {
                Err(Error::new(class, format!("in rank {rank}, {}", String::from_utf8_lossy(&words))))
            }
            Some(_) => Err(Error::new(Class::NotSame, "the members are in different collective calls")),
        }
    }
}

impl<const N: usize> Gathered<N> {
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

    /// The sum of a `term` of each post of the first `ranks` ranks. It saturates.
    pub fn sum(&self, ranks: usize, term: impl Fn([u64; N]) -> u64) -> u64 {
        self.posts.iter().fold(0, |sum: u64, (numbers, posters)| {
            let counted = posters.iter().filter(|&proc| self.group.rank_of(proc) < Some(ranks)).count();
            sum.saturating_add(term(*numbers).saturating_mul(counted as u64))
        })
    }
}
