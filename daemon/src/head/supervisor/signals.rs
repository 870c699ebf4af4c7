//! The signals that the head gets, and how it winds a job down.
//!
//! A signal that ends the job goes to the ranks, which then have the grace period to exit. What is left after
//! that is killed.

use std::io;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal, raise};

use super::{Grace, Head, KILL_TIMEOUT, Phase};
use crate::head::launch::ending_for_signal;
use crate::job::Order;

/// A SIGINT that comes so soon after the first is no second Ctrl-C: `timeout` sends its signal twice.
const ECHO: Duration = Duration::from_millis(200);

impl Head {
    pub(super) fn take_signals(&mut self) -> io::Result<()> {
        while let Some(caught) = self.signals.read_signal()? {
            match Signal::try_from(caught.ssi_signo as i32)? {
                Signal::SIGCHLD => {
                    while let Some((status, spawn_end)) = self.spawned.reap()? {
                        self.outcome.spawned_ended(status, spawn_end);
                    }
                }
                _ if self.in_step => {}
                Signal::SIGTSTP => self.suspend()?,
                Signal::SIGCONT => self.resume(),
                signal @ (Signal::SIGUSR1 | Signal::SIGUSR2) => self.pass_on(signal),
                Signal::SIGINT if self.grace.as_ref().is_some_and(|grace| grace.began.elapsed() > ECHO) => {
                    self.end_grace("got another SIGINT; killing the job".into())
                }
                signal => {
                    let (status, line) = ending_for_signal(signal);
                    self.outcome.interrupt(status, line);
                    self.ask_to_end(if signal == Signal::SIGALRM { Signal::SIGTERM } else { signal });
                }
            }
        }
        Ok(())
    }

    /// Starts the grace period, unless it has begun, and passes the signal on, unless that has been done.
    pub(super) fn ask_to_end(&mut self, signal: Signal) {
        let began = Instant::now();
        let ends = Some(began + if self.has_processes() { self.timeouts.grace } else { Duration::ZERO });
        let grace = self.grace.get_or_insert(Grace { began, ends, sent: Vec::new() });
        if !grace.sent.contains(&signal) {
            grace.sent.push(signal);
            self.pass_on(signal);
        }
    }

    /// Whether anything runs that has not been ordered killed.
    fn has_processes(&self) -> bool {
        self.phase < Phase::Stopping && self.has_started() && (self.has_daemons() || !self.spawned.is_empty())
    }

    fn pass_on(&mut self, signal: Signal) {
        self.order_ranks(&Order::Signal(signal as i32));
        self.spawned.signal(signal);
    }

    fn end_grace(&mut self, line: String) {
        if self.grace.as_mut().and_then(|grace| grace.ends.take()).is_some() {
            self.outcome.kill(self.has_processes().then_some(line));
            self.deadline = Some(Instant::now() + KILL_TIMEOUT);
        }
    }

    /// Ends the grace period when it is over, and orders the daemons to finish or stop once the job has an
    /// outcome.
    pub(super) fn wind_down(&mut self) {
        if let Some(signal) = self.outcome.take_signal() {
            self.ask_to_end(signal);
        }
        if self.grace.as_ref().and_then(|grace| grace.ends).is_some_and(|end| end <= Instant::now()) {
            let grace = self.timeouts.grace;
            self.end_grace(format!("killing what still runs after {grace:?}; --grace sets that time"));
        }
        let (phase, order) = match self.outcome.is_over() {
            true if self.outcome.is_cut_short() || !self.has_started() => (Phase::Stopping, Order::Stop),
            true => (Phase::Finishing, Order::Finish),
            false => return,
        };
        if phase > self.phase {
            self.phase = phase;
            if self.in_step && phase == Phase::Stopping {
                self.order_all(&Order::Quit(self.outcome.status()));
            }
            self.order_all(&order);
        }
    }

    /// Stops the ranks, and then this process until someone continues it. The head of a spawned job runs on, as
    /// it could miss a SIGCONT that follows closely.
    fn suspend(&mut self) -> io::Result<()> {
        self.is_suspended = true;
        self.order_ranks(&Order::Suspend(true));
        self.flush_links()?;
        self.spawned.signal(Signal::SIGTSTP);
        if !self.is_spawned {
            let stop = SigSet::from(Signal::SIGTSTP);
            raise(Signal::SIGTSTP).and_then(|()| stop.thread_unblock()).and_then(|()| stop.thread_block())?;
            self.resume();
        }
        Ok(())
    }

    fn resume(&mut self) {
        if std::mem::take(&mut self.is_suspended) {
            self.spawned.signal(Signal::SIGCONT);
            self.order_ranks(&Order::Suspend(false));
        }
    }

    fn order_ranks(&mut self, order: &Order) {
        if self.has_started() {
            self.order_all(order);
        }
    }
}
