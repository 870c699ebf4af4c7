//! Decides what to do about the MPI among some libraries: those that a program starts with, or those of one `dlopen`.

use alloc::format;
use alloc::vec::Vec;

use super::job::Job;
use crate::bytes::{file_name, text};
use crate::elf::Object;
use crate::{names, sys};

pub struct Choice<'a> {
    job: &'a Job,
    /// Our libraries that must be loaded first, each behind those that it needs.
    pub libraries: Vec<Vec<u8>>,
    /// Whether their symbols must hide all others: those of an MPI that is loaded even so, since it is asked for by
    /// another name, or the common blocks that Fortran code defines too, and whose addresses mean `MPI_IN_PLACE`.
    pub is_global: bool,
    /// The paths of those that must come before ours even then.
    pub profilers: Vec<Vec<u8>>,
    /// Whether one of our libraries is among them, or replaces one.
    is_served: bool,
    /// One that has an MPI's name, but none that we have.
    unknown: Option<Vec<u8>>,
    /// One that only its symbols give away. Beside one that is served, it is a layer on top of that.
    unnamed: Option<Vec<u8>>,
}

impl<'a> Choice<'a> {
    pub fn new(job: &'a Job) -> Choice<'a> {
        Choice {
            job,
            libraries: Vec::new(),
            is_global: false,
            profilers: Vec::new(),
            is_served: false,
            unknown: None,
            unnamed: None,
        }
    }

    pub fn note_own(&mut self) {
        self.is_served = true;
    }

    pub fn load(&mut self, ours: Vec<u8>) {
        self.is_served = true;
        self.job.prefix.add_with_needs(ours, &mut self.libraries);
    }

    /// Replaces the library that is asked for by `name`, if we have one for it.
    pub fn replace(&mut self, name: &[u8]) -> bool {
        let Some(ours) = self.job.prefix.replacement(name) else { return false };
        self.is_global |= name != file_name(&ours);
        self.load(ours);
        true
    }

    /// Considers a library that is not replaced. Returns whether it has an MPI's name.
    pub fn consider(&mut self, name: &[u8], library: &impl Object) -> bool {
        if names::is_mpi(name) {
            self.unknown.get_or_insert_with(|| name.into());
            return true;
        }
        if self.unnamed.is_none() && names::implements_mpi(library) {
            self.unnamed = Some(name.into());
        }
        false
    }

    /// Ends the job if an MPI can't be served, unless `--abi` says what it is.
    pub fn settle(&mut self) {
        let unknown = self.unknown.take().or(self.unnamed.take().filter(|_| !self.is_served));
        match (unknown, self.job.family) {
            (None, _) => {}
            (Some(_), Some(family)) => {
                self.is_global = true;
                self.load(self.job.prefix.library(family));
            }
            (Some(name), None) => self.job.refuse(&format!(
                "'{}' uses {}, an MPI whose ABI Outrigger does not know (rebuild it, or name the ABI with --abi)",
                text(&program()),
                text(&name)
            )),
        }
    }
}

/// The path of this process's executable.
pub fn program() -> Vec<u8> {
    sys::read_link(b"/proc/self/exe").unwrap_or_else(|| b"/proc/self/exe".into())
}
