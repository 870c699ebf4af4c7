//! How memory and time grow with the number of objects. Run it under `mpiexec` with at least two ranks:
//!
//! ```text
//! mpiexec -n 2 [--nodes 2] outrigger-scale [CASE...]
//! ```
//!
//! Each figure is that of the rank where it is worst.

mod churn;
mod live;
mod measure;
mod revoke;

use std::process::ExitCode;

use outrigger::{Comm, Result};

type Case = fn(&Comm) -> Result<()>;

/// Those that watch memory come first, before the others have left any to be used again.
const CASES: [(&str, Case); 6] = [
    ("dup-free", churn::dup_and_free),
    ("dup-revoke-free", churn::dup_revoke_and_free),
    ("session-revoke", revoke::session),
    ("windows", live::windows),
    ("pending", live::pending_constructors),
    ("communicators", live::communicators),
];

fn main() -> Result<ExitCode> {
    let world = outrigger::init()?;
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    let names = CASES.map(|(name, _)| name);
    let is_usable = world.size() >= 2 && wanted.iter().all(|name| names.contains(&name.as_str()));
    if is_usable {
        for (_, case) in
            CASES.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|other| other == name))
        {
            case(&world)?;
        }
    } else if world.rank() == 0 {
        eprintln!("usage: mpiexec -n 2 outrigger-scale [CASE...]\ncases: {}", names.join(" "));
    }
    world.finalize()?;
    Ok(if is_usable { ExitCode::SUCCESS } else { ExitCode::from(2) })
}
