//! Reads the user's standard input for the rank that gets it, a chunk each time its daemon asks.
//!
//! The descriptor is shared with other programs and so stays blocking; a thread waits on it.

use std::io;
use std::time::Duration;

use crossbeam_channel::Sender;
use nix::sys::signal::{SigSet, Signal};
use rustix::buffer::spare_capacity;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::stdio::stdin;

use super::notifier::{Notifier, StdioEvent};
use crate::job::CHUNK;
use crate::os;

/// Nothing announces that a running job has come to the foreground. So while there is typing that
/// is meant for another program, we look again this often.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(100);

/// Each message to the returned sender is answered by one [`StdioEvent::Input`].
pub fn start(notifier: Notifier) -> io::Result<Sender<()>> {
    let (sender, requests) = crossbeam_channel::unbounded();
    std::thread::Builder::new()
        .spawn(move || requests.iter().for_each(|()| notifier.notify(StdioEvent::Input(read_chunk()))))?;
    Ok(sender)
}

fn read_chunk() -> io::Result<Vec<u8>> {
    // Reading the terminal from the background then fails, where it would stop the job.
    SigSet::from(Signal::SIGTTIN).thread_block()?;
    let mut chunk = Vec::with_capacity(CHUNK);
    loop {
        match rustix::io::read(stdin(), spare_capacity(&mut chunk)) {
            // `nohup` leaves a descriptor that is not open for reading.
            Ok(_) | Err(Errno::BADF) => return Ok(chunk),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(Errno::IO) if rustix::termios::tcgetpgrp(stdin()).is_ok() => {
                std::thread::sleep(BACKGROUND_PAUSE)
            }
            Err(error) => return Err(error.into()),
        }
        os::wait_for(&stdin(), PollFlags::IN)?;
    }
}
