//! How the threads that wait on the user's descriptors tell the head's loop what has happened.

use std::io;
use std::sync::Arc;

use crossbeam_channel::Sender;
use mio::Waker;
use outrigger_proto::{Node, Proc};

use crate::job::Stream;

/// What has happened on one of the user's descriptors.
pub enum StdioEvent {
    /// A chunk of standard input, which is empty at its end.
    Input(io::Result<Vec<u8>>),
    /// So many bytes of the output of a node's ranks have been taken on, and it can be given credit for them.
    Written(Node, Vec<(Proc, Stream, usize)>),
    /// The stream's reader has gone.
    Unread(Stream),
    /// Some output is lost.
    Unwritten(io::Error),
    /// An output thread has finished.
    Flushed,
}

#[derive(Clone)]
pub struct Notifier(pub Sender<StdioEvent>, pub Arc<Waker>);

impl Notifier {
    /// Queues an event, and wakes the loop. If the head no longer listens, the event is dropped.
    pub fn notify(&self, event: StdioEvent) {
        let _ = self.0.send(event);
        let _ = self.1.wake();
    }
}
