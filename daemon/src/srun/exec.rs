//! `outrigger exec`: becomes a task's program, with the variables by which `mpiexec` has a rank load Outrigger in
//! place of the MPI that it was built with.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use clap::Args;
use outrigger_loader::{refusal, task};

use crate::job::Abi;
use crate::log::complain;
use crate::node::Replacer;

/// Run a program that was built with another MPI on Outrigger, as a task of srun or of another launcher
#[derive(Debug, Args)]
pub struct ExecOptions {
    /// The ABI to serve where the program's libraries do not tell [default: auto]
    #[arg(long, env = "OUTRIGGER_ABI", ignore_case = true)]
    abi: Option<Abi>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Returns only if the program does not run, with the status that a shell would give.
pub fn run(options: &ExecOptions) -> io::Result<u8> {
    let variables: HashMap<_, _> = std::env::vars_os().collect();
    let given = |name: &str| variables.get(OsStr::new(name)).map(OsString::as_os_str);
    let is_one_of_several = task::is_one_of_several(|name| given(name).map(OsStr::as_bytes));
    let mut replacer = Replacer::with_abi(options.abi, is_one_of_several)?;
    let mut command = Command::new(&options.command[0]);
    replacer.prepare(command.args(&options.command[1..]), 0, given);
    let error = replacer.check().err().unwrap_or_else(|| command.exec());
    complain(format_args!("can't run '{}': {error}", options.command[0].display()));
    Ok(if error.kind() == ErrorKind::NotFound { 127 } else { refusal::STATUS })
}
