//! A process that another launcher has started, such as `srun`. It has no daemon to ask whether it may run alone, so
//! this tells that from the launcher's variables and from `/proc`, as `client/src/base/process/launcher.rs` does.

use alloc::format;
use alloc::vec::Vec;
use core::iter;

use crate::bytes::{contains, text};
use crate::sys::Descriptor;

/// Variables of launchers, each with its value in a job of one rank.
const SIGNS: [(&str, &[u8]); 6] = [
    ("PMI_SIZE", b"1"),
    ("SLURM_STEP_NUM_TASKS", b"1"),
    ("OMPI_COMM_WORLD_SIZE", b"1"),
    ("FLUX_JOB_SIZE", b"1"),
    ("PMIX_RANK", b"0"),
    ("PALS_RANKID", b"0"),
];

/// Whether a process with these variables is a task that has others beside it. What is run from the shell of
/// `srun --pty` is none.
pub fn is_one_of_several<'a>(variable: impl Fn(&str) -> Option<&'a [u8]>) -> bool {
    SIGNS.iter().any(|&(name, alone)| variable(name).is_some_and(|value| value != alone))
        && !(variable("SLURM_PTY_PORT").is_some() && Descriptor::open(b"/dev/tty").is_some())
}

/// Whether this process or one of its ancestors has joined a job.
pub(crate) fn is_within_mpi_program() -> bool {
    let read = |process: &[u8], name: &str| {
        Descriptor::open(format!("/proc/{}/{name}", text(process)).as_bytes())?.read_all()
    };
    let parent = |process: &Vec<u8>| {
        let status = read(process, "status")?;
        let field = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"PPid:"));
        field.map(|number| number.trim_ascii().into())
    };
    iter::successors(Some(b"self".into()), parent)
        .filter_map(|process| read(&process, "maps"))
        .any(|maps| contains(&maps, b"memfd:outrigger"))
}
