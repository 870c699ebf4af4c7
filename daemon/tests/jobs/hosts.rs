//! Launching by a remote shell. Every "host" is this machine, reached by a script and over loopback.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::mpiexec::{Job, OUTRIGGER, Outcome, Process};

/// Runs `script` in each rank. The remote shell first runs `before`, with the host in `$1`.
pub fn across(flags: &str, before: &str, script: &str) -> Command {
    let remote = format!("{before}\nexport VIA=$VIA/$1; shift; exec sh -c \"exec $*\"");
    let mut command = Command::new(OUTRIGGER);
    command.args(["run", "--interface", "lo", "--remote-shell"]);
    command.arg(shlex::try_join(["sh", "-c", &remote, "remote"]).unwrap());
    command.args(flags.split(' ')).args(["sh", "-c", script]).stdin(Stdio::null());
    command
}

#[test]
fn many_hosts_are_reached_in_a_tree() {
    let script = "tr '\\0' '\\n' </proc/$PPID/environ | sed -n 's/^VIA=//p'";
    let outcome = Outcome::of(across("-H h[1-7],localhost --fan-out 2", "", script));
    let paths = ["/h1", "/h1/h2", "/h1/h3", "/h4", "/h4/h5", "/h4/h6", "/h4/h6/h7"];
    assert_eq!(outcome.expect(0, &[]).sorted_lines(), paths);
}

#[test]
fn the_settings_of_fabrics_reach_every_daemon() {
    let script =
        "tr '\\0' '\\n' </proc/$PPID/environ | grep -E '=/?(mine|flag)|INTERFACE' | LC_ALL=C sort | xargs";
    let login = "unset FI_A PSM3_B OUTRIGGER_VERBS_C UNRELATED; export LD_LIBRARY_PATH=/theirs";
    let mut job = across("-H a,b --fan-out 1 -x FI_D=flag --fabric tcp", login, script);
    job.envs(["FI_A", "PSM3_B", "OUTRIGGER_VERBS_C", "UNRELATED"].map(|name| (name, "mine")));
    job.env("LD_LIBRARY_PATH", "/mine");
    let expected = "FI_A=mine FI_D=flag LD_LIBRARY_PATH=/mine:/theirs OUTRIGGER_INTERFACE=lo \
                    OUTRIGGER_VERBS_C=mine PSM3_B=mine";
    assert_eq!(Outcome::of(job).expect(0, &[]).sorted_lines(), [expected; 2]);
}

#[test]
fn the_last_output_of_other_hosts_is_not_lost() {
    let outcome = Outcome::of(across("-H a:2,b:2", "", "seq 200000"));
    assert_eq!(outcome.expect(0, &[]).sorted_lines().len(), 800_000);
}

#[test]
fn a_host_that_cannot_be_reached_is_named_wherever_it_is_in_the_tree() {
    for host in ["h1", "h2", "h4"] {
        let before = format!("[ $1 = {host} ] && exit 255");
        let outcome = Outcome::of(across("-H h[1-4] --fan-out 1", &before, "echo ran"));
        let named = format!("can't start a daemon on {host}: sh exited with status 255");
        assert!(
            outcome.status == 1 && outcome.stderr.contains(&named) && outcome.stdout.is_empty(),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_silent_host_is_named_and_its_shell_is_ended() {
    let outcome = Outcome::of(across("-H b --launch-timeout 1", "exec sleep 1000", "true"));
    outcome.expect(1, &[&["no answer from b after 1 s"]]);
}

#[test]
fn a_signal_ends_a_launch() {
    let mut job = Job::start(&mut across("-H a,b", "[ $1 = b ] && echo >&2 && exec sleep 1000", "true"));
    job.child.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    job.head.signal(Signal::TERM);
    assert_eq!(job.finish().status, 143);
}

#[test]
fn what_is_wrong_on_the_way_to_a_host_is_said() {
    let said = |flags, before| Outcome::of(across(flags, before, "true")).stderr;
    assert!(said("-H a", "exec </dev/null").contains("a remote shell must pass that on"));
    assert!(said("-H a", "echo outrigger 0.0.0 | $2 $3; exit").contains("mpiexec is another version"));
    assert!(said("-H a --prefix /no/such", "").contains("on a: sh exited with status 127"));
    assert!(said("-H a --remote-shell no-such-shell", "").contains("can't run 'no-such-shell'"));
}

#[test]
fn a_daemon_outlives_whatever_started_it() {
    let script = "echo pids $(cut -d ' ' -f 4 /proc/$PPID/stat); [ $PMI_RANK = 0 ] && cat; true";
    let mut job = Job::start(across("-H a,b,c --fan-out 1", "", script).stdin(Stdio::piped()));
    let starters: Vec<Process> = job.announced(3).into_iter().flatten().collect();
    starters.iter().for_each(|starter| starter.signal(Signal::KILL));
    assert!(starters.iter().all(Process::ends));
    job.feed(b"still here".to_vec());
    assert_eq!(job.finish().expect(0, &[]).stdout, b"still here");
}

#[test]
fn callers_without_the_key_learn_nothing_and_hold_up_no_one() {
    let folder = tempfile::tempdir().unwrap();
    let gate = folder.path().join("gate");
    rustix::fs::mkfifoat(rustix::fs::CWD, &gate, 0o600.into()).unwrap();
    let job = Job::start(&mut across("-H a", &format!("cat {}", gate.display()), "echo ran"));
    let gate = fs::File::create(gate).unwrap();
    let call = || TcpStream::connect(("127.0.0.1", listening_port(job.child.id()))).unwrap();
    let (_silent, mut wrong) = (call(), call());
    wrong.write_all(&[7; 48]).unwrap();
    assert_eq!(wrong.read_to_end(&mut Vec::new()).unwrap(), 16, "a nonce, and no more");
    drop(gate);
    assert_eq!(job.finish().expect(0, &[]).stdout, b"ran\n");
}

fn listening_port(pid: u32) -> u16 {
    let files = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
    let files: Vec<_> = files.filter_map(|file| fs::read_link(file.ok()?.path()).ok()).collect();
    let table = fs::read_to_string("/proc/net/tcp").unwrap();
    let mut rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    let row =
        rows.find(|row| row[3] == "0A" && files.contains(&format!("socket:[{}]", row[9]).into())).unwrap();
    u16::from_str_radix(row[1].split_once(':').unwrap().1, 16).unwrap()
}
