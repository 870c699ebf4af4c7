//! Which of a node's like cards, its *rails*, a process takes: one of those that are nearest to its processors. The
//! processes of a node take these in turn.

#![cfg_attr(not(any(feature = "ofi", feature = "verbs")), allow(dead_code, reason = "there is no device"))]

use std::fs;
use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity};

/// The index of the card for the process that has this `place` among those of the node.
pub fn pick(cards: &[String], place: usize) -> usize {
    if cards.len() < 2 {
        return 0;
    }
    let cpus = sched_getaffinity(None).unwrap_or_default();
    pick_in(Path::new("/sys"), cards, place, |cpu| cpu < CpuSet::MAX_CPU && cpus.is_set(cpu))
}

fn pick_in(system: &Path, cards: &[String], place: usize, may_run_on: impl Fn(usize) -> bool) -> usize {
    let folder = system.join("devices/system/node");
    let domains = numbered(&folder, "node");
    let is_ours =
        |domain| numbered(&folder.join(format!("node{domain}")), "cpu").into_iter().any(&may_run_on);
    let ours = Vec::from_iter(domains.iter().map(is_ours));
    let distance = |card: &String| {
        let row =
            fs::read_to_string(folder.join(format!("node{}/distance", domain_of(system, card)?))).ok()?;
        row.split_whitespace()
            .zip(&ours)
            .filter(|(_, ours)| **ours)
            .filter_map(|(far, _)| far.parse::<u32>().ok())
            .min()
    };
    let distances = Vec::from_iter(cards.iter().map(|card| distance(card).unwrap_or(u32::MAX)));
    let nearest =
        Vec::from_iter((0..cards.len()).filter(|&card| Some(&distances[card]) == distances.iter().min()));
    nearest[turn(place, nearest.len())]
}

/// The numbers of the entries whose names are `prefix` and a number, in order.
fn numbered(folder: &Path, prefix: &str) -> Vec<usize> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut numbers = Vec::from_iter(
        entries.filter_map(|entry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()),
    );
    numbers.sort_unstable();
    numbers
}

/// A card's NUMA domain. libfabric may add to its name, as in `efa_0-rdm`.
fn domain_of(system: &Path, card: &str) -> Option<usize> {
    let name = card.split('-').next()?;
    let read = |class| fs::read_to_string(system.join(format!("class/{class}/{name}/device/numa_node"))).ok();
    ["infiniband", "cxi", "net"].into_iter().find_map(read)?.trim().parse().ok()
}

/// Whose turn it is among `count`. Unlike the remainder, the sum of the digits also goes round when the processes of one
/// domain have every second or fourth place.
fn turn(place: usize, count: usize) -> usize {
    let quotients =
        std::iter::successors(Some(place), |rest| (count > 1 && *rest >= count).then(|| rest / count));
    quotients.sum::<usize>() % count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_process_takes_a_near_card_and_all_are_used() {
        let system = tempfile::tempdir().unwrap();
        let write = |path: String, text: &str| {
            let path = system.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        // Two sockets of two domains, of which the second has no card. The processors alternate.
        for (domain, row) in
            ["10 12 32 32\n", "12 10 32 32\n", "32 32 10 12\n", "32 32 12 10\n"].iter().enumerate()
        {
            write(format!("devices/system/node/node{domain}/distance"), row);
            (domain..16)
                .step_by(4)
                .for_each(|cpu| write(format!("devices/system/node/node{domain}/cpu{cpu}"), ""));
        }
        for (card, domain) in ["0\n", "0\n", "2\n", "2\n"].iter().enumerate() {
            write(format!("class/infiniband/efa_{card}/device/numa_node"), domain);
        }
        let cards = [0, 1, 2, 3].map(|card| format!("efa_{card}-rdm"));

        let mut users = [0; 4];
        for place in 0..16 {
            let card = pick_in(system.path(), &cards, place, |cpu| cpu == place);
            assert_eq!(card / 2, place % 4 / 2);
            users[card] += 1;
        }
        assert_eq!(users, [4; 4]);
        assert_eq!([0, 1, 2, 3].map(|place| pick_in(system.path(), &cards, place, |_| true)), [0, 1, 2, 3]);
    }

    #[test]
    fn places_that_lie_apart_still_take_turns() {
        assert_eq!([0, 2, 4, 6].map(|place| turn(place, 2)), [0, 1, 1, 0]);
        assert_eq!([0, 4, 8, 12].map(|place| turn(place, 4)), [0, 1, 2, 3]);
        assert_eq!(turn(7, 1), 0);
    }
}
