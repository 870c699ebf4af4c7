//! What `--tag-output` and `--prepend-rank` put before each line of a rank's output.

use outrigger_proto::Placement;

use super::lines::Piece;
use crate::job::Stream;
use crate::options::RunOptions;

#[derive(Clone)]
pub struct Tags {
    placement: Placement,
    name_streams: bool,
}

impl Tags {
    pub fn of(options: &RunOptions, placement: &Placement) -> Option<Tags> {
        let tags = Tags { placement: placement.clone(), name_streams: options.tag_output };
        (options.tag_output || options.prepend_rank).then_some(tags)
    }

    pub fn name_streams(&self) -> bool {
        self.name_streams
    }

    /// `None` for the head's own lines.
    pub fn apply(&self, piece: &Piece) -> Option<Vec<u8>> {
        let (proc, stream) = piece.writer?;
        let rank = self.placement.rank_of(proc);
        let tag = match stream {
            _ if !self.name_streams => format!("[{rank}] "),
            Stream::Stdout => format!("[1,{rank}]<stdout>:"),
            Stream::Stderr => format!("[1,{rank}]<stderr>:"),
        };
        let mut tagged = Vec::new();
        for (number, line) in piece.bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
            if number > 0 || piece.begins_line {
                tagged.extend(tag.as_bytes());
            }
            tagged.extend(line);
        }
        Some(tagged)
    }
}
