//! What this process knows of its job. That is read at its start, since it may clear its environment later.

use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use super::strings::Environment;
use crate::bytes::folder_of;
use crate::sys::{self, Descriptor};
use crate::variables::{ABI, CLEARED, DAEMON, LIBRARY_PATH, PROC, SIZE};
use crate::{Family, Prefix, refusal, task};

pub struct Job {
    pub prefix: Prefix,
    /// What `--abi` names.
    pub family: Option<Family>,
    /// As the dynamic linker has read it.
    pub library_path: Vec<u8>,
    /// The name of the daemon's socket, and the rank's number. A task of `srun` has none.
    pub rank: Option<(Vec<u8>, Vec<u8>)>,
    pub has_other_ranks: bool,
    /// This process has been found free to run alone.
    is_excused: AtomicBool,
}

static JOB: AtomicPtr<Job> = AtomicPtr::new(ptr::null_mut());

impl Job {
    /// `None` if the loader is to do nothing.
    pub fn read(loader: &[u8], environment: Environment<'_>) -> Option<Job> {
        let abi = environment.get(ABI).unwrap_or_default();
        if abi.eq_ignore_ascii_case(b"none") {
            return None;
        }
        let given = environment.get(DAEMON).zip(environment.get(PROC));
        let cleared = environment.get(CLEARED).filter(|_| given.is_none()).and_then(|both| {
            let mut words = both.split(|&byte| byte == b' ');
            words.next().zip(words.next())
        });
        let has_other_ranks = match given {
            Some(_) => environment.get(SIZE).is_some_and(|size| size != b"1"),
            None => cleared.is_some() || task::is_one_of_several(|name| environment.get(name)),
        };
        Some(Job {
            prefix: Prefix(folder_of(folder_of(folder_of(loader))).into()),
            family: Family::ALL.into_iter().find(|family| abi.eq_ignore_ascii_case(family.word())),
            library_path: environment.get(LIBRARY_PATH).unwrap_or_default().into(),
            rank: given.or(cleared).map(|(daemon, proc)| (daemon.into(), proc.into())),
            has_other_ranks,
            is_excused: AtomicBool::new(false),
        })
    }

    pub fn install(self) -> &'static Job {
        let job = Box::leak(Box::new(self));
        JOB.store(job, Release);
        job
    }

    pub fn current() -> Option<&'static Job> {
        // SAFETY: it is null, or has been leaked.
        unsafe { JOB.load(Acquire).as_ref() }
    }

    /// Ends the job and this process, which is about to use an MPI that can't join the job. It returns if that does no
    /// harm: in a job of one rank, and in a child of a rank's MPI program.
    pub fn refuse(&self, obstacle: &str) {
        if !self.has_other_ranks || self.is_excused.load(Relaxed) {
            return;
        }
        if self.rank.is_none() && task::is_within_mpi_program() {
            return self.is_excused.store(true, Relaxed);
        }
        let answer = self.rank.as_ref().and_then(|(daemon, proc)| {
            let socket = Descriptor::connect(daemon)?;
            socket.send(&refusal::encode(proc, obstacle))?;
            let mut answer = [0; 2];
            socket.read(&mut answer).map(|length| answer[..length].to_vec())
        });
        match answer.as_deref() {
            Some(refusal::GO_ON) => self.is_excused.store(true, Relaxed),
            Some([]) => sys::exit(refusal::STATUS),
            _ => fail(&refusal::explain(obstacle)),
        }
    }
}

/// Ends this process, with a line of its own.
pub fn fail(cause: &str) -> ! {
    sys::write_error(format!("outrigger: {cause}\n").as_bytes());
    sys::exit(refusal::STATUS)
}
