//! The options that bear on `MPIX_Comm_repair`.

use clap::{Args, value_parser};

#[derive(Debug, Args)]
#[command(next_help_heading = "Replacing dead ranks")]
pub struct RepairOptions {
    /// How often each rank may be replaced
    #[arg(long, env = "OUTRIGGER_MAX_RESTARTS", value_name = "N", default_value = "10")]
    pub max_restarts: u32,

    /// Keep the last N hosts idle, for the ranks of nodes that die; on this machine, add N idle nodes
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=1024))]
    pub spare_nodes: Option<u32>,
}
