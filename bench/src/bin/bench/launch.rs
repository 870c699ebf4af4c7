//! A run that launches itself. Each round is a job of its own, so that rounds differ in where their memory
//! and processes lie, as runs do. Each sample of a recovery, a repair or a launch is a job too.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use outrigger_bench::results::{Histogram, Run, new_histogram};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::cases::{self, Body};
use crate::cli::{Launcher, Options};
use crate::job::arguments;
use crate::progress::Progress;
use crate::sampler::{LEAST_SAMPLES, record};

/// This process's rank, if a launcher has started it.
pub fn rank() -> Option<u32> {
    env::var("OUTRIGGER_RANK").ok()?.parse().ok()
}

pub fn run(options: &Options) -> Result<(), String> {
    cases::check(options)?;
    options.outputs.check()?;
    let mut progress = Progress::new(!options.quiet, options.rounds);
    let mut run = results(options, "round", 0)?;
    run.settings.arguments = arguments();
    let outcome = (0..options.rounds).try_for_each(|round| {
        run.settings.rounds = round + 1;
        add_round(&mut run, options, round, &mut progress)
    });
    // The rounds before a failure are kept.
    options.outputs.write(&run).and(outcome)
}

fn add_round(run: &mut Run, options: &Options, round: u32, progress: &mut Progress) -> Result<(), String> {
    if round > 0 {
        progress.reach(round, "starting");
        let more = results(options, "round", round)?;
        run.machine.busy_cpus = [&*run, &more].iter().filter_map(|it| it.machine.busy_cpus).reduce(f32::max);
        more.rows.iter().for_each(|row| run.add_round(&row.key, &row.histogram()));
        more.skipped.into_iter().for_each(|skipped| run.skip(skipped));
    }
    for row in cases::rows(options).iter().filter(|row| !matches!(row.body, Body::Steps(_))) {
        let (mut samples, began) = (new_histogram(), Instant::now());
        let wants_more = |samples: &Histogram| match options.samples {
            Some(wanted) => samples.len() < wanted,
            None => samples.len() < LEAST_SAMPLES || began.elapsed() < options.time,
        };
        while wants_more(&samples) {
            progress.reach(round, &row.key);
            if let Body::Recovery | Body::Repair = row.body {
                let part = if let Body::Repair = row.body { "repair" } else { "recovery" };
                let recovery = results(options, part, round)?;
                samples += recovery.rows.first().ok_or("a job did not measure its recovery")?.histogram();
            } else {
                let began = Instant::now();
                job(options, "idle", round)?;
                record(&mut samples, began.elapsed().as_nanos() as i64, 1);
            }
        }
        run.add_round(&row.key, &samples);
    }
    Ok(())
}

fn results(options: &Options, part: &str, round: u32) -> Result<Run, String> {
    Run::parse(&job(options, part, round)?).map_err(|_| {
        "a job printed more than its results; a flag for mpiexec or a wrapper must not add to its output"
            .into()
    })
}

/// Runs this program as a job, with the same arguments, and returns what it prints.
fn job(options: &Options, part: &str, round: u32) -> Result<String, String> {
    let Launcher { ranks, nodes, fabric, flags } = &options.launcher;
    // The launcher would leave some nodes out.
    if let Some(nodes) = nodes.filter(|&nodes| ranks.is_some_and(|ranks| ranks < nodes)) {
        return Err(format!("--nodes {nodes} needs at least {nodes} ranks"));
    }
    let this = env::current_exe().map_err(|cause| format!("can't find this program: {cause}"))?;
    let beside = Some(this.with_file_name("outrigger")).filter(|path| path.is_file());
    let launcher =
        env::var_os("OUTRIGGER_PROGRAM").map(PathBuf::from).or(beside).unwrap_or("outrigger".into());
    let mut command = Command::new(&launcher);
    command.args(["run", "-n", &ranks.unwrap_or(nodes.unwrap_or(2).max(2)).to_string()]);
    command.args(nodes.map(|nodes| format!("--nodes={nodes}")));
    command.args(fabric.iter().map(|fabric| format!("--fabric={fabric}")));
    if matches!(part, "recovery" | "repair") {
        // The launcher's line about the planned death would only alarm.
        command.args(["--with-ft", "ulfm"]).stderr(Stdio::piped());
    } else {
        command.stderr(Stdio::inherit());
    }
    command
        .args(flags)
        .arg(this)
        .args(["--part", part, "--part-round", &round.to_string()])
        .args(env::args_os().skip(1));
    // The job must not go on loading the machine once this process is killed.
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
    let output = command.output().map_err(|cause| {
        format!("can't start {}: {cause}; set OUTRIGGER_PROGRAM to it", launcher.display())
    })?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(format!("a job of round {} failed ({})\n{said}", round + 1, output.status)
            .trim_end()
            .into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
