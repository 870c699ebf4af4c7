//! The accounts of buffered sends: what is attached, and how much of it waiting messages have reserved.

use std::sync::{Arc, LazyLock, Mutex};

use super::threads::lock;
use crate::{Result, ensure};

/// What the program has attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attachment {
    /// Only kept, to be handed back.
    pub address: usize,
    /// `None` for no limit.
    pub bytes: Option<usize>,
}

/// The allowance for the buffered sends of a communicator, a session or the process.
#[derive(Default)]
pub struct SendBuffer(Mutex<Account>);

#[derive(Default)]
struct Account {
    attached: Option<Attachment>,
    bytes: usize,
    messages: usize,
}

impl SendBuffer {
    /// The one that `MPI_Buffer_attach` is about.
    pub fn of_process() -> &'static Arc<SendBuffer> {
        static BUFFER: LazyLock<Arc<SendBuffer>> = LazyLock::new(Arc::default);
        &BUFFER
    }

    /// `MPI_Buffer_attach`, and its forms for a communicator and a session.
    pub fn attach(&self, attachment: Attachment) -> Result<()> {
        let mut account = lock(&self.0);
        ensure!(account.attached.is_none(), Buffer, "a buffer is attached already");
        account.attached = Some(attachment);
        Ok(())
    }

    pub(crate) fn is_attached(&self) -> bool {
        lock(&self.0).attached.is_some()
    }

    pub(crate) fn take_attachment(&self) -> Option<Attachment> {
        lock(&self.0).attached.take()
    }

    /// Whether no message is waiting.
    pub(crate) fn is_empty(&self) -> bool {
        lock(&self.0).messages == 0
    }

    /// `None` if there is no room for so many more bytes.
    pub(crate) fn reserve(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        let mut account = lock(&self.0);
        account.attached?.bytes.is_none_or(|limit| account.bytes + bytes <= limit).then(|| {
            (account.bytes, account.messages) = (account.bytes + bytes, account.messages + 1);
            Reservation { buffer: self.clone(), bytes }
        })
    }
}

/// A waiting message's share of a buffer.
pub(crate) struct Reservation {
    buffer: Arc<SendBuffer>,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut account = lock(&self.buffer.0);
        (account.bytes, account.messages) = (account.bytes - self.bytes, account.messages - 1);
    }
}
