//! The standing daemon: it carries the traffic of all of one user's jobs on a node, over shared endpoints.
//!
//! It starts no process. Each job's own daemon still starts and ends the job's ranks, holds its lease and
//! passes on its output, so nothing of one job's surroundings reaches another, and a job that ends here
//! is just a link that closes. A job with nothing to do gets no cycles.

mod client;
mod tenant;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::net::UnixListener;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use nix::sys::signalfd::SignalFd;
use outrigger_proto::Node;

use self::client::socket_name;
pub(super) use self::client::{Charter, Client};
use self::tenant::Tenant;
use crate::fabric::{Endpoint, FIRST_TOKEN, FabricKind, TOKENS};
use crate::os::{self, Inherited};
use crate::status::desk::{self, Answer, Desk};
use crate::status::metrics;
use crate::venue::{self, Venue};
use crate::{Context, explain, version};

const LISTENER: Token = Token(0);
const SIGNALS: Token = Token(1);
const DESK: Token = Token(2);
/// Each caller has an even token for its link, and the next for its ranks' waker. None is used again.
const FIRST_CALLER: usize = 4;

/// How many callers may be yet to greet us. The oldest makes way.
const MAX_CALLERS: usize = 1024;

/// How soon to accept again after running out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, clap::Args)]
#[group(id = "standing")]
pub struct Options {
    /// Serve only this node of each job, to try a cluster on one machine with mpiexec --nodes
    #[arg(long, value_name = "NUMBER")]
    node: Option<u32>,

    /// Serve Prometheus metrics over HTTP, as in 127.0.0.1:9464
    #[arg(long, value_name = "ADDRESS")]
    metrics: Option<SocketAddr>,
}

/// One for each kind of fabric and address that a job has asked for.
#[derive(Default)]
struct Endpoints(Vec<((FabricKind, IpAddr), Endpoint)>);

impl Endpoints {
    fn find(&mut self, wanted: (FabricKind, IpAddr), registry: &Registry) -> io::Result<(usize, &Endpoint)> {
        let number = self.0.iter().position(|(there, _)| *there == wanted).unwrap_or(self.0.len());
        if number == self.0.len() {
            let (kind, host) = wanted;
            let fabric = kind.open(host, registry, Token(FIRST_TOKEN.0 + number * TOKENS));
            self.0.push((wanted, Endpoint::standing(fabric.context("can't open the fabric")?)?));
            tracing::info!(fabric = ?kind, %host, "opened an endpoint");
        }
        Ok((number, &self.0[number].1))
    }

    fn iter(&self) -> impl Iterator<Item = &Endpoint> {
        self.0.iter().map(|(_, endpoint)| endpoint)
    }
}

struct Standing {
    registry: Registry,
    name: String,
    /// `None` while draining.
    socket: Option<UnixListener>,
    /// Callers may be waiting at the socket.
    knocking: bool,
    signals: SignalFd,
    desk: Desk,
    callers: BTreeMap<Token, OwnedFd>,
    tenants: BTreeMap<Token, Tenant>,
    next_token: Token,
    endpoints: Endpoints,
    jobs_served: u64,
    refusals: u64,
}

/// Serves until a signal has come and the last job has ended.
pub fn serve(options: &Options) -> io::Result<()> {
    Inherited::take_over()?;
    let (venue, socket) = (Venue::find(None)?, socket_name(options.node.map(Node)));
    let name = format!("@{}", venue.name(&socket));
    let mut poll = Poll::new()?;
    let registry = poll.registry().try_clone()?;
    let signals = os::catch(os::ending_signals(), &registry, SIGNALS)?;
    let mut socket =
        UnixListener::bind_addr(&venue.address(&socket)?).map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => io::Error::other(format!(
                "another process stands at {name}; end it, or set {}",
                venue::VARIABLE
            )),
            _ => error,
        })?;
    registry.register(&mut socket, LISTENER, Interest::READABLE)?;
    options.metrics.map(|address| metrics::serve(address, venue.clone())).transpose()?;
    let desk = Desk::open(&venue, &registry, DESK)?;
    tracing::info!(version = %version(), "listening at {name}");
    let (callers, tenants, endpoints) = Default::default();
    let mut daemon = Standing {
        registry,
        name,
        socket: Some(socket),
        knocking: false,
        signals,
        desk,
        callers,
        tenants,
        next_token: Token(FIRST_CALLER),
        endpoints,
        jobs_served: 0,
        refusals: 0,
    };
    let mut events = Events::with_capacity(256);
    while daemon.socket.is_some() || !daemon.tenants.is_empty() {
        os::poll(&mut poll, &mut events, daemon.timeout())?;
        events.iter().try_for_each(|event| daemon.dispatch(event))?;
        daemon.accept();
        daemon.cycle();
    }
    tracing::info!("drained");
    Ok(())
}

impl Standing {
    fn timeout(&mut self) -> Option<Duration> {
        let now = Instant::now();
        let due = |tenant: &mut Tenant| if tenant.has_mail() { Some(now) } else { tenant.due };
        let jobs =
            self.tenants.values_mut().filter_map(due).min().map(|due| due.saturating_duration_since(now));
        if jobs == Some(Duration::ZERO) {
            return jobs;
        }
        let pause = self.knocking.then_some(ACCEPT_PAUSE);
        self.endpoints.iter().filter_map(Endpoint::arm).chain(jobs).chain(pause).min()
    }

