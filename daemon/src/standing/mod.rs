//! The standing daemon: it runs the relays of all of one user's jobs on a node, over shared endpoints.
//!
//! It starts no process. Each job's own daemon still starts and ends the job's ranks, holds its lease and
//! passes on its output, so nothing of one job's surroundings reaches another, and a job that ends here
//! is just a link that closes. A job with nothing to do gets no cycles.

mod client;
mod endpoints;
mod protocol;
mod server;
mod tenant;

pub use self::client::Client;
pub use self::server::{StandingOptions, serve};
