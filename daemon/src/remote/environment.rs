//! The variables that choose and tune a fabric. A remote shell passes none on, so they travel with the ticket.

use std::ffi::OsString;
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::options::RunOptions;

/// Ours, and those of libfabric, its providers and rdma-core.
const PREFIXES: [&str; 7] = ["OUTRIGGER_VERBS_", "FI_", "PSM", "HFI_", "IBV_", "MLX5_", "RDMAV_"];
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// What all daemons of a job find in their environment. A later entry overrides an earlier one.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FabricEnvironment(Vec<(OsString, OsString)>);

impl FabricEnvironment {
    /// Takes them from our own environment, and from the flags that set a variable for all ranks: other MPIs open
    /// the fabric in the ranks, so that is how users set these.
    pub fn of(options: &RunOptions) -> FabricEnvironment {
        let flags = options.first.export.iter().chain(&options.genv);
        let flags = flags.filter_map(|setting| Some((setting.name.clone(), setting.value.clone()?)));
        let is_wanted = |name: &OsString| {
            name == LIBRARY_PATH
                || PREFIXES.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
        };
        let interface = options.reach.interface.as_ref();
        let interface =
            interface.map(|interface| ("OUTRIGGER_INTERFACE".into(), interface.to_string().into()));
        FabricEnvironment(
            std::env::vars_os().chain(flags).filter(|(name, _)| is_wanted(name)).chain(interface).collect(),
        )
    }

    /// This host's own library path stays, behind that of the job.
    pub fn apply(&self, command: &mut Command) {
        for (name, value) in &self.0 {
            let is_more = |own: &OsString| name == LIBRARY_PATH && !own.is_empty() && own != value;
            match std::env::var_os(name).filter(is_more) {
                Some(own) if value.is_empty() => command.env(name, own),
                Some(own) => command.env(name, [value.clone(), own].join(":".as_ref())),
                None => command.env(name, value),
            };
        }
    }
}
