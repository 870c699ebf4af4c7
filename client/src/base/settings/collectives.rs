//! The settings by which a site overrides the table of collectives, and the others that steer those.

use std::sync::atomic::AtomicUsize;

use super::{Setting, Topic};

/// A row that a site puts at the top of one collective's entry in the table.
pub struct Override {
    /// 0 leaves the choice to the table.
    pub algorithm: Setting,
    min_bytes: Setting,
    max_bytes: Setting,
}

impl Override {
    #[inline(always)]
    pub fn is_set(&self) -> bool {
        self.algorithm.get() != 0
    }

    /// The name of the algorithm for a call of this length.
    pub fn choice(&self, bytes: usize) -> Option<&'static str> {
        (self.min_bytes.get()..=self.max_bytes.get())
            .contains(&bytes)
            .then(|| self.algorithm.names[self.algorithm.get()])
    }
}

const fn job_wide(name: &'static str, meaning: &'static str, most: usize, value: usize) -> Setting {
    let (range, value) = (0..=most, AtomicUsize::new(value));
    Setting { name, meaning, topic: Topic::Collectives, range, names: &[], is_job_wide: true, value }
}

macro_rules! overrides {
    ($barrier:ident $barrier_name:literal: $($barrier_word:literal)+; $($row:ident $name:literal: $($word:literal)+;)*) => {
        overrides!(@row $barrier $barrier_name $($barrier_word)+);
        $(overrides!(@row $row $name $($word)+);)*

        /// All settings of this module. A barrier has no length to go by.
        pub(super) static ALL: [&Setting; 4 + 3 * [$($name),*].len()] = [
            &ALLTOALL_PEERS,
            &NUMA_DOMAIN,
            &TREE_RADIX,
            &$barrier.algorithm,
            $(&$row.algorithm, &$row.min_bytes, &$row.max_bytes,)*
        ];

        /// Whether this rank may pick otherwise than the built-in table.
        pub fn is_any_overridden() -> bool {
            TREE_RADIX.get() != 0 || $barrier.is_set() $(|| $row.is_set())*
        }
    };
    (@row $row:ident $name:literal $($word:literal)+) => {
        pub static $row: Override = Override {
            algorithm: Setting {
                names: &["auto", $($word),+],
                ..job_wide(
                    concat!($name, "_algorithm"),
                    concat!("The algorithm for ", $name, ", counting from 0: auto", $(", ", $word),+),
                    [$($word),+].len(),
                    0,
                )
            },
            min_bytes: job_wide(
                concat!($name, "_min_bytes"),
                concat!("The least length for which ", $name, "_algorithm holds"),
                usize::MAX,
                0,
            ),
            max_bytes: job_wide(
                concat!($name, "_max_bytes"),
                concat!("The greatest length for which ", $name, "_algorithm holds"),
                usize::MAX,
                usize::MAX,
            ),
        };
    };
}

overrides! {
    BARRIER "barrier": "boards" "tree" "dissemination";
    BCAST "bcast": "shared_tree" "node_aware" "scatter_allgather" "tree";
    GATHER_SCATTER "gather_scatter": "tree" "linear";
    ALLGATHER "allgather": "boards" "shared_memory" "node_aware" "bruck" "ring";
    ALLTOALL "alltoall": "node_aware" "bruck" "linear";
    REDUCE "reduce": "shared_ring" "shared_tree" "node_aware" "tree";
    ALLREDUCE "allreduce": "boards" "shared_ring" "shared_tree" "tree" "recursive_doubling" "ring" "recursive_halving";
    REDUCE_SCATTER "reduce_scatter": "node_aware" "pairwise" "allreduce" "reduce_then_scatter";
    SCAN "scan": "node_aware" "recursive_doubling";
}

pub static TREE_RADIX: Setting = job_wide(
    "tree_radix",
    "The radix of trees for short messages and in shared memory, rounded up to a power of two; 0 leaves it to the table",
    256,
    0,
);

pub static ALLTOALL_PEERS: Setting = Setting {
    range: 1..=usize::MAX,
    is_job_wide: false,
    ..job_wide("alltoall_peers", "The most ranks with which an all-to-all has blocks in flight", 0, 64)
};

pub static NUMA_DOMAIN: Setting = Setting {
    is_job_wide: false,
    ..job_wide(
        "numa_domain",
        "This rank's NUMA domain for collectives, counting from 1; 0 finds it from the rank's binding",
        u16::MAX as usize,
        0,
    )
};
