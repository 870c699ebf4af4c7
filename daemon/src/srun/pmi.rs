//! The little of the PMI-1 wire protocol that a launch needs. Slurm's `pmi2` plugin, Hydra and Flux speak it.
//!
//! A request is one line of `name=value` words, and so is its answer.

use std::env;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::table::{Identity, Table};
use crate::error::{Context, invalid};

/// The bytes in one value. Spelled in hex, they leave room in Slurm's lines of 1,024.
const PIECE: usize = 256;

/// Ends each piece of a value but the last.
const MORE: char = '+';

pub struct Pmi {
    socket: BufReader<UnixStream>,
    /// The name of the step's table.
    table: String,
    identity: Identity,
}

impl Pmi {
    /// An answer that takes longer than `patience` fails with `WouldBlock`.
    pub fn open(socket: UnixStream, patience: Duration) -> io::Result<Pmi> {
        let identity = Identity { rank: number("PMI_RANK")?, tasks: number("PMI_SIZE")?, program: 0 };
        let mut pmi = Pmi { socket: BufReader::new(socket), table: String::new(), identity };
        pmi.greet(patience)
            .context("the launcher does not answer at PMI_FD; a task can run only one MPI program")?;
        Ok(pmi)
    }

    fn greet(&mut self, patience: Duration) -> io::Result<()> {
        self.socket.get_ref().set_nonblocking(false)?;
        self.socket.get_ref().set_read_timeout(Some(patience))?;
        self.ask("init pmi_version=1 pmi_subversion=1")?;
        self.table = field(&self.ask("get_my_kvsname")?, "kvsname")?;
        // Slurm answers -1.
        self.identity.program = field(&self.ask("get_appnum")?, "appnum")?.parse().unwrap_or(0);
        Ok(())
    }

    fn get_text(&mut self, key: &str) -> io::Result<String> {
        field(&self.ask(&format!("get kvsname={} key={key}", self.table))?, "value")
    }

    fn ask(&mut self, request: &str) -> io::Result<String> {
        // Slurm takes what one read brings for the whole request.
        self.socket.get_mut().write_all(format!("cmd={request}\n").as_bytes())?;
        let mut answer = String::new();
        if self.socket.read_line(&mut answer)? == 0 {
            return Err(ErrorKind::BrokenPipe.into());
        }
        if field(&answer, "rc").is_ok_and(|code| code != "0") {
            return Err(invalid(format_args!("PMI has refused a request: {}", answer.trim())));
        }
        Ok(answer)
    }
}

impl Table for Pmi {
    fn identity(&self) -> Identity {
        self.identity
    }

    fn mapping(&mut self) -> Option<String> {
        self.get_text("PMI_process_mapping").ok()
    }

    fn put_bytes(&mut self, key: &str, bytes: &[u8]) -> io::Result<()> {
        for (number, piece) in bytes.chunks(PIECE).enumerate() {
            let mut value = hex::encode(piece);
            value.extend(((number + 1) * PIECE < bytes.len()).then_some(MORE));
            let (table, rank) = (&self.table, self.identity.rank);
            self.ask(&format!("put kvsname={table} key={key}-{rank}.{number} value={value}"))?;
        }
        Ok(())
    }

    fn barrier(&mut self) -> io::Result<()> {
        self.ask("barrier_in").map(drop)
    }

    fn get_bytes(&mut self, rank: u32, key: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for number in 0_usize.. {
            let value = self.get_text(&format!("{key}-{rank}.{number}"))?;
            bytes.extend(hex::decode(value.trim_end_matches(MORE)).map_err(invalid)?);
            if !value.ends_with(MORE) {
                break;
            }
        }
        Ok(bytes)
    }

    fn close(mut self: Box<Self>) -> io::Result<()> {
        self.ask("finalize").map(drop)
    }
}

fn number(variable: &str) -> io::Result<u32> {
    let number = env::var(variable).ok().and_then(|text| text.parse().ok());
    number.ok_or_else(|| invalid(format_args!("{variable} does not hold a number")))
}

fn field(answer: &str, name: &str) -> io::Result<String> {
    let value = answer.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    value.map(String::from).ok_or_else(|| invalid(format_args!("an answer of PMI has no {name}")))
}
