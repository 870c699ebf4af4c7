//! Names of services. Each is a file that only its user can read, so jobs on all hosts that share a home
//! find it, with no server.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use outrigger_proto::Id;

use super::meeting::random;
use crate::{Class, Error, Result, ensure};

/// Holds the folder, in place of `~/.outrigger/names`.
const FOLDER_VARIABLE: &str = "OUTRIGGER_NAMES";

fn file_of(service: &str, class: Class) -> Result<PathBuf> {
    let folder = env::var_os(FOLDER_VARIABLE).map(PathBuf::from);
    let folder = folder.or_else(|| Some(env::home_dir()?.join(".outrigger/names")));
    let folder =
        folder.ok_or_else(|| Error::new(class, format!("there is no home; set {FOLDER_VARIABLE}")))?;
    Ok(folder.join(format!("{:032x}", Id::ROOT.mix_bytes(service.as_bytes()).bits())))
}

fn refusal(class: Class, file: &Path, cause: impl fmt::Display) -> Error {
    Error::new(class, format!("{}: {cause}", file.display()))
}

fn read(service: &str, class: Class) -> Result<(String, PathBuf)> {
    let file = file_of(service, class)?;
    match fs::read_to_string(&file) {
        Ok(port) => Ok((port, file)),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(Error::new(class, format!("no one has published {service:?}")))
        }
        Err(error) => Err(refusal(class, &file, error)),
    }
}

/// `MPI_Publish_name`. It replaces what the name stood for, which a job that has died may have left.
pub fn publish(service: &str, port: &str) -> Result<()> {
    let file = file_of(service, Class::Service)?;
    let write = || -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(file.parent().unwrap_or(&file))?;
        let draft = file.with_extension(format!("{:x}", random()));
        OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&draft)?
            .write_all(port.as_bytes())?;
        fs::rename(draft, &file)
    };
    write().map_err(|error| refusal(Class::Service, &file, error))
}

/// `MPI_Unpublish_name`
pub fn unpublish(service: &str, port: &str) -> Result<()> {
    let (published, file) = read(service, Class::Service)?;
    ensure!(published == port, Service, "{service:?} stands for another port");
    fs::remove_file(&file).map_err(|error| refusal(Class::Service, &file, error))
}

/// `MPI_Lookup_name`
pub fn look_up(service: &str) -> Result<String> {
    read(service, Class::Name).map(|(port, _)| port)
}
