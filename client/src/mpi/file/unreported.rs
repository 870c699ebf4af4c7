//! Failures of nonblocking calls that have lost data, from when they happen until the program hears of them.
//!
//! The completion of its request reports a failure. A request may be freed or dropped, though, so what is
//! still here is reported by the file's next sync or close, or else by the end of its session.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use outrigger_proto::Id;

use crate::base::threads::lock;
use crate::{Class, Error, Result};

/// A file's session, and its id.
pub(super) type FileKey = (u32, Id);
/// A file, and the number of a call.
type Key = (FileKey, u64);

static FAILURES: Mutex<BTreeMap<Key, Failure>> = Mutex::new(BTreeMap::new());

struct Failure {
    error: Error,
    request: Weak<Key>,
}

/// Held by a nonblocking call's operation, to record its failure.
pub(super) struct Recorder {
    key: Key,
    request: Weak<Key>,
}

/// Held by the call's request, to withdraw a failure that it reports itself.
pub(super) struct Reporter(Arc<Key>);

pub(super) fn track(file: FileKey) -> (Recorder, Reporter) {
    static CALLS: AtomicU64 = AtomicU64::new(0);

    let request = Arc::new((file, CALLS.fetch_add(1, Relaxed)));
    (Recorder { key: *request, request: Arc::downgrade(&request) }, Reporter(request))
}

impl Recorder {
    pub fn record(self, error: &Error) {
        lock(&FAILURES).insert(self.key, Failure { error: error.clone(), request: self.request });
    }
}

impl Reporter {
    /// The request is being completed with an error.
    pub fn reported(self) {
        lock(&FAILURES).remove(&*self.0);
    }
}

fn is_fault(error: &Error) -> bool {
    matches!(error.class(), Class::ProcFailed | Class::Revoked)
}

fn first_of(mut failures: impl Iterator<Item = Failure>) -> Result<()> {
    let Some(Failure { error, .. }) = failures.next() else { return Ok(()) };
    Err(Error::new(error.class(), format!("an earlier nonblocking call has failed: {}", error.detail())))
}

/// Takes all of a file's failures, and gives the first. A fault is left to its request, if that is alive.
pub(super) fn of_file(file: FileKey) -> Result<()> {
    let taken: Vec<_> = lock(&FAILURES).extract_if((file, 0)..=(file, u64::MAX), |_, _| true).collect();
    let failures = taken.into_iter().map(|(_, failure)| failure);
    first_of(failures.filter(|failure| !is_fault(&failure.error) || failure.request.strong_count() == 0))
}

/// Takes all of a session's failures, and gives the first that is no fault: none makes a session's end fail.
pub(super) fn of_session(session: u32) -> Result<()> {
    let taken: Vec<_> = lock(&FAILURES).extract_if(.., |&((its, _), _), _| its == session).collect();
    first_of(taken.into_iter().map(|(_, failure)| failure).filter(|failure| !is_fault(&failure.error)))
}
