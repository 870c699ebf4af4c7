//! Open MPI's rank files, which give each rank its host and its cores.

use std::collections::BTreeMap;

use super::hosts::{Host, Hosts};
use crate::options::NumberList;
use crate::options::text_file::{self, quoted};

/// Some cores of a host, counted from 0 among those that the job may use.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CoreRange {
    /// The socket within which they are counted, if any.
    pub socket: Option<usize>,
    /// `None` for all.
    pub cores: Option<NumberList>,
}

/// What one rank is bound to. It is empty if the file does not say.
pub type Pin = Vec<CoreRange>;

pub struct RankFile {
    /// Each has a slot for each of its ranks.
    pub hosts: Hosts,
    /// For each rank, its host's place in that list, and its cores.
    pub ranks: Vec<(usize, Pin)>,
}

impl RankFile {
    /// `+n0` stands for the first of `given`, the hosts that the job has apart from this file.
    pub fn parse(text: &str, given: &[Host]) -> Result<RankFile, String> {
        let (mut hosts, mut ranks) = (Hosts::default(), BTreeMap::new());
        text_file::for_each_entry(text, |entry| {
            let entry = text_file::close_up(entry, &["=", ":", ",", ";"]);
            let form = || format!("{} is not of the form 'rank 0=HOST slot=0-3'", quoted(&entry));
            let (keyword, rest) = entry.split_at_checked("rank".len()).ok_or_else(form)?;
            let mut words = rest.split_whitespace();
            let (rank, name) = words.next().and_then(|word| word.split_once('=')).ok_or_else(form)?;
            let rank: usize =
                rank.parse().ok().filter(|_| keyword.eq_ignore_ascii_case("rank")).ok_or_else(form)?;
            let pin = match (words.next().map(|word| word.split_once('=')), words.next()) {
                (None, _) => Pin::new(),
                (Some(Some((key, list))), None)
                    if ["slot", "slots"].contains(&&*key.to_ascii_lowercase()) =>
                {
                    pin(list)?
                }
                _ => return Err(form()),
            };
            let host = hosts.add(Host { name: resolve(name, given)?, slots: 1, max_slots: None })?;
            ranks
                .insert(rank, (host, pin))
                .map_or(Ok(()), |_| Err(format!("rank {rank} has been placed already")))
        })?;
        match (0..ranks.len().max(1)).find(|rank| !ranks.contains_key(rank)) {
            Some(missing) => Err(format!("it does not place rank {missing}")),
            None => Ok(RankFile { hosts, ranks: ranks.into_values().collect() }),
        }
    }
}

fn resolve(name: &str, given: &[Host]) -> Result<String, String> {
    let Some(number) = name.strip_prefix("+n").or(name.strip_prefix("+N")) else { return Ok(name.into()) };
    let host = number.parse().ok().and_then(|number: usize| given.get(number));
    let host = host.ok_or_else(|| format!("{} is none of the job's {} hosts", quoted(name), given.len()))?;
    Ok(host.name.clone())
}

/// `0-3`, `1:0,2`, `1:*`, or several such between semicolons. After a comma, `SOCKET:` begins another too.
fn pin(text: &str) -> Result<Pin, String> {
    let mut pin = Pin::new();
    for group in text.split(';') {
        let mut socket = None;
        for mut cores in group.split(',') {
            if let Some((number, rest)) = cores.split_once(':') {
                let number = number.trim_start_matches(['s', 'S']);
                socket =
                    Some(number.parse().map_err(|_| format!("{} is not a socket's number", quoted(number)))?);
                cores = rest;
            }
            pin.push(CoreRange { socket, cores: (cores != "*").then(|| cores.parse()).transpose()? });
        }
    }
    Ok(pin)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        let given = Hosts::from_list("a,b").unwrap().list;
        let range = |range: &CoreRange| {
            format!("{:?}{:?}", range.socket, range.cores.as_ref().map(|list| Vec::from_iter(list.numbers())))
        };
        let show = |RankFile { hosts, ranks }| {
            let rank = |(host, pin): &(usize, Pin)| {
                hosts.list[*host].name.clone() + &String::from_iter(pin.iter().map(range))
            };
            ranks.iter().map(rank).collect::<Vec<_>>().join(" ")
        };
        RankFile::parse(text, &given).map_or_else(|cause| cause, show)
    }

    #[test]
    fn a_file_as_people_type_it_reads_as_a_clean_one() {
        for text in [
            "rank 0=b slot=1:0-1\nrank 1=a slot=2\nrank 2=b\n",
            "\u{feff}# two hosts\r\n\r\nRANK 2 = b\r\n\trank 1=+n0  SLOT = 2 # alone\r\nrank0=+n1 slots=1 : 0-1",
        ] {
            assert_eq!(shown(text), "bSome(1)Some([0, 1]) aNoneSome([2]) b", "{text:?}");
        }
        assert_eq!(shown("rank 0=a slot=0:*;1:1,2"), "aSome(0)NoneSome(1)Some([1])Some(1)Some([2])");
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("rank 0=a\nrank 0=b", "line 2: rank 0 has been placed already"),
            ("rank 0=a\nrank 2=b", "it does not place rank 1"),
            ("# none", "it does not place rank 0"),
            ("a slots=2", "line 1: 'a slots=2' is not of the form"),
            ("rank 0=a slot=3-1", "line 1: '3-1' is not a list"),
            ("rank 0=+n2 slot=0", "line 1: '+n2' is none of the job's 2 hosts"),
            ("rank 0=-oOption", "line 1: '-oOption' is not a host's name"),
        ] {
            assert!(shown(text).starts_with(cause), "{}", shown(text));
        }
    }
}
