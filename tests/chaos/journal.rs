//! What the ranks tell the referee: lines in one file, which get there whatever happens to the daemons.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

/// The file whose presence asks the ranks to finish.
pub const STOP: &str = "stop";
const JOURNAL: &str = "journal";

/// Each line is a tab and `RANK TOPIC ROUND TEXT`.
pub mod topic {
    /// The process ids of the rank and its daemon.
    pub const BORN: &str = "born";
    /// The step that the rank has begun.
    pub const STEP: &str = "step";
    /// The error that ended a round's steps.
    pub const RECOVERING: &str = "recovering";
    pub const FINALIZING: &str = "finalizing";
    /// What all survivors must say alike.
    pub const DECIDED: &str = "decided";
    /// Likewise: the members of the communicator that the rank works on from now on.
    pub const MEMBERS: &str = "members";
    pub const FINISHED: &str = "finished";
    pub const FAILED: &str = "failed";
}

pub struct Writer {
    file: File,
    rank: u32,
}

impl Writer {
    pub fn open(folder: &Path, rank: u32) -> Writer {
        Writer { file: File::options().append(true).open(folder.join(JOURNAL)).unwrap(), rank }
    }

    pub fn note(&self, topic: &str, round: u64, text: impl Display) {
        let line =
            format!("\t{} {topic} {round} {}\n", self.rank, text.to_string().replace(['\n', '\t'], " "));
        (&self.file).write_all(line.as_bytes()).unwrap();
    }
}

#[derive(Debug)]
pub struct Entry {
    pub rank: u32,
    pub topic: String,
    pub round: u64,
    pub text: String,
}

impl Entry {
    fn parse(line: &str) -> Option<Entry> {
        let [rank, topic, round, text] = line.splitn(4, ' ').collect::<Vec<_>>().try_into().ok()?;
        Some(Entry {
            rank: rank.parse().ok()?,
            topic: topic.into(),
            round: round.parse().ok()?,
            text: text.into(),
        })
    }

    pub fn numbers(&self) -> Vec<u32> {
        self.text.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect()
    }
}

pub struct Reader {
    file: File,
    unread: String,
    pub entries: Vec<Entry>,
}

impl Reader {
    pub fn create(folder: &Path) -> io::Result<Reader> {
        Ok(Reader {
            file: File::create_new(folder.join(JOURNAL))?,
            unread: String::new(),
            entries: Vec::new(),
        })
    }

    pub fn catch_up(&mut self) -> io::Result<()> {
        self.file.read_to_string(&mut self.unread)?;
        let whole = self.unread.rfind('\n').map_or(0, |end| end + 1);
        // A rank that is killed while it writes across the end of a page leaves the start of a line.
        let lines = self.unread[..whole].lines().filter_map(|line| line.rsplit('\t').next());
        self.entries.extend(lines.filter_map(Entry::parse));
        self.unread.drain(..whole);
        Ok(())
    }

    pub fn on<'a>(&'a self, topic: &'a str) -> impl DoubleEndedIterator<Item = &'a Entry> {
        self.entries.iter().filter(move |entry| entry.topic == topic)
    }
}
