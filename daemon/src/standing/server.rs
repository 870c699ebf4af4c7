//! The standing daemon's loop: it accepts jobs, gives a duty cycle to each that is due, and drains on a
//! signal.
//!
//! An error or a panic in one job drops only that job.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::net::UnixListener;
use mio::{Events, Interest, Poll, Registry, Token};
use nix::sys::signalfd::SignalFd;
use outrigger_fabric::FIRST_TOKEN;
use outrigger_proto::Node;

use super::endpoints::Endpoints;
use super::protocol::listener_name;
use super::tenant::{self, Tenant};
use crate::error::explain;
use crate::lanes::SharedEndpoint;
use crate::link::version;
use crate::os::socket_names::{self, SocketNames};
use crate::os::{self, Inherited};
use crate::status::metrics;
use crate::status::socket::{StandingSnapshot, StatusAnswer, StatusSocket};

const LISTENER: Token = Token(0);
const SIGNALS: Token = Token(1);
const STATUS: Token = Token(2);
/// Each caller has an even token for its link, and the next for its ranks' waker. None is used again.
const FIRST_CALLER: usize = 4;

/// How many callers may be yet to greet us. The oldest makes way.
const MAX_CALLERS: usize = 1024;

/// How soon to accept again after running out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, clap::Args)]
#[group(id = "standing")]
pub struct StandingOptions {
    /// Serve only this node of each job, to try a cluster on one machine with mpiexec --nodes
    #[arg(long, value_name = "NUMBER")]
    node: Option<u32>,

    /// Serve Prometheus metrics over HTTP, as in 127.0.0.1:9464
    #[arg(long, value_name = "ADDRESS")]
    metrics: Option<SocketAddr>,
}

struct StandingDaemon {
    registry: Registry,
    name: String,
    /// `None` while draining.
    socket: Option<UnixListener>,
    /// The socket may have callers to accept.
    may_accept: bool,
    signals: SignalFd,
    status_socket: StatusSocket,
    callers: BTreeMap<Token, OwnedFd>,
    tenants: BTreeMap<Token, Tenant>,
    next_token: Token,
    endpoints: Endpoints,
    jobs_served: u64,
    refusals: u64,
}

/// Serves until a signal has come and the last job has ended.
pub fn serve(options: &StandingOptions) -> io::Result<()> {
    Inherited::take_over()?;
    let (socket_names, socket) = (SocketNames::find(None)?, listener_name(options.node.map(Node)));
    let name = format!("@{}", socket_names.name(&socket));
    let mut poll = Poll::new()?;
    let registry = poll.registry().try_clone()?;
    let signals = os::catch(os::ending_signals(), &registry, SIGNALS)?;
    let mut socket =
        UnixListener::bind_addr(&socket_names.address(&socket)?).map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => io::Error::other(format!(
                "another process stands at {name}; end it, or set {}",
                socket_names::VARIABLE
            )),
            _ => error,
        })?;
    registry.register(&mut socket, LISTENER, Interest::READABLE)?;
    options.metrics.map(|address| metrics::serve(address, socket_names.clone())).transpose()?;
    let status_socket = StatusSocket::open(&socket_names, &registry, STATUS)?;
    tracing::info!(version = %version(), "listening at {name}");
    let (callers, tenants, endpoints) = Default::default();
    let mut daemon = StandingDaemon {
        registry,
        name,
        socket: Some(socket),
        may_accept: false,
        signals,
        status_socket,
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

impl StandingDaemon {
    fn timeout(&mut self) -> Option<Duration> {
        let now = Instant::now();
        let due = |tenant: &mut Tenant| if tenant.has_pending() { Some(now) } else { tenant.due };
        let jobs =
            self.tenants.values_mut().filter_map(due).min().map(|due| due.saturating_duration_since(now));
        if jobs == Some(Duration::ZERO) {
            return jobs;
        }
        let pause = self.may_accept.then_some(ACCEPT_PAUSE);
        self.endpoints.iter().filter_map(SharedEndpoint::arm).chain(jobs).chain(pause).min()
    }

    fn dispatch(&mut self, event: &Event) -> io::Result<()> {
        match event.token() {
            LISTENER => self.may_accept = true,
            SIGNALS => self.take_signals()?,
            STATUS => self.tell_status(),
            token if token >= FIRST_TOKEN => self.endpoints.notify(event),
            Token(waker) if waker % 2 == 1 => {
                self.tenants.entry(Token(waker - 1)).and_modify(|tenant| tenant.due = Some(Instant::now()));
            }
            token if self.callers.contains_key(&token) => self.read_greeting(token),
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
        if self.status_socket.accept(&[Node(0)], &self.registry) {
            let status = StandingSnapshot {
                pid: std::process::id(),
                socket: self.name.clone(),
                is_draining: self.socket.is_none(),
                jobs: self.tenants.values().filter(|tenant| tenant.job.is_some()).count(),
                jobs_served: self.jobs_served,
                refusals: self.refusals,
                peers: self.endpoints.iter().map(SharedEndpoint::peers).sum(),
            };
            self.status_socket.answer(Node(0), &StatusAnswer::Standing(status), &self.registry);
        }
    }

    fn accept(&mut self) {
        self.may_accept &= self.socket.is_some();
        while let Some(socket) = self.socket.as_ref().filter(|_| self.may_accept) {
            let caller = match socket.accept() {
                Ok((caller, _)) => OwnedFd::from(caller),
                Err(error) => return self.may_accept = error.kind() != ErrorKind::WouldBlock,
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

    /// Reads a caller's greeting. A caller that is dropped here goes on to relay for its job itself.
    fn read_greeting(&mut self, token: Token) {
        let Some(socket) = self.callers.remove(&token) else { return };
        match tenant::read_greeting(&socket) {
            Ok(None) => drop(self.callers.insert(token, socket)),
            Ok(Some(files)) => {
                let unwatched = os::unwatch(&self.registry, &socket);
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
            Err(error) => self.drop_tenant(tenant, &error),
        }
    }

    fn cycle(&mut self) {
        let now = Instant::now();
        let is_due = |tenant: &Tenant| tenant.due.is_some_and(|due| due <= now);
        for (number, endpoint) in self.endpoints.iter().enumerate() {
            let drives =
                |tenant: &Tenant| tenant.endpoint == Some(number) && tenant.is_running() && is_due(tenant);
            if !self.tenants.values().any(drives) {
                endpoint.poll_idle();
            }
        }
        let mut failures = Vec::new();
        for (token, tenant) in &mut self.tenants {
            if is_due(tenant) || tenant.has_pending() {
                failures.extend(contain(|| tenant.cycle(&self.registry)).err().map(|error| (*token, error)));
            }
        }
        for (token, error) in failures {
            self.tenants.remove(&token).into_iter().for_each(|tenant| self.drop_tenant(tenant, &error));
        }
    }

    /// Logs a job's end, and tells the job why unless it has hung up.
    fn drop_tenant(&self, tenant: Tenant, cause: &io::Error) {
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
