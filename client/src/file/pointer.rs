//! The shared file pointer.
//!
//! Each collective call that sets it starts an *epoch* at a position that all members know. Within an
//! epoch it only grows, so its value is the largest that any member has seen, and collective calls find
//! that in their vote. Only independent calls need a place in common: a hidden file beside the data,
//! made by the first of them, which holds an epoch and a position under a lock.

use std::path::{Path, PathBuf};

use zerocopy::IntoBytes;

use super::Mode;
use super::posix::Descriptor;
use super::view::advanced;
use crate::{Class, Result};

pub(super) struct SharedPointer {
    /// `None` if the file has one member.
    path: Option<PathBuf>,
    store: Option<Descriptor>,
    epoch: u64,
    /// The last position that this rank knows it to have had, in etypes.
    pub seen: u64,
}

impl SharedPointer {
    /// The `nonce` is the same in all members, and unique to this opening of the file.
    pub fn new(data: &Path, nonce: Option<u64>, position: u64) -> SharedPointer {
        let path = nonce.map(|nonce| data.with_file_name(format!(".outrigger-pointer-{nonce:016x}")));
        SharedPointer { path, store: None, epoch: 1, seen: position }
    }

    /// All members do this at the same point among their calls, after a vote.
    pub fn start_epoch(&mut self, position: u64) {
        (self.epoch, self.seen) = (self.epoch + 1, position);
    }

    /// Moves it on, and gives its former position. It may block.
    pub fn advance(&mut self, etypes: u64) -> Result<u64> {
        if let (Some(path), None) = (&self.path, &self.store) {
            let permissions = (etypes > 0).then_some(0o600);
            match Descriptor::open(path.clone(), Mode::RDWR | Mode::CREATE, permissions) {
                Err(error) if etypes == 0 && error.class() == Class::NoSuchFile => {}
                opened => self.store = Some(opened?),
            }
        }
        let (epoch, mut former) = (self.epoch, self.seen);
        if let Some(store) = &mut self.store {
            let mut record = [0u64; 2];
            store.locked(0..size_of_val(&record) as u64, true, |store| {
                store.read(0, record.as_mut_bytes())?;
                if record[0] >= epoch {
                    former = record[1];
                }
                store.write(0, [epoch.max(record[0]), advanced(former, etypes)?].as_bytes())
            })?;
        }
        self.seen = advanced(former, etypes)?;
        Ok(former)
    }

    /// Deletes the hidden file. It may block.
    pub fn discard(&mut self) -> Result<()> {
        self.store.take().map_or(Ok(()), |store| store.delete())
    }
}
