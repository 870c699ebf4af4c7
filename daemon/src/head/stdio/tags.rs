//! Fills in patterns for a rank: what is put before each line of its output, and the names of its files.

use std::fmt::Write;
use std::sync::Arc;
use std::time::SystemTime;

use outrigger_proto::{Placement, Proc};

use crate::job::Stream;
use crate::options::{Field, Pattern};
use crate::os;

#[derive(Clone)]
pub struct Tags {
    pub placement: Placement,
    /// For each node.
    pub hosts: Arc<[String]>,
    pub prefix: Option<Pattern>,
}

impl Tags {
    pub fn name_streams(&self) -> bool {
        self.prefix.as_ref().is_some_and(|prefix| prefix.0.contains(&Field::Stream))
    }

    pub fn fill(&self, pattern: &Pattern, (proc, stream): (Proc, Stream), time: SystemTime) -> String {
        let (rank, node, mut text) =
            (self.placement.rank_of(proc), self.placement.node_of(proc).0, String::new());
        for field in &pattern.0 {
            let written = match field {
                Field::Text(own) => text.write_str(own),
                Field::Rank => write!(text, "{rank}"),
                Field::PaddedRank => write!(text, "{rank:00$}", self.placement.procs().ilog10() as usize + 1),
                Field::Node => write!(text, "{node}"),
                Field::Host => text.write_str(&self.hosts[node as usize]),
                Field::Stream => text.write_str(if stream == Stream::Stdout { "stdout" } else { "stderr" }),
                Field::Seconds => {
                    write!(
                        text,
                        "{}",
                        time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
                    )
                }
                Field::Date => text.write_str(&os::date()),
            };
            written.expect("a string takes any text");
        }
        text
    }

    /// `None` if lines have no prefix.
    pub fn apply(&self, writer: (Proc, Stream), bytes: &[u8], begins_line: bool) -> Option<Vec<u8>> {
        let (tag, mut tagged) = (self.fill(self.prefix.as_ref()?, writer, SystemTime::now()), Vec::new());
        for (number, line) in bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
            if number > 0 || begins_line {
                tagged.extend(tag.as_bytes());
            }
            tagged.extend(line);
        }
        Some(tagged)
    }
}
