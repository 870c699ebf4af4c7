//! The overview in Prometheus's text format, and a server for it.

use std::io;
use std::net::SocketAddr;

use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};
use tiny_http::{Header, Response, Server};

use super::overview::{Overview, RankDetails, RankState};
use super::query::gather;
use crate::os::socket_names::SocketNames;

pub fn render(overview: &Overview) -> io::Result<String> {
    let families = collect(overview).map(|registry| registry.gather());
    families.and_then(|families| TextEncoder::new().encode_to_string(&families)).map_err(io::Error::other)
}

/// `job` and `instance` are labels of Prometheus's own, so a job's is `id`.
fn collect(overview: &Overview) -> prometheus::Result<Registry> {
    let registry = Registry::new();
    let options = |name: &str, help: &str| Opts::new(name, help).namespace("outrigger");
    let gauge = |name, help, labels: &[&str]| {
        let family = GaugeVec::new(options(name, help), labels)?;
        registry.register(Box::new(family.clone())).map(|()| family)
    };
    let counter = |name, help, labels: &[&str]| {
        let family = CounterVec::new(options(name, help), labels)?;
        registry.register(Box::new(family.clone())).map(|()| family)
    };
    gauge("jobs", "Jobs that are running.", &[])?
        .with_label_values::<&str>(&[])
        .set(overview.jobs.len() as f64);

    let served = counter("standing_jobs_total", "Jobs that a standing daemon has taken.", &["socket"])?;
    let refusals = counter("standing_refusals_total", "Callers of another user or version.", &["socket"])?;
    let draining = gauge("standing_draining", "1 once a standing daemon takes no more jobs.", &["socket"])?;
    for daemon in &overview.standing {
        served.with_label_values(&[&daemon.socket]).inc_by(daemon.jobs_served as f64);
        refusals.with_label_values(&[&daemon.socket]).inc_by(daemon.refusals as f64);
        draining.with_label_values(&[&daemon.socket]).set(u8::from(daemon.is_draining).into());
    }

    let age = gauge("job_age_seconds", "Time since the job started.", &["id", "program"])?;
    let ranks = gauge("ranks", "Ranks in each state.", &["id", "state"])?;
    let objects = gauge("objects", "Communicators, windows and files, summed over ranks.", &["id", "kind"])?;
    let pending = gauge("pending_operations", "Operations under way, summed over ranks.", &["id"])?;
    let longest = gauge("longest_wait_seconds", "The age of the oldest wait of any rank.", &["id"])?;
    let deaths = counter("deaths_total", "Ranks that have died.", &["id"])?;
    let revokes = counter("revokes_total", "The most objects that a live rank has had revoked.", &["id"])?;
    let shared = gauge("shared_memory_bytes", "Shared memory that has been touched.", &["id", "node"])?;
    let checkpoints = gauge("checkpoint_bytes", "Memory that checkpoints take.", &["id", "node"])?;
    let bytes = counter(
        "traffic_bytes_total",
        "Bytes moved within a node, sent and received.",
        &["id", "node", "way"],
    )?;
    let records = counter("traffic_records_total", "Records sent and received.", &["id", "node", "way"])?;
    for job in &overview.jobs {
        let (id, answered) = (job.id.as_str(), || job.ranks.iter().filter_map(|rank| rank.details.as_ref()));
        let sum = |count: fn(&RankDetails) -> u64| {
            answered().map(|details| count(details) as f64).fold(0.0, |sum, one| sum + one)
        };
        age.with_label_values(&[id, &job.program]).set(job.seconds);
        for state in RankState::ALL {
            let count = job.ranks.iter().filter(|rank| rank.state == state).count();
            ranks.with_label_values(&[id, state.into()]).set(count as f64);
        }
        objects.with_label_values(&[id, "communicator"]).set(sum(|details| details.communicators));
        objects.with_label_values(&[id, "window"]).set(sum(|details| details.windows));
        objects.with_label_values(&[id, "file"]).set(sum(|details| details.files));
        pending.with_label_values(&[id]).set(sum(|details| details.pending.count));
        let waits = answered().flat_map(|details| &details.waits);
        longest.with_label_values(&[id]).set(waits.map(|wait| wait.seconds).fold(0.0, f64::max));
        deaths.with_label_values(&[id]).inc_by(job.deaths as f64);
        revokes.with_label_values(&[id]).inc_by(job.revokes as f64);
        for node in &job.nodes {
            let number = &node.node.to_string();
            shared.with_label_values(&[id, number]).set(node.shared_bytes as f64);
            checkpoints.with_label_values(&[id, number]).set(node.checkpoints.bytes as f64);
            bytes.with_label_values(&[id, number, "local"]).inc_by(node.local_bytes as f64);
            for (way, counts) in [("sent", node.sent), ("received", node.received)] {
                bytes.with_label_values(&[id, number, way]).inc_by(counts.bytes as f64);
                records.with_label_values(&[id, number, way]).inc_by(counts.records as f64);
            }
        }
    }
    Ok(registry)
}

/// Answers `/metrics` from a thread of its own, for as long as the process lives.
pub fn serve(address: SocketAddr, socket_names: SocketNames) -> io::Result<()> {
    let server = Server::http(address)
        .map_err(|error| io::Error::other(format!("can't serve metrics at {address}: {error}")))?;
    tracing::info!("serving metrics at http://{}/metrics", server.server_addr());
    let kind = Header::from_bytes("Content-Type", prometheus::TEXT_FORMAT).expect("the header is ASCII");
    let answer = move |path: Option<&str>| match path {
        Some("/metrics") => {
            match gather(&socket_names).and_then(|gathered| render(&Overview::of(gathered, None))) {
                Ok(text) => Response::from_string(text).with_header(kind.clone()),
                Err(error) => Response::from_string(format!("{error}\n")).with_status_code(500),
            }
        }
        _ => Response::from_string("the metrics are at /metrics\n").with_status_code(404),
    };
    std::thread::Builder::new().name("metrics".into()).spawn(move || {
        for request in server.incoming_requests() {
            let response = answer(request.url().split('?').next());
            // A client that has gone needs no answer.
            let _ = request.respond(response);
        }
    })?;
    Ok(())
}
