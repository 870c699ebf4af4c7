//! A daemon's dealings with its head: orders, reports, and the ranks' standard input and output.
//!
//! A pipe is read only while the head has given credit for it, so a slow reader fills the pipe and
//! slows the rank, never the daemon.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Write};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use mio::{Interest, Registry};
use outrigger_proto::Proc;
use rustc_hash::FxHashMap;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread};

use super::source::Source;
use crate::job::{CHUNK, Credit, Order, Report, Stream};
use crate::os;
use crate::upstream::Upstream;

struct Outlet {
    pipe: PipeReader,
    /// Bytes that the head has yet to write.
    in_flight: usize,
    /// What has been read, and waits for credit.
    unsent: Vec<u8>,
    is_starved: bool,
}

pub struct Uplink {
    pub upstream: Upstream,
    outlets: FxHashMap<(Proc, Stream), Outlet>,
    pub credit: Credit,
    /// For each stream, the bytes of all ranks that the head has yet to write.
    in_flight: [usize; 2],
    /// For each stream, the ranks that wait for the node's credit, in turn.
    starved: [VecDeque<Proc>; 2],
    inlet: Option<PipeWriter>,
    inlet_inode: Option<u64>,
    /// The rest of the last chunk of input.
    unwritten: Vec<u8>,
    /// The lease has run out, so the head may never read from the link again.
    pub is_cut_off: bool,
}

impl Uplink {
    pub fn over(socket: OwnedFd, registry: &Registry) -> io::Result<Uplink> {
        let upstream = Upstream::over(socket, registry, Source::Head.into())?;
        Ok(Uplink {
            upstream,
            credit: Credit::among(1),
            in_flight: [0; 2],
            starved: Default::default(),
            outlets: FxHashMap::default(),
            inlet: None,
            inlet_inode: None,
            unwritten: Vec::new(),
            is_cut_off: false,
        })
    }

    /// Carries out the orders about input and output, and returns the next other one.
    pub fn take_order(&mut self) -> io::Result<Option<Order>> {
        loop {
            match self.upstream.receive()? {
                Some(Order::Input(chunk)) => self.accept_input(chunk),
                Some(Order::Written(pieces)) => self.repay(pieces),
                // The ranks' next writes then fail, as they would with no daemon in between.
                Some(Order::Close(stream)) => self.outlets.retain(|(_, other), _| *other != stream),
                other => return Ok(other),
            }
        }
    }

    /// Reports on a rank's end, after all that the rank has written.
    pub fn report_after_output(&mut self, proc: Proc, report: &Report) {
        self.drain_rank(proc);
        self.upstream.link.send(report);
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
        self.outlets.values().any(|outlet| outlet.is_starved || outlet.in_flight >= Credit::RANK)
    }

    /// Whether the pipe with this inode is the job's standard input.
    pub fn is_inlet(&self, inode: u64) -> bool {
        self.inlet_inode == Some(inode)
    }

