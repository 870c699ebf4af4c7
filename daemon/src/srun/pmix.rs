//! The table of a launcher that serves PMIx: Slurm's `pmix` plugin, Open MPI's `mpirun`, or PALS.
//!
//! This process is the client, in the task's name, and finalizes before the task leaves `MPI_Init`. So the task
//! never loads libpmix, and its death is not that of a client, for which Slurm would cancel the step.

use std::ffi::OsString;
use std::time::Duration;
use std::{env, fs, io, iter};

use rustix::process::Pid;

use super::table::{Identity, Table};
use crate::error::{Context, invalid};
use crate::os::pmix::{Datum, Libpmix, PmixClient, Reach, WHOLE_JOB};

const LIBRARY_VARIABLE: &str = "OUTRIGGER_PMIX_LIBRARY";
const SONAME: &str = "libpmix.so.2";
const MARK: &str = "outrigger.came";

pub struct Pmix {
    client: PmixClient,
    identity: Identity,
    patience: Duration,
}

impl Pmix {
    /// A barrier that takes longer than `patience` fails with `WouldBlock`.
    pub fn open(task: Pid, patience: Duration) -> io::Result<Pmix> {
        let (file, library) = load(task)?;
        let client = library.connect().context(format_args!(
            "can't reach the launcher's PMIx server by {} ({LIBRARY_VARIABLE} picks another library)",
            file.display()
        ))?;
        // A server that still knows an earlier client of this rank may serve its values, or never end a fence.
        if client.get(client.rank(), MARK, Reach::Node).is_ok() {
            return Err(invalid("this task has used PMIx before; a task can run only one MPI program"));
        }
        client.put(MARK, b"+")?;
        let Datum::Number(tasks) = client.get(WHOLE_JOB, "pmix.job.size", Reach::Job)? else {
            return Err(invalid("the job's size in PMIx is no number"));
        };
        let program = match client.get(client.rank(), "pmix.appnum", Reach::Own) {
            Ok(Datum::Number(program)) => program,
            _ => 0,
        };
        Ok(Pmix { identity: Identity { rank: client.rank(), tasks, program }, client, patience })
    }
}

impl Table for Pmix {
    fn identity(&self) -> Identity {
        self.identity
    }

    fn mapping(&mut self) -> Option<String> {
        let Datum::Bytes(text) = self.client.get(WHOLE_JOB, "pmix.anlmap", Reach::Own).ok()? else {
            return None;
        };
        String::from_utf8(text).ok()
    }

    fn put_bytes(&mut self, key: &str, bytes: &[u8]) -> io::Result<()> {
        self.client.put(&format!("outrigger.{key}"), bytes)
    }

    fn barrier(&mut self) -> io::Result<()> {
        self.client.fence(self.patience)
    }

    fn get_bytes(&mut self, rank: u32, key: &str) -> io::Result<Vec<u8>> {
        match self.client.get(rank, &format!("outrigger.{key}"), Reach::Job)? {
            Datum::Bytes(bytes) => Ok(bytes),
            Datum::Number(_) => Err(invalid(format_args!("PMIx has a number for the {key} of rank {rank}"))),
        }
    }

    fn close(self: Box<Self>) -> io::Result<()> {
        drop(self.client);
        Ok(())
    }
}

/// The library that the user names; or else the launcher's own, which is sure to fit its server; or else the system's.
fn load(task: Pid) -> io::Result<(OsString, Libpmix)> {
    let open = |file: OsString| Libpmix::load(&file).map(|library| (file, library));
    let loaded = match env::var_os(LIBRARY_VARIABLE).filter(|file| !file.is_empty()) {
        Some(file) => open(file),
        None => of_launcher(task).and_then(|file| open(file).ok()).map_or_else(|| open(SONAME.into()), Ok),
    };
    loaded.map_err(|cause| {
        invalid(format_args!(
            "the launcher speaks PMIx, but its library does not load ({cause}); set {LIBRARY_VARIABLE} to the path \
             of {SONAME}, or use `srun --mpi=pmi2` or Outrigger's `mpiexec`"
        ))
    })
}

/// The library that the task's nearest ancestor has loaded, of those that this user may look at.
fn of_launcher(task: Pid) -> Option<OsString> {
    let read = |pid: i32, name: &str| {
        fs::read(format!("/proc/{pid}/{name}")).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).ok()
    };
    let parent = |&pid: &i32| {
        read(pid, "status")?.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    let library = |maps: String| {
        let line = maps.lines().find(|line| line.contains("/libpmix.so"))?;
        Some(line[line.find('/')?..].into())
    };
    let ancestors = iter::successors(parent(&task.as_raw_pid()), parent);
    ancestors.filter_map(|pid| read(pid, "maps")).find_map(library)
}
