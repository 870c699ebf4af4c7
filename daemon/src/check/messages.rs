//! What the command and a probe tell each other. A probe gets its [`ProbeSetup`] and then [`Question`]s, one at a
//! time, and answers each with one frame. Hosts are numbered as the nodes of a job.

use std::net::IpAddr;
use std::time::Duration;

use outrigger_fabric::{Address, FabricKind};
use serde::{Deserialize, Serialize};

/// The answer is a `Result<HostFacts, String>`.
#[derive(Serialize, Deserialize)]
pub struct ProbeSetup {
    pub fabric: FabricKind,
    pub address: IpAddr,
    /// How long the probe may work on one question.
    pub timeout: Duration,
}

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Forget all peers, and be introduced to these. The answer is `()`.
    Meet(Vec<(usize, Address)>),
    /// Connect to all these at once. The answer is a `Vec<(usize, PairFailure)>`.
    Call(Vec<usize>),
    /// Time the way to this peer. The answer is an `Option<Result<Speed, PairFailure>>`.
    Time(Option<usize>),
}

/// What a probe has found on its own host.
#[derive(Clone, Serialize, Deserialize)]
pub struct HostFacts {
    pub version: String,
    pub endpoint: Address,
    pub address: IpAddr,
    /// The RDMA device, or else the network interface.
    pub card: String,
    /// Why an RDMA card that is there is not used.
    pub unused_card: Option<String>,
    pub cores: u64,
    /// The hard limit of `ulimit -n`.
    pub descriptors: Option<u64>,
}

impl HostFacts {
    pub fn fabric(&self) -> &str {
        self.endpoint.network.as_deref().unwrap_or("tcp")
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Speed {
    /// One way, in seconds.
    pub latency: f64,
    /// In bytes a second.
    pub bandwidth: f64,
    /// The records went by the RDMA device, and not by TCP.
    pub is_rdma: bool,
}

#[derive(Serialize, Deserialize)]
pub enum PairFailure {
    /// The fabric has given this cause.
    Lost(String),
    Silent,
    /// Short records were answered, and long ones were not.
    Stalled,
}
