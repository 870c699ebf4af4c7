//! Buffered sends.
//!
//! A message that can't leave at once is copied to the heap. The memory that the program attaches is
//! never touched: its size only limits how much may be waiting.

use std::sync::{Arc, LazyLock, Mutex};

use super::Comm;
use super::point::Carrier;
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::base::process::Process;
use crate::base::threads::lock;
use crate::mpi::request::{Form, Task};
use crate::progress::{Callback, Cx, Letter, Needs, Reason, Token, enter};
use crate::{Class, Error, Result, ensure};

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
pub struct SendBuffer(Mutex<State>);

#[derive(Default)]
struct State {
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

    pub fn attach(&self, attachment: Attachment) -> Result<()> {
        let mut state = lock(&self.0);
        ensure!(state.attached.is_none(), Buffer, "a buffer is attached already");
        state.attached = Some(attachment);
        Ok(())
    }

    /// Waits until its messages have left. `None` if nothing was attached.
    pub fn detach(&self) -> Option<Attachment> {
        self.drain();
        lock(&self.0).attached.take()
    }

    /// An operation that ends once no message is waiting.
    pub fn iflush<F: Form<'static>>(self: &Arc<Self>, form: F) -> Result<F::Output<()>> {
        Process::running()?;
        let buffer = self.clone();
        let flush = Task::new("buffer_flush", move |round| async move {
            round.until(|_| buffer.is_empty().then_some(Ok(()))).await
        });
        form.once(None, flush.loose())
    }

    fn is_empty(&self) -> bool {
        lock(&self.0).messages == 0
    }

    pub(crate) fn drain(&self) {
        if !self.is_empty() {
            enter().wait(|| Reason::Sends("buffer_flush"), |_| self.is_empty().then_some(()));
        }
    }
}

/// A waiting message's share of a buffer.
struct Share(Arc<SendBuffer>, usize);

impl Share {
    fn take(buffer: &Arc<SendBuffer>, bytes: usize) -> Option<Share> {
        let mut state = lock(&buffer.0);
        state.attached?.bytes.is_none_or(|limit| state.bytes + bytes <= limit).then(|| {
            (state.bytes, state.messages) = (state.bytes + bytes, state.messages + 1);
            Share(buffer.clone(), bytes)
        })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0);
        (state.bytes, state.messages) = (state.bytes - self.1, state.messages - 1);
    }
}

/// The buffers that a send may use. It takes the first that is attached when it starts.
#[derive(Clone)]
pub(super) struct Reserves([Arc<SendBuffer>; 3]);

impl Carrier for Reserves {
    fn send(&self, cx: Cx, object: &Object, letter: &Letter, data: &Buffer) -> Result<Token> {
        let needs = Needs::Peer(letter.to);
        cx.engine().check(object, needs)?;
        let buffer = self.0.iter().find(|buffer| lock(&buffer.0).attached.is_some());
        let buffer =
            buffer.ok_or_else(|| Error::new(Class::Buffer, "no buffer is attached for buffered sends"))?;
        let share = loop {
            if let Some(share) = Share::take(buffer, data.bytes()) {
                break share;
            }
            ensure!(
                cx.progress_without_callbacks(),
                Buffer,
                "the attached buffer has no room for {} more bytes",
                data.bytes()
            );
        };
        if cx.engine().send_at_once(object, letter, data) {
            return Ok(0);
        }
        let (letter, copy) = (*letter, data.to_vec());
        let task = cx.spawn("bsend", Some(object), Callback::None, None, move |round| async move {
            let _until_it_has_left = share;
            // SAFETY: the copy outlives the send.
            let data = unsafe { Buffer::of_bytes(&raw const *copy) };
            round.step(|engine| engine.send(round.object(), &letter, &data, needs))?.await
        });
        cx.engine().abandon(task, None);
        Ok(0)
    }
}

impl Comm {
    /// For its own buffered sends. If nothing is attached, they use the session's, or else the process's.
    pub fn send_buffer(&self) -> &Arc<SendBuffer> {
        self.send_buffer.get_or_init(Box::default)
    }

    pub(super) fn reserves(&self) -> Reserves {
        Reserves([self.send_buffer(), &self.home.send_buffer, SendBuffer::of_process()].map(Arc::clone))
    }
}
