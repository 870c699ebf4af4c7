//! How memory and time grow with the number of objects. Run it under `mpiexec` with at least two ranks:
//!
//! ```text
//! mpiexec -n 2 [--nodes 2] outrigger-scale [CASE...]
//! ```
//!
//! Each figure is that of the rank where it is worst.

mod churn;
mod faults;
mod flood;
mod live;
mod measure;
mod revoke;

use std::process::ExitCode;

use outrigger::{Comm, Result};

type Case = fn(&Comm) -> Result<()>;

/// Those that watch memory come first, before the others have left any to be used again.
const CASES: [(&str, Case); 7] = [
    ("dup-free", churn::dup_and_free),
    ("dup-revoke-free", churn::dup_revoke_and_free),
    ("flood", flood::flood),
    ("session-revoke", revoke::session),
    ("windows", live::windows),
    ("pending", live::pending_constructors),
    ("communicators", live::communicators),
];

/// These run only when named. They need several nodes, and the last needs `--with-ft ulfm`.
const FAULTS: [(&str, Case); 3] = [
    ("revoke-storm", faults::revoke_storm),
    ("revoke-behind-payload", faults::revoke_behind_payload),
    ("daemon-deaths", faults::daemon_deaths),
];

fn main() -> Result<ExitCode> {
    let world = outrigger::init()?;
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    let names = Vec::from_iter(CASES.iter().chain(&FAULTS).map(|&(name, _)| name));
    let is_usable = world.size() >= 2 && wanted.iter().all(|name| names.contains(&name.as_str()));
    if is_usable {
        let is_named = |(name, _): &&(&str, Case)| wanted.iter().any(|other| other == name);
        let usual = CASES.iter().filter(|case| wanted.is_empty() || is_named(case));
        for (_, case) in usual.chain(FAULTS.iter().filter(is_named)) {
            case(&world)?;
        }
    } else if world.rank() == 0 {
        eprintln!("usage: mpiexec -n 2 outrigger-scale [CASE...]\ncases: {}", names.join(" "));
    }
    world.finalize()?;
    Ok(if is_usable { ExitCode::SUCCESS } else { ExitCode::from(2) })
}
