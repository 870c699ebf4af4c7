//! Lists of hosts as users and schedulers write them.

use std::collections::HashMap;
use std::path::Path;

use crate::options::MAX_RANKS;
use crate::options::text_file::{self, quoted};
use crate::os::Machine;

const MAX_HOSTS: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// As the remote shell takes it, so perhaps with a user's name.
    pub name: String,
    /// The ranks that it gets before the next host gets any.
    pub slots: u32,
    pub max_slots: Option<u32>,
}

/// Hosts in the order of their first mention. A further mention adds its slots.
#[derive(Clone, Default)]
pub struct Hosts {
    pub list: Vec<Host>,
    /// By name in lower case.
    places: HashMap<String, usize>,
}

impl Hosts {
    /// `a,b:4,node[01-16]:8`
    pub fn from_list(list: &str) -> Result<Hosts, String> {
        let mut hosts = Hosts::default();
        split_list(list).try_for_each(|entry| hosts.add_entry(entry))?;
        hosts.or_none()
    }

    pub fn from_file(path: &Path) -> Result<Hosts, String> {
        Hosts::from_text(&text_file::read(path)?)
    }

    /// From Slurm's list of nodes, and its counts of tasks for them, such as `4(x2),1`.
    pub fn from_slurm(nodes: &str, tasks: &str) -> Result<Hosts, String> {
        let mut hosts = Hosts::from_list(nodes)?;
        let mut rest = hosts.list.iter_mut();
        for run in tasks.split(',') {
            let (slots, times) =
                run.strip_suffix(')').and_then(|run| run.split_once("(x")).unwrap_or((run, "1"));
            let slots = count(slots)?;
            rest.by_ref().take(count(times)? as usize).for_each(|host| host.slots = slots);
        }
        Ok(hosts)
    }

    /// From names, each followed by its slots.
    pub fn from_pairs<'a>(mut words: impl Iterator<Item = &'a str>) -> Result<Hosts, String> {
        let mut hosts = Hosts::default();
        while let Some(name) = words.next() {
            hosts.add(Host {
                name: name.into(),
                slots: count(words.next().unwrap_or_default())?,
                max_slots: None,
            })?;
        }
        hosts.or_none()
    }

    pub fn merge(mut self, more: Hosts) -> Result<Hosts, String> {
        more.list.into_iter().try_for_each(|host| self.add(host).map(drop)).map(|()| self)
    }

    pub fn from_text(text: &str) -> Result<Hosts, String> {
        let mut hosts = Hosts::default();
        text_file::for_each_entry(text, |entry| hosts.add_entry(entry))?;
        hosts.or_none()
    }

    fn or_none(self) -> Result<Hosts, String> {
        if self.list.is_empty() { Err("it names no host".into()) } else { Ok(self) }
    }

    /// `NAME`, `NAME:SLOTS`, or `NAME slots=SLOTS max_slots=MOST`.
    fn add_entry(&mut self, entry: &str) -> Result<(), String> {
        let entry = text_file::close_up(entry, &["=", ":"]);
        let mut words = entry.split_whitespace();
        let (pattern, mut slots) = split_slots(words.next().unwrap_or_default())?;
        let mut max_slots = None;
        for word in words {
            let (key, value) = word.split_once('=').unwrap_or_default();
            let setting = match key.to_ascii_lowercase().as_str() {
                "slots" | "cpu" | "count" => &mut slots,
                "max_slots" | "max-slots" => &mut max_slots,
                _ => return Err(format!("{} is neither slots=N nor max_slots=N", quoted(word))),
            };
            if setting.replace(slot_count(value)?).is_some() {
                return Err(format!("{} repeats a count", quoted(word)));
            }
        }
        let slots = slots.or(max_slots).unwrap_or(1);
        if max_slots.is_some_and(|most| most < slots) {
            return Err("max_slots is less than slots".into());
        }
        expand(pattern)?.into_iter().try_for_each(|name| self.add(Host { name, slots, max_slots }).map(drop))
    }

    /// Returns the host's place in the list.
    pub fn add(&mut self, host: Host) -> Result<usize, String> {
        // A name is an argument of the remote shell, which must not take it for an option.
        let is_plain = |sign: char| sign.is_ascii_alphanumeric() || "-_.@:%".contains(sign);
        if !host.name.starts_with(|first| is_plain(first) && first != '-') || !host.name.chars().all(is_plain)
        {
            return Err(format!("{} is not a host's name", quoted(&host.name)));
        }
        let place = *self.places.entry(host.name.to_ascii_lowercase()).or_insert(self.list.len());
        match self.list.get_mut(place) {
            Some(known) => {
                known.slots = known.slots.saturating_add(host.slots);
                known.max_slots = known.max_slots.zip(host.max_slots).map(|(a, b)| a.saturating_add(b));
            }
            None if place == MAX_HOSTS => return Err(too_many()),
            None => self.list.push(host),
        }
        Ok(place)
    }
}

