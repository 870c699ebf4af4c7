//! Buffered sends.
//!
//! A message that can't leave at once is copied to the heap. The memory that the program attaches is
//! never touched: its size only limits how much may be waiting.

use std::sync::Arc;

use super::Comm;
use super::point::Carrier;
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
    /// Waits until its messages have left. `None` if nothing was attached.
    pub fn detach(&self) -> Option<Attachment> {
        self.drain();
        self.take_attachment()
    }

    /// An operation that ends once no message is waiting.
    pub fn iflush<F: Form<'static>>(self: &Arc<Self>, form: F) -> Result<F::Output<()>> {
        Process::running()?;
        let buffer = self.clone();
        let flush = Task::new("buffer_flush", async move |schedule| {
            schedule.until(|_| buffer.is_empty().then_some(Ok(()))).await
        });
        form.once(None, flush.freeable())
    }

    pub(crate) fn drain(&self) {
        if !self.is_empty() {
            enter().wait(|| Reason::Sends("buffer_flush"), |_| self.is_empty().then_some(()));
        }
    }
}

/// The buffers that a send may use. It takes the first that is attached when it starts.
#[derive(Clone)]
pub(super) struct Reserves([Arc<SendBuffer>; 3]);

impl Carrier for Reserves {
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
    /// For its own buffered sends. If nothing is attached, they use the session's, or else the process's.
    pub fn send_buffer(&self) -> &Arc<SendBuffer> {
        self.send_buffer.get_or_init(Box::default)
    }

    pub(super) fn reserves(&self) -> Reserves {
        Reserves([self.send_buffer(), &self.session.send_buffer, SendBuffer::of_process()].map(Arc::clone))
    }
}
