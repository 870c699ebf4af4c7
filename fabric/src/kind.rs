//! The fabrics that a user can ask for, and their names.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Which back end to open. It displays as, and is parsed from, its [name](FabricKind::name).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FabricKind {
    /// An RDMA card between the nodes that have one of the same kind, and else TCP.
    Auto,
    /// One TCP connection for each lane.
    Tcp,
    /// libfabric, with the provider that `FI_PROVIDER` picks. It needs the feature `ofi`.
    Ofi,
    /// InfiniBand or RoCE, through libibverbs. It needs the feature `verbs`.
    Verbs,
}

impl FabricKind {
    /// Every kind, whether or not it has been built in.
    pub const ALL: [FabricKind; 4] = [FabricKind::Auto, FabricKind::Tcp, FabricKind::Ofi, FabricKind::Verbs];

    /// The RDMA back ends that this build has.
    pub const BUILT_IN: &[FabricKind] = &[
        #[cfg(feature = "ofi")]
        FabricKind::Ofi,
        #[cfg(feature = "verbs")]
        FabricKind::Verbs,
    ];

    /// The name in lower case, as users write it.
    pub fn name(self) -> &'static str {
        match self {
            FabricKind::Auto => "auto",
            FabricKind::Tcp => "tcp",
            FabricKind::Ofi => "ofi",
            FabricKind::Verbs => "verbs",
        }
    }
}

impl fmt::Display for FabricKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl FromStr for FabricKind {
    type Err = &'static str;

    /// Takes a name in either case.
    fn from_str(text: &str) -> Result<FabricKind, Self::Err> {
        let found = FabricKind::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text));
        found.ok_or("the fabric must be auto, tcp, ofi or verbs")
    }
}
