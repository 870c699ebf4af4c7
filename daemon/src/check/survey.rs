//! Has the probes open their fabrics, call each other and time each other.
//!
//! All pairs connect at once, so that any number of dead ones costs one timeout in each direction. Those that work
//! are then timed in rounds, in which a host is in one pair at most.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use outrigger_fabric::FabricKind;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::findings::{Findings, Pair, Problem, ordered};
use super::launch::{Capture, StartedProbe};
use super::messages::{HostFacts, PairFailure, ProbeSetup, Question, Speed};
use crate::link::Link;
use crate::os;
use crate::remote::listener::LaunchError;

/// The token of a link is the number of its host.
const SIGNALS: Token = Token(usize::MAX);

pub fn run(
    probes: Vec<StartedProbe>,
    fabric: FabricKind,
    timeout: Duration,
    findings: &mut Findings,
) -> Result<(), LaunchError> {
    let poll = Poll::new()?;
    let signals = os::catch(os::ending_signals(), poll.registry(), SIGNALS)?;
    let (mut links, mut addresses) = (BTreeMap::new(), BTreeMap::new());
    for StartedProbe { host, socket, address, stderr } in probes {
        links.insert(host, (Link::over(socket, poll.registry(), Token(host))?, stderr));
        addresses.insert(host, address);
    }
    let mut survey = Survey { poll, signals, links, timeout, findings };
    survey.open(|host| ProbeSetup { fabric, address: addresses[&host], timeout })?;
    // In a job either end may be the one that dials, and a firewall may let only one of them through.
    survey.call(|caller, callee| caller < callee)?;
    survey.call(|caller, callee| caller > callee)?;
    survey.time(|_| true)?;
    // The other pairs of its round may have been in a pair's way.
    let slow = survey.findings.slow_pairs();
    survey.time(|pair| slow.contains_key(&pair))?;
    findings.conclude();
    Ok(())
}

struct Survey<'a> {
    poll: Poll,
    signals: SignalFd,
    /// Of the hosts that still take part.
    links: BTreeMap<usize, (Link, Capture)>,
    timeout: Duration,
    findings: &'a mut Findings,
}

