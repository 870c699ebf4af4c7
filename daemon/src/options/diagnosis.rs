//! The flags that decide what `mpiexec` tells of a job that is stuck.

use std::time::Duration;

use crate::job::{Oversight, seconds_or_none};
use crate::os::mpir;

#[derive(Debug, clap::Args)]
pub struct DiagnosisOptions {
    /// When --timeout passes, also print the stacks of all ranks
    #[arg(long, env = "OUTRIGGER_GET_STACK_TRACES", value_parser = clap::builder::BoolishValueParser::new())]
    pub get_stack_traces: bool,

    /// No effect: what the ranks are doing is always printed when --timeout passes
    #[arg(long)]
    report_state_on_timeout: bool,

    /// Say why the job is stuck once all its ranks have been blocked in MPI for so long; 0 for never
    #[arg(long, env = "OUTRIGGER_STALL_WARNING", value_name = "SECONDS", default_value = "30", value_parser = seconds_or_none)]
    stall_warning: Duration,
}

impl DiagnosisOptions {
    pub fn stall(&self) -> Option<Duration> {
        const SHORTEST: Duration = Duration::from_secs(1);

        (!self.stall_warning.is_zero()).then(|| self.stall_warning.max(SHORTEST))
    }

    pub fn oversight(&self) -> Oversight {
        Oversight { stall: self.stall(), holds_ranks: mpir::is_being_debugged() }
    }
}
