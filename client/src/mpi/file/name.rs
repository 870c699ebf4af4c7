//! A file's name, which may start with a prefix that picks one of ROMIO's drivers, as in `ufs:data`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::{Class, Error, Result, ensure};

const PREFIXES: [&str; 11] =
    ["daos:", "gpfs:", "ime:", "lustre:", "nfs:", "panfs:", "pvfs2:", "quobyte:", "testfs:", "ufs:", "xfs:"];

#[derive(Clone)]
pub(super) struct Name {
    /// It means the same after the program has changed its directory.
    pub path: PathBuf,
    pub prefix: Option<&'static str>,
}

impl Name {
    /// This does not block.
    pub fn parse(name: &Path) -> Result<Name> {
        let name = name.as_os_str().as_bytes();
        let prefix = PREFIXES.into_iter().find(|prefix| name.starts_with(prefix.as_bytes()));
        let path = OsStr::from_bytes(&name[prefix.map_or(0, str::len)..]);
        let bytes = path.len();
        ensure!(bytes < libc::PATH_MAX as usize, BadFile, "the name has {bytes} bytes, more than a path can");
        ensure!(bytes > 0, BadFile, "the name is empty");
        let path = std::path::absolute(path)
            .map_err(|cause| Error::new(Class::NoSuchFile, format!("can't find {path:?}: {cause}")))?;
        Ok(Name { path, prefix })
    }
}
