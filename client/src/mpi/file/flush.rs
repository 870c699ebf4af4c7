//! Getting a rank's writes to the device: at a sync, at a close, and for a file that is still open when
//! its session ends.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::allgather::{self, allgather};
use super::queue::{FileGuard, OperationKind};
use super::unreported::{self, FileKey};
use super::{FILE_ACCESS, File, Mode, OpenFile};
use crate::Result;
use crate::base::object::Slot;
use crate::base::profile;
use crate::base::threads::lock;
use crate::mpi::request::{Blocking, Plan, Task};
use crate::progress::enter;
use crate::runtime::{Needs, Reason};

/// The files that have yet to be flushed for the last time.
static UNFLUSHED: Mutex<BTreeMap<FileKey, Arc<OpenFile>>> = Mutex::new(BTreeMap::new());

pub(super) fn register(open: &Arc<OpenFile>) {
    lock(&UNFLUSHED).insert(open.key, open.clone());
}

impl FileGuard<'_> {
    /// Gives the first failure of this rank's writes that the program has not heard of.
    async fn flush(&self, needs_device: bool) -> Result<()> {
        let synced = if needs_device { self.on_disk(|file| file.sync()).await } else { Ok(()) };
        unreported::of_file(self.open.key).and(synced)
    }

    /// The first step of a close.
    pub async fn final_flush(&self) -> Result<()> {
        let flushed = self.flush(!self.open.mode.has(Mode::DELETE_ON_CLOSE)).await;
        self.record(&flushed);
        lock(&UNFLUSHED).remove(&self.open.key);
        flushed
    }
}

impl File {
    /// `MPI_File_sync`. It is collective, and returns once what all members have written is on the storage device.
    /// It fails if a nonblocking write has, and no request has reported that.
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        let _call = profile::call("File::sync");
        self.enqueue(Blocking, async |guard, _| {
            guard.check(Needs::Everyone)?;
            let flushed = guard.flush(true).await;
            match allgather(guard.schedule, flushed.clone().map(|()| [])).await {
                // A fault shows again at the next call, which a lost write would not.
                Err(fault) if !allgather::is_shared(&fault) => flushed.and(Err(fault)),
                agreed => agreed.map(drop),
            }
        })
    }
}

/// For the end of a session: waits until this rank's writes to its files are on the device, whether or
/// not they have been closed. It gives the first failure that the program has not heard of.
pub(crate) fn flush_session(session: u32) -> Result<()> {
    let files: Vec<_> = lock(&UNFLUSHED).values().filter(|open| open.key.0 == session).cloned().collect();
    let mut flushed = Ok(());
    for open in files {
        let key = open.key;
        if open.is_closing.load(Relaxed) {
            // The close holds the file's guard until all members have called, and one may never do so.
            let has_flushed = |_: &mut _| (!lock(&UNFLUSHED).contains_key(&key)).then_some(());
            enter().wait(|| Reason::Steps(FILE_ACCESS, Slot::NONE), has_flushed);
            continue;
        }
        // As a collective call would, it waits for what this rank has yet to write for others.
        let sync = Task::new(FILE_ACCESS, async move |schedule| {
            FileGuard::take(*schedule, open, OperationKind::Collective, None)
                .await?
                .on_disk(|file| file.sync())
                .await
        });
        flushed = flushed.and(sync.run(None));
        lock(&UNFLUSHED).remove(&key);
    }
    unreported::of_session(session).and(flushed)
}
