//! Where a profile's page and JSON go.
//!
//! A name that the user has given may replace an earlier profile, and nothing else. Any other name is a new one. If the files
//! can't be written once the job has ended, they go to the working directory, or else to that for temporary files.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::{document, page};
use crate::error::{Context, invalid};

/// Each file's extension, and how its text begins.
const KINDS: [(&str, &str); 2] = [("html", page::OPENING), ("json", document::OPENING)];

pub struct ProfileFiles {
    /// The path that the user has given, without an extension.
    given: Option<PathBuf>,
    default_name: OsString,
}

fn paths(stem: &Path) -> [PathBuf; 2] {
    KINDS.map(|(extension, _)| stem.with_added_extension(extension))
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// The first of `stem`, `stem-2` and so on of which neither file exists.
fn unused(stem: &Path) -> PathBuf {
    let numbered =
        (2_u64..).map(|number| OsString::from_iter([stem.as_os_str(), format!("-{number}").as_ref()]));
    let mut stems = [stem.to_owned()].into_iter().chain(numbered.map(PathBuf::from));
    stems.find(|stem| !paths(stem).iter().any(|path| exists(path))).expect("there is no last number")
}

/// Opens a file that is new, or that holds an earlier profile and `may_be_replaced`. It tells whether the file is new.
fn open(path: &Path, opening: &str, may_be_replaced: bool) -> io::Result<(File, bool)> {
    if !(may_be_replaced && exists(path)) {
        return Ok((File::create_new(path)?, true));
    }
    let mut start = Vec::new();
    if path.is_file() {
        File::open(path)?.take(opening.len() as u64).read_to_end(&mut start)?;
    }
    if start != opening.as_bytes() {
        return Err(invalid("it exists, and is no profile; remove it, or name another file"));
    }
    Ok((File::options().write(true).open(path)?, false))
}

/// Writes both files. With no `texts`, it only finds out whether it could.
fn write_both(stem: &Path, may_be_replaced: bool, texts: Option<&[String; 2]>) -> io::Result<()> {
    let (paths, mut made) = (paths(stem), Vec::new());
    let doing = |path: &Path| format!("can't write the profile to '{}'", path.display());
    let mut write = || {
        let mut files = Vec::new();
        for (path, (_, opening)) in paths.iter().zip(KINDS) {
            let (file, is_new) = open(path, opening, may_be_replaced).context(doing(path))?;
            made.extend(is_new.then_some(path));
            files.push((path, file));
        }
        files.into_iter().zip(texts.into_iter().flatten()).try_for_each(|((path, mut file), text)| {
            // A file server may tell of a full disk only when it is asked to sync.
            let written = file.write_all(text.as_bytes()).and_then(|()| file.set_len(text.len() as u64));
            written.and_then(|()| file.sync_data()).context(doing(path))
        })
    };
    let outcome = write();
    if outcome.is_err() || texts.is_none() {
        made.into_iter().for_each(|path| drop(fs::remove_file(path)));
    }
    outcome
}

impl ProfileFiles {
    /// Fails if the files could not be written now. It leaves none behind.
    pub fn check(given: Option<&Path>, program: &Path) -> io::Result<ProfileFiles> {
        let default_name =
            OsString::from_iter([program.file_name().unwrap_or_default(), "-profile".as_ref()]);
        let stem = |path: &Path| match path.extension() {
            _ if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                Err(invalid(format_args!(
                    "can't write the profile to '{}': it names a directory, and not a file",
                    path.display()
                )))
            }
            Some(extension) if KINDS.iter().any(|kind| extension == kind.0) => Ok(path.with_extension("")),
            _ => Ok(path.to_owned()),
        };
        let files = ProfileFiles { given: given.map(stem).transpose()?, default_name };
        if files.are_unwanted() {
            return Ok(files);
        }
        // Jobs that start at once must not take each other's trial for a file.
        let trial = |stem: &Path| stem.with_added_extension(std::process::id().to_string());
        match &files.given {
            Some(stem) => write_both(stem, true, None),
            None => write_both(&unused(&trial(files.default_name.as_ref())), false, None)
                .map_err(|error| io::Error::other(format!("{error}; --profile=FILE names another place"))),
        }
        .map(|()| files)
    }

    fn are_unwanted(&self) -> bool {
        self.given.as_deref() == Some(Path::new("/dev/null"))
    }

    /// Returns lines for the user, and whether the files are written anywhere, or need not be.
    pub fn write(&self, texts: [String; 2]) -> (Vec<String>, bool) {
        if self.are_unwanted() {
            return (Vec::new(), true);
        }
        let given = self.given.iter().map(|stem| (stem.clone(), true));
        let folders = [PathBuf::new(), std::env::temp_dir()];
        let mut notes = Vec::new();
        for (wanted, is_given) in given.chain(folders.map(|folder| (folder.join(&self.default_name), false)))
        {
            let outcome = loop {
                let stem = if is_given { wanted.clone() } else { unused(&wanted) };
                match write_both(&stem, is_given, Some(&texts)) {
                    // Another job has just taken the name.
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists && !is_given => {}
                    outcome => break outcome.map(|()| paths(&stem)),
                }
            };
            match outcome {
                Ok([page, json]) => {
                    notes.push(format!("written to {} and {}", page.display(), json.display()));
                    return (notes, true);
                }
                Err(error) => notes.push(error.to_string()),
            }
        }
        (notes, false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_null_device_stands_for_no_files() {
        let files = ProfileFiles::check(Some("/dev/null".as_ref()), "heat".as_ref()).unwrap();
        assert_eq!(files.write(Default::default()), (Vec::new(), true));
    }
}
