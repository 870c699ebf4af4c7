//! The processes that run beside a rank's own: a wrapper's helpers, and what it starts in the background.
//!
//! A *filter* is one that reads a pipe, as `tee` or `xz` do after `|` or in `>(…)`. It ends by itself once the
//! rank has, and whatever ends it sooner loses output.

use std::hash::{Hash, Hasher};
use std::io;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashSet, FxHasher};
use rustix::process::{Pid, Signal, kill_process};

use super::rank::Rank;
use super::uplink::Uplink;
use crate::job::Report;
use crate::os::descendants::{Descendant, descendants};
use crate::os::{self, children};

/// How long leftovers that hold none of the job's output may be idle.
const IDLE: Duration = Duration::from_secs(1);

/// The least and the most time between two looks at them, each of which reads all of `/proc`.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

/// How long filters get to finish when the job is cut short.
const DRAIN: Duration = Duration::from_secs(2);

/// How many leftovers are named.
const NAMED: usize = 8;

/// Decides how long to wait for what ranks have left behind.
///
/// Those that hold the output of a rank that has not failed get any time, as one that waits for a timer or a server
/// looks no different from one that is stuck. Those of a failed rank may be waiting for it, and so may be idle only
/// for `linger`, as may a filter whose input has ended. Others get `linger` at most.
pub struct LeftoverWait {
    linger: Duration,
    /// A digest of what they had done by the last look, and since when that has not changed.
    work: Option<u64>,
    idle_since: Instant,
    began: Instant,
    next_look: Instant,
    /// Whether the user knows what we wait for.
    has_told: bool,
}

impl LeftoverWait {
    pub fn new(linger: Duration) -> LeftoverWait {
        let now = Instant::now();
        LeftoverWait { linger, work: None, idle_since: now, began: now, next_look: now, has_told: false }
    }

    pub fn next_look(&self) -> Instant {
        self.next_look
    }

    pub fn is_over(&mut self, ranks: &[Rank], uplink: &mut Uplink) -> bool {
        let (now, [least, most]) = (Instant::now(), PAUSES);
        if now >= self.next_look {
            if now > self.next_look + most {
                self.began = now;
            }
            self.next_look = now + ((now - self.began) / 8).clamp(least, most);
            let own = own_processes(ranks);
            let (leftovers, mut work) = (descendants(|pid| own.contains(&pid)), FxHasher::default());
            leftovers.iter().for_each(|process| (process.pid, process.work).hash(&mut work));
            let is_busy = leftovers.iter().any(|process| process.is_busy) || uplink.is_backed_up();
            if self.work.replace(work.finish()) != self.work || is_busy {
                self.idle_since = now;
            }
            let (idle, is_late) = (now - self.idle_since, now - self.began >= self.linger);
            let held = ranks.iter().filter(|rank| rank.child().is_none() && uplink.is_held(rank.proc));
            let held = Vec::from_iter(held);
            let is_draining = |process: &Descendant| is_filter(process, uplink) && process.input_has_ended();
            let is_over = if held.iter().any(|rank| !rank.has_failed() && !rank.has_died()) {
                false
            } else if !held.is_empty() || leftovers.iter().any(is_draining) {
                idle >= self.linger
            } else {
                idle >= IDLE || is_late
            };
            if is_late
                && !is_over
                && !self.has_told
                && let Some(names) = name(&leftovers)
            {
                self.has_told = true;
                uplink.upstream.link.send(&Report::Awaiting(names));
            }
            return is_over;
        }
        false
    }
}

fn own_processes(ranks: &[Rank]) -> FxHashSet<Pid> {
    let ranks = ranks.iter().filter(|rank| !rank.is_attached_task());
    ranks.flat_map(|rank| [rank.child(), rank.member()]).flatten().collect()
}

fn is_filter(process: &Descendant, uplink: &Uplink) -> bool {
    process.input_pipe().is_some_and(|pipe| !uplink.is_inlet(pipe))
}

/// Says which processes these are, if there are any.
fn name(left: &[Descendant]) -> Option<String> {
    let named = Vec::from_iter(left.iter().take(NAMED).map(ToString::to_string)).join(", ");
    match left.len() {
        0 => None,
        1..=NAMED => Some(named),
        all => Some(format!("{named} and {} more", all - NAMED)),
    }
}

/// Kills and reaps all descendants, and names those of them that the user would not expect to be killed.
fn sweep(unexpected: &[Descendant], uplink: &mut Uplink) -> io::Result<()> {
    name(unexpected).into_iter().for_each(|names| uplink.upstream.link.send(&Report::Leftovers(names)));
    children::sweep(&[])
}

/// Kills the leftovers that are no longer waited for.
pub fn kill(uplink: &mut Uplink) -> io::Result<()> {
    sweep(&descendants(|_| false), uplink)
}

/// Passes a user's signal on. If a rank has never attached, all of its processes get it. Otherwise its member
/// does, and so do its other processes except filters; but a signal that is not meant to end the job goes
/// only to those that handle it.
pub fn signal(signal: Signal, ranks: &[Rank], uplink: &Uplink) {
    let unattached = || ranks.iter().filter(|rank| !rank.has_attached() && rank.end().is_none());
    unattached().for_each(|rank| rank.signal(signal));
    ranks.iter().for_each(|rank| rank.signal_member(signal));
    let signalled: FxHashSet<_> = unattached().filter_map(Rank::group).collect();
    let members: FxHashSet<_> = ranks.iter().filter_map(Rank::member).collect();
    let is_meant = |process: &Descendant| {
        (os::is_ending(signal.as_raw()) || process.catches(signal)) && !is_filter(process, uplink)
    };
    for process in descendants(|_| false) {
        if process.group.is_none_or(|group| !signalled.contains(&group))
            && !members.contains(&process.pid)
            && is_meant(&process)
        {
            process.signal(signal);
        }
    }
}

/// Kills the ranks and all else, but lets filters and aborting members write their last output first.
pub fn cut_short(ranks: &mut [Rank], uplink: &mut Uplink) -> io::Result<()> {
    ranks.iter_mut().for_each(|rank| rank.read_socket(false));
    let aborting = Vec::from_iter(ranks.iter().filter(|rank| rank.is_aborting()).filter_map(Rank::member));
    let mut doomed = own_processes(ranks);
    doomed.retain(|pid| !aborting.contains(pid));
    let deadline = Instant::now() + DRAIN;
    loop {
        let mut spared = if children::any() { descendants(|_| false) } else { Vec::new() };
        let is_doomed = |process: &mut Descendant| {
            // A newborn may be a filter that has yet to take its pipe for its input.
            let is_spared =
                aborting.contains(&process.pid) || process.is_newborn || is_filter(process, uplink);
            doomed.contains(&process.pid) || !is_spared
        };
        // Parents go first, so that a script does not see its program die and run its next command.
        spared.extract_if(.., is_doomed).for_each(|process| process.signal(Signal::KILL));
        // Tasks are no descendants.
        doomed.drain().for_each(|pid| _ = kill_process(pid, Signal::KILL));
        if spared.is_empty() || Instant::now() >= deadline {
            spared.retain(|process| !aborting.contains(&process.pid));
            return sweep(&spared, uplink);
        }
        children::await_end(PAUSES[0] / 5);
        uplink.drain_all();
    }
}
