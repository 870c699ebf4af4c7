//! Control messages to this rank's daemon.

use outrigger_proto::control::Submission;
use outrigger_proto::shm::Outbox;

use crate::base::process::Process;

pub(crate) struct Daemon {
    process: &'static Process,
    outbox: Outbox,
}

impl Daemon {
    pub fn new(process: &'static Process) -> Daemon {
        Daemon {
            process,
            outbox: Outbox::new(process.block.submit_ring().writer().expect("a ring has one writer")),
        }
    }

    /// Queues a message. Unless it `is_urgent`, the daemon may sleep on for now.
    pub fn submit(&mut self, submission: &Submission, is_urgent: bool) {
        self.outbox.send(submission);
        if is_urgent || self.outbox.is_half_full() {
            self.process.wake_daemon();
        }
    }

    /// Whether all that was submitted is in the ring, where it outlives this process.
    #[inline(always)]
    pub fn is_flushed(&self) -> bool {
        self.outbox.is_flushed()
    }

    /// Moves what waits into the ring, as far as it fits. True if anything moved.
    pub fn flush(&mut self) -> bool {
        let has_moved = self.outbox.flush();
        if has_moved {
            self.process.wake_daemon();
        }
        has_moved
    }
}
