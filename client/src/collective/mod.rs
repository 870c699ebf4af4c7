//! Collectives. Each algorithm is one future on a [`Team`], and serves the blocking, nonblocking and
//! persistent forms alike.

mod allreduce;
mod barrier;
mod broadcast;
mod scratch;
mod team;

pub(crate) use self::broadcast::broadcast;
pub(crate) use self::team::Team;
