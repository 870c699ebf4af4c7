//! Finds this user's status sockets on this machine, and queries all of them at once.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::net::UnixStream;
use mio::{Events, Poll, Registry, Token};

use super::socket::{PREFIX, StatusAnswer};
use crate::error::Context;
use crate::link::{Link, version};
use crate::os;
use crate::os::socket_names::SocketNames;

/// How long a daemon has to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

struct Query {
    link: Link,
    pid: u32,
    /// How many answers are still to come. It is known once the process has sent its version.
    due: Option<usize>,
}

#[derive(Default)]
pub struct Gathered {
    pub answers: Vec<StatusAnswer>,
    /// Why the answers may be incomplete.
    pub warnings: Vec<String>,
}

pub fn gather(socket_names: &SocketNames) -> io::Result<Gathered> {
    let sockets = std::fs::read("/proc/net/unix").context("can't list this machine's sockets")?;
    let (sockets, prefix) = (String::from_utf8_lossy(&sockets), socket_names.name(PREFIX));
    let names = sockets.lines().filter_map(|line| Some(line.rsplit_once(" @")?.1));
    let names: BTreeSet<_> = names.filter(|name| name.starts_with(&prefix)).collect();
    let mut poll = Poll::new()?;
    let (mut queries, mut gathered) = (Vec::new(), Gathered::default());
    for name in names {
        match Query::start(name, poll.registry()) {
            // It has just gone, or another user has taken such a name.
            Err(error)
                if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::PermissionDenied) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                gathered.warnings.push(format!("no one answers at @{name}"))
            }
            query => queries.push(query.context("can't ask a daemon")?),
        }
    }
    let mut events = Events::with_capacity(64);
    let deadline = Instant::now() + ANSWER_TIMEOUT;
    while !queries.is_empty()
        && let Some(left) = deadline.checked_duration_since(Instant::now())
    {
        os::poll(&mut poll, &mut events, Some(left))?;
        // A process that hangs up has ended, and has nothing to tell.
        queries.retain_mut(|query| query.listen(&mut gathered).unwrap_or(false));
    }
    let warning = |query: &Query| match query.due {
        None => format!("process {} does not answer", query.pid),
        Some(_) => format!("process {} has not answered in full", query.pid),
    };
    gathered.warnings.extend(queries.iter().map(warning));
    Ok(gathered)
}

impl Query {
    fn start(name: &str, registry: &Registry) -> io::Result<Query> {
        let socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
        let pid = os::own_peer(&socket)?;
        Ok(Query { link: Link::over(socket, registry, Token(0))?, pid, due: None })
    }

    /// True if more is to come.
    fn listen(&mut self, gathered: &mut Gathered) -> io::Result<bool> {
        loop {
            self.due = match self.due {
                Some(0) => return Ok(false),
                Some(due) => {
                    let Some(answer) = self.link.receive()? else { return Ok(true) };
                    gathered.answers.push(answer);
                    Some(due - 1)
                }
                None => match self.link.receive::<(String, usize)>()? {
                    None => return Ok(true),
                    Some((theirs, due)) if theirs == version() => Some(due),
                    Some((theirs, _)) => {
                        let (pid, ours) = (self.pid, version());
                        gathered.warnings.push(format!(
                            "process {pid} is of version {theirs} and this program of {ours}; ask with its own"
                        ));
                        Some(0)
                    }
                },
            };
        }
    }
}
