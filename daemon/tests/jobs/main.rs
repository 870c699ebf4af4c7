//! The launcher and the daemons with real processes: shell commands, and a small rank of our own.

mod attaching;
mod check;
mod endings;
mod fabrics;
mod flags;
#[expect(dead_code, reason = "no input is damaged here")]
#[path = "../../../proto/tests/fuzz/tools.rs"]
mod fuzz;
mod hosts;
mod launch_tree;
mod launching;
mod leftovers;
mod limits;
mod mpiexec;
mod output;
mod overload;
mod placing;
mod rank;
mod schedulers;
mod scribbling;
mod signals;
mod slurm;
mod standing;
mod standing_load;
mod status;
mod streams;
mod traffic;
mod venue;
