//! The bookkeeping of buffered sends: what is attached, and how much of it waiting messages have reserved.
//!
//! A reservation lasts until its message has left the process. The sends themselves are in
//! `mpi/comm/buffered.rs`.

use std::sync::{Arc, LazyLock, Mutex};

use super::threads::lock;
use crate::{Result, ensure};

/// The buffer that the program gives to [`SendBuffer::attach`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attachment {
    /// It is only kept, for `MPI_Buffer_detach` to return. The memory is never touched, so any number will do.
    pub address: usize,
    /// How many bytes of messages may be waiting. `None` is `MPI_BUFFER_AUTOMATIC`: no limit.
    pub bytes: Option<usize>,
}

/// The limit on the buffered sends of a communicator, a session or the process. A send that does not fit gives
/// [`Class::Buffer`](crate::Class). [`Comm::send_buffer`](crate::Comm::send_buffer) has an example.
#[derive(Default)]
pub struct SendBuffer(Mutex<Account>);

#[derive(Default)]
struct Account {
    attached: Option<Attachment>,
    bytes: usize,
    messages: usize,
}

impl SendBuffer {
    /// The process's own, as in `MPI_Buffer_attach`. It serves where neither communicator nor session has one
    /// attached.
    pub fn of_process() -> &'static Arc<SendBuffer> {
        static BUFFER: LazyLock<Arc<SendBuffer>> = LazyLock::new(Arc::default);
        &BUFFER
    }

    /// `MPI_Buffer_attach`, and its forms for a communicator and a session. It fails if one is attached
    /// already.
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

    /// Reserves `bytes` for one message. `None` if they do not fit, or nothing is attached.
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
