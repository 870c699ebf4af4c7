//! One rank of a job that measures. Rank 0 keeps the results.
//!
//! A round goes through all rows before the next starts, so that a row's rounds differ as much as the
//! machine does over the run.

use std::env;
use std::time::SystemTime;

use outrigger::World;
use outrigger_bench::results::{self, FORMAT, Key, Machine, Run, Settings, Skipped, VERSION};

use crate::bystanders::Bystanders;
use crate::cases::{self, Body, fault};
use crate::cli::{Launcher, Options, Part};
use crate::machine;
use crate::outputs::{print, say};
use crate::sampler::{Outcome, Sampler, Stop};

pub fn run(options: &Options) -> Result<(), String> {
    let mut world = outrigger::init().map_err(|cause| cause.to_string())?;
    let outcome = match (options.part, world.take_repaired()) {
        (Some(Part::Idle), _) => Ok(()),
        (_, Some(comm)) => fault::replace(&comm).map_err(|(Stop::Fail(cause) | Stop::Skip(cause))| cause),
        _ => take_part(&world, options),
    };
    world.finalize().map_err(|cause| cause.to_string()).and(outcome)
}

/// Only rank 0 returns an error. One that leaves the others waiting ends the job.
fn take_part(world: &World, options: &Options) -> Result<(), String> {
    let is_first = world.rank() == 0;
    let checked = if is_first && options.part.is_none() { check(world, options) } else { Ok(()) };
    let mut is_refused = u8::from(checked.is_err());
    world.broadcast(&mut is_refused, 0).map_err(|cause| cause.to_string())?;
    if is_refused == 1 {
        return checked;
    }
    match (measure(world, options), options.part) {
        (Err(Stop::Fail(cause) | Stop::Skip(cause)), _) => {
            say(format_args!("rank {}: {cause}", world.rank()));
            outrigger::abort(1)
        }
        _ if !is_first => Ok(()),
        (Ok(run), None) => options.outputs.write(&run),
        (Ok(run), Some(_)) => print(&run.to_json()),
    }
}

fn check(world: &World, options: &Options) -> Result<(), String> {
    if options.launcher != Launcher::default() {
        return Err(
            "under mpiexec, give -n, --nodes and --fabric to mpiexec, before the program's name".into()
        );
    }
    if world.size() < 2 {
        return Err("the job needs at least 2 ranks".into());
    }
    cases::check(options)?;
    options.outputs.check()
}

fn measure(world: &World, options: &Options) -> Outcome<Run> {
    let (machine, memory) = machine::survey(world)?;
    let (mut run, mut sampler) =
        (empty_run(options, machine), Sampler::new(world, options, options.memory.unwrap_or(memory))?);
    let mut keep = |key: &Key, outcome| {
        match outcome {
            Err(Stop::Fail(cause)) => return Err(Stop::Fail(format!("{key}: {cause}"))),
            _ if world.rank() > 0 => {}
            Ok(samples) => run.add_round(key, &samples),
            Err(Stop::Skip(reason)) => run.skip(Skipped { key: key.clone(), reason }),
        }
        Ok(())
    };
    let rows = cases::rows(options);
    let rounds = match options.part {
        None => 0..options.rounds,
        Some(Part::Round) => options.part_round..options.part_round + 1,
        Some(_) => 0..0,
    };
    let bystanders = Bystanders::watch(world)?;
    for round in rounds {
        for (place, row) in rows.iter().enumerate() {
            if let Body::Steps(steps) = row.body {
                sampler
                    .progress
                    .reach(round, format_args!("row {} of {}: {}", place + 1, rows.len(), row.key));
                keep(&row.key, steps(&mut sampler, &row.point))?;
            }
        }
    }
    let busy_cpus = bystanders.and_then(Bystanders::busy_cpus);
    for row in &rows {
        match (row.body, options.part) {
            (Body::Launch | Body::Repair, None) => {
                keep(&row.key, Err(Stop::Skip("it needs outrigger-bench to be started alone".into())))?
            }
            (Body::Recovery, None) if !world.is_fault_tolerant() => {
                keep(&row.key, Err(Stop::Skip("it needs mpiexec --with-ft ulfm".into())))?
            }
            (Body::Recovery, None | Some(Part::Recovery)) => {
                let deaths =
                    if options.part.is_some() { 1 } else { (options.rounds as usize).min(world.size() - 1) };
                let mut survivors = world.dup()?;
                (0..deaths).try_for_each(|_| keep(&row.key, fault::recover(&mut survivors)))?;
            }
            (Body::Repair, Some(Part::Repair)) => keep(&row.key, fault::repair(&world.dup()?))?,
            _ => {}
        }
    }
    run.machine.busy_cpus = busy_cpus;
    Ok(run)
}

fn empty_run(options: &Options, machine: Machine) -> Run {
    let describe = |(group, case): (&str, &cases::Case)| results::Case {
        name: case.name.into(),
        group: group.into(),
        about: case.about.into(),
    };
    Run {
        format: FORMAT.into(),
        version: VERSION,
        release: env!("CARGO_PKG_VERSION").into(),
        started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        label: options.label.clone(),
        machine,
        settings: Settings {
            arguments: arguments(),
            launched_itself: options.part.is_some(),
            rounds: options.rounds,
            seconds: options.time.as_secs_f64(),
            samples: options.samples,
            rate: options.rate,
            verifies_all: options.verify_all,
        },
        cases: cases::chosen(options).map(describe).collect(),
        rows: Vec::new(),
        skipped: Vec::new(),
    }
}

pub fn arguments() -> Vec<String> {
    env::args_os().skip(1).map(|argument| argument.to_string_lossy().into()).collect()
}
