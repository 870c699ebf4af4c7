//! Where a rank is asked for its [`Snapshot`], and writes it. A rank that no one asks pays nothing.
//!
//! Questions are counted. An answer is stamped with the count that its writer had seen, and the stamp is
//! wiped while it is written, so a reader knows both a stale answer and a torn one.

use super::Words;
use super::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use super::atomic::fence;
use crate::snapshot::Snapshot;

const STAMP: usize = 0;
const TEXT: usize = 1;

/// One rank's count of questions, and the page for its answer.
pub struct SnapshotPage {
    pub(super) questions: Words,
    pub(super) answer: Words,
}

impl SnapshotPage {
    /// Asks for a snapshot, and returns the question's number. Ring the rank's progress doorbell next.
    pub fn ask(&self) -> u64 {
        self.questions[0].fetch_add(1, SeqCst).wrapping_add(1)
    }

    /// The number of the last question.
    pub fn question(&self) -> u64 {
        self.questions[0].load(SeqCst)
    }

    /// Writes the answer to a question. Only one thread of the owner may call it, once for each question.
    pub fn answer(&self, question: u64, snapshot: Snapshot) {
        let text = &self.answer[TEXT..];
        let mut bytes = snapshot.to_bytes(text.len() * 8);
        bytes.resize(text.len() * 8, 0);
        self.answer[STAMP].store(0, Relaxed);
        fence(Release);
        for (word, bytes) in text.iter().zip(bytes.as_chunks().0) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
        self.answer[STAMP].store(question, Release);
    }

    /// The answer to `question` or to a later one, if it is there.
    pub fn read(&self, question: u64) -> Option<Snapshot> {
        // Acquire pairs with the release of the stamp, and the fence with that before the text.
        let stamp = Some(self.answer[STAMP].load(Acquire)).filter(|stamp| *stamp >= question)?;
        let text = self.answer[TEXT..].iter().flat_map(|word| word.load(Relaxed).to_ne_bytes());
        let bytes: Vec<_> = text.collect();
        fence(Acquire);
        (self.answer[STAMP].load(Relaxed) == stamp).then(|| postcard::from_bytes(&bytes).ok())?
    }
}
