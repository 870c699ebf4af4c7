//! The check that all ranks of a job have the same [job-wide](crate::base::settings::Setting::is_job_wide) settings. If they
//! did not, they would pick different algorithms for one collective.
//!
//! A rank that overrides anything sends its values to the processes before and after it. If any two ranks differ, then
//! so do two that follow each other, and one of those has sent. A job that overrides nothing sends nothing.

use outrigger_proto::Proc;
use outrigger_proto::record::Kind;
use outrigger_proto::route::URGENT;
use zerocopy::IntoBytes;

use super::Runtime;
use crate::base::process::fail;
use crate::base::settings::{SETTINGS, Setting, collectives, fix_job_wide};

fn job_wide() -> impl Iterator<Item = &'static Setting> {
    SETTINGS.into_iter().filter(|setting| setting.is_job_wide)
}

/// Fixes them, as the process joins its job.
pub(crate) fn announce(rt: &mut Runtime) {
    fix_job_wide();
    if collectives::is_any_overridden() {
        let (own, values) = (rt.process.proc.0, job_wide().map(Setting::get).collect::<Vec<_>>());
        for to in [own.wrapping_sub(1), own + 1].map(Proc) {
            if rt.process.restart.is_none() && rt.process.placement.originals().contains(&to.0) {
                rt.links.send(to, Kind::Settings as u8 | URGENT, &[values.as_bytes()]);
            }
        }
    }
}

/// Ends the job if another rank's values are not this one's.
#[cold]
pub(crate) fn compare(rt: &Runtime, from: Proc, values: &[u8]) {
    for (setting, &theirs) in job_wide().zip(values.as_chunks().0) {
        let (ours, theirs, rank) =
            (setting.get(), usize::from_ne_bytes(theirs), rt.process.placement.rank_of(from));
        if ours != theirs {
            let [ours, theirs] = [ours, theirs]
                .map(|value| setting.names.get(value).map_or_else(|| value.to_string(), ToString::to_string));
            let name = setting.name;
            fail(
                format_args!(
                    "{name} must be the same in all ranks, but is {ours} here and {theirs} in rank {rank}"
                ),
                1,
            );
        }
    }
}
