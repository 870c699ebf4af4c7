//! What a poll token stands for. The fabric's tokens lie above all of these.

use mio::Token;
use outrigger_proto::Proc;

use crate::job::Stream;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Head,
    /// The eventfd by which ranks wake us.
    Waker,
    Signals,
    Listener,
    /// A connection that has yet to say hello.
    Caller(u32),
    /// The socket of the process that has attached as a rank.
    Member(Proc),
    Input,
    Output(Proc, Stream),
    /// Where `outrigger status` asks.
    StatusSocket,
    /// The link to the standing daemon.
    Standing,
    /// It is time to look whether the ranks are blocked.
    StallTimer,
}

impl From<Source> for Token {
    fn from(source: Source) -> Token {
        let (kind, number) = match source {
            Source::Head => (0, 0),
            Source::Waker => (1, 0),
            Source::Signals => (2, 0),
            Source::Listener => (3, 0),
            Source::Caller(caller) => (4, caller),
            Source::Member(proc) => (5, proc.0),
            Source::Input => (6, 0),
            Source::Output(proc, Stream::Stdout) => (7, proc.0),
            Source::Output(proc, Stream::Stderr) => (8, proc.0),
            Source::StatusSocket => (9, 0),
            Source::Standing => (10, 0),
            Source::StallTimer => (11, 0),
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
            2 => Source::Signals,
            3 => Source::Listener,
            4 => Source::Caller(number),
            5 => Source::Member(Proc(number)),
            6 => Source::Input,
            7 => Source::Output(Proc(number), Stream::Stdout),
            8 => Source::Output(Proc(number), Stream::Stderr),
            9 => Source::StatusSocket,
            10 => Source::Standing,
            11 => Source::StallTimer,
            _ => return None,
        })
    }
}
