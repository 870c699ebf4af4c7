//! One job in the standing daemon, from its greeting until its own daemon hangs up.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Instant;

use mio::{Interest, Registry, Token};
use outrigger_proto::attach;

use super::Endpoints;
use super::client::{Admission, Charter, Consent, GREETING_LIMIT};
use crate::fabric::{Address, JobId, Lanes};
use crate::link::Link;
use crate::node::carrier::Carrier;
use crate::node::memory::Memory;
use crate::node::traffic::Incident;
use crate::{explain, os, version};

/// Refuses a caller, who may have gone.
pub fn refuse(socket: &OwnedFd, reason: &str) {
    tracing::warn!("refused a caller: {reason}");
    let _ = attach::send_with(socket, &Consent::Err(reason.into()), &[]);
}

/// The files of a job's memory, once its daemon has greeted us in our version. `Err` tells whether it was refused.
pub fn hear(socket: &OwnedFd) -> Result<Option<[OwnedFd; 3]>, bool> {
    let reason = match attach::receive_with::<String>(socket, GREETING_LIMIT) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
        Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
            return Err(false);
        }
        Err(error) => format!("it can't read the greeting: {error}"),
        Ok((theirs, _)) if theirs != version() => format!(
            "it is of version {} and the job of version {:.64}; restart it from the same installation",
            version(),
            theirs.escape_debug().to_string(),
        ),
        Ok((_, files)) => match files.try_into() {
            Ok(files) => {
                return attach::send_with(socket, &Consent::Ok(()), &[]).map(|()| Some(files)).or(Err(false));
            }
            Err(_) => "it is out of descriptors; raise the hard limit of its `ulimit -n`".into(),
        },
    };
    refuse(socket, &reason);
    Err(true)
}

#[expect(clippy::large_enum_variant, reason = "the last stage is the one that lasts")]
enum Stage {
    Greeted([OwnedFd; 3]),
    Booked(Charter, Rc<Memory>, Option<Lanes>),
    Running(Carrier),
    Over,
}

pub struct Tenant {
    link: Link,
    stage: Stage,
    waker_token: Token,
    /// Known from its admission on.
    pub job: Option<JobId>,
    /// Which of the daemon's endpoints it uses.
    pub endpoint: Option<usize>,
    /// When it needs its next cycle, if no event comes first.
    pub due: Option<Instant>,
}

impl Tenant {
    /// The link's events come under `token`, and those of the ranks' waker under `waker_token`.
    pub fn new(
        socket: OwnedFd,
        files: [OwnedFd; 3],
        registry: &Registry,
        token: Token,
        waker_token: Token,
    ) -> io::Result<Tenant> {
        let link = Link::over(socket, registry, token)?;
        Ok(Tenant { link, stage: Stage::Greeted(files), waker_token, job: None, endpoint: None, due: None })
    }

    /// Acts on what the job's daemon has sent. `is_here` tells whether another node of a job is a tenant.
    pub fn listen(
        &mut self,
        endpoints: &mut Endpoints,
        is_here: impl Fn(JobId) -> bool,
        registry: &Registry,
    ) -> io::Result<()> {
        self.due = Some(Instant::now());
        loop {
            if let Stage::Running(carrier) = &mut self.stage {
                let Some(request) = self.link.receive()? else { return Ok(()) };
                carrier.obey(request);
            } else if let Stage::Booked(charter, memory, lanes) = &mut self.stage {
                let Some(addresses) = self.link.receive::<Vec<Address>>()? else { return Ok(()) };
                self.stage =
                    Stage::Running(charter.carrier(memory.clone(), lanes.take(), &addresses, registry)?);
            } else {
                let Some(charter) = self.link.receive::<Charter>()? else { return Ok(()) };
                let admission: Admission = match std::mem::replace(&mut self.stage, Stage::Over) {
                    Stage::Greeted(files) if !is_here(charter.job()) => self
                        .book(charter, files, endpoints, registry)
                        .map(Some)
                        .map_err(|error| explain(&error)),
                    _ => Ok(None),
                };
                self.link.send(&admission);
            }
        }
    }

    fn book(
        &mut self,
        mut charter: Charter,
        files: [OwnedFd; 3],
        endpoints: &mut Endpoints,
        registry: &Registry,
    ) -> io::Result<Option<Address>> {
        let memory = Memory::open(files, charter.ranks())?;
        os::watch(registry, &memory.waker, self.waker_token, Interest::READABLE)?;
        let found = Some(endpoints.find(charter.fabric, registry)?);
        let lanes = found.map(|(_, endpoint)| charter.reserve(endpoint)).transpose()?;
        tracing::info!(job = %charter.job(), node = charter.node.0, ranks = charter.ranks(), "took a job");
        (self.job, self.endpoint) = (Some(charter.job()), found.map(|(number, _)| number));
        charter.strategy = charter.strategy.unbound();
        self.stage = Stage::Booked(charter, Rc::new(memory), lanes);
        Ok(found.map(|(_, endpoint)| endpoint.address()))
    }

    pub fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Running(_))
    }

    /// Whether records have been left for it.
    pub fn has_mail(&mut self) -> bool {
        let Stage::Running(carrier) = &mut self.stage else { return false };
        carrier.lanes().is_some_and(|lanes| lanes.has_mail())
    }

    pub fn cycle(&mut self, registry: &Registry) -> io::Result<()> {
        self.due = None;
        if let Stage::Running(carrier) = &mut self.stage {
            carrier.cycle();
            while let Some(incident) = carrier.take_incident() {
                self.link.send(&Ok::<_, String>(incident));
            }
            self.due = carrier.timeout().map(|timeout| Instant::now() + timeout);
        }
        self.link.flush(registry)
    }

    /// Tells the job why it is dropped, if it still listens.
    pub fn evict(mut self, reason: &str, registry: &Registry) {
        self.link.send(&Err::<Incident, _>(reason));
        let _ = self.link.flush(registry);
    }
}
