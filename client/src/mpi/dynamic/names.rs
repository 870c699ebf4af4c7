//! Names of services. Each is a folder that only its user can read, so jobs on all hosts that share a home
//! find it, with no server.
//!
//! The folder has a file for each job that has published the name. So two runs of one program each find their
//! own, and one that has ended without unpublishing misleads no other.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::net::TcpStream;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fmt};

use outrigger_proto::spawn::PortName;
use outrigger_proto::{Id, Proc};

use super::handshake::random;
use crate::base::process::Process;
use crate::{Class, Error, Result, ensure};

/// Names the folder, in place of `~/.outrigger/names`.
const FOLDER_VARIABLE: &str = "OUTRIGGER_NAMES";

/// How long a port has to refuse a call. One that stays silent may just be out of reach.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// At this age an entry whose port refuses calls is deleted. A younger one's job may run on another host, where
/// it listens on loopback.
const STALE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

struct Publication {
    file: PathBuf,
    /// The first process of the job that has published it.
    job: Proc,
    port: String,
    published: SystemTime,
}

impl Publication {
    fn read(file: PathBuf) -> Option<Publication> {
        let job = Proc(file.file_name()?.to_str()?.parse().ok()?);
        let published = file.metadata().and_then(|facts| facts.modified()).ok()?;
        Some(Publication { job, port: fs::read_to_string(&file).ok()?, published, file })
    }

    fn is_closed(&self) -> bool {
        let call = |port: PortName| TcpStream::connect_timeout(&port.address, PROBE_TIMEOUT);
        self.port
            .parse()
            .is_ok_and(|port| call(port).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused))
    }
}

fn own_job() -> Proc {
    Process::running().map_or(Proc(0), |process| process.placement.first())
}

fn folder_of(service: &str, class: Class) -> Result<PathBuf> {
    let folder = env::var_os(FOLDER_VARIABLE).map(PathBuf::from);
    let folder = folder.or_else(|| Some(env::home_dir()?.join(".outrigger/names")));
    let folder =
        folder.ok_or_else(|| Error::new(class, format!("there is no home; set {FOLDER_VARIABLE}")))?;
    Ok(folder.join(format!("{:032x}.d", Id::ROOT.mix_bytes(service.as_bytes()).bits())))
}

fn refusal(class: Class, file: &Path, cause: impl fmt::Display) -> Error {
    Error::new(class, format!("{}: {cause}", file.display()))
}

fn entries(service: &str, class: Class) -> Result<Vec<Publication>> {
    let folder = folder_of(service, class)?;
    match fs::read_dir(&folder) {
        Ok(files) => Ok(files.filter_map(|file| Publication::read(file.ok()?.path())).collect()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(refusal(class, &folder, error)),
    }
}

/// `MPI_Publish_name`. It replaces what this job has published under the name.
pub fn publish(service: &str, port: &str) -> Result<()> {
    let folder = folder_of(service, Class::Service)?;
    let file = folder.join(own_job().0.to_string());
    let write = || -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let temporary = file.with_extension(format!("{:x}", random()));
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).mode(0o600).open(&temporary)?.write_all(port.as_bytes())?;
        fs::rename(temporary, &file)
    };
    write().map_err(|error| refusal(Class::Service, &file, error))?;
    for entry in entries(service, Class::Service)? {
        if entry.published.elapsed().is_ok_and(|age| age > STALE) && entry.is_closed() {
            // Another job may just have done so.
            let _ = fs::remove_file(entry.file);
        }
    }
    Ok(())
}

/// `MPI_Unpublish_name`. It fails unless the service has been published with this port.
pub fn unpublish(service: &str, port: &str) -> Result<()> {
    let (mut entries, ours) = (entries(service, Class::Service)?, own_job());
    entries.retain(|entry| entry.port == port);
    entries.sort_by_key(|entry| entry.job != ours);
    ensure!(!entries.is_empty(), Service, "no one has published {service:?} for this port");
    fs::remove_file(&entries[0].file).map_err(|error| refusal(Class::Service, &entries[0].file, error))
}

/// `MPI_Lookup_name`: what this job has published, or else a job that it is connected with, or else the newest
/// of any other job whose port is still open.
pub fn look_up(service: &str) -> Result<String> {
    let mut entries = entries(service, Class::Name)?;
    let is_ours = |entry: &Publication| entry.job == own_job();
    let is_known = |entry: &Publication| {
        is_ours(entry) || Process::running().is_ok_and(|process| process.other_jobs.has(entry.job))
    };
    entries.sort_by_key(|entry| Reverse((is_ours(entry), is_known(entry), entry.published)));
    let found = entries.into_iter().find(|entry| is_known(entry) || !entry.is_closed());
    found
        .map(|entry| entry.port)
        .ok_or_else(|| Error::new(Class::Name, format!("no one has published {service:?}")))
}
