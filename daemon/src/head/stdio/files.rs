//! Writes the ranks' output to the files that the user has named for it.
//!
//! All are made before any rank starts, and are only appended to from then on, so both streams may share one.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use outrigger_proto::Proc;

use super::tags::Tags;
use crate::error::Context;
use crate::job::Stream;
use crate::options::{Field, FilePattern};

const MAX_OPEN: usize = 64;

/// The most of a rank's unfinished line that is held back from a file which other ranks write to.
const MAX_HELD: usize = 64 << 10;

type Writer = (Proc, Stream);

pub struct RankFiles {
    /// For standard output and error.
    patterns: [Option<FilePattern>; 2],
    tags: Tags,
    start: SystemTime,
    open: HashMap<PathBuf, File>,
    held: HashMap<Writer, Vec<u8>>,
    amid_line: HashSet<Writer>,
}

impl RankFiles {
    /// Makes the files, empty, and their folders.
    pub fn create(patterns: [Option<FilePattern>; 2], tags: Tags) -> io::Result<RankFiles> {
        let files = RankFiles::new(patterns, tags, SystemTime::now());
        for stream in [Stream::Stdout, Stream::Stderr] {
            let procs = files.tags.placement.by_rank();
            for path in procs.map_while(|proc| files.path((proc, stream))) {
                let made = fs::create_dir_all(path.parent().unwrap_or(Path::new("")))
                    .and_then(|()| File::create(&path));
                made.context(format_args!("can't create '{}'", path.display()))?;
            }
        }
        Ok(files)
    }

    fn new(patterns: [Option<FilePattern>; 2], tags: Tags, start: SystemTime) -> RankFiles {
        RankFiles {
            patterns,
            tags,
            start,
            open: HashMap::new(),
            held: HashMap::new(),
            amid_line: HashSet::new(),
        }
    }

    /// The same files, for another thread.
    pub fn share(&self) -> RankFiles {
        RankFiles::new(self.patterns.clone(), self.tags.clone(), self.start)
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.iter().all(Option::is_none)
    }

    /// Whether a stream goes to its files alone.
    pub fn takes(&self, stream: Stream) -> bool {
        self.patterns[stream as usize].as_ref().is_some_and(|pattern| !pattern.is_copy)
    }

    fn path(&self, writer: Writer) -> Option<PathBuf> {
        Some(self.tags.fill(&self.patterns[writer.1 as usize].as_ref()?.path, writer, self.start).into())
    }

    /// No bytes mark the end of the rank's stream.
    pub fn write(&mut self, writer: Writer, bytes: &[u8]) -> io::Result<()> {
        let Some(FilePattern { path, .. }) = &self.patterns[writer.1 as usize] else { return Ok(()) };
        if path.0.iter().any(|field| matches!(field, Field::Rank | Field::PaddedRank)) {
            return self.append(writer, bytes);
        }
        let mut ready = self.held.remove(&writer).unwrap_or_default();
        ready.extend(bytes);
        let lines = ready.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        if !bytes.is_empty() && (1..MAX_HELD).contains(&(ready.len() - lines)) {
            self.held.insert(writer, ready.split_off(lines));
        }
        self.append(writer, &ready)
    }

    /// Writes what is held back.
    pub fn finish(&mut self) -> io::Result<()> {
        std::mem::take(&mut self.held).into_iter().try_for_each(|(writer, bytes)| self.append(writer, &bytes))
    }

    fn append(&mut self, writer: Writer, bytes: &[u8]) -> io::Result<()> {
        let Some(path) = self.path(writer).filter(|_| !bytes.is_empty()) else { return Ok(()) };
        let tagged = self.tags.apply(writer, bytes, !self.amid_line.remove(&writer));
        self.amid_line.extend((!bytes.ends_with(b"\n")).then_some(writer));
        let mut write = || {
            if !self.open.contains_key(&path) {
                if self.open.len() == MAX_OPEN {
                    self.open.clear();
                }
                self.open.insert(path.clone(), File::options().append(true).open(&path)?);
            }
            (&self.open[&path]).write_all(tagged.as_deref().unwrap_or(bytes))
        };
        write().context(path.display())
    }
}
