//! Process creation.

use outrigger::{Comm, Result};

use crate::arg::Out;
use crate::handle::Handle;

/// No job is spawned by another.
pub fn comm_get_parent(parent: Out<Handle<Comm>>) -> Result<()> {
    parent.set(Handle::NULL)
}
