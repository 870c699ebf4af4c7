//! The program `outrigger`: the launcher `mpiexec`, the node daemons, `outrigger status` and `outrigger check`.
//!
//! `mpiexec` is a job's *head*. It starts a daemon for each node, and decides how the job ends. Each daemon starts
//! its node's ranks, serves them through shared memory, and reaches the other daemons over a fabric.
//!
//! A module uses only those in the rows below its own:
//!
//! | modules | job |
//! | --- | --- |
//! | `cli`, `stand_in` | Reads the command line, and runs the command; plays the hosts of a simulated launch. |
//! | `srun`, `check` | Makes a job of tasks that Slurm or another launcher has started; tries a cluster's hosts and network. |
//! | `head`, `node` | A job's head, and its daemon on one node, which keeps the ranks' processes. |
//! | `standing`, `upstream` | The daemon that relays for all of a user's jobs on a node; a daemon's ways to its head. |
//! | `relay`, `remote`, `status` | Moves records between rings and lanes; starts daemons on other hosts; reports. |
//! | `options` | The flags of `mpiexec`. |
//! | `job` | What the head and a daemon tell each other. |
//! | `lanes`, `link` | Connections between daemons, and all other connections between Outrigger's own processes. |
//! | `os` | Processes, signals, CPUs and sockets on Linux. |
//! | `error`, `log` | Messages for people. |
#![warn(missing_docs)]

mod check;
mod cli;
mod error;
mod head;
mod job;
mod lanes;
mod link;
mod log;
mod node;
mod options;
mod os;
mod relay;
mod remote;
mod srun;
#[doc(hidden)]
pub mod stand_in;
mod standing;
mod status;
mod symbols;
mod upstream;

pub use cli::run;
