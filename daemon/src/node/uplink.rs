//! A daemon's dealings with its head: orders, reports, and the ranks' standard input and output.
//!
//! A pipe is read only while the head has given credit for it, so a slow reader fills the pipe and
//! slows the rank, never the daemon.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Write};
use std::process::{Command, Stdio};

use mio::{Interest, Registry};
use outrigger_proto::Proc;
use rustc_hash::FxHashMap;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread};
use rustix::stdio::stdin;

use super::source::Source;
use crate::job::{CHUNK, OUTPUT_CREDIT, Order, Report, Stream};
use crate::link::Link;
use crate::os;

struct Outlet {
    pipe: PipeReader,
    /// Bytes that the head has yet to write.
    in_flight: usize,
}

pub struct Uplink {
    pub link: Link,
    outlets: FxHashMap<(Proc, Stream), Outlet>,
    inlet: Option<PipeWriter>,
    inlet_inode: Option<u64>,
    /// The rest of the last chunk of input.
    unwritten: Vec<u8>,
    /// The lease has run out, so the head may never read from the link again.
    pub is_cut_off: bool,
}

impl Uplink {
    /// The head is at the other end of our standard input.
    pub fn open(registry: &Registry) -> io::Result<Uplink> {
        let link = Link::over(stdin().try_clone_to_owned()?, registry, Source::Head.into())?;
        Ok(Uplink {
            link,
            outlets: FxHashMap::default(),
            inlet: None,
            inlet_inode: None,
            unwritten: Vec::new(),
            is_cut_off: false,
        })
    }

    /// Carries out the orders about input and output, and returns the next other one. Once the head has
    /// gone, that is to stop.
    pub fn take_order(&mut self) -> io::Result<Option<Order>> {
        loop {
            match self.link.receive() {
                Ok(Some(Order::Input(chunk))) => self.accept_input(chunk),
                Ok(Some(Order::Written { proc, stream, bytes })) => self.repay(proc, stream, bytes),
                // The ranks' next writes then fail, as they would with no daemon in between.
                Ok(Some(Order::Close(stream))) => self.outlets.retain(|(_, other), _| *other != stream),
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(Some(Order::Stop)),
                other => return other,
            }
        }
    }

    /// Reports on a rank's end, after all that the rank has written.
    pub fn report_after_output(&mut self, proc: Proc, report: &Report) {
        self.drain_rank(proc);
        self.link.send(report);
    }

    pub fn drain_rank(&mut self, proc: Proc) {
        self.drain(proc, Stream::Stdout);
        self.drain(proc, Stream::Stderr);
    }

    pub fn drain_all(&mut self) {
        for (proc, stream) in self.outlets.keys().copied().collect::<Vec<_>>() {
            self.drain(proc, stream);
        }
    }

    /// Whether any process can still write to a rank's output.
    pub fn is_held(&self, proc: Proc) -> bool {
        let outlets = [Stream::Stdout, Stream::Stderr].map(|stream| self.outlets.get(&(proc, stream)));
        outlets.into_iter().flatten().any(|outlet| {
            // A hang-up is reported though it is not asked for, and whether or not the pipe is empty.
            poll(&mut [PollFd::new(&outlet.pipe, PollFlags::empty())], Some(&Timespec::default())) != Ok(1)
        })
    }

    /// Whether a writer may be waiting for the user's reader.
    pub fn is_backed_up(&self) -> bool {
        self.outlets.values().any(|outlet| outlet.in_flight >= OUTPUT_CREDIT)
    }

    /// Whether the pipe with this inode is the job's standard input.
    pub fn is_inlet(&self, inode: u64) -> bool {
        self.inlet_inode == Some(inode)
    }

    /// Hands over the last output, once no one is left to write any.
    pub fn finish(mut self, registry: &Registry) -> io::Result<()> {
        self.drain_all();
        if self.is_cut_off { self.link.flush(registry) } else { self.link.flush_blocking(registry) }
    }

    /// Gives a rank's command its three standard descriptors.
    pub fn connect(
        &mut self,
        proc: Proc,
        command: &mut Command,
        [merged, gets_input]: [bool; 2],
        registry: &Registry,
    ) -> io::Result<()> {
        let mut outlet = |stream| -> io::Result<PipeWriter> {
            let (pipe, theirs) = io::pipe()?;
            ioctl_fionbio(&pipe, true)?;
            os::watch(registry, &pipe, Source::Output(proc, stream).into(), Interest::READABLE)?;
            self.outlets.insert((proc, stream), Outlet { pipe, in_flight: 0 });
            Ok(theirs)
        };
        let stdout = outlet(Stream::Stdout)?;
        command.stderr(if merged { stdout.try_clone()? } else { outlet(Stream::Stderr)? });
        command.stdout(stdout).stdin(Stdio::null());
        if gets_input {
            let (theirs, pipe) = io::pipe()?;
            ioctl_fionbio(&pipe, true)?;
            os::watch(registry, &pipe, Source::Input.into(), Interest::WRITABLE)?;
            self.inlet_inode = Some(rustix::fs::fstat(&pipe)?.st_ino);
            self.inlet = Some(pipe);
            self.link.send(&Report::InputWanted);
            command.stdin(theirs);
        }
        Ok(())
    }

    /// Takes the chunk that was asked for.
    fn accept_input(&mut self, chunk: Vec<u8>) {
        if chunk.is_empty() {
            self.inlet = None;
        }
        self.unwritten = chunk;
        self.feed_input();
    }

    /// Writes input on, and asks for more once the chunk has gone.
    pub fn feed_input(&mut self) {
        while let Some(pipe) = self.inlet.as_mut().filter(|_| !self.unwritten.is_empty()) {
            match pipe.write(&self.unwritten) {
                Ok(written) => drop(self.unwritten.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => self.inlet = None,
            }
            if self.unwritten.is_empty() {
                self.link.send(&Report::InputWanted);
            }
        }
    }

    /// Forwards output as far as the credit goes.
    pub fn forward(&mut self, proc: Proc, stream: Stream) {
        self.forward_until(OUTPUT_CREDIT, proc, stream);
    }

    /// Takes back credit for bytes that the head has written.
    fn repay(&mut self, proc: Proc, stream: Stream, bytes: usize) {
        if let Some(outlet) = self.outlets.get_mut(&(proc, stream)) {
            outlet.in_flight = outlet.in_flight.saturating_sub(bytes);
            self.forward(proc, stream);
        }
    }

    /// Forwards all that is in a pipe now, credit or not.
    fn drain(&mut self, proc: Proc, stream: Stream) {
        if let Some(outlet) = self.outlets.get(&(proc, stream)) {
            let left = ioctl_fionread(&outlet.pipe).unwrap_or(0) as usize;
            // One byte more, to see the end of the stream.
            self.forward_until(outlet.in_flight + left + 1, proc, stream);
        }
    }

    fn forward_until(&mut self, in_flight: usize, proc: Proc, stream: Stream) {
        while let Some(outlet) =
            self.outlets.get_mut(&(proc, stream)).filter(|outlet| outlet.in_flight < in_flight)
        {
            let mut bytes = Vec::with_capacity(CHUNK);
            match rustix::io::read(&outlet.pipe, spare_capacity(&mut bytes)) {
                Err(Errno::AGAIN) => return,
                Ok(0) | Err(_) => drop(self.outlets.remove(&(proc, stream))),
                Ok(read) => outlet.in_flight += read,
            }
            self.link.send(&Report::Output { proc, stream, bytes });
        }
    }
}
