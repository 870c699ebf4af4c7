//! Writes to a socket with no copy, by handing it the pages themselves through a pipe.
//!
//! The kernel reads such pages when it sends them, or on one host when the peer reads. Nothing here tells when that has been, so
//! the sender of a message asks its receiver.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::ptr;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::pipe::{
    IoSliceRaw, PipeFlags, SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size, pipe_with, splice, vmsplice,
};

/// A smaller pipe takes too many system calls, and a larger one saves no more.
const LEAST_BYTES: usize = 64 << 10;
const MOST_BYTES: usize = 256 << 10;
/// The ranks of a node enlarge their pipes up to so much in all. That is an eighth of what Linux lets a user have by default.
const NODE_BYTES: usize = 8 << 20;

/// One serves all of a rank's lanes, as it is empty between calls.
pub(super) struct Splicer {
    outlet: OwnedFd,
    inlet: OwnedFd,
    /// Takes what a socket has had no room for.
    null: File,
    capacity: usize,
}

impl Splicer {
    /// For one of so many `ranks` on this node. It fails where the system does not allow the calls, or a large enough pipe.
    pub fn open(ranks: usize) -> io::Result<Splicer> {
        let (outlet, inlet) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let wanted = (NODE_BYTES / ranks.next_power_of_two()).clamp(LEAST_BYTES, MOST_BYTES);
        let capacity = fcntl_setpipe_size(&inlet, wanted).or_else(|_| fcntl_getpipe_size(&inlet))?;
        let null = File::options().write(true).open("/dev/null")?;
        let splicer = Splicer { outlet, inlet, null, capacity };
        splicer.discard(splicer.fill(b"probe")?)?;
        if capacity < LEAST_BYTES { Err(io::ErrorKind::QuotaExceeded.into()) } else { Ok(splicer) }
    }

    /// Hands a nonblocking socket as many of the bytes as it has room for. [`Errno::FAULT`] if their pages can't be had.
    pub fn write(&self, socket: &OwnedFd, bytes: &[u8]) -> Result<usize, Errno> {
        // Pages would be taken in vain.
        if poll(&mut [PollFd::new(socket, PollFlags::OUT)], Some(&Timespec::default()))? == 0 {
            return Err(Errno::AGAIN);
        }
        without_sigpipe(|| {
            let mut total = 0;
            while total < bytes.len() {
                match self.write_piece(socket, &bytes[total..]) {
                    Ok((taken, 0)) => total += taken,
                    Ok((taken, _)) => return Ok(total + taken),
                    Err(error) if total == 0 || error == Errno::PIPE || error == Errno::CONNRESET => {
                        return Err(error);
                    }
                    Err(_) => break,
                }
            }
            Ok(total)
        })
    }

    /// Returns how many bytes the socket has taken, and how many more it was offered.
    fn write_piece(&self, socket: &OwnedFd, bytes: &[u8]) -> Result<(usize, usize), Errno> {
        let offered = self.fill(bytes).map_err(|_| Errno::FAULT)?;
        let taken = splice(&self.outlet, None, socket, None, offered, SpliceFlags::NONBLOCK);
        self.discard(offered - taken.unwrap_or(0)).expect("the probe has shown that it works");
        taken.map(|taken| (taken, offered - taken))
    }

    fn fill(&self, bytes: &[u8]) -> Result<usize, Errno> {
        let piece = IoSliceRaw::from_slice(&bytes[..bytes.len().min(self.capacity)]);
        // SAFETY: on the end for writing, the call only reads the bytes.
        retry_on_intr(|| unsafe {
            vmsplice(&self.inlet, std::slice::from_ref(&piece), SpliceFlags::NONBLOCK)
        })
    }

    fn discard(&self, mut count: usize) -> Result<(), Errno> {
        while count > 0 {
            count -=
                retry_on_intr(|| splice(&self.outlet, None, &self.null, None, count, SpliceFlags::NONBLOCK))?;
        }
        Ok(())
    }
}

/// Runs a write that has no flag against `SIGPIPE`, and keeps that signal from the program.
fn without_sigpipe<T>(write: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
    let (mut sigpipe, mut former) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read, and the mask is back before the program runs on this thread.
    unsafe {
        libc::sigemptyset(sigpipe.as_mut_ptr());
        libc::sigaddset(sigpipe.as_mut_ptr(), libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, sigpipe.as_ptr(), former.as_mut_ptr());
        let outcome = write();
        // A write that has taken some bytes may have raised it too.
        let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        if libc::sigismember(former.as_ptr(), libc::SIGPIPE) == 0 || matches!(outcome, Err(Errno::PIPE)) {
            libc::sigtimedwait(sigpipe.as_ptr(), ptr::null_mut(), &at_once);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, former.as_ptr(), ptr::null_mut());
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    #[test]
    fn a_socket_that_is_shut_gives_an_error_and_no_signal_and_leaves_the_pipe_empty() {
        static HAS_COME: AtomicBool = AtomicBool::new(false);
        extern "C" fn note(_: libc::c_int) {
            HAS_COME.store(true, SeqCst);
        }

        let (splicer, (near, _far)) = (Splicer::open(1).unwrap(), UnixStream::pair().unwrap());
        near.shutdown(std::net::Shutdown::Write).unwrap();
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(libc::SIGPIPE, note as *const () as usize) };
        assert_eq!(splicer.write(&near.into(), &[1; 100_000]), Err(Errno::PIPE));
        assert!(!HAS_COME.load(SeqCst));
        assert_eq!(rustix::io::ioctl_fionread(&splicer.outlet), Ok(0));
    }
}
