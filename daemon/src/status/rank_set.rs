//! Sets of a job's ranks or nodes, and how they are written.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;
use std::rc::Rc;

use rangemap::RangeSet;
use serde::{Serialize, Serializer};

/// A person is shown so many runs of a set.
const RUNS: usize = 8;

/// It is displayed and serialized in full, as in `0,4-7`.
#[derive(Clone, Default, PartialEq)]
pub struct RankSet(RangeSet<u32>);

impl RankSet {
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(Range::clone)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(Range::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, rank: u32) -> bool {
        self.0.contains(&rank)
    }

    pub fn add(&mut self, other: &RankSet) {
        self.0.extend(other.0.iter().cloned());
    }

    /// Short enough for a line, as in `0,4-7`, `0-254 by 2` or `0,3,4,... (70 in all)`.
    pub fn brief(&self) -> String {
        let ranks: Vec<_> = if self.0.len() > RUNS / 2 { self.iter().collect() } else { Vec::new() };
        match ranks[..] {
            [first, second, .., last] if ranks.windows(2).all(|pair| pair[1] - pair[0] == second - first) => {
                format!("{first}-{last} by {}", second - first)
            }
            _ if self.0.len() > RUNS => {
                format!(
                    "{},... ({} in all)",
                    RankSet(self.0.iter().take(RUNS).cloned().collect()),
                    ranks.len()
                )
            }
            _ => self.to_string(),
        }
    }

    /// As in `rank 3` or `ranks 0,4-7`.
    pub fn named(&self) -> String {
        format!("{} {}", self.either("rank", "ranks"), self.brief())
    }

    /// The word that agrees with its size.
    pub fn either<'a>(&self, singular: &'a str, plural: &'a str) -> &'a str {
        if self.iter().nth(1).is_none() { singular } else { plural }
    }
}

impl Extend<u32> for RankSet {
    fn extend<I: IntoIterator<Item = u32>>(&mut self, ranks: I) {
        self.0.extend(ranks.into_iter().map(|rank| rank..rank + 1));
    }
}

impl FromIterator<u32> for RankSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> RankSet {
        let mut set = RankSet::default();
        set.extend(ranks);
        set
    }
}

impl Display for RankSet {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for (place, run) in self.0.iter().enumerate() {
            write!(out, "{}{}", if place > 0 { "," } else { "" }, run.start)?;
            if run.len() > 1 {
                write!(out, "-{}", run.end - 1)?;
            }
        }
        Ok(())
    }
}

impl Serialize for RankSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The ranks that an operation needs something of.
pub struct Peers {
    /// It is shared with all operations that name the same ranks.
    pub all: Rc<RankSet>,
    /// A wildcard's own rank is among those, but is no peer.
    pub except: Option<u32>,
}

impl Peers {
    pub fn set(&self) -> RankSet {
        let mut set = RankSet::clone(&self.all);
        self.except.into_iter().for_each(|rank| set.0.remove(rank..rank + 1));
        set
    }
}

impl Serialize for Peers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.set().serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_of_many_runs_stays_short() {
        assert_eq!(RankSet::from_iter([7, 0, 4, 5, 6]).named(), "ranks 0,4-7");
        assert_eq!(RankSet::from_iter((0..256).step_by(2)).brief(), "0-254 by 2");
        let squares = RankSet::from_iter((2..50).map(|root| root * root));
        assert_eq!(squares.brief(), "4,9,16,25,36,49,64,81,... (48 in all)");
    }
}