fn too_many() -> String {
    format!("there are more than {MAX_HOSTS} hosts")
}

fn count(text: &str) -> Result<u32, String> {
    let count = text.parse().ok().filter(|count| (1..=MAX_RANKS).contains(count));
    count.ok_or_else(|| format!("{} is not a count from 1 to {MAX_RANKS}", quoted(text)))
}

/// `*` and `auto` stand for a host's cores, which are taken to be as many as those here.
fn slot_count(text: &str) -> Result<u32, String> {
    match text == "*" || text.eq_ignore_ascii_case("auto") {
        true => Machine::here().map(|machine| machine.cores.len() as u32).map_err(|error| error.to_string()),
        false => count(text),
    }
}

/// Splits at the commas outside brackets.
fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let separates = move |sign| {
        inside = sign == '[' || inside && sign != ']';
        sign == ',' && !inside
    };
    list.split(separates).map(str::trim).filter(|entry| !entry.is_empty())
}

/// An IPv6 address has slots only if it stands in brackets.
fn split_slots(word: &str) -> Result<(&str, Option<u32>), String> {
    let (name, slots) = match word.rsplit_once(':') {
        Some((name, slots)) if name.ends_with(']') || !name.contains(':') => (name, Some(slot_count(slots)?)),
        _ => (word, None),
    };
    let address = name.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
    Ok((address.filter(|address| address.contains(':')).unwrap_or(name), slots))
}

/// `r[1-2]n[08-10,15]` stands for eight names.
fn expand(pattern: &str) -> Result<Vec<String>, String> {
    let bad = || format!("{} has a bad range", quoted(pattern));
    let mut pieces = pattern.split('[');
    let mut names = vec![pieces.next().unwrap_or_default().to_owned()];
    for piece in pieces {
        let (ranges, tail) = piece.split_once(']').ok_or_else(bad)?;
        let mut endings = Vec::new();
        for range in ranges.split(',') {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let bounds = low.parse::<u32>().ok().zip(high.parse().ok());
            let (first, last) = bounds.filter(|(first, last)| first <= last).ok_or_else(bad)?;
            if (endings.len() + (last - first) as usize + 1) * names.len() > MAX_HOSTS {
                return Err(too_many());
            }
            let width = low.len().min(20);
            endings.extend((first..=last).map(|number| format!("{number:0width$}{tail}")));
        }
        names = names.iter().flat_map(|name| endings.iter().map(move |end| format!("{name}{end}"))).collect();
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(hosts: Result<Hosts, String>) -> String {
        let show = |host: &Host| format!("{}*{}", host.name, host.slots);
        hosts.map_or_else(|cause| cause, |hosts| hosts.list.iter().map(show).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn a_file_as_people_type_it_reads_as_a_clean_one() {
        for text in [
            "a slots=4\nb:2\nc\n",
            "\u{feff}# rack 1\r\n\r\n\ta\tSLOTS = 4 # new\r\n  b : 2\r\n \r\nc",
            "a:3\rb max_slots=2\rA\rc\r",
            "a\u{a0}slots=4 max-slots=8\nb\nb\nc#\n",
        ] {
            assert_eq!(shown(Hosts::from_text(text)), "a*4 b*2 c*1", "{text:?}");
        }
    }

    #[test]
    fn a_bad_line_is_named_by_its_number() {
        for (line, cause) in [
            ("b slots=four", "'four' is not a count"),
            ("b:0", "'0' is not a count"),
            ("b 4", "'4' is neither"),
            ("b:2 slots=3", "'slots=3' repeats"),
            ("b slots=3 max_slots=2", "max_slots is less"),
            ("-oOption", "'-oOption' is not a host's name"),
            ("b;c", "'b;c' is not a host's name"),
            (":4", "'' is not a host's name"),
            ("b[2-1]", "'b[2-1]' has a bad range"),
            ("b[1-4000000000]", "there are more than 65536"),
        ] {
            let said = shown(Hosts::from_text(&format!("# hosts\r\na\r\n\r\n{line}\r\n")));
            assert!(said.starts_with(&format!("line 4: {cause}")), "{said}");
        }
        assert_eq!(shown(Hosts::from_text("# none\n")), "it names no host");
    }

    #[test]
    fn lists_take_slots_users_addresses_and_ranges() {
        assert_eq!(shown(Hosts::from_list("a, me@b:3,a,")), "a*2 me@b*3");
        assert_eq!(
            shown(Hosts::from_list("fd00::1,[fd00::2]:4,10.0.0.1:2")),
            "fd00::1*1 fd00::2*4 10.0.0.1*2"
        );
        assert_eq!(shown(Hosts::from_list("r[1-2]n[09-10]:2")), "r1n09*2 r1n10*2 r2n09*2 r2n10*2");
    }

    #[test]
    fn slurm_counts_tasks_in_runs() {
        assert_eq!(shown(Hosts::from_slurm("n[1-2,7],gpu", "4(x2),1,2")), "n1*4 n2*4 n7*1 gpu*2");
    }
}
