//! Buffered sends.
//!
//! A message that can't leave at once is copied to the heap. The memory that the program attaches is
//! never touched: its size only limits how much may be waiting.

use std::sync::Arc;

use super::Comm;
use super::point::SendStrategy;
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::base::op::Callback;
use crate::base::process::Process;
use crate::base::send_buffer::{Attachment, SendBuffer};
use crate::mpi::request::{Form, Task};
use crate::progress::{Guard, Start, enter};
use crate::protocol::message::Outgoing;
use crate::runtime::{Needs, Reason, Token};
use crate::{Class, Error, Result, ensure};

impl SendBuffer {
    /// `MPI_Buffer_detach`: waits until its messages have left, and returns what was attached, if anything.
    pub fn detach(&self) -> Option<Attachment> {
        self.drain();
        self.take_attachment()
    }

    /// `MPI_Buffer_iflush`: an operation that ends once no message is waiting. The buffer stays attached.
    pub fn iflush<F: Form<'static>>(self: &Arc<Self>, form: F) -> Result<F::Output<()>> {
        Process::running()?;
        let buffer = self.clone();
        let flush = Task::new("buffer_flush", async move |schedule| {
            schedule.until(|_| buffer.is_empty().then_some(Ok(()))).await
        });
        form.once(None, flush.freeable())
    }

    /// Waits until its messages have left.
    pub(crate) fn drain(&self) {
        if !self.is_empty() {
            enter().wait(|| Reason::Sends("buffer_flush"), |_| self.is_empty().then_some(()));
        }
    }
}

/// The buffers of a communicator, its session and the process. A send uses the first that is attached when it
/// starts.
#[derive(Clone)]
pub(super) struct SendBuffers([Arc<SendBuffer>; 3]);

impl SendStrategy for SendBuffers {
    fn send(
        &self,
        guard: &mut Guard,
        object: &Object,
        outgoing: &Outgoing,
        data: &Buffer<'static>,
    ) -> Result<Token> {
        let needs = Needs::Peer(outgoing.to);
        guard.check(object, needs)?;
        let buffer = self.0.iter().find(|buffer| buffer.is_attached());
        let buffer =
            buffer.ok_or_else(|| Error::new(Class::Buffer, "no buffer is attached for buffered sends"))?;
        let reservation = loop {
            if let Some(reservation) = buffer.reserve(data.bytes()) {
                break reservation;
            }
            ensure!(
                guard.poll_without_callbacks(),
                Buffer,
                "the attached buffer has no room for {} more bytes",
                data.bytes()
            );
        };
        if guard.try_send(object, outgoing, data) {
            return Ok(0);
        }
        let (outgoing, copy) = (*outgoing, data.to_vec());
        let send = async move |schedule: Start<'_, 'static>| {
            let _until_it_has_left = reservation;
            schedule.send(schedule.object(), &outgoing, &schedule.keep(copy), needs)?.await
        };
        // SAFETY: the task borrows nothing.
        let task = unsafe { guard.spawn(("bsend", Callback::None, None), Some(object), send) };
        guard.abandon(task, None);
        Ok(0)
    }
}

impl Comm {
    /// The buffer for its own buffered sends. If nothing is attached to it, they use the session's, or else the
    /// process's.
    ///
    /// ```no_run
    /// # let world = outrigger::init()?;
    /// use outrigger::comm::Attachment;
    /// use outrigger::{Blocking, SendMode};
    ///
    /// world.send_buffer().attach(Attachment { address: 0, bytes: Some(1 << 20) })?;
    /// let (partner, mut values) = (world.size() - 1 - world.rank(), [0.5; 4096]);
    /// // Both partners can send first, since the call returns once the data has been copied.
    /// world.isend_in(Blocking, SendMode::Buffered, &values, partner, 0)?;
    /// world.recv(&mut values, partner, 0)?;
    /// world.send_buffer().detach();
    /// # Ok::<(), outrigger::Error>(())
    /// ```
    pub fn send_buffer(&self) -> &Arc<SendBuffer> {
        self.send_buffer.get_or_init(Box::default)
    }

    pub(super) fn send_buffers(&self) -> SendBuffers {
        SendBuffers([self.send_buffer(), &self.session.send_buffer, SendBuffer::of_process()].map(Arc::clone))
    }
}
