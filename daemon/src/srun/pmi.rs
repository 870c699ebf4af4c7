//! The little of the PMI-1 wire protocol that a launch needs: put, one barrier, get. Slurm's `pmi2` plugin
//! speaks it.
//!
//! A request is one line of `name=value` words, and so is its answer.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use outrigger_proto::Node;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::invalid;

/// The bytes in one value. Spelled in hex, they leave room in Slurm's lines of 1,024.
const PIECE: usize = 256;

pub struct Pmi {
    socket: BufReader<UnixStream>,
    /// The name of the step's table.
    table: String,
}

impl Pmi {
    /// An answer that takes longer than `patience` fails with `WouldBlock`.
    pub fn open(socket: UnixStream, patience: Duration) -> io::Result<Pmi> {
        socket.set_read_timeout(Some(patience))?;
        let mut pmi = Pmi { socket: BufReader::new(socket), table: String::new() };
        pmi.ask("init pmi_version=1 pmi_subversion=1")?;
        pmi.table = field(&pmi.ask("get_my_kvsname")?, "kvsname")?;
        Ok(pmi)
    }

    /// All tasks can get it after the barrier.
    pub fn put(&mut self, key: &str, value: &impl Serialize) -> io::Result<()> {
        let bytes = postcard::to_stdvec(value).map_err(invalid)?;
        for (number, piece) in bytes.chunks(PIECE).enumerate() {
            self.ask(&format!("put kvsname={} key={key}.{number} value={}", self.table, hex::encode(piece)))?;
        }
        Ok(())
    }

    pub fn barrier(&mut self) -> io::Result<()> {
        self.ask("barrier_in").map(drop)
    }

    pub fn get<T: DeserializeOwned>(&mut self, key: &str) -> io::Result<T> {
        let mut bytes = Vec::new();
        loop {
            let piece = self.get_text(&format!("{key}.{}", bytes.len() / PIECE))?;
            bytes.extend(hex::decode(piece).map_err(invalid)?);
            match postcard::from_bytes(&bytes) {
                Err(postcard::Error::DeserializeUnexpectedEnd) if bytes.len() % PIECE == 0 => {}
                value => return value.map_err(invalid),
            }
        }
    }

    /// The node of each task, numbered in the order of their first tasks.
    pub fn nodes(&mut self, tasks: u32) -> io::Result<Vec<Node>> {
        let mapping = self.get_text("PMI_process_mapping")?;
        read_mapping(&mapping, tasks).ok_or_else(|| invalid(format_args!("can't read the mapping {mapping}")))
    }

    pub fn close(mut self) -> io::Result<()> {
        self.ask("finalize").map(drop)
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

fn field(answer: &str, name: &str) -> io::Result<String> {
    let value = answer.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    value.map(String::from).ok_or_else(|| invalid(format_args!("an answer of PMI has no {name}")))
}

/// In `(vector,(0,2,4),(2,1,3))`, two nodes from node 0 on take four tasks each, and then node 2 takes
/// three. The pattern repeats while tasks are left.
fn read_mapping(text: &str, tasks: u32) -> Option<Vec<Node>> {
    let blocks = text.strip_prefix("(vector,(")?.strip_suffix("))")?.split("),(").map(|block| {
        let numbers: Option<Vec<u32>> = block.split(',').map(|number| number.parse().ok()).collect();
        let [first, nodes, each] = numbers?.try_into().ok()?;
        Some((first..first.checked_add(nodes)?).flat_map(move |node| (0..each).map(move |_| node)))
    });
    let hosts = blocks.collect::<Option<Vec<_>>>()?.into_iter().flatten().cycle().take(tasks as usize);
    let mut numbers = std::collections::HashMap::new();
    let number = |host| {
        let next = Node(numbers.len() as u32);
        *numbers.entry(host).or_insert(next)
    };
    Some(hosts.map(number).collect::<Vec<_>>()).filter(|nodes| nodes.len() == tasks as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(text: &str, tasks: u32) -> Option<String> {
        Some(read_mapping(text, tasks)?.iter().map(|node| node.0.to_string()).collect())
    }

    #[test]
    fn a_mapping_has_blocks_and_repeats() {
        assert_eq!(nodes("(vector,(0,2,2),(2,1,1))", 5).unwrap(), "00112");
        assert_eq!(nodes("(vector,(0,2,1))", 5).unwrap(), "01010");
        assert_eq!(nodes("(vector,(1,1,2),(0,2,1))", 4).unwrap(), "0010");
        for bad in ["", "(vector)", "(vector,(0,2))", "(vector,(0,0,1))", "(vector,(0,x,1))"] {
            assert_eq!(nodes(bad, 2), None);
        }
    }
}