    /// Hands over the last output, once no one is left to write any.
    pub fn finish(mut self, registry: &Registry) -> io::Result<()> {
        self.drain_all();
        if self.is_cut_off {
            self.upstream.link.flush(registry)
        } else {
            self.upstream.link.flush_blocking(registry)
        }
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
            self.outlets
                .insert((proc, stream), Outlet { pipe, in_flight: 0, unsent: Vec::new(), is_starved: false });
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
            self.upstream.link.send(&Report::InputWanted);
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
                self.upstream.link.send(&Report::InputWanted);
            }
        }
    }

    /// Forwards output as far as the credit goes.
    pub fn forward(&mut self, proc: Proc, stream: Stream) {
        while let Some(outlet) =
            self.outlets.get_mut(&(proc, stream)).filter(|outlet| outlet.in_flight < Credit::RANK)
        {
            let room = self.credit.node.saturating_sub(self.in_flight[stream as usize]);
            if room == 0 && !std::mem::replace(&mut outlet.is_starved, true) {
                self.starved[stream as usize].push_back(proc);
            }
            if room == 0 || self.forward_chunk(proc, stream, room) == 0 {
                return;
            }
        }
    }

    /// Takes back credit for bytes that the head has written.
    fn repay(&mut self, pieces: Vec<(Proc, Stream, usize)>) {
        for &(proc, stream, bytes) in &pieces {
            self.in_flight[stream as usize] = self.in_flight[stream as usize].saturating_sub(bytes);
            if let Some(outlet) = self.outlets.get_mut(&(proc, stream)) {
                outlet.in_flight = outlet.in_flight.saturating_sub(bytes);
            }
        }
        for stream in [Stream::Stdout, Stream::Stderr] {
            while self.in_flight[stream as usize] < self.credit.node
                && let Some(proc) = self.starved[stream as usize].pop_front()
            {
                self.outlets.entry((proc, stream)).and_modify(|outlet| outlet.is_starved = false);
                self.forward(proc, stream);
            }
        }
        pieces.into_iter().for_each(|(proc, stream, _)| self.forward(proc, stream));
    }

    /// Forwards all that is in a pipe now, credit or not.
    fn drain(&mut self, proc: Proc, stream: Stream) {
        let Some(outlet) = self.outlets.get(&(proc, stream)) else { return };
        // One byte more, to see the end of the stream.
        let mut left = outlet.unsent.len() + ioctl_fionread(&outlet.pipe).unwrap_or(0) as usize + 1;
        while left > 0
            && let read @ 1.. = self.forward_chunk(proc, stream, left)
        {
            left = left.saturating_sub(read);
        }
    }

    /// Forwards up to `most` bytes and the rest of their last line, and returns how many that were. A line that was cut would
    /// hold up other ranks' output at the head.
    fn forward_chunk(&mut self, proc: Proc, stream: Stream, most: usize) -> usize {
        let Some(outlet) = self.outlets.get_mut(&(proc, stream)) else { return 0 };
        let mut bytes = std::mem::take(&mut outlet.unsent);
        if bytes.is_empty() {
            bytes.reserve_exact(CHUNK);
            if rustix::io::read(&outlet.pipe, spare_capacity(&mut bytes)) == Err(Errno::AGAIN) {
                return 0;
            }
        }
        if let Some(rest) = bytes.iter().skip(most - 1).position(|&byte| byte == b'\n') {
            outlet.unsent = bytes.split_off(most + rest);
        }
        outlet.in_flight += bytes.len();
        if bytes.is_empty() {
            self.outlets.remove(&(proc, stream));
        }
        let read = bytes.len();
        self.in_flight[stream as usize] += read;
        self.upstream.link.send(&Report::Output { proc, stream, bytes });
        read
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use mio::{Poll, Token};

    use super::*;

    #[test]
    fn ranks_take_turns_at_their_nodes_credit_and_lose_nothing() {
        const LINE: &str = "of some length\n";
        const EACH: usize = 1_500 * LINE.len();

        let (poll, (ours, theirs)) = (Poll::new().unwrap(), UnixStream::pair().unwrap());
        let (registry, procs) = (poll.registry(), [0, 1, 2].map(Proc));
        let mut head = crate::link::Link::over(ours, registry, Token(1 << 20)).unwrap();
        let mut uplink = Uplink::over(theirs.into(), registry).unwrap();
        uplink.credit = Credit::among(10_000);
        for proc in procs {
            let mut command = Command::new("sh");
            command.args(["-c", &format!("yes {} | head -c {EACH}", LINE.trim())]);
            uplink.connect(proc, &mut command, [true, false], registry).unwrap();
            assert!(command.status().unwrap().success());
            uplink.forward(proc, Stream::Stdout);
        }
        assert!(uplink.is_backed_up());
        let (mut got, mut ended) = ([0; 3], 0);
        while ended < procs.len() {
            uplink.upstream.link.flush(registry).unwrap();
            let mut pieces = Vec::new();
            while let Some(Report::Output { proc, stream, bytes }) = head.receive().unwrap() {
                assert!(!bytes.is_empty() || !got.contains(&0), "a rank has had no turn: {got:?}");
                assert!(bytes.len() % LINE.len() == 0, "a line is cut");
                got[proc.0 as usize] += bytes.len();
                ended += usize::from(bytes.is_empty());
                pieces.push((proc, stream, bytes.len()));
            }
            let in_flight: usize = pieces.iter().map(|piece| piece.2).sum();
            assert!(!pieces.is_empty() && in_flight < uplink.credit.node + LINE.len(), "{pieces:?}");
            head.send(&Order::Written(pieces));
            head.flush(registry).unwrap();
            assert!(uplink.take_order().unwrap().is_none());
        }
        assert_eq!(got, [EACH; 3]);
    }
}
