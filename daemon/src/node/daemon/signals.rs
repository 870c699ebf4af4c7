//! Signals to the daemon, and from the user to the ranks.
//!
//! A batch system signals every process of a job at its time limit. The ranks then need their daemon to write
//! a checkpoint, so it serves them for the grace period, and only then leaves.

use std::io;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use super::Daemon;
use crate::job::Report;
use crate::node::leftovers;
use crate::os;

impl Daemon<'_> {
    pub(super) fn take_signals(&mut self) -> io::Result<()> {
        while let Some(caught) = self.signals.as_ref().map_or(Ok(None), |signals| signals.read_signal())? {
            match Signal::from_named_raw(caught.ssi_signo as i32) {
                // It names the child that has ended first.
                Some(Signal::CHILD) => self.reap(Pid::from_raw(caught.ssi_pid as i32))?,
                Some(signal) if self.shutdown.is_none() => {
                    self.shutdown =
                        Some((Instant::now() + self.world.spec.relay_spec.timeouts.grace, signal));
                    self.report(&Report::Signalled(signal.as_raw()));
                    self.pass_on(signal);
                    self.review_soon();
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Each signal that ends the job goes to the ranks once.
    pub(super) fn pass_on(&mut self, signal: Signal) {
        let Some(uplink) = self.uplink.as_ref().filter(|_| !self.passed_on.contains(&signal)) else { return };
        leftovers::signal(signal, &self.ranks, uplink);
        if os::is_ending(signal.as_raw()) {
            self.passed_on.push(signal);
        }
    }

    /// The grace period, if the ranks have been asked to end.
    pub(super) fn grace(&self) -> Option<Duration> {
        self.passed_on.first().map(|_| self.world.spec.relay_spec.timeouts.grace)
    }

    /// Leaves the job once the grace period after a signal to this daemon is over.
    pub(super) fn check_shutdown(&mut self) {
        match self.shutdown {
            Some((deadline, signal)) if deadline <= Instant::now() => {
                self.report(&Report::Leaving(format!("got {}", os::signal_name(signal.as_raw()))));
                self.stopped = true;
            }
            shutdown => {
                self.next_review =
                    self.next_review.into_iter().chain(shutdown.map(|(deadline, _)| deadline)).min()
            }
        }
    }
}
