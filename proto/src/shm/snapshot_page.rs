//! Where a rank is asked for its [`Snapshot`], and writes it. A rank that no one asks pays nothing.
//!
//! Questions are counted. An answer is stamped with the count that its writer had seen, and the stamp is
//! wiped while it is written, so a reader knows both a stale answer and a torn one.

use super::Words;
use super::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use super::atomic::fence;
use crate::snapshot::Snapshot;

const STAMP: usize = 0;
const LENGTH: usize = 1;
const TEXT: usize = 2;

/// One rank's count of questions, and the pages for its answer.
pub struct SnapshotPage {
    pub(super) questions: Words,
    pub(super) answer: Words,
}

/// A request for a snapshot. The default stands for none.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Question(u64);

impl Question {
    /// Whether the threads that are outside MPI are to be interrupted for their stacks.
    pub fn wants_stacks(self) -> bool {
        self.0 & 1 != 0
    }
}

impl SnapshotPage {
    /// Asks for a snapshot. Only the daemon may. Ring the rank's progress doorbell next.
    pub fn ask(&self, wants_stacks: bool) -> Question {
        let question = (self.question().0 | 1).wrapping_add(1 + u64::from(wants_stacks));
        self.questions[0].store(question, SeqCst);
        Question(question)
    }

    /// The last question.
    pub fn question(&self) -> Question {
        Question(self.questions[0].load(SeqCst))
    }

    /// Writes the answer to a question. Only one thread of the owner may call it, once for each question.
    pub fn answer(&self, question: Question, snapshot: Snapshot) {
        let text = self.text();
        let bytes = snapshot.to_bytes(text.len() * 8);
        self.answer[STAMP].store(0, Relaxed);
        fence(Release);
        self.answer[LENGTH].store(bytes.len() as u64, Relaxed);
        text.store_bytes(&bytes);
        self.answer[STAMP].store(question.0, Release);
    }

    /// The answer to `question` or to a later one, if it is there.
    pub fn read(&self, question: Question) -> Option<Snapshot> {
        // Acquire pairs with the release of the stamp, and the fence with that before the text.
        let stamp = Some(self.answer[STAMP].load(Acquire)).filter(|stamp| *stamp >= question.0)?;
        let bytes = self.text().load_bytes(self.answer[LENGTH].load(Relaxed) as usize);
        fence(Acquire);
        (self.answer[STAMP].load(Relaxed) == stamp).then(|| postcard::from_bytes(&bytes).ok())?
    }

    fn text(&self) -> Words {
        self.answer.part(TEXT, self.answer.len() - TEXT)
    }
}
