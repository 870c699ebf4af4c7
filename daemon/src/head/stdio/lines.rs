//! Merges many writers' bytes so that no line holds the text of two.
//!
//! Text is passed on at once, newline or not, and then its writer owns the open line: the others'
//! text is held back. A newline is added only to take the line from an owner that has ended or held back
//! too much or for too long, and never after binary data, which has no lines.

use std::collections::{HashSet, VecDeque};

use outrigger_proto::Proc;

use crate::job::Stream;

/// A stream of a rank, or `None` for the head itself.
pub type Origin = Option<(Proc, Stream)>;

/// What to write next.
pub struct Piece {
    pub writer: Origin,
    /// Another writer's open line has to be ended first.
    pub newline_first: bool,
    pub begins_line: bool,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Lines {
    /// In order of arrival. No bytes mark the end of a writer.
    waiting: VecDeque<(Origin, Vec<u8>)>,
    /// The memory that those with bytes take.
    backlog: usize,
    owner: Option<Origin>,
    /// So many of the first that wait are known not to be the owner's.
    passed: usize,
    /// A line of text is open, though it may have lost its owner.
    open: bool,
    binary: HashSet<Origin>,
}

fn cost(bytes: &[u8]) -> usize {
    if bytes.is_empty() { 0 } else { bytes.len() + size_of::<(Origin, Vec<u8>)>() }
}

impl Lines {
    pub fn push(&mut self, writer: Origin, bytes: Vec<u8>) {
        if bytes.contains(&0) {
            self.binary.insert(writer);
        }
        self.backlog += cost(&bytes);
        self.waiting.push_back((writer, bytes));
    }

    /// How much is left after [`Lines::pop`] has found nothing to write.
    pub fn backlog(&self) -> usize {
        self.backlog
    }

    /// Takes the open line from its owner.
    pub fn evict(&mut self) {
        (self.owner, self.passed) = (None, 0);
    }

    pub fn pop(&mut self) -> Option<Piece> {
        loop {
            let mut unseen = self.waiting.range(self.passed..);
            let found = unseen.position(|(writer, _)| self.owner.is_none_or(|owner| owner == *writer));
            let at = found.map_or(self.waiting.len(), |found| self.passed + found);
            self.passed = at;
            let (writer, mut bytes) = self.waiting.remove(at)?;
            self.backlog -= cost(&bytes);
            if bytes.is_empty() {
                self.evict();
                continue;
            }
            // Whoever came earlier goes before this writer opens another line.
            if at > 0
                && let Some(last) = bytes.iter().rposition(|&byte| byte == b'\n')
                && last + 1 < bytes.len()
            {
                let rest = bytes.split_off(last + 1);
                self.backlog += cost(&rest);
                self.waiting.insert(at, (writer, rest));
            }
            let begins_line = self.owner.is_none();
            let newline_first = self.open && begins_line;
            self.owner = (!bytes.ends_with(b"\n")).then_some(writer);
            if self.owner.is_none() {
                self.passed = 0;
            }
            self.open = self.owner.is_some() && !self.binary.contains(&writer);
            return Some(Piece { writer, newline_first, begins_line, bytes });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn feed(lines: &mut Lines, writes: &[(u32, &str)]) -> String {
        let mut shown = String::new();
        for (proc, text) in writes {
            lines.push(Some((Proc(*proc), Stream::Stdout)), text.as_bytes().to_vec());
            while let Some(piece) = lines.pop() {
                shown.extend(piece.newline_first.then_some('\n'));
                shown += str::from_utf8(&piece.bytes).unwrap();
            }
        }
        shown
    }

    #[test]
    fn others_wait_for_the_open_line_and_no_longer() {
        let writes = [(0, "a"), (1, "x\n"), (0, "b"), (0, "c\nd"), (0, "e\n")];
        assert_eq!(feed(&mut Lines::default(), &writes), "abc\nx\nde\n");
    }

    #[test]
    fn an_unfinished_line_is_ended_only_for_the_sake_of_other_text() {
        assert_eq!(feed(&mut Lines::default(), &[(0, "a"), (1, "x"), (0, ""), (1, "")]), "a\nx");
    }

    #[test]
    fn an_evicted_owner_goes_on_in_a_new_line() {
        let mut lines = Lines::default();
        assert_eq!(feed(&mut lines, &[(0, "name? "), (1, "x\n")]), "name? ");
        assert!(lines.backlog() > 0);
        lines.evict();
        assert_eq!(feed(&mut lines, &[(0, "b\n")]), "\nx\nb\n");
    }

    #[test]
    fn nothing_is_added_to_binary_data() {
        assert_eq!(feed(&mut Lines::default(), &[(0, "\0a"), (1, "\0b"), (0, "")]), "\0a\0b");
    }
}