impl Survey<'_> {
    fn open(&mut self, setup: impl Fn(usize) -> ProbeSetup) -> Result<(), LaunchError> {
        for (host, facts) in self.ask::<_, Result<HostFacts, String>>(setup)? {
            match facts {
                Ok(facts) => drop(self.findings.facts.insert(host, facts)),
                Err(cause) => {
                    self.links.remove(&host);
                    self.findings.blame_host(Problem::Fabric, host, cause);
                }
            }
        }
        Ok(())
    }

    /// Has each host connect anew to those that it `dials`.
    fn call(&mut self, dials: impl Fn(usize, usize) -> bool) -> Result<(), LaunchError> {
        let endpoints: Vec<_> =
            self.links.keys().map(|&host| (host, self.findings.facts[&host].endpoint.clone())).collect();
        let others = |host| endpoints.iter().filter(move |(other, _)| *other != host);
        self.ask::<_, ()>(|host| Question::Meet(others(host).cloned().collect()))?;
        let callees =
            |host| others(host).map(|(other, _)| *other).filter(|&other| dials(host, other)).collect();
        for (host, failures) in
            self.ask::<_, Vec<(usize, PairFailure)>>(|host| Question::Call(callees(host)))?
        {
            failures.into_iter().for_each(|(other, failure)| self.note_failure(host, other, failure));
        }
        Ok(())
    }

    /// Times the `wanted` pairs that have not failed. A pair keeps its best figures.
    fn time(&mut self, wanted: impl Fn(Pair) -> bool) -> Result<(), LaunchError> {
        let hosts: Vec<_> = self.links.keys().copied().collect();
        for (number, round) in rounds(hosts.len()).enumerate() {
            let is_due = |&(from, to): &Pair| {
                let pair = ordered(from, to);
                self.links.contains_key(&to) && !self.findings.pairs.contains_key(&pair) && wanted(pair)
            };
            let pairs: BTreeMap<_, _> =
                round.into_iter().map(|(from, to)| (hosts[from], hosts[to])).filter(is_due).collect();
            if pairs.is_empty() {
                continue;
            }
            show_progress(&format!("timing round {} of {}", number + 1, rounds(hosts.len()).len()));
            // The other ends are asked too, so that one which has died is told from a pair that fails.
            let answers = self.ask::<_, Option<Result<Speed, PairFailure>>>(|host| {
                Question::Time(pairs.get(&host).copied())
            });
            show_progress("");
            for (host, answer) in answers? {
                match answer.zip(pairs.get(&host)) {
                    Some((Ok(speed), &other)) => self.findings.note_speed(ordered(host, other), speed),
                    Some((Err(failure), &other)) => self.note_failure(host, other, failure),
                    None => {}
                }
            }
        }
        Ok(())
    }

    fn note_failure(&mut self, from: usize, to: usize, failure: PairFailure) {
        let (names, seconds) = (&self.findings.names, self.timeout.as_secs());
        let (problem, cause) = match failure {
            PairFailure::Lost(cause) => (Problem::Connection, cause),
            PairFailure::Silent => (Problem::Connection, format!("no answer in {seconds} s")),
            PairFailure::Stalled => (Problem::Stall, format!("stuck for {seconds} s")),
        };
        let cause =
            format!("from {} to {} at {}: {cause}", names[from], names[to], self.findings.facts[&to].address);
        self.findings.pairs.entry(ordered(from, to)).or_insert((problem, cause));
    }

    /// Puts a question to every host. One that gives no answer takes no further part.
    fn ask<Q: Serialize, A: DeserializeOwned>(
        &mut self,
        question: impl Fn(usize) -> Q,
    ) -> Result<BTreeMap<usize, A>, LaunchError> {
        for (&host, (link, _)) in &mut self.links {
            link.send(&question(host));
            link.flush(self.poll.registry())?;
        }
        let (patience, mut events) = (2 * self.timeout, Events::with_capacity(1024));
        let deadline = Instant::now() + patience;
        let (mut awaited, mut answers) = (BTreeSet::from_iter(self.links.keys().copied()), BTreeMap::new());
        let mut ready = Vec::from_iter(awaited.iter().copied());
        loop {
            for host in ready.drain(..) {
                let Some((link, _)) = self.links.get_mut(&host).filter(|_| awaited.contains(&host)) else {
                    continue;
                };
                link.flush(self.poll.registry())?;
                match link.receive() {
                    Ok(None) => continue,
                    Ok(Some(answer)) => drop(answers.insert(host, answer)),
                    Err(_) => self.give_up(host, "its probe has ended"),
                }
                awaited.remove(&host);
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if awaited.is_empty() || left.is_zero() {
                break;
            }
            os::poll(&mut self.poll, &mut events, Some(left))?;
            ready.extend(events.iter().map(|event| event.token().0));
            if let Some(caught) = self.signals.read_signal().map_err(io::Error::from)? {
                return Err(LaunchError::Signal(
                    Signal::try_from(caught.ssi_signo as i32).map_err(io::Error::from)?,
                ));
            }
        }
        let silence = format!("silent for {} s", patience.as_secs());
        awaited.into_iter().for_each(|host| self.give_up(host, &silence));
        Ok(answers)
    }

    fn give_up(&mut self, host: usize, cause: &str) {
        if let Some((_, stderr)) = self.links.remove(&host) {
            let cause = stderr.explain(cause, &self.findings.names[host]);
            self.findings.blame_host(Problem::Lost, host, cause);
        }
    }
}

/// A round-robin tournament: each pair of `hosts` is in one round, and no host is in a round twice.
fn rounds(hosts: usize) -> impl ExactSizeIterator<Item = Vec<Pair>> {
    // All but the last sit in a circle, which turns. With an odd number, the last is one who is not there.
    let circle = hosts.next_multiple_of(2).saturating_sub(1);
    (0..circle).map(move |turn| {
        let across = (1..=circle / 2).map(|step| ((turn + step) % circle, (turn + circle - step) % circle));
        let with_last = if turn % 2 == 0 { (turn, circle) } else { (circle, turn) };
        across.chain((circle < hosts).then_some(with_last)).collect()
    })
}

/// Replaces the terminal's current line.
fn show_progress(text: &str) {
    if io::stderr().is_terminal() {
        let _ = write!(io::stderr(), "\r\x1b[K{text}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pair_is_in_one_round_and_no_host_is_in_a_round_twice() {
        for hosts in 0..20_usize {
            let mut pairs = Vec::new();
            for round in rounds(hosts) {
                let busy: BTreeSet<_> = round.iter().flat_map(|&(from, to)| [from, to]).collect();
                assert_eq!(busy.len(), hosts / 2 * 2);
                pairs.extend(round.into_iter().map(|(from, to)| ordered(from, to)));
            }
            pairs.sort_unstable();
            let all = (0..hosts).flat_map(|low| (low + 1..hosts).map(move |high| (low, high)));
            assert_eq!(pairs, Vec::from_iter(all));
        }
    }
}
