//! The posts of a split, and how the daemons combine them.
//!
//! A rank posts its rank, colour and key. Most programs compute the last two from the first, so a daemon replaces posts by
//! the [`Formulas`] that fit them all, and a split of any size is then one entry. Which posts end up together depends on
//! the tree, but what they say of each poster does not.

mod formulas;
#[cfg(test)]
mod tests;

use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use self::formulas::{Formulas, Ranks};
use crate::Members;
use crate::control::{Posts, Value};

/// The [sequence](crate::control::ExchangeKey) of an object's splits. Each of its values ends in a byte of which only the
/// largest matters.
pub const SEQUENCE: u8 = 0;
/// So many entries are left as they are: their colours get no formula, and each rank gets all of them.
const FEW: usize = 8;

/// What a rank posts. One that has no colour posts nothing but the last byte.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SplitPost {
    /// The poster's rank in its own group.
    pub rank: u32,
    /// Which child it is to be in.
    pub colour: u32,
    /// Orders the child's ranks.
    pub key: i32,
}

impl SplitPost {
    /// It as a value, without the last byte.
    pub fn value(&self) -> Value {
        Value::from_slice(self.as_bytes())
    }
}

/// The colours and keys of some posters, by their ranks.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SplitRule {
    /// Gives each poster's colour.
    pub colour: Formulas,
    /// Gives each poster's key.
    pub key: Formulas,
}

impl SplitRule {
    /// Reads a rule or a rank's own post, without the last byte.
    pub fn read(value: &[u8]) -> Option<SplitRule> {
        let of = |SplitPost { rank, colour, key }| SplitRule {
            colour: Formulas::for_colour(rank, colour),
            key: Formulas::for_key(rank, key),
        };
        SplitPost::read_from_bytes(value).map(of).ok().or_else(|| SplitRule::read_from_bytes(value).ok())
    }

    fn of_value(value: &[u8]) -> Option<SplitRule> {
        SplitRule::read(value.split_last()?.1)
    }

    fn join(&self, other: &SplitRule) -> Option<SplitRule> {
        Some(SplitRule { colour: self.colour.join(&other.colour)?, key: self.key.join(&other.key)? })
    }
}

/// Adds to `combined` as few entries as say the same as the posts of a split in `posts`, and leaves the others there.
pub(crate) fn combine(posts: &mut Vec<&(Value, Members)>, combined: &mut Posts) {
    let mut rules = Vec::new();
    posts.retain(|&post| SplitRule::of_value(&post.0).map(|rule| rules.push((rule, post))).is_none());
    let Some(&(first, _)) = rules.first() else { return };
    rules.sort_unstable_by_key(|(rule, (_, posters))| (rule.colour.constant(), posters.hull().start));
    // A few colours may fit a formula by chance, which would then keep their posts from joining others of their colour.
    let has_few_colours = rules[0].0.colour.constant().is_some()
        && rules.chunk_by(|a, b| a.0.colour.constant() == b.0.colour.constant()).count() <= FEW;
    let joins_all =
        !has_few_colours && rules.iter().try_fold(first, |all, (rule, _)| all.join(rule)).is_some();
    let class = |rule: &SplitRule| rule.colour.constant().filter(|_| !joins_all);
    let mut rules = &rules[..];
    while let Some(&(first, post)) = rules.first() {
        let (mut rule, mut count) = (first, 1);
        while let Some((next, _)) = rules.get(count).filter(|(next, _)| class(next) == class(&first))
            && let Some(joined) = rule.join(next)
        {
            (rule, count) = (joined, count + 1);
        }
        let joined = rules.split_off(..count).expect("they have been counted").iter().map(|(_, post)| post);
        combined.push(match count {
            1 => post.clone(),
            _ => entry(rule.as_bytes(), joined.copied()),
        });
    }
}

/// One entry with this value for the posters of all `posts`.
fn entry<'a>(value: &[u8], posts: impl Iterator<Item = &'a (Value, Members)> + Clone) -> (Value, Members) {
    let mut value = Value::from_slice(value);
    value.push(posts.clone().filter_map(|(value, _)| value.last().copied()).max().unwrap_or(0));
    (value, Members::union_of(posts.map(|(_, posters)| posters)))
}

/// The colour in a rank's own post, if it has one.
pub(crate) fn colour_of(value: &[u8]) -> Option<i64> {
    SplitRule::of_value(value)?.colour.constant()
}

/// Picks from the many entries of a split those that one rank needs.
pub(crate) struct Excerpts<'a> {
    /// It has no colour, and names all who have posted.
    summary: (Value, Members),
    /// Under `None` are those with several colours. There is none if a member is absent, since the split then fails.
    by_colour: FxHashMap<Option<i64>, Vec<&'a (Value, Members)>>,
}

impl<'a> Excerpts<'a> {
    /// `None` if every rank is to get all `posts`.
    pub fn of(posts: &'a Posts, members: &Members) -> Option<Excerpts<'a>> {
        if posts.len() <= FEW {
            return None;
        }
        let mut by_colour = FxHashMap::<_, Vec<_>>::default();
        for post in posts {
            if let Some(rule) = SplitRule::of_value(&post.0) {
                by_colour.entry(rule.colour.constant()).or_default().push(post);
            }
        }
        if by_colour.is_empty() {
            return None;
        }
        let summary = entry(&[], posts.iter());
        by_colour.retain(|_, _| summary.1 == *members);
        Some(Excerpts { summary, by_colour })
    }

    /// The summary, and the entries that may have this [colour](colour_of).
    pub fn for_colour(&self, colour: Option<i64>) -> Posts {
        let colours = colour.into_iter().flat_map(|colour| [None, Some(colour)]);
        let entries = colours.filter_map(|colour| self.by_colour.get(&colour)).flatten().copied();
        [&self.summary].into_iter().chain(entries).cloned().collect()
    }
}
