//! The head's half of `--profile`. It adds up the daemons' sums, and makes a [`document`] of them, which is shown as a
//! [`table`] and written to [`files`], as JSON and as a [`page`].

mod document;
mod files;
mod page;
mod table;
mod wording;

use std::io;
use std::path::Path;

use outrigger_proto::Placement;

use self::document::Profile;
use self::files::ProfileFiles;
use crate::job::profile::ProfileSums;
use crate::options::RunOptions;

pub struct JobProfile {
    pub sums: ProfileSums,
    command: String,
    files: ProfileFiles,
}

impl JobProfile {
    /// `None` unless the options ask for a profile. It fails if that could not be written.
    pub fn new(options: &RunOptions) -> io::Result<Option<JobProfile>> {
        let Some(wanted) = &options.profile.profile else { return Ok(None) };
        let line = |words: &[std::ffi::OsString]| words.join(" ".as_ref()).to_string_lossy().into_owned();
        let command = Vec::from_iter(options.parts().map(|part| line(&part.command))).join(" : ");
        let files = ProfileFiles::check(wanted.as_deref(), Path::new(&options.first.command[0]))?;
        Ok(Some(JobProfile { sums: ProfileSums::default(), command, files }))
    }

    /// Writes the files. It returns what the user is to be told, and whether the files are lost.
    pub fn finish(self, placement: &Placement) -> (String, bool) {
        let Some(profile) = Profile::new(self.sums, self.command, placement) else {
            return ("there is no profile, as no rank that reported had initialized MPI".into(), false);
        };
        let (notes, is_written) = self.files.write([page::html(&profile), profile.json()]);
        (table::text(&profile, &notes), !is_written)
    }
}
