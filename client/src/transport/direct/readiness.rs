//! How a thread that holds no lock learns that a lane needs the engine.
//!
//! A socket rings no doorbell. So the rank has a *lane thread*, which waits here for all sockets and the device at once. While it waits,
//! every packet costs a wake-up, so it then naps, unless someone asks it to watch.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use outrigger_proto::Proc;
use outrigger_proto::shm::NAP;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::thread::futex;
use smallvec::SmallVec;

/// So many lanes are read in one poll. The kernel gives the others their turn in the next.
pub(super) const READY: usize = 32;

pub(crate) struct Readiness {
    sockets: OwnedFd,
    /// An eventfd that ends the thread's wait.
    interrupt: OwnedFd,
    is_waiting: AtomicBool,
    /// A futex that ends its nap.
    must_watch: AtomicU32,
    /// There is work for the engine that no socket tells of.
    has_work: AtomicBool,
    /// Something has moved that another rank waits for, and more is likely to follow.
    is_urgent: AtomicBool,
    /// The longest that the thread may wait, in nanoseconds. Some devices raise no events.
    patience: AtomicU64,
}

static READINESS: OnceLock<Readiness> = OnceLock::new();

impl Readiness {
    /// `None` until this rank first wants a lane.
    #[inline]
    pub fn get() -> Option<&'static Readiness> {
        READINESS.get()
    }

    pub(super) fn open() -> io::Result<&'static Readiness> {
        let readiness = Readiness {
            sockets: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            interrupt: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            is_waiting: AtomicBool::new(false),
            must_watch: AtomicU32::new(0),
            has_work: AtomicBool::new(false),
            is_urgent: AtomicBool::new(false),
            patience: AtomicU64::new(u64::MAX),
        };
        Ok(READINESS.get_or_init(|| readiness))
    }

    /// Changes what is of interest in the socket to a peer. With none, the socket is out of the set, which closing it
    /// would not do, as the daemon has a duplicate.
    pub(super) fn watch(
        &self,
        socket: BorrowedFd<'_>,
        peer: Proc,
        old: EventFlags,
        new: EventFlags,
    ) -> io::Result<()> {
        let data = EventData::new_u64(peer.0.into());
        Ok(match (old.is_empty(), new.is_empty()) {
            (true, _) => epoll::add(&self.sockets, socket, data, new),
            (_, true) => epoll::delete(&self.sockets, socket),
            _ => epoll::modify(&self.sockets, socket, data, new),
        }?)
    }

    /// The peers whose sockets are ready.
    pub(super) fn ready(&self) -> SmallVec<[Proc; READY]> {
        let mut events = [std::mem::MaybeUninit::uninit(); READY];
        let ready = epoll::wait(&self.sockets, &mut events, Some(&Timespec::default()));
        ready
            .iter()
            .flat_map(|(ready, _)| ready.iter())
            .map(|event| Proc({ event.data }.u64() as u32))
            .collect()
    }

    /// Says whether records wait that only a poll would send.
    pub(super) fn set_has_work(&self, has_work: bool) {
        if self.has_work.load(Relaxed) != has_work {
            self.has_work.store(has_work, SeqCst);
            if has_work && self.is_waiting.load(SeqCst) {
                self.interrupt();
            }
        }
    }

    pub(super) fn set_patience(&self, patience: Option<Duration>) {
        let nanoseconds = patience.map_or(u64::MAX, |patience| patience.as_nanos() as u64);
        if nanoseconds < self.patience.swap(nanoseconds, SeqCst) && self.is_waiting.load(SeqCst) {
            self.interrupt();
        }
    }

    pub(super) fn note_urgent(&self) {
        self.is_urgent.store(true, Relaxed);
    }

    /// Whether anything urgent has moved since the last call.
    pub fn take_urgent(&self) -> bool {
        self.is_urgent.swap(false, Relaxed)
    }

    /// Ends the present or the next [`Readiness::wait`].
    pub fn interrupt(&self) {
        // It fails only if the count is about to overflow, and then the wait ends anyway.
        let _ = rustix::io::write(&self.interrupt, &1u64.to_ne_bytes());
    }

    /// For a thread that has armed the rank's doorbell and is about to sleep: has that rung as soon as a lane is ready.
    pub fn ask_to_watch(&self) {
        if self.must_watch.swap(1, SeqCst) == 0 {
            let _ = futex::wake(&self.must_watch, futex::Flags::PRIVATE, 1);
        }
    }

    /// For the lane thread: returns once a lane may need the engine.
    pub fn wait(&self) {
        self.is_waiting.store(true, SeqCst);
        if !self.has_work.load(SeqCst) {
            let mut files = [&self.sockets, &self.interrupt].map(|file| PollFd::new(file, PollFlags::IN));
            let patience = Some(self.patience.load(SeqCst)).filter(|&nanoseconds| nanoseconds != u64::MAX);
            let limit = patience.and_then(|nanoseconds| Duration::from_nanos(nanoseconds).try_into().ok());
            if poll(&mut files, limit.as_ref()).is_ok() && !files[1].revents().is_empty() {
                let _ = rustix::io::read(&self.interrupt, &mut [0; 8]);
            }
        }
        self.is_waiting.store(false, Relaxed);
        self.must_watch.store(0, SeqCst);
    }

    /// For the lane thread: sleeps for a [`NAP`]. False if it is asked to watch instead.
    pub fn nap(&self) -> bool {
        let _ = futex::wait(&self.must_watch, futex::Flags::PRIVATE, 0, NAP.try_into().ok().as_ref());
        self.must_watch.load(SeqCst) == 0
    }
}
