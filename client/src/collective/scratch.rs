//! Temporary buffers for collectives.

use std::ops::Deref;

use crate::base::buffer::{Buffer, Scratch};
use crate::{Datatype, Result};

/// A buffer that owns its memory. The steps that use it must end, or be dropped, before it is.
pub(super) struct Spare {
    buffer: Buffer,
    _memory: Scratch,
}

impl Spare {
    /// Zeroed room for `count` items.
    pub fn new(count: usize, datatype: &Datatype) -> Result<Spare> {
        let mut memory = Scratch::on_the_heap();
        // SAFETY: the memory stays put for as long as the spare lives.
        Ok(Spare { buffer: unsafe { memory.room(count, datatype) }?, _memory: memory })
    }

    pub fn like(buffer: &Buffer) -> Result<Spare> {
        Spare::new(buffer.count(), buffer.datatype())
    }

    /// Room for packed data.
    pub fn bytes(bytes: usize) -> Result<Spare> {
        Spare::new(bytes, Datatype::byte())
    }
}

impl Deref for Spare {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.buffer
    }
}
