//! Writes the job's output to the user's standard output or error.
//!
//! Those descriptors are shared with other programs and so stay blocking. Each gets a thread, started
//! by its first bytes, which gives credit back as it takes output on. So a slow reader slows the ranks, but
//! another rank's open line does not.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use outrigger_proto::{Node, Proc};
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::stdio::{stderr, stdout};

use super::files::RankFiles;
use super::lines::{Lines, Origin};
use super::notifier::{Notifier, StdioEvent};
use super::tags::Tags;
use crate::head::launch::Layout;
use crate::job::{Credit, Stream};
use crate::log::{complain, own_line};
use crate::options::OutputOptions;
use crate::os;

/// For how long in all, and how many bytes of, others' output one open line may hold back.
const MAX_HOLD: Duration = Duration::from_secs(1);
const MAX_BACKLOG: usize = 32 << 20;

pub struct Output {
    sinks: HashMap<Stream, Sender<(Origin, Vec<u8>)>>,
    /// Standard output and error are one file. All then goes by standard output.
    merged: bool,
    is_finished: bool,
    /// The ranks' standard error is to go to their standard output.
    joins_streams: bool,
    tags: Tags,
    files: RankFiles,
    notifier: Notifier,
}

impl Output {
    pub fn new(notifier: Notifier, options: &OutputOptions, layout: &Layout) -> io::Result<Output> {
        let identity = |file| rustix::fs::fstat(file).map(|stat| (stat.st_dev, stat.st_ino));
        let hosts = layout.hosts.iter().map(|(host, _)| host.clone()).collect();
        let tags = Tags { placement: layout.placement.clone(), hosts, prefix: options.prefix() };
        Ok(Output {
            sinks: HashMap::new(),
            merged: identity(stdout()) == identity(stderr()),
            is_finished: false,
            joins_streams: options.merge_stderr_to_stdout,
            files: RankFiles::create(options.files(), tags.clone())?,
            tags,
            notifier,
        })
    }

    /// Whether a rank is to have one pipe for both streams, which keeps their order.
    pub fn shares_pipes(&self) -> bool {
        self.joins_streams || self.merged && !self.tags.name_streams() && self.files.is_empty()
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

    fn pass(&mut self, writer: Origin, stream: Stream, bytes: Vec<u8>) -> io::Result<()> {
        let stream = if self.merged { Stream::Stdout } else { stream };
        if !bytes.is_empty() && !self.sinks.contains_key(&stream) {
            let (sender, arrivals) = crossbeam_channel::unbounded();
            let sink = Sink {
                stream,
                tags: self.tags.clone(),
                notifier: self.notifier.clone(),
                files: self.files.share(),
                owed: HashMap::new(),
                has_failed: false,
            };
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
        if self.is_finished {
            complain(line);
            return Ok(());
        }
        self.pass(None, Stream::Stderr, own_line(line).into_bytes())
    }

    /// Writes text of the head's own to standard output.
    pub fn print(&mut self, text: String) -> io::Result<()> {
        self.pass(None, Stream::Stdout, text.into_bytes())
    }

    /// Ends the output. Returns how many times [`StdioEvent::Flushed`] will come.
    pub fn finish(&mut self) -> usize {
        self.is_finished = true;
        self.sinks.drain().count()
    }
}

/// The credit that is yet to go back to a node.
#[derive(Default)]
struct Owed {
    total: usize,
    pieces: Vec<(Proc, Stream, usize)>,
}

struct Sink {
    stream: Stream,
    tags: Tags,
    files: RankFiles,
    notifier: Notifier,
    owed: HashMap<Node, Owed>,
    has_failed: bool,
}

impl Sink {
    fn run(mut self, arrivals: &Receiver<(Origin, Vec<u8>)>) {
        if self.copy(arrivals).is_err() {
            self.notifier.notify(StdioEvent::Unread(self.stream));
            arrivals.iter().for_each(drop);
        }
        let written = self.files.finish();
        self.report(written);
        self.notifier.notify(StdioEvent::Flushed);
    }

    fn copy(&mut self, arrivals: &Receiver<(Origin, Vec<u8>)>) -> io::Result<()> {
        let mut lines = Lines::default();
        let (mut patience, mut last) = (MAX_HOLD, None);
        loop {
            while let Some(piece) = lines.pop() {
                if last.replace(piece.writer) != Some(piece.writer) || piece.bytes.contains(&b'\n') {
                    patience = MAX_HOLD;
                }
                self.write(if piece.newline_first { b"\n" } else { b"" })?;
                let tagged =
                    piece.writer.and_then(|writer| self.tags.apply(writer, &piece.bytes, piece.begins_line));
                self.write(tagged.as_ref().unwrap_or(&piece.bytes))?;
            }
            if lines.backlog() > MAX_BACKLOG {
                lines.evict();
                continue;
            }
            let arrival = if lines.backlog() > 0 {
                let since = Instant::now();
                let arrival = arrivals.recv_timeout(patience);
                patience = patience.saturating_sub(since.elapsed());
                arrival
            } else {
                arrivals.recv().map_err(RecvTimeoutError::from)
            };
            match arrival {
                Ok((writer, bytes)) => {
                    let written = writer.map_or(Ok(()), |writer| self.files.write(writer, &bytes));
                    self.report(written);
                    self.repay(writer, bytes.len());
                    if !writer.is_some_and(|(_, stream)| self.files.takes(stream)) {
                        lines.push(writer, bytes);
                    }
                }
                Err(_) if lines.backlog() > 0 => lines.evict(),
                Err(_) => return Ok(()),
            }
        }
    }

    /// Fails only if the reader has gone. What can't be written for another reason, such as a full disk, is
    /// dropped, and the ranks go on.
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match write_all(if self.stream == Stream::Stdout { stdout() } else { stderr() }, bytes) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Err(error),
            written => self.report(written),
        }
        Ok(())
    }

    /// Tells of the first failure to write.
    fn report(&mut self, written: io::Result<()>) {
        if let Err(error) = written
            && !std::mem::replace(&mut self.has_failed, true)
        {
            self.notifier.notify(StdioEvent::Unwritten(error));
        }
    }

    fn repay(&mut self, writer: Origin, bytes: usize) {
        let Some((proc, stream)) = writer.filter(|_| bytes > 0) else { return };
        let node = self.tags.placement.node_of(proc);
        let owed = self.owed.entry(node).or_default();
        owed.total += bytes;
        match owed.pieces.last_mut() {
            Some(last) if (last.0, last.1) == (proc, stream) => last.2 += bytes,
            _ => owed.pieces.push((proc, stream, bytes)),
        }
        if owed.total >= Credit::among(self.tags.placement.nodes()).instalment() {
            self.notifier.notify(StdioEvent::Written(node, std::mem::take(owed).pieces));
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
