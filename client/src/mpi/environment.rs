//! What the process was started with.

use std::env;
use std::sync::LazyLock;

use outrigger_proto::attach::{ERRHANDLER_VARIABLE, MEMORY_KINDS_VARIABLE};

use crate::base::errhandler::Errhandler;
use crate::{Info, job_size, processor_name};

/// `MPI_INFO_ENV` and `MPI_Info_create_env`: the command, its arguments, the job's size, the host, its architecture
/// and the working directory. They are read at the first call, so every call gives the same.
pub fn info() -> Info {
    static AT_START: LazyLock<Info> = LazyLock::new(describe_process);
    AT_START.clone()
}

fn describe_process() -> Info {
    let system = rustix::system::uname();
    let mut words = env::args_os().map(|word| word.to_string_lossy().into_owned());
    let facts = [
        ("command", words.next()),
        ("argv", words.reduce(|line, word| line + " " + &word)),
        ("maxprocs", job_size().map(|size| size.to_string())),
        ("soft", job_size().map(|size| size.to_string())),
        ("host", Some(processor_name())),
        ("arch", Some(system.machine().to_string_lossy().into_owned())),
        ("wdir", env::current_dir().ok().map(|path| path.display().to_string())),
        ("mpi_initial_errhandler", env::var(ERRHANDLER_VARIABLE).ok()),
        ("mpi_memory_alloc_kinds", env::var(MEMORY_KINDS_VARIABLE).ok()),
    ];
    let mut info = Info::new();
    for (key, value) in facts {
        // Every key is optional, so one whose value is too long is left out.
        drop(value.map(|value| info.set(key, &value)));
    }
    info
}

/// MPI's initial error handler: [`Errhandler::Fatal`], unless `OUTRIGGER_INITIAL_ERRHANDLER` names another.
pub fn initial_errhandler() -> Errhandler {
    match env::var(ERRHANDLER_VARIABLE).as_deref() {
        Ok("mpi_errors_return") => Errhandler::Return,
        Ok("mpi_errors_abort") => Errhandler::Abort,
        _ => Errhandler::Fatal,
    }
}
