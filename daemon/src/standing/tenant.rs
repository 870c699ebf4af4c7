//! One job in the standing daemon, from its greeting until its own daemon hangs up.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Instant;

use mio::{Interest, Registry, Token};
use outrigger_proto::attach;

use super::endpoints::Endpoints;
use super::protocol::{Admission, GREETING_LIMIT, GreetingReply};
use crate::error::explain;
use crate::lanes::{JobId, Lanes, NodeAddress};
use crate::link::{Link, version};
use crate::os;
use crate::relay::{Memory, Relay, RelayEvent, RelaySpec};

/// Refuses a caller, who may have gone.
pub fn refuse(socket: &OwnedFd, reason: &str) {
    tracing::warn!("refused a caller: {reason}");
    let _ = attach::send_with(socket, &GreetingReply::Err(reason.into()), &[]);
}

/// The files of a job's memory, once its daemon has greeted us in our version. `Err` tells whether it was refused.
pub fn read_greeting(socket: &OwnedFd) -> Result<Option<[OwnedFd; 3]>, bool> {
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
                return attach::send_with(socket, &GreetingReply::Ok(()), &[])
                    .map(|()| Some(files))
                    .or(Err(false));
            }
            Err(_) => "it is out of descriptors; raise the hard limit of its `ulimit -n`".into(),
        },
    };
    refuse(socket, &reason);
    Err(true)
}

#[expect(clippy::large_enum_variant, reason = "the last stage is the one that lasts")]
enum TenantStage {
    Greeted([OwnedFd; 3]),
    Booked(RelaySpec, Rc<Memory>, Option<Lanes>),
    Running(Relay),
    Over,
}

pub struct Tenant {
    link: Link,
    stage: TenantStage,
    waker_token: Token,
    /// Known from its admission on.
    pub job: Option<JobId>,
    /// The number of the daemon's endpoint that it uses.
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
        Ok(Tenant {
            link,
            stage: TenantStage::Greeted(files),
            waker_token,
            job: None,
            endpoint: None,
            due: None,
        })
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
            if let TenantStage::Running(relay) = &mut self.stage {
                let Some(request) = self.link.receive()? else { return Ok(()) };
                relay.handle(request);
            } else if let TenantStage::Booked(spec, memory, lanes) = &mut self.stage {
                let Some(addresses) = self.link.receive::<Vec<NodeAddress>>()? else { return Ok(()) };
                self.stage = TenantStage::Running(Relay::new(
                    spec,
                    memory.clone(),
                    lanes.take(),
                    &addresses,
                    registry,
                )?);
            } else {
                let Some(spec) = self.link.receive::<RelaySpec>()? else { return Ok(()) };
                let admission: Admission = match std::mem::replace(&mut self.stage, TenantStage::Over) {
                    TenantStage::Greeted(files) if !is_here(spec.job()) => {
                        self.book(spec, files, endpoints, registry).map(Some).map_err(|error| explain(&error))
                    }
                    _ => Ok(None),
                };
                self.link.send(&admission);
            }
        }
    }

    fn book(
        &mut self,
        mut spec: RelaySpec,
        files: [OwnedFd; 3],
        endpoints: &mut Endpoints,
        registry: &Registry,
    ) -> io::Result<Option<NodeAddress>> {
        let memory = Memory::open(files, spec.seating())?;
        os::watch(registry, &memory.waker, self.waker_token, Interest::READABLE)?;
        let found = Some(endpoints.find(spec.fabric, registry)?);
        let lanes = found.map(|(_, endpoint)| spec.reserve(endpoint)).transpose()?;
        tracing::info!(job = %spec.job(), node = spec.node.0, ranks = spec.seating().originals, "took a job");
        (self.job, self.endpoint) = (Some(spec.job()), found.map(|(number, _)| number));
        spec.strategy = spec.strategy.unbound();
        self.stage = TenantStage::Booked(spec, Rc::new(memory), lanes);
        Ok(found.map(|(_, endpoint)| endpoint.address()))
    }

    pub fn is_running(&self) -> bool {
        matches!(self.stage, TenantStage::Running(_))
    }

    /// Whether anything has arrived for it while another job drove the endpoint.
    pub fn has_pending(&mut self) -> bool {
        let TenantStage::Running(relay) = &mut self.stage else { return false };
        relay.lanes().is_some_and(|lanes| lanes.has_pending())
    }

    pub fn cycle(&mut self, registry: &Registry) -> io::Result<()> {
        self.due = None;
        if let TenantStage::Running(relay) = &mut self.stage {
            relay.cycle();
            while let Some(event) = relay.take_event() {
                self.link.send(&Ok::<_, String>(event));
            }
            self.due = relay.timeout().map(|timeout| Instant::now() + timeout);
        }
        self.link.flush(registry)
    }

    /// Tells the job why it is dropped, if it still listens.
    pub fn evict(mut self, reason: &str, registry: &Registry) {
        self.link.send(&Err::<RelayEvent, _>(reason));
        let _ = self.link.flush(registry);
    }
}
