//! Writes the job's output to the user's standard output or error.
//!
//! Those descriptors are shared with other programs and so stay blocking. Each gets a thread, started
//! by its first bytes, which gives credit back as it writes.

use std::collections::HashMap;
use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use outrigger_proto::Proc;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::stdio::{stderr, stdout};

use super::lines::{Lines, Writer};
use super::tags::Tags;
use super::{Bell, News};
use crate::job::{OUTPUT_CREDIT, Stream};
use crate::os;

/// How long, in all, one open line may keep others waiting. Its owner may be waiting for them.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Output {
    sinks: HashMap<Stream, Sender<(Writer, Vec<u8>)>>,
    /// Standard output and error are one file. All then goes by standard output.
    merged: bool,
    tags: Option<Tags>,
    bell: Bell,
}

impl Output {
    pub fn new(bell: Bell, tags: Option<Tags>) -> Output {
        let identity = |file| rustix::fs::fstat(file).map(|stat| (stat.st_dev, stat.st_ino));
        Output { sinks: HashMap::new(), merged: identity(stdout()) == identity(stderr()), tags, bell }
    }

    /// Whether a rank can have one pipe for both streams, which keeps their order.
    pub fn shares_pipes(&self) -> bool {
        self.merged && !self.tags.as_ref().is_some_and(Tags::name_streams)
    }

    /// The ranks' streams that go to one of ours.
    pub fn carried_by(&self, ours: Stream) -> impl Iterator<Item = Stream> + use<> {
        let merged = self.merged;
        [Stream::Stdout, Stream::Stderr].into_iter().filter(move |&stream| merged || stream == ours)
    }

    /// No bytes mark the end of the rank's stream.
    pub fn write(&mut self, proc: Proc, stream: Stream, bytes: Vec<u8>) -> io::Result<()> {
        self.pass(Some((proc, stream)), stream, bytes)
    }

    fn pass(&mut self, writer: Writer, stream: Stream, bytes: Vec<u8>) -> io::Result<()> {
        let stream = if self.merged { Stream::Stdout } else { stream };
        if !bytes.is_empty() && !self.sinks.contains_key(&stream) {
            let (sender, arrivals) = crossbeam_channel::unbounded();
            let sink =
                Sink { stream, tags: self.tags.clone(), bell: self.bell.clone(), owed: HashMap::new() };
            std::thread::Builder::new().spawn(move || sink.run(&arrivals))?;
            self.sinks.insert(stream, sender);
        }
        if let Some(sink) = self.sinks.get(&stream) {
            sink.send((writer, bytes))
                .map_err(|_| io::Error::other("the thread that writes output has gone"))?;
        }
        Ok(())
    }

    /// Writes a line of the head's own.
    pub fn say(&mut self, line: &str) -> io::Result<()> {
        self.pass(None, Stream::Stderr, crate::own_line(line).into_bytes())
    }

    /// Ends the output. Returns how many times [`News::Flushed`] will come.
    pub fn finish(&mut self) -> usize {
        self.sinks.drain().count()
    }
}

struct Sink {
    stream: Stream,
    tags: Option<Tags>,
    bell: Bell,
    /// Credit goes back in large pieces, so that a short line wakes no daemon twice.
    owed: HashMap<(Proc, Stream), usize>,
}

impl Sink {
    fn run(mut self, arrivals: &Receiver<(Writer, Vec<u8>)>) {
        if let Err(error) = self.copy(arrivals) {
            self.bell.ring(News::Unwritable(self.stream, error));
            arrivals.iter().for_each(drop);
        }
        self.bell.ring(News::Flushed);
    }

    fn copy(&mut self, arrivals: &Receiver<(Writer, Vec<u8>)>) -> io::Result<()> {
        let file = if self.stream == Stream::Stdout { stdout() } else { stderr() };
        let mut lines = Lines::default();
        let (mut patience, mut last) = (PATIENCE, None);
        loop {
            while let Some(piece) = lines.pop() {
                if last.replace(piece.writer) != Some(piece.writer) || piece.bytes.contains(&b'\n') {
                    patience = PATIENCE;
                }
                write_all(file, if piece.newline_first { b"\n" } else { b"" })?;
                let tagged = self.tags.as_ref().and_then(|tags| tags.apply(&piece));
                write_all(file, tagged.as_ref().unwrap_or(&piece.bytes))?;
                self.repay(piece.writer, piece.bytes.len());
            }
            let arrival = if lines.is_held_up() {
                let since = Instant::now();
                let arrival = arrivals.recv_timeout(patience);
                patience = patience.saturating_sub(since.elapsed());
                arrival
            } else {
                arrivals.recv().map_err(RecvTimeoutError::from)
            };
            match arrival {
                Ok((writer, bytes)) => lines.push(writer, bytes),
                Err(_) if lines.is_held_up() => lines.evict(),
                Err(_) => return Ok(()),
            }
        }
    }

    fn repay(&mut self, writer: Writer, bytes: usize) {
        let Some((proc, stream)) = writer else { return };
        let owed = self.owed.entry((proc, stream)).or_default();
        *owed += bytes;
        if *owed >= OUTPUT_CREDIT / 4 {
            self.bell.ring(News::Written { proc, stream, bytes: std::mem::take(owed) });
        }
    }
}

fn write_all(file: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(file, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => os::wait_for(&file, PollFlags::OUT)?,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
