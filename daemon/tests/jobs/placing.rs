//! The flags that place and bind ranks, judged by the CPUs that the ranks find themselves on.
//!
//! These hold on any machine with two cores. The unit tests of the binding cover sockets, caches and threads.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::flags::{PLACE, lines};
use crate::mpiexec::{Outcome, shell};

type Cpus = BTreeSet<usize>;

const ALLOWED: &str = "sed -n 's/^Cpus_allowed_list:\\s*//p' /proc/self/status";

fn parse(list: &str) -> Cpus {
    let range = |range: &str| {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        low.parse::<usize>().unwrap()..=high.parse().unwrap()
    };
    list.trim().split(',').flat_map(range).collect()
}

#[track_caller]
fn bound(flags: &str) -> Vec<Cpus> {
    let found = lines(shell(flags, &format!("echo $PMI_RANK:$({ALLOWED})")));
    found.split(' ').map(|line| parse(line.split_once(':').unwrap().1)).collect()
}

fn allowed() -> Cpus {
    parse(str::from_utf8(&Command::new("sh").args(["-c", ALLOWED]).output().unwrap().stdout).unwrap())
}

/// The allowed CPUs that the kernel lists in `file` for the first of `cpus`, or all if it has no such file.
fn mates(cpus: &Cpus, file: &str) -> Cpus {
    let list = fs::read_to_string(format!("/sys/devices/system/cpu/cpu{}/{file}", cpus.first().unwrap()));
    list.map_or_else(|_| allowed(), |list| &parse(&list) & &allowed())
}

/// The first two cores, if there are two.
fn two_cores() -> Option<[Cpus; 2]> {
    let core = |cpus: &Cpus| mates(cpus, "topology/thread_siblings_list");
    (core(&allowed()) != allowed()).then(|| {
        let [first, second] = bound("-np 2 --map-by core").try_into().unwrap();
        assert!(first == core(&first) && second == core(&second) && first != second);
        [first, second]
    })
}

#[test]
fn each_way_to_name_a_core_binds_to_it() {
    let Some([first, second]) = two_cores() else { return };
    for flags in
        ["-bind-to core:1", "--cpus-per-proc 1", "--cpu-set 0,1", "--map-by slot:PE=1 --rank-by core"]
    {
        assert_eq!(bound(&format!("-np 2 {flags}")), [first.clone(), second.clone()], "{flags}");
    }
    assert_eq!(bound("-np 1 --cpus-per-proc 2"), [&first | &second]);
    assert_eq!(bound("-np 1 --cpu-set 1 --bind-to none"), std::slice::from_ref(&second));
    let [low, high] = [&first, &second].map(|core| *core.first().unwrap());
    assert_eq!(bound("-np 2 --map-by core:HWTCPUS"), [[low].into(), [high].into()]);
    assert_eq!(bound(&format!("-np 2 -bind-to user:{high},{low}")), [[high].into(), [low].into()]);
}

#[test]
fn ranks_are_bound_to_their_caches_and_sockets() {
    let (cache, socket) = ("cache/index3/shared_cpu_list", "topology/core_siblings_list");
    assert!(bound("-np 2 --bind-to l3cache").iter().all(|cpus| *cpus == mates(cpus, cache)));
    assert!(bound("-np 2 --npersocket 2").iter().all(|cpus| *cpus == mates(cpus, socket)));
    if two_cores().is_some() {
        assert!(bound("-np 2 --map-by l3cache").iter().all(|cpus| cpus.is_subset(&mates(cpus, cache))));
        assert!(bound("-np 2 --map-by socket:SPAN").iter().all(|cpus| cpus.is_subset(&mates(cpus, socket))));
    }
}

