//! What the launch of a large job costs its head, its daemons and one node, by default with 10,000 hosts of 256 ranks.
//!
//! The head is a real `mpiexec`, and the last host is a real node, whose ranks start MPI. The others are
//! threads with a daemon's real links. The head needs two descriptors for each. `docs/performance.md` has the figures.
//!
//! Usage: `large_launch [HOSTS [RANKS_EACH]]`

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::os::unix::process::parent_id;
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

use outrigger_daemon::stand_in::{self, HEARTBEATS};
use rustix::process::{Pid, Signal, kill_process};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The size of the ranks' environment, as on a cluster with some modules loaded.
const ENVIRONMENT: usize = 32 << 10;

/// It is also the job's `mpiexec`, daemon, remote shell and program.
fn main() -> Result<ExitCode> {
    let words: Vec<_> = env::args().skip(1).collect();
    let number = |index: usize, default| words.get(index).map_or(Ok(default), |word| word.parse::<usize>());
    match words.first().map(String::as_str) {
        Some("run" | "daemon") => return Ok(outrigger_daemon::run(env::args_os())),
        Some("hosts") => stand_in::play_hosts(number(1, 1)?)?,
        Some("rank") => be_a_rank()?,
        _ => measure(number(0, 10_000)?, number(1, 256)?)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn be_a_rank() -> Result<()> {
    let _world = outrigger::init()?;
    println!("started {} {}", std::process::id(), parent_id());
    loop {
        std::thread::park();
    }
}

/// A field of a file in `/proc/PID`.
fn kibibytes(pid: u64, file: &str, field: &str) -> Result<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(value.ok_or("the field is missing")?.parse()?)
}

fn measure(hosts: usize, each: usize) -> Result<()> {
    let own = env::current_exe()?;
    let mut head = Command::new(&own)
        .args(["run", "--interface", "lo", "--fabric", "tcp", "--launch-timeout", "600", "--grace", "0"])
        // Two cores need longer for all hosts than each host would for itself.
        .args(["--lease", "600", "--heartbeat", "15"])
        .args(["-H", &format!("host[2-{hosts}]:{each},localhost:{each}")])
        .args(["--remote-shell", &format!("'{}' hosts {each}", own.display())])
        .arg(&own)
        .arg("rank")
        .env_clear()
        .env("MODULES", "x".repeat(ENVIRONMENT))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(head.stdout.take().ok_or("it has a pipe")?).lines();
    let (mut carried, mut ranks, mut memory) = (Vec::new(), Vec::new(), None);
    while carried.len() < hosts - 1 || memory.is_none() {
        let line = lines.next().ok_or("the job has ended early")??;
        let (kind, numbers) = line.split_once(' ').ok_or("a line has no numbers")?;
        let numbers = numbers.split(' ').map(str::parse).collect::<std::result::Result<Vec<u64>, _>>()?;
        if kind == "carried" { &mut carried } else { &mut ranks }.push(numbers);
        if ranks.len() == each && memory.is_none() {
            let (daemon, share) = (ranks[0][1], |pid| kibibytes(pid, "smaps_rollup", "Pss:"));
            let all = ranks.iter().map(|pids| pids[0]).chain([daemon]).map(share).sum::<Result<u64>>()?;
            memory = Some((all, kibibytes(daemon, "status", "VmHWM:")?));
        }
    }
    let head_memory = kibibytes(head.id().into(), "status", "VmHWM:")?;
    kill_process(Pid::from_child(&head), Signal::TERM)?;
    lines.for_each(drop);
    head.wait()?;

    println!("{hosts} hosts with {each} ranks each\n");
    println!("| | frames of the head | its bytes | frames of the busiest daemon | its bytes |");
    println!("| --- | ---: | ---: | ---: | ---: |");
    for (phase, (name, times)) in
        [("launch", 1), ("one heartbeat", HEARTBEATS), ("end", 1)].into_iter().enumerate()
    {
        let column = |column: usize| {
            let before =
                move |marks: &[u64]| phase.checked_sub(1).map_or(0, |before| marks[4 * before + column]);
            carried.iter().map(move |marks| marks[4 * phase + column] - before(marks))
        };
        let [frames, bytes] = [0, 1].map(|at| column(at).sum::<u64>() / times);
        let [most_frames, most_bytes] = [2, 3].map(|at| column(at).max().unwrap_or(0) / times);
        println!("| {name} | {frames} | {bytes} | {most_frames} | {most_bytes} |");
    }
    let (node, daemon) = memory.unwrap_or_default();
    println!(
        "\nKiB of the head at its largest: {head_memory}; of the daemon: {daemon}; of the node with its ranks: {node}"
    );
    Ok(())
}