    fn dispatch(&mut self, event: &Event) -> io::Result<()> {
        match event.token() {
            LISTENER => self.knocking = true,
            SIGNALS => self.take_signals()?,
            DESK => self.tell_status(),
            token if token >= FIRST_TOKEN => {
                self.endpoints.0[(token.0 - FIRST_TOKEN.0) / TOKENS].1.notify(event)
            }
            Token(waker) if waker % 2 == 1 => {
                self.tenants.entry(Token(waker - 1)).and_modify(|tenant| tenant.due = Some(Instant::now()));
            }
            token if self.callers.contains_key(&token) => self.hear(token),
            token => self.listen(token),
        }
        Ok(())
    }

    fn take_signals(&mut self) -> io::Result<()> {
        while self.signals.read_signal()?.is_some() {
            let jobs = self.tenants.len();
            if self.socket.take().is_none() && jobs > 0 {
                return Err(io::Error::other(format!(
                    "got a second signal; giving up the jobs that still run: {jobs}"
                )));
            }
            self.callers.clear();
            tracing::info!(jobs, "draining");
        }
        Ok(())
    }

    fn tell_status(&mut self) {
        if self.desk.attend(&[Node(0)], &self.registry) {
            let status = desk::Standing {
                pid: std::process::id(),
                socket: self.name.clone(),
                is_draining: self.socket.is_none(),
                jobs: self.tenants.values().filter(|tenant| tenant.job.is_some()).count(),
                jobs_served: self.jobs_served,
                refusals: self.refusals,
                peers: self.endpoints.iter().map(Endpoint::peers).sum(),
            };
            self.desk.tell(Node(0), &Answer::Standing(status), &self.registry);
        }
    }

    fn accept(&mut self) {
        self.knocking &= self.socket.is_some();
        while let Some(socket) = self.socket.as_ref().filter(|_| self.knocking) {
            let caller = match socket.accept() {
                Ok((caller, _)) => OwnedFd::from(caller),
                Err(error) => return self.knocking = error.kind() != ErrorKind::WouldBlock,
            };
            if let Err(error) = os::own_peer(&caller) {
                tenant::refuse(&caller, &format!("it serves only its own user, and {error}"));
                self.refusals += 1;
            } else if os::watch(&self.registry, &caller, self.next_token, Interest::READABLE).is_ok() {
                if self.callers.len() == MAX_CALLERS {
                    self.callers.pop_first();
                }
                self.callers.insert(self.next_token, caller);
                self.next_token.0 += 2;
            }
        }
    }

    /// A caller that is dropped here goes on to serve its job itself.
    fn hear(&mut self, token: Token) {
        let Some(socket) = self.callers.remove(&token) else { return };
        match tenant::hear(&socket) {
            Ok(None) => drop(self.callers.insert(token, socket)),
            Ok(Some(files)) => {
                let unwatched = self.registry.deregister(&mut SourceFd(&socket.as_raw_fd()));
                match unwatched
                    .and_then(|()| Tenant::new(socket, files, &self.registry, token, Token(token.0 + 1)))
                {
                    Ok(tenant) => drop(self.tenants.insert(token, tenant)),
                    Err(error) => tracing::warn!("can't take a job: {}", explain(&error)),
                }
            }
            Err(was_refused) => self.refusals += u64::from(was_refused),
        }
    }

    fn listen(&mut self, token: Token) {
        let Some(mut tenant) = self.tenants.remove(&token) else { return };
        let was_admitted = tenant.job.is_some();
        let is_here = |job| self.tenants.values().any(|other| other.job == Some(job));
        let outcome = contain(|| tenant.listen(&mut self.endpoints, is_here, &self.registry));
        self.jobs_served += u64::from(!was_admitted && tenant.job.is_some());
        match outcome {
            Ok(()) => drop(self.tenants.insert(token, tenant)),
            Err(error) => self.see_off(tenant, &error),
        }
    }

    fn cycle(&mut self) {
        let now = Instant::now();
        let is_due = |tenant: &Tenant| tenant.due.is_some_and(|due| due <= now);
        for (number, endpoint) in self.endpoints.iter().enumerate() {
            let drives =
                |tenant: &Tenant| tenant.endpoint == Some(number) && tenant.is_running() && is_due(tenant);
            if !self.tenants.values().any(drives) {
                endpoint.tend();
            }
        }
        let mut failures = Vec::new();
        for (token, tenant) in &mut self.tenants {
            if is_due(tenant) || tenant.has_mail() {
                failures.extend(contain(|| tenant.cycle(&self.registry)).err().map(|error| (*token, error)));
            }
        }
        for (token, error) in failures {
            self.tenants.remove(&token).into_iter().for_each(|tenant| self.see_off(tenant, &error));
        }
    }

    fn see_off(&self, tenant: Tenant, cause: &io::Error) {
        let job = tenant.job.map(tracing::field::display);
        if cause.kind() != ErrorKind::UnexpectedEof {
            tracing::error!(job, "dropped a job: {}", explain(cause));
            tenant.evict(&explain(cause), &self.registry);
        } else if job.is_some() {
            tracing::info!(job, "a job has ended");
        }
    }
}

/// A bug that one job runs into costs only that job.
fn contain(work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(io::Error::other("its log tells of a panic")))
}
