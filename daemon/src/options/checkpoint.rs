//! The flag that limits the memory of checkpoints.

use bytesize::ByteSize;

#[derive(Debug, clap::Args)]
pub struct CheckpointOptions {
    /// The most that the job's checkpoints take on each node, such as 512MiB or 40GB [default: half of its memory]
    #[arg(long, env = "OUTRIGGER_CHECKPOINT_MEMORY", value_name = "SIZE", value_parser = size)]
    pub checkpoint_memory: Option<u64>,
}

fn size(text: &str) -> Result<u64, &'static str> {
    text.parse().map(|ByteSize(bytes)| bytes).map_err(|_| "it must be a size, such as 512MiB or 40GB")
}
