//! `outrigger check`. Every "host" is this machine, reached by a script and over loopback.

use std::io::Read;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::mpiexec::{Job, OUTRIGGER, Outcome};

/// The remote shell first runs `before`, with the host in `$1`, and the hosts on the way there in `$VIA`.
fn check(flags: &str, before: &str) -> Command {
    let remote = format!("{before}\nexport VIA=$VIA/$1; shift; exec sh -c \"exec $*\"");
    let mut command = Command::new(OUTRIGGER);
    command.arg("check").args(flags.split(' ')).stdin(Stdio::null());
    command.env("OUTRIGGER_INTERFACE", "lo").env("OUTRIGGER_FABRIC", "tcp");
    command.arg("--remote-shell").arg(shlex::try_join(["sh", "-c", &remote, "remote"]).unwrap());
    command
}

/// It ends with `status`, and its report has all of `parts`.
#[track_caller]
fn expect(command: Command, status: i32, parts: &[&str]) -> String {
    let outcome = Outcome::of(command);
    let report = String::from_utf8(outcome.stdout).unwrap();
    let is_right = outcome.status == status && parts.iter().all(|part| report.contains(part));
    assert!(is_right, "status {}, with:\n{report}{}", outcome.status, outcome.stderr);
    report
}

#[test]
fn each_pair_of_nodes_is_timed() {
    let parts = ["tcp     lo    3 ", "All is well: 3 hosts, 3 of 3 pairs timed."];
    let report = expect(check("--nodes 3 --all", ""), 0, &parts);
    let pairs: Vec<_> = report.lines().filter(|line| line.matches("(node ").count() == 2).collect();
    assert_eq!(pairs.len(), 3, "{report}");
    for pair in pairs {
        assert!(pair.split_whitespace().rev().take(2).all(|figure| figure.parse::<f64>().is_ok()), "{pair}");
    }
}

#[test]
fn one_host_has_no_pairs() {
    expect(check("-H localhost", ""), 0, &["All is well on this one host"]);
}

#[test]
fn bad_hosts_hide_neither_each_other_nor_the_good_ones() {
    let before = "case $1 in
        down) echo 'no route to host' >&2; exit 255;;
        bare) exec sh -c /no/such/outrigger;;
        old) echo outrigger 0.0.0 | $2 $3; exit;;
        tight) ulimit -n 60;;
    esac";
    let parts = [
        "1 host can't be reached:\n    down: sh exited with status 255: no route to host\n",
        "1 host can't run outrigger:\n    bare: ",
        "1 host can't join with another version:\n    old: ",
        "1 host may open too few files:\n    tight: the limit is 60,",
        "Problems were found: 6 hosts, 3 of 15 pairs timed.",
    ];
    expect(check("-H down,a,bare,localhost,old,tight", before), 1, &parts);
}

#[test]
fn a_silent_host_is_given_up() {
    let parts = ["can't be reached:\n    b: no answer after 1 s\n", "tcp     lo    1      localhost"];
    expect(check("-H localhost,b --launch-timeout 1", "exec sleep 1000"), 1, &parts);
}

#[test]
fn pairs_that_cannot_connect_are_laid_to_their_common_host() {
    // It has descriptors for the lanes to only some of its peers.
    let command = check("-H h[1-9] --pair-timeout 3", "[ $1 = h1 ] && ulimit -n 20");
    expect(command, 1, &["can't connect:\n    h1 with h"]);
}

#[test]
fn hosts_that_cannot_start_each_other_are_found() {
    let before = "[ -n \"$VIA\" ] && exit 255";
    let parts = ["as in a job this large:\n    b: sh exited with status 255", "1 of 1 pair timed"];
    expect(check("-H a,b --fan-out 1", before), 1, &parts);
    expect(check("-H a,b --fan-out 1", ""), 0, &["All is well"]);
}

#[test]
fn a_missing_interface_or_fabric_is_named_for_each_host() {
    let parts = ["2 hosts can't use the interface", "a: no interface that is up has an address on nonesuch"];
    expect(check("-H a,localhost --interface nonesuch", ""), 1, &parts);
    let mut command = check("-H a,localhost --fabric verbs", "");
    command.env("OUTRIGGER_VERBS_DEVICE", "nonesuch");
    expect(command, 1, &["2 hosts can't open the fabric", "verbs can't be used"]);
}

#[test]
fn a_bad_list_of_hosts_is_refused() {
    Outcome::of(check("-H a[2-1]", "")).expect(2, &[&["has a bad range"]]);
}

#[test]
fn a_signal_ends_a_check() {
    let mut job = Job::start(&mut check("-H a", "echo >/proc/$PPID/fd/2; exec sleep 1000"));
    job.child.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    job.head.signal(Signal::TERM);
    assert_eq!(job.finish().status, 143);
}

#[cfg(feature = "ofi")]
#[test]
fn pairs_are_timed_on_libfabric() {
    let mut command = check("--nodes 2 --fabric ofi", "");
    command.env("FI_PROVIDER", "tcp");
    let report = expect(command, 0, &["All is well: 2 hosts, 1 of 1 pair timed."]);
    assert!(!report.lines().any(|line| line.starts_with("tcp ")), "{report}");
}
