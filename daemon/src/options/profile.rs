//! The flag `--profile`.

use std::path::PathBuf;

use clap::Args;

#[derive(Debug, Args)]
pub struct ProfileOptions {
    /// Show where the time in MPI goes, and write that to FILE.html and FILE.json [default: PROGRAM-profile]
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true)]
    pub profile: Option<Option<PathBuf>>,
}
