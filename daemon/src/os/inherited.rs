//! The process state that we change for our own sake, and give back to each rank as the user had it.

use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SigHandler, SigSet, Signal};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE before `main`, so the user's choice has to be noted earlier still.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        SIGPIPE_WAS_IGNORED.store(Inherited::ignores(Signal::SIGPIPE), Ordering::Relaxed);
    }
    note
};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Inherited {
    /// Bit `n - 1` stands for signal `n`.
    blocked: u64,
    ignored: u64,
    descriptors: Option<u64>,
}

impl Inherited {
    /// Notes the state, then makes this process fit to have many children and to learn how they end.
    /// Call it while there is one thread.
    pub fn take_over() -> io::Result<Inherited> {
        let mask = SigSet::thread_get_mask()?;
        // SAFETY: `mask` is an initialized set.
        let is_blocked = |signal: &i32| unsafe { libc::sigismember(mask.as_ref(), *signal) } == 1;
        let was_ignored = |&signal: &Signal| match signal {
            Signal::SIGPIPE => SIGPIPE_WAS_IGNORED.load(Ordering::Relaxed),
            // A script's shell ignores it for all that it starts with `&`, and may still interrupt the job.
            Signal::SIGINT => false,
            _ => Inherited::ignores(signal),
        };
        let limit = getrlimit(Resource::Nofile);
        let inherited = Inherited {
            blocked: (1..=64).filter(is_blocked).map(|signal| 1 << (signal - 1)).sum(),
            ignored: Signal::iterator().filter(was_ignored).map(|signal| 1 << (signal as i32 - 1)).sum(),
            descriptors: limit.current,
        };
        set_ignored(Signal::SIGCHLD, false)?;
        // A write past `ulimit -f` then just fails.
        SigSet::from_iter([Signal::SIGCHLD, Signal::SIGXFSZ]).thread_block()?;
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
        Ok(inherited)
    }

    pub fn had_ignored(&self, signal: Signal) -> bool {
        self.ignored >> (signal as i32 - 1) & 1 == 1
    }

    /// Whether this process ignores `signal` now.
    pub fn ignores(signal: Signal) -> bool {
        let mut action = MaybeUninit::<libc::sigaction>::zeroed();
        // SAFETY: with no new action the call only fills in `action`, which is valid when zeroed too.
        unsafe {
            libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr());
            action.assume_init().sa_sigaction == libc::SIG_IGN
        }
    }

    /// Safe to call between fork and exec.
    pub(super) fn restore(&self) -> io::Result<()> {
        for signal in Signal::iterator().filter(|signal| !matches!(signal, Signal::SIGKILL | Signal::SIGSTOP))
        {
            set_ignored(signal, self.had_ignored(signal))?;
        }
        let mut mask = *SigSet::empty().as_ref();
        // SAFETY: `mask` is an initialized set. Going through libc keeps the real-time signals.
        unsafe {
            for signal in (1..=64).filter(|signal| self.blocked >> (signal - 1) & 1 == 1) {
                libc::sigaddset(&mut mask, signal);
            }
            SigSet::from_sigset_t_unchecked(mask).thread_set_mask()?;
        }
        // Another host may allow less than the user had.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let current = self.descriptors.into_iter().chain(maximum).min();
        Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
    }
}

fn set_ignored(signal: Signal, ignored: bool) -> io::Result<()> {
    let handler = if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither choice runs any code of ours.
    unsafe { nix::sys::signal::signal(signal, handler) }?;
    Ok(())
}
