//! What a poll token stands for. The fabric's tokens lie above all of these.

use mio::Token;
use outrigger_proto::Proc;

use crate::job::Stream;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Head,
    /// The eventfd by which ranks wake us.
    Waker,
    /// SIGCHLD.
    Orphans,
    Listener,
    /// A connection that has yet to say hello.
    Caller(u32),
    /// The pidfd of the process that we started for a rank.
    Child(Proc),
    /// The pidfd of the process that attached as a rank, if that is another one.
    Guest(Proc),
    Input,
    Output(Proc, Stream),
    /// Where `outrigger status` asks.
    Desk,
    /// The link to the standing daemon.
    Standing,
}

impl From<Source> for Token {
    fn from(source: Source) -> Token {
        let (kind, number) = match source {
            Source::Head => (0, 0),
            Source::Waker => (1, 0),
            Source::Orphans => (2, 0),
            Source::Listener => (3, 0),
            Source::Caller(caller) => (4, caller),
            Source::Child(proc) => (5, proc.0),
            Source::Guest(proc) => (6, proc.0),
            Source::Input => (7, 0),
            Source::Output(proc, Stream::Stdout) => (8, proc.0),
            Source::Output(proc, Stream::Stderr) => (9, proc.0),
            Source::Desk => (10, 0),
            Source::Standing => (11, 0),
        };
        Token(kind << u32::BITS | number as usize)
    }
}

impl Source {
    /// `None` for a token of the fabric.
    pub fn of(token: Token) -> Option<Source> {
        let number = token.0 as u32;
        Some(match token.0 >> u32::BITS {
            0 => Source::Head,
            1 => Source::Waker,
            2 => Source::Orphans,
            3 => Source::Listener,
            4 => Source::Caller(number),
            5 => Source::Child(Proc(number)),
            6 => Source::Guest(Proc(number)),
            7 => Source::Input,
            8 => Source::Output(Proc(number), Stream::Stdout),
            9 => Source::Output(Proc(number), Stream::Stderr),
            10 => Source::Desk,
            11 => Source::Standing,
            _ => return None,
        })
    }
}
