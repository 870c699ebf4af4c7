//! What every operation runs on.

pub mod lock;