#[test]
fn a_rank_file_gives_each_rank_its_host_and_cores() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("ranks");
    let flags = |more: &str| format!("-launcher fork -H a,b {more} --rankfile {}", file.display());
    fs::write(&file, "# swapped\r\nrank 1=+n0 slot=0\r\n\r\nRank 0 = b slot=0:0\r\nrank 2=b\r\n").unwrap();
    assert_eq!(lines(shell(&flags(""), PLACE)), "0/3:0/2 1/3:0/1 2/3:1/2");
    Outcome::of(shell(&flags("-np 4"), "")).expect(2, &[&["it places 3 ranks, and the job has 4"]]);
    fs::write(&file, "rank 0=a slot=9999").unwrap();
    Outcome::of(shell(&flags(""), "")).expect(1, &[&["there is no core 9999"]]);
    if let Some([first, second]) = two_cores() {
        fs::write(&file, "rank 0=localhost slot=1\nrank 1=localhost slot=0-1\n").unwrap();
        let both = &first | &second;
        assert_eq!(bound(&format!("--map-by rankfile:FILE={}", file.display())), [second, both]);
        Outcome::of(shell(&flags("--cpu-set 0"), "")).expect(1, &[&["which --cpu-set leaves out"]]);
    }
}

#[test]
fn hosts_take_turns_or_get_one_rank_each() {
    let on_two = |flags| lines(shell(&format!("-launcher fork -H a:2,b:2 {flags}"), PLACE));
    assert_eq!(on_two("--pernode"), "0/2:0/1 1/2:0/1");
    for flag in ["--bynode", "-rr", "--rank-by node"] {
        assert_eq!(on_two(flag), "0/4:0/2 1/4:0/2 2/4:1/2 3/4:1/2");
    }
}

#[test]
fn a_star_is_a_slot_for_each_core_and_slots_can_be_a_limit() {
    let core = |&cpu: &usize| mates(&[cpu].into(), "topology/thread_siblings_list");
    let cores = BTreeSet::from_iter(allowed().iter().map(core)).len();
    assert_eq!(lines(shell("-H localhost:*", "[ $PMI_RANK != 0 ] || echo $PMI_SIZE")), cores.to_string());
    let flags = |ranks| format!("-np {ranks} --map-by slot:NOOVERSUBSCRIBE");
    Outcome::of(shell(&flags(cores), "")).expect(0, &[]);
    Outcome::of(shell(&flags(cores + 1), "")).expect(2, &[&["NOOVERSUBSCRIBE"]]);
}

#[test]
fn the_layout_is_shown_on_request() {
    let shown = |flags| {
        let outcome =
            Outcome::of(shell(&format!("-launcher fork -H a:2,b,c -np 3 --bind-to none {flags}"), ""));
        (String::from_utf8(outcome.stdout).unwrap(), outcome.stderr.lines().count())
    };
    let map = "Map\n  a (node 0)\n    rank 0: sh, not bound\n    rank 1: sh, not bound\n  \
               b (node 1)\n    rank 2: sh, not bound\n";
    assert_eq!(shown("--display-map"), (map.into(), 0));
    assert_eq!(shown("--display map,bind"), (map.into(), 5));
    assert_eq!(shown("-v"), (String::new(), 5));
    assert_eq!(shown("--display-allocation").0, "Allocation\n  a slots=2\n  b slots=1\n  c slots=1\n");
    assert_eq!(shown("-print-rank-map").0, "(a:0,1)\n(b:2)\n");
}

#[test]
fn the_reported_bindings_are_those_of_the_rank_and_the_daemon() {
    let script = "for pid in $$ $PPID; do sed -n 's/^Cpus_allowed_list:\\s*//p' /proc/$pid/status; done";
    // The daemon binds itself after starting its ranks, and before it passes on any input.
    let command = shell("--report-bindings --daemon-core last --bind-to hwthread", &format!("cat; {script}"));
    let outcome = Outcome::of(command);
    if outcome.stderr.contains("the only core") {
        return assert_eq!(outcome.status, 1);
    }
    let lists: Vec<_> = str::from_utf8(&outcome.stdout).unwrap().lines().collect();
    let reported: Vec<_> = outcome.stderr.lines().filter_map(|line| line.rsplit(' ').next()).collect();
    outcome.expect(0, &[&["rank 0 on", "bound to CPU "], &["the daemon on", "bound to CPU"]]);
    assert!(lists == reported && lists[0] != lists[1], "{outcome:?}");
}
