//! The remote shells and the schedulers' commands that start `outrigger join` on other hosts.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use outrigger_proto::Node;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tempfile::TempPath;

use super::ticket::Ticket;
use crate::error::{Context, invalid};
use crate::job::subtrees;
use crate::options::{Launcher, ReachOptions};
use crate::os::{Exit, children};

/// How long a starter gets to end by itself, and then after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);

/// Nodes, each with its host.
pub type NodeList = Vec<(Node, String)>;

/// The nodes that one starter is to bring up.
#[derive(Serialize, Deserialize)]
pub enum Assignment {
    /// The reader of the ticket is the first member, and starts the rest.
    Tree(NodeList, Shell),
    /// Each reader is the member that Slurm says it is.
    Step(NodeList),
    One(Node),
    /// The ticket is in a file in the user's home, which the command's last argument names.
    ByFile(Node),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Shell {
    words: Vec<String>,
    /// The path of `outrigger` on the other hosts.
    program: OsString,
    fan_out: NonZeroU32,
}

pub(super) fn remote_program(options: &ReachOptions) -> io::Result<OsString> {
    let named = options.prefix.as_ref().map(|prefix| std::path::absolute(prefix.join("bin/outrigger")));
    Ok(named.unwrap_or_else(std::env::current_exe)?.into())
}

/// The words that a remote shell is to run.
pub(super) fn join_words(program: &OsStr) -> io::Result<[OsString; 2]> {
    let quoted = shlex::bytes::try_quote(program.as_bytes()).map_err(invalid)?;
    Ok([OsStr::from_bytes(&quoted).into(), "join".into()])
}

impl Shell {
    pub fn new(options: &ReachOptions) -> io::Result<Shell> {
        let default = if options.launcher == Some(Launcher::Rsh) { "rsh" } else { "ssh" };
        let is_shell = options.launcher.is_none_or(|launcher| launcher.scheduler().is_none());
        let line = options.remote_shell.as_deref().filter(|_| is_shell).unwrap_or(default);
        let words = shlex::split(line).filter(|words| !words.is_empty());
        let words =
            words.ok_or_else(|| invalid(format_args!("the remote shell '{line}' is not a command")))?;
        Ok(Shell { words, program: remote_program(options)?, fan_out: options.fan_out })
    }

    /// Splits `members` into at most `fan_out` subtrees, each with the command that starts its first node.
    pub fn assignments(&self, members: &[(Node, String)]) -> io::Result<Vec<(Command, Assignment)>> {
        let join = join_words(&self.program)?;
        let assignment = |subtree: Range<u32>| {
            let members = &members[subtree.start as usize..subtree.end as usize];
            let mut command = Command::new(&self.words[0]);
            command.args(&self.words[1..]).arg(&members[0].1).args(&join);
            (command, Assignment::Tree(members.to_vec(), self.clone()))
        };
        Ok(subtrees(0..members.len() as u32, self.fan_out).map(assignment).collect())
    }
}

/// A running remote shell, or such a command of a scheduler.
pub struct Starter {
    name: String,
    /// The nodes that it starts itself.
    pub nodes: Vec<Node>,
    pub pid: Pid,
    /// Removes the file of the ticket, unless its reader has.
    _ticket: Option<TempPath>,
}

impl Starter {
    /// Its standard error is ours, so that the user sees why a host can't be reached.
    pub fn spawn((mut command, assignment): (Command, Assignment), ticket: &Ticket) -> io::Result<Starter> {
        let nodes = match &assignment {
            Assignment::Tree(members, _) => vec![members[0].0],
            Assignment::Step(members) => members.iter().map(|(node, _)| *node).collect(),
            Assignment::One(node) | Assignment::ByFile(node) => vec![*node],
        };
        let mut input = ticket.issue(&assignment)?;
        let file =
            matches!(assignment, Assignment::ByFile(_)).then(|| copy_to_home(&mut input)).transpose()?;
        command.args(&file);
        let name = Path::new(command.get_program()).display().to_string();
        children::unblock_signals(&mut command);
        let child = command.stdin(input).stdout(Stdio::null()).spawn();
        let pid = Pid::from_child(&child.context(format_args!("can't run '{name}'"))?);
        Ok(Starter { name, nodes, pid, _ticket: file })
    }

    /// Waits for its end. Returns how that came, and what to say of it.
    pub fn reap(self) -> io::Result<(Exit, String)> {
        let exit = children::reap(self.pid)?;
        let told = format!("{} {exit}", self.name);
        Ok((exit, told))
    }

    pub fn has_ended(&self) -> bool {
        children::has_ended(self.pid)
    }

    fn ends_by(&self, deadline: Instant) -> bool {
        while !self.has_ended()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            children::await_end(left);
        }
        self.has_ended()
    }
}

/// Only the user can read the copy. It is closed, so that other hosts see all of it.
fn copy_to_home(ticket: &mut File) -> io::Result<TempPath> {
    let home = std::env::home_dir().ok_or_else(|| invalid("HOME is not set"))?;
    let copy = tempfile::Builder::new().prefix(".outrigger-").tempfile_in(&home);
    let copy = copy.and_then(|mut copy| io::copy(ticket, &mut copy).map(|_| copy.into_temp_path()));
    copy.context(format_args!("can't leave the hosts a file in '{}'", home.display()))
}

/// Ends starters. If they have done their work, they first get time to end by themselves.
pub fn stop_all(mut starters: Vec<Starter>, patiently: bool) {
    for (signal, grace) in
        [(Signal::TERM, if patiently { GRACE } else { Duration::ZERO }), (Signal::KILL, GRACE)]
    {
        let deadline = Instant::now() + grace;
        for starter in starters.iter().filter(|starter| !starter.ends_by(deadline)) {
            // It may have changed its user.
            let _ = kill_process(starter.pid, signal);
        }
    }
    starters.drain(..).for_each(|starter| drop(starter.reap()));
}
