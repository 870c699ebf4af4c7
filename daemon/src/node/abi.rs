//! Has a rank's programs load Outrigger in place of the MPI that they were built with.
//!
//! That is the work of the loader, which the rank preloads. It examines each program that a wrapper starts, and the
//! daemon does the same for the first.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;

use clap::ValueEnum;
use outrigger_loader::program::{self, Verdict};
use outrigger_loader::variables::{self, ABI, CLEARED, LIBRARY_PATH, OF_RANK, PRELOAD, SANITIZER};
use outrigger_loader::{Family, Prefix, refusal};

use crate::error::{Context, invalid};
use crate::job::{Abi, Plan};

pub struct Replacer {
    abi: Option<Abi>,
    prefix: Prefix,
    /// A program that has been built but not installed has none.
    has_loader: bool,
    has_several_ranks: bool,
    /// The number of the program that has been prepared last, and what is known of it.
    examined: Option<(usize, Verdict)>,
}

fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

impl Replacer {
    pub fn new(plan: &Plan) -> io::Result<Replacer> {
        Replacer::with_abi(plan.program.abi, plan.placement.procs() > 1)
    }

    pub fn with_abi(abi: Option<Abi>, has_several_ranks: bool) -> io::Result<Replacer> {
        let program = std::env::current_exe().context("can't find Outrigger's prefix")?;
        let prefix =
            Prefix(program.ancestors().nth(2).unwrap_or(Path::new("/")).as_os_str().as_bytes().into());
        let family = match abi {
            Some(Abi::Mpich) => Some(Family::Mpich),
            Some(Abi::Openmpi) => Some(Family::OpenMpi),
            Some(Abi::Standard) => Some(Family::Standard),
            Some(Abi::Auto | Abi::None) | None => None,
        };
        for needed in family.into_iter().flat_map(|family| [prefix.library(family), prefix.loader()]) {
            path(&needed).metadata().context(format_args!("--abi needs '{}'", path(&needed).display()))?;
        }
        let has_loader = abi != Some(Abi::None) && path(&prefix.loader()).is_file();
        if has_loader && prefix.0.iter().any(|byte| b":;".contains(byte)) {
            let prefix = path(&prefix.0).display();
            return Err(invalid(format_args!(
                "the dynamic linker takes no : or ; as in '{prefix}'; move Outrigger, or use --abi none"
            )));
        }
        Ok(Replacer { abi, prefix, has_loader, has_several_ranks, examined: None })
    }

    /// Sets the variables for a rank of the job's program `number`, given those that it would have had.
    pub fn prepare<'a>(
        &mut self,
        command: &mut Command,
        number: usize,
        given: impl Fn(&str) -> Option<&'a OsStr>,
    ) {
        let given = |name| given(name).map(OsStr::as_bytes);
        if self.examined.as_ref().is_none_or(|(last, _)| *last != number) {
            self.examined = Some((number, self.examine(command, given("PATH"), given(LIBRARY_PATH))));
        }
        // The loader reads it, and so does the `mpiexec` of a job that this one spawns.
        command.envs(
            self.abi.and_then(|abi| abi.to_possible_value()).as_ref().map(|word| (ABI, word.get_name())),
        );
        command.env_remove(CLEARED);
        if self.verdict().is_some_and(|verdict| verdict.is_launcher) {
            return OF_RANK.into_iter().for_each(|name| _ = command.env_remove(name));
        }
        let given = |name| given(name).unwrap_or_default();
        if self.verdict().is_some_and(|verdict| verdict.has_sanitizer_options) {
            command.env(SANITIZER, OsString::from_vec(variables::with_any_order(given(SANITIZER))));
        }
        let preloads = if self.has_loader && self.verdict().is_some_and(|verdict| !verdict.rejects_loader) {
            command.env(
                LIBRARY_PATH,
                OsString::from_vec(variables::with_folders(given(LIBRARY_PATH), &self.prefix)),
            );
            variables::with_loader(given(PRELOAD), &self.prefix)
        } else {
            variables::without_loader(given(PRELOAD))
        };
        if let Some(planned) = self.verdict().and_then(|verdict| verdict.preloads.as_ref()) {
            command.envs(planned.variables(&preloads).map(|(name, value)| (name, OsString::from_vec(value))));
        } else if preloads != given(PRELOAD) {
            command.env(PRELOAD, OsString::from_vec(preloads));
        }
    }

    /// Fails if each rank of the program that has been prepared last would run alone.
    pub fn check(&self) -> io::Result<()> {
        let obstacle =
            self.verdict().and_then(|verdict| verdict.obstacle.as_ref()).filter(|_| self.has_several_ranks);
        obstacle.map_or(Ok(()), |obstacle| Err(invalid(refusal::explain(obstacle))))
    }

    fn verdict(&self) -> Option<&Verdict> {
        self.examined.as_ref().map(|(_, verdict)| verdict)
    }

    fn examine(&self, command: &Command, search_path: Option<&[u8]>, library_path: Option<&[u8]>) -> Verdict {
        let prefix = self.has_loader.then_some(&self.prefix);
        let found = program::locate(command.get_program().as_bytes(), search_path);
        let found = found.filter(|_| self.abi != Some(Abi::None));
        let found = found.map(|found| command.get_current_dir().unwrap_or(Path::new("")).join(path(&found)));
        found
            .map(|found| {
                program::examine(found.as_os_str().as_bytes(), prefix, library_path.unwrap_or_default())
            })
            .unwrap_or_default()
    }
}
